"""The one timestamp parser: epochs, ISO 8601, and dates as people and spreadsheets spell them."""

import re
import unicodedata
from contextlib import suppress
from datetime import date
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from candlewick_data.bars import Integers
from candlewick_data.errors import CandlewickError
from candlewick_data.frequency import DAY, HOUR, MINUTE, SECOND
from candlewick_data.read.config import ReadConfig
from candlewick_data.read.raw import BadCellError, is_text, trimmed
from candlewick_data.tables import table

MISSING = np.iinfo(np.int64).min
_NANOSECONDS = pa.timestamp("ns")
_DAY_AND_CLOCK = r"^(?P<day>.*?)(?:[T\s,_;]+(?P<clock>\d\d?:\d\d.*|\d{6}Z?))?$"
_CLOCK = re.compile(
    r"(\d\d?):?(\d\d)(?::?(\d\d)(?:[.,](\d{1,9}))?)?\s*(?:([AP])\.?M\.?)?"
    r"\s*(Z|UTC|GMT|[A-Z]{1,3}T|[A-Z]+(?:/[A-Z_]+)+)?\s*(?:([-+])(\d\d?):?(\d\d)?)?",
    re.IGNORECASE,
)
_WEEKDAY = r"\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b"
_UNIX_DAY = date(1970, 1, 1).toordinal()
_SPREADSHEET_UNIX_DAY = 25569
_LONGEST_WEEKEND = 10 * DAY


class TimestampParser:
    """Parses the timestamps of one file into naive nanoseconds, with MISSING where there is none."""

    def __init__(self, config: ReadConfig) -> None:
        self.timezone, self.zone = config.timezone, "as written"
        self._orders = {True: ["dmy"], False: ["mdy"], None: ["dmy", "mdy", "ymd"]}[config.day_first]

    def __call__(self, cells: pa.ChunkedArray, clocks: pa.ChunkedArray | None = None) -> Integers:
        time = self._parse(cells)
        if clocks is None or (time[time != MISSING] % DAY).any():
            return time
        if len(clocks) and re.match(r"\d{9}|\d{4}-\d\d-\d\d", str(clocks[0])):  # it has the date too
            return self._parse(clocks)
        if pa.types.is_integer(clocks.type):
            clocks = pc.utf8_lpad(clocks.cast(pa.string()), 6 if pc.max(clocks).as_py() > 2400 else 4, "0")
        return self._at_clocks(time, trimmed(clocks))

    def _parse(self, cells: pa.ChunkedArray) -> Integers:
        if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
            zone = getattr(cells.type, "tz", None)
            try:
                time = _integers(cells.cast(pa.timestamp("ns", zone)))
            except pa.ArrowInvalid as error:
                raise CandlewickError("a date lies outside the years 1678 to 2261.") from error
            return self._wall_time(time, zone) if zone else time
        if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
            return self._from_numbers(cells)
        if is_text(cells) and len(cells) and re.match(r"\d{4}-[^Z+]{5,15}$", cells[0].as_py() or ""):
            with suppress(pa.ArrowInvalid):
                return _integers(cells.cast(_NANOSECONDS))
        if not (is_text(cells) and len(cells) and (cells[0].as_py() or "").isdigit()):
            cells = trimmed(cells)
        first = pc.drop_null(cells[:100])[:1].to_pylist()
        if first and re.fullmatch(r"[-\d.eE+]+", first[0]):
            for kind in (pa.int64(), pa.float64()):
                with suppress(pa.ArrowInvalid):
                    return self._from_numbers(cells.cast(kind))
        return self._from_text(trimmed(cells))

    def _from_numbers(self, cells: pa.ChunkedArray) -> Integers:
        missing = pc.is_null(cells, nan_is_null=True)
        if pc.all(missing).as_py() is not False:
            return np.full(len(cells), MISSING)
        numbers = pc.if_else(missing, pc.max(cells), cells).to_numpy()
        low, high = numbers.min(), numbers.max()
        if any(1800 * 10**digits <= low and high < 2100 * 10**digits for digits in (4, 8, 10, 13)):
            return self._from_text(pc.if_else(missing, None, cells).cast(pa.int64()).cast(pa.string()))
        if low >= 10_000 and high < 80_000:  # a spreadsheet counts days
            time = np.round((numbers - _SPREADSHEET_UNIX_DAY) * 86_400.0).astype(np.int64) * SECOND
        elif 10**8 <= max(high, -low) < 4.2e18:
            time = self._wall_time(_epochs(numbers), "UTC")
        else:
            raise BadCellError(
                int(numbers.argmax()),
                f"{high} is not a date or an epoch. Name the right column with read.columns.timestamp=NAME",
            )
        return np.where(missing.to_numpy(), MISSING, time)

    def _from_text(self, text: pa.ChunkedArray) -> Integers:
        text = pc.replace_substring_regex(text, r"^(\d{8})(\d\d)(\d\d)(\d\d)?(?:000)?$", r"\1 \2:\3\4")
        text = pc.replace_substring_regex(text, r"^(\d{8}|\d\d[A-Za-z]{3}\d{4})[-:](\d\d:)", r"\1 \2")
        parts = pc.extract_regex(text, _DAY_AND_CLOCK)
        days, rows = _distinct(pc.struct_field(parts, "day"))
        clocks = pc.struct_field(parts, "clock")
        written = np.array([bool(day) for day in days], bool)
        readings = {order: np.array([_day(day, order) for day in days], np.int64) for order in self._orders}
        failures = {order: written & (reading == MISSING) for order, reading in readings.items()}
        order = min(failures, key=lambda order: failures[order].sum())
        if failures[order].any():
            row = int(np.argmax(failures[order][rows]))
            raise BadCellError(row, f"'{text[row]}' is not a date")
        if (unclear := np.any([reading != readings[order] for reading in readings.values()], axis=0)).any():
            possible = {order: readings[order][written] for order in readings if not failures[order].any()}
            order = _regular_order(
                possible, intraday=len(_distinct(clocks)[0]) > 3, example=days[unclear.argmax()]
            )
            self._orders = [order]  # for the rest of the file
        return self._at_clocks(readings[order][rows], clocks)

    def _at_clocks(self, days: Integers, text: pa.ChunkedArray) -> Integers:
        spellings, rows = _distinct(text)
        clocks = [_clock(spelling) for spelling in spellings]
        if None in clocks:
            row = int(np.argmax(rows == clocks.index(None)))
            raise BadCellError(row, f"'{text[row]}' is not a time of day")
        since_midnight, offsets = np.array(clocks, np.int64).T
        time = days + since_midnight[rows]
        if (zoned := offsets != MISSING).any():
            self.zone = "each timestamp's own offset" if offsets[zoned].any() else "UTC"
            if self.timezone:
                time = np.where(zoned[rows], self._wall_time(time - (offsets * zoned)[rows], "UTC"), time)
        return np.where(days == MISSING, MISSING, time)

    def _wall_time(self, utc: Integers, zone: str) -> Integers:
        self.zone = self.timezone or zone
        if self.zone == "UTC":
            return utc
        # pandas follows summer time rules that Arrow's time zone reader stops at.
        import pandas as pd

        instants = pd.DatetimeIndex(utc.view("M8[ns]"), tz="UTC")
        return instants.tz_convert(self.zone).tz_localize(None).to_numpy().view(np.int64)


