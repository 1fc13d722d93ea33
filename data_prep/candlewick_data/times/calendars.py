"""The timestamps that follow a history: by its own weekly pattern, and by an exchange's calendar."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from candlewick_data.bars import Flags, Integers
from candlewick_data.errors import CandlewickError
from candlewick_data.times.exchanges import Exchange
from candlewick_data.times.frequency import DAY, HOUR, MINUTE, MONTH, SECOND, WEEK, infer_step
from candlewick_data.times.zones import UTC, convert, instants_of, wall_time, zone_of_sessions

THURSDAY, FRIDAY, SATURDAY = 3, 4, 5
LAST_DAY = np.datetime64("2262-01-01").astype(np.int64)  # nanoseconds overflow soon after
# Hours change, with summer time for one, so only the latest weeks tell the pattern.
INTRADAY_MEMORY, DAILY_MEMORY = 21 * DAY, 182 * DAY
MOST_BARS_READ = 20_000
_LATEST_STAMPS = 20  # that tell how a vendor stamps its bars


def future_timestamps(
    histories: Sequence[NDArray[np.datetime64]],
    horizon: int,
    exchange: str | None = None,
    zones: Sequence[str | None] | None = None,
) -> NDArray[np.datetime64]:
    """Returns the next timestamps [series, horizon], in the wall time and any zone of each history."""
    recent = [history[-MOST_BARS_READ:].astype("datetime64[ns]").tobytes() for history in histories]
    keys = list(zip(recent, zones or [None] * len(recent), strict=True))
    market = None if exchange is None else Exchange(exchange)
    futures = {
        (times, zone): _future(np.frombuffer(times, np.int64), zone, horizon, market)
        for times, zone in dict.fromkeys(keys)
    }
    return np.stack([futures[key] for key in keys]).view("datetime64[ns]")


def _future(time: Integers, zone: str | None, horizon: int, exchange: Exchange | None) -> Integers:
    instants = np.unique(instants_of(time, zone or UTC))
    step = infer_step(instants)
    if step is None:
        raise CandlewickError("One bar tells no frequency. Give more bars, or the future timestamps.")
    _check_reach(int(time[-1]) + horizon * step)
    if step > DAY:
        return _periods_after(np.unique(time), horizon, step)
    if step == DAY:
        return _days_after(time, zone, horizon, exchange)

    instants = _without_quote(instants, step)
    gaps = np.diff(instants)
    irregular = np.mean(gaps % step == 0) < 0.25  # such as volume bars, which go on at their median pace
    drifts_through_the_day = DAY % step and (gaps == step).all()
    if irregular or drifts_through_the_day or step < SECOND:
        step = int(np.median(gaps)) if irregular else step
        _check_reach(int(time[-1]) + horizon * step)
        return wall_time(instants[-1] + step * np.arange(1, horizon + 1), zone or UTC)
    return _sessions_after(_latest(instants, INTRADAY_MEMORY), zone, horizon, step, exchange)


def _sessions_after(
    instants: Integers, zone: str | None, horizon: int, step: int, exchange: Exchange | None
) -> Integers:
    """Sessions keep the hours of their exchange's clock. A market that never closes keeps those of UTC."""
    if exchange is None:
        never_closes = instants[-1] - instants[0] <= 1.02 * step * (len(instants) - 1)
        clock = UTC if never_closes or zone is None else zone
        if zone == UTC and not never_closes:
            clock = zone_of_sessions(instants)
        return convert(_by_pattern(wall_time(instants, clock), clock, horizon, step), clock, zone or UTC)

    time = wall_time(instants, zone or UTC)
    if zone is None and exchange.is_another_zones(time, step):
        raise CandlewickError(
            f"The history's hours are not those of {exchange.name}, and its timestamps give no zone. "
            "Say which zone they are in, as with read.timezone=UTC, or leave out the exchange."
        )
    local = wall_time(instants, exchange.zone)
    # A fixed offset may be the exchange's own, and some vendors write its wall time as if it were UTC.
    is_own_offset = zone != UTC and (local == time).all()
    is_false_utc = (
        zone == UTC and exchange.is_another_zones(local, step) and not exchange.is_another_zones(time, step)
    )
    if zone is None or is_own_offset or is_false_utc:
        zone = exchange.zone
        local = time
    return convert(_by_pattern(local, exchange.zone, horizon, step, exchange), exchange.zone, zone)


def _days_after(time: Integers, zone: str | None, horizon: int, exchange: Exchange | None) -> Integers:
    """Stamps at midnight are dates in any zone. Others mark a moment of the exchange's day."""
    days, clock = _days_and_clock(time)
    if not (zone and exchange and (clock or _summer_time(time % DAY, 0).any())):
        return _by_pattern(_latest(days * DAY + clock, DAILY_MEMORY), UTC, horizon, DAY, exchange)
    local = _days_after(convert(time, zone, exchange.zone), None, horizon, exchange)
    return convert(local, exchange.zone, zone)


