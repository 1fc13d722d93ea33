"""The windows of a study. What a model may see and what happened are handed out by different methods."""

import bisect
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from candlewick.evaluate.config import SHORTEST_CONTEXT, EvaluateConfig, SpanConfig
from candlewick.evaluate.model import Inputs
from candlewick.forecast.covariates import visible
from candlewick.forecast.history import CLOSE, History
from candlewick.model.covariates import Covariate
from candlewick_data import calendars
from candlewick_data.bars import Floats, Integers
from candlewick_data.clean import CleaningConfig
from candlewick_data.errors import CandlewickError
from candlewick_data.frequency import step_of
from candlewick_data.shards import Shards
from candlewick_data.storage import hash_file, hash_of

BATCH_WINDOWS, BATCH_BARS = 256, 2_000_000  # the most in one saved file, counting the bars of every path
MOST_SEGMENTS = 5000  # of a group, whose timestamps are held in memory while windows are drawn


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
    shards: Shards
    # A row for each: its id, symbol, asset_class, frequency and group; its segment, and the places in that
    # of its `start` and its `first` forecast bar; its horizon; the times of its `origin` (the last known
    # bar), `first_bar` and `last_bar`.
    table: pd.DataFrame

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, rows: slice | NDArray[np.int64]) -> "Windows":
        return Windows(self.shards, self.table.iloc[rows])

    @property
    def key(self) -> str:
        """Covers the code that guesses their future timestamps, which are inputs too."""
        return hash_of(self.table["window"].tolist(), hash_file(Path(calendars.__file__)))

    def by_horizon(self) -> Iterator["Windows"]:
        return (Windows(self.shards, rows) for _, rows in self.table.groupby("horizon"))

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
            time, bars = self.shards.read(segment, start, first)
            values = visible(
                covariates, self.shards.read_covariates(segment, start, first + horizon), len(bars)
            )
            contexts.append(History(time.view("M8[ns]"), bars, symbol, values))
        return Inputs(self.table["window"].tolist(), contexts, self._futures.copy())

    def share_without(self, covariate: str) -> float:
        """Of the contexts, those in which it has no value."""
        contexts = (self.shards.read_covariates(*span) for span in self._rows("segment", "start", "first"))
        return float(np.mean([np.isnan(values[covariate]).all() for values in contexts]))

    def truth(self) -> Truth:
        bars, last_closes, typical = [], [], []
        for segment, start, first, horizon in self._rows("segment", "start", "first", "horizon"):
            values = self.shards.read(segment, start, first + horizon)[1]
            closes = values[:-horizon, CLOSE]
            bars.append(values[-horizon:].copy())
            last_closes.append(closes[-1])
            typical.append(np.abs(closes[1:] / closes[:-1] - 1).sum() / (len(closes) - 1) or np.nan)
        return Truth(np.array(bars), np.array(last_closes), np.array(typical))

    @cached_property
    def _futures(self) -> NDArray[np.datetime64]:
        """Guessed from the past, since the true timestamps would give away halts."""
        pasts = [
            self.shards.read(segment, max(first - calendars.MOST_BARS_READ, 0), first)[0].view("M8[ns]")
            for segment, first in self._rows("segment", "first")
        ]
        return calendars.future_timestamps(pasts, int(self.table["horizon"].max()))

    def _rows(self, *columns: str) -> "zip[tuple]":  # type: ignore[type-arg]
        return zip(*(self.table[column].tolist() for column in columns), strict=True)


