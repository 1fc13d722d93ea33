"""Delimited text: finds the separator, then parses block by block."""

import csv
import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice, product
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from candlewick_data.bars import COLUMNS, PRICE_COLUMNS
from candlewick_data.errors import CandlewickError
from candlewick_data.read.columns.layout import LINES_SEARCHED, NUMBER, find_layout, is_data, rough_number
from candlewick_data.read.columns.names import Layout, is_header
from candlewick_data.read.config import ReadConfig
from candlewick_data.read.formats.text import text_blocks
from candlewick_data.read.raw import SETTLED, RawTable

log = logging.getLogger(__name__)

_SEPARATORS = "\t;|, "
_SAMPLE_BYTES = 1 << 16


def read_delimited(stream: IO[bytes], config: ReadConfig) -> Iterator[RawTable]:
    """Yields the tables of a CSV file or the like, a block at a time."""
    layout = None
    line = 1
    recent = b""
    for block in text_blocks(stream, config.encoding):
        if layout is None:
            lines = block[: 16 * _SAMPLE_BYTES].splitlines(keepends=True)
            separator = _find_separator(lines[:LINES_SEARCHED], config)
            layout = find_layout(lines, partial(_cells, separator=separator), config)
            layout.separator = separator
            block = block[sum(map(len, lines[: layout.start])) :]
            line += layout.start
        recent = recent[-_SAMPLE_BYTES:] + block[-_SAMPLE_BYTES:]
        may_be_cut = config.needed_prices and block and not block.endswith((b"\n", b"\r"))
        if may_be_cut and _ends_in_a_cut(recent, layout):
            last = block.splitlines()[-1]
            block = block.removesuffix(last)
            if last[:1].isdigit() or last.count(separator.encode()) > 1:
                log.warning("Left out a last line that seems incomplete: %.200s", last.decode())
        if block and not block.isspace():
            yield from _parse(block, layout, line, config)
        line += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))


def _find_separator(lines: list[bytes], config: ReadConfig) -> str:
    """The mark that makes a bar of some line, or a header if there are no prices, or else the commonest."""
    for line, mark in product(lines, _SEPARATORS):
        cells = _cells(line, mark)
        if is_data(cells) if config.needed_prices else is_header(cells, config):
            return mark
    return max(_SEPARATORS[:-1], key=b"".join(lines).decode().count)


def _cells(line: bytes, separator: str) -> list[str]:
    rows = csv.reader([line.decode(errors="ignore")], delimiter=separator, skipinitialspace=True)
    return [cell.strip() for cell in next(rows, [])]


def _ends_in_a_cut(text: bytes, layout: Layout) -> bool:
    """Whether the last line, which has no newline, stops short of what the lines before it look like."""
    *lines, line = text.splitlines()
    cells = _cells(line, layout.separator)
    if len(cells) < layout.width or line.count(b'"') % 2:
        return True
    roles = next((roles for roles in layout.roles.values() if len(cells) - 1 in roles.values()), None)
    if roles is None or line.endswith(b'"'):
        return False
    prices = {roles[price]: rough_number(cells[roles[price]]) for price in PRICE_COLUMNS}
    is_price = len(cells) - 1 in prices
    if is_price and not prices[roles["low"]] <= prices[len(cells) - 1] <= prices[roles["high"]]:
        return True
    shape = _shape(cells[-1])
    longer = []
    for row in (_cells(before, layout.separator) for before in reversed(lines)):
        if len(row) == len(cells) and (other := _shape(row[-1])).startswith(shape):
            if other == shape:
                return False
            longer.append(len(other))
    if longer and len(lines) < 8 and NUMBER.fullmatch(cells[-1]):  # too few to show all that is usual
        return not is_price and 2 * len(shape) < min(longer)
    return bool(longer)


def _shape(cell: str) -> str:
    """2506.85 becomes 9999.99. A leading 0 stays, as no whole number is cut to it."""
    return re.sub(r"[1-9]|(?<=[\d.,])0", "9", cell)


def _parse(block: bytes, layout: Layout, line: int, config: ReadConfig) -> Iterator[RawTable]:
    numeric = [at for at, role in layout.used.items() if role in COLUMNS]
    notes = {b""}
    broken: set[bytes] = set()

    def on_odd_row(row: pyarrow.csv.InvalidRow) -> str:
        cells = [cell for cell in _cells(row.text.encode(), layout.separator) if cell]
        is_note = not cells or not (cells[0][0].isdigit() or any(map(NUMBER.fullmatch, cells[2:])))
        (notes if is_note else broken).add(row.text.encode())
        return "skip"

    def read(number: pa.DataType) -> pa.Table:
        kinds = {str(at): number if at in numeric else pa.string() for at in layout.used}
        names = [str(at) for at in range(layout.width)]
        return pyarrow.csv.read_csv(
            pa.BufferReader(block),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=len(block) > 2 << 20),
            pyarrow.csv.ParseOptions(delimiter=layout.separator, invalid_row_handler=on_odd_row),
            pyarrow.csv.ConvertOptions(column_types=kinds, include_columns=list(kinds)),
        )

    def locate(row: int) -> str:
        numbers = (number for number, text in enumerate(block.splitlines(), line) if text not in notes)
        return f"line {next(islice(numbers, row, None), line):,}"

    # Parsing is faster straight to floats, but only the text shows whether 1.005 is a thousand and five.
    rows = (_cells(text, layout.separator) for text in block[:2048].splitlines()[:-1])
    settled = any(SETTLED.search(row[at]) for row in rows if len(row) == layout.width for at in numeric)
    cells = None
    if config.decimal == "point" or (settled and not config.decimal):
        with suppress(pa.ArrowInvalid):
            cells = read(pa.float64())
    if cells is None:
        cells = read(pa.string())
    if broken:
        number = next(number for number, text in enumerate(block.splitlines(), line) if text in broken)
        raise CandlewickError(f"line {number:,} does not have {layout.width} cells as the others do.")
    quoted = re.search(rb',"\d+\.', block[:2048])
    for table in layout.tables({at: cells[str(at)] for at in layout.used}, locate):
        yield replace(table, separator='","' if quoted else layout.separator)
