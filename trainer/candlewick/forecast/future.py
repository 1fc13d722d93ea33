"""The timestamps to forecast: the user's own, or the market's next ones."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from candlewick.forecast.history import History
from candlewick_data.calendars import future_timestamps
from candlewick_data.errors import CandlewickError

Times = TypeVar("Times", pd.Timestamp, pd.DatetimeIndex)


def future_of(
    histories: Sequence[History], horizon: int, given: Any, exchange: str | None, zone: str | None
) -> NDArray[np.datetime64]:
    """[series, horizon]. Timestamps with an offset become wall time in `zone`, as the candles' did."""
    if given is None:
        return future_timestamps([history.timestamps for history in histories], horizon, exchange)
    if not isinstance(given, Mapping):
        shared = _parse(given, zone)
        return np.stack([_fitted(shared, history, horizon) for history in histories])
    named = {str(symbol): timestamps for symbol, timestamps in given.items()}
    return np.stack([_fitted(_parse(named.get(each.symbol, []), zone), each, horizon) for each in histories])


def read_timestamps(file: Path) -> list[str]:
    """One to a line, after an optional heading."""
    try:
        lines = file.expanduser().read_text("utf-8-sig", errors="replace").splitlines()
    except OSError as error:
        raise CandlewickError(
            f"Cannot read {file} ({error.strerror}). Give a text file of future timestamps, one a line."
        ) from error
    return [line.strip() for line in lines if any(map(str.isdigit, line))]


def _parse(given: Any, zone: str | None) -> NDArray[np.datetime64]:
    try:
        index = pd.Index(given)
        if len(index) and pd.api.types.is_numeric_dtype(index):
            raise ValueError("they are numbers")
        if not isinstance(index, pd.DatetimeIndex):
            index = pd.DatetimeIndex([_wall_time(_timestamp(each), zone) for each in index])
        return _wall_time(index, zone).to_numpy("datetime64[ns]")
    except (ValueError, TypeError) as error:
        raise CandlewickError(
            f"Cannot read the future timestamps ({error}). Give a list of dates like 2025-01-31 09:30."
        ) from error


def _timestamp(moment: Any) -> pd.Timestamp:
    """Text must be ISO, as 01/02 could be either month. Offsets may vary, as they do with summer time."""
    return pd.Timestamp(datetime.fromisoformat(moment) if isinstance(moment, str) else moment)


def _wall_time(times: Times, zone: str | None) -> Times:
    return (times.tz_convert(zone) if zone and times.tz else times).tz_localize(None)


def _fitted(timestamps: NDArray[np.datetime64], history: History, horizon: int) -> NDArray[np.datetime64]:
    whose = f" for {history.symbol}" if history.symbol else ""
    if len(timestamps) < horizon:
        raise CandlewickError(
            f"A horizon of {horizon} needs {horizon} future timestamps{whose}: "
            f"{horizon - len(timestamps)} missing. Give more, or shorten the horizon."
        )
    timeline = np.concatenate([history.timestamps[-1:], timestamps[:horizon]])
    if not (timeline[1:] > timeline[:-1]).all():
        raise CandlewickError(
            f"The future timestamps{whose} must rise, "
            f"and come after the last bar at {pd.Timestamp(timeline[0])}."
        )
    return timeline[1:]
