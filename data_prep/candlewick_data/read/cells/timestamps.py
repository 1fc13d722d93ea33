"""Reads a column of timestamps: as types, epochs or text, with any time of day from a second column."""

import re
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from candlewick_data.bars import Integers
from candlewick_data.errors import CandlewickError
from candlewick_data.read.config import ReadConfig
from candlewick_data.read.raw import BadCellError, is_text, trimmed
from candlewick_data.times.dates import (
    DAY_AND_CLOCK,
    MISSING,
    integers,
    parse_clock,
    parse_days,
    regular_order,
)
from candlewick_data.times.frequency import DAY, SECOND
from candlewick_data.times.zones import UTC, wall_time

NAIVE = "as written"
OWN_OFFSETS = "each timestamp's own offset"
ASK_FOR_ZONE = "Say which zone the others are in, as with read.timezone=UTC."
_JOINED_DAY_AND_CLOCK = r"^(\d{8}|\d\d[A-Za-z]{3}\d{4})[-:]?(\d\d:|\d{4})"
_SPREADSHEET_UNIX_DAY = 25569


class Stamps(NamedTuple):
    """A column of parsed timestamps."""

    time: Integers  # as written, with MISSING where there is none
    utc: Integers | None = None


class TimestampParser:
    """Parses the timestamps of one file, and notes the zone that they give."""

    def __init__(self, config: ReadConfig) -> None:
        self.zone = NAIVE
        self._timezone = config.timezone
        self._orders = {True: ["dmy"], False: ["mdy"], None: ["dmy", "mdy", "ymd"]}[config.day_first]
        self._clock_digits = 0

    def __call__(self, cells: pa.ChunkedArray, clocks: pa.ChunkedArray | None = None) -> Stamps:
        self.zone = NAIVE
        stamps = self._parse(cells)
        if clocks is None or (stamps.time[stamps.time != MISSING] % DAY).any():
            return stamps
        if len(clocks) and re.match(r"\d{10}|[3-9]\d{8}|\d{4}-\d\d-\d\d", str(clocks[0])):  # with the date
            return self._parse(clocks)
        return self._at_clocks(stamps.time, self._padded(trimmed(clocks)))

    def _parse(self, cells: pa.ChunkedArray) -> Stamps:
        if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
            zone = getattr(cells.type, "tz", None)
            try:
                time = integers(cells.cast(pa.timestamp("ns", zone)))
            except pa.ArrowInvalid as error:
                raise CandlewickError("a date lies outside the years 1678 to 2261.") from error
            return self._instants(time, zone) if zone else Stamps(time)
        if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
            return self._from_numbers(cells)
        if is_text(cells) and re.match(r"\d{4}-[^Z+]{5,15}$", _first(cells)):
            with suppress(pa.ArrowInvalid):
                return Stamps(integers(cells.cast(pa.timestamp("ns"))))
        if not (is_text(cells) and _first(cells).isdigit()):
            cells = trimmed(cells)
        if re.fullmatch(r"[-\d.eE+]+", _first(cells)):
            for kind in (pa.int64(), pa.float64()):
                with suppress(pa.ArrowInvalid):
                    return self._from_numbers(cells.cast(kind))
            cells = trimmed(cells)
        return self._from_text(cells)

    def _from_numbers(self, cells: pa.ChunkedArray) -> Stamps:
        missing = pc.is_null(cells, nan_is_null=True)
        if pc.all(missing).as_py() is not False:
            return Stamps(np.full(len(cells), MISSING))
        numbers = (pc.if_else(missing, pc.max(cells), cells) if pc.any(missing).as_py() else cells).to_numpy()
        low, high = numbers.min(), numbers.max()
        if any(1800 * 10**digits <= low and high < 2100 * 10**digits for digits in (4, 8, 10, 13)):
            return self._from_text(pc.if_else(missing, None, cells).cast(pa.int64()).cast(pa.string()))
        if low >= 10_000 and high < 80_000:  # a spreadsheet counts days
            time = np.round((numbers - _SPREADSHEET_UNIX_DAY) * 86_400.0).astype(np.int64) * SECOND
            return Stamps(np.where(missing.to_numpy(), MISSING, time))
        if 10**8 <= max(high, -low) < 4.2e18:
            time = _epochs(numbers)
            time[missing.to_numpy()] = MISSING
            return self._instants(time, UTC)
        raise BadCellError(
            int(numbers.argmax()),
            f"{high} is not a date or an epoch. Name the right column with read.columns.timestamp=NAME",
        )

    def _from_text(self, text: pa.ChunkedArray) -> Stamps:
        if re.match(_JOINED_DAY_AND_CLOCK, _first(text)):
            text = pc.replace_substring_regex(text, _JOINED_DAY_AND_CLOCK + r"$", r"\1 \200")
            text = pc.replace_substring_regex(text, _JOINED_DAY_AND_CLOCK, r"\1 \2")
        parts = pc.extract_regex(text, DAY_AND_CLOCK)
        clocks = pc.struct_field(parts, "clock")
        days = self._days(pc.struct_field(parts, "day"), intraday=len(clocks.unique()) > 3)
        return self._at_clocks(days, clocks)

    def _days(self, text: pa.ChunkedArray, intraday: bool) -> Integers:
        spellings, rows = _distinct(text)
        written = np.array(spellings, object) != ""
        readings = parse_days(spellings, self._orders)
        failures = {order: written & (days == MISSING) for order, days in readings.items()}
        order = min(failures, key=lambda order: failures[order].sum())
        if failures[order].any():
            row = int(np.argmax(failures[order][rows]))
            raise BadCellError(row, f"'{text[row]}' is not a date")
        if (unclear := np.any([days != readings[order] for days in readings.values()], axis=0)).any():
            possible = {order: readings[order][written] for order in readings if not failures[order].any()}
            order = regular_order(possible, intraday, example=spellings[unclear.argmax()])
            self._orders = [order]  # for the rest of the file
        return readings[order][rows]

    def _padded(self, clocks: pa.ChunkedArray) -> pa.ChunkedArray:
        """Whole numbers lose their leading zeros. The largest tells HH, HHMM, HHMMSS or HHMMSSmmm."""
        if not pc.all(pc.utf8_is_digit(clocks)).as_py():
            return clocks
        longest = pc.max(pc.utf8_length(clocks)).as_py()
        if longest == 4 and pc.max(clocks.cast(pa.int64())).as_py() > 2400:
            longest = 6
        digits = next((digits for digits in (2, 4, 6) if digits >= longest), 9)
        self._clock_digits = max(self._clock_digits, digits)
        return pc.utf8_lpad(clocks, self._clock_digits, "0")

    def _at_clocks(self, days: Integers, text: pa.ChunkedArray) -> Stamps:
        spellings, rows = _distinct(text)
        clocks = [parse_clock(spelling) for spelling in spellings]
        if None in clocks:
            row = int(np.argmax(rows == clocks.index(None)))
            raise BadCellError(row, f"'{text[row]}' is not a time of day")
        since_midnight = np.array([clock.time for clock in clocks if clock], np.int64)
        offsets = np.array([clock.offset for clock in clocks if clock], np.int64)
        time = np.where(days == MISSING, MISSING, days + since_midnight[rows])
        if (offsets == MISSING).all():
            named = {clock.zone for clock in clocks if clock and clock.zone}
            self.zone = named.pop() if len(named) == 1 else NAIVE
            return Stamps(time)
        has_offset = (offsets != MISSING)[rows]
        utc = np.where(has_offset, time - offsets[rows], time)
        if not (has_offset | (days == MISSING)).all():  # such as dates, and then a quote with an offset
            if not self._timezone and (time[~has_offset & (days != MISSING)] % DAY).any():
                raise CandlewickError(f"only some timestamps have an offset. {ASK_FOR_ZONE}")
            converted = wall_time(utc, self._timezone) if self._timezone else time
            return Stamps(np.where(has_offset, converted, time))
        if (utc == time).all():
            return self._instants(time, UTC)
        self.zone = OWN_OFFSETS
        return Stamps(time, utc)

    def _instants(self, utc: Integers, zone: str) -> Stamps:
        self.zone = zone
        return Stamps(wall_time(utc, zone), utc)


def _distinct(text: pa.ChunkedArray) -> tuple[list[str], Integers]:
    """A column has few different days and times of day, so each is parsed once."""
    encoded = text.fill_null("").combine_chunks().dictionary_encode()
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()


def _first(text: pa.ChunkedArray) -> str:
    return next(filter(None, text[:20].to_pylist()), "")


def _epochs(numbers: np.typing.NDArray[np.number]) -> Integers:
    """Epochs in any unit. A file may change its unit, as Binance's did in 2025."""
    size = np.abs(numbers)
    limits = np.array([4.2e9, 4.2e12, 4.2e15])  # the year 2103
    smallest, largest = np.searchsorted(limits, [size.min(), size.max()])
    # Dates around 1970 are small in any unit, and in no way a change of unit.
    mixed = smallest != largest and size.min() > 0.2 * limits[smallest] and numbers.min() > 0
    unit = 1000 ** (3 - (np.searchsorted(limits, size) if mixed else largest))
    whole = numbers.astype(np.int64, copy=False)
    if np.issubdtype(numbers.dtype, np.integer):
        return np.asarray(whole * unit)
    return np.asarray(whole * unit + np.round((numbers - whole) * unit, -6).astype(np.int64))
