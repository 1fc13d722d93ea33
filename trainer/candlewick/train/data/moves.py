"""Training windows as moves."""

from candlewick.model.inputs.changes import RETURN
from candlewick.model.inputs.moves import Moves, Stretch
from candlewick.train.data.cuts import UPSIDE_DOWN, Cuts, WindowInputs
from candlewick.windows.history import PRICES, TRADING, history_bars
from candlewick_data.shards import Shards
from candlewick_data.times.frequency import step_of


def read_moves(shards: Shards, cuts: Cuts, window: int) -> WindowInputs:
    """Returns the windows, each measured against as much history as a forecast would have."""
    stretches = []
    for row, (segment, start, length) in enumerate(zip(cuts.segment, cuts.start, cuts.length, strict=True)):
        step = step_of(shards.groups[shards.segments.group[segment]].frequency)
        earlier = 0 if cuts.without_history[row] else min(start, history_bars(step))
        times, bars = shards.read(segment, start - earlier, start + length)
        if cuts.without_volume[row]:
            bars[:, TRADING] = 0
        if cuts.mirrored[row]:
            bars[:, PRICES] = 1 / bars[:, UPSIDE_DOWN]
        stretches.append(Stretch.of(times, bars, step, length))
    moves = Moves.of(stretches, window)
    return WindowInputs(moves.values.numpy(), moves.conditions.numpy(), moves.units[RETURN].numpy() > 0)
