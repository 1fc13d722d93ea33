"""Turns a file into pieces: runs of one symbol's rows."""

import csv
import io
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import groupby, islice
from typing import TypeVar
from xml.etree.ElementTree import ParseError

import numpy as np
import pyarrow as pa

from candlewick_data.bars import Bars
from candlewick_data.errors import CandlewickError
from candlewick_data.frequency import infer_step
from candlewick_data.read.cells import parse_cells
from candlewick_data.read.config import ReadConfig
from candlewick_data.read.containers import read_container
from candlewick_data.read.delimited import BLOCK_BYTES
from candlewick_data.read.files import SourceFile, file_system
from candlewick_data.read.numbers import NumberParser
from candlewick_data.read.platforms import QLIB_CLOSE, read_qlib
from candlewick_data.read.raw import RawTable
from candlewick_data.read.timestamps import TimestampParser

T = TypeVar("T")

_SHORT_PIECE = 2_000
_CHUNKS_POOLED = 8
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


@dataclass(frozen=True)
class _Chunk:
    origin: Origin
    bars: Bars
    symbols: pa.DictionaryArray  # of each row, or None
    symbol: str | None  # of rows that have none


def read_file(file: SourceFile, config: ReadConfig) -> Iterator[tuple[Piece, Bars]]:
    """All rows that have a time, oldest first within each piece. A missing price is NaN."""

    def tables() -> Iterator[tuple[str, RawTable]]:
        system, path = file_system(file.url)
        if QLIB_CLOSE.fullmatch(path):
            yield from ((file.url, raw) for raw in read_qlib(system, path))
            return
        with io.BufferedReader(system.open(path) if "://" in file.url else io.FileIO(path)) as stream:
            yield from read_container(stream, file.url, config)

    return parse_tables(
        _ahead(tables()) if file.size > BLOCK_BYTES else tables(), file.url, file.root, config
    )


def _ahead(items: Iterator[T]) -> Iterator[T]:
    """Decodes the next chunk of a large file while the caller works on this one."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item


def parse_tables(
    tables: Iterator[tuple[str, RawTable]], name: str, root: str, config: ReadConfig
) -> Iterator[tuple[Piece, Bars]]:
    def chunks() -> Iterator[_Chunk]:
        nonlocal name  # so that an error names the member of an archive
        parsers: dict[str, tuple[TimestampParser, NumberParser]] = {}
        for name, raw in tables:
            times, numbers = parsers.setdefault(name, (TimestampParser(config), NumberParser(config.decimal)))
            bars, symbols = parse_cells(raw, times, numbers)
            if len(bars):
                encoded = None if symbols is None else symbols.combine_chunks().dictionary_encode()
                yield _Chunk(Origin(name, root, raw.names, times.zone), bars, encoded, raw.symbol)

    try:
        for chunk in _pooled(chunks()):
            for symbol, bars in _by_symbol(chunk):
                bars = bars.oldest_first()
                _refuse_mixed_series(bars)
                first, last = bars.time.item(0), bars.time.item(-1)
                yield (
                    Piece(
                        chunk.origin, symbol or chunk.symbol, len(bars), first, last, infer_step(bars.time)
                    ),
                    bars,
                )
    except (CandlewickError, *_DAMAGE) as error:
        raise CandlewickError(f"Cannot read {name}: {error}") from error


def _pooled(chunks: Iterator[_Chunk]) -> Iterator[_Chunk]:
    """A file in order of time has every symbol in every chunk. Joining those keeps its pieces long."""

    def kind(chunk: _Chunk) -> tuple[Origin, pa.DataType] | None:
        crowded = chunk.symbols is not None and len(chunk.bars) < _SHORT_PIECE * len(chunk.symbols.dictionary)
        return (chunk.origin, chunk.symbols.type) if crowded else None

    for crowded, run in groupby(chunks, kind):
        if not crowded:
            yield from run
        while pool := list(islice(run, _CHUNKS_POOLED)):
            symbols = pa.concat_arrays([chunk.symbols for chunk in pool])
            pool = [replace(pool[0], bars=Bars.join([chunk.bars for chunk in pool]), symbols=symbols)]
            yield pool.pop()


def _by_symbol(chunk: _Chunk) -> Iterator[tuple[str | None, Bars]]:
    bars, symbols = chunk.bars, chunk.symbols
    if symbols is None:
        yield None, bars
        return
    spellings = [*((name or "").strip() for name in symbols.dictionary.cast(pa.string()).to_pylist()), ""]
    indices = symbols.indices.cast(pa.int32())
    indices = indices.fill_null(len(spellings) - 1) if indices.null_count else indices
    numbers = {name: number for number, name in enumerate(dict.fromkeys(spellings))}
    # NumPy sorts 16-bit keys in linear time.
    kind = np.uint16 if len(numbers) < 1 << 16 else np.uint32
    codes = np.array([numbers[name] for name in spellings], kind)[indices.to_numpy()]
    if (codes[1:] < codes[:-1]).any():
        bars = bars[np.argsort(codes, kind="stable")]
    ends = np.cumsum(np.bincount(codes)).tolist()
    for name, start, end in zip(numbers, [0, *ends], ends, strict=False):
        if end > start:
            yield name or None, bars[start:end]


def _refuse_mixed_series(bars: Bars) -> None:
    if len(bars) > 5 and np.count_nonzero(repeats := bars.time[1:] == bars.time[:-1]) > max(len(bars) / 3, 4):
        differing = repeats & (np.abs(np.diff(bars.values[3])) > 0)
        if np.count_nonzero(differing) > len(bars) / 3:
            raise CandlewickError(
                "many rows share a time but not a price. If the file holds several series, name the column "
                "that tells them apart with read.columns.symbol=NAME. If the time of day has a column of its "
                "own, name it with read.columns.time=NAME."
            )
