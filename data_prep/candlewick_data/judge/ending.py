"""The last bars of a history have no later ones to bear them out, and a forecast starts from them."""

import math
from typing import NamedTuple

import numpy as np

from candlewick_data.judge import BAD_TICK, Judgement
from candlewick_data.judge.activity import BURST, USUAL_BARS, distance, relative_volume, usual_ranges
from candlewick_data.judge.ticks import CERTAIN_LEAP, LEAP, WILD_MOVE

LARGEST_SPLIT = math.log(50)
# A last move is past belief if it is this large, and this many usual ranges too.
UNHEARD_OF_MOVE = math.log(1.4)
UNHEARD_OF_RANGES = 100


class Doubt(NamedTuple):
    """The bars from a place to the end may be bad ticks, or something else."""

    at: int
    other: str
    believable: bool = False  # as a crash, so that risk should grow


def doubt_about_ending(judgement: Judgement) -> Doubt | None:
    """Returns what the bars cannot settle about their own end, if anything."""
    sound = np.flatnonzero(~judgement.flags())
    if len(sound) < 2 or (judgement.bars.values[3, sound] <= 0).any():  # ratios mean nothing in a spread
        return None
    return (
        _ticks_at_one_scale(judgement, int(sound[-1]) + 1) or _idle_split(judgement) or _idle_leap(judgement)
    )


def _ticks_at_one_scale(judgement: Judgement, at: int) -> Doubt | None:
    """Bad ticks to the very end may be ordinary bars after a split."""
    bars = judgement.bars
    if at == len(bars) or not judgement.flags(BAD_TICK)[at:].all():
        return None
    open_, high, low, close = bars.prices[:, at].tolist()
    if not 0 < low <= min(open_, close) <= max(open_, close) <= high < low * math.exp(CERTAIN_LEAP):
        return None
    is_possible = distance(close, bars.values[3, at - 1]) < LARGEST_SPLIT or relative_volume(bars, at) > BURST
    return Doubt(at, "a split") if is_possible else None


def _idle_split(judgement: Judgement) -> Doubt | None:
    """A large and recent split that left the volume as it was may be prices in the wrong unit."""
    bars = judgement.bars
    for at, ratio in judgement.splits.items():
        if at >= len(bars) - USUAL_BARS and distance(ratio, 1) > WILD_MOVE:
            volume = relative_volume(bars, at, USUAL_BARS)
            if distance(volume, 1) < distance(volume, 1 / ratio):
                return Doubt(at, "a split")
    return None


def _idle_leap(judgement: Judgement) -> Doubt | None:
    """A last close that leaps on ordinary volume."""
    bars = judgement.bars
    last = len(bars) - 1
    if judgement.flags()[-2:].any() or last in judgement.splits or relative_volume(bars, last) > BURST:
        return None
    move = distance(*bars.values[3, -2:])
    with np.errstate(all="ignore"):
        ranges = move / usual_ranges(bars, np.array([last]))[0]
    if not ranges > LEAP:
        return None
    return Doubt(last, "a real move", believable=move < UNHEARD_OF_MOVE or ranges < UNHEARD_OF_RANGES)
