"""The windows of a study. What a model may see and what happened are handed out by different methods."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from candlewick.evaluate.candles import CandleFiles
from candlewick.evaluate.model import Inputs
from candlewick.forecast.covariates import visible
from candlewick.forecast.history import CLOSE, History
from candlewick.model.covariates import Covariate
from candlewick_data import calendars, judge
from candlewick_data.bars import Floats, Integers
from candlewick_data.shards import Shards
from candlewick_data.storage import hash_file, hash_of

BATCH_WINDOWS, BATCH_BARS = 256, 2_000_000  # the most in one saved file, counting the bars of every path

Data = Shards | CandleFiles


class Truth(NamedTuple):
    bars: Floats  # [windows, horizon, 6]
    last_closes: Floats  # [windows]
    typical_returns: Floats  # [windows]: the mean absolute return of the context, or NaN if it is flat

    @property
    def returns(self) -> Floats:
        """[windows, horizon, 4]: the four prices, as simple returns from the last close."""
        return self.bars[..., :4] / self.last_closes[:, None, None] - 1


@dataclass(frozen=True)
class Windows:
    data: Data
    # A row for each: its id, symbol, asset_class, frequency and group; its segment, and the places in that
    # of its `start` and its `first` forecast bar; its horizon; the times of its `origin` (the last known
    # bar), `first_bar` and `last_bar`; and its `reach`, which is the last bar's time less any long halt.
    table: pd.DataFrame

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, rows: slice | NDArray[np.int64]) -> "Windows":
        return Windows(self.data, self.table.iloc[rows])

    @property
    def key(self) -> str:
        """Covers the code that judges their bars and guesses their future timestamps."""
        code = [Path(calendars.__file__), *sorted(Path(judge.__file__).parent.glob("*.py"))]
        return hash_of(self.table["window"].tolist(), list(map(hash_file, code)))

    def by_horizon(self) -> Iterator["Windows"]:
        return (Windows(self.data, rows) for _, rows in self.table.groupby("horizon"))

    def batches(self, paths: int) -> Iterator["Windows"]:
        """In the table's order. The windows of a batch share a horizon."""
        for part in self.by_horizon():
            size = int(np.clip(BATCH_BARS // (paths * part.table["horizon"].max()), 1, BATCH_WINDOWS))
            yield from (part[start : start + size] for start in range(0, len(part), size))

    def inputs(self, covariates: Sequence[Covariate] = ()) -> Inputs:
        """Gives nothing from past an origin but the values of known-future covariates."""
        contexts = []
        for segment, start, first, horizon, symbol in self._rows(
            "segment", "start", "first", "horizon", "symbol"
        ):
            time, bars, values = self._context(segment, start, first)
            ahead = self.data.read_covariates(segment, first, first + horizon)
            joined = {each.name: np.append(values[each.name], ahead[each.name]) for each in covariates}
            contexts.append(
                History(time.view("M8[ns]"), bars, symbol, visible(covariates, joined, len(bars)))
            )
        return Inputs(self.table["window"].tolist(), contexts, self._futures.copy())

    def share_without(self, covariate: str) -> float:
        """Of the contexts, those in which it has no value."""
        contexts = (self.data.read_covariates(*span) for span in self._rows("segment", "start", "first"))
        return float(np.mean([np.isnan(values[covariate]).all() for values in contexts]))

    def truth(self) -> Truth:
        bars, last_closes, typical = [], [], []
        for segment, start, first, horizon in self._rows("segment", "start", "first", "horizon"):
            closes = self._context(segment, start, first)[1][:, CLOSE]
            bars.append(self._outcome(segment, first, first + horizon))
            last_closes.append(closes[-1])
            typical.append(np.abs(closes[1:] / closes[:-1] - 1).sum() / (len(closes) - 1) or np.nan)
        return Truth(np.array(bars), np.array(last_closes), np.array(typical))

    def _context(self, segment: int, start: int, first: int) -> tuple[Integers, Floats, dict[str, Floats]]:
        """Copies of the timestamps, bars and covariates. Shards hold sound bars alone."""
        if isinstance(self.data, Shards):
            return *self.data.read(segment, start, first), self.data.read_covariates(segment, start, first)
        bars = self.data.context(segment, first, first - start)
        covariates = dict(zip(self.data.covariates, bars.covariates.copy(), strict=True))
        return bars.time.copy(), bars.candles.T.copy(), covariates

    def _outcome(self, segment: int, first: int, stop: int) -> Floats:
        if isinstance(self.data, Shards):
            return self.data.read(segment, first, stop)[1]
        return self.data.hindsight(segment).bars[first:stop].candles.T

    @cached_property
    def _futures(self) -> NDArray[np.datetime64]:
        """Guessed from the past, since the true timestamps would give away halts."""
        pasts = [
            self.data.read(segment, max(first - calendars.MOST_BARS_READ, 0), first)[0].view("M8[ns]")
            for segment, first in self._rows("segment", "first")
        ]
        return calendars.future_timestamps(pasts, int(self.table["horizon"].max()))

    def _rows(self, *columns: str) -> "zip[tuple]":  # type: ignore[type-arg]
        return zip(*(self.table[column].tolist() for column in columns), strict=True)
