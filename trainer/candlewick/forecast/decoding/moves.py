"""Samples paths from a model that reads moves."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import ndtr
from torch import Tensor

from candlewick.forecast.decoding.hardware import chunks
from candlewick.forecast.decoding.moves_rollout import RETURN_DRAWS, MovesRollout, Outlook
from candlewick.forecast.decoding.ordering import MOST_ORDERED_BITS, TokenOrder
from candlewick.forecast.decoding.rollout import last_bars
from candlewick.forecast.decoding.sampler import Sampler, context_length
from candlewick.forecast.decoding.tether import Tether
from candlewick.model.covariates import features
from candlewick.model.inputs.moves import Moves, MovesScale, Stretch
from candlewick.windows.history import LONGEST_HISTORY, History
from candlewick_data.bars import Floats, Integers

LARGEST_UNIFORM = 1 - 2**-24  # in float32. At 1, a token without any chance could be drawn


def wall_times(*timestamps: NDArray[np.datetime64]) -> Integers:
    """Joins timestamps, as nanoseconds."""
    return np.concatenate(timestamps).astype("M8[ns]").view(np.int64)


class Memory(NamedTuple):
    """The bars that the predictor attends to, padded on the right."""

    tokens: Tensor  # [2, series, bars]
    conditions: Tensor  # [series, bars, n]
    lengths: Tensor  # [series, origins]: how many of the bars each origin sees
    features: Tensor | None  # [series, bars + horizon, n] of any covariates

    def after(self, rollout: MovesRollout, keep: int) -> Memory:
        """Returns each path's latest bars, as a series of its own. No series may be padded."""
        paths = rollout.paths
        tokens = torch.cat([self.tokens.repeat_interleave(paths, 1), rollout.tokens], 2)
        conditions = torch.cat([self.conditions.repeat_interleave(paths, 0), rollout.conditions], 1)
        first = tokens.size(2) - keep
        ahead = None if self.features is None else self.features[:, first:].repeat_interleave(paths, 0)
        lengths = self.lengths.new_full((len(conditions), 1), keep)
        return Memory(tokens[..., first:], conditions[:, first:], lengths, ahead)


