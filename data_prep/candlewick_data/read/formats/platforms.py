"""Trading platforms that keep candles in containers of their own: Qlib and Lean."""

import io
import posixpath
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from fsspec import AbstractFileSystem

from candlewick_data.bars import COLUMNS, PRICE_COLUMNS
from candlewick_data.errors import CandlewickError
from candlewick_data.read.columns.layout import UNNAMED
from candlewick_data.read.config import ReadConfig
from candlewick_data.read.formats.delimited import read_delimited
from candlewick_data.read.raw import RawTable, counting_from

# An instrument's file of closes stands for all its files.
QLIB_CLOSE = re.compile(r"(?P<root>.*)/features/(?P<symbol>[^/]+)/close\.(?P<frequency>\w+)\.bin")
LEAN_MEMBER = re.compile(r"(?P<day>\d{8})_(?P<symbol>.+)_(?:minute|second)_(?P<kind>trade|quote)\.csv")
_LEAN_IN_HUNDREDTHS_OF_CENTS = re.compile(r"/(equity|option)/[^/]+/(second|minute|hour|daily)/")
_LEAN_UNSCALED = re.compile(r"/(crypto|cryptofuture|forex|cfd|future|index)/[^/]+/(second|minute)/")


def qlib_files(path: str) -> list[str]:
    """Returns the calendar and the fields of the Qlib instrument whose closes are at `path`, if any."""
    if not (match := QLIB_CLOSE.fullmatch(path)):
        return []
    fields = [f"{posixpath.dirname(path)}/{field}.{match['frequency']}.bin" for field in COLUMNS]
    return [f"{match['root']}/calendars/{match['frequency']}.txt", *fields]


def read_qlib(system: AbstractFileSystem, path: str) -> Iterator[RawTable]:
    """Yields one instrument's table. A field is float32: its first place in the calendar, then its values."""
    calendar_path, *field_paths = qlib_files(path)
    calendar = _calendar(system, calendar_path, system.ukey(calendar_path))
    fields = {
        field: np.frombuffer(system.cat_file(file), "<f4")
        for field, file in zip(COLUMNS, field_paths, strict=True)
        if field in PRICE_COLUMNS or system.exists(file)
    }
    spans = {(int(values[0]), len(values) - 1) if len(values) else (0, 0) for values in fields.values()}
    start, length = spans.pop()
    if spans or not 0 <= start <= len(calendar) - length:
        raise CandlewickError("the fields do not cover the same days of the calendar. Dump the folder again.")
    cells = {field: pa.chunked_array([values[1:]]) for field, values in fields.items()}
    names = {"timestamp": "calendar"} | {field: field for field in fields}
    symbol = posixpath.basename(posixpath.dirname(path))
    yield RawTable(cells | {"timestamp": calendar[start : start + length]}, names, counting_from(1), symbol)


@lru_cache(maxsize=2)
def _calendar(system: AbstractFileSystem, path: str, version: str) -> pa.ChunkedArray:
    days = [line for line in system.read_text(path).splitlines() if line]
    return pa.chunked_array([days], pa.string()).cast(pa.timestamp("ns"))


def is_lean(path: str, member: str) -> bool:
    """Returns whether a member of a zip file is named as Lean names them."""
    return bool(LEAN_MEMBER.fullmatch(member) or _LEAN_IN_HUNDREDTHS_OF_CENTS.search(path))


def read_lean(stream: IO[bytes], path: str, member: str, config: ReadConfig) -> Iterator[RawTable]:
    """Yields Lean's tables, which count milliseconds from midnight and price shares in 1/10,000 dollars."""
    match = LEAN_MEMBER.fullmatch(member)
    if match:  # Quotes hold the bid's prices first, and no volume.
        header = b"timestamp,open,high,low,close" + (b",volume" if match["kind"] == "trade" else b"")
        stream = io.BytesIO(header + b"\n" + stream.read())
    for table in read_delimited(stream, config):
        if match:
            day = np.datetime64(f"{match['day'][:4]}-{match['day'][4:6]}-{match['day'][6:]}", "ms")
            time = day + table.cells["timestamp"].cast(pa.int64()).to_numpy().astype("m8[ms]")
            table.cells["timestamp"] = pa.chunked_array([time])
        prices = {name: table.cells[name].cast(pa.float64()) for name in PRICE_COLUMNS}
        whole = all(pc.all(pc.equal(pc.floor(price), price)).as_py() for price in prices.values())
        if whole and not _LEAN_UNSCALED.search(path) and (match or table.names["open"].startswith(UNNAMED)):
            table.cells |= {name: pc.divide(price, 10_000) for name, price in prices.items()}
        yield table
