"""The timestamps to forecast: the user's own, or the market's next ones."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from candlewick.windows.history import History
from candlewick_data.bars import Bars, Integers
from candlewick_data.errors import CandlewickError
from candlewick_data.times.calendars import MOST_BARS_READ, future_timestamps
from candlewick_data.times.dates import MISSING, Moment, parse_moment
from candlewick_data.times.frequency import infer_step, name_of
from candlewick_data.times.spacing import first_out_of_step
from candlewick_data.times.zones import UTC, in_zone, instants_of


def future_of(
    histories: Sequence[History], horizon: int, given: Any, exchange: str | None
) -> NDArray[np.datetime64]:
    """Returns the timestamps to forecast [series, horizon], in the wall time of each history."""
    if given is None:
        zones = [history.zone for history in histories]
        return future_timestamps([history.timestamps for history in histories], horizon, exchange, zones)
    if not isinstance(given, Mapping):
        shared = _parse(given)
        return np.stack([_fitted(shared, history, horizon) for history in histories])
    named = {str(symbol): timestamps for symbol, timestamps in given.items()}
    return np.stack([_fitted(_parse(named.get(each.symbol, [])), each, horizon) for each in histories])


def rows_at(table: Bars, future: Integers, history: History) -> tuple[Bars, Integers]:
    """Returns the rows of a table at a history's future times, and the times that have none.

    Rows and times are matched as instants if both have a zone, and otherwise by their wall time.
    """
    if history.zone:
        table = in_zone(table, history.zone, infer_step(history.timestamps.view(np.int64)))
    by_instant = history.zone is not None and table.zone == history.zone
    keys = pd.Index(table.instants if by_instant else table.time)
    if keys.has_duplicates:
        raise CandlewickError(
            f"The future values have several rows for {pd.Timestamp(table.time[keys.duplicated()][0])}. Give "
            "one for each bar. A column called symbol tells series apart, and offsets a repeated hour."
        )
    rows = keys.get_indexer(pd.Index(_instants(history, future)[-len(future) :] if by_instant else future))
    return table[rows[rows >= 0]], future[rows < 0]


def read_timestamps(file: Path) -> list[str]:
    """Reads timestamps, one to a line, after an optional heading."""
    try:
        lines = file.expanduser().read_text("utf-8-sig", errors="replace").splitlines()
    except OSError as error:
        raise CandlewickError(
            f"Cannot read {file} ({error.strerror}). Give a text file of future timestamps, one a line."
        ) from error
    return [line.strip() for line in lines if any(map(str.isdigit, line))]


def _parse(given: Any) -> Bars:
    """Bars without values. Offsets may vary, as they do with summer time."""
    try:
        index = pd.Index(given)
        if len(index) and pd.api.types.is_numeric_dtype(index):
            raise ValueError("they are numbers")
        moments = list(map(_moment, index))
    except (ValueError, TypeError, OverflowError) as error:
        raise CandlewickError(
            f"Cannot read the future timestamps ({error}). Give a list of dates like 2025-01-31 09:30."
        ) from error
    time = np.array([moment.time for moment in moments], np.int64)
    offsets = np.array([moment.offset for moment in moments], np.int64)
    stamps = Bars(time, np.empty((0, len(time))))
    if (offsets == MISSING).all():
        zones = {moment.zone for moment in moments}
        return in_zone(stamps, zone, None) if len(zones) == 1 and (zone := zones.pop()) else stamps
    if (offsets == MISSING).any():
        raise CandlewickError(
            "Only some of the future timestamps have an offset. Give one to all or to none."
        )
    return replace(stamps, utc=time - offsets)


def _moment(given: Any) -> Moment:
    return parse_moment(given) if isinstance(given, str) else Moment.of(pd.Timestamp(given))


def _instants(history: History, future: Integers) -> Integers:
    """Of the latest bars and the future ones. The former tell the pass of a repeated hour."""
    known = history.timestamps[-MOST_BARS_READ:].astype("M8[ns]").view(np.int64)
    return instants_of(np.concatenate([known, future]), history.zone or UTC)


def _fitted(given: Bars, history: History, horizon: int) -> NDArray[np.datetime64]:
    whose = f" for {history.symbol}" if history.symbol else ""
    if len(given) < horizon:
        raise CandlewickError(
            f"A horizon of {horizon} needs {horizon} future timestamps{whose}: "
            f"{horizon - len(given)} missing. Give more, or shorten the horizon."
        )
    known: Integers = history.timestamps[-MOST_BARS_READ:].astype("M8[ns]").view(np.int64)
    step = infer_step(known)
    future = given[:horizon]
    if history.zone and future.utc is not None:
        future = in_zone(future, history.zone, step)
    instants = _instants(history, future.time)
    if not (np.diff(instants[len(known) - 1 :]) > 0).all():
        raise CandlewickError(
            f"The future timestamps{whose} must rise, "
            f"and come after the last bar at {pd.Timestamp(known[-1])}."
        )
    bar = first_out_of_step(known, future.time, step) if step else None
    # Sessions are regular in wall time, and a market that never closes is regular in UTC.
    if (
        step
        and bar is not None
        and first_out_of_step(instants[:-horizon], instants[-horizon:], step) is not None
    ):
        raise CandlewickError(
            f"The future timestamps{whose} must be those of the next {name_of(step)} bars, one by one, but "
            f"{pd.Timestamp(future.time[bar])} cannot be bar {bar + 1} after {pd.Timestamp(known[-1])}. "
            "Leave out the timestamps, set a horizon that reaches that time, and take its row of the result."
        )
    return future.time.view("M8[ns]")
