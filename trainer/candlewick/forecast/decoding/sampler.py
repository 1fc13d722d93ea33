"""Samples paths in prices, for any number of series and any horizon, within a memory budget."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from candlewick.forecast.decoding.engine import Engine
from candlewick.forecast.decoding.sampling import UNIFORMS_PER_TOKEN, Sampling
from candlewick.model.inputs.levels import Scale
from candlewick.model.inputs.moves import MovesScale
from candlewick.windows.history import History
from candlewick_data.bars import COLUMNS, Floats
from candlewick_data.progress import Progress

# A batch takes no context that is shorter than this share of its longest: padding is wasted work.
LEAST_FILL = 0.7


def context_length(window: int, horizon: int) -> int:
    """Returns how many bars of history a model with this window reads."""
    return window - min(horizon, max(window // 4, 1))


@dataclass(frozen=True)
class Sampler(ABC):
    """Samples uncalibrated paths with an engine. Each kind of inputs has its own subclass."""

    engine: Engine
    window: int
    memory: int  # bytes
    sampling: Sampling
    raw: bool = False
    draws_per_bar: ClassVar[int] = 2  # the coarse token and the fine one

    def sample(
        self, histories: Sequence[History], futures: NDArray[np.datetime64], paths: int, seed: int
    ) -> Floats:
        """Returns paths [series, paths, horizon, 6] for future timestamps [series, horizon]."""
        return self.steered(histories, futures, paths, seed)

    def steered(
        self,
        histories: Sequence[History],
        futures: NDArray[np.datetime64],
        paths: int,
        seed: int,
        steer: Callable[[NDArray[np.float32], list[int]], None] | None = None,
    ) -> Floats:
        """Samples paths. `steer` changes in place the uniforms of a batch, given the places of its series."""
        horizon = futures.shape[1]
        contexts = [history.last(context_length(self.window, horizon)) for history in histories]
        result = np.empty((len(contexts), paths, horizon, len(COLUMNS)))
        with Progress("Sampling series", len(contexts)) as progress:
            for members in self.batches(contexts, 1 if self.sampling.greedy else paths, horizon):
                uniforms = self._uniforms([contexts[index] for index in members], paths, horizon, seed)
                if steer:
                    steer(uniforms, members)
                result[members] = self._continue(
                    [histories[index] for index in members], futures[members], uniforms
                )
                progress.advance(len(members))
        return result

    def embed(self, histories: Sequence[History], futures: NDArray[np.datetime64]) -> NDArray[np.float32]:
        """Returns the hidden states [series, d_model] that draw the bars at `futures` [series, 1]."""
        states = np.empty((len(histories), self.engine.predictor.config.d_model), np.float32)
        for members in self.batches([history.last(self.window) for history in histories], paths=0, horizon=0):
            states[members] = self._embed([histories[index] for index in members], futures[members])
        return states

    def batches(self, contexts: Sequence[History], paths: int, horizon: int) -> Iterator[list[int]]:
        """Yields indices of contexts of similar length that fit in memory together, or at least one."""
        order = sorted(range(len(contexts)), key=lambda index: -len(contexts[index]))
        start = 0
        while start < len(order):
            longest = len(contexts[order[start]])
            per_context, per_path = self.engine.bytes_needed(longest, min(horizon, self.window - longest))
            fitting = order[start : start + max(self.memory // (per_context + paths * per_path), 1)]
            members = [index for index in fitting if len(contexts[index]) >= LEAST_FILL * longest]
            if longest + horizon > self.window:  # where the window fills must not depend on the batch
                members = [index for index in members if len(contexts[index]) == longest]
            start += len(members)
            yield members

    @abstractmethod
    def bars_read(self, horizon: int) -> int:
        """Returns the most bars of a history that a forecast depends on."""

    @abstractmethod
    def normalise(self, history: History) -> tuple[NDArray[np.float32], Scale | MovesScale]:
        """Returns the latest window [1, bars, d_in] as the tokenizer reads it, and the way back to prices."""

    @abstractmethod
    def _embed(self, histories: Sequence[History], futures: NDArray[np.datetime64]) -> NDArray[np.float32]:
        """Does the work of `embed` for one batch."""

    @abstractmethod
    def _continue(
        self, histories: Sequence[History], futures: NDArray[np.datetime64], uniforms: NDArray[np.float32]
    ) -> Floats:
        """Does the work of `sample` for one batch."""

    def _uniforms(
        self, contexts: Sequence[History], paths: int, horizon: int, seed: int
    ) -> NDArray[np.float32]:
        shape = (1 if self.sampling.greedy else paths, horizon, self.draws_per_bar, UNIFORMS_PER_TOKEN)
        return np.stack([context.random(seed).random(shape, np.float32) for context in contexts])
