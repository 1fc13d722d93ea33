"""The windows that a calibration is fitted on, and how much they can tell."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from candlewick.forecast.baseline import baseline_moves, typical_moves
from candlewick.windows.history import CLOSE, History
from candlewick.windows.significance import Sample, time_blocks
from candlewick.windows.windows import Inputs, Truth
from candlewick_data.bars import Floats, Integers

GROUP_OUTCOMES = 10  # a group with this many unrelated outcomes has half of its full weight


@dataclass(frozen=True)
class Evidence:
    """Uncalibrated forecasts beside what happened, both as moves of the close from the last one."""

    histories: Sequence[History]
    futures: NDArray[np.datetime64]  # [windows, horizon]
    groups: Integers  # [windows], numbered from 0
    sampled: Floats  # [windows, paths, horizon]
    moves: Floats  # [windows, horizon]
    context: int  # the most bars of a history that the model read

    @classmethod
    def of(cls, paths: Floats, inputs: Inputs, truth: Truth, groups: Integers, context: int) -> Self:
        """Takes paths of whole bars [windows, paths, horizon, 6]."""
        last = truth.last_closes[:, None]
        sampled = paths[..., CLOSE] - last[:, None]
        return cls(inputs.contexts, inputs.futures, groups, sampled, truth.bars[..., CLOSE] - last, context)

    @property
    def horizon(self) -> int:
        """The number of bars that were forecast."""
        return int(self.moves.shape[1])

    @property
    def lengths(self) -> Integers:
        """The number of bars that the model read of each history."""
        return np.array([min(len(history), self.context) for history in self.histories])

    @cached_property
    def typical_moves(self) -> Floats:
        """The unit [windows, horizon] that errors are scored in."""
        return np.array([typical_moves(history, self.horizon) for history in self.histories])

    @cached_property
    def baseline_moves(self) -> Floats:
        """How far [windows, horizon] the baseline expects each close to go."""
        return np.array([baseline_moves(history, self.horizon) for history in self.histories])

    @cached_property
    def weights(self) -> Floats:
        """The weights [windows, horizon], which sum to 1 at each bar.

        Groups weigh the same, except that one with only a few unrelated outcomes cannot speak for its market.
        """
        by_group = self._group_outcomes / (self._group_outcomes + GROUP_OUTCOMES)
        by_window = by_group / by_group.sum(axis=0) / np.bincount(self.groups)[:, None]
        return np.asarray(by_window[self.groups])

    @property
    def outcomes(self) -> Floats:
        """The number of unrelated outcomes [horizon] that the weighted windows are worth."""
        group_sizes = np.bincount(self.groups)[self.groups, None]
        return np.asarray(1 / (self.weights**2 * group_sizes / self._group_outcomes[self.groups]).sum(axis=0))

    def sample(self, bar: int) -> Sample:
        """Returns the weighted windows, in blocks of time for outcomes up to this bar of the horizon."""
        return Sample.of(self._origins, self._ends[:, bar], sizes=self.weights[:, bar])

    @cached_property
    def _group_outcomes(self) -> Floats:
        """[groups, horizon]. Assets move together, so the windows of a block of time count once."""
        counts = np.empty((self.groups.max() + 1, self.horizon))
        for group, bar in np.ndindex(counts.shape):
            own = self.groups == group
            counts[group, bar] = time_blocks(self._origins[own], self._ends[own, bar], len(own)).max() + 1
        return counts

    @cached_property
    def _origins(self) -> Integers:
        return np.array([history.timestamps[-1] for history in self.histories], "M8[ns]").view(np.int64)

    @cached_property
    def _ends(self) -> Integers:
        return self.futures.astype("M8[ns]").view(np.int64)
