"""Dates in text, whether a file holds them or a user types them. Arrow and pandas do the parsing."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy import pandas as pd

from candlewick_data.bars import Integers
from candlewick_data.errors import CandlewickError
from candlewick_data.tables import table
from candlewick_data.times.frequency import DAY, HOUR, SECOND
from candlewick_data.times.zones import zone_called

MISSING = np.iinfo(np.int64).min
DAY_AND_CLOCK = r"^(?P<day>.*?)(?:[T\s,_;]+(?P<clock>\d\d?:\d\d.*|\d{6}(?:Z|\d{3})?))?$"
# Formats of plain days, in which a month's name has become m and its number.
_CLEAR = ("%Y-%m-%d", "%d-m%m-%Y", "m%m-%d-%Y", "%Y-m%m-%d", "%d-m%m-%y", "m%m-%d-%y")
_MONTHS = ("%Y-%m", "%m-%Y", "m%m-%Y", "%Y-m%m")
_BY_ORDER = {"dmy": ("%d-%m-%Y", "%d-%m-%y"), "mdy": ("%m-%d-%Y", "%m-%d-%y"), "ymd": ("%y-%m-%d",)}
_WEEKDAY_OR_ORDINAL = r"\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b"
_CLOCK = re.compile(
    r"(\d\d?:\d\d|\d\d?:\d\d:\d\d(?:[.,]\d+)?|\d\d|\d{4}|\d{6}(?:[.,]?\d+)?)"
    r"\s*(?:([AP])\.?M\b\.?)?\s*(Z|UTC|GMT|[A-Z]{1,3}T|\w+(?:/\w+)+)?\s*([-+][\d:]+)?",
    re.IGNORECASE,
)
_LONGEST_WEEKEND = 10 * DAY
_EARLIEST, _YEAR_2050, _LATEST = np.array(["1678", "2050", "2262"], "M8[s]").view(np.int64)


class Moment(NamedTuple):
    """A time as it was written, with any offset or zone."""

    time: int  # as written
    offset: int  # from UTC, or MISSING
    zone: str | None = None  # if only its name is given

    @classmethod
    def of(cls, stamp: pd.Timestamp) -> Self:
        """Returns the moment of a pandas timestamp."""
        time = stamp.tz_localize(None).as_unit("ns").value
        return cls(time, time - stamp.value if stamp.tzinfo else MISSING)


def parse_moment(text: str) -> Moment:
    """Parses a date that a user typed, with any time and offset. Raises ValueError if it is unclear."""
    text = text.strip()
    if re.match(r"\d{4}", text):
        with suppress(ValueError):
            return Moment.of(pd.to_datetime(text, format="ISO8601"))
    parts = re.match(DAY_AND_CLOCK, text)
    day, clock = parts.groups("") if parts else ("", "")
    readings = {int(days[0]) for days in parse_days([day], list(_BY_ORDER)).values()} - {MISSING}
    if not readings or not (moment := parse_clock(clock)):
        raise ValueError(f"'{text}' is not a date")
    if len(readings) > 1:
        raise ValueError(f"'{text}' could have the day or the month first")
    return moment._replace(time=readings.pop() + moment.time)


def parse_date(text: str, setting: str) -> int:
    """Returns the nanoseconds of a boundary such as `since`, which is in each series' own wall time."""
    try:
        moment = parse_moment(str(text))  # from Python it may be a Timestamp or a date
        if moment.offset != MISSING or moment.zone:
            raise ValueError(f"'{text}' has a zone, but a boundary is in each series' own wall time")
    except ValueError as error:
        raise CandlewickError(
            f"Cannot read the date in {setting}: {error}. Write it like 2024-06-01 or 2024-06-01T12:00."
        ) from error
    return moment.time


def parse_days(spellings: Sequence[str], orders: Sequence[str]) -> dict[str, Integers]:
    """Returns the midnights under each order, such as dmy, with MISSING where it gives no real date."""
    plain = pa.array(map(_plain, spellings), pa.string())
    clear = _filled(np.full(len(plain), MISSING), plain, _CLEAR + _MONTHS)
    return {order: _filled(clear.copy(), plain, _BY_ORDER[order]) for order in orders}


