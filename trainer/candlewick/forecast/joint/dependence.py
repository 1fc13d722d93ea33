"""How some series move together, estimated from their past returns as a Student t copula."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.covariance import ledoit_wolf_shrinkage

from candlewick_data.bars import Flags, Floats

FEWEST_PRIOR_BARS = 4
RECENT_HALF_LIFE = 60  # bars
# Noise of unit size has eigenvalues up to twice the root of its number of rows.
BEYOND_CHANCE = 2.5
FREEDOM = (4.0, 100.0)  # from the fattest joint tails to those of a Gaussian


@dataclass(frozen=True)
class Dependence:
    """Correlations [series, series], and the degrees of freedom that make extremes come together.

    Each correlation rests on the bars of its own pair, so a matrix may have small negative eigenvalues.
    """

    first: Floats  # of the next bar
    later: Floats  # of each bar after it, with what a market takes over from the bar before of another
    freedom: float

    @classmethod
    def of(cls, returns: Floats) -> Self:
        """Takes standardised returns [slots, series], with NaN where there are none."""
        known = np.isfinite(returns)
        returns = np.nan_to_num(returns)
        whole, bars = _correlations(returns, known, np.ones(len(returns)))
        usual = _shrunk(whole, bars, _prior_bars(returns))
        noise = (1 - usual**2).clip(min=0.01)  # of a correlation that is measured on one bar

        ages = np.arange(len(returns))[::-1]
        recent, recent_bars = _correlations(returns, known, 0.5 ** (ages / RECENT_HALF_LIFE))
        drift_error = noise / np.sqrt(recent_bars.clip(min=1))
        first = usual + _beyond_chance(recent - whole, drift_error)
        lag_error = noise * np.sqrt(2 / bars.clip(min=1))
        later = first + _beyond_chance(_taken_over(returns, known, whole), lag_error)
        return cls(first.clip(-1, 1), later.clip(-1, 1), _freedom(returns, bars, whole))


def _correlations(returns: Floats, known: Flags, weights: Floats) -> tuple[Floats, Floats]:
    """Of each pair over the bars that both have, and how many bars of equal weight those are worth."""
    weighted = known * weights[:, None]
    squares = (returns**2).T @ weighted
    correlations = _ratio(returns.T @ (returns * weighted), np.sqrt(squares * squares.T))
    np.fill_diagonal(correlations, 1)
    return correlations, _ratio((weighted.T @ known) ** 2, weighted.T @ weighted)


def _prior_bars(returns: Floats) -> float:
    """Ledoit and Wolf's shrinkage, as the number of bars that the prior is worth."""
    share = min(float(ledoit_wolf_shrinkage(returns, assume_centered=True)), 0.99)
    return max(len(returns) * share / (1 - share), FEWEST_PRIOR_BARS)


def _shrunk(correlations: Floats, bars: Floats, prior_bars: float) -> Floats:
    """Draws each towards the mean of all, as far as it is uncertain. Towards 0 would hide a basket's risk."""
    pairs = ~np.eye(len(bars), dtype=bool)
    mean = (correlations * bars).sum(where=pairs) / (bars.sum(where=pairs) + 1)
    # A correlation near 1 is measured more exactly, so that a true hedge stays one.
    prior = FEWEST_PRIOR_BARS + (prior_bars - FEWEST_PRIOR_BARS) * (1 - correlations**2) ** 2
    return np.where(pairs, (bars * correlations + prior * mean) / (bars + prior), 1)


def _taken_over(returns: Floats, known: Flags, correlations: Floats) -> Floats:
    """How much more two series correlate over many bars than over one, as when one market closes earlier."""
    lagged = _ratio(returns[1:].T @ returns[:-1], known[1:].T.astype(float) @ known[:-1])
    own = np.diag(lagged)
    return np.asarray(lagged + lagged.T - correlations * np.add.outer(own, own))


def _beyond_chance(changes: Floats, errors: Floats) -> Floats:
    """The patterns in some changes of correlation that their standard errors cannot explain."""
    sizes, patterns = np.linalg.eigh(changes / errors)
    kept = np.abs(sizes) > BEYOND_CHANCE * np.sqrt(len(sizes))
    real = errors * ((patterns[:, kept] * sizes[kept]) @ patterns[:, kept].T)
    np.fill_diagonal(real, 0)
    return np.asarray(real)


def _freedom(returns: Floats, bars: Floats, correlations: Floats) -> float:
    """From how much more often returns are large at once than Gaussian ones with these correlations."""
    squares = returns**2
    found = np.square(squares.sum(axis=1)).sum() - np.square(squares).sum()
    gaussian = (bars * (1 + 2 * correlations**2)).sum() - 3 * np.trace(bars)
    excess = found / gaussian - 1 if gaussian > 0 else 0  # 2 / (freedom - 4) for Student's t
    return float(np.clip(4 + 2 / max(excess, 1e-9), *FREEDOM))


def _ratio(above: Floats, below: Floats) -> Floats:
    return np.asarray(above / np.where(below > 0, below, np.inf))
