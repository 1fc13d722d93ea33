"""Spares a caller that judges after every bar: most bars are sound as they are, and change no verdict."""

import math

import numpy as np

from candlewick_data.bars import Bars, Flags, Integers
from candlewick_data.judge.activity import USUAL_BARS, true_ranges, usual_ranges
from candlewick_data.judge.rules import CleaningConfig
from candlewick_data.judge.ticks import CERTAIN_LEAP, LEAP, VOLUME_SPIKE

MARGIN = 0.8  # the judge's usual range may be smaller, as it leaves out some bars first


def unsettled(bars: Bars, step: int, config: CleaningConfig) -> Flags:
    """Returns the bars that the judge could fault, or that could change its verdict on an earlier one.

    No flag depends on a later bar.
    """
    rules = config.rules(step)
    _, high, low, close = bars.prices
    traded = bars.candles[4:]
    places = np.arange(len(bars))
    with np.errstate(all="ignore"):
        possible = (
            bars.enclosed() & (low > 0) & (high < np.inf) & ((traded >= 0) & (traded < np.inf)).all(axis=0)
        )
        widest = np.fmin(
            MARGIN * LEAP * usual_ranges(bars, places), min(math.log1p(rules.max_jump), CERTAIN_LEAP)
        )
        odd = ~possible | (true_ranges(bars, places) > widest)
        odd[1:] |= ((traded[:, 1:] > VOLUME_SPIKE * traded[:, :-1]) & (traded[:, :-1] > 0)).any(axis=0)
    odd[:USUAL_BARS] = True  # their usual range takes in later bars
    # A verdict reads this many later bars, and a frozen run just those that lengthen it.
    recent = _run_lengths(~odd) <= USUAL_BARS
    frozen = _run_lengths(close == np.append(np.nan, close[:-1])) > rules.max_unchanged
    idle = _run_lengths(traded[0] == 0)
    return np.asarray(recent | frozen | ((idle > rules.max_zero_volume) & (idle <= rules.min_bars + 1)))


def _run_lengths(flags: Flags) -> Integers:
    """How many flags in a row end at each place."""
    places = np.arange(len(flags))
    return places - np.maximum.accumulate(np.where(flags, -1, places))
