"""Samples paths in prices, for any number of series and any horizon, within a memory budget."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from candlewick.forecast.decoding.batch import Batch
from candlewick.forecast.decoding.engine import Engine
from candlewick.forecast.decoding.hardware import chunks
from candlewick.forecast.decoding.repair import enclose, restrain, stay_positive
from candlewick.forecast.decoding.sampling import UNIFORMS_PER_TOKEN, Sampling
from candlewick.model.inputs.levels import calendar_fields
from candlewick.windows.history import CLOSE, PRICES, History
from candlewick_data.bars import COLUMNS, Floats
from candlewick_data.progress import Progress

# A batch takes no context that is shorter than this share of its longest: padding is wasted work.
LEAST_FILL = 0.7


def context_length(window: int, horizon: int) -> int:
    """Returns how many bars of history a model with this window reads."""
    return window - min(horizon, max(window // 4, 1))


@dataclass(frozen=True)
class Sampler:
    """Samples uncalibrated paths with an engine. `raw` ones are neither anchored nor repaired."""

    engine: Engine
    window: int
    memory: int  # bytes
    sampling: Sampling
    raw: bool = False

    def sample(
        self, histories: Sequence[History], futures: NDArray[np.datetime64], paths: int, seed: int
    ) -> Floats:
        """Returns paths [series, paths, horizon, 6] for future timestamps [series, horizon]."""
        horizon = futures.shape[1]
        contexts = [history.last(context_length(self.window, horizon)) for history in histories]
        shape = (1 if self.sampling.greedy else paths, horizon, 2, UNIFORMS_PER_TOKEN)
        result = np.empty((len(contexts), paths, horizon, len(COLUMNS)))
        with Progress("Sampling series", len(contexts)) as progress:
            for members in self.batches(contexts, shape[0], horizon):
                batch = [contexts[index] for index in members]
                uniforms = np.stack([context.random(seed).random(shape, np.float32) for context in batch])
                sampled = self._sample_to_the_end(batch, futures[members], uniforms)
                if not self.raw:
                    # Only once: a floor under each window's own prices would sink until it underflowed.
                    for own, context in zip(sampled, batch, strict=True):
                        stay_positive(own, context.bars)
                result[members] = sampled
                progress.advance(len(members))
        return result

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

    def _sample_to_the_end(
        self, contexts: list[History], futures: NDArray[np.datetime64], uniforms: NDArray[np.float32]
    ) -> Floats:
        """Each time the window fills, every path goes on from its own latest bars, as a new forecast."""
        horizon = futures.shape[1]
        done = min(horizon, self.window - len(contexts[0]))
        result = np.empty((*uniforms.shape[:3], len(COLUMNS)))
        result[:, :, :done] = self._sample_window(contexts, futures[:, :done], uniforms[:, :, :done])
        while done < horizon:
            length = context_length(self.window, horizon - done)
            ahead = slice(done, min(horizon, done + self.window - length))
            rows = np.array(list(np.ndindex(uniforms.shape[:2])))
            per_row = sum(self.engine.bytes_needed(length, ahead.stop - done))
            for chunk in chunks(len(rows), self.memory // per_row):
                series, path = rows[chunk].T
                latest = slice(max(done - length, 0), done)
                continued = [
                    contexts[s].followed_by(futures[s, latest], result[s, p, latest], after=latest.start)
                    for s, p in rows[chunk]
                ]
                continued = [history.last(length) for history in continued]
                bars = self._sample_window(
                    continued, futures[series, ahead], uniforms[series, path, None, ahead]
                )[:, 0]
                if not self.raw:
                    for own, history, index in zip(bars, continued, series, strict=True):
                        restrain(own, history.bars, contexts[index].bars, may_fade=self.sampling.greedy)
                result[series, path, ahead] = bars
            done = ahead.stop
        return result

    def _sample_window(
        self, contexts: list[History], futures: NDArray[np.datetime64], uniforms: NDArray[np.float32]
    ) -> Floats:
        batch = Batch.of(contexts, self.engine.predictor.covariates, futures.shape[1])
        calendar = calendar_fields(futures)
        per_context, per_path = self.engine.bytes_needed(len(contexts[0]), futures.shape[1])
        room = (self.memory // len(contexts) - per_context) // per_path
        parts = [
            self.engine.sample(batch, calendar, uniforms[:, chunk], self.sampling)
            for chunk in chunks(uniforms.shape[1], room)
        ]
        scores = np.concatenate([paths for _, paths in parts], axis=1)
        bars = batch.scale.restore(scores.reshape(len(contexts), -1, len(COLUMNS))).reshape(scores.shape)
        if not self.raw:
            for paths, context, last in zip(bars, contexts, batch.scale.restore(parts[0][0]), strict=True):
                # The tokenizer's error on the last close would otherwise be a jump on the first bar.
                paths[..., PRICES] += context.bars[-1, CLOSE] - last[0, CLOSE]
                enclose(paths)
        return bars
