"""The past returns of several series as one table, with a row for each slot of time."""

from collections.abc import Sequence

import numpy as np
from scipy.signal import lfilter

from candlewick.windows.alignment import slots
from candlewick.windows.history import CLOSE, SHORTEST_HISTORY, History
from candlewick_data.bars import Floats, Integers

MOST_ROWS = 4 * SHORTEST_HISTORY  # markets with other hours each add rows
RATE = 0.05  # of the running average of sizes
WILDEST = 8.0  # times the expected size. One larger return would decide a correlation


def panel(histories: Sequence[History], step: int) -> Floats:
    """Returns standardised returns [slots, series], with NaN where a series has none to compare."""
    latest = [history.last(SHORTEST_HISTORY) for history in histories]
    own_slots = [slots(history, step) for history in latest]
    rows = np.unique(np.concatenate([own[1:] for own in own_slots]))[-MOST_ROWS:]
    returns = np.full((len(rows), len(latest)), np.nan)
    starts = np.full_like(returns, np.nan)
    for column, (history, own) in enumerate(zip(latest, own_slots, strict=True)):
        kept = own[1:] >= rows[0]
        at = rows.searchsorted(own[1:][kept])
        returns[at, column] = _standardised(history.bars[:, CLOSE])[kept]
        starts[at, column] = own[:-1][kept]
    # A return across a night, a holiday or a halt covers more time than those of markets that were open.
    returns[starts != _usual(starts)[:, None]] = np.nan
    return returns


def _standardised(closes: Floats) -> Floats:
    """Returns over the size of earlier ones, so that a calm year counts as much as a wild one."""
    returns = np.diff(np.log(closes) if closes.min() > 0 else closes)  # a spread has no logarithm
    sizes = np.abs(returns)
    if not sizes.any():
        return returns
    usual = sizes.mean()
    expected = usual + lfilter([0, RATE], [1, RATE - 1], sizes - usual)
    returns = (returns / expected.clip(min=usual / 100)).clip(-WILDEST, WILDEST)
    return np.asarray(returns / np.sqrt(np.mean(returns**2)))


def _usual(starts: Floats) -> Floats:
    """The middle one of each row, without its NaN."""
    counts: Integers = np.isfinite(starts).sum(axis=1)
    return np.asarray(np.sort(starts)[np.arange(len(starts)), counts // 2])
