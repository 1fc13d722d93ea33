"""Finds bad ticks: values that their own bar or its neighbours contradict, and no trading bears out."""

import math

import numpy as np

from candlewick_data.bars import Bars, Flags, Integers
from candlewick_data.judge.activity import (
    BURST,
    USUAL_BARS,
    distance,
    relative_volume,
    true_ranges,
    usual_ranges,
)
from candlewick_data.judge.jumps import REAL_GAPS

LONGEST_BAD_RUN = 5
# In usual ranges: how far a price must stray in a bar that is impossible, and in one that is not.
SLIP, LEAP = 3, 8
# As shares of the jump limit: the least leap that can be a bad tick, with and without a gap to show for it.
LEAST_GAP, LEAST_WICK = 1 / 6, 1 / 2
CERTAIN_LEAP = math.log(1.8)  # is a leap in the wildest market
WILD_MOVE = math.log(4)
LARGEST_RESCALING = 10_000  # no reverse split raises a price further
WILD_BURST = 10  # times the usual volume, to bear out a wild move that no later bar can
VOLUME_SPIKE = 20  # times the most that any neighbour traded


def suspects(bars: Bars, impossible: Flags, max_jump: float) -> list[tuple[int, float]]:
    """Returns the few bars that could hold a bad tick or a jump, each with its usual range."""
    open_, high, low, close = bars.prices
    gaps = open_[1:] / close[:-1]
    least = 1 + 0.75 * LEAST_GAP * max_jump
    odd = impossible | (high > low * (1 + LEAST_WICK * max_jump))
    after = ((gaps > least) | (gaps < 1 / least)).nonzero()[0] + 1
    if len(after):
        # Most gaps are of no interest: only a jump is, and one that goes back to a recent close.
        sizes = np.abs(np.log(gaps[after - 1]))
        jumped = after[sizes > min(math.log1p(max_jump), CERTAIN_LEAP)]
        odd[jumped] = odd[jumped - 1] = True
        starts = np.maximum(after[:, None] - np.arange(1, LONGEST_BAD_RUN + 1), 0)
        levels = np.where(starts > 0, close[starts - 1], open_[0])
        leaps = np.abs(np.log(close[starts] / levels))
        undone = np.abs(np.log(open_[after, None] / levels)) < leaps / 4
        odd[starts[undone & (leaps > LEAST_GAP * max_jump)]] = True
    at = odd.nonzero()[0]
    if not len(at):
        return []
    usual = usual_ranges(bars, at)
    limit = np.fmin(np.where(impossible[at], SLIP, LEAP) * usual, min(math.log1p(max_jump), CERTAIN_LEAP))
    far = true_ranges(bars, at) > limit
    return list(zip(at[far].tolist(), usual[far].tolist(), strict=True))


def wrong_closes(bars: Bars, at: int, usual_range: float, max_jump: float) -> int:
    """Returns how many bars in a row, from this one, have a close that never traded."""
    open_, high, low, close = bars.prices
    if _lies_outside(bars, at, usual_range):
        return 1
    level = close[at - 1] if at else open_[0]
    size = distance(close[at], level)
    wild = size > WILD_MOVE
    if at == len(bars) - 1:
        if close[at] > open_[at] * math.exp(CERTAIN_LEAP) and relative_volume(bars, at) < BURST:
            return 1  # a price can collapse for want of buyers, but it does not soar without them
        return int(wild and not _borne_out_by_volume(bars, at, level))
    if wild and _ends_in_other_units(bars, at, level):
        return len(bars) - at
    least = (LEAST_GAP if high[at] > low[at] else LEAST_WICK) * max_jump
    if not wild and (not size > _leap(usual_range, least) or relative_volume(bars, at) > BURST):
        return 0
    # A wrong close leaves the open sound, and a wrong bar keeps its range. A crash gaps and then falls on.
    strain = min(distance(open_[at], level), distance(high[at], low[at]))
    if size < CERTAIN_LEAP and strain > SLIP * usual_range:
        return 0
    near = min(size / 4, max_jump)
    if wild and distance(open_[at + 1], level) < near < distance(close[at + 1], level):
        return 1  # the next bar opens at the old level, though its close is wrong too
    for later in range(at + 1, min(at + LONGEST_BAD_RUN + 1, len(bars))):
        # A market that recovers trades its way back. After a bad tick it is there at the open.
        if distance(close[later] if wild else open_[later], level) < near:
            return later - at if distance(close[later], level) < size / 2 else 0
        if distance(close[later], level) < 0.75 * size:
            break
    return 0


