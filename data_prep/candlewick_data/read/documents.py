"""JSON, JSON Lines and workbooks. Their rows are written out as text, to be read like any other text."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import IO, Any

from candlewick_data.errors import CandlewickError
from candlewick_data.read.columns import is_header
from candlewick_data.read.config import ReadConfig
from candlewick_data.read.delimited import read_delimited
from candlewick_data.read.raw import RawTable, counting_from
from candlewick_data.zones import zones_of_tables

MAX_DOCUMENT_BYTES = 200 << 20
_LINES_AT_ONCE = 100_000

_Place = tuple[str, ...]  # the keys and symbols that a table stands under


def read_json(stream: IO[bytes], config: ReadConfig) -> Iterator[RawTable]:
    text = stream.read(MAX_DOCUMENT_BYTES + 1)
    if len(text) > MAX_DOCUMENT_BYTES:
        raise CandlewickError(
            f"a JSON document may hold {MAX_DOCUMENT_BYTES >> 20} MB. Save it as JSON Lines, named .jsonl."
        )
    try:
        document = json.loads(text)
        found = list(_tables(document, config))
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise CandlewickError(
                f"line {error.lineno:,}, column {error.colno:,} is not JSON: {error.msg}."
            ) from error
        yield from read_json_lines(io.BytesIO(text), config)
        return
    zones = zones_of_tables(document, len(found))
    for name, zone, (_, rows) in zip(_symbols([place for place, _ in found]), zones, found, strict=True):
        for table in _read_rows(rows, config):
            table.locate = counting_from(1, "record")
            table.symbol = name
            table.zone = zone
            yield table


def read_json_lines(stream: IO[bytes], config: ReadConfig) -> Iterator[RawTable]:
    lines = enumerate(iter(lambda: stream.readline(MAX_DOCUMENT_BYTES), b""), 1)
    while batch := [(number, line) for number, line in islice(lines, _LINES_AT_ONCE) if line.strip()]:
        records = []
        for number, line in batch:
            try:
                records.append(json.loads(line))
            except json.JSONDecodeError as error:
                raise CandlewickError(f"line {number:,} is not JSON: {error.msg}.") from error
        for table in _read_rows(_rows(records), config):
            table.locate = counting_from(batch[0][0], "line")
            yield table


def read_workbook(stream: IO[bytes], config: ReadConfig) -> Iterator[RawTable]:
    """Every sheet that has a header, or else the first. Several such sheets are a symbol each."""
    import openpyxl

    workbook = openpyxl.load_workbook(stream, read_only=True, data_only=True)
    for sheet in workbook.worksheets:
        sheet.reset_dimensions()  # some writers record a wrong size
    sheets = [
        sheet
        for sheet in workbook.worksheets
        if any(is_header(list(map(str, row)), config) for row in islice(sheet.values, 100))
    ]
    for sheet in sheets or workbook.worksheets[:1]:
        for table in _read_rows(list(sheet.values), config):
            table.symbol = table.symbol or (sheet.title if len(sheets) > 1 else None)
            yield table


def _read_rows(rows: Sequence[Sequence[Any]], config: ReadConfig) -> Iterator[RawTable]:
    width = max(map(len, rows), default=0)
    text = io.StringIO()
    csv.writer(text, delimiter="\t").writerows([*row, *[None] * (width - len(row))] for row in rows)
    return read_delimited(io.BytesIO(text.getvalue().encode("utf-8-sig")), config)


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
        if {"columns", "data"} <= node.keys():  # pandas, split
            index = node.get("index", range(len(node["data"])))
            yield (
                place,
                [["", *node["columns"]], *([at, *row] for at, row in zip(index, node["data"], strict=True))],
            )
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
    return is_header(
        [key for key, value in _flat(record) if not isinstance(value, list)], config
    ) and not any(isinstance(value, dict) and len(value) > 8 for value in record.values())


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
