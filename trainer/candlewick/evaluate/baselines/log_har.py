"""Log-HAR on ranges: the logarithm of the coming variance, regressed on those of recent squared ranges."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls

from candlewick.evaluate.baselines.ranges import log_moves, seasons_around, true_ranges
from candlewick.windows.history import CLOSE, History
from candlewick_data.bars import Floats

LAGS = (1, 5, 22, 66)
FLOOR = 0.01  # of the mean squared range, since a bar without a range has no logarithm


def log_har_variances(history: History, future: NDArray[np.datetime64]) -> Floats:
    """Returns the variance [horizon] of each coming bar's log return."""
    moves = log_moves(history)
    if not moves[1:, CLOSE].any():
        return np.zeros(len(future))
    ranges = true_ranges(moves)
    past, ahead = seasons_around(history, future, ranges)
    squared_ranges = (ranges / past) ** 2
    squared_ranges += FLOOR * squared_ranges.mean()
    squared_returns = (moves[:, CLOSE] / past) ** 2

    # The whole horizon is forecast at once, or as much of it as a short history can teach.
    span = max(min(len(future), len(history) // 4), 1)
    lags = [lag for lag in LAGS if lag == 1 or 4 * lag <= len(history)]
    rows = len(history) - lags[-1] + 1
    recent = np.column_stack([np.log(_moving_means(squared_ranges, lag)[-rows:]) for lag in lags])
    recent -= recent[:-span].mean(axis=0)
    coming = np.log(_moving_means(squared_ranges, span)[span - rows :])
    # Horizons overlap, so there are few outcomes, and a negative slope would be noise.
    slopes, _ = nnls(recent[:-span], coming - coming.mean())
    shapes = np.exp(recent @ slopes)
    # From the log of ranges to the mean of squared returns: the factor with the least QLIKE in the past.
    scale = np.mean(_moving_means(squared_returns, span)[span - rows :] / shapes[:-span])
    return np.asarray(scale * shapes[-1] * ahead**2)


def _moving_means(values: Floats, length: int) -> Floats:
    """Of each whole run of `length` values."""
    return np.convolve(values, np.full(length, 1 / length), "valid")