def stray_prices(bars: Bars, at: int, usual_range: float, max_jump: float, max_range: float) -> list[bool]:
    """Returns whether the open, the high and the low are far from both of the sound closes around them."""
    open_, high, low, close = bars.prices[:, at].tolist()
    previous = bars.values[3, at - 1] if at else close
    bottom, top = min(previous, close), max(previous, close)
    excess = [math.log(max(price / top, bottom / price)) for price in (open_, high, low)]
    limit = math.log(max_range)
    if not low <= min(open_, close) <= max(open_, close) <= high:
        limit = min(limit, SLIP * usual_range)
    elif max(excess) > (leap := _leap(usual_range, LEAST_WICK * max_jump)):
        # The wick of a flash crash comes with other signs of turmoil.
        moves = [math.log(top / bottom) + max(each for each in (0, *excess) if each <= leap)]
        moves += true_ranges(bars, np.arange(at + 1, min(at + 2, len(bars)))).tolist()
        if not relative_volume(bars, at) > BURST:
            limit = min(limit, max(leap, CERTAIN_LEAP) if max(moves) > BURST * usual_range else leap)
    return [each > limit for each in excess]


def volume_spikes(bars: Bars) -> Integers:
    """Returns the bars whose volume or amount dwarfs that of their neighbours, while the price is calm."""
    traded = bars.candles[4:]
    least = VOLUME_SPIKE * traded
    peaks = traded > 0
    peaks[:, 1:] &= traded[:, 1:] > least[:, :-1]
    peaks[:, :-1] &= traded[:, :-1] > least[:, 1:]
    if not peaks.any():
        return np.zeros(0, np.int64)
    columns, at = np.divmod(np.flatnonzero(peaks), len(bars))
    window = np.clip(at[:, None] + np.arange(-USUAL_BARS, USUAL_BARS + 1), 0, len(bars) - 1)
    is_neighbour = window != at[:, None]
    neighbours = least[columns[:, None], window]
    # In a market that is often idle, any block trade would stand out.
    dwarfed = ((neighbours > 0) & (neighbours < traded[columns, at][:, None])) | ~is_neighbour
    at = np.unique(at[dwarfed.all(axis=1)])
    return at[true_ranges(bars, at) < BURST * usual_ranges(bars, at)] if len(at) else at


def _leap(usual_range: float, least: float) -> float:
    """The smallest move that is suspect. Without a usual range, only a wild one is."""
    return WILD_MOVE if math.isnan(usual_range) else max(min(LEAP * usual_range, CERTAIN_LEAP), least)


def _lies_outside(bars: Bars, at: int, usual_range: float) -> bool:
    """Whether the close is far outside an otherwise sound bar, and the next close does not side with it."""
    open_, high, low, close = bars.prices[:, at].tolist()
    edge = min(max(close, low), high)
    if not (low <= open_ <= high and distance(close, edge) > min(CERTAIN_LEAP, SLIP * usual_range)):
        return False
    if at == len(bars) - 1:
        return True
    following = bars.values[3, at + 1]
    return distance(following, edge) < distance(following, close)


def _ends_in_other_units(bars: Bars, at: int, level: float) -> bool:
    """Whether the last few bars are at another scale, as pence for pounds, that volume does not follow."""
    closes = bars.values[3, at:]
    longest = at if closes[0] > LARGEST_RESCALING * level else LONGEST_BAD_RUN
    if len(closes) > longest or min(distance(close, level) for close in closes) < WILD_MOVE:
        return False
    shares = level / closes[0]  # for each old one, if it were a split
    volume = relative_volume(bars, at, len(closes))
    if distance(volume, shares) < distance(volume, 1):
        return False
    # A reverse split often trades as many shares as before, so a rise must be past any usual ratio.
    return distance(shares, 1) > -math.log(REAL_GAPS[0]) or (shares > 1 and volume < BURST)


def _borne_out_by_volume(bars: Bars, at: int, level: float) -> bool:
    """Whether a wild move has the volume of a collapse, or that of a split."""
    open_, _, _, close = bars.prices[:, at].tolist()
    volume = relative_volume(bars, at)
    shares = level / open_
    if distance(close, level) > -math.log(REAL_GAPS[0]):
        return False
    if volume > (WILD_BURST if close / level < REAL_GAPS[1] else WILD_BURST**2):
        return True
    return distance(close, open_) < CERTAIN_LEAP and distance(volume, shares) < math.log(2)