def regular_order(readings: dict[str, Integers], intraday: bool, example: str) -> str:
    """Returns the order of day, month and year that spaces the bars regularly, among those given."""

    def is_regular(days: Integers) -> bool:
        gaps = np.diff(np.unique(days))
        return len(gaps) > 0 and bool(gaps.max() <= (_LONGEST_WEEKEND if intraday else 7 * gaps.min()))

    regular = [order for order, days in readings.items() if is_regular(days)]
    # Halts make any reading irregular, but to take days for years also spreads the bars over decades.
    if "ymd" in readings and not regular:
        spans = {order: np.ptp(days) for order, days in readings.items()}
        regular = ["ymd"] if 4 * spans.pop("ymd") < min(spans.values(), default=np.inf) else []
    candidates = regular or [order for order in readings if order != "ymd"]
    if any((readings[order] != readings[candidates[0]]).any() for order in candidates):
        raise CandlewickError(
            f"dates such as '{example}' could have the day or the month first. "
            "Say which with read.day_first=true or read.day_first=false."
        )
    return candidates[0]


@lru_cache(maxsize=1 << 17)
def parse_clock(text: str) -> Moment | None:
    """Returns a time of day, counted from midnight, or None if the text is not one."""
    if not (match := _CLOCK.fullmatch(text or "00")):
        return None
    digits, half, zone, offset = match.groups("")
    if zone.upper() in ("Z", "UTC", "GMT"):  # pandas would take UTC+9 to be west of Greenwich
        zone = ""
        offset = offset or "Z"
    ends_the_day = bool(re.fullmatch("24[:0.]*", digits))
    digits = "00" if ends_the_day else re.sub(r"^(\d{6})[.,]?(?=\d)", r"\1.", digits)
    try:
        moment = Moment.of(pd.Timestamp(f"1970-01-01T{digits}{offset}"))
    except ValueError:
        return None
    time = moment.time % (12 * HOUR) + 12 * HOUR * (half.upper() == "P") if half else moment.time
    return Moment(time + DAY * ends_the_day, moment.offset, zone_called(zone))


def integers(values: pa.Array | pa.ChunkedArray) -> Integers:
    """Returns an Arrow column as whole numbers, with MISSING for null."""
    numbers = values.cast(pa.int64())
    return np.asarray((numbers.fill_null(MISSING) if numbers.null_count else numbers).to_numpy())


@lru_cache(maxsize=1 << 16)
def _plain(day: str) -> str:
    """Numbers with dashes between them: 'Fri, 1 März 2024' becomes '01-m03-2024'."""
    unaccented = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", day.lower()))
    spaced = re.sub(r"\b(\d{4})(\d\d)(\d\d)\b", r"\1 \2 \3", re.sub(_WEEKDAY_OR_ORDINAL, "", unaccented))
    words = re.findall(r"\d+|[a-z]+", spaced)
    return "-".join(word.zfill(2) if word.isdigit() else _month(word) for word in words)


@lru_cache(maxsize=1024)
def _month(word: str) -> str:
    months = table("vendors")["months"]
    return next((f"m{month:02}" for month, names in months.items() if word.startswith(tuple(names))), word)


def _filled(days: Integers, plain: pa.Array, formats: Sequence[str]) -> Integers:
    """Fills in each missing day by the first format that fits it."""
    for form in formats:
        rows = np.flatnonzero(days == MISSING)
        if not len(rows):
            break
        text = plain.take(rows)
        dates = pc.strptime(text, form, "s", error_is_null=True)
        if dates.null_count == len(dates):
            continue
        seconds = integers(dates)
        fits = (seconds >= _EARLIEST) & (seconds < _LATEST)
        # Some versions of Arrow take 30 February for a day in March.
        early = np.flatnonzero(fits & (integers(pc.day(dates)) <= 3))
        fits[early] = integers(pc.equal(pc.strftime(dates.take(early), form), text.take(early)))
        a_century_late = ("%y" in form) & (seconds[fits] >= _YEAR_2050)
        days[rows[fits]] = seconds[fits] * SECOND - 36_525 * DAY * a_century_late
    return days
