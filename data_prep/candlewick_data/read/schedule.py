"""Tables of covariates without prices, such as a calendar of coming events."""

import csv
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd

from candlewick_data.bars import PRICES, Bars
from candlewick_data.errors import CandlewickError, some_of
from candlewick_data.read.chunks import parse_tables
from candlewick_data.read.columnar import read_frame
from candlewick_data.read.columns import named_roles
from candlewick_data.read.config import ReadConfig
from candlewick_data.read.containers import open_zip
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
        rows[piece.symbol] = bars
        labels += piece.labels
    return rows, labels


def _tables(source: Schedule, config: ReadConfig) -> Iterator[RawTable]:
    """With stand-in prices it is a table of candles, so times, symbols and cells are read as theirs are."""
    is_text = not isinstance(source, pd.DataFrame) and Path(source).suffix.lower() != ".parquet"
    if isinstance(source, pd.DataFrame):
        frame = source
    else:
        frame = _read_cells(Path(source).expanduser(), config) if is_text else pd.read_parquet(source)
    header = list(map(str, frame.columns))
    covariate_roles(header, config)
    if frame.index.dtype.kind in "iu" and "timestamp" not in named_roles(tuple(header)):
        raise CandlewickError(f"none of {some_of(header)} is known as a time. Call that column timestamp.")
    if frame.empty:
        return
    config = replace(config, columns=dict(zip(PRICES, PRICES, strict=True)) | {"volume": "none"})
    for table in read_frame(frame.assign(**dict.fromkeys(PRICES, 1.0)), config):
        yield replace(table, locate=lambda row: f"line {frame.index[row]:,}") if is_text else table


def _read_cells(file: Path, config: ReadConfig) -> pd.DataFrame:
    """Text, indexed by line. Titles, notes, empty rows and repeated headers are left out."""
    with file.open("rb") as stream:
        if file.suffix.lower() == ".xlsx":
            open_zip(stream)
            text = pd.read_excel(stream, header=None, dtype=str, na_filter=False).to_csv(
                header=False, index=False
            )
        else:
            text = b"".join(text_blocks(stream, config.encoding)).decode()
    lines = text.splitlines(keepends=True) or [""]
    start = lines.index(max(lines[:LINES_SEARCHED], key=lambda line: _likeness(line, config)))
    reader = csv.reader(lines[start:], delimiter=max(",;\t|", key=lines[start].count))
    header = [name.strip() for name in next(reader, [])]
    while header and not header[-1]:
        header.pop()
    rows = {}
    for row in reader:
        cells, line = [cell.strip() for cell in row], start + reader.line_num
        if any(cells[len(header) :]):
            raise CandlewickError(
                f"line {line:,} has more cells than the header. Quote cells with separators."
            )
        is_note = not any(cells[1:]) and not any(map(str.isdigit, "".join(cells)))
        if not is_note and cells != header:
            rows[line] = (cells + [""] * len(header))[: len(header)]
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), int), header, str)


def _likeness(line: str, config: ReadConfig) -> int:
    """Of a line to the header: how many of the wanted columns it names."""
    names = tuple(filter(None, (name.strip('" ') for name in re.split(r"[,;\t|\r\n]", line.casefold()))))
    has_time = len(names) > 1 and "timestamp" in named_roles(names)
    return has_time + 2 * sum(name.casefold() in names for name in config.covariate_names)