def _epochs(numbers: np.typing.NDArray[np.number]) -> Integers:
    """Epochs in any unit. A file may change its unit, as Binance's did in 2025."""
    size = np.abs(numbers)
    limits = np.array([4.2e9, 4.2e12, 4.2e15])  # the year 2103
    smallest, largest = np.searchsorted(limits, [size.min(), size.max()])
    # Dates around 1970 are small in any unit, and in no way a change of unit.
    mixed = smallest != largest and size.min() > 0.2 * limits[smallest] and numbers.min() > 0
    unit = 1000 ** (3 - (np.searchsorted(limits, size) if mixed else largest))
    whole = numbers.astype(np.int64)
    if np.issubdtype(numbers.dtype, np.integer):
        return np.asarray(whole * unit)
    return np.asarray(whole * unit + np.round((numbers - whole) * unit, -6).astype(np.int64))


def _regular_order(readings: dict[str, Integers], intraday: bool, example: str) -> str:
    """The order of day, month and year that spaces the bars regularly, among those that give real dates."""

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


@lru_cache(maxsize=1024)
def _month(word: str) -> int | None:
    months = table("vendors")["months"]
    return next((month for month, names in months.items() if word.startswith(tuple(names))), None)


@lru_cache(maxsize=1 << 16)
def _day(text: str, order: str) -> int:
    unaccented = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", text.lower()))
    words = re.findall(r"\d+|[a-z]+", re.sub(_WEEKDAY, "", unaccented))
    if len(words) == 1 and len(words[0]) == 8:
        words = [words[0][:4], words[0][4:6], words[0][6:]]
    numbers = [word for word in words if word.isdigit()]
    named = [str(_month(word)) for word in words if word.isalpha() and _month(word)]
    if len(numbers) + len(named) != len(words) or len(named) > 1:
        return MISSING
    if len(words) == 2 and numbers and len(max(numbers, key=len)) == 4:  # a month
        (year, month), day = sorted(numbers + named, key=len, reverse=True), "1"
    elif len(words) != 3:
        return MISSING
    elif len(numbers[0]) == 4:
        year, month, day = numbers[:1] + named + numbers[1:]
    elif named:
        month, day, year = named + numbers
    else:
        day, month, year = (numbers[order.index(field)] for field in "dmy")
    full_year = int(year) + (0 if len(year) != 2 else 2000 if int(year) < 50 else 1900)
    try:
        days = date(full_year, int(month), int(day)).toordinal() - _UNIX_DAY
    except (ValueError, OverflowError):
        return MISSING
    return days * DAY if 1678 <= full_year <= 2261 else MISSING


@lru_cache(maxsize=1 << 17)
def _clock(text: str) -> tuple[int, int] | None:
    """The time since midnight and the offset from UTC, which may be MISSING."""
    if not (match := _CLOCK.fullmatch(text or "0:00")):
        return None if text != "0" else (0, MISSING)
    hour, minute, second, fraction, half, zone, sign, zone_hours, zone_minutes = match.groups("")
    hours = int(hour) % 12 + 12 * (half.upper() == "P") if half else int(hour)
    if hours > 24 or int(minute) > 59 or int(second or 0) > 60:
        return None
    clock = hours * HOUR + int(minute) * MINUTE + int(second or 0) * SECOND + int(fraction.ljust(9, "0"))
    if sign:
        return clock, int(sign + "1") * (int(zone_hours) * HOUR + int(zone_minutes or 0) * MINUTE)
    return clock, 0 if zone.upper() in ("Z", "UTC", "GMT") else MISSING


def _distinct(text: pa.ChunkedArray) -> tuple[list[str], Integers]:
    """A column has few different days and times of day, so each is parsed once."""
    encoded = text.fill_null("").combine_chunks().dictionary_encode()
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()


def _integers(timestamps: pa.ChunkedArray) -> Integers:
    integers = timestamps.cast(pa.int64())
    return np.asarray((integers.fill_null(MISSING) if integers.null_count else integers).to_numpy())
