"""Delimited text: finds the separator and the header, then parses block by block."""

import codecs
import csv
import io
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import IO

import charset_normalizer
import numpy as np
import pyarrow as pa
import pyarrow.csv

from candlewick_data.bars import COLUMNS
from candlewick_data.errors import CandlewickError
from candlewick_data.read.columns import Roles, Row, find_roles, is_header, roles_by_symbol
from candlewick_data.read.config import ReadConfig
from candlewick_data.read.headerless import UNNAMED, guess_roles
from candlewick_data.read.raw import RawTable

BLOCK_BYTES = 16 << 20
MAX_LINE_BYTES = 1 << 20
_HEAD_BYTES = 2048
LINES_SEARCHED = 100
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "gb18030", "cp932", "cp1252"]
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_SEPARATORS = "\t;|, "
_NUMBER = re.compile(r"\W{0,3}\d[\d\s.,:/'’+eE-]*[KMB]?\W{0,2}")


@dataclass
class _Layout:
    separator: str
    lines_before_data: int
    width: int
    header: Row
    # One entry, or one for each symbol where a second header row sets symbols side by side.
    roles: dict[str | None, Roles]


def read_delimited(stream: IO[bytes], config: ReadConfig) -> Iterator[RawTable]:
    layout, line = None, 1
    for block in _blocks(as_utf8(stream, config)):
        if layout is None:
            block = block.removeprefix(codecs.BOM_UTF8)
            lines = [match[0] for match in islice(_LINE.finditer(block, 0, MAX_LINE_BYTES), LINES_SEARCHED)]
            layout = _find_layout([text.decode(errors="ignore") for text in lines], config)
            block = block[sum(map(len, lines[: layout.lines_before_data])) :]
            line += layout.lines_before_data
        if block and not block.isspace():
            yield from _parse(block, layout, line, config)
        line += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))


def as_utf8(stream: IO[bytes], config: ReadConfig) -> IO[bytes]:
    head = stream.read(_HEAD_BYTES)
    stream.seek(0)
    if (end := head.rfind(b"\n")) > 0:
        head = head[: end + end % 2]  # whole characters, whether a newline takes one byte or two
    encodings = [config.encoding] if config.encoding else _ENCODINGS
    matches = charset_normalizer.from_bytes(head, cp_isolation=encodings, threshold=math.inf)
    # Other encodings are hardly ever valid UTF-8 by chance, though a few symbols may score better in them.
    match = max(
        matches, key=lambda each: each.encoding == "utf_8" and each.multi_byte_usage > 0, default=None
    )
    if match is None:
        tried = config.encoding or "a known encoding"
        raise CandlewickError(f"this is not text in {tried}. Name its encoding with read.encoding=NAME.")
    if match.encoding in ("ascii", "utf_8"):
        return stream
    return io.BufferedReader(pa.transcoding_input_stream(pa.PythonFile(stream, "r"), match.encoding, "utf-8"))


def _blocks(stream: IO[bytes]) -> Iterator[bytes]:
    """Whole lines, a block at a time."""
    while block := stream.read(BLOCK_BYTES):
        rest = stream.readline(MAX_LINE_BYTES)
        if len(rest) == MAX_LINE_BYTES:
            raise CandlewickError(f"a line is longer than the limit of {MAX_LINE_BYTES >> 20} MB.")
        block += rest
        yield block if block.isascii() else block.decode(errors="backslashreplace").encode()


