"""Holidays, early closes and breaks, from exchange-calendars. All times are the exchange's wall time."""

import difflib
import logging
from functools import lru_cache

import numpy as np
import pandas as pd
lazy import exchange_calendars

from candlewick_data.bars import Flags, Integers
from candlewick_data.errors import CandlewickError
from candlewick_data.times.frequency import DAY, HOUR, MINUTE

log = logging.getLogger(__name__)

ALIASES = {"US": "XNYS", "SZSE": "XSHG", "TSE": "XTKS", "XETRA": "XETR", "KRX": "XKRX", "NSE": "XBOM"}
_BARS_COMPARED = 300
_MOST_BARS = 0.85  # the share of a history that lies in the sessions if it is in the exchange's time


class Exchange:
    """The trading calendar of one exchange."""

    def __init__(self, name: str) -> None:
        names = {known.upper(): known for known in exchange_calendars.get_calendar_names()} | ALIASES
        if name.upper() not in names:
            nearest = difflib.get_close_matches(name.upper(), names, n=1, cutoff=0.7)
            hint = f"Did you mean '{nearest[0]}'?" if nearest else "Use a name such as NYSE or XSHG."
            raise CandlewickError(
                f"No calendar for the exchange '{name}'. {hint} "
                "Without an exchange, timestamps follow the history's own pattern."
            )
        self.name = names[name.upper()]
        calendar = exchange_calendars.get_calendar(self.name)
        self.zone = str(calendar.tz)
        self._kind = type(calendar)
        self._warned = False

    def trades_at(self, future: Integers, known: Integers, step: int) -> Flags:
        """Returns whether each future bar takes place. Bars past the calendar's last year are taken to."""
        start, end = self._years(known[0], future[-1])
        uncovered = (future < start.value) | (future >= end.value + DAY)
        if uncovered.any() and not self._warned:
            self._warned = True
            log.warning(f"The {self.name} calendar lacks some future dates, which may include holidays.")
        if uncovered.all():
            return uncovered
        sessions, edges = _schedule(self.name, start, end)
        if step == DAY:
            return np.asarray(
                uncovered | np.isin(future // DAY + _days_to_session(known, sessions), sessions)
            )

        # Vendors stamp a bar at its start or at its end: take the reading that explains more bars.
        lag = max((0, step), key=lambda lag: _overlaps(edges, known - lag, step).sum())
        after_hours = known[~_overlaps(edges, known - lag, step)]
        extended = np.isin(future // DAY, sessions) & np.isin(future % DAY, after_hours % DAY)
        return np.asarray(uncovered | extended | _overlaps(edges, future - lag, step))

    def is_another_zones(self, known: Integers, step: int) -> bool:
        """Returns whether intraday bars miss the sessions, but would lie in them on another clock."""
        start, end = self._years(known[0], known[-1])
        if start >= end or known[-1] - known[0] < DAY:
            return False
        edges = _schedule(self.name, start, end)[1]
        sample = known[np.linspace(0, len(known) - 1, _BARS_COMPARED).astype(int)]

        def share(shift: int) -> float:
            return max(float(_overlaps(edges, sample + shift - lag, step).mean()) for lag in (0, step))

        needed = max(share(0) + 0.1, _MOST_BARS)
        return needed <= 1 and any(share(shift) >= needed for shift in range(-DAY, DAY, 30 * MINUTE))

    def _years(self, first: int, last: int) -> tuple[pd.Timestamp, pd.Timestamp]:
        """The whole years around two times, as far as the calendar reaches."""
        start = pd.Timestamp(pd.Timestamp(int(first) - 14 * DAY).year, 1, 1)
        end = pd.Timestamp(pd.Timestamp(int(last) + 14 * DAY).year, 12, 31)
        return max(start, self._kind.bound_min() or start), min(end, self._kind.bound_max() or end)


@lru_cache(maxsize=64)
def _schedule(name: str, start: pd.Timestamp, end: pd.Timestamp) -> tuple[Integers, Integers]:
    """The days of the sessions, and the wall times at which trading starts and stops, in turn."""
    calendar = exchange_calendars.get_calendar(name, start=start, end=end)
    moments = calendar.schedule[["open", "break_start", "break_end", "close"]].stack().dropna()
    edges = moments.dt.tz_convert(calendar.tz).dt.tz_localize(None).to_numpy("datetime64[ns]")
    return calendar.sessions.to_numpy("datetime64[D]").view(np.int64), edges.view(np.int64)


def _days_to_session(known: Integers, sessions: Integers) -> int:
    """A daily bar may be stamped on the eve of its session, or on the morning after. Midnight is a date."""
    clock = known[-1] % DAY
    if not clock:
        return 0
    shift = 1 if clock >= 12 * HOUR else -1
    as_stamped, shifted = (np.isin(known // DAY + days, sessions).mean() for days in (0, shift))
    return shift if shifted > as_stamped + 0.1 else 0


def _overlaps(edges: Integers, starts: Integers, step: int) -> Flags:
    before = np.searchsorted(edges, starts, "right")
    after = np.searchsorted(edges, starts + step, "left")
    return np.asarray((before % 2 == 1) | (after > before))
