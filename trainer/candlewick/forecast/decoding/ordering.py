"""Tokens of moves in the order of their returns, so that a larger random number draws a larger return."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from candlewick.forecast.decoding.hardware import chunks
from candlewick.model.inputs.changes import RETURN
from candlewick.model.quantizer import to_code
from candlewick.model.tokenizer import Tokenizer

DECODED_AT_ONCE = 8192
MOST_ORDERED_BITS = 20  # a million pairs of tokens


class TokenOrder(NamedTuple):
    """From the deepest fall to the steepest rise."""

    coarse: Tensor  # [coarse tokens]
    fine: Tensor  # [coarse tokens, fine tokens]

    @classmethod
    def of(cls, tokenizer: Tokenizer) -> Self:
        """Decodes every pair of tokens. The tokenizer of moves needs no context for that."""
        config, device = tokenizer.config, tokenizer.head.weight.device
        coarse = torch.arange(2**config.s1_bits, device=device)[:, None]
        fine = torch.arange(2**config.s2_bits, device=device)
        code = to_code(coarse, fine[:1], config.s1_bits, config.s2_bits)[..., : config.s1_bits]
        rough = tokenizer.head(tokenizer.decoder(tokenizer.from_coarse(code)))
        no_spread = torch.zeros(config.d_in, device=device)
        exact = [
            tokenizer.draw(coarse[some], fine, no_spread)[..., RETURN]
            for some in chunks(len(coarse), DECODED_AT_ONCE // len(fine))
        ]
        return cls(rough[:, 0, RETURN].argsort(stable=True), torch.cat(exact).argsort(stable=True))