def draw_windows(shards: Shards, config: EvaluateConfig) -> Windows:
    """Equally many from each asset class and frequency, spread over the period. Prices play no part."""
    groups: dict[tuple[str, str], list[int]] = {}
    for number, group in enumerate(shards.groups):
        wanted = group.asset_class in (config.classes or [group.asset_class])
        if wanted and not group.synthetic and group.frequency in (config.frequencies or [group.frequency]):
            groups.setdefault((group.asset_class, group.frequency), []).append(number)
    random = np.random.default_rng(config.seed)
    available = {
        kind: _origin_ranges(shards, np.flatnonzero(np.isin(shards.segments.group, numbers)), kind[1], config)
        for kind, numbers in sorted(groups.items())
    }
    ranges = {kind: random.permutation(found)[:MOST_SEGMENTS] for kind, found in available.items() if found}
    if not ranges:
        held = ", ".join(sorted({f"{group.asset_class} {group.frequency}" for group in shards.groups}))
        raise CandlewickError(
            f"No series has a context and a whole horizon of clean bars from "
            f"{config.since or shards.test_from} on. Set an earlier `since` or a shorter `horizon`, and "
            f"check any filters: the data has {held}."
        )
    count = math.ceil(config.windows / len(ranges))
    table = pd.concat(
        _spread(shards, found, config.span(frequency), count, config.assets, random).assign(
            asset_class=asset_class, frequency=frequency, group=f"{asset_class} {frequency}"
        )
        for (asset_class, frequency), found in ranges.items()
    ).sort_values(["horizon", "origin", "segment"], ignore_index=True)
    places = table[["segment", "start", "first", "horizon"]].to_numpy().tolist()
    ids = [f"w{hash_of(shards.fingerprint, place)[:16]}" for place in places]
    return Windows(shards, table.assign(window=ids, symbol=np.array(shards.symbols())[table["segment"]]))


def _origin_ranges(
    shards: Shards, segments: Integers, frequency: str, config: EvaluateConfig
) -> list[tuple[int, int, int]]:
    """Segments that hold a window, with where the bars that may be forecast start and stop."""
    cleaning, horizon = CleaningConfig(), config.span(frequency).horizon
    # Cleaning drops short segments, so an earlier window would exist only thanks to bars after its horizon.
    shortest_segment = cleaning.frequencies[cleaning.nearest(step_of(frequency))].min_bars
    earliest = max(shortest_segment - horizon, SHORTEST_CONTEXT)
    since, until = config.period

    def bars_before(segment: int, moment: int) -> int:
        places = range(shards.segments.bars[segment])
        return bisect.bisect_left(places, moment, key=lambda at: shards.read(segment, at, at + 1)[0][0])

    found = []
    for segment in segments.tolist():
        start = bars_before(segment, since) if config.since else shards.segments.test_start[segment]
        stop = bars_before(segment, until) if config.until else shards.segments.bars[segment]
        if stop - max(start, earliest) >= horizon:
            found.append((segment, max(start, earliest), stop))
    return found


def _spread(
    shards: Shards, ranges: Integers, span: SpanConfig, count: int, assets: int, random: np.random.Generator
) -> pd.DataFrame:
    """About `count` windows of one group. Up to `assets` share each origin, to make a cross-section."""
    candidates = []
    for segment, start, stop in ranges.tolist():
        time, first = shards.read(segment, start - 1, stop)[0], np.arange(start, stop - span.horizon + 1)
        times = time[: len(first)], time[1 : len(first) + 1], time[span.horizon :]
        candidates.append(np.stack([np.full_like(first, segment), first, *times], axis=1))
    columns = ["segment", "first", "origin", "first_bar", "last_bar"]
    table = pd.DataFrame(np.concatenate(candidates), columns=columns)
    origins, sizes = np.unique(table["origin"], return_counts=True)
    stretches = np.array_split(origins, min(math.ceil(count / sizes.clip(max=assets).mean()), len(origins)))
    # One origin at random from each stretch: a fixed stride could always land on the same hour.
    table = table[table["origin"].isin([random.choice(stretch) for stretch in stretches])]
    table = table.sample(frac=1, random_state=random).groupby("origin").head(assets)
    return table.assign(start=(table["first"] - span.context).clip(lower=0), horizon=span.horizon)
