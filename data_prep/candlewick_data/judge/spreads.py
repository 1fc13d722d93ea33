"""Series whose prices may be 0 or negative, so that differences count and ratios mean nothing."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from candlewick_data.bars import Bars, Flags

MISSING_MARKS = (-1, -9, -99, -999, -9999, -99999)
FEWEST_NEGATIVE_PRICES = 3
# In usual ranges: how near to its last close a dip below zero must be, and how far a bad tick.
REACH, FAR = 5, 50
NEIGHBOURS = 5  # on each side


def is_spread(bars: Bars) -> bool:
    """Returns whether negative prices traded, as opposed to marking missing ones."""
    open_, high, low, close = bars.prices
    if not (low < 0).any():
        return False
    negative = (low < 0) & (low <= np.minimum(open_, close)) & (np.maximum(open_, close) <= high)
    if len(np.setdiff1d(close[negative & (close < 0)], MISSING_MARKS)) >= FEWEST_NEGATIVE_PRICES:
        return True
    reach = REACH * _usual_range(bars.where(low > 0))
    return bool((negative[1:] & (close[:-1] > 0) & (close[:-1] - low[1:] < reach)).any())


def far_from_neighbours(bars: Bars) -> Flags:
    """Returns the bars with a price far from the median close around them."""
    padded = np.pad(bars.prices[3], NEIGHBOURS, mode="reflect")
    levels = np.median(sliding_window_view(padded, 2 * NEIGHBOURS + 1), axis=1)
    return np.asarray((np.abs(bars.prices - levels) > FAR * _usual_range(bars)).any(axis=0))


def _usual_range(bars: Bars) -> float:
    _, high, low, close = bars.prices
    ranges = np.maximum(high[1:], close[:-1]) - np.minimum(low[1:], close[:-1])
    moved = ranges[ranges > 0]
    return float(np.median(moved)) if len(moved) else np.nan
