"""Fixed windows with known outcomes, with equal weight on each asset class and frequency."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from candlewick.forecast.baseline import baseline_moves, typical_moves
from candlewick.forecast.covariates import visible
from candlewick.forecast.forecaster import Forecaster
from candlewick.forecast.history import CLOSE, FEWEST_BARS, History
from candlewick.forecast.overlap import Spans
from candlewick.forecast.sampler import context_length
from candlewick.forecast.sampling import Sampling
from candlewick.model.covariates import Covariate, Values
from candlewick_data.bars import Bars, Floats, Integers
from candlewick_data.clean import CleaningConfig, clean
from candlewick_data.frequency import DAY, infer_step, name_of
from candlewick_data.judge.misreading import unless_misread
from candlewick_data.shards import Shards

HORIZON = 24
SHORTEST_DRAWN_CONTEXT = 32


@dataclass(frozen=True)
class Windows:
    contexts: list[History]
    futures: NDArray[np.datetime64]  # [windows, horizon]
    moves: Floats  # [windows, horizon]: the true closes less the last known one
    groups: NDArray[np.str_]  # [windows]

    @property
    def weights(self) -> Floats:
        """[windows], summing to 1, and to the same for each group."""
        _, group, sizes = np.unique(self.groups, return_inverse=True, return_counts=True)
        return 1 / (sizes[group] * len(sizes))

    @property
    def lengths(self) -> Integers:
        return np.array([len(context) for context in self.contexts])

    @cached_property
    def typical_moves(self) -> Floats:
        """[windows, horizon]: how far a random walk with the context's mean step would go."""
        return np.array([typical_moves(context, self.moves.shape[1]) for context in self.contexts])

    @cached_property
    def baseline_moves(self) -> Floats:
        """[windows, horizon]: how far the baseline expects each close to go."""
        return np.array([baseline_moves(context, self.moves.shape[1]) for context in self.contexts])

    def spans(self, bar: int = -1) -> Spans:
        """From each origin to the end of this bar of the horizon."""
        return Spans(self.futures[:, 0], self.futures[:, bar] + self._bar_lengths)

    @cached_property
    def _bar_lengths(self) -> NDArray[np.timedelta64]:
        return np.array([np.median(np.diff(context.timestamps)) for context in self.contexts])

    def independent_outcomes(self) -> Floats:
        """[windows, horizon]: the number of unrelated outcomes in each window's group.

        Assets move together, so windows of a group whose horizons overlap in time count once.
        """
        counts = np.ones(self.futures.shape)
        for name in np.unique(self.groups):
            futures = self.futures[self.groups == name]
            futures = futures[futures[:, 0].argsort()]
            count, reached = np.ones(futures.shape[1]), futures[0]
            for future in futures[1:]:
                apart = future[0] > reached
                count, reached = count + apart, np.where(apart, future, reached)
            counts[self.groups == name] = count
        return counts

    def sample(self, forecaster: Forecaster, paths: int) -> Floats:
        """Uncalibrated moves of the close [windows, paths, horizon]."""
        sampled = forecaster.sampler(Sampling()).sample(self.contexts, self.futures, paths, seed=0)
        last_closes = np.array([context.bars[-1, CLOSE] for context in self.contexts])
        return np.asarray(sampled[..., CLOSE] - last_closes[:, None, None])


