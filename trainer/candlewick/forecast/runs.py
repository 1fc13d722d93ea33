"""The context after every bar of a series, as runs of origins in which it only grows."""

from collections.abc import Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from candlewick.forecast.contexts import bars_wanted
from candlewick.model.inputs.changes import Basis
from candlewick.windows.cut import judge_and_cut
from candlewick.windows.history import FEWEST_BARS, LOW, VOLUME, History
from candlewick_data.bars import COLUMNS, Flags, Integers
from candlewick_data.judge.rules import CleaningConfig
from candlewick_data.judge.unsettled import unsettled
from candlewick_data.times.frequency import DAY, infer_step


class Run(NamedTuple):
    """Origins in a row, each of which knows the start of one history."""

    history: History  # sound bars, as each origin judged those that it knows
    rows: Integers  # the places of the origins in the series
    lengths: Integers  # how many bars of the history each knows. A bar that is left out adds none
    wanted: int  # the most of those that a forecast would be given


def runs_of(series: History, first: int, window: int, rules: CleaningConfig, seasonal: bool) -> Iterator[Run]:
    """Yields runs that cover each row from `first` with enough sound bars. Later bars change none of them.

    A run ends where a bar changes the verdict on an earlier one, or where a pass over it fills the `window`.
    """
    doubts = cache(partial(unsettled, series.as_bars(), config=rules))
    row = max(first, FEWEST_BARS - 1)
    while row < len(series):
        step = infer_step(series.timestamps[: row + 1][-window:].view(np.int64)) or DAY
        run = _run_from(series, row, window, bars_wanted(window, step, seasonal), step, rules, doubts(step))
        row += len(run.rows) if run else 1
        if run:
            yield run


def _run_from(
    series: History, start: int, window: int, wanted: int, step: int, rules: CleaningConfig, doubts: Flags
) -> Run | None:
    judge = partial(judge_and_cut, series, length=wanted, step=step, rules=rules, spreads=True)
    context, sound = judge(start + 1)
    if (count := len(context)) < FEWEST_BARS:
        return None
    basis = Basis.of(context.bars)
    room = max(window // 2, window - count)
    bars = np.vstack([context.bars, np.empty((room, len(COLUMNS)))])
    places = np.append(sound.rows, np.empty(room, np.int64))
    lengths = [count]

    for row in range(start + 1, len(series)):
        bar = series.bars[row]
        is_sound = True
        if doubts[row] or places[count - 1] != row - 1:
            context, sound = judge(row + 1)
            is_sound = row in sound.rows[-1:]
            earlier = context.bars[: len(context) - is_sound]
            if len(earlier) < min(count, wanted - 1) or not np.array_equal(
                earlier, bars[:count][-len(earlier) :]
            ):
                break
            bar = context.bars[-1]
        if is_sound:
            changes_basis = (bar[VOLUME] and not basis.has_volume) or (bar[LOW] <= 0 and basis.in_logs)
            if count == len(bars) or changes_basis:
                break
            bars[count] = bar
            places[count] = row
            count += 1
        lengths.append(count)

    places = places[:count]
    covariates = {name: values[places] for name, values in series.covariates.items()}
    history = History(series.timestamps[places], bars[:count], series.symbol, covariates, series.zone)
    return Run(history, start + np.arange(len(lengths)), np.array(lengths), wanted)
