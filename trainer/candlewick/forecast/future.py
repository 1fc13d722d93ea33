"""The timestamps to forecast: the user's own, or the market's next ones."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from candlewick.forecast.history import History
from candlewick_data.calendars import future_timestamps
from candlewick_data.errors import CandlewickError


def future_of(
    histories: Sequence[History], horizon: int, given: Any, exchange: str | None
) -> NDArray[np.datetime64]:
    """[series, horizon]"""
    if given is None:
        return future_timestamps([history.timestamps for history in histories], horizon, exchange)
    if not isinstance(given, Mapping):
        shared = _parse(given)
        return np.stack([_fitted(shared, history, horizon) for history in histories])
    return np.stack([_fitted(_parse(given.get(each.symbol, [])), each, horizon) for each in histories])


def read_timestamps(file: Path) -> list[str]:
    """One to a line, after an optional heading."""
    lines = file.read_text("utf-8-sig", errors="replace").splitlines()
    return [line.strip() for line in lines if any(map(str.isdigit, line))]


def _parse(given: Any) -> NDArray[np.datetime64]:
    try:
        index = pd.Index(given)
        if len(index) and pd.api.types.is_numeric_dtype(index):
            raise ValueError("they are numbers")
        return pd.DatetimeIndex(index).tz_localize(None).to_numpy("datetime64[ns]")
    except (ValueError, TypeError) as error:
        raise CandlewickError(
            f"Cannot read the future timestamps ({error}). Give a list of dates like 2025-01-31 09:30."
        ) from error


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
