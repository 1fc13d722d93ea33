"""Means with honest intervals. Windows that are close in time count as one piece of evidence."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit
from statsmodels.stats.sandwich_covariance import S_hac_simple, weights_uniform

from candlewick_data.bars import Floats, Integers

MOST_BLOCKS, FEWEST_BLOCKS = 40, 4


@dataclass(frozen=True)
class Estimate:
    """With its 95% interval and its p-value, against 0 by default. Both are NaN in too short a period."""

    value: float
    low: float = math.nan
    high: float = math.nan
    p: float = math.nan

    @classmethod
    def of(cls, value: float, error: float, freedom: float, null: float = 0.0) -> Self:
        """From a standard error, by Student's t."""
        margin = float(stdtrit(freedom, 0.975)) * error
        p = 2 * stdtr(freedom, -abs(value - null) / error) if error else value == null
        return cls(value, value - margin, value + margin, float(p))


@dataclass(frozen=True)
class Sample:
    """Windows, divided into blocks of time so that only those of neighbouring blocks can overlap.

    A block holds every asset, so it does not matter how they move together.
    """

    groups: Integers
    blocks: Integers

    @classmethod
    def of(cls, origins: Integers, ends: Integers, groups: Integers) -> Self:
        order = np.argsort(origins)
        times, reach = origins[order], np.maximum.accumulate(ends[order])
        least = math.ceil(len(times) / MOST_BLOCKS)
        starts, start = [], 0
        while start < len(times):
            starts.append(times[start])
            filled = np.searchsorted(times, times[min(start + least, len(times)) - 1], side="right")
            start = int(max(filled, np.searchsorted(times, reach[max(start - 1, 0)])))
        return cls(groups, np.searchsorted(starts, origins, side="right") - 1)

    @classmethod
    def of_windows(cls, table: pd.DataFrame) -> Self:
        return cls.of(table["origin"].to_numpy(), table["reach"].to_numpy(), table["group"].factorize()[0])

    @property
    def weights(self) -> Floats:
        """They sum to 1, and to the same for each group."""
        sizes = np.bincount(self.groups)
        return np.asarray(1 / (sizes[self.groups] * np.count_nonzero(sizes)))

    @property
    def effective_blocks(self) -> float:
        """Fewer than their number, if some weigh more than others."""
        return float(1 / np.square(np.bincount(self.blocks, self.weights)).sum())

    def mean(self, values: Floats, null: float = 0.0) -> Estimate:
        """Leaves out NaN. Of the differences between two models' scores, this is a paired test."""
        if not (known := np.isfinite(values)).all():
            rest = Sample(self.groups[known], self.blocks[known])
            return rest.mean(values[known], null) if known.any() else Estimate(math.nan)
        weights, blocks = self.weights, self.effective_blocks
        value = null + float(weights @ (values - null))  # so that rounding cannot pass for a difference
        if round(blocks, 6) < FEWEST_BLOCKS:
            return Estimate(value)
        # The jackknife: how far the mean moves when a block is left out.
        shifts = np.bincount(self.blocks, weights * (values - value)) / (
            1 - np.bincount(self.blocks, weights)
        )
        # The covariance of neighbours may widen the interval. It is too noisy to be let narrow it.
        variance = max(shifts @ shifts, S_hac_simple(shifts, nlags=1, weights_func=weights_uniform).item())
        # Estimating that covariance too costs about half of the degrees of freedom.
        return Estimate.of(value, math.sqrt(variance), blocks / 2, null)
