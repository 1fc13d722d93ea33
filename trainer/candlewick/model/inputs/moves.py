"""Moves: each bar's changes, over its season and over the size of earlier bars. None depends on a later bar."""

from functools import cache
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from candlewick.model.inputs.averages import (
    BEARINGS,
    DECAYS,
    FLOOR,
    TINY,
    UNIT_SHARES,
    read_sums,
    tracked,
    true_ranges,
)
from candlewick.model.inputs.changes import GAP, RETURN, VOLUME, Basis
from candlewick.model.inputs.timetable import TIMETABLE, timetable
from candlewick.model.seasons import decayed_sums
from candlewick_data.bars import Floats, Integers

CONDITIONS = BEARINGS + TIMETABLE
LARGEST_MOVE = 50.0  # in units
STRETCH = 2.0  # a usual return is half of a unit


class Moves(NamedTuple):
    """The latest bars of a history as a model reads them, and what a path needs in order to follow them."""

    values: Tensor  # [bars, 5]
    units: Tensor  # [bars, 5], with their seasons. A unit is 0 until something has moved.
    conditions: Tensor  # [bars, n]: what is known of the next bar at the close of each
    sums: Tensor  # [decays, tracked], after the last bar
    seasons: Tensor  # [horizon, 5]
    timetable: Tensor  # [horizon, n]
    basis: Basis

    @classmethod
    def of(cls, times: Integers, bars: Floats, step: int, count: int) -> Self:
        """Reads the last `count` of sound bars [bars, 6]. Wall `times` go on for at least one bar more."""
        known = len(bars)
        first = max(known - count, 0)
        basis = Basis.of(bars)
        changes = torch.from_numpy(basis.changes(bars))
        sizes = torch.stack([true_ranges(changes), changes[:, RETURN].abs(), changes[:, VOLUME]], 1)
        seasons, features = map(torch.from_numpy, timetable(times, sizes.numpy(), step, first + 1))
        plain = changes / seasons[:known]

        # A bar's unit comes from the sums after the bar before it. The very first bar is its own measure.
        start = max(first - 1, 0)
        sums = _running_sums(tracked(plain), start).float()
        units, bearings = read_sums(sums, torch.tensor(UNIT_SHARES))
        units = units[np.maximum(np.arange(first, known) - 1, 0) - start]
        conditions = torch.cat([bearings[first - start :], features[: known - first].float()], 1)
        return cls(
            to_moves(plain[first:].float(), units),
            units * seasons[first:known].float(),
            conditions,
            sums[-1],
            seasons[known:].float(),
            features[known - first - 1 :].float(),
            basis,
        )


def to_moves(changes: Tensor, units: Tensor) -> Tensor:
    """Turns changes [..., 5] into moves, whose tails are drawn in so that a few bits can cover them."""
    ratios = (changes / units.clamp(min=TINY)).clamp(-LARGEST_MOVE, LARGEST_MOVE)
    volumes = torch.where(units[..., VOLUME:] > 0, (ratios[..., VOLUME:] + FLOOR).log(), 0)
    return torch.cat([(STRETCH * ratios[..., :VOLUME]).asinh(), volumes], -1)


def to_changes(moves: Tensor, units: Tensor) -> Tensor:
    """Turns any moves [..., 5] back into changes, with no wick or volume below 0."""
    prices = moves[..., :VOLUME].sinh() / STRETCH
    wicks = prices[..., GAP + 1 : RETURN].clamp(min=0)
    volumes = (moves[..., VOLUME:].exp() - FLOOR).clamp(min=0)
    ratios = torch.cat([prices[..., : GAP + 1], wicks, prices[..., RETURN:], volumes], -1)
    return ratios.clamp(-LARGEST_MOVE, LARGEST_MOVE) * units


def _running_sums(values: Tensor, start: int) -> Tensor:
    """Turns values [bars, tracked] into the sums [bars - start, decays, tracked] after each from `start` on."""
    latest = values[start:, None].repeat(1, len(DECAYS), 1)
    weights = _weights_by_age(1 << start.bit_length())
    latest[0] += weights[:, weights.size(1) - start :] @ values[:start]
    return torch.from_numpy(decayed_sums(latest.numpy(), np.array(DECAYS)[:, None]))


@cache
def _weights_by_age(length: int) -> Tensor:
    """[decays, length], for the bars that lead up to the one before the latest."""
    weights = np.array(DECAYS)[:, None] ** np.arange(length, 0, -1)
    return torch.from_numpy(np.where(weights > TINY, weights, 0))  # products of smaller numbers are slow
