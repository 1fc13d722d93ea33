"""Moves: each bar's changes, over its season and the size of earlier bars. None depends on a later bar."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from candlewick.model.inputs.averages import BEARINGS, DECAYS, FLOOR, TINY, last_returns, read_sums, tracked
from candlewick.model.inputs.changes import GAP, RETURN, VOLUME, Basis
from candlewick.model.inputs.timetable import TIMETABLE, sizes_of, timetable
from candlewick_data.bars import Floats, Integers
from candlewick_data.errors import CandlewickError

CONDITIONS = BEARINGS + TIMETABLE
LARGEST_MOVE = 50.0  # in units
STRETCH = 2.0  # a usual return is half of a unit


class Ahead(NamedTuple):
    """What is known of the bars of a horizon."""

    seasons: Tensor  # [5, horizon]
    timetable: Tensor  # [n, horizon], each for the bar after


class Stretch(NamedTuple):
    """The latest bars of a history without their seasons, and a summary of those before them."""

    changes: Tensor  # [5, bars]
    seasons: Tensor  # [5, bars]
    timetable: Tensor  # [n, bars], each for the bar after
    earlier: Tensor  # [8, decays]: the sums up to the first of those bars
    ahead: Ahead
    basis: Basis

    @classmethod
    def of(cls, times: Integers, bars: Floats, step: int, count: int) -> Self:
        """Takes the last `count` of sound bars [bars, 6]. Wall `times` may go on, for a horizon."""
        basis = Basis.of(bars)
        return cls.of_changes(times, torch.from_numpy(basis.changes(bars)), basis, step, count)

    @classmethod
    def of_changes(cls, times: Integers, changes: Tensor, basis: Basis, step: int, count: int) -> Self:
        """Takes the changes [5, bars] in place of the bars."""
        known = changes.size(1)
        first = max(known - count, 0)
        seasons, features = timetable(times, sizes_of(changes), step, first)
        plain = changes / seasons[:, :known]
        weights = _weights_by_age(1 << int(first).bit_length())
        previous_returns = F.pad(plain[RETURN], (1, 0))[:first]
        return cls(
            plain[:, first:].float(),
            seasons[:, first:known].float(),
            features[:, : known - first],
            (tracked(plain[:, :first], previous_returns) @ weights[len(weights) - first :]).float(),
            Ahead(seasons[:, known:].float(), features[:, known - first :]),
            basis,
        )

    @property
    def length(self) -> int:
        """The number of its bars."""
        return self.changes.size(1)


class Moves(NamedTuple):
    """Stretches as the models read them, padded on the right."""

    values: Tensor  # [series, bars, 5]
    conditions: Tensor  # [series, bars, n]: what is known of the next bar at the close of each
    units: Tensor  # [5, series, bars], without seasons. A unit is 0 until something has moved.
    sums: Tensor  # [8, decays, series, bars], after each bar

    @classmethod
    def of(cls, stretches: Sequence[Stretch], width: int) -> Self:
        """Measures each bar against those before it. The result is `width` bars wide."""
        changes = _padded([each.changes for each in stretches], width)
        features = _padded([each.timetable for each in stretches], width)
        earlier = torch.stack([each.earlier for each in stretches], -1)
        previous_returns = torch.cat([last_returns(earlier)[:, None], changes[RETURN, :, :-1]], 1)
        sums = _running_sums(earlier, tracked(changes, previous_returns))
        units, bearings = read_sums(sums)
        # With nothing before it, the first bar of a history is its own measure.
        units = torch.where(sums[0, -1, :, :-1] > 0, units[..., :-1], units[..., 1:])
        return cls(
            to_moves(changes, units).movedim(0, -1),
            torch.cat([bearings[..., 1:], features]).movedim(0, -1),
            units,
            sums[..., 1:],
        )


class MovesScale(NamedTuple):
    """What turns the moves of one stretch back into bars."""

    units: Tensor  # [5, bars], with their seasons
    starts: Floats  # [bars]: the change from the last close back to the close before each bar
    basis: Basis

    @classmethod
    def of(cls, stretch: Stretch, moves: Moves) -> Self:
        """Takes a stretch and its moves."""
        returns = (stretch.changes * stretch.seasons)[RETURN].double().numpy()
        return cls(moves.units[:, 0] * stretch.seasons, -returns[::-1].cumsum()[::-1], stretch.basis)

    def restore(self, moves: NDArray[np.float32]) -> Floats:
        """Turns moves [1, bars, 5] into bars [1, bars, 6]. Each starts from the real close before it."""
        if moves.shape[1] != len(self.starts):
            raise CandlewickError(f"These tokens were of {len(self.starts)} bars. Give one for each.")
        changes = to_changes(torch.from_numpy(moves[0]).T, self.units).double().numpy()
        changes[[GAP, RETURN]] += self.starts
        return self.basis.bars(changes[..., None]).swapaxes(0, 1)


def to_moves(changes: Tensor, units: Tensor) -> Tensor:
    """Turns changes [5, ...] into moves, whose tails are drawn in so that a few bits can cover them."""
    ratios = (changes / units.clamp(min=TINY)).clamp(-LARGEST_MOVE, LARGEST_MOVE)
    volumes = torch.where(units[VOLUME:] > 0, (ratios[VOLUME:] + FLOOR).log(), 0)
    return torch.cat([(STRETCH * ratios[:VOLUME]).asinh(), volumes])


def to_changes(moves: Tensor, units: Tensor) -> Tensor:
    """Turns any moves [5, ...] back into changes, with no wick or volume below 0."""
    gaps, upper_wicks, lower_wicks, returns = moves[:VOLUME].sinh() / STRETCH
    volumes = moves[VOLUME].exp() - FLOOR
    ratios = [gaps, upper_wicks.clamp(min=0), lower_wicks.clamp(min=0), returns, volumes.clamp(min=0)]
    return torch.stack(ratios).clamp(-LARGEST_MOVE, LARGEST_MOVE) * units


def _padded(parts: Sequence[Tensor], width: int) -> Tensor:
    """Joins [columns, bars] of any lengths into [columns, series, width]."""
    joined = torch.zeros(len(parts[0]), len(parts), width)
    for row, part in enumerate(parts):
        joined[:, row, : part.size(1)] = part
    return joined


def _running_sums(earlier: Tensor, values: Tensor) -> Tensor:
    """Turns values [8, series, bars] into sums [8, decays, series, 1 + bars], the first of them `earlier`."""
    sums = torch.cat([earlier[..., None], values[:, None].expand(-1, len(DECAYS), -1, -1)], -1)
    reach = 1
    while reach < sums.size(-1):  # each pass doubles the bars that a sum has taken in
        sums[..., reach:] += _weights(np.array(reach)).float()[:, None, None] * sums[..., :-reach]
        reach *= 2
    return sums


@cache
def _weights_by_age(length: int) -> Tensor:
    """[length, decays], for bars from the oldest to the latest."""
    return _weights(np.arange(length)[::-1])


def _weights(ages: Integers) -> Tensor:
    weights = np.array(DECAYS) ** ages[..., None]
    return torch.from_numpy(np.where(weights > 1e-12, weights, 0))  # products of smaller numbers can be slow
