"""Fixed windows of the validation split, with equal weight on each asset class and frequency."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from candlewick.forecast.forecaster import Forecaster
from candlewick.forecast.history import CLOSE, FEWEST_BARS, History
from candlewick.forecast.sampler import context_length
from candlewick.forecast.sampling import Sampling
from candlewick_data.bars import Floats
from candlewick_data.shards import Shards

HORIZON = 24
SHORTEST_DRAWN_CONTEXT = 32


@dataclass(frozen=True)
class Windows:
    contexts: list[History]
    futures: NDArray[np.datetime64]  # [windows, horizon]
    moves: Floats  # [windows, horizon]: the true closes less the last known one
    groups: NDArray[np.str_]  # [windows]

    @classmethod
    def draw(
        cls,
        shards: Shards,
        first: NDArray[np.int64],
        stop: NDArray[np.int64],
        count: int,
        horizon: int,
        lengths: range,
    ) -> Self | None:
        """Up to `count` windows whose scored bars lie in [first, stop) of their segment, if any fits."""
        random = np.random.default_rng(0)
        origins = np.maximum(stop - horizon - first + 1, 0)
        groups = _segments_by_group(shards, origins > 0)
        contexts, futures, moves, names = [], [], [], []
        for name, segments in groups.items():
            ends = origins[segments].cumsum()
            wanted = min(math.ceil(count / len(groups)), ends[-1])
            for pick in np.sort(random.choice(ends[-1], wanted, replace=False)):
                index = np.searchsorted(ends, pick, side="right")
                segment = int(segments[index])
                origin = int(first[segment] + ends[index] - 1 - pick)
                start = max(origin - int(random.choice(lengths)), 0)
                nanoseconds, bars = shards.read(segment, start, origin + horizon)
                timestamps, closes = nanoseconds.view("datetime64[ns]"), bars[:, CLOSE]
                if np.ptp(closes[:-horizon]) > 0:  # a flat context gives no scale to measure errors in
                    contexts.append(History(timestamps[:-horizon], bars[:-horizon]))
                    futures.append(timestamps[-horizon:])
                    moves.append(closes[-horizon:] - closes[-horizon - 1])
                    names.append(name)
        return cls(contexts, np.array(futures), np.array(moves), np.array(names)) if contexts else None

    @classmethod
    def of_validation(cls, shards: Shards, window: int, count: int, horizon: int = HORIZON) -> Self | None:
        """With contexts of mixed lengths, and a shorter horizon if the model or the data needs one."""
        first = np.maximum(shards.segments.validation_start, FEWEST_BARS)
        stop = np.asarray(shards.segments.test_start)
        horizon = min(horizon, int((stop - first).max()))
        if horizon < 1:
            return None
        longest = context_length(window, horizon)
        lengths = range(min(SHORTEST_DRAWN_CONTEXT, longest), longest + 1)
        return cls.draw(shards, first, stop, count, horizon, lengths)

    @property
    def weights(self) -> Floats:
        """[windows], summing to 1, and to the same for each group."""
        _, group, sizes = np.unique(self.groups, return_inverse=True, return_counts=True)
        return 1 / (sizes[group] * len(sizes))

    @property
    def typical_moves(self) -> Floats:
        """[windows, horizon]: how far a random walk with the context's mean step would go."""
        steps = np.array([np.abs(np.diff(context.bars[:, CLOSE])).mean() for context in self.contexts])
        return np.outer(steps, np.sqrt(np.arange(1, self.moves.shape[1] + 1)))

    def sample(self, forecaster: Forecaster, paths: int) -> Floats:
        """Uncalibrated moves of the close [windows, paths, horizon]."""
        sampled = forecaster.sampler(Sampling()).sample(self.contexts, self.futures, paths, seed=0)
        last_closes = np.array([context.bars[-1, CLOSE] for context in self.contexts])
        return np.asarray(sampled[..., CLOSE] - last_closes[:, None, None])


def _segments_by_group(shards: Shards, usable: NDArray[np.bool_]) -> dict[str, NDArray[np.int64]]:
    """Synthetic markets count only where there is nothing else."""
    synthetic = np.array([group.synthetic for group in shards.groups], bool)[shards.segments.group]
    real = usable & ~synthetic
    segments = defaultdict(list)
    for segment in np.flatnonzero(real if real.any() else usable):
        group = shards.groups[shards.segments.group[segment]]
        segments[f"{group.asset_class} {group.frequency}"].append(segment)
    return {name: np.array(members) for name, members in sorted(segments.items())}
