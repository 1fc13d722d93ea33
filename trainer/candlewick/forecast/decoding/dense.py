"""Forecasts from one bar after another of a series, with one pass over its moves for many origins."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from candlewick.forecast.decoding.moves import Memory, MovesSampler, wall_times
from candlewick.forecast.decoding.moves_rollout import Outlook
from candlewick.forecast.decoding.sampler import LEAST_FILL, context_length
from candlewick.model.inputs.changes import Basis
from candlewick.model.inputs.moves import Ahead, Moves, Stretch
from candlewick.model.inputs.timetable import sizes_of, timetable
from candlewick.windows.history import History
from candlewick_data.bars import COLUMNS, Floats, Integers

BATCH_ORIGINS = 256


class Pass(NamedTuple):
    """The bars of a run of origins, and what each origin knows of its own horizon."""

    stretch: Stretch
    horizons: list[Ahead]


class DenseSampler(MovesSampler):
    """Each origin attends to between half and all of the bars that it would alone, and to none after it."""

    def sample(
        self, histories: Sequence[History], futures: NDArray[np.datetime64], paths: int, seed: int
    ) -> Floats:
        horizon = futures.shape[1]
        length = context_length(self.window, horizon)
        # Covariates are scaled on each context, and a long horizon gives each path a context of its own.
        if self.engine.predictor.covariates or length + horizon > self.window:
            return super().sample(histories, futures, paths, seed)
        bases = [Basis.of(history.bars) for history in histories]
        result = np.empty((len(histories), paths, horizon, len(COLUMNS)))
        for runs in _similar(list(_runs(histories, bases, futures, longest=length // 2))):
            # A shorter run repeats its last origin.
            origins = np.array([np.minimum(run.start + np.arange(len(runs[0])), run[-1]) for run in runs])
            passes = [self._pass(histories, futures, run, length - length // 2) for run in runs]
            contexts = [histories[index].last(length) for index in origins.ravel().tolist()]
            uniforms = self._uniforms(contexts, paths, horizon, seed)
            changes = self._changes(*self._read_passes(passes, origins - origins[:, :1]), uniforms)
            for row, index in enumerate(origins.flat):
                result[index] = bases[index].bars(changes[:, row])
        return result

    def _pass(
        self, histories: Sequence[History], futures: NDArray[np.datetime64], run: range, fewest_bars: int
    ) -> Pass:
        """The first origin attends to `fewest_bars`, and each later one to one more."""
        first = histories[run[0]].last(self.bars_read(futures.shape[1]))
        step = first.step
        bars = np.vstack([first.bars, *(histories[index].bars[-1] for index in run[1:])])
        times = wall_times(first.timestamps, futures[run, 0])
        stretch = Stretch.of(times, bars, step, fewest_bars + len(run) - 1)
        sizes = sizes_of(torch.from_numpy(stretch.basis.changes(bars)))
        horizons = []
        for known, future in enumerate(futures[run], len(first)):
            own_times = np.append(times[:known], wall_times(future))
            seasons, features = timetable(own_times, sizes[:, :known], step, known)
            horizons.append(Ahead(seasons[:, known:].float(), features))
        return Pass(stretch, horizons)

    def _read_passes(self, passes: Sequence[Pass], places: Integers) -> tuple[Memory, Outlook]:
        """`places` [passes, origins] are those of the origins within their runs."""
        stretches = [each.stretch for each in passes]
        moves = Moves.of(stretches, max(each.length for each in stretches))
        lengths = np.array([[each.stretch.length - len(each.horizons) + 1] for each in passes]) + places
        sums = moves.sums[:, :, torch.arange(len(passes))[:, None], torch.from_numpy(lengths - 1)].flatten(2)
        horizons = [each.horizons[place] for each, own in zip(passes, places, strict=True) for place in own]
        return self._memory(moves, lengths), Outlook.of(horizons, sums, self.engine.device)


def _similar(runs: list[range]) -> Iterator[list[range]]:
    """Yields batches of runs, longest first, that need little padding."""
    runs = sorted(runs, key=len, reverse=True)
    while runs:
        longest = len(runs[0])
        batch = [run for run in runs[: max(BATCH_ORIGINS // longest, 1)] if len(run) >= LEAST_FILL * longest]
        runs = runs[len(batch) :]
        yield batch


def _runs(
    histories: Sequence[History], bases: Sequence[Basis], futures: NDArray[np.datetime64], longest: int
) -> Iterator[range]:
    """Yields runs in which each history is the one before it, with the bar that was expected to follow."""
    start = 0
    for index in range(1, len(histories)):
        before, after = histories[index - 1 : index + 1]
        shared = min(len(before), len(after) - 1)
        # A later bar may show a split, a bad tick or a halt, of which earlier origins must not learn.
        follows = (
            after.timestamps[-1] == futures[index - 1, 0]
            and bases[index].is_like(bases[index - 1])
            and np.array_equal(before.timestamps[-shared:], after.timestamps[-shared - 1 : -1])
            and np.array_equal(before.bars[-shared:], after.bars[-shared - 1 : -1])
        )
        if not follows or index - start > longest:
            yield range(start, index)
            start = index
    yield range(start, len(histories))
