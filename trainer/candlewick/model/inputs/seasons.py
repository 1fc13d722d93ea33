"""Seasons: how large earlier bars have been at the same time of the day, the week or the quarter."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from candlewick_data.bars import Floats, Integers
from candlewick_data.times.frequency import DAY, HOUR, WEEK

MINUTE = HOUR // 60
SHORTEST_PAUSE = 30 * MINUTE
FIRST_MONDAY = 4 * DAY  # of 1970
QUARTER = 13 * WEEK
WILDEST = 4  # times the usual size, for a slot that has been ordinary so far


@dataclass(frozen=True)
class Cycle:
    """A period that repeats, divided into slots that each have a usual size."""

    period: int
    slots: Callable[
        [Integers, Integers], Integers
    ]  # of the times, and of how far into their periods they are
    decay: float  # the weight of a period, beside that of the next
    prior: float  # how many periods of ordinary size are assumed beforehand


def _times_of_day(length: int) -> Callable[[Integers, Integers], Integers]:
    def slots(times: Integers, into_day: Integers) -> Integers:
        # The first bar after a pause holds the news of that pause, so it has a slot of its own.
        waits = np.diff(times, prepend=times[0])
        follows_pause = np.zeros(len(times), bool)
        follows_pause[2:] = (waits[2:] >= np.maximum(2 * waits[1:-1], SHORTEST_PAUSE)) & (
            waits[1:-1] < DAY // 2
        )
        return 2 * (into_day // length) + follows_pause

    return slots


TIME_OF_DAY = Cycle(DAY, _times_of_day(15 * MINUTE), decay=0.96, prior=1.0)
MINUTE_OF_DAY = Cycle(DAY, _times_of_day(MINUTE), decay=0.96, prior=2.0)
WEEKEND = Cycle(WEEK, lambda _, into_week: into_week // (5 * DAY), decay=0.96, prior=1.0)
WEEK_OF_QUARTER = Cycle(QUARTER, lambda _, into_quarter: into_quarter // WEEK, decay=0.9, prior=2.0)


def seasons(times: Integers, sizes: Floats, cycle: Cycle = TIME_OF_DAY) -> Floats:
    """Returns the usual size at each wall time, over the usual size at any, from earlier periods only.

    `sizes` are [bars] or [bars, columns], and `times` may go on past them. A cycle with one slot gives 1.
    """
    period, into_period = np.divmod(times - FIRST_MONDAY, cycle.period)
    slot = cycle.slots(times, into_period)
    # Periods and slots are numbered without those that hold no bar. The clock going back starts no period.
    period = np.cumsum(np.diff(np.maximum.accumulate(period), prepend=period[0]) > 0)
    period = period.clip(max=period[len(sizes) - 1] + 1)  # so that seasons do not fade over a long horizon
    slot = (np.cumsum(np.bincount(slot) > 0) - 1)[slot]
    shape = period[-1] + 1, slot.max() + 1
    cell = period * shape[1] + slot

    def totals(values: Floats | None) -> Floats:
        return np.bincount(cell[: len(sizes)], values, shape[0] * shape[1]).reshape(shape).astype(float)

    sums = np.stack([totals(column) for column in sizes.reshape(len(sizes), -1).T])
    usual = _usual_sizes(sums, totals(None), cycle)
    by_bar: Floats = usual.reshape(len(usual), -1).take(cell, axis=1).T
    return by_bar.reshape(len(times), *sizes.shape[1:])


def _usual_sizes(sums: Floats, counts: Floats, cycle: Cycle) -> Floats:
    """Turns summed sizes [columns, periods, slots] and bar counts [periods, slots] into seasons."""
    # Two periods set the level, since one may be as short as a Sunday evening.
    roots = np.sqrt(sums * counts).sum(-1)  # which one wild bar cannot dominate
    level = _ratio(_with_previous(roots), _with_previous(counts.sum(-1)))[..., None] ** 2
    seen = (counts > 0) & (level > 0)
    relative = _ratio(sums, counts * level)
    periods, bars = _earlier(np.stack([seen, counts * seen]), cycle)
    # A slot that is large every day is soon believed, and one wild day is not.
    cautious = (_earlier(relative.clip(max=WILDEST), cycle) + 1) / (periods + 1)
    totals = _earlier(relative.clip(max=WILDEST * np.maximum(cautious, 1) ** 2), cycle)
    mean = _ratio((_ratio(totals, periods) * bars).sum(-1), bars.sum(-1))[..., None]
    return np.asarray((_ratio(totals, mean) + cycle.prior) / (periods * (mean > 0) + cycle.prior))


def _earlier(values: Floats, cycle: Cycle) -> Floats:
    """Returns the decayed sums of values [..., periods, slots] over the periods before each."""
    by_period = np.moveaxis(values, -2, 0)
    sums = np.zeros(by_period.shape)
    sums[1:] = by_period[:-1]
    reach = 1
    while reach < len(sums):  # each pass doubles the periods that a sum has taken in
        sums[reach:] += cycle.decay**reach * sums[:-reach]
        reach *= 2
    return np.moveaxis(sums, 0, -2)


def _with_previous(totals: Floats) -> Floats:
    both = totals.copy()
    both[..., 1:] += totals[..., :-1]
    return both


def _ratio(above: Floats, below: Floats) -> Floats:
    return np.asarray(above / np.where(below > 0, below, np.inf))