def _by_pattern(
    known: Integers, zone: str, horizon: int, step: int, exchange: Exchange | None = None
) -> Integers:
    known = np.unique(known)
    times = _times_of_day(known, step)
    pattern = _weekly_pattern(known, times, step)
    weeks = horizon // int(pattern.sum()) + 2
    while True:
        _check_reach(int(known[-1]) + weeks * WEEK)
        days = known[-1] // DAY + np.arange(weeks * 7)
        future = (days[:, None] * DAY + times)[pattern[_weekday(days)]]
        future = future[future > known[-1]]
        if exchange:
            future = future[exchange.trades_at(future, known, step)]
        future = future[: horizon + DAY // step]
        future = future[wall_time(instants_of(future, zone), zone) == future]  # the clocks may skip an hour
        if len(future) >= horizon:
            return np.asarray(future[:horizon])
        weeks *= 2


def _periods_after(known: Integers, horizon: int, step: int) -> Integers:
    """Bars of several days. The last row may be a quote from within a period, or moved by a holiday."""
    days, clock = _days_and_clock(known)
    if step >= MONTH:
        return _months_after(days, horizon, round(step / MONTH)) * DAY + clock
    latest = days[-2:]
    if step % WEEK == 0:
        usual = np.bincount(_weekday(days)).argmax()
        weekdays = _weekday(latest)
        ends_the_week = (usual in (THURSDAY, FRIDAY)) & (weekdays < usual)
        latest = latest - (weekdays - usual) % 7 + 7 * ends_the_week
    last = latest[0] if (latest[-1] - latest[0]) * DAY < step else latest[-1]
    return np.asarray(last * DAY + clock + step * np.arange(1, horizon + 1))


def _months_after(days: Integers, horizon: int, months: int) -> Integers:
    """Days: the history's usual day of the month, or the last day if its bars come at the end."""
    day = int(np.median(pd.DatetimeIndex(days.view("M8[D]")).day))
    # Months that run from the middle of one to the next begin then, give or take a weekend.
    begins = day - 4 if 7 < day <= 25 else 0
    latest = (days[-2:] - begins).view("M8[D]").astype("M8[M]").view(np.int64)
    last = latest[0] if latest[-1] - latest[0] < months else latest[-1]
    month = last + months * np.arange(1, horizon + 1)
    first, next_first = (each.view("M8[M]").astype("M8[D]").view(np.int64) for each in (month, month + 1))
    return np.asarray(next_first - 1 if day > 28 else first + day - 1)


def _days_and_clock(known: Integers) -> tuple[Integers, int]:
    """The days of daily or longer bars, and the time of day that the next ones will have.

    In UTC, summer time moves stamps by an hour, which may be over midnight. Any other odd time is a quote's.
    """
    clocks = known % DAY
    seen, counts = np.unique(clocks[-_LATEST_STAMPS:], return_counts=True)
    clock = int(seen[counts.argmax()])
    if _summer_time(clocks[-1:], clock)[0]:
        clock = int(clocks[-1])
    return np.where(_summer_time(clocks, clock), known - clock + 2 * HOUR, known) // DAY, clock


def _summer_time(clocks: Integers, clock: int) -> Flags:
    return np.isin((clocks - clock) % DAY, (HOUR, DAY - HOUR))


def _without_quote(known: Integers, step: int) -> Integers:
    """Bars on whole minutes may end with a quote that has the time of the last trade. It gets its bar's."""
    earlier = known[-_LATEST_STAMPS:-1]
    last = known[-1]
    if step < MINUTE or len(earlier) < 2 or (earlier % MINUTE).any() or not last % MINUTE:
        return known
    return np.unique(np.append(known[:-1], last - (last - earlier[-1]) % step))


def _latest(known: Integers, memory: int) -> Integers:
    """The bars of the last stretch of trading that is this long. A halt takes none of it."""
    gaps = np.diff(known, append=known[-1])
    ago = np.where(gaps > WEEK, 0, gaps)[::-1].cumsum()[::-1]
    return known[ago <= memory]


def _times_of_day(known: Integers, step: int) -> Integers:
    """Those seen, and those that a history of under a day has not reached yet."""
    if step == DAY:
        return known[-1:] % DAY
    unreached = np.arange(known[-1] + step, known[0] + DAY, step)
    return np.unique(np.concatenate([known, unreached]) % DAY)


def _weekly_pattern(known: Integers, times: Integers, step: int) -> Flags:
    """[weekday, time of day]: whether there was a bar at least half as often as at the most regular time."""
    days = np.arange(known[0] // DAY, known[-1] // DAY + 1)
    slots = days[:, None] * DAY + times
    bars = np.isin(slots, known)
    chances = (slots >= known[0]) & (slots <= known[-1])
    for halt in np.flatnonzero(np.diff(known) > WEEK):
        chances &= (slots <= known[halt]) | (slots >= known[halt + 1])
    on_weekday = (_weekday(days) == np.arange(7)[:, None]).astype(float)
    seen = on_weekday @ bars
    possible = on_weekday @ chances

    # A weekday with little evidence is taken to be like the days that traded.
    trading = bars.any(axis=1)
    usual = 2 * bars[trading].sum(axis=0) >= chances[trading].sum(axis=0)
    round_the_clock = step < DAY and usual.sum() * step >= DAY
    weekend = (np.arange(7) >= SATURDAY)[:, None]
    guess = usual & (~weekend | round_the_clock)
    # One empty working day is a holiday, and two are a habit.
    weight = np.where(seen.any(axis=1, keepdims=True) | weekend, 0.5, 1.5)
    rates = (seen + weight * guess) / (possible + weight)
    return np.asarray(2 * rates >= rates.max())


def _weekday(days: Integers) -> Integers:
    return (days + 3) % 7


def _check_reach(nanoseconds: int) -> None:
    if nanoseconds // DAY >= LAST_DAY:
        raise CandlewickError("The horizon reaches past the year 2261. Shorten it.")
