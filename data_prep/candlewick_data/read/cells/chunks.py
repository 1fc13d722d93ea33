"""Reads a source a chunk at a time, so that its size does not matter."""

import csv
import io
import lzma
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from xml.etree.ElementTree import ParseError

import pyarrow as pa
import pyarrow.compute as pc
lazy import pandas as pd

from candlewick_data.bars import Bars
from candlewick_data.errors import CandlewickError
from candlewick_data.read.cells.numbers import NumberParser
from candlewick_data.read.cells.parsing import parse_cells
from candlewick_data.read.cells.timestamps import TimestampParser
from candlewick_data.read.config import ReadConfig
from candlewick_data.read.errors import UnreadableError
from candlewick_data.read.formats.columnar import read_frame
from candlewick_data.read.formats.containers import read_container
from candlewick_data.read.formats.files import FileGroup, file_system, without_day
from candlewick_data.read.formats.platforms import QLIB_CLOSE, read_qlib
from candlewick_data.read.formats.text import BLOCK_BYTES
from candlewick_data.read.raw import RawTable
from candlewick_data.times.frequency import parse_step

_FEW_ROWS_A_SYMBOL = 2_000
_POOL_ROWS = 3_000_000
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


@dataclass(frozen=True)
class Chunk:
    """Parsed rows of one file, which may belong to many symbols."""

    origin: Origin
    bars: Bars
    symbols: pa.DictionaryArray  # of each row, or None
    symbol: str | None  # of rows that have none
    labels: list[str]  # of categorical covariates
    spare: Sequence[str]  # the names of the columns that have no role


def read_chunks(source: FileGroup, config: ReadConfig) -> Iterator[Chunk]:
    """Yields the parsed rows of each file in a group."""
    for url in source.urls:
        tables = _tables(url, config)
        large = source.size > BLOCK_BYTES * len(source.urls)
        yield from _parse_tables(_ahead(tables) if large else tables, url, source.root, config)


def frame_chunks(frame: pd.DataFrame, name: str, config: ReadConfig) -> Iterator[Chunk]:
    """Yields the bars of a DataFrame, which messages call `name`."""
    return _parse_tables(read_frame(frame, config), name, "", config)


def _parse_tables(tables: Iterator[RawTable], path: str, root: str, config: ReadConfig) -> Iterator[Chunk]:
    parsers: dict[str, tuple[TimestampParser, NumberParser]] = {}
    try:
        for raw in _by_frequency(tables):
            member = path + raw.member
            if member not in parsers:
                parsers[member] = TimestampParser(config), NumberParser(config.decimal)
            times, numbers = parsers[member]
            try:
                bars, symbols, labels = parse_cells(raw, times, numbers, config)
            except CandlewickError:
                path = member
                raise
            if len(bars):
                encoded = None if symbols is None else symbols.combine_chunks().dictionary_encode()
                origin = Origin(member, root, raw.names, raw.zone or times.zone)
                yield Chunk(origin, bars, encoded, raw.symbol, labels, raw.spare)
    except (CandlewickError, *_DAMAGE) as error:
        raise UnreadableError(path, str(error)) from error


def _by_frequency(tables: Iterator[RawTable]) -> Iterator[RawTable]:
    """A table for each frequency that a column states. The frequency becomes part of the column's name."""
    for raw in tables:
        if "frequency" not in raw.cells:
            yield raw
            continue
        stated = raw.cells["frequency"].cast(pa.string()).fill_null("")
        known = pa.array(filter(parse_step, stated.unique().to_pylist()), pa.string())
        stated = pc.if_else(pc.is_in(stated, known), stated, "")
        for frequency in stated.unique().to_pylist():
            names = raw.names | {"frequency": f"{raw.names['frequency']} {frequency}".strip()}
            yield replace(raw.take(pc.indices_nonzero(pc.equal(stated, frequency))), names=names)


def pooled(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Joins chunks that have a few rows of each symbol, as in a file sorted by time or in a file a day."""
    pool: list[Chunk] = []
    rows = 0
    for chunk in chunks:
        symbols = 0 if chunk.symbols is None else len(chunk.symbols.dictionary)
        crowded = len(chunk.bars) < _FEW_ROWS_A_SYMBOL * symbols
        if pool and not (crowded and rows < _POOL_ROWS and _continues(pool[-1], chunk)):
            yield _drain(pool)
        rows = len(chunk.bars) + (rows if pool else 0)
        pool.append(chunk)
        if not crowded:
            yield pool.pop()
    if pool:
        yield _drain(pool)


def _continues(before: Chunk, chunk: Chunk) -> bool:
    first, second = (replace(c.origin, path=without_day(c.origin.path)) for c in (before, chunk))
    alike = first == second and before.symbols.type == chunk.symbols.type
    return alike and bool(before.origin == chunk.origin or before.bars.time.max() < chunk.bars.time.min())


def _drain(pool: list[Chunk]) -> Chunk:
    symbols = pa.concat_arrays([chunk.symbols for chunk in pool])
    labels = list({label for chunk in pool for label in chunk.labels})
    joined = replace(pool[0], bars=Bars.join([chunk.bars for chunk in pool]), symbols=symbols, labels=labels)
    pool.clear()
    return joined


def _tables(url: str, config: ReadConfig) -> Iterator[RawTable]:
    if QLIB_CLOSE.fullmatch(url):
        yield from read_qlib(*file_system(url))
        return
    with io.BufferedReader(file_system(url)[0].open(url) if "://" in url else io.FileIO(url)) as stream:
        yield from read_container(stream, url, config)


def _ahead(items: Iterator[RawTable]) -> Iterator[RawTable]:
    """Decodes the next chunk of a large file while the caller works on this one."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item
