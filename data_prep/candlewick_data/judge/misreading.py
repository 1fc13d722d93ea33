"""Repair is for rare bars. A series in which many are impossible has been misread."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from candlewick_data.bars import Bars
from candlewick_data.errors import MOST_NAMED, CandlewickError
from candlewick_data.judge.rules import CleaningConfig
from candlewick_data.judge.spreads import is_spread

FEWEST_IMPOSSIBLE = 6  # fewer may be one run of bad ticks
MOST_CHECKED = 20_000  # bars, evenly spread. That is plenty to measure a share
ROUNDING = 1.001
# Some exchanges publish the last close as the open, which then lies outside the bar after every gap.
OPEN_ALLOWANCE = 2.5

SWAPPED = "highs below their lows"
ABSURD = "highs many times their lows"
CLOSES = "closes outside their bars"
OPENS = "opens outside their bars"
REMEDIES = {
    SWAPPED: "The columns may be mixed up. Name them with read.columns.high=NAME and read.columns.low=NAME",
    ABSURD: "The high or the low may be no price. Name them with read.columns.high=NAME or .low=NAME",
    CLOSES: (
        "The close may be adjusted for dividends or splits, and the other prices not. "
        "Name the raw close with read.columns.close=NAME"
    ),
    OPENS: "The open may be another column. Name it with read.columns.open=NAME",
}


def check_reading(bars: Bars, config: CleaningConfig) -> tuple[Bars, str | None]:
    """The bars to use, and the key in `REMEDIES` of any cause to refuse them instead."""
    cause = _misreading(bars[:: len(bars) // MOST_CHECKED + 1], config)
    if not (cause and config.closes_if_misread):
        return bars, cause
    values = bars.values.copy()
    values[:3] = values[3]
    return replace(bars, values=values), None


def _misreading(bars: Bars, config: CleaningConfig) -> str | None:
    open_, high, low, close = bars.prices
    sound = (low <= open_) & (open_ <= high) & (low <= close) & (close <= high)
    sound &= high <= config.max_range * low
    unsound = len(bars) - np.count_nonzero(sound)
    if unsound < max(FEWEST_IMPOSSIBLE, config.max_impossible * np.count_nonzero(close > 0)):
        return None

    open_, high, low, close = bars.prices[:, (bars.prices > 0).all(axis=0)]
    # A bar with one trade or none may close at a settlement price or a quote.
    ranged = high != low
    top, bottom = high * ROUNDING, low / ROUNDING
    faults = {
        SWAPPED: high < low,
        ABSURD: (high > config.max_range * low) & (not is_spread(bars)),  # a spread's low may be near 0
        CLOSES: ranged & ((close > top) | (close < bottom)),
        OPENS: ranged & ((open_ > top) | (open_ < bottom)),
    }
    for cause, flags in faults.items():
        share = config.max_impossible * (OPEN_ALLOWANCE if cause == OPENS else 1)
        if flags.sum() >= FEWEST_IMPOSSIBLE and flags.mean() > share:
            return cause
    return None


def explain(name: str, cause: str) -> str:
    return (
        f"{name} has too many {cause} to repair, so it seems misread. {REMEDIES[cause]}, "
        "or use its closes alone with cleaning.closes_if_misread=true"
    )


def refusal(explanations: Sequence[str]) -> CandlewickError:
    """For a command that reads many series."""
    skip = f"To skip the {len(explanations):,} misread series, set read.skip_unreadable=true"
    return CandlewickError("\n".join([*explanations[:MOST_NAMED], skip]))


def unless_misread(bars: Bars, config: CleaningConfig, name: str) -> Bars:
    bars, cause = check_reading(bars, config)
    if cause:
        raise CandlewickError(explain(name, cause))
    return bars
