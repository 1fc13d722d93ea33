"""Drawn windows. What a model may see and what happened are handed out by different methods."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from candlewick.model.covariates import Covariate
from candlewick.windows.corpus import Corpus
from candlewick.windows.history import CLOSE, PRICES, History
from candlewick_data.bars import Floats
from candlewick_data.storage import hash_of
from candlewick_data.times.calendars import MOST_BARS_READ, future_timestamps

BATCH_WINDOWS = 256
BATCH_BARS = 2_000_000  # counting the bars of every path

Returns = NDArray[np.float32]


class Inputs(NamedTuple):
    """All that a model sees: copies of the sound bars up to each origin, and timestamps guessed from those.

    The contexts carry the model's own covariates, of which only the known-future ones pass the origin.
    """

    ids: Sequence[str]
    contexts: Sequence[History]
    futures: NDArray[np.datetime64]  # [windows, horizon]

    @property
    def horizon(self) -> int:
        """The number of bars to forecast."""
        return int(self.futures.shape[1])

    def returns(self, prices: ArrayLike) -> Returns:
        """Turns prices [windows, ...] into simple returns from each last close."""
        last_closes = np.array([context.bars[-1, CLOSE] for context in self.contexts])
        return np.ascontiguousarray((np.asarray(prices).T / last_closes - 1).T, np.float32)


class Truth(NamedTuple):
    """What happened after each origin, and the unit that errors are measured in."""

    bars: Floats  # [windows, horizon, 6]
    last_closes: Floats  # [windows]
    typical_returns: Floats  # [windows]: that of the context, or NaN if it is flat
    typical_volumes: Floats | None = None  # [windows]: that of the context, or NaN if it has no volume

    @property
    def returns(self) -> Floats:
        """The four prices [windows, horizon, 4], as simple returns from the last close."""
        return self.bars[..., PRICES] / self.last_closes[:, None, None] - 1


@dataclass(frozen=True)
class Windows:
    """Windows of a corpus. A window is one series at one origin, which is the last bar that a model sees."""

    corpus: Corpus
    # A row for each: its id (`window`), symbol, asset_class, frequency and group; its segment, and the places
    # in that of its `start` and its `first` forecast bar; its horizon; the wall times of its `first_bar` and
    # `last_bar`; and the instants of its `origin` and its `reach`, which is its last bar less any long halt.
    table: pd.DataFrame

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, rows: slice | NDArray[Any]) -> Windows:
        return Windows(self.corpus, self.table.iloc[rows])

    @property
    def key(self) -> str:
        """A hash of the windows. Their ids cover their bars, but not their zones."""
        zones = [self.corpus.zones[segment] for segment in self.table["segment"]]
        return hash_of(self.table["window"].tolist(), zones)

    def by_horizon(self) -> Iterator[Windows]:
        """Yields the windows of each horizon."""
        return (Windows(self.corpus, rows) for _, rows in self.table.groupby("horizon"))

    def batches(self, paths: int) -> Iterator[Windows]:
        """Yields windows that share a horizon, few enough for this many paths to fit in memory.

        Those of one origin stay together, as they may be forecast jointly.
        """
        for part in self.by_horizon():
            size = int(np.clip(BATCH_BARS // (paths * part.table["horizon"].max()), 1, BATCH_WINDOWS))
            origins = part.table["origin"].to_numpy()
            stops = np.append(np.flatnonzero(np.diff(origins)) + 1, len(part))
            start = 0
            while start < len(part):
                later = stops[stops > start]
                stop = int(later[later <= start + size].max(initial=later[0]))
                yield part[start:stop]
                start = stop

    def inputs(self, covariates: Sequence[Covariate] = ()) -> Inputs:
        """Returns what a model with these covariates may see."""
        contexts = [
            self.corpus.context(segment, first, first - start, covariates, horizon)
            for segment, start, first, horizon in self.places
        ]
        return Inputs(self.table["window"].tolist(), contexts, self._futures.copy())

    def truth(self) -> Truth:
        """Returns what the forecasts are scored against."""
        outcomes = []
        last_closes = []
        typical_returns = []
        typical_volumes = []
        for segment, start, first, horizon in self.places:
            context = self.corpus.context(segment, first, first - start)
            outcomes.append(self.corpus.outcome(segment, first, horizon))
            last_closes.append(context.bars[-1, CLOSE])
            typical_returns.append(context.typical_return or np.nan)
            typical_volumes.append(context.typical_volume or np.nan)
        return Truth(*map(np.array, (outcomes, last_closes, typical_returns, typical_volumes)))

    def share_without(self, covariate: str) -> float:
        """Returns the share of the contexts in which a covariate has no value."""
        pasts = (self.corpus.read(segment, start, first) for segment, start, first, _ in self.places)
        return float(np.mean([np.isnan(past.covariates[covariate]).all() for past in pasts]))

    @property
    def places(self) -> list[list[int]]:
        """The segment, the start, the first forecast bar and the horizon of each window."""
        return list(self.table[["segment", "start", "first", "horizon"]].to_numpy().tolist())

    @cached_property
    def _futures(self) -> NDArray[np.datetime64]:
        """Guessed from the past, since the true timestamps would give away halts."""
        futures = []
        for batch in self.batches(paths=1):
            pasts = [
                self.corpus.times(segment, max(first - MOST_BARS_READ, 0), first).view("M8[ns]")
                for segment, _, first, _ in batch.places
            ]
            zones = [self.corpus.zones[segment] for segment in batch.table["segment"]]
            futures.append(future_timestamps(pasts, int(batch.table["horizon"].max()), zones=zones))
        return np.concatenate(futures)
