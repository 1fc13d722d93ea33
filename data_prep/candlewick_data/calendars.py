"""The timestamps that follow a history: by its own weekly pattern, and by an exchange's calendar."""

import difflib
import logging
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from candlewick_data.bars import Flags, Integers
from candlewick_data.errors import CandlewickError
from candlewick_data.frequency import DAY, MONTH, SECOND, WEEK, infer_step

log = logging.getLogger(__name__)

SATURDAY = 5
LAST_DAY = np.datetime64("2262-01-01").astype(np.int64)  # nanoseconds overflow soon after
# Hours change, with summer time for one, so only the latest weeks tell the pattern.
INTRADAY_MEMORY, DAILY_MEMORY = 21 * DAY, 182 * DAY
MOST_BARS_READ = 20_000
ALIASES = {"US": "XNYS", "SZSE": "XSHG", "TSE": "XTKS", "XETRA": "XETR", "KRX": "XKRX", "NSE": "XBOM"}


def future_timestamps(
    histories: Sequence[NDArray[np.datetime64]], horizon: int, exchange: str | None = None
) -> NDArray[np.datetime64]:
    """[series, horizon], after histories of rising naive timestamps. An exchange needs its own wall time."""
    recent = [history[-MOST_BARS_READ:].astype("datetime64[ns]").tobytes() for history in histories]
    distinct = {key: np.unique(np.frombuffer(key, np.int64)) for key in dict.fromkeys(recent)}
    market = None if exchange is None else _Exchange(exchange)
    futures = {key: _future(known, horizon, market) for key, known in distinct.items()}
    return np.stack([futures[key] for key in recent]).view("datetime64[ns]")


def _future(known: Integers, horizon: int, exchange: "_Exchange | None") -> Integers:
    step = infer_step(known)
    if step is None:
        raise CandlewickError("One bar tells no frequency. Give more bars, or the future timestamps.")
    gaps = np.diff(known)
    irregular = step < DAY and np.mean(gaps % step == 0) < 0.25
    if irregular:  # such as volume bars, which go on at their median pace
        step = int(np.median(gaps))
    _check_reach(int(known[-1]) + horizon * step)
    if step >= MONTH:
        return _months_after(known, horizon, round(step / MONTH))
    drifts_through_the_day = DAY % step and (gaps == step).all()
    if irregular or drifts_through_the_day or not SECOND <= step <= DAY:
        return _steps_after(known, horizon, step)

    known = known[known >= known[-1] - (DAILY_MEMORY if step == DAY else INTRADAY_MEMORY)]
    times = _times_of_day(known, step)
    pattern = _weekly_pattern(known, times, step)
    if not pattern.any():
        return _steps_after(known, horizon, step)
    weeks = horizon // int(pattern.sum()) + 2
    while True:
        _check_reach(int(known[-1]) + weeks * WEEK)
        days = known[-1] // DAY + np.arange(weeks * 7)
        future = (days[:, None] * DAY + times)[pattern[_weekday(days)]]
        future = future[future > known[-1]]
        if exchange:
            future = future[exchange.trades_at(future, known, step)]
        if len(future) >= horizon:
            return np.asarray(future[:horizon])
        weeks *= 2


