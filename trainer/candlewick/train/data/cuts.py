"""The places of training windows, and what a model reads there."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from candlewick_data.bars import Flags, Integers


class Cuts(NamedTuple):
    """Where windows lie. Their statistics come from the first `context` of their `length` bars."""

    segment: Integers
    start: Integers
    context: Integers
    length: Integers
    first_scored: Integers
    without_volume: Flags
    mirrored: Flags
    # Moves are cut from a longer read, and measured against the bars before it, from `history_start` at most.
    history_start: Integers
    read_start: Integers
    read_stop: Integers

    def part(self, number: int, size: int) -> Cuts:
        """Returns the windows of micro-batch `number`, when each holds `size`."""
        return Cuts._make(column[number * size : (number + 1) * size] for column in self)


class WindowInputs(NamedTuple):
    """Windows as the models read them, padded on the right."""

    bars: NDArray[np.float32]  # [windows, window, d_in]
    conditions: NDArray[np.int32] | NDArray[np.float32]  # [windows, window, n]
    predictable: Flags  # [windows, window]. Whether a bar is may depend on earlier bars only.
