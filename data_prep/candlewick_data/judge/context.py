"""The latest bars of a series as a model should read them."""

from typing import NamedTuple

from candlewick_data.bars import Bars, Integers
from candlewick_data.judge import Judgement, judge
from candlewick_data.judge.activity import USUAL_BARS
from candlewick_data.judge.rules import CleaningConfig
from candlewick_data.judge.spreads import is_spread


class Context(NamedTuple):
    """The bars that a model reads before an origin, and how they were chosen."""

    bars: Bars  # the sound ones, at the scale of the last
    rows: Integers  # their places in the past that was judged
    judgement: Judgement  # of the end of that past
    older: bool  # whether sound bars come before these


def sound_context(
    past: Bars, length: int, step: int, config: CleaningConfig, spreads: bool = False
) -> Context:
    """Returns the last `length` sound bars, or all there are. Without `spreads`, prices are positive."""
    read = length + 2 * USUAL_BARS
    while True:
        latest = past[-read:]
        judgement = judge(latest, step, config, spread=spreads and is_spread(latest))
        rows = (~judgement.flags()).nonzero()[0]
        if len(rows) >= length + USUAL_BARS or read >= len(past):
            break
        read *= 2
    older = len(rows) > length
    rows = rows[-length:]
    bars = judgement.bars[rows] if judgement.left_out or judgement.splits else judgement.bars[-length:]
    if judgement.splits:
        scales = judgement.scales()
        bars.prices[:] *= scales[-1] / scales[rows]
    return Context(bars, rows + len(past) - len(latest), judgement, older)
