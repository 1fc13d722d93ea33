"""Finds the bars of different series that cover the same session, however their vendors stamp them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from candlewick.windows.history import History
from candlewick_data.bars import Integers
from candlewick_data.errors import CandlewickError
from candlewick_data.times.frequency import DAY, HOUR, MINUTE, MONTH, WEEK, infer_step, name_of
from candlewick_data.times.zones import UTC, instants_of

SUNDAY = 6
EARLIEST_EVE = 11  # the hour in UTC at which the next day starts in New Zealand
MOST_INTERLEAVED = 0.05  # of all bars


def common_step(histories: Sequence[History]) -> int:
    """Returns the stocks' frequency. Holidays and halts may make that of a short series look coarser."""
    steps = [(infer_step(each.timestamps.view(np.int64)), len(each)) for each in histories]
    votes = Counter[int]()
    for step, bars in steps:
        if step:
            votes[step] += bars
    usual = max(votes, key=votes.__getitem__, default=DAY)
    mixed = {step for step, bars in steps if step and (bars > 100 or (bars > 10 and 2 * step <= usual))}
    if mixed - {usual}:
        names = " and ".join(map(name_of, sorted(mixed | {usual})))
        raise CandlewickError(f"The data mixes {names} bars. Give stocks of one frequency.")
    return usual


def common_zone(histories: Sequence[History], step: int) -> str | None:
    """Returns the zone of the market's clock if bars must be aligned by their instants, and else None."""
    zones = {history.zone for history in histories if history.zone}
    if step >= DAY or not zones:
        return None
    if len(zones) == 1:
        return zones.pop()
    if naive := [history.symbol for history in histories if not history.zone]:
        raise CandlewickError(
            f"The stocks are in several time zones, and {naive[0]} gives none. "
            "Say which it is in, as with read.timezone=UTC."
        )
    return UTC


def in_utc(history: History, zone: str | None) -> History:
    """Returns a series with its instants for timestamps. One without a zone is taken to be in this one."""
    if zone is None:
        return history
    instants = instants_of(history.timestamps.view(np.int64), history.zone or zone)
    return replace(history, timestamps=instants.view("M8[ns]"), zone=UTC)


def usual_stamps(histories: Sequence[History], step: int) -> pd.Series[pd.Timestamp]:
    """Maps each distinct timestamp to the one that most stocks give to its session."""
    stamps = pd.Series(np.concatenate([each.timestamps for each in histories]))
    counts = stamps.value_counts().sort_index()
    sessions = session_numbers(counts.index.to_numpy().view(np.int64), step)
    return pd.Series(pd.DatetimeIndex(counts.groupby(sessions).transform("idxmax")), counts.index)


def session_numbers(stamps: Integers, step: int) -> Integers:
    """Returns numbers that rise with time, and are equal for the stamps of one session."""
    if not (np.diff(np.unique(stamps)) <= step // 2).any():
        return stamps  # they agree already
    if step == DAY:
        return _days(stamps)
    if step in (WEEK, MONTH):
        return _weeks_or_months(stamps, step)
    return stamps // MINUTE if step >= MINUTE else stamps  # some feeds stamp a little late


def check_in_step(histories: Sequence[History], times: Integers, step: int) -> None:
    """Refuses bars that overlap in part. They share no open to trade at, and merging would look ahead."""
    interleaved = []
    for history in histories:
        own = history.timestamps.view(np.int64)
        skips_a_row = np.diff(np.searchsorted(times, own)) > 1
        interleaved.append(own[:-1][skips_a_row & (np.diff(own) <= step)])
    if sum(map(len, interleaved)) > MOST_INTERLEAVED * sum(map(len, histories)):
        stock = int(np.argmax([len(each) for each in interleaved]))
        start = interleaved[stock][0]
        between = times[np.searchsorted(times, start) + 1]
        other = next(each for each in histories if between in each.timestamps.view(np.int64))
        raise CandlewickError(
            f"The {name_of(step)} bars of {histories[stock].symbol} and {other.symbol} overlap in part, as "
            f"at {pd.Timestamp(start)} and {pd.Timestamp(between)}. Give stocks whose bars start together."
        )


def _days(stamps: Integers) -> Integers:
    """The date, unless the weekdays show that a time of day belongs to the date before or after.

    Midnight in Shanghai is 16:00 of the day before in UTC, and such bars run from Sunday to Thursday.
    """
    days, hours = stamps // DAY, stamps % DAY // HOUR
    usual_hour = np.bincount(hours).argmax()
    bars_by_weekday = np.bincount(_weekday(days[hours == usual_hour]), minlength=7)
    is_open = 4 * bars_by_weekday > bars_by_weekday.max()
    for hour in np.unique(hours[hours != usual_hour]):
        if max(hour, usual_hour) < EARLIEST_EVE:
            continue
        own = days[hours == hour]
        moved = own + np.sign(hour - usual_hour)
        if is_open[_weekday(moved)].sum() > is_open[_weekday(own)].sum():
            days[hours == hour] = moved
    return days


def _weeks_or_months(stamps: Integers, step: int) -> Integers:
    dates = pd.DatetimeIndex(stamps.view("M8[ns]"))
    if step == WEEK:
        unclear = dates.day_of_week == SUNDAY
        period = "week"
    else:
        unclear = dates.is_month_end & (stamps % DAY >= 12 * HOUR)
        period = "month"
    if unclear.any():
        raise CandlewickError(
            f"The series stamp their bars differently, and {dates[unclear][0]} may end one {period} or start "
            f"the next. Stamp all with the first day of their {period}."
        )
    return np.asarray(dates.to_period("W" if step == WEEK else "M").asi8)


def _weekday(days: Integers) -> Integers:
    return (days + 3) % 7
