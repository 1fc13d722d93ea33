"""Levels, which the paper's Kronos reads: bars z-scored on their context, and calendar fields."""

from functools import cache
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

CLIP = 5.0
# A column that varies by less than this share of its level is flat to rounding.
FLAT = 1e-12
CALENDAR_ROWS = {"minute": 60, "hour": 24, "weekday": 7, "day": 32, "month": 13}


class Scale(NamedTuple):
    """The statistics of a context, as float64 [..., 1, 6]. A flat column has a deviation of 0."""

    mean: NDArray[np.float64]
    deviation: NDArray[np.float64]

    @classmethod
    def of(cls, bars: NDArray[np.float64], context: ArrayLike) -> Self:
        """Measures the first `context` [...] of finite bars [..., bars, 6]. Any later bar would leak."""
        count = np.asarray(context)[..., None, None]
        weights = (np.arange(bars.shape[-2]) < count) * (1 / count)
        mean = weights @ bars
        centred = bars - mean
        deviation = np.sqrt(weights @ np.square(centred, out=centred))
        return cls(mean, np.where(deviation > FLAT * np.abs(mean), deviation, 0.0))

    def normalise(self, bars: NDArray[np.float64]) -> NDArray[np.float32]:
        """Turns bars into clipped z-scores."""
        scores = bars - self.mean
        scores *= 1 / np.where(self.deviation > 0, self.deviation, np.inf)
        return np.clip(scores, -CLIP, CLIP, out=scores).astype(np.float32)

    def restore(self, scores: NDArray[np.floating]) -> NDArray[np.float64]:
        """Turns z-scores back into bars."""
        return np.asarray(scores * self.deviation + self.mean)


def calendar_fields(timestamps: NDArray[np.datetime64]) -> NDArray[np.int32]:
    """Naive timestamps [...] to [..., 5]: minute, hour, weekday from Monday, day and month."""
    minutes = timestamps.astype("datetime64[ns]", copy=False).view(np.int64) // 60_000_000_000
    hours = minutes // 60
    days = hours // 24
    fields = np.empty((len(CALENDAR_ROWS), *timestamps.shape), np.int32)
    fields[0], fields[1] = minutes - 60 * hours, hours - 24 * days
    _date_fields().take(days, axis=1, mode="wrap", out=fields[2:])
    return np.moveaxis(fields, 0, -1)


@cache
def _date_fields() -> NDArray[np.int32]:
    """Weekday, day and month for the 400 years from 1970, after which the calendar repeats."""
    days = np.arange("1970", "2370", dtype="datetime64[D]")
    months = days.astype("datetime64[M]")
    columns = (
        (days.view(np.int64) + 3) % 7,
        (days - months).view(np.int64) + 1,
        months.view(np.int64) % 12 + 1,
    )
    return np.array(columns, np.int32)
