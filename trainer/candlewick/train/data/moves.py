"""Training windows as moves."""

import numpy as np
import torch

from candlewick.model.inputs.changes import GAP, LOWER_WICK, RETURN, UPPER_WICK, VOLUME, Basis
from candlewick.model.inputs.moves import Moves, Stretch
from candlewick.train.data.cuts import Cuts, WindowInputs
from candlewick.windows.history import TRADING, history_bars
from candlewick_data.bars import Floats
from candlewick_data.shards import Shards
from candlewick_data.times.frequency import step_of

MIRRORED_RUN = 8  # bars, on average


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


def mirrored_in_runs(changes: Floats, random: np.random.Generator) -> Floats:
    """Turns half of the changes [5, bars] upside down, in short runs.

    That leaves volatility as it was, and most of the link between neighbouring bars. It removes drift and
    trends, which a model would otherwise learn from the luck of its training years.
    """
    turned = (random.integers(2) + np.cumsum(random.random(changes.shape[1]) < 1 / MIRRORED_RUN)) % 2 == 1
    upside_down = [-changes[GAP], changes[LOWER_WICK], changes[UPPER_WICK], -changes[RETURN], changes[VOLUME]]
    return np.where(turned, upside_down, changes)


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
    basis = Basis.of(bars)
    changes = basis.changes(bars)
    if mirrored:
        changes = mirrored_in_runs(changes, np.random.default_rng([segment, start]))
    return Stretch.of_changes(times, torch.from_numpy(changes), basis, step, stop - start)
