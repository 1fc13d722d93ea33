"""Tells when bars have been misread. Repair is for rare bars, so many impossible ones are refused."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from candlewick_data.bars import Bars
from candlewick_data.errors import MOST_NAMED, CandlewickError
from candlewick_data.judge.spreads import is_spread

FEWEST_IMPOSSIBLE = 6  # fewer may be one run of bad ticks
MOST_CHECKED = 20_000  # bars, evenly spread. That is plenty to measure a share
ROUNDING = 1.001
ABSURD_RANGE = 5
MOST_WRONG = 0.2
# Vendors do quote a third of a thin stock's opens and closes outside its range, on either side.
MOST_OUTSIDE = 0.5
MOST_WRONG_OF_LATE = 0.6  # a short span is noisier


class Misreading(NamedTuple):
    """What is impossible in too many bars, and the roles of the columns that are likely wrong."""

    roles: tuple[str, ...]
    cause: str


SWAPPED = Misreading(("high", "low"), "highs below their lows")
ABSURD = Misreading(("high",), "highs many times their lows")
CLOSES = Misreading(("close",), "closes outside their bars")
OPENS = Misreading(("open",), "opens outside their bars")
MISREADINGS = (SWAPPED, ABSURD, CLOSES, OPENS)


def find_misreading(bars: Bars, tolerated: float = MOST_WRONG) -> Misreading | None:
    """Returns the way in which more than the `tolerated` share of the bars is impossible, if there is one."""
    bars = bars[:: len(bars) // MOST_CHECKED + 1]
    _, high, low, _ = bars.prices
    unsound = (low > 0) & ~(bars.enclosed() & (high <= ABSURD_RANGE * low))
    if np.count_nonzero(unsound) <= max(tolerated * np.count_nonzero(bars.prices.min(axis=0) > 0), 1):
        return None

    prices = bars.prices[:, (bars.prices > 0).all(axis=0)]
    _, high, low, _ = prices
    # A bar with one trade or none may close at a settlement price or a quote.
    ranged = high != low
    opens_above, _, _, closes_above = (ranged & (prices > high * ROUNDING)).sum(axis=1)
    opens_below, _, _, closes_below = (ranged & (prices < low / ROUNDING)).sum(axis=1)
    absurd = 0 if is_spread(bars) else np.sum(high > ABSURD_RANGE * low)  # a spread's low may be near 0
    for misreading, count, share in (
        (SWAPPED, np.sum(high < low), MOST_WRONG),
        (ABSURD, absurd, MOST_WRONG),
        (CLOSES, abs(closes_below - closes_above), MOST_WRONG),  # an adjustment moves them to one side
        (CLOSES, closes_below + closes_above, MOST_OUTSIDE),
        (OPENS, opens_below + opens_above, MOST_OUTSIDE),
    ):
        if count >= min(FEWEST_IMPOSSIBLE, len(low)) and count > max(share, tolerated) * len(low):
            return misreading
    return None


def explain(name: str, misreading: Misreading) -> str:
    """Returns the message that refuses a misread series or file, with the settings that mend it."""
    settings = " ".join(f"read.columns.{role}=NAME" for role in misreading.roles)
    return (
        f"{name} has too many {misreading.cause} to repair. A column may be another than it seems, or "
        f"adjusted unlike the other prices. Name the right one with {settings}, or take every close for all "
        "four prices with read.closes_only=true"
    )


def refusal(explanations: Sequence[str]) -> CandlewickError:
    """Returns the error of a command that read many series and found these misread."""
    skip = f"To skip the {len(explanations):,} misread series, set read.skip_unreadable=true"
    return CandlewickError("\n".join([*explanations[:MOST_NAMED], skip]))


def refuse_if_misread(bars: Bars, name: str, latest: int | None = None) -> None:
    """Refuses a misread series. Its `latest` bars are judged apart too, as a vendor may have changed."""
    misreading = find_misreading(bars)
    if not misreading and latest and len(bars) > latest:
        misreading = find_misreading(bars[-latest:], MOST_WRONG_OF_LATE)
    if misreading:
        raise CandlewickError(explain(name, misreading))
