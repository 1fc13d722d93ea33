"""Tables of covariates without prices, such as a calendar of coming events."""

import csv
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from candlewick_data.bars import PRICES, Bars
from candlewick_data.errors import CandlewickError, some_of
from candlewick_data.read.chunks import UnreadableError, parse_tables
from candlewick_data.read.columnar import read_frame
from candlewick_data.read.columns import named_roles
from candlewick_data.read.config import ReadConfig
from candlewick_data.read.covariates import covariate_roles
from candlewick_data.read.layout import LINES_SEARCHED
from candlewick_data.read.pieces import pieces_of
from candlewick_data.read.raw import RawTable
from candlewick_data.read.text import text_blocks

Schedule = str | Path | pd.DataFrame


def read_schedule(source: Schedule, config: ReadConfig) -> tuple[dict[str | None, Bars], list[str]]:
    """The rows of each symbol, or of None if no column names one, and the labels of their codes."""
    name = str(source) if isinstance(source, str | Path) else "the table of future values"
    rows, labels = dict[str | None, Bars](), list[str]()
    tables = ((name, table) for table in _tables(source, config))
    for piece, bars in pieces_of(parse_tables(tables, name, "", config), config):
        if len(repeats := bars.time[1:][np.diff(bars.time) == 0]):
            raise UnreadableError(
                name,
                f"it has several rows for {pd.Timestamp(repeats[0])}. Give one for each bar, and tell "
                "series apart with a column called symbol.",
            )
        rows[piece.symbol] = bars
        labels += piece.labels
    return rows, labels


def _tables(source: Schedule, config: ReadConfig) -> Iterator[RawTable]:
    suffix = Path(source).suffix.lower() if isinstance(source, str | Path) else None
    if isinstance(source, pd.DataFrame):
        yield from _as_candles(source, config)
    elif suffix == ".parquet":
        yield from _as_candles(pd.read_parquet(source), config)
    elif suffix in ("", ".csv", ".tsv", ".txt"):
        cells = _read_cells(Path(source).expanduser(), config)
        for table in _as_candles(cells, config):
            yield replace(table, locate=lambda row: f"line {cells.index[row]:,}")
    else:
        raise CandlewickError("future values must be a CSV file, a Parquet file or a DataFrame.")


def _as_candles(frame: pd.DataFrame, config: ReadConfig) -> Iterator[RawTable]:
    """With stand-in prices it is a table of candles, so times, symbols and cells are read as theirs are."""
    header = list(map(str, frame.columns))
    covariate_roles(header, config)
    if frame.index.dtype.kind in "iu" and "timestamp" not in named_roles(tuple(header)):
        raise CandlewickError(f"none of {some_of(header)} is known as a time. Call that column timestamp.")
    config = replace(config, columns=dict(zip(PRICES, PRICES, strict=True)) | {"volume": "none"})
    if len(frame):
        yield from read_frame(frame.assign(**dict.fromkeys(PRICES, 1.0)), config)


def _read_cells(file: Path, config: ReadConfig) -> pd.DataFrame:
    """Text, indexed by line. Titles, notes, empty rows and repeated headers are left out."""
    with file.open("rb") as stream:
        lines = b"".join(text_blocks(stream, config.encoding)).decode().splitlines(keepends=True) or [""]
    start = lines.index(max(lines[:LINES_SEARCHED], key=lambda line: _likeness(line, config)))
    separator = (
        csv.Sniffer().sniff(lines[start], ",;\t|").delimiter if set(",;\t|") & set(lines[start]) else ","
    )
    header = [cell.strip() for cell in next(csv.reader([lines[start]], delimiter=separator))]
    while header and not header[-1]:
        header.pop()
    reader, rows = csv.reader(lines[start + 1 :], delimiter=separator), {}
    for row in reader:
        cells, line = [cell.strip() for cell in row], start + 1 + reader.line_num
        if any(cells[len(header) :]):
            raise CandlewickError(
                f"line {line:,} has more cells than the header. Quote any cell that holds {separator!r}."
            )
        is_note = not any(cells[1:]) and not any(map(str.isdigit, "".join(cells)))
        if not is_note and cells != header:
            rows[line] = (cells + [""] * len(header))[: len(header)]
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), int), header, str)


def _likeness(line: str, config: ReadConfig) -> int:
    """Of a line to the header: how many of the wanted columns it names."""
    names = tuple(filter(None, re.split(r'[\s"]*(?:[,;\t|]|^|$)[\s"]*', line.casefold())))
    has_time = len(names) > 1 and "timestamp" in named_roles(names)
    return has_time + 2 * sum(name.casefold() in names for name in config.covariate_names)
