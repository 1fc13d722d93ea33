"""What is known of a bar before it opens: its seasons, the wait for it, its length and its weekday.

The hour and the date are left out. They mean different things in different markets and zones.
"""

import numpy as np

from candlewick.model.seasons import FIRST_MONDAY, TIME_OF_DAY, WEEK_OF_QUARTER, WEEKEND, seasons
from candlewick_data.bars import Floats, Integers
from candlewick_data.times.frequency import DAY, HOUR, WEEK

WEEKDAYS = 7
TIMETABLE = 13 + WEEKDAYS


def timetable(times: Integers, sizes: Floats, step: int, first: int) -> tuple[Floats, Floats]:
    """Returns the seasons [times, 5] of each change, and the features [times - first, n] from bar `first` on.

    `sizes` [bars, 3] are the true range, the absolute return and the volume. `times` may go on past them.
    """
    usual = np.ones((len(times), 3))
    quarterly = np.ones((len(times), 3))
    if step < DAY:
        usual = seasons(times, sizes, TIME_OF_DAY)
    elif step < WEEK:
        quarterly = seasons(times, sizes, WEEK_OF_QUARTER)  # for earnings, but too rough to divide by
    weekdays = (times - FIRST_MONDAY) // DAY % WEEKDAYS
    if step < WEEK and weekdays.max() > 4:
        usual = usual * seasons(times, sizes / usual[: len(sizes)], WEEKEND)

    bars = np.arange(first, len(times))
    before = np.maximum(bars - 1, 0)
    waits = np.log(np.maximum((times[bars] - times[before]) / step, 1))
    ranges, steps, volumes = np.log(usual[first:].T)
    features = [
        ranges,
        3 * (steps - ranges),
        volumes,
        ranges - np.log(usual[before, 0]),
        *3 * np.log(quarterly[first:].T),
        waits / 2,
        np.minimum(waits, 1),
        np.minimum(waits, 1) * (step < DAY),
        np.minimum(waits, 3) * np.exp(-ranges) * (step < DAY),  # a pause that the seasons do not know yet
        np.full(len(bars), np.log(step / HOUR) / 4).clip(-1.2, 1.2),
        np.full(len(bars), step >= DAY),
        *(np.arange(WEEKDAYS)[:, None] == weekdays[first:]) * (step < WEEK),
    ]
    return usual[:, [0, 0, 0, 0, 2]], np.stack(features, axis=1)
