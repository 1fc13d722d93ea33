"""Tables of covariates without prices, such as a calendar of coming events."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from candlewick_data.bars import Bars
from candlewick_data.errors import CandlewickError
from candlewick_data.read.cells.chunks import Chunk, frame_chunks, read_chunks
from candlewick_data.read.columns.names import covariate_roles
from candlewick_data.read.config import ReadConfig
from candlewick_data.read.errors import UnreadableError
from candlewick_data.read.formats.files import find_sources
from candlewick_data.read.series.pieces import pieces_of

Schedule = str | Path | pd.DataFrame


class _WithoutPrices(ReadConfig):
    @property
    def needed_prices(self) -> tuple[str, ...]:
        return ()


def read_schedule(source: Schedule, config: ReadConfig) -> tuple[dict[str | None, Bars], list[str]]:
    """Returns the rows of each symbol, or of None if no column names one, and the labels of their codes."""
    config = _WithoutPrices(**vars(config))
    rows = defaultdict(list)
    labels = []
    for piece in pieces_of(_chunks(source, config), config):
        rows[piece.symbol].append(piece.bars)
        labels += piece.labels
    return {symbol: Bars.join(parts).oldest_first() for symbol, parts in rows.items()}, labels


def _chunks(source: Schedule, config: ReadConfig) -> Iterator[Chunk]:
    if isinstance(source, pd.DataFrame):
        yield from frame_chunks(source, "the table of future values", config)
        return
    try:
        listed = find_sources(source)
    except CandlewickError as error:
        raise UnreadableError(str(source), str(error)) from error
    for files in listed:
        yield from read_chunks(files, config)
        if not files.size:
            covariate_roles([], config)  # an empty file lacks the columns too
