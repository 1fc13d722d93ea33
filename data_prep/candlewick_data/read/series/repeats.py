"""Tells revised bars from the rows of another series or frequency, which would replace sound bars."""

import numpy as np

from candlewick_data.bars import Bars, Integers
from candlewick_data.errors import CandlewickError
from candlewick_data.times.frequency import infer_step

_MOST_RUNS = 8


def check_is_one_series(rows: Bars, bars: Bars) -> None:
    """Refuses several series under one symbol, given the `rows` of the file and the `bars` in time order."""
    repeats = np.flatnonzero(bars.instants[1:] == bars.instants[:-1])
    if len(repeats) and _are_other_series(bars, repeats):
        raise CandlewickError(
            "rows share a time but not a price. If it holds several series, name the column that tells them "
            "apart with read.columns.symbol=NAME, and any second one with read.columns.suffix=NAME. "
            "Name a column of times of day with read.columns.time=NAME."
        )
    if _restarts_at_another_step(rows.instants) or (len(repeats) > 5 and _are_coarser(bars, repeats)):
        raise CandlewickError(
            "it holds bars of two frequencies for one symbol. Save each in a file of its own, or name the "
            "column that tells them apart with read.columns.frequency=NAME."
        )


def _are_other_series(bars: Bars, repeats: Integers) -> bool:
    """A bar may be given again with revisions, but not often, and not at another level of prices."""
    _, high, low, close = bars.prices[:, [repeats, repeats + 1]]
    revised = np.count_nonzero((close[0] < close[1]) | (close[0] > close[1]))
    apart = np.count_nonzero((low.max(axis=0) > 1.02 * high.min(axis=0)) & (low > 0).all(axis=0))
    return bool(revised > max(len(bars) / 3, 4) or apart > len(bars) / 50)


def _restarts_at_another_step(time: Integers) -> bool:
    starts = np.flatnonzero(time[1:] < time[:-1]) + 1
    if not 0 < len(starts) < _MOST_RUNS:
        return False
    runs = [run for run in np.split(time, starts) if len(run) > 10]
    return len({infer_step(run) for run in runs if np.mean(np.diff(run) == infer_step(run)) > 0.6}) > 1


def _are_coarser(bars: Bars, repeats: Integers) -> bool:
    """A coarser bar closes as the last bar before the next one does, or opens as the first after the last."""
    open_, _, _, close = bars.prices
    for price, own, other in ((close, repeats[:-1], repeats[1:] - 1), (open_, repeats[1:], repeats[:-1] + 2)):
        pairs = price[np.array([own, own + 1])]
        spans = (np.diff(repeats) > 2) & (pairs[0] != pairs[1]) & (pairs == price[other]).any(axis=0)
        if spans.mean() > 0.7:
            return True
    return False
