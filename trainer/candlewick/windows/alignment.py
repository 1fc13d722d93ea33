"""Lays the bars of several series side by side in real time."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from candlewick.model.inputs.seasons import FIRST_MONDAY
from candlewick.windows.history import FEWEST_BARS, History
from candlewick_data.bars import Integers
from candlewick_data.times.frequency import MONTH


class Origin(NamedTuple):
    """Where a series ends. Those with equal origins are forecast jointly."""

    step: int
    slot: int

    @classmethod
    def of(cls, history: History) -> Self:
        """Returns the origin at a history's last bar."""
        step = history.step
        return cls(step, int(slots(history.last(FEWEST_BARS), step)[-1]))


def slots(history: History, step: int) -> Integers:
    """Numbers the stretch of time, one bar long, in which each bar is stamped.

    Hourly bars that start at half past, and weeks that are stamped on Friday, then line up with others.
    """
    return _slots_of(history.clock(step), step)


def clock_ahead(history: History, future: NDArray[np.datetime64], step: int) -> Integers:
    """Returns the times [1 + horizon] of the last bar and of the future ones, as `History.clock` does."""
    latest = history.last(FEWEST_BARS)  # they tell the pass of a repeated hour
    whole = latest.followed_by(future, np.empty((len(future), latest.bars.shape[1])))
    return whole.clock(step)[len(latest) - 1 :]


def slots_ahead(history: History, future: NDArray[np.datetime64], step: int) -> Integers:
    """Returns the slots of those times, no two of them the same."""
    own = _slots_of(clock_ahead(history, future, step), step)
    bars = np.arange(len(own))
    return np.maximum.accumulate(own - bars) + bars


def cohorts(origins: Iterable[Hashable]) -> list[list[int]]:
    """Returns the places of the series that share each origin."""
    members = defaultdict(list)
    for place, origin in enumerate(origins):
        members[origin].append(place)
    return list(members.values())


def shared_random(histories: Sequence[History], seed: int) -> tuple[np.random.Generator, Integers]:
    """Returns random numbers of these series together, and an order of them, whatever order they came in."""
    keys = np.array([history.random(seed, stream=2).integers(2**63) for history in histories])
    order = np.argsort(keys, kind="stable")
    return np.random.default_rng(keys[order].tolist()), order


def _slots_of(clock: Integers, step: int) -> Integers:
    if step % MONTH == 0:
        return clock.view("M8[ns]").astype("M8[M]").view(np.int64) // (step // MONTH)
    return (clock - FIRST_MONDAY) // step