@dataclass(frozen=True)
class MovesSampler(Sampler):
    """Its bars are valid as they are drawn, so `raw` changes nothing."""

    order: TokenOrder | None = None  # with it, the `RETURN_DRAWS` of each bar raise its return
    draws_per_bar = 5  # three more pairs of uniforms, for the five moves within a token

    @property
    def can_follow(self) -> bool:
        """Whether the model has few enough tokens to put them in order."""
        config = self.engine.encoder.config
        return config.s1_bits + config.s2_bits <= MOST_ORDERED_BITS

    def follow(
        self,
        histories: Sequence[History],
        futures: NDArray[np.datetime64],
        shocks: Sequence[NDArray[np.float32]],
        seed: int,
    ) -> Floats:
        """Returns paths whose returns rise and fall with standard normals [paths, horizon, 3] of each series.

        They have the same distribution as those of `sample`, since the order of tokens changes no chance.
        """

        def steer(uniforms: NDArray[np.float32], members: list[int]) -> None:
            for own, index in zip(uniforms, members, strict=True):
                own[..., *RETURN_DRAWS] = ndtr(shocks[index]).clip(max=LARGEST_UNIFORM)

        ordered = replace(self, order=self.engine.token_order)
        return ordered.steered(histories, futures, len(shocks[0]), seed, steer)

    def bars_read(self, horizon: int) -> int:
        return max(LONGEST_HISTORY, self.window)

    def normalise(self, history: History) -> tuple[NDArray[np.float32], MovesScale]:
        stretch = self._stretch(history, history.timestamps[:0], self.window)
        moves = Moves.of([stretch], stretch.length)
        return moves.values.numpy(), MovesScale.of(stretch, moves)

    def _embed(self, histories: Sequence[History], futures: NDArray[np.datetime64]) -> NDArray[np.float32]:
        _, memory, _ = self._read(histories, futures, self.window)
        known = None if memory.features is None else memory.features[:, : memory.tokens.size(2)]
        with self.engine.running():
            hidden = self.engine.predictor(*memory.tokens, memory.conditions, features=known)
            return last_bars(hidden, memory.lengths)[:, 0].float().numpy(force=True)

    def _continue(
        self, histories: Sequence[History], futures: NDArray[np.datetime64], uniforms: NDArray[np.float32]
    ) -> Floats:
        stretches, memory, outlook = self._read(
            histories, futures, context_length(self.window, futures.shape[1])
        )
        changes = self._changes(memory, outlook, uniforms)
        return np.stack([each.basis.bars(changes[:, row]) for row, each in enumerate(stretches)])

    def _read(
        self, histories: Sequence[History], futures: NDArray[np.datetime64], length: int
    ) -> tuple[list[Stretch], Memory, Outlook]:
        stretches = [self._stretch(*pair, length) for pair in zip(histories, futures, strict=True)]
        lengths = np.array([each.length for each in stretches])
        moves = Moves.of(stretches, int(lengths.max()))
        memory = self._memory(moves, lengths[:, None])
        if covariates := self.engine.predictor.covariates:
            values = [history.last(length).covariates for history in histories]
            known = features(covariates, values, lengths, lengths.max() + futures.shape[1])
            memory = memory._replace(features=self.engine.tensor(known))
        sums = moves.sums[:, :, torch.arange(len(lengths)), torch.from_numpy(lengths - 1)]
        return stretches, memory, Outlook.of([each.ahead for each in stretches], sums, self.engine.device)

    def _memory(self, moves: Moves, lengths: Integers) -> Memory:
        tokens = self.engine.encode(moves.values.numpy())
        on_device = self.engine.tensor
        return Memory(on_device(tokens), on_device(moves.conditions), on_device(lengths), None)

    def _stretch(self, history: History, future: NDArray[np.datetime64], length: int) -> Stretch:
        history = history.last(self.bars_read(len(future)))
        return Stretch.of(wall_times(history.timestamps, future), history.bars, history.step, length)

    def _changes(
        self, memory: Memory, outlook: Outlook, uniforms: NDArray[np.float32]
    ) -> NDArray[np.float32]:
        """Returns changes [5, origins, paths, horizon], drawing as many paths at once as memory allows."""
        series, bars = memory.tokens.shape[1:]
        origins, paths, horizon = uniforms.shape[:3]
        per_context, per_path = self.engine.bytes_needed(bars, min(horizon, self.window - bars))
        if bars + horizon > self.window:
            per_path += sum(self.engine.bytes_needed(self.window, 0))
        room = (self.memory - series * per_context) // (origins * per_path)
        with self.engine.running():
            parts = [
                self._roll(memory, outlook, self.engine.tensor(uniforms[:, some]))
                for some in chunks(paths, room)
            ]
            return torch.cat(parts, 2).numpy(force=True)

    def _roll(self, memory: Memory, outlook: Outlook, uniforms: Tensor) -> Tensor:
        """Each time the window fills, every path goes on from its own latest bars."""
        engine = self.engine
        shape = uniforms.shape[:2]
        tether = Tether(outlook.sums.repeat_interleave(shape[1], 2))
        parts = []
        while True:
            left = uniforms.size(2)
            count = min(left, self.window - memory.tokens.size(2))
            now = slice(count)
            rollout = MovesRollout(
                engine.predictor,
                engine.encoder,
                self.sampling,
                outlook.at(now),
                uniforms[:, :, now],
                tether,
                self.order,
            )
            rollout.prefill(memory.tokens, memory.conditions, memory.lengths, engine.dtype, memory.features)
            engine.finish(rollout)
            parts.append(rollout.changes)
            if count == left:
                return torch.cat(parts, 2).view(-1, *shape, sum(part.size(2) for part in parts))
            memory = memory.after(rollout, context_length(self.window, left - count))
            outlook = outlook.at(slice(count, None)).for_each_path(rollout.paths)._replace(sums=rollout.sums)
            uniforms = uniforms.flatten(0, 1)[:, None, count:]
