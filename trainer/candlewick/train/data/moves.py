"""Training windows as moves."""

import numpy as np

from candlewick.model.inputs.changes import RETURN
from candlewick.model.inputs.moves import Moves, Stretch
from candlewick.train.data.cuts import UPSIDE_DOWN, Cuts, WindowInputs
from candlewick.windows.history import PRICES, TRADING, history_bars
from candlewick_data.shards import Shards
from candlewick_data.times.frequency import step_of


def read_moves(shards: Shards, cuts: Cuts, window: int) -> WindowInputs:
    """Returns the windows, each measured against as much history as a forecast would have."""
    columns = (
        cuts.segment,
        cuts.history_start,
        cuts.read_start,
        cuts.read_stop,
        cuts.without_volume,
        cuts.mirrored,
    )
    reads, read = np.unique(np.stack(columns, 1), axis=0, return_inverse=True)
    stretches = [_stretch(shards, *each) for each in reads.tolist()]
    moves = Moves.of(stretches, max(window, *(each.length for each in stretches)))
    at = read[:, None], (cuts.start - cuts.read_start)[:, None] + np.arange(window)
    return WindowInputs(
        moves.values.numpy()[at], moves.conditions.numpy()[at], moves.units[RETURN].numpy()[at] > 0
    )


def _stretch(
    shards: Shards,
    segment: int,
    history_start: int,
    start: int,
    stop: int,
    without_volume: bool,
    mirrored: bool,
) -> Stretch:
    step = step_of(shards.groups[shards.segments.group[segment]].frequency)
    times, bars = shards.read(segment, max(start - history_bars(step), history_start), stop)
    if without_volume:
        bars[:, TRADING] = 0
    if mirrored:
        bars[:, PRICES] = 1 / bars[:, UPSIDE_DOWN]
    return Stretch.of(times, bars, step, stop - start)
