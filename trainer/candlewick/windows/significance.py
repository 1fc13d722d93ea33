"""Means over windows, with intervals that allow for their overlap in time and for correlated assets."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from candlewick_data.bars import Floats, Integers

MOST_BLOCKS = 40
FEWEST_BLOCKS = 4


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval and its p-value. Both are NaN if the period is too short."""

    value: float
    low: float = math.nan
    high: float = math.nan
    p: float = math.nan

    @classmethod
    def of(cls, value: float, error: float, freedom: float, null: float = 0.0) -> Self:
        """Takes a standard error, and tests the value against `null` by Student's t."""
        margin = float(stdtrit(freedom, 0.975)) * error
        p = 2 * stdtr(freedom, -abs(value - null) / error) if error else value == null
        return cls(value, value - margin, value + margin, float(p))


def time_blocks(origins: Integers, ends: Integers, most: int = MOST_BLOCKS) -> Integers:
    """Numbers each window's block of time, so that only windows of neighbouring blocks can overlap."""
    order = np.argsort(origins)
    times = origins[order]
    reach = np.maximum.accumulate(ends[order])
    fewest_windows = math.ceil(len(times) / most)
    starts = []
    start = 0
    while start < len(times):
        starts.append(times[start])
        filled = np.searchsorted(times, times[min(start + fewest_windows, len(times)) - 1], side="right")
        start = int(max(filled, np.searchsorted(times, reach[max(start - 1, 0)])))
    return np.searchsorted(starts, origins, side="right") - 1


@dataclass(frozen=True)
class Sample:
    """Windows in blocks of time. A block holds every asset, so it does not matter how they move together."""

    blocks: Integers
    groups: Integers  # each has the same weight
    sizes: Floats  # a window's weight within its group

    @classmethod
    def of(
        cls, origins: Integers, ends: Integers, groups: Integers | None = None, sizes: Floats | None = None
    ) -> Self:
        """Takes the time at which each window's outcome starts and ends."""
        groups = np.zeros_like(origins) if groups is None else groups
        return cls(time_blocks(origins, ends), groups, np.ones(len(origins)) if sizes is None else sizes)

    @classmethod
    def of_windows(cls, table: pd.DataFrame) -> Self:
        """Takes the table of `Windows`."""
        return cls.of(table["origin"].to_numpy(), table["reach"].to_numpy(), table["group"].factorize()[0])

    @cached_property
    def weights(self) -> Floats:
        """The weight of each window. They sum to 1, and to the same for each group."""
        totals = np.bincount(self.groups, self.sizes)
        return np.asarray(self.sizes / (totals[self.groups] * np.count_nonzero(totals)))

    @cached_property
    def effective_blocks(self) -> float:
        """The number of blocks, or fewer if some weigh more than others."""
        return float(1 / np.square(np.bincount(self.blocks, self.weights)).sum())

    @property
    def too_short(self) -> bool:
        """Whether there are too few blocks for an interval."""
        return round(self.effective_blocks, 6) < FEWEST_BLOCKS

    @property
    def freedom(self) -> float:
        """The degrees of freedom of `error`. Estimating the covariance of neighbours costs about half."""
        return self.effective_blocks / 2

    def mean(self, values: Floats, null: float = 0.0) -> Estimate:
        """Returns the weighted mean, without NaN. Of differences between two models, it is a paired test."""
        known = np.isfinite(values)
        if not known.any():
            return Estimate(math.nan)
        if not known.all():
            rest = replace(
                self, blocks=self.blocks[known], groups=self.groups[known], sizes=self.sizes[known]
            )
            return rest.mean(values[known], null)
        value = null + float(self.weights @ (values - null))  # so that rounding cannot pass for a difference
        if self.too_short:
            return Estimate(value)
        return Estimate.of(value, self.error(values - value), self.freedom, null)

    def error(self, deviations: Floats) -> float:
        """Returns the standard error of a mean, from each window's deviation from what is expected."""
        weights = self.weights
        # The jackknife: how far the mean moves when a block is left out.
        shifts = np.bincount(self.blocks, weights * deviations) / (1 - np.bincount(self.blocks, weights))
        # The covariance of neighbours may widen the interval. It is too noisy to be let narrow it.
        return math.sqrt(shifts @ shifts + 2 * max(float(shifts[1:] @ shifts[:-1]), 0))