def _steps_after(known: Integers, horizon: int, step: int) -> Integers:
    last = int(known[-1])
    if step % WEEK == 0:  # a holiday may have moved the last bar off its weekday
        usual = np.bincount(_weekday(known // DAY)).argmax()
        offset = int(usual - _weekday(known[-1:] // DAY)[0])
        last += ((offset + 3) % 7 - 3) * DAY
    return last + step * np.arange(1, horizon + 1)


def _months_after(known: Integers, horizon: int, months: int) -> Integers:
    """On the history's usual day of the month, or on the last day if its bars come at the end."""
    dates = pd.DatetimeIndex(known.view("datetime64[ns]"))
    day = int(np.median(dates.day))
    month = dates.to_numpy("datetime64[M]")[-1] + np.timedelta64(months, "M") * np.arange(1, horizon + 1)
    first, next_first = (
        each.astype("M8[D]").view(np.int64) for each in (month, month + np.timedelta64(1, "M"))
    )
    days = next_first - 1 if day > 28 else first + day - 1
    return np.asarray(days * DAY + known[-1] % DAY)


def _times_of_day(known: Integers, step: int) -> Integers:
    """Those seen, and those that a history of under a day has not reached yet."""
    if step == DAY:
        return known[-1:] % DAY
    unreached = np.arange(known[-1] + step, known[0] + DAY, step)
    return np.unique(np.concatenate([known, unreached]) % DAY)


def _weekly_pattern(known: Integers, times: Integers, step: int) -> Flags:
    """[weekday, time of day]: whether there was a bar in at least half of the weeks."""
    if step == DAY:
        known = known // DAY * DAY + times[0]
    days = np.arange(known[0] // DAY, known[-1] // DAY + 1)
    slots = days[:, None] * DAY + times
    bars, chances = np.isin(slots, known), (slots >= known[0]) & (slots <= known[-1])
    on_weekday = (_weekday(days) == np.arange(7)[:, None]).astype(float)
    seen, possible = on_weekday @ bars, on_weekday @ chances

    # A weekday with little evidence is taken to be like the days that traded.
    trading = bars.any(axis=1)
    usual = 2 * bars[trading].sum(axis=0) >= chances[trading].sum(axis=0)
    round_the_clock = step < DAY and usual.sum() * step >= DAY
    weekend = (np.arange(7) >= SATURDAY)[:, None]
    guess = usual & (~weekend | round_the_clock)
    # One empty working day is a holiday, and two are a habit.
    weight = np.where(seen.any(axis=1, keepdims=True) | weekend, 0.5, 1.5)
    return np.asarray(2 * (seen + weight * guess) >= possible + weight)


def _weekday(days: Integers) -> Integers:
    return (days + 3) % 7


def _check_reach(nanoseconds: int) -> None:
    if nanoseconds // DAY >= LAST_DAY:
        raise CandlewickError("The horizon reaches past the year 2261. Shorten it.")


class _Exchange:
    """Holidays, early closes and breaks, from exchange-calendars."""

    def __init__(self, name: str) -> None:
        import exchange_calendars  # slow to import

        names = {known.upper(): known for known in exchange_calendars.get_calendar_names()} | ALIASES
        if name.upper() not in names:
            nearest = difflib.get_close_matches(name.upper(), names, n=1, cutoff=0.7)
            hint = f"Did you mean '{nearest[0]}'?" if nearest else "Use a name such as NYSE or XSHG."
            raise CandlewickError(
                f"No calendar for the exchange '{name}'. {hint} "
                "Without an exchange, timestamps follow the history's own pattern."
            )
        self.name = names[name.upper()]
        self._kind = type(exchange_calendars.get_calendar(self.name))
        self._warned = False

    def trades_at(self, future: Integers, known: Integers, step: int) -> Flags:
        """Whether each future bar takes place. Bars past the calendar's last year are taken to."""
        first, last = (pd.Timestamp(int(time)) for time in (known[0] - 14 * DAY, future[-1] + 14 * DAY))
        start = max(pd.Timestamp(first.year, 1, 1), self._kind.bound_min() or pd.Timestamp.min)
        end = min(pd.Timestamp(last.year, 12, 31), self._kind.bound_max() or pd.Timestamp.max)
        uncovered = (future < start.value) | (future >= end.value + DAY)
        if uncovered.any() and not self._warned:
            self._warned = True
            log.warning(f"The {self.name} calendar lacks some future dates, which may include holidays.")
        if uncovered.all():
            return uncovered
        sessions, edges = _schedule(self.name, start, end)
        on_session = np.isin(future // DAY, sessions)
        if step == DAY:
            return np.asarray(uncovered | on_session)

        # Vendors stamp a bar at its start or at its end: take the reading that explains more bars.
        lag = max((0, step), key=lambda lag: _overlaps(edges, known - lag, step).sum())
        after_hours = known[~_overlaps(edges, known - lag, step)]
        extended = on_session & np.isin(future % DAY, after_hours % DAY)
        return np.asarray(uncovered | extended | _overlaps(edges, future - lag, step))


@lru_cache(maxsize=64)
def _schedule(name: str, start: pd.Timestamp, end: pd.Timestamp) -> tuple[Integers, Integers]:
    """The days of the sessions, and the wall times at which trading starts and stops, in turn."""
    import exchange_calendars

    calendar = exchange_calendars.get_calendar(name, start=start, end=end)
    moments = calendar.schedule[["open", "break_start", "break_end", "close"]].stack().dropna()
    edges = moments.dt.tz_convert(calendar.tz).dt.tz_localize(None).to_numpy("datetime64[ns]")
    return calendar.sessions.to_numpy("datetime64[D]").view(np.int64), edges.view(np.int64)


def _overlaps(edges: Integers, starts: Integers, step: int) -> Flags:
    before, after = np.searchsorted(edges, starts, "right"), np.searchsorted(edges, starts + step, "left")
    return np.asarray((before % 2 == 1) | (after > before))
