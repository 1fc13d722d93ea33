"""The last bar of a history has no later one to bear it out, and a forecast starts from it."""

import math

import numpy as np

from candlewick_data.judge import BAD_TICK, Judgement
from candlewick_data.judge.activity import BURST, distance, relative_volume, usual_ranges
from candlewick_data.judge.ticks import CERTAIN_LEAP

LARGEST_SPLIT = math.log(50)
UNHEARD_OF = 100  # usual ranges


def doubt_about_last_bar(judgement: Judgement) -> str | None:
    """Returns what else the last bar could be, if the bars cannot tell whether it is a bad tick."""
    bars = judgement.bars
    last = len(bars) - 1
    earlier = np.flatnonzero(~judgement.flags()[:last])
    open_, high, low, close = bars.prices[:, last].tolist()
    if not (len(earlier) and 0 < low <= min(open_, close) <= max(open_, close) <= high):
        return None
    previous = bars.values[3, earlier[-1]]
    if previous <= 0 or (move := distance(close, previous)) < CERTAIN_LEAP:
        return None
    if judgement.flags(BAD_TICK)[last]:
        is_ordinary_at_a_new_scale = distance(high, low) < CERTAIN_LEAP and move < LARGEST_SPLIT
        return "a split" if is_ordinary_at_a_new_scale and earlier[-1] == last - 1 else None
    if last in judgement.splits or judgement.flags()[last] or relative_volume(bars, last) > BURST:
        return None
    with np.errstate(all="ignore"):
        usual = usual_ranges(bars, np.array([last]))[0]
    return "a real move" if move > UNHEARD_OF * usual else None
