"""How much chance there is in a mean over windows that overlap in time."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from candlewick_data.bars import Floats

FEWEST_PERIODS = 2


@dataclass(frozen=True)
class Spans:
    """The time that each window's outcome takes. Windows that share any may be correlated, in any assets."""

    starts: NDArray[np.datetime64]
    ends: NDArray[np.datetime64]  # exclusive

    def variance(self, terms: Floats) -> float:
        """Of the sum of one term for each window, if each has a mean of 0."""
        # Covariances may widen an interval. They are too noisy to be let narrow it.
        return max(self._overlapping_products(terms), float(terms @ terms))

    def periods(self, weights: Floats) -> float:
        """The number of separate stretches of time that a mean with these weights is worth."""
        return float(weights.sum() ** 2 / self._overlapping_products(weights))

    def margin(self, values: Floats, weights: Floats) -> float:
        """Half of the 95% interval of a mean whose weights sum to 1, or NaN if the period is too short."""
        periods = self.periods(weights)
        if periods < FEWEST_PERIODS:
            return math.nan
        variance = self.variance(weights * (values - weights @ values)) * periods / (periods - 1)
        return float(stdtrit(periods - 1, 0.975)) * math.sqrt(variance)

    def _overlapping_products(self, terms: Floats) -> float:
        """The sum over all pairs of windows that overlap, each window with itself included."""
        order = np.argsort(self.starts, kind="stable")
        terms = terms[order]
        last_overlapping = np.searchsorted(self.starts[order], self.ends[order]) - 1
        totals = terms.cumsum()
        return float(terms @ (terms + 2 * (totals[last_overlapping] - totals)))
