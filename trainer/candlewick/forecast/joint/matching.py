"""Joins paths that were sampled independently, by giving each scenario the path that is most like it.

This is for models whose tokens do not tell their move, so that no shock can be put into a draw.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy.optimize import linear_sum_assignment

from candlewick.forecast.decoding.hardware import chunks
from candlewick.forecast.joint.scenarios import Scenarios, Shocks
from candlewick.windows.history import CLOSE
from candlewick_data.bars import Floats, Integers

MOST_MATCHED = 256  # paths at once. The time for each grows with their number
TRIED_SERIES = 3
LAST_WEIGHT = 0.15  # beside 1 for all bars together
# So few paths cannot hold a strong correlation at every bar. The first and the last then count for more.
END_WEIGHTS = (0.0, 0.4)
MOST_BLUR = 0.9


def match(sampled: Sequence[Floats], scenarios: Scenarios) -> None:
    """Reorders in place the paths [paths, horizon, 6] of each series."""
    paths, horizon = sampled[0].shape[:2]
    trial = chunks(paths, MOST_MATCHED)[0]
    tried = [sampled[index][trial, :, CLOSE] for index in scenarios.order[:TRIED_SERIES]]
    noise = scenarios.noise(tried[0].shape)
    for end_weight in END_WEIGHTS:
        weights = _weights(horizon, end_weight)
        first, last = _blur(tried, noise, weights)[[0, -1]]
        if 1 - max(first, last) >= scenarios.strength:
            break
    for own, shocks in zip(sampled, scenarios.shocks(paths, 1, (first, last)), strict=True):
        for some in chunks(paths, MOST_MATCHED):
            own[some] = own[some][_nearest(own[some, :, CLOSE], shocks[some, -horizon:, 0], weights)]


def _weights(horizon: int, end_weight: float) -> Floats:
    """Of each bar. Late bars are much like their neighbours, so each needs less."""
    weights = 1 / np.arange(1, horizon + 1)
    weights /= weights.sum()
    weights[-1] += LAST_WEIGHT
    weights[[0, -1]] += end_weight
    return weights


def _nearest(closes: Floats, shocks: Shocks, weights: Floats) -> Integers:
    """The path [paths] for each row of shocks [paths, horizon], with the least squared distance in all."""
    likeness = (_z_scores(shocks.cumsum(axis=1)) * weights) @ _z_scores(closes).T
    return np.asarray(linear_sum_assignment(likeness, maximize=True)[1])


def _blur(tried: Sequence[Floats], shocks: Shocks, weights: Floats) -> Floats:
    """The correlation [horizon] that series lose as no path is quite like its scenario, if all share one."""
    matched = [_z_scores(closes[_nearest(closes, shocks, weights)]) for closes in tried]
    correlations = np.mean([a * b for a, b in combinations(matched, 2)], axis=(0, 1))
    return np.asarray((1 - correlations).clip(0, MOST_BLUR))


def _z_scores(values: Floats | Shocks) -> Floats:
    spread = values.std(axis=0)
    return np.asarray((values - values.mean(axis=0)) / np.where(spread > 0, spread, np.inf))
