"""Tells a split from a real jump. A move is real unless the bars show that it is not."""

import math

from candlewick_data.bars import Bars
from candlewick_data.judge.activity import BURST, FEWEST_USUAL_BARS, USUAL_BARS, distance, relative_volume

REAL_GAPS = (0.02, 5)  # an open outside these multiples of the last close is at a new scale
REVERSAL_BARS = 5
SMALLEST_SPLIT = 4  # in usual ranges. A smaller gap is the market's own turbulence
# A night's own move may take a split from its ratio by a usual range, within these bounds.
RATIO_TOLERANCE = (0.025, 0.06)
VOLUME_TOLERANCE = 1.5


def is_jump(bars: Bars, at: int, max_jump: float) -> bool:
    """Returns whether the open is past the limit, and the close stays away from the old level too."""
    open_, _, _, close = bars.prices
    return bool(
        at > 0
        and abs(open_[at] / close[at - 1] - 1) > max_jump
        and abs(close[at] / close[at - 1] - 1) > max_jump / 2
    )


def is_split(bars: Bars, at: int, usual_range: float) -> bool:
    """Returns whether a jump is an ordinary bar at a new scale: at a ratio of splits, or as volume shows."""
    open_, high, low, close = bars.prices
    if not REAL_GAPS[0] < open_[at] / close[at - 1] < REAL_GAPS[1]:
        return True
    shares = close[at - 1] / open_[at]  # for each old one
    ratio = max(shares, 1 / shares)
    volume = relative_volume(bars, at)
    # News brings far more trading than usual, even allowing for the shares that a split would add.
    is_news = volume > BURST * max(shares, 1)
    stands_out = math.log(ratio) > SMALLEST_SPLIT * usual_range
    if is_news or not stands_out or _reverses(bars, at):
        return False

    miss = min(abs(ratio / each - 1) for each in (1.5, max(round(ratio), 2)))
    usual_ratio = miss < min(max(usual_range, RATIO_TOLERANCE[0]), RATIO_TOLERANCE[1])
    # A smaller or shorter shift of the volume is lost in its noise.
    volume_follows = (
        ratio > 1.5
        and len(bars) - at >= FEWEST_USUAL_BARS
        and distance(relative_volume(bars, at, USUAL_BARS), shares) < math.log(ratio) / 2
    )
    own_range = distance(high[at], low[at])
    if own_range > BURST * usual_range:
        if own_range > math.log(ratio) / 2:  # the price moves as far within the bar, as in a crash
            return False
        volume_fits = distance(volume, shares) < math.log(VOLUME_TOLERANCE)
        return bool(usual_ratio and (volume_fits or volume_follows))
    return bool(usual_ratio or volume_follows)


def _reverses(bars: Bars, at: int) -> bool:
    """Whether the price soon goes halfway back, or the gap itself goes back to a recent level."""
    open_, _, _, close = bars.prices
    size = distance(open_[at], close[at - 1])
    later = close[at : at + REVERSAL_BARS]
    earlier = close[max(at - 1 - REVERSAL_BARS, 0) : at - 1]
    fades = any(distance(price, close[at - 1]) < size / 2 for price in later)
    return fades or any(distance(price, open_[at]) < size / 4 for price in earlier)
