"""Training windows as levels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from candlewick.model.inputs.levels import CALENDAR_ROWS, CLIP, Scale, calendar_fields
from candlewick.train.data.cuts import Cuts, WindowInputs
from candlewick.windows.history import CLOSE, HIGH, LOW, OPEN, PRICES, TRADING
from candlewick_data.bars import COLUMNS, Floats
from candlewick_data.shards import Shards

UPSIDE_DOWN = [OPEN, LOW, HIGH, CLOSE]
# Normalising is twice as fast on pieces that stay in a core's cache.
BARS_IN_CACHE = 8192
# numpy copies a broadcast operand into its buffer unless rows are longer than that.
SHORT_BUFFER = 64


def read_levels(shards: Shards, cuts: Cuts, window: int) -> WindowInputs:
    """Returns the windows, each z-scored on its context."""
    count, size = len(cuts.segment), max(BARS_IN_CACHE // window, 1)
    bars = _by_column(count, window, len(COLUMNS), np.float32)
    calendar = _by_column(count, window, len(CALENDAR_ROWS), np.int32)
    with np.errstate():  # restores the buffer's size
        np.setbufsize(SHORT_BUFFER)
        for number, first in enumerate(range(0, count, size)):
            part = cuts.part(number, size)
            timestamps, raw = read_bars(shards, part, window)
            bars[first : first + size] = Scale.of(raw, part.context).normalise(raw)
            calendar[first : first + size] = calendar_fields(timestamps)

    # Past a clipped close, targets are flat and would teach that prices freeze. That bar itself counts.
    position = np.arange(window)
    clipped = (position >= cuts.context[:, None]) & (np.abs(bars[..., CLOSE]) >= CLIP)
    last = np.where(clipped.any(1), clipped.argmax(1), window)
    return WindowInputs(bars, calendar, position <= last[:, None])


def read_bars(shards: Shards, cuts: Cuts, window: int) -> tuple[NDArray[np.datetime64], Floats]:
    """Returns timestamps [windows, window] and raw bars [windows, window, 6], padded with each last bar."""
    count = len(cuts.segment)
    timestamps = np.empty((count, window), np.int64)
    bars = _by_column(count, window, len(COLUMNS), np.float64)
    spans = zip(cuts.segment.tolist(), cuts.start.tolist(), cuts.length.tolist(), strict=True)
    for row, (segment, start, length) in enumerate(spans):
        timestamps[row, :length], bars[row, :length] = shards.read(segment, start, start + length)
        if length < window:
            timestamps[row, length:] = timestamps[row, length - 1]
            bars[row, length:] = bars[row, length - 1]
    bars[cuts.without_volume, :, TRADING] = 0
    bars[cuts.mirrored, :, PRICES] = -bars[cuts.mirrored][..., UPSIDE_DOWN]
    return timestamps.view("datetime64[ns]"), bars


def _by_column(count: int, window: int, columns: int, dtype: type[np.generic]) -> NDArray[Any]:
    """[count, window, columns], stored a column at a time: numpy is slow along short rows."""
    return np.empty((count, columns, window), dtype).transpose(0, 2, 1)
