"""What is known of a bar before it opens: its seasons, the wait for it, its length and its weekday.

The hour and the date are left out. They mean different things in different markets and zones.
"""

import numpy as np
import torch
from torch import Tensor

from candlewick.model.inputs.averages import true_ranges
from candlewick.model.inputs.changes import RETURN, VOLUME
from candlewick.model.inputs.seasons import FIRST_MONDAY, TIME_OF_DAY, WEEK_OF_QUARTER, WEEKEND, seasons
from candlewick_data.bars import Floats, Integers
from candlewick_data.times.frequency import DAY, HOUR, WEEK

WEEKDAYS = 7
SATURDAY = 5
LONGEST_WAIT = 5000  # in bars
TIMETABLE = 13 + WEEKDAYS


def sizes_of(changes: Tensor) -> Floats:
    """Returns the sizes [3, bars] that have seasons: the true range, the absolute return and the volume."""
    return torch.stack([true_ranges(changes), changes[RETURN].abs(), changes[VOLUME]]).numpy()


def timetable(times: Integers, sizes: Floats, step: int, first: int) -> tuple[Tensor, Tensor]:
    """Returns the seasons [5, times] of the changes, and for each bar from `first`, the next one's features.

    `times` may go on past the `sizes`.
    """
    times = np.append(times, times[-1] + step)  # nothing is drawn for that bar, so any time will do
    usual = quarterly = np.ones((3, len(times)))
    if step < DAY:
        usual = seasons(times, sizes.T, TIME_OF_DAY).T
    elif step < WEEK:
        quarterly = seasons(times, sizes.T, WEEK_OF_QUARTER).T  # for earnings, but too rough to divide by
    weekdays = (times - FIRST_MONDAY) // DAY % WEEKDAYS
    if step < WEEK and weekdays.max() >= SATURDAY:
        usual = usual * seasons(times, (sizes / usual[:, : sizes.shape[1]]).T, WEEKEND).T

    later = slice(first + 1, None)
    waits = np.log((np.diff(times[first:]) / step).clip(1, LONGEST_WAIT))
    ranges, steps, volumes = np.log(usual[:, later])
    pauses = np.minimum(waits, 1) * (step < DAY)
    features = [
        ranges,
        2 * (steps - ranges),
        volumes,
        ranges - np.log(usual[0, first:-1]),
        *3 * np.log(quarterly[:, later]),
        waits / 2,
        np.minimum(waits, 1),
        pauses,
        pauses * np.minimum(np.exp(-ranges), 1),  # a pause that the seasons do not know yet
        np.full(len(waits), np.clip(np.log(step / HOUR) / 4, -1.2, 1.2)),
        np.full(len(waits), step >= DAY),
        *(np.arange(WEEKDAYS)[:, None] == weekdays[later]) * (step < WEEK),
    ]
    return torch.from_numpy(usual[[0, 0, 0, 0, 2], :-1]), torch.from_numpy(np.array(features, np.float32))
