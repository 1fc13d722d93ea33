"""Tables of covariates without prices, such as a calendar of coming events."""

import csv
import io
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from candlewick_data.bars import PRICES, Bars
from candlewick_data.errors import CandlewickError, some_of
from candlewick_data.read.chunks import UnreadableError, parse_tables
from candlewick_data.read.columnar import read_frame
from candlewick_data.read.columns import Row, named_roles
from candlewick_data.read.config import ReadConfig
from candlewick_data.read.covariates import covariate_roles
from candlewick_data.read.delimited import LINES_SEARCHED, as_utf8
from candlewick_data.read.pieces import pieces_of
from candlewick_data.read.raw import RawTable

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
    config = replace(config, columns=dict(zip(PRICES, PRICES, strict=True)))
    if len(frame):
        yield from read_frame(frame.assign(**dict.fromkeys(PRICES, 1.0)), config)


def _read_cells(file: Path, config: ReadConfig) -> pd.DataFrame:
    """Text, indexed by line. Titles, notes, empty rows and repeated headers are left out."""
    with file.open("rb") as stream:
        lines = io.TextIOWrapper(as_utf8(stream, config), "utf-8-sig", "backslashreplace").readlines() or [""]
    splits = {
        (at, separator): [cell.strip() for cell in next(csv.reader([line], delimiter=separator), [])]
        for at, line in enumerate(lines[:LINES_SEARCHED])
        for separator in ",;\t|"
    }
    (start, separator), header = max(splits.items(), key=lambda split: _likeness(split[1], config))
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


def _likeness(row: Row, config: ReadConfig) -> int:
    """Of a row to the header: how many of the wanted columns it names."""
    names = tuple(cell.casefold() for cell in row if cell)
    has_time = len(names) > 1 and "timestamp" in named_roles(names)
    return has_time + 2 * sum(name.casefold() in names for name in config.covariate_names)