def _find_layout(lines: Sequence[str], config: ReadConfig) -> _Layout:
    """The first line of numbers shows the separator, and the header is above it."""
    splits = ((at, mark, _cells(line, mark)) for at, line in enumerate(lines) for mark in _SEPARATORS)
    data = next(((at, mark, row) for at, mark, row in splits if _is_data(row)), None)
    start, separator, first = data or (len(lines), max(_SEPARATORS[:-1], key="".join(lines).count), [])
    above = [_cells(line, separator) for line in lines[:start]]
    headers = [at for at, row in enumerate(above) if is_header(row, config)]
    headers = (
        headers or [at for at, row in enumerate(above) if sum(map(bool, row)) >= max(len(first) - 1, 2)][:1]
    )
    if not headers:
        if not first:
            raise CandlewickError(f"no header and no bar is in the first {LINES_SEARCHED} lines.")
        rows = [row for line in lines[start : start + 30] if _is_data(row := _cells(line, separator))]
        names = [f"{UNNAMED}{at + 1}" for at in range(len(first))]
        return _Layout(separator, start, len(first), names, {None: guess_roles(rows, config)})
    at = headers[-1 if first else 0]
    header = above[at]
    # pandas writes the symbols of a wide table on the row beside the names.
    beside = [row for row in above[max(at - 1, 0) : at + 2] if len(row) == len(header)]
    if symbols := next(filter(_is_symbols, beside), None):
        roles = roles_by_symbol(["", *header[1:]], symbols, config)
        at = max(at, above.index(symbols))
    else:
        roles = {None: find_roles(header, config)}
    width = max(len(first) or len(header), 1 + max(max(found.values()) for found in roles.values()))
    return _Layout(separator, at + 1, width, header, roles)


def _cells(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def _is_data(row: Row) -> bool:
    return len(row) >= 5 and sum(bool(_NUMBER.fullmatch(cell)) for cell in row) >= 4 and not _is_symbols(row)


def _is_symbols(row: Row) -> bool:
    """Each symbol stands over four prices or more."""
    label, *symbols = row
    return (
        label.lower() in ("", "ticker", "symbol", "symbols")
        and all(symbols)
        and 4 * len(set(symbols)) <= len(symbols)
    )


def _parse(block: bytes, layout: _Layout, first_line: int, config: ReadConfig) -> Iterator[RawTable]:
    notes: list[str] = []
    broken: list[str] = []

    def on_odd_row(row: pyarrow.csv.InvalidRow) -> str:
        cells = [cell for cell in _cells(row.text, layout.separator) if cell]
        is_note = not cells or not (cells[0][0].isdigit() or any(map(_NUMBER.fullmatch, cells[2:])))
        (notes if is_note else broken).append(row.text)
        return "skip" if is_note else "error"

    def read(number: pa.DataType) -> pa.Table:
        used = {at: role for roles in layout.roles.values() for role, at in roles.items()}
        kinds = {str(at): number if role in COLUMNS else pa.string() for at, role in used.items()}
        return pyarrow.csv.read_csv(
            pa.BufferReader(block),
            pyarrow.csv.ReadOptions(
                column_names=[str(at) for at in range(layout.width)], use_threads=len(block) > 2 << 20
            ),
            pyarrow.csv.ParseOptions(delimiter=layout.separator, invalid_row_handler=on_odd_row),
            pyarrow.csv.ConvertOptions(column_types=kinds, include_columns=list(kinds)),
        )

    cells = None
    if config.decimal != "comma":
        with suppress(pa.ArrowInvalid):
            cells = read(pa.float64())
    try:
        cells = read(pa.string()) if cells is None else cells
    except pa.ArrowInvalid as error:
        if not broken:
            raise
        line = first_line + min(map(block.splitlines().index, map(str.encode, broken)))
        raise CandlewickError(
            f"line {line:,} does not have {layout.width} cells as the others do."
        ) from error
    locate = partial(_line_of, block, first_line, notes)
    for symbol, roles in layout.roles.items():
        names = {role: layout.header[at] for role, at in roles.items()}
        yield RawTable({role: cells[str(at)] for role, at in roles.items()}, names, locate, symbol)


def _line_of(block: bytes, first_line: int, notes: list[str], row: int) -> str:
    skipped = {b"", *map(str.encode, notes)}
    lines = (number for number, text in enumerate(block.splitlines(), first_line) if text not in skipped)
    return f"line {next(islice(lines, row, None), first_line):,}"