@dataclass(frozen=True)
class Holdout:
    """Segments, in each of which the bars from `first` up to `stop` may be scored."""

    groups: NDArray[np.str_]
    first: Integers
    stop: Integers
    read: Callable[[int, int, int], tuple[Integers, Floats]]  # as `Shards.read`
    read_covariates: Callable[[int, int, int], Values]

    @classmethod
    def of_shards(cls, shards: Shards) -> Self:
        """The validation split. Synthetic markets count only where there is nothing else."""
        segments = shards.segments
        names = np.array([f"{group.asset_class} {group.frequency}" for group in shards.groups])
        synthetic = np.array([group.synthetic for group in shards.groups], bool)[segments.group]
        has_real = (segments.test_start > segments.validation_start)[~synthetic].any()
        stop = np.where(synthetic & has_real, 0, segments.test_start)
        return cls(
            names[segments.group], segments.validation_start, stop, shards.read, shards.read_covariates
        )

    @classmethod
    def of_histories(
        cls, histories: Sequence[History], since: np.datetime64 | None, rules: CleaningConfig
    ) -> Self:
        """The bars from `since` on, cleaned as for training, except that short segments stay."""
        cleaning = rules.with_min_bars(2 * SHORTEST_DRAWN_CONTEXT)
        segments, names = list[Bars](), []
        for history in histories:
            values = np.vstack([history.bars.T, *history.covariates.values()])
            utc = None if (instants := history.instants) is None else instants.view(np.int64)
            bars = Bars(history.timestamps.view(np.int64), values, utc, history.zone)
            step = infer_step(bars.time) or DAY
            bars = unless_misread(bars, cleaning, history.symbol or "The history")
            kept = clean(bars, step, cleaning).segments
            segments += kept
            names += [name_of(step)] * len(kept)

        def read(segment: int, start: int, stop: int) -> tuple[Integers, Floats]:
            return segments[segment].time[start:stop], segments[segment].candles.T[start:stop]

        def read_covariates(segment: int, start: int, stop: int) -> Values:
            return dict(
                zip(histories[0].covariates, segments[segment].covariates[:, start:stop], strict=True)
            )

        first = [0 if since is None else (each.time.view("M8[ns]") < since).sum() for each in segments]
        lengths = np.array(list(map(len, segments)), int)
        return cls(np.array(names), np.array(first, int), lengths, read, read_covariates)

    def draw(
        self,
        count: int,
        window: int,
        horizon: int = HORIZON,
        mixed: bool = True,
        covariates: Sequence[Covariate] = (),
    ) -> Windows | None:
        """Up to about `count` windows for a model, if any fits. The horizon shrinks to what the data holds.

        Contexts are as long as the model and the segment allow. If `mixed`, half are cut at random.
        """
        first = np.maximum(self.first, FEWEST_BARS)
        horizon = min(horizon, int((self.stop - first).max(initial=0)))
        if horizon < 1:
            return None
        origins = np.maximum(self.stop - horizon - first + 1, 0)
        longest = context_length(window, horizon)
        shortest = min(SHORTEST_DRAWN_CONTEXT, longest) if mixed else longest

        random = np.random.default_rng(0)
        contexts, futures, moves, groups = [], [], [], []
        for segment, offset in self._pick(origins, count, random):
            origin = int(first[segment] + offset)
            length = random.integers(shortest, longest + 1) if random.random() < 0.5 else longest
            start = max(origin - int(length), 0)
            nanoseconds, bars = self.read(segment, start, origin + horizon)
            timestamps, closes = nanoseconds.view("datetime64[ns]"), bars[:, CLOSE]
            if np.ptp(closes[:-horizon]) > 0:  # a flat context gives no scale to measure errors in
                values = visible(
                    covariates, self.read_covariates(segment, start, origin + horizon), origin - start
                )
                contexts.append(History(timestamps[:-horizon], bars[:-horizon], "", values))
                futures.append(timestamps[-horizon:])
                moves.append(closes[-horizon:] - closes[-horizon - 1])
                groups.append(self.groups[segment])
        return Windows(contexts, np.array(futures), np.array(moves), np.array(groups)) if contexts else None

    def _pick(self, origins: Integers, count: int, random: np.random.Generator) -> list[tuple[int, int]]:
        """Distinct (segment, offset) pairs, equally many from each group that has enough."""
        names = np.unique(self.groups[origins > 0])
        picked: list[tuple[int, int]] = []
        for name in names:
            ends = np.where(self.groups == name, origins, 0).cumsum()
            picks = random.choice(ends[-1], min(math.ceil(count / len(names)), ends[-1]), replace=False)
            segments = np.searchsorted(ends, picks, side="right")
            picked += zip(segments.tolist(), (ends[segments] - 1 - picks).tolist(), strict=True)
        return picked
