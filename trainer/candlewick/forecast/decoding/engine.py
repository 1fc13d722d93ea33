"""The models, ready to run on one device: normalised bars in, normalised paths out."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from candlewick.forecast.decoding.batch import Batch
from candlewick.forecast.decoding.hardware import GraphRunner, pieces, with_fast_products
from candlewick.forecast.decoding.ordering import TokenOrder
from candlewick.forecast.decoding.rollout import Rollout, decode, last_bars
from candlewick.forecast.decoding.sampling import Sampling
from candlewick.model.predictor import Predictor
from candlewick.model.tokenizer import Tokenizer

# A capture costs about two steps.
FEWEST_GRAPHED_STEPS = 4


class Engine:
    """Runs the tokenizer and the predictor on arrays, in one precision."""

    def __init__(self, tokenizer: Tokenizer, predictor: Predictor, dtype: torch.dtype) -> None:
        """Takes snapshots. Encoding stays in float32, so that precision never changes a context's tokens."""
        self.dtype, self.device = dtype, predictor.norm.weight.device
        self.encoder = with_fast_products(tokenizer, torch.float32)
        self.decoder = with_fast_products(tokenizer, dtype)
        self.predictor = with_fast_products(predictor, dtype)
        self.graphs = GraphRunner(self.device) if self.device.type == "cuda" else None

    def sample(
        self, batch: Batch, calendar: NDArray[np.int32], uniforms: NDArray[np.float32], sampling: Sampling
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Each context's last bar as the tokenizer gives it back, and paths [series, paths, horizon, 6]."""
        with self.running():
            tokens, lengths = self._encode(batch.scores), self.tensor(batch.lengths)
            rollout = Rollout(self.predictor, sampling, self.tensor(calendar), self.tensor(uniforms))
            rollout.prefill(tokens, self.tensor(batch.calendar), lengths, self.dtype, self._features(batch))
            self.finish(rollout)
            future = rollout.tokens.unflatten(1, uniforms.shape[:2])
            del rollout  # frees its caches for the decoder's
            values = (tokens.size(-1) + future[0, 0].numel()) * self.decoder.config.d_model
            decoded = [
                decode(self.decoder, tokens[:, series], lengths[series], future[:, series], self.dtype)
                for series in pieces(len(lengths), values, self.device)
            ]
            last, paths = (torch.cat(parts).numpy(force=True) for parts in zip(*decoded, strict=True))
            return last, paths

    def encode(self, bars: NDArray[np.float32]) -> NDArray[np.int64]:
        """Returns the coarse and fine tokens [2, series, bars] of normalised bars."""
        with self.running():
            return self._encode(bars).numpy(force=True)

    def decode(self, tokens: NDArray[np.int64]) -> NDArray[np.float32]:
        """Returns the normalised bars that tokens [2, series, bars] stand for."""
        with self.running():
            coarse, fine = self.tensor(tokens)
            return self.decoder.decode(coarse, fine).numpy(force=True)

    def embed(self, batch: Batch) -> NDArray[np.float32]:
        """Returns the predictor's hidden state after each context's last bar."""
        with self.running():
            calendar, features = self.tensor(batch.calendar), self._features(batch)
            hidden: Tensor = self.predictor(*self._encode(batch.scores), calendar, features=features)
            return last_bars(hidden, self.tensor(batch.lengths))[:, 0].float().numpy(force=True)

    @cached_property
    def token_order(self) -> TokenOrder:
        """The tokens of a model of moves, by their returns."""
        with self.running():
            return TokenOrder.of(self.encoder)

    def bytes_needed(self, context: int, horizon: int) -> tuple[int, int]:
        """The peak working memory of one context, and of each of its paths."""
        model, tokenizer = self.predictor.config, self.decoder.config
        cached = (model.n_layers + 1) * model.d_model  # keys of one bar, and as many values
        passing = 4 * max(4 * part.ff_dim + 6 * part.d_model for part in (model, tokenizer))
        scores = 3 * 4 * (context + horizon)
        logits = 8 * 4 * 2 ** max(model.s1_bits, model.s2_bits)
        drawing = horizon * (8 * cached + 4 * model.d_model) + passing + model.n_heads * scores + logits
        decoded = 4 * (4 * tokenizer.ff_dim + (2 * tokenizer.n_dec_layers + 6) * tokenizer.d_model)
        decoding = horizon * (decoded + tokenizer.n_heads * scores)
        return context * ((4 + self.dtype.itemsize) * cached + passing), max(drawing, decoding)

    def finish(self, rollout: Rollout) -> None:
        """Draws the rest of a rollout's bars."""
        steps = rollout.horizon - 1
        if self.graphs and steps >= FEWEST_GRAPHED_STEPS:
            self.graphs.repeat(partial(rollout.step, steps), steps)
        else:
            for drawn in range(1, rollout.horizon):
                rollout.step(drawn)

    def _encode(self, bars: NDArray[np.float32]) -> Tensor:
        scores = self.tensor(bars)
        parts = pieces(len(scores), scores.size(1) * self.encoder.config.d_model, self.device)
        return torch.cat([torch.stack(self.encoder.encode(scores[series])) for series in parts], 1)

    def _features(self, batch: Batch) -> Tensor | None:
        return None if batch.features is None else self.tensor(batch.features)

    def tensor(self, array: NDArray[Any] | Tensor) -> Tensor:
        """Puts an array on the device."""
        return torch.as_tensor(array, device=self.device)

    @contextmanager
    def running(self) -> Iterator[None]:
        """The context that the models must run in."""
        with (
            # A graph captured in inference mode leaves CUDA's generator unusable for a training graph.
            torch.inference_mode(self.graphs is None),
            torch.no_grad(),
            torch.autocast(self.device.type, enabled=False),  # a caller's must not change the precision
        ):
            yield
