"""Divides what is read into pieces: runs of one symbol's rows."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import pyarrow as pa

from candlewick_data.bars import Bars
from candlewick_data.covariates import labels_in
from candlewick_data.errors import CandlewickError
from candlewick_data.order import in_true_order, step_of_priced
from candlewick_data.read.checks import checked
from candlewick_data.read.chunks import Chunk, Origin, UnreadableError, pooled, read_chunks
from candlewick_data.read.config import ReadConfig
from candlewick_data.read.files import Source
from candlewick_data.read.timestamps import NAIVE, OWN_OFFSETS
from candlewick_data.zones import NotedZones, noted_zone

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Piece:
    origin: Origin
    symbol: str | None  # None if only the path can tell
    rows: int
    first: int
    last: int
    step: int | None
    labels: list[str]  # of its categorical covariates

    def fields(self) -> tuple[Origin, str | None, int, int, int, int | None, list[str]]:
        return self.origin, self.symbol, self.rows, self.first, self.last, self.step, self.labels


Pieces = Iterator[tuple[Piece, Bars]]


def read_source(source: Source, config: ReadConfig, collect: Callable[[Pieces], T]) -> tuple[T, list[str]]:
    """What `collect` makes of the pieces, and why any file was skipped. No row of such a file is in it."""
    skipped: list[str] = []
    while True:
        try:
            return collect(pieces_of(read_chunks(source, config), config)), skipped
        except UnreadableError as error:
            if not config.skip_unreadable:
                raise
            skipped.append(str(error))
            source = replace(
                source, urls=[url for url in source.urls if not f"{error.path}/".startswith(f"{url}/")]
            )


def pieces_of(chunks: Iterable[Chunk], config: ReadConfig, noted: NotedZones = None) -> Pieces:
    """All rows that have a time, oldest first within each piece. A missing price is NaN."""
    for chunk in (checked(each, config) for each in pooled(chunks)):
        for symbol, rows in _by_symbol(chunk):
            zone = None if chunk.origin.zone in (NAIVE, OWN_OFFSETS) else chunk.origin.zone
            if rows.utc is None:
                zone = zone or noted_zone(noted, symbol or chunk.symbol) or config.timezone
            try:
                bars = in_true_order(rows, zone)
            except CandlewickError as error:
                raise UnreadableError(chunk.origin.path, str(error)) from error
            if _mixes_series(bars):
                raise UnreadableError(
                    chunk.origin.path,
                    "rows share a time but not a price. If it holds several series, name the column that "
                    "tells them apart with read.columns.symbol=NAME, and any second one with "
                    "read.columns.suffix=NAME. Name a column of times of day with read.columns.time=NAME.",
                )
            span = bars.time.item(0), bars.time.item(-1)
            step, labels = step_of_priced(bars), labels_in(bars.covariates, chunk.labels)
            yield Piece(chunk.origin, symbol or chunk.symbol, len(bars), *span, step, labels), bars


def _by_symbol(chunk: Chunk) -> Iterator[tuple[str | None, Bars]]:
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


def _mixes_series(bars: Bars) -> bool:
    """A bar may be given again with revisions, but not often, and not at another level of prices."""
    repeats = np.flatnonzero(bars.instants[1:] == bars.instants[:-1])
    if not len(repeats):
        return False
    _, high, low, close = bars.prices[:, [repeats, repeats + 1]]
    revised = np.count_nonzero((close[0] < close[1]) | (close[0] > close[1]))
    apart = np.count_nonzero((low.max(axis=0) > 1.02 * high.min(axis=0)) & (low > 0).all(axis=0))
    return bool(revised > max(len(bars) / 3, 4) or apart > len(bars) / 50)
