"""JSON, JSON Lines and workbooks."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import IO, Any

import pyarrow as pa
lazy import openpyxl

from candlewick_data.bars import COLUMNS
from candlewick_data.errors import CandlewickError
from candlewick_data.read.columns.layout import LINES_SEARCHED, find_layout
from candlewick_data.read.columns.names import is_header
from candlewick_data.read.config import ReadConfig
from candlewick_data.read.formats.text import text_blocks
from candlewick_data.read.raw import RawTable, counting_from
from candlewick_data.times.zones import zones_of_tables

MAX_DOCUMENT_BYTES = 200 << 20

_Place = tuple[str, ...]  # the keys and symbols that a table stands under


def read_json(stream: IO[bytes], config: ReadConfig) -> Iterator[RawTable]:
    """Yields each table of bars in a JSON document, at any depth."""
    text = b""
    for block in text_blocks(stream, config.encoding, MAX_DOCUMENT_BYTES):
        text += block
        if len(text) > MAX_DOCUMENT_BYTES:
            raise CandlewickError(f"JSON may hold {MAX_DOCUMENT_BYTES >> 20} MB. Save it as JSON Lines.")
    try:
        document = json.loads(text)
        found = list(_tables(document, config))
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise CandlewickError(f"it is incomplete, or not JSON: {error}.") from error
        yield from _read_lines([text], config)
        return
    zones = zones_of_tables(document, len(found))
    for name, zone, (_, rows) in zip(_symbols([place for place, _ in found]), zones, found, strict=True):
        for table in _read_rows(rows, config, counting_from(1, "record")):
            yield replace(table, symbol=name, zone=zone)


def read_json_lines(stream: IO[bytes], config: ReadConfig) -> Iterator[RawTable]:
    """Returns the tables of a file with one record on each line, a block at a time."""
    return _read_lines(text_blocks(stream, config.encoding), config)


def _read_lines(blocks: Iterable[bytes], config: ReadConfig) -> Iterator[RawTable]:
    first = 1
    for block in blocks:
        lines = block.splitlines(keepends=True)
        records = []
        for number, line in enumerate(lines, first):
            try:
                records.append(json.loads(line.decode()))
            except json.JSONDecodeError as error:
                if line.strip() and line.endswith((b"\n", b"\r")):  # else it is still being written
                    raise CandlewickError(f"line {number:,} is not JSON: {error.msg}.") from error
        yield from _read_rows(_rows(records), config, counting_from(first, "line"))
        first += len(lines)


def read_workbook(stream: IO[bytes], config: ReadConfig) -> Iterator[RawTable]:
    """Yields every sheet that has a header, or else the first. Several such sheets are a symbol each."""
    sheets = {}
    for sheet in openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets:
        sheet.reset_dimensions()  # some writers record a wrong size
        sheets[sheet.title] = list(sheet.values)
    heads = {name: map(_texts, rows[:LINES_SEARCHED]) for name, rows in sheets.items()}
    names = [name for name in sheets if any(is_header(row, config) for row in heads[name])]
    for name in names or list(sheets)[:1]:
        for table in _read_rows(sheets[name], config):
            table.symbol = table.symbol or (name if len(names) > 1 else None)
            yield table


def _read_rows(
    rows: list[Any], config: ReadConfig, locate: Callable[[int], str] | None = None
) -> Iterator[RawTable]:
    width = max(map(len, rows), default=0)
    rows = [row if len(row) == width else [*row, *[None] * (width - len(row))] for row in rows]
    if width and (layout := find_layout(rows, _texts, config)).start < len(rows):
        rows = rows[layout.start :]
        cells = {at: _column([row[at] for row in rows], role) for at, role in layout.used.items()}
        yield from layout.tables(cells, locate or counting_from(layout.start + 1))


def _column(values: list[Any], role: str) -> pa.ChunkedArray:
    if role in COLUMNS:
        with suppress(pa.ArrowException):
            return pa.chunked_array([values], pa.float64())
    return pa.chunked_array([_texts(values)], pa.string())


def _texts(values: Sequence[Any]) -> list[str]:
    return ["" if value is None else str(value).strip() for value in values]


def _symbols(places: Sequence[_Place]) -> list[str | None]:
    """What tells each table from the others, or else its key if that is written like a ticker."""
    shared = {key for place in places[:1] for key in place}.intersection(*places)
    return [
        " ".join(dict.fromkeys(key for key in place if key not in shared))
        or next((key for key in place[-1:] if key.isupper()), None)
        for place in places
    ]


def _stated_symbol(node: Any) -> _Place:
    leaves = _leaves(node) if isinstance(node, dict) else ()
    return tuple(str(value) for key, value in leaves if key.lower() in ("symbol", "ticker"))[:1]


def _tables(node: Any, config: ReadConfig, place: _Place = ()) -> Iterator[tuple[_Place, list[Any]]]:
    """The tables of bars anywhere in a document."""
    if isinstance(node, list) and node:
        if isinstance(node[0], list) and len(node[0]) >= 5:
            yield place, node
        elif isinstance(node[0], dict) and _is_bar(node[0], config):
            yield place, _rows(node)
        elif isinstance(node[0], dict):
            for item in node:
                yield from _tables(item, config, place + _stated_symbol(item))
    elif isinstance(node, dict) and node:
        first = next(iter(node.values()))
        columns = {key: value for key, value in _leaves(node) if isinstance(value, list)}
        if {"columns", "data"} <= node.keys() and is_header(_texts(node["columns"]), config):
            rows = zip(node.get("index", range(len(node["data"]))), node["data"], strict=True)
            yield place, [["", *node["columns"]], *([at, *row] for at, row in rows)]
        elif is_header(list(node), config) and all(isinstance(column, dict) for column in node.values()):
            yield place, [["", *node], *([at, *(column.get(at) for column in node.values())] for at in first)]
        elif isinstance(first, dict) and _is_bar(first, config):  # bars under their dates
            yield place, _rows([{"": key} | bar for key, bar in node.items()])
        elif is_header(list(columns), config) and any(isinstance(value, list) for value in node.values()):
            length = max(map(len, columns.values()))
            columns = {key: column for key, column in columns.items() if len(column) == length}
            yield place, [list(columns), *zip(*columns.values(), strict=True)]
        else:
            for key, value in node.items():
                yield from _tables(value, config, (*place, key))


def _leaves(node: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in node.items():
        inner = value[0] if isinstance(value, list) and len(value) == 1 else value
        yield from _leaves(inner) if isinstance(inner, dict) else [(key, value)]


def _is_bar(record: dict[str, Any], config: ReadConfig) -> bool:
    names = [key for key, value in _flat(record) if not isinstance(value, list)]
    holds_table = any(isinstance(value, dict) and len(value) > 8 for value in record.values())
    return is_header(names, config) and not holds_table


def _flat(record: dict[str, Any]) -> Iterable[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from ((f"{key} {inner}", item) for inner, item in value.items())
        else:
            yield key, value


def _rows(records: list[Any]) -> list[Any]:
    if all(isinstance(record, list) for record in records):
        return records
    if not all(isinstance(record, dict) for record in records):
        raise CandlewickError("the records are not all objects or all lists.")
    flat = [dict(_flat(record)) for record in records]
    header = list(dict.fromkeys(key for record in flat for key in record))
    return [header, *([record.get(key) for key in header] for record in flat)]
