"""Puts a file's rows in the order in which they happened, which their stamps alone may not tell."""

from dataclasses import replace

import numpy as np

from candlewick_data.bars import Bars, Integers
from candlewick_data.errors import CandlewickError
from candlewick_data.times.frequency import DAY, HOUR, infer_step
from candlewick_data.times.zones import in_zone, zone_that_repeats

_EARLIEST_EVENING = 15 * HOUR
_SHORTEST_MORNING_BREAK = 2 * HOUR
_FEW_ROWS = 10  # may be in almost any order by chance
_CLOSES_SAMPLED = 2_000
_STRAY_REPEATS = 4  # beside one a year. More are revisions, or several series.


def in_true_order(rows: Bars, zone: str | None) -> Bars:
    """Returns rows oldest first, after using the file's order to place nights and repeated hours."""
    time = rows.instants
    if (time[1:] > time[:-1]).all():
        return in_zone(rows, zone, step_of_priced(rows)) if zone else rows
    if np.count_nonzero(time[1:] < time[:-1]) > np.count_nonzero(time[1:] > time[:-1]):
        rows = rows[::-1]
    _check_day_order(rows.time)
    _check_mistyped_date(rows)
    rows = _nights_on_their_dates(rows)
    if not zone and rows.utc is None:
        _check_repeated_hours(rows)
    return (in_zone(rows, zone, step_of_priced(rows)) if zone else rows).oldest_first()


def step_of_priced(bars: Bars) -> int | None:
    """Returns the spacing of the bars that have a price. Rows such as dividends may fall between them."""
    closes = bars.values[3]
    middle = len(closes) // 2
    if len(closes) > _CLOSES_SAMPLED and (np.abs(closes[middle : middle + _CLOSES_SAMPLED]) > 0).all():
        return infer_step(bars.instants)  # they are too few to matter
    priced = np.abs(closes) > 0
    return infer_step(bars.instants[priced] if priced.any() else bars.instants)


def _check_day_order(time: Integers) -> None:
    """A spreadsheet of another country swaps day and month where it can, and leaves the other dates."""
    back = np.count_nonzero(np.diff(time // DAY) < 0)
    if not back:
        return
    days = time.view("M8[ns]").astype("M8[D]")
    months = days.astype("M8[M]")
    day = (days - months).astype(int) + 1
    year, month = np.divmod(months.view(np.int64), 12)
    swapped = np.where(day <= 12, day * 100 + month + 1, (month + 1) * 100 + day) + year * 10_000
    if 4 * np.count_nonzero(np.diff(swapped) < 0) < back:
        raise CandlewickError(
            "the rows are in order only if day and month are swapped up to the 12th, as a spreadsheet may "
            "do. Export the dates again, written like 2024-03-15."
        )


def _check_mistyped_date(rows: Bars) -> None:
    """Sorting would turn a row that alone breaks the order, among earlier ones, into the last bar."""
    time = rows.instants
    latest = int(time.argmax())
    if not (len(time) > _FEW_ROWS and 0 < latest < len(time) - 2):
        return
    others = np.delete(time, latest)
    if time[latest] > others[-1] and (np.diff(others) >= 0).all():
        stray, before = rows.time[[latest, latest - 1]].view("M8[ns]").astype("M8[s]")
        raise CandlewickError(
            f"the row dated {stray} follows that of {before}, and all other rows are in order. "
            "Correct its date, or sort the file if the date is right."
        )


def _check_repeated_hours(rows: Bars) -> None:
    """Without a zone, the second pass of the hour in which summer time ends would replace the first."""
    gaps = np.diff(rows.time)
    starts = np.flatnonzero((gaps <= 0) & (gaps > -HOUR)) + 1
    if not 0 < len(starts) <= np.ptp(rows.time) // (300 * DAY) + _STRAY_REPEATS:
        return
    closes = rows.values[3]
    differing = [
        row for row in starts if (np.abs(closes[rows.time == rows.time[row]] - closes[row]) > 0).any()
    ]
    if differing and (zone := zone_that_repeats(rows.time[differing])):
        raise CandlewickError(
            "an hour comes twice where summer time ends, and the timestamps give no zone. "
            f"Say which it is, as with read.timezone={zone}."
        )


def _nights_on_their_dates(rows: Bars) -> Bars:
    """Moves nights that are dated by the trading day that they count towards to the dates they were on.

    Such rows step back once a day, from the evening to the morning of the same date. Others are left alone.
    """
    back = np.flatnonzero(rows.time[1:] < rows.time[:-1])
    if not len(back):
        return rows
    days, clocks = np.divmod(rows.time, DAY)
    nights = back[(days[back] == days[back + 1]) & (clocks[back] >= _EARLIEST_EVENING)]
    if 2 * len(nights) <= len(back):
        return rows
    dates, first_rows, date_of_row = np.unique(days, return_index=True, return_inverse=True)
    evening = int(clocks[first_rows[date_of_row[nights]]].min())
    if evening < _EARLIEST_EVENING:
        return rows

    morning = _morning_open(clocks[clocks < evening], infer_step(rows.time) or 0)
    if morning is None:  # one session from the evening on, so Monday's starts on Sunday
        true_days = np.where(clocks >= evening, days - 1, days)
    else:  # the night follows the last day session, so Monday's is on Friday
        before_first = np.busday_offset(dates[:1].view("M8[D]"), -1, roll="forward").view(np.int64)
        previous = np.append(before_first, dates[:-1])[date_of_row]
        true_days = np.select([clocks >= evening, clocks < morning], [previous, previous + 1], days)
    shift = (true_days - days) * DAY
    if np.count_nonzero(np.diff(rows.time + shift) < 0) > len(back) // 2:
        return rows
    return replace(rows, time=rows.time + shift, utc=None if rows.utc is None else rows.utc + shift)


def _morning_open(clocks: Integers, step: int) -> int | None:
    """The time of day at which trading resumes after the night, if it pauses."""
    seen = np.unique(clocks)
    resumes = seen[np.diff(seen, prepend=-step) - step >= _SHORTEST_MORNING_BREAK]
    return int(resumes[0]) if len(resumes) and resumes[0] < 12 * HOUR else None
