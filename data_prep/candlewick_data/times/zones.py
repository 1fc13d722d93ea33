"""Time zones: from wall time to instants and back, and the one zone that a series is kept in."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, Self
from zoneinfo import available_timezones

import numpy as np
lazy import pandas as pd

from candlewick_data.bars import Bars, Integers
from candlewick_data.times.frequency import DAY, HOUR, MINUTE, WEEK, infer_step

UTC = "UTC"
NOTE = "candlewick.timezone"  # the key of `DataFrame.attrs` under which `read_candles` notes zones
NotedZones = str | Mapping[str, str | None] | None  # of all series, or by symbol
# Markets that change their clocks. Many zones share offsets, so these are tried first.
_MARKET_ZONES = (
    *("America/New_York", "America/Chicago", "America/Denver", "America/Los_Angeles", "America/Sao_Paulo"),
    *("Europe/London", "Europe/Berlin", "Europe/Athens", "Australia/Sydney", "Pacific/Auckland"),
)
# CST, IST and BST are left out, as each stands for several zones.
_ABBREVIATIONS = {
    "America/New_York": ("ET", "EST", "EDT"),
    "America/Chicago": ("CT", "CDT"),
    "America/Los_Angeles": ("PT", "PST", "PDT"),
    "Europe/Berlin": ("CET", "CEST"),
    "Europe/Athens": ("EET", "EEST"),
    "Asia/Tokyo": ("JST",),
    "Asia/Seoul": ("KST",),
    "Asia/Hong_Kong": ("HKT",),
    "Australia/Sydney": ("AEST", "AEDT"),
}


class ZonesBySymbol(dict[str, str | None]):
    """The zone of each series in a DataFrame."""

    def __deepcopy__(self, memo: Any) -> Self:
        """pandas copies a frame's `attrs` at every step, which is slow for thousands of symbols."""
        return self


def zone_note(symbols: Iterable[str], zones: Sequence[str | None]) -> NotedZones:
    """Returns what a DataFrame notes under `NOTE`: the zone that all series share, or else each one's."""
    return zones[0] if len(set(zones)) == 1 else ZonesBySymbol(zip(symbols, zones, strict=True))


def noted_zone(noted: NotedZones, symbol: str | None) -> str | None:
    """Returns the zone that a DataFrame's note gives a symbol."""
    return noted.get(symbol or "") if isinstance(noted, Mapping) else noted


@cache
def zone_names() -> frozenset[str]:
    """Returns the names of all time zones."""
    return frozenset(available_timezones())


def zone_called(name: str) -> str | None:
    """Returns the zone that a vendor means by a name such as US/Eastern or EST, if it is clear."""
    for zone, abbreviations in _ABBREVIATIONS.items():
        if name.upper() in abbreviations:
            return zone
    return name if name == UTC or ("/" in name and name in zone_names()) else None


def zones_of_tables(reply: Any, tables: int) -> list[str | None]:
    """Returns the zone of each table in a JSON document, if it names one for all or one for each."""
    named = _zones_named_in(reply)
    if len(named) == tables:
        return [*named]
    return [named[0] if len(set(named)) == 1 else None] * tables


def wall_time(instants: Integers, zone: str) -> Integers:
    """Returns what the clocks of a zone showed at these instants."""
    if zone == UTC:
        return instants
    # pandas follows summer time rules that Arrow's time zone reader stops at.
    return pd.DatetimeIndex(instants.view("M8[ns]"), tz=UTC).tz_convert(zone).tz_localize(None).asi8


def instants_of(time: Integers, zone: str) -> Integers:
    """Returns the instants of wall times that are in their true order.

    A repeated hour's second pass starts where the times step back. If there is only one pass, it is the one
    that spaces the bars more evenly. A time that the clocks skipped becomes the first instant after it.
    """
    if zone == UTC:
        return time

    def localise(time: Integers, second_pass: bool) -> Integers:
        summer = np.full(len(time), not second_pass)
        index = pd.DatetimeIndex(time.view("M8[ns]"))
        return index.tz_localize(zone, ambiguous=summer, nonexistent="shift_forward").asi8

    instants = localise(time, second_pass=False)
    # A repeated hour comes just before a change of offset, or at the very end.
    suspects = np.flatnonzero(np.diff(instants - time, append=DAY))
    if (localise(time[suspects], second_pass=True) == instants[suspects]).all():
        return instants
    instants = instants.copy()
    later = localise(time, second_pass=True)
    step = infer_step(time) or 0
    repeated = np.flatnonzero(later != instants)
    for rows in np.split(repeated, np.flatnonzero(np.abs(np.diff(time[repeated])) >= HOUR) + 1):
        steps_back = np.flatnonzero(np.diff(time[rows]) <= 0)
        around = slice(max(rows[0] - 1, 0), rows[-1] + 2)
        as_first, as_second = (np.abs(np.diff(each[around]) - step).sum() for each in (instants, later))
        if len(steps_back) or as_second < as_first:
            second = rows[steps_back[0] + 1 :] if len(steps_back) else rows
            instants[second] = later[second]
    return instants


