"""Tells what really happened in a market from the faults of its data. It reads only the bars it is given."""

from typing import NamedTuple

import numpy as np

from candlewick_data.bars import Bars, Flags, Floats

NO_PRICE = "a missing, zero or negative price in the horizon"
BAD_TICK = "a bad tick in the horizon"
SPLIT = "an unadjusted split in the horizon"

USUAL_BARS = 20  # on each side of a jump
LONGEST_BAD_RUN = 5
WILD_MOVE = np.log(4)  # of the close, in one bar
BURST = 3  # times the usual volume or range
RATIO_TOLERANCE = 0.025  # how far a night's own move may take a split from its ratio
REAL_GAPS = (0.02, 5)  # an open outside these multiples of the last close is at a new scale


class Judgement(NamedTuple):
    faults: dict[str, Flags]  # by reason, the bars that cannot be scored
    real_jumps: Flags  # opens past the jump limit that are taken at their word


def judge(bars: Bars, max_jump: float) -> Judgement:
    """A move is real unless the bars show that it is not, so that a crash is scored."""
    priced = np.asarray(((bars.prices > 0) & (bars.prices < np.inf)).all(axis=0))
    rows, sound = np.flatnonzero(priced), bars.where(priced)
    bad_ticks, splits, real = np.zeros((3, len(bars)), bool)
    open_, _, _, close, _, _ = sound.candles
    before = np.append(close[:1], close[:-1])
    moves = np.abs(np.log(close / before))
    # A gap that fades, or a wrong open, leaves the closes sound.
    jumps = (np.abs(open_ / before - 1) > max_jump) & (np.abs(close / before - 1) > max_jump / 2)
    for at in np.flatnonzero(jumps | (moves > WILD_MOVE)).tolist():
        if undone := _bars_undone(sound, at, max_jump):
            bad_ticks[rows[at - undone : at + 1]] = True
        elif not REAL_GAPS[0] < open_[at] / before[at] < REAL_GAPS[1]:
            splits[rows[at]] = True
        elif _volume_bursts(sound, at):
            real[rows[at]] = jumps[at]
        elif at == len(sound) - 1 and moves[at] > WILD_MOVE:  # no later bar can bear it out
            bad_ticks[rows[at]] = True
        elif jumps[at] and _is_split(sound, at):
            splits[rows[at]] = True
        else:
            real[rows[at]] = jumps[at]
    return Judgement({NO_PRICE: ~priced, BAD_TICK: bad_ticks, SPLIT: splits}, real & ~bad_ticks)


def last_doubtful_jump(bars: Bars, max_jump: float) -> int:
    """The place of the last open past the limit that no burst of volume bears out, or else 0."""
    open_, _, _, close, _, _ = bars.candles
    ratios = open_[1:] / close[:-1]
    for at in np.flatnonzero(np.abs(ratios - 1) > max_jump)[::-1].tolist():
        if not (REAL_GAPS[0] < ratios[at] < REAL_GAPS[1] and _volume_bursts(bars, at + 1)):
            return int(at + 1)
    return 0


def _volume_bursts(bars: Bars, at: int) -> bool:
    """News brings far more trading than usual, even allowing for the shares that a split would add."""
    open_, _, _, close, volume, _ = bars.candles
    usual = _usual_before(volume, at) * max(close[at - 1] / open_[at], 1)
    return bool(volume[at] > BURST * usual > 0)


def _bars_undone(bars: Bars, at: int, max_jump: float) -> int:
    """How many wrong closes come before a move that goes straight back to the old level, or else 0."""
    _, _, _, close, _, _ = bars.candles
    size = abs(np.log(close[at] / close[at - 1]))
    for count in range(1, min(LONGEST_BAD_RUN, at - 1) + 1):
        first, level = at - count, close[at - count - 1]
        left_at_once = abs(np.log(close[first] / level)) > 0.75 * size
        if left_at_once and abs(np.log(close[at] / level)) < min(size / 4, max_jump):
            is_news = size < WILD_MOVE and (_volume_bursts(bars, first) or _volume_bursts(bars, at))
            return 0 if is_news else count
    return 0


def _is_split(bars: Bars, at: int) -> bool:
    """An ordinary bar at a new scale: one that splits usually have, or one that the volume follows."""
    open_, high, low, close, volume, _ = bars.candles
    shares = close[at - 1] / open_[at]  # for each old one
    ratio = max(shares, 1 / shares)
    usual_ratio = min(abs(ratio / each - 1) for each in (1.5, max(round(ratio), 2))) < RATIO_TOLERANCE
    before, after = _usual_before(volume, at), float(np.median(volume[at : at + USUAL_BARS]))
    # A smaller shift of the volume is lost in its noise.
    volume_follows = (
        ratio > 1.5 and min(before, after) > 0 and abs(np.log(after / before / shares)) < np.log(ratio) / 2
    )
    ranges = np.log(high[: at + 1] / low[: at + 1])
    if ranges[at] > BURST * _usual_before(ranges, at) > 0:
        return bool(usual_ratio and volume_follows)
    return bool(usual_ratio or volume_follows)


def _usual_before(values: Floats, at: int) -> float:
    """The median of the latest that are not 0, as they are in a halt. It is 0 if there are none."""
    latest = values[np.flatnonzero(values[:at])[-USUAL_BARS:]]
    return float(np.median(latest)) if len(latest) else 0.0
