"""The tokenizer turns each normalised bar into a coarse and a fine token, and back."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from candlewick.model.config import MOVES, TokenizerConfig
from candlewick.model.inputs.changes import RETURN
from candlewick.model.inputs.tails import TAIL_BITS, tail_signs, within_tails
from candlewick.model.layers import Attend, BarBlock, Block, Float32Linear, Transformer
from candlewick.model.quantizer import quantize, to_code, to_tokens

LEAST_SPREAD = 0.01


class Reconstruction(NamedTuple):
    """What the tokenizer makes of bars in training."""

    latent: Tensor  # [batch, bars, bits]
    coarse: Tensor  # [batch, bars, d_in], from the coarse bits alone
    full: Tensor  # [batch, bars, d_in]
    spread: Tensor | None  # of moves around `full`


class Tokenizer(nn.Module):
    """A causal autoencoder with binary spherical quantization between its halves."""

    def __init__(self, config: TokenizerConfig) -> None:
        super().__init__()
        self.config = config
        bits = config.s1_bits + config.s2_bits
        # Moves are scaled by earlier bars already. A token then means the same wherever it stands.
        block = BarBlock if config.inputs == MOVES else Block
        # The official layer counts include the projections at either end.
        self.embed = Float32Linear(config.d_in, config.d_model)
        self.encoder = Transformer(config, config.n_enc_layers - 1, block)
        self.to_latent = Float32Linear(config.d_model, bits - TAIL_BITS * (config.inputs == MOVES))
        self.from_coarse = Float32Linear(config.s1_bits, config.d_model)
        self.from_code = Float32Linear(bits, config.d_model)
        self.decoder = Transformer(config, config.n_dec_layers - 1, block)
        self.head = Float32Linear(config.d_model, config.d_in)
        self.spread_head = Float32Linear(config.d_model, config.d_in) if config.inputs == MOVES else None

    def latent(self, bars: Tensor) -> Tensor:
        """Encodes normalised bars as unit vectors, before quantization."""
        learnt = F.normalize(self.to_latent(self.encoder(self.embed(bars))), dim=-1)
        if self.config.inputs != MOVES:
            return learnt
        return F.normalize(
            torch.cat([learnt * learnt.size(-1) ** 0.5, tail_signs(bars[..., RETURN])], -1), dim=-1
        )

    def encode(self, bars: Tensor) -> tuple[Tensor, Tensor]:
        """Normalised bars [batch, bars, d_in] to coarse and fine tokens [batch, bars]."""
        return to_tokens(self.latent(bars), self.config.s1_bits)

    def decode(
        self, coarse: Tensor, fine: Tensor, positions: Tensor | None = None, caches: Sequence[Attend] = ()
    ) -> Tensor:
        """Turns tokens [batch, bars] back into normalised bars [batch, bars, d_in]."""
        bars: Tensor = self.head(self._decoded(coarse, fine, positions, caches))
        return bars

    def draw(self, coarse: Tensor, fine: Tensor, normals: Tensor) -> Tensor:
        """Returns moves from among all that have these tokens. Their mean alone would be too tame."""
        hidden = self._decoded(coarse, fine)
        moves: Tensor = self.head(hidden) + normals * self._spread(hidden)
        moves[..., RETURN] = within_tails(
            moves[..., RETURN], fine >> (self.config.s2_bits - TAIL_BITS), normals[..., RETURN]
        )
        return moves

    def forward(self, bars: Tensor) -> Reconstruction:
        latent = self.latent(bars)
        code = quantize(latent)
        both = torch.cat([self.from_coarse(code[..., : self.config.s1_bits]), self.from_code(code)])
        hidden = self.decoder(both)
        spread = None if self.spread_head is None else self._spread(hidden[len(bars) :])
        from_coarse, from_all = self.head(hidden).chunk(2)
        return Reconstruction(latent, from_coarse, from_all, spread)

    def _decoded(
        self, coarse: Tensor, fine: Tensor, positions: Tensor | None = None, caches: Sequence[Attend] = ()
    ) -> Tensor:
        code = to_code(coarse, fine, self.config.s1_bits, self.config.s2_bits)
        hidden: Tensor = self.decoder(self.from_code(code), positions, caches)
        return hidden

    def _spread(self, hidden: Tensor) -> Tensor:
        assert self.spread_head is not None
        return LEAST_SPREAD + torch.sigmoid(self.spread_head(hidden) - 1)
