"""Divides what is read into pieces: runs of one symbol's rows."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from candlewick_data.bars import Bars
from candlewick_data.covariates import labels_in
from candlewick_data.errors import CandlewickError
from candlewick_data.read.cells.checks import checked
from candlewick_data.read.cells.chunks import Chunk, Origin, pooled, read_chunks
from candlewick_data.read.cells.timestamps import NAIVE, OWN_OFFSETS
from candlewick_data.read.config import ReadConfig
from candlewick_data.read.errors import UnreadableError
from candlewick_data.read.formats.files import FileGroup
from candlewick_data.read.series.order import in_true_order, step_of_priced
from candlewick_data.read.series.repeats import check_is_one_series
from candlewick_data.times.zones import NotedZones, noted_zone


@dataclass(frozen=True, slots=True)
class Piece:
    """A run of one symbol's rows from one file."""

    origin: Origin
    symbol: str | None  # None if only the path can tell
    rows: int
    first: int
    last: int
    step: int | None
    labels: list[str]  # of its categorical covariates


@dataclass(frozen=True, slots=True)
class HeldPiece(Piece):
    """A piece with its bars in memory."""

    bars: Bars


Pieces = Iterator[HeldPiece]


def read_source[T](
    source: FileGroup, config: ReadConfig, collect: Callable[[Pieces], T]
) -> tuple[T, list[str]]:
    """Returns what `collect` makes of a group's pieces, and why any file was skipped whole."""
    skipped: list[str] = []
    while True:
        try:
            return collect(pieces_of(read_chunks(source, config), config)), skipped
        except UnreadableError as error:
            if not config.skip_unreadable:
                raise
            skipped.append(str(error))
            others = [url for url in source.urls if not f"{error.path}/".startswith(f"{url}/")]
            source = replace(source, urls=others)


def pieces_of(chunks: Iterable[Chunk], config: ReadConfig, noted: NotedZones = None) -> Pieces:
    """Yields the rows of each symbol in each chunk, checked and oldest first. A missing price is NaN."""
    for chunk in (checked(each, config) for each in pooled(chunks)):
        for symbol, rows in _by_symbol(chunk):
            zone = None if chunk.origin.zone in (NAIVE, OWN_OFFSETS) else chunk.origin.zone
            if rows.utc is None:
                zone = zone or noted_zone(noted, symbol) or config.timezone
            try:
                bars = in_true_order(rows, zone)
                check_is_one_series(rows, bars)
            except CandlewickError as error:
                raise UnreadableError(chunk.origin.path, str(error)) from error
            span = bars.time.item(0), bars.time.item(-1)
            labels = labels_in(bars.covariates, chunk.labels)
            yield HeldPiece(chunk.origin, symbol, len(bars), *span, step_of_priced(bars), labels, bars)


def _by_symbol(chunk: Chunk) -> Iterator[tuple[str | None, Bars]]:
    bars = chunk.bars
    symbols = chunk.symbols
    if symbols is None:
        yield chunk.symbol, bars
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
            yield name or chunk.symbol, bars[start:end]
