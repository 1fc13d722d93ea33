"""The hidden state after each bar of a series, with one pass over its moves for many origins.

A bar is read with the time of the next. Later origins know that time, but the bar's own could only guess it.
So where the guess was wrong, as before a holiday, the bar is read a second time, and none attends to that.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from candlewick.forecast.decoding.engine import Engine
from candlewick.forecast.decoding.moves import wall_times
from candlewick.forecast.decoding.sampler import Sampler
from candlewick.model.inputs.changes import Basis
from candlewick.model.inputs.moves import Moves, Stretch
from candlewick.model.inputs.timetable import TIMETABLE, sizes_of, timetable
from candlewick.windows.history import History, history_bars
from candlewick_data.bars import Integers
from candlewick_data.times.calendars import future_timestamps

GUESSED_BARS = 128  # at a time


class Pass(NamedTuple):
    """The bars that a run of origins attends to."""

    stretch: Stretch
    places: Integers  # in the stretch, of the bars that are read a second time
    timetable: NDArray[np.float32]  # [places, n], by their guesses

    @classmethod
    def of(cls, history: History, first: int, length: int) -> Self:
        """Takes the last `length` bars of a history, whose origins know its `first` bars or more."""
        times = wall_times(history.timestamps)
        start = History(history.timestamps[:first], history.bars[:first])
        step = start.step
        basis = Basis.of(start.bars)
        changes = torch.from_numpy(basis.changes(history.bars))
        sizes = sizes_of(changes)
        places = []
        features = []
        for known, guess in _wrong_guesses(times, first, step, history.zone):
            _, guessed = timetable(np.append(times[:known], guess), sizes[:, :known], step, known - 1)
            places.append(known - 1 - (len(history) - length))
            features.append(guessed[:, 0])
        return cls(
            Stretch.of_changes(times, changes, basis, step, length), np.array(places), np.stack(features)
        )


def states_along(
    sampler: Sampler, histories: Sequence[History], firsts: Sequence[int]
) -> list[NDArray[np.float32]]:
    """Returns for each history the states [origins, d_model] after its `first` bars and each later one.

    The first origin attends to half a window, and each later one to one more bar.
    """
    half = sampler.window - sampler.window // 2
    attended = [
        history.last(len(history) - first + half) for history, first in zip(histories, firsts, strict=True)
    ]
    states = {}
    for members in sampler.batches(attended, paths=0, horizon=0):
        passes = [Pass.of(histories[index], firsts[index], len(attended[index])) for index in members]
        for index, own in zip(members, _read(sampler.engine, passes), strict=True):
            origins = len(histories[index]) - firsts[index] + 1
            states[index] = own[-origins:]
    return [states[index] for index in range(len(histories))]


def _wrong_guesses(times: Integers, known: int, step: int, zone: str | None) -> Iterator[tuple[int, int]]:
    """Yields the bars known and the time guessed next, wherever another came or none has yet."""
    while known <= len(times):
        guesses = _guesses(times[:known][-history_bars(step) :].tobytes(), zone)
        later = times[known : known + GUESSED_BARS - 1]
        right = int(np.append(guesses[: len(later)] == later, False).argmin())
        yield known + right, guesses.item(right)
        known += right + 1


@lru_cache(maxsize=512)  # the stocks of a market share their holidays
def _guesses(times: bytes, zone: str | None) -> Integers:
    return wall_times(future_timestamps([np.frombuffer(times, "M8[ns]")], GUESSED_BARS, zones=[zone])[0])


def _read(engine: Engine, passes: Sequence[Pass]) -> list[NDArray[np.float32]]:
    """Returns the states [bars, d_model] of each pass. Its second readings follow its padded bars."""
    width = max(each.stretch.length for each in passes)
    moves = Moves.of([each.stretch for each in passes], width)
    again = [slice(width, width + len(each.places)) for each in passes]
    places = np.zeros((len(passes), max(part.stop for part in again)), np.int64)
    places[:, :width] = np.arange(width)
    for row, each in enumerate(passes):
        places[row, again[row]] = each.places
    rows = np.arange(len(passes))[:, None]
    tokens = engine.encode(moves.values.numpy())[:, rows, places]
    conditions = moves.conditions.numpy()[rows, places]
    for row, each in enumerate(passes):
        conditions[row, again[row], -TIMETABLE:] = each.timetable

    with engine.running():
        positions = engine.tensor(places)
        columns = torch.arange(positions.size(1), device=engine.device)
        visible = (columns < positions[:, None, :, None]) | (columns == columns[:, None])
        attend = [
            partial(F.scaled_dot_product_attention, attn_mask=visible)
        ] * engine.predictor.config.n_layers
        hidden = engine.predictor(*engine.tensor(tokens), engine.tensor(conditions), positions, attend)
        states = hidden.float().numpy(force=True)
    for row, each in enumerate(passes):
        states[row, each.places] = states[row, again[row]]
    return [states[row, : each.stretch.length] for row, each in enumerate(passes)]
