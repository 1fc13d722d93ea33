"""Turns a file into pieces: runs of one symbol's rows."""

import csv
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from xml.etree.ElementTree import ParseError

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from candlewick_data.bars import COLUMNS, Bars, Integers
from candlewick_data.errors import CandlewickError
from candlewick_data.frequency import infer_step
from candlewick_data.read.config import ReadConfig
from candlewick_data.read.containers import read_container
from candlewick_data.read.files import SourceFile, file_system
from candlewick_data.read.numbers import NumberParser
from candlewick_data.read.platforms import QLIB_CLOSE, read_qlib
from candlewick_data.read.raw import BadCellError, RawTable, is_text
from candlewick_data.read.timestamps import MISSING, TimestampParser

_DAMAGE = (
    *(OSError, EOFError, ValueError, KeyError, RecursionError, NotImplementedError),
    *(csv.Error, pa.ArrowException, ParseError, zipfile.BadZipFile, zlib.error, lzma.LZMAError),
)


@dataclass(frozen=True, slots=True)
class Origin:
    """Where rows came from, and how they were understood."""

    path: str
    root: str
    columns: dict[str, str]
    zone: str


@dataclass(frozen=True, slots=True)
class Piece:
    origin: Origin
    symbol: str | None  # None if only the path can tell
    rows: int
    first: int
    last: int
    step: int | None

    def fields(self) -> tuple[Origin, str | None, int, int, int, int | None]:
        return self.origin, self.symbol, self.rows, self.first, self.last, self.step


def read_file(file: SourceFile, config: ReadConfig) -> Iterator[tuple[Piece, Bars]]:
    """All rows that have a time, oldest first within each piece. A missing price is NaN."""

    def tables() -> Iterator[tuple[str, RawTable]]:
        system, path = file_system(file.url)
        if QLIB_CLOSE.fullmatch(path):
            yield from ((file.url, table) for table in read_qlib(system, path))
            return
        with system.open(path, "rb") if "://" in file.url else open(path, "rb") as stream:  # noqa: PTH123
            yield from read_container(stream, file.url, config)

    return parse_tables(tables(), file.url, file.root, config)


def parse_tables(
    tables: Iterator[tuple[str, RawTable]], name: str, root: str, config: ReadConfig
) -> Iterator[tuple[Piece, Bars]]:
    parsers: dict[str, tuple[TimestampParser, NumberParser]] = {}
    try:
        for name, table in tables:
            times, numbers = parsers.setdefault(name, (TimestampParser(config), NumberParser(config.decimal)))
            bars, symbols = _parse(table, times, numbers)
            origin = Origin(name, root, table.names, times.zone)
            for symbol, rows in _by_symbol(bars, symbols):
                rows = rows.oldest_first()
                _refuse_mixed_series(rows)
                first, last = map(int, rows.time[[0, -1]])
                yield (
                    Piece(origin, symbol or table.symbol, len(rows), first, last, infer_step(rows.time)),
                    rows,
                )
    except (CandlewickError, *_DAMAGE) as error:
        raise CandlewickError(f"Cannot read {name}: {error}") from error


def _parse(
    table: RawTable, times: TimestampParser, numbers: NumberParser
) -> tuple[Bars, pa.ChunkedArray | None]:
    cells, rows = table.cells, np.arange(0)
    try:
        try:
            return _parse_cells(cells, times, numbers)
        except BadCellError:
            rows = _data_rows(cells)
            return _parse_cells({role: column.take(rows) for role, column in cells.items()}, times, numbers)
    except BadCellError as error:
        raise CandlewickError(f"{table.locate(int(rows[error.row]))}: {error}.") from error


def _data_rows(cells: dict[str, pa.ChunkedArray]) -> Integers:
    """Leaves out notes and repeated headers: rows in which neither the time nor a price is a number."""
    is_data = pc.match_substring_regex(cells["timestamp"].cast(pa.string()), r"^\s*\d").fill_null(False)
    for price in COLUMNS[:4]:
        has_digit = pc.match_substring_regex(cells[price].cast(pa.string()), r"^\W*\d[^a-z]*$")
        is_data = pc.or_(is_data, has_digit.fill_null(False))
    return np.flatnonzero(is_data.to_numpy())


def _parse_cells(
    cells: dict[str, pa.ChunkedArray], times: TimestampParser, numbers: NumberParser
) -> tuple[Bars, pa.ChunkedArray | None]:
    time = times(cells["timestamp"], cells.get("time"))
    columns = numbers({role: cells[role] for role in COLUMNS if role in cells})
    values = np.empty((len(COLUMNS), len(time)))
    for row, role in zip(values, COLUMNS, strict=True):
        if role in columns and len(time):
            np.concatenate([chunk.to_numpy(zero_copy_only=False) for chunk in columns[role].chunks], out=row)
        else:
            row[:] = np.nan
    volume, amount = values[4:]
    volume[np.isnan(volume)] = 0
    if (unknown := np.isnan(amount)).any():
        with np.errstate(invalid="ignore", over="ignore"):
            np.copyto(amount, volume * values[:4].mean(axis=0), where=unknown)
    bars, symbols = Bars(time, values), cells.get("symbol")
    if (timeless := time == MISSING).any():
        if (priced := timeless & ~np.isnan(values[:4]).all(axis=0)).any():
            raise BadCellError(int(priced.argmax()), "there are prices but no time")
        bars, symbols = bars[~timeless], None if symbols is None else symbols.filter(~timeless)
    return bars, symbols


def _by_symbol(bars: Bars, symbols: pa.ChunkedArray | None) -> Iterator[tuple[str | None, Bars]]:
    if not len(bars):
        return
    if symbols is None:
        yield None, bars
        return
    text = symbols if is_text(symbols) else symbols.cast(pa.string())
    encoded = text.combine_chunks().dictionary_encode(null_encoding="encode")
    spellings = [(name or "").strip() for name in encoded.dictionary.to_pylist()]
    numbers = {name: number for number, name in enumerate(dict.fromkeys(spellings))}
    # NumPy sorts 16-bit keys in linear time.
    kind = np.uint16 if len(numbers) < 1 << 16 else np.uint32
    codes = np.array([numbers[name] for name in spellings], kind)[encoded.indices.to_numpy()]
    if (codes[1:] < codes[:-1]).any():
        bars = bars[np.argsort(codes, kind="stable")]
    ends = np.cumsum(np.bincount(codes)).tolist()
    for name, start, end in zip(numbers, [0, *ends], ends, strict=False):
        yield name or None, bars[start:end]


def _refuse_mixed_series(bars: Bars) -> None:
    repeats = bars.time[1:] == bars.time[:-1]
    if np.count_nonzero(repeats) > max(len(bars) / 3, 4):
        differing = repeats & (np.abs(np.diff(bars.values[3])) > 0)
        if np.count_nonzero(differing) > len(bars) / 3:
            raise CandlewickError(
                "many rows share a time but not a price. If the file holds several series, name the column "
                "that tells them apart with read.columns.symbol=NAME. If the time of day has a column of its "
                "own, name it with read.columns.time=NAME."
            )
