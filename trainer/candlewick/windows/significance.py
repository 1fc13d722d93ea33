"""Means over windows, with intervals that allow for their overlap in time and for correlated assets."""

import math
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from candlewick_data.bars import Flags, Floats, Integers
from candlewick_data.times.frequency import DAY, step_of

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

    def shifted(self, by: float) -> Self:
        """Returns the estimate of the value plus a constant, as from a relative change to a ratio."""
        return replace(self, value=self.value + by, low=self.low + by, high=self.high + by)


def intraday_windows(table: pd.DataFrame) -> Flags:
    """Returns which rows of the table of `Windows` have several bars a day."""
    numbers, frequencies = table["frequency"].factorize()
    return np.array([step_of(frequency) < DAY for frequency in frequencies], bool)[numbers]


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

    @staticmethod
    def of_windows(table: pd.DataFrame) -> Sample:
        """Takes the table of `Windows`."""
        origins = table["origin"].to_numpy()
        ends = table["reach"].to_numpy()
        joint = Sample.of(origins, ends, table["group"].factorize()[0])
        intraday = intraday_windows(table)
        if intraday.all() or not intraday.any():
            return joint
        own_blocks = np.empty_like(joint.blocks)
        for rows in (intraday, ~intraday):
            own_blocks[rows] = time_blocks(origins[rows], ends[rows])
        return MixedSample(joint.blocks, joint.groups, joint.sizes, intraday, own_blocks)

    def where(self, wanted: Flags) -> Self:
        """Returns the sample of some windows, which keep their blocks."""
        return replace(self, **{each.name: getattr(self, each.name)[wanted] for each in fields(self)})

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
            return self.where(known).mean(values[known], null)
        value = null + float(self.weights @ (values - null))  # so that rounding cannot pass for a difference
        if self.too_short:
            return Estimate(value)
        return Estimate.of(value, *self.uncertainty(values - null), null)

    def uncertainty(self, values: Floats) -> tuple[float, float]:
        """Returns the standard error of the mean of finite values, and its degrees of freedom."""
        return self.error(values - self.weights @ values), self.freedom

    def error(self, deviations: Floats) -> float:
        """Returns the standard error of a mean, from each window's deviation from what is expected."""
        weights = self.weights
        # The jackknife: how far the mean moves when a block is left out.
        shifts = np.bincount(self.blocks, weights * deviations) / (1 - np.bincount(self.blocks, weights))
        # The covariance of neighbours may widen the interval. It is too noisy to be let narrow it.
        return math.sqrt(shifts @ shifts + 2 * max(float(shifts[1:] @ shifts[:-1]), 0))


@dataclass(frozen=True)
class MixedSample(Sample):
    """Daily and intraday windows. Each kind has its own blocks, since one daily window spans many others.

    Where both cover the same time they are not independent, and the joint `blocks` measure by how much.
    If one kind has too few blocks, the joint ones serve for all.
    """

    intraday: Flags
    own_blocks: Integers  # among the windows of the same kind

    @cached_property
    def _kinds(self) -> list[tuple[Flags, Sample]]:
        """The rows and the sample of each kind, or nothing if either is too short."""
        apart = Sample(self.own_blocks, self.groups, self.sizes)
        kinds = [(rows, apart.where(rows)) for rows in (~self.intraday, self.intraday) if rows.any()]
        return [] if any(sample.too_short for _, sample in kinds) else kinds

    @property
    def too_short(self) -> bool:
        return not self._kinds and super().too_short

    def uncertainty(self, values: Floats) -> tuple[float, float]:
        if not self._kinds:
            return super().uncertainty(values)
        errors = []
        shifts = []
        for rows, sample in self._kinds:
            share = self.weights[rows].sum()
            deviations = share * (values[rows] - sample.weights @ values[rows])
            errors.append(sample.error(deviations))
            shifts.append(self._joint_shifts(rows, sample.weights, deviations))
        variances = np.square(errors)
        freedoms = np.array([sample.freedom for _, sample in self._kinds])
        if not variances.any():
            return 0.0, float(freedoms.min())

        covariance = 0.0
        if len(shifts) == 2:
            daily, intraday = shifts
            # As within a kind, the covariance may widen the interval but not narrow it.
            products = daily @ intraday, daily[:-1] @ intraday[1:], daily[1:] @ intraday[:-1]
            covariance = min(float(np.maximum(products, 0).sum()), math.prod(errors))
        freedom = variances.sum() ** 2 / (variances**2 / freedoms).sum()  # Welch and Satterthwaite
        return math.sqrt(variances.sum() + 2 * covariance), float(freedom)

    def _joint_shifts(self, rows: Flags, weights: Floats, deviations: Floats) -> Floats:
        """How far the mean of one kind moves when each joint block is left out."""
        count = int(self.blocks.max()) + 1
        rest = 1 - np.bincount(self.blocks[rows], weights, count)
        totals = np.bincount(self.blocks[rows], weights * deviations, count)
        return np.asarray(totals / np.where(rest > 1e-9, rest, np.inf))
