"""Tables of covariates without prices, such as a calendar of coming events."""

import csv
import io
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from candlewick_data.bars import PRICES, Bars
from candlewick_data.errors import CandlewickError
from candlewick_data.read.chunks import UnreadableError, parse_tables
from candlewick_data.read.columnar import read_frame
from candlewick_data.read.config import ReadConfig
from candlewick_data.read.covariates import covariate_roles
from candlewick_data.read.delimited import as_utf8
from candlewick_data.read.pieces import pieces_of

Schedule = str | Path | pd.DataFrame

SEPARATORS = ",;\t|"


def read_schedule(source: Schedule, config: ReadConfig) -> tuple[dict[str | None, Bars], list[str]]:
    """The rows of each symbol, or of None if no column names one, and the labels of their codes."""
    name = "the table of future values" if isinstance(source, pd.DataFrame) else str(source)
    try:
        frame = source if isinstance(source, pd.DataFrame) else _load(Path(source).expanduser(), config)
        covariate_roles(list(map(str, frame.columns)), config)
    except (CandlewickError, OSError, ValueError, TypeError, csv.Error) as error:
        raise UnreadableError(name, str(error)) from error
    # With stand-in prices it is a table of candles, so times, symbols and cells are read just as theirs are.
    config = replace(config, columns=dict(zip(PRICES, PRICES, strict=True)))
    tables = ((name, table) for table in read_frame(frame.assign(**dict.fromkeys(PRICES, 1.0)), config))
    rows, labels = dict[str | None, Bars](), list[str]()
    for piece, bars in pieces_of(parse_tables(tables, name, "", config)):
        if len(repeats := bars.time[1:][np.diff(bars.time) == 0]):
            raise UnreadableError(
                name,
                f"it has several rows for {pd.Timestamp(repeats[0])}. Give one for each bar, and tell "
                "series apart with a column called symbol.",
            )
        rows[piece.symbol] = bars
        labels += piece.labels
    return rows, labels


def _load(file: Path, config: ReadConfig) -> pd.DataFrame:
    if file.suffix.lower() == ".parquet":
        return pd.read_parquet(file)
    with file.open("rb") as stream:
        lines = io.TextIOWrapper(as_utf8(stream, config), "utf-8-sig").readlines()
    header = next((at for at, line in enumerate(lines) if _is_header(line, config)), 0)
    separator = max(SEPARATORS, key="".join(lines[header : header + 1]).count)
    table = io.StringIO("".join(lines[header:]))
    cells = pd.read_csv(table, sep=separator, dtype=str, na_filter=False, index_col=False)
    return cells[cells.ne("").any(axis=1)]  # spreadsheets leave rows of bare separators


def _is_header(line: str, config: ReadConfig) -> bool:
    """Titles may stand above it."""
    names = {cell.strip(' "\n').casefold() for cell in re.split(f"[{SEPARATORS}]", line)} - {""}
    return len(names) > 1 and any(name.casefold() in names for name in config.covariate_names)
