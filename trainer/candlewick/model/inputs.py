"""What the models read: z-scored bars and calendar fields. Training and forecasting share this."""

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
        """From the first `context` [...] of finite bars [..., bars, 6]. Any later bar would leak."""
        count = np.asarray(context)[..., None, None]
        weights = (np.arange(bars.shape[-2]) < count) / count
        mean = weights @ bars
        deviation = np.sqrt(weights @ np.square(bars - mean))
        return cls(mean, np.where(deviation > FLAT * np.abs(mean), deviation, 0.0))

    def normalise(self, bars: NDArray[np.float64]) -> NDArray[np.float32]:
        scores = bars - self.mean
        scores /= np.where(self.deviation > 0, self.deviation, np.inf)
        return np.clip(scores, -CLIP, CLIP, out=scores).astype(np.float32)

    def restore(self, scores: NDArray[np.floating]) -> NDArray[np.float64]:
        return np.asarray(scores * self.deviation + self.mean)


def calendar_fields(timestamps: NDArray[np.datetime64]) -> NDArray[np.int32]:
    """Naive timestamps [...] to [..., 5]: minute, hour, weekday from Monday, day and month."""
    minutes = timestamps.astype("datetime64[m]").view(np.int64)
    days = minutes // 1440
    # Date arithmetic is slow, so it is done once for each day in the range.
    first = days.min()
    every_day = np.arange(first, days.max() + 1)
    months = every_day.view("datetime64[D]").astype("datetime64[M]")
    dates = np.zeros((len(every_day), 5), np.int32)
    dates[:, 2] = (every_day + 3) % 7
    dates[:, 3] = every_day - months.astype("datetime64[D]").view(np.int64) + 1
    dates[:, 4] = months.view(np.int64) % 12 + 1
    fields: NDArray[np.int32] = dates.take(days - first, axis=0)
    hours = minutes // 60
    fields[..., 0] = minutes - hours * 60
    fields[..., 1] = hours - days * 24
    return fields
