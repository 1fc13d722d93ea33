"""Keeps the volatility and the volume of long paths near those of their history.

A model scales each move to the bars before it. Far past the history those are all its own, so that a bias
of a few percent in their size would compound into a level that no market has.
"""

import torch
from torch import Tensor

from candlewick.model.inputs.averages import DECAYS, TINY, ranges_and_volumes, true_ranges
from candlewick.model.inputs.changes import VOLUME

DECAY = 0.993  # a half-life of 100 bars, so that a storm of a few dozen bars is not held back
SLACK = 1.4  # how many times wilder or calmer a path may become without any pull
FIRMNESS = 3


class Tether:
    """A slow average of each path's ranges and volumes, and the bounds that it is pulled back to."""

    def __init__(self, sums: Tensor) -> None:
        """Takes the sums [8, decays, paths] at the origin."""
        averages = ranges_and_volumes(sums)
        self.usual = averages[:, -1]
        self.level = averages[:, DECAYS.index(DECAY)].clone()
        # Where the level would be after ordinary bars. A path may start far from the usual one.
        self.expected = self.level.clone()

    def pull(self, changes: Tensor) -> Tensor:
        """Returns the next changes [5, paths], scaled if their path has strayed."""
        low = torch.minimum(self.expected, self.usual) / SLACK
        high = torch.maximum(self.expected, self.usual) * SLACK
        allowed = self.level.clamp(low, high)
        prices, volumes = ((allowed / self.level.clamp(min=TINY)) ** FIRMNESS).clamp(max=2)
        changes = torch.cat([changes[:VOLUME] * prices, changes[VOLUME:] * volumes])
        self.level.lerp_(torch.stack([true_ranges(changes), changes[VOLUME]]), 1 - DECAY)
        self.expected.lerp_(self.usual, 1 - DECAY)
        return changes
