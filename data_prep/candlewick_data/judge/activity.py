"""How much a market usually moves and trades, which is the yardstick for a bar that stands out."""

import math

import numpy as np

from candlewick_data.bars import Bars, Floats, Integers

USUAL_BARS = 20
FEWEST_USUAL_BARS = 5
BURST = 3  # times the usual volume or range


def distance(price: float, other: float) -> float:
    """Returns how far apart two prices are, as the size of their log ratio."""
    return abs(math.log(price / other))


def true_ranges(bars: Bars, at: Integers) -> Floats:
    """Returns the log distance between the extremes of each of these bars and the close before it."""
    prices = np.array([column[at] for column in bars.prices] + [bars.values[3][np.maximum(at - 1, 0)]])
    return np.asarray(np.log(prices.max(axis=0) / prices.min(axis=0)))


def usual_ranges(bars: Bars, at: Integers) -> Floats:
    """Returns the median true range of the bars that moved before each of these, or NaN if too few did.

    The first bars of a series have nothing before them, and take that of its start.
    """
    count = min(USUAL_BARS, len(bars))
    window = np.maximum(at - count, 0)[:, None] + np.arange(count)
    ranges = np.sort(true_ranges(bars, window), axis=1)
    moved = (ranges > 0).sum(axis=1)
    medians = ranges[np.arange(len(at)), count - 1 - moved // 2]
    return np.where(moved >= FEWEST_USUAL_BARS, medians, np.nan)


def relative_volume(bars: Bars, at: int, count: int = 1) -> float:
    """Returns the median volume of `count` bars from this one over that before, or NaN without any."""
    volume = bars.values[4]
    start = max(at - USUAL_BARS, 0)
    return _median_traded(volume[at : at + count]) / _median_traded(volume[start : start + USUAL_BARS])


def _median_traded(volume: Floats) -> float:
    traded = sorted(filter(None, volume.tolist()))
    return traded[len(traded) // 2] if traded else math.nan
