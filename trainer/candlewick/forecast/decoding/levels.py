"""Samples paths from a model that reads levels."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from candlewick.forecast.decoding.batch import Batch
from candlewick.forecast.decoding.hardware import chunks
from candlewick.forecast.decoding.repair import enclose, restrain, stay_positive
from candlewick.forecast.decoding.sampler import Sampler, context_length
from candlewick.model.inputs.levels import Scale, calendar_fields
from candlewick.windows.history import CLOSE, PRICES, History
from candlewick_data.bars import COLUMNS, Floats


class LevelsSampler(Sampler):
    """Anchors paths on the last close and repairs their bars, unless they are to be `raw`."""

    def bars_read(self, horizon: int) -> int:
        return context_length(self.window, horizon)

    def normalise(self, history: History) -> tuple[NDArray[np.float32], Scale]:
        batch = Batch.of([history.last(self.window)])
        return batch.scores, batch.scale

    def _embed(self, histories: Sequence[History], futures: NDArray[np.datetime64]) -> NDArray[np.float32]:
        contexts = [history.last(self.window) for history in histories]
        return self.engine.embed(Batch.of(contexts, self.engine.predictor.covariates))

    def _continue(
        self, histories: Sequence[History], futures: NDArray[np.datetime64], uniforms: NDArray[np.float32]
    ) -> Floats:
        contexts = [history.last(self.bars_read(futures.shape[1])) for history in histories]
        sampled = self._sample_to_the_end(contexts, futures, uniforms)
        if not self.raw:
            # Only once: a floor under each window's own prices would sink until it underflowed.
            for own, context in zip(sampled, contexts, strict=True):
                stay_positive(own, context.bars)
        return sampled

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
