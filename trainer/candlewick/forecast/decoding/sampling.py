"""Turns logits into tokens, with random numbers that were drawn beforehand."""

import math
from dataclasses import dataclass
from numbers import Integral, Real

import torch
from torch import Tensor

from candlewick_data.errors import CandlewickError

UNIFORMS_PER_TOKEN = 2


@dataclass(frozen=True)
class Sampling:
    """How tokens are drawn: temperature, then top-k, then top-p. The defaults truncate nothing."""

    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0

    def __post_init__(self) -> None:
        if not (isinstance(self.temperature, Real) and 0 <= self.temperature < math.inf):
            raise CandlewickError(f"The temperature must be 0 (greedy) or more, not {self.temperature}.")
        if not (isinstance(self.top_k, Integral) and self.top_k >= 0):
            raise CandlewickError(f"top_k must be a whole number, or 0 for every token, not {self.top_k}.")
        if not (isinstance(self.top_p, Real) and 0 < self.top_p <= 1):
            raise CandlewickError(f"top_p must be above 0 and at most 1, not {self.top_p}.")

    @property
    def greedy(self) -> bool:
        """Whether the likeliest token is always drawn."""
        return self.temperature == 0 or self.top_k == 1

    def weights(self, logits: Tensor) -> Tensor:
        """Returns chances [..., tokens], up to a common factor."""
        logits = logits.float()
        if self.temperature != 1:
            logits = (logits - logits.amax(-1, keepdim=True)) / max(self.temperature, 1e-30)
        chances = logits.softmax(-1)
        if not self.top_k and self.top_p == 1:
            return chances
        best, tokens = chances.topk(min(self.top_k or chances.size(-1), chances.size(-1)))
        if self.top_p < 1:
            total = best.cumsum(-1)
            best = best * (total - best < self.top_p * total[..., -1:])
        return torch.zeros_like(chances).scatter_(-1, tokens, best)

    def draw(self, logits: Tensor, uniforms: Tensor) -> Tensor:
        """Turns logits [rows, tokens] and uniforms [rows, 2] in [0, 1) into tokens [rows]."""
        if self.greedy:
            return logits.argmax(-1)
        # First a block of tokens, then one within it. One long cumulative sum has so many edges that
        # rounding, which varies with the batch, would change some draw in most forecasts.
        block_size = 1 << (logits.size(-1).bit_length() // 2)
        blocks = self.weights(logits).unflatten(-1, (-1, block_size))
        block = _invert(blocks.sum(-1), uniforms[:, :1])
        within = blocks.gather(1, block[..., None].expand(-1, 1, block_size))[:, 0]
        return (block * block_size + _invert(within, uniforms[:, 1:]))[:, 0]

    def draw_in_order(self, logits: Tensor, order: Tensor, uniforms: Tensor) -> Tensor:
        """Draws with the same chances, but later in `order` [rows, tokens] for a larger first uniform."""
        place = _invert(self.weights(logits).gather(1, order), uniforms[:, :1])
        return order.gather(1, place)[:, 0]


def _invert(weights: Tensor, uniform: Tensor) -> Tensor:
    total = weights.cumsum(-1)
    return (total[:, :-1] <= uniform * total[:, -1:]).sum(-1, keepdim=True)