def zone_that_repeats(time: Integers) -> str | None:
    """Returns a market's zone in which the clocks showed one of these wall times twice."""
    twice = np.repeat(np.unique(time), 2)
    return next((zone for zone in _MARKET_ZONES if np.diff(instants_of(twice, zone))[::2].any()), None)


def zone_of_sessions(instants: Integers) -> str:
    """Returns a market's zone whose summer time explains a shift in the hours of these bars, or else UTC."""

    def times_of_week(zone: str) -> float:
        return len(np.unique(wall_time(instants, zone) % WEEK)) * (0.95 if zone == UTC else 1)

    return min((UTC, *_MARKET_ZONES), key=times_of_week)


def convert(time: Integers, source: str, target: str) -> Integers:
    """Converts wall times that are in their true order from one zone to another."""
    return time if source == target else wall_time(instants_of(time, source), target)


def in_zone(bars: Bars, zone: str, step: int | None) -> Bars:
    """Returns bars with their wall time in a zone. Naive ones are taken to be in it, and dates are kept."""
    if bars.zone == zone:
        return bars
    if bars.utc is None:
        return _localised(bars, zone)
    if zone == UTC and bars.utc is bars.time:
        return replace(bars, zone=zone)
    time = wall_time(bars.utc, zone)
    if step and step >= DAY and _moves_dates(bars, time):
        return _localised(bars, zone)
    return replace(bars, time=time, zone=zone)


def in_one_zone(parts: Sequence[Bars], step: int, timezone: str | None) -> list[Bars]:
    """Returns the parts of a series in `timezone`, or else in their own zone, or in UTC if they differ."""
    zoned = [part for part in parts if part.utc is not None and len(part)]
    if not zoned:
        return list(parts)
    zone = timezone or _own_zone(zoned)
    if zone is None and step >= DAY:
        return [Bars(part.time, part.values) for part in parts]
    return [in_zone(part, zone or UTC, step) for part in parts]


def _localised(bars: Bars, zone: str) -> Bars:
    """Bars at a time that the zone's clocks skipped cannot be in that zone, and stay naive."""
    instants = instants_of(bars.time, zone)
    if zone != UTC and (wall_time(instants, zone) != bars.time).any():
        return Bars(bars.time, bars.values)
    return Bars(bars.time, bars.values, instants, zone)


def _moves_dates(bars: Bars, converted: Integers) -> bool:
    """Whether the stamps tell the dates of daily bars, and the converted ones would tell others.

    A local stamp tells the date. One in UTC does so only at midnight, and is otherwise a session's open
    or close. Stamps that convert to midnight were dates in the new zone all along.
    """

    def at_midnight(time: Integers) -> bool:
        return bool(np.count_nonzero(time % DAY) <= max(len(time) // 10, len(time) > 2))  # but for a quote

    moved = converted // DAY != bars.time // DAY
    if at_midnight(converted) or not moved.any():
        return False
    return bool((bars.time != bars.instants).any()) or at_midnight(bars.time)


def _own_zone(parts: Sequence[Bars]) -> str | None:
    named = [part.zone for part in parts if part.zone not in (None, UTC)]
    if named:
        return named[-1]
    if all(part.zone == UTC for part in parts):
        return UTC
    time = np.concatenate([part.time for part in parts])
    return _zone_with_offsets(time, np.concatenate([part.instants for part in parts]))


def _zone_with_offsets(time: Integers, instants: Integers) -> str | None:
    """A fixed offset, or a zone whose clocks showed these times at these instants."""
    offsets = time - instants
    if (offsets == offsets[0]).all():
        hours, minutes = divmod(abs(int(offsets[0])) // MINUTE, 60)
        return f"UTC{'-' if offsets[0] < 0 else '+'}{hours:02}:{minutes:02}" if offsets[0] else UTC

    def fits(zone: str, stride: int) -> bool:
        return bool((wall_time(instants[::stride], zone) == time[::stride]).all())

    def first_that_fits(zones: Sequence[str]) -> str | None:
        return next((zone for zone in zones if fits(zone, len(time) // 100 + 1) and fits(zone, 1)), None)

    return first_that_fits(_MARKET_ZONES) or first_that_fits(sorted(filter(zone_called, zone_names())))


def _zones_named_in(reply: Any) -> list[str]:
    """The zones that a JSON document names under keys such as `exchangeTimezoneName`, in its order."""
    if isinstance(reply, list):
        # A list of plain records is a table, whose first row speaks for all.
        first = reply[0].values() if reply and isinstance(reply[0], dict) else ()
        items = reply if any(isinstance(value, dict | list) for value in first) else reply[:1]
        return [zone for item in items for zone in _zones_named_in(item)]
    if not isinstance(reply, dict):
        return []
    zones = []
    for key, value in reply.items():
        if isinstance(value, dict | list):
            zones += _zones_named_in(value)
        elif isinstance(value, str) and "/" in value and ("zone" in key.lower() or key.lower() == "tz"):
            zones += filter(None, [zone_called(value)])
    return zones
