"""Samples tokens bar by bar, and decodes them. Each context runs once, however many paths it has."""

from functools import partial

import torch
from torch import Tensor

from candlewick.forecast.decoding.cache import Cursor, KVCache
from candlewick.forecast.decoding.hardware import pieces
from candlewick.forecast.decoding.sampling import Sampling
from candlewick.model.config import FINE_HEADS
from candlewick.model.predictor import Predictor
from candlewick.model.tokenizer import Tokenizer


class Rollout:
    """The paths of a batch of contexts. Call `prefill`, then `step` for each bar after the first."""

    def __init__(
        self, predictor: Predictor, sampling: Sampling, conditions: Tensor, uniforms: Tensor
    ) -> None:
        """For future conditions [origins, horizon, n] and uniforms [origins, paths, horizon, 2, 2]."""
        self.predictor, self.sampling = predictor, sampling
        origins, self.paths, self.horizon = uniforms.shape[:3]
        self.conditions = conditions.repeat_interleave(self.paths, 0)
        self.uniforms = uniforms.flatten(0, 1)
        self.tokens = conditions.new_zeros((2, origins * self.paths, self.horizon), dtype=torch.long)
        self.bar = self.tokens.new_zeros(1)  # the latest one drawn; on the device, for a CUDA graph

    def prefill(
        self,
        tokens: Tensor,
        conditions: Tensor,
        lengths: Tensor,
        dtype: torch.dtype,
        features: Tensor | None = None,
    ) -> None:
        """Reads the contexts' tokens [2, series, bars] and draws the first bar of every path.

        `lengths` are [series], or [series, origins] where several origins each see a part of one context.
        In `features` [series, bars + horizon, n], each horizon follows its own context without padding.
        """
        self.features = features
        model, config = self.predictor, self.predictor.config
        self.cursor = Cursor(lengths, tokens.size(-1), self.paths, self.horizon - 1)
        self.caches = [KVCache(self.cursor, config.n_heads, config.d_model, dtype) for _ in model.trunk]
        self.fine_cache = KVCache(self.cursor, FINE_HEADS, config.d_model, dtype)
        latest = []
        for series in pieces(len(lengths), tokens.size(-1) * config.d_model, tokens.device):
            caches = [partial(cache.prefill, series) for cache in self.caches]
            known = None if features is None else features[series, : tokens.size(-1)]
            hidden = model(*tokens[:, series], conditions[series], caches=caches, features=known)
            self.fine_cache.store(series, *model.fine_head.keys_values(hidden))
            latest.append(last_bars(hidden, lengths[series]))
        self.draw_bar(torch.cat(latest).flatten(0, 1)[:, None].repeat_interleave(self.paths, 0), self.bar)

    def step(self, span: int) -> None:
        """Draws one more bar. `span` is at least the number drawn so far, and alone decides the shapes."""
        self.cursor.move(self.bar, span)
        hidden = self.predictor(
            *self.tokens.index_select(2, self.bar),
            self.conditions.index_select(1, self.bar),
            self.cursor.positions,
            [cache.extend for cache in self.caches],
            self._features_at(self.cursor.positions),
        )
        self.draw_bar(hidden, self.bar + 1)
        self.bar += 1  # only now, as the cursor holds this tensor

    def _features_at(self, positions: Tensor) -> Tensor | None:
        """[series * paths, 1] to [series * paths, 1, n]."""
        if self.features is None:
            return None
        return self.features.take_along_dim(positions.view(-1, self.paths, 1), 1).flatten(0, 1)[:, None]

    def draw_bar(self, hidden: Tensor, bar: Tensor) -> None:
        """Draws the tokens of this bar of every path, from the hidden state of the one before."""
        for_coarse, for_fine = self.uniforms.index_select(1, bar)[:, 0].unbind(1)
        coarse = self.draw_token(self.predictor.coarse_logits(hidden)[:, 0], for_coarse)
        logits = self.predictor.fine_logits(hidden, coarse[:, None], self.fine_cache.extend)
        fine = self.draw_token(logits[:, 0], for_fine, coarse)
        self.tokens.index_copy_(2, bar, torch.stack([coarse, fine])[..., None])

    def draw_token(self, logits: Tensor, uniforms: Tensor, coarse: Tensor | None = None) -> Tensor:
        """Draws each path's coarse token, or its fine one after `coarse`."""
        return self.sampling.draw(logits, uniforms)


def decode(
    tokenizer: Tokenizer, context: Tensor, lengths: Tensor, future: Tensor, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """Tokens [2, series, bars] and [2, series, paths, horizon] to normalised bars.

    Returns each context's last bar [series, 1, 6], and the paths [series, paths, horizon, 6].
    """
    config, (series, paths, horizon) = tokenizer.config, future.shape[1:]
    cursor = Cursor(lengths, context.size(-1), paths, horizon)
    caches = [KVCache(cursor, config.n_heads, config.d_model, dtype) for _ in tokenizer.decoder]
    known = tokenizer.decode(context[0], context[1], None, [partial(c.prefill, slice(None)) for c in caches])
    cursor.move(torch.arange(horizon, device=future.device), horizon)
    coarse, fine = future.flatten(1, 2)
    bars = tokenizer.decode(coarse, fine, cursor.positions, [cache.extend for cache in caches])
    return last_bars(known, lengths), bars.unflatten(0, (series, paths))


def last_bars(x: Tensor, lengths: Tensor) -> Tensor:
    """[series, bars, n] to [series, origins, n], for lengths [series] or [series, origins]."""
    return x.take_along_dim(lengths.view(len(x), -1, 1) - 1, 1)
