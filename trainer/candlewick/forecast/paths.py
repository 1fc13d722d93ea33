"""From sound bars to finished paths: sampled, calibrated, and joined where series share an origin."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from candlewick.forecast.correction import FEWEST_PATHS, Correction
from candlewick.forecast.decoding.moves import MovesSampler
from candlewick.forecast.decoding.moves_rollout import RETURN_DRAWS
from candlewick.forecast.decoding.sampler import Sampler
from candlewick.windows.alignment import Origin, cohorts
from candlewick.windows.history import History
from candlewick_data.bars import COLUMNS, Floats
lazy from candlewick.forecast.joint.matching import match
lazy from candlewick.forecast.joint.scenarios import Scenarios

# The share of a return's variance that shocks do not decide, at the first bar and later. A token fixes the
# return only roughly, and each path has its own volatility.
STEERING_BLUR = (0.06, 0.075)
SPARED = 0.45  # of a close hedge. Series that get nearly the same shocks share much of that noise too


class Start(NamedTuple):
    """Where the paths of one series start."""

    history: History
    future: NDArray[np.datetime64]  # of the horizon, after those of any last bars that had no usable close
    origin: Origin | None = None  # if it is to be joint with others
    past: History | None = None  # for its dependence on them, if that may read more than the model does


class _Steering(NamedTuple):
    shocks: NDArray[np.float32]
    coins: Floats


@dataclass(frozen=True)
class PathMaker:
    """Makes so many paths of each series."""

    sampler: Sampler
    correction: Correction | None
    paths: int
    seed: int

    def make(self, starts: Sequence[Start], horizon: int) -> Floats:
        """Returns paths [series, paths, horizon, 6]."""
        joined = self._scenarios(starts)
        if isinstance(self.sampler, MovesSampler) and self.sampler.can_follow:
            steering: dict[int, _Steering] = {}
            for members, scenarios in joined:
                coins = scenarios.uniforms(self._sampled_paths)
                shocks = scenarios.shocks(self._sampled_paths, len(RETURN_DRAWS[0]), STEERING_BLUR, SPARED)
                steering |= {index: _Steering(own, coins) for index, own in zip(members, shocks, strict=True)}
            return self._sample(starts, horizon, steering)

        sampled = self._sample(starts, horizon, {})
        for members, scenarios in joined:
            match([sampled[index] for index in members], scenarios)
        return sampled

    @property
    def _sampled_paths(self) -> int:
        return max(self.paths, FEWEST_PATHS) if self.correction else self.paths

    def _scenarios(self, starts: Sequence[Start]) -> list[tuple[list[int], Scenarios]]:
        """Those of each set of series that share an origin. Greedy paths have no chance in them to share."""
        joined = []
        for members in cohorts(start.origin for start in starts):
            origin = starts[members[0]].origin
            if origin and len(members) > 1 and not self.sampler.sampling.greedy:
                pasts = [starts[index].past or starts[index].history for index in members]
                futures = [starts[index].future for index in members]
                joined.append((members, Scenarios(pasts, futures, origin.step, self.seed)))
        return joined

    def _sample(self, starts: Sequence[Start], horizon: int, steering: dict[int, _Steering]) -> Floats:
        alike = cohorts((len(start.future), index in steering) for index, start in enumerate(starts))
        if len(alike) == 1:  # spares a copy
            return self._sample_alike(starts, list(map(steering.get, alike[0])))[:, :, -horizon:]
        sampled = np.empty((len(starts), self.paths, horizon, len(COLUMNS)))
        for members in alike:
            some = [starts[index] for index in members]
            sampled[members] = self._sample_alike(some, list(map(steering.get, members)))[:, :, -horizon:]
        return sampled

    def _sample_alike(self, starts: Sequence[Start], steering: Sequence[_Steering | None]) -> Floats:
        """For futures of one length, of which all or none are steered."""
        histories = [start.history for start in starts]
        futures = np.stack([start.future for start in starts])
        if shocks := [each.shocks for each in steering if each]:
            assert isinstance(self.sampler, MovesSampler)
            sampled = self.sampler.follow(histories, futures, shocks, self.seed)
        else:
            sampled = self.sampler.sample(histories, futures, self._sampled_paths, self.seed)
        if self.correction:
            for own, history, steered in zip(sampled, histories, steering, strict=True):
                self.correction.apply(own, history, self.seed, steered.coins if steered else None)
        return sampled[:, : self.paths]
