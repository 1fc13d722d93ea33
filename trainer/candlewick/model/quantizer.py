"""Binary spherical quantization: a unit vector becomes the signs of its elements."""

import torch
from torch import Tensor

from candlewick.model.config import TokenizerConfig


def quantize(latent: Tensor) -> Tensor:
    """The nearest code to each unit vector, with a straight-through gradient."""
    signs = torch.where(latent > 0, 1.0, -1.0)
    return (signs + (latent - latent.detach())) / float(latent.size(-1) ** 0.5)


def to_tokens(latent: Tensor, coarse_bits: int) -> tuple[Tensor, Tensor]:
    """[..., bits] to coarse and fine tokens [...]. Within each, bit i weighs 2^i."""
    number = ((latent > 0) * _bit_values(latent.size(-1), latent.device)).sum(-1)
    return number % 2**coarse_bits, number // 2**coarse_bits


def to_code(coarse: Tensor, fine: Tensor, coarse_bits: int, fine_bits: int) -> Tensor:
    """Turns tokens back into their unit vectors."""
    number = coarse + fine * 2**coarse_bits
    bits = number[..., None] & _bit_values(coarse_bits + fine_bits, number.device)
    return quantize(bits.float())


def bsq_loss(latent: Tensor, weights: Tensor, config: TokenizerConfig) -> tuple[Tensor, Tensor]:
    """The commitment and entropy terms of latents [batch, bars, bits], for bar weights that sum to 1."""
    weights = weights[..., None]
    commitment = (weights * (quantize(latent).detach() - latent).square()).sum()
    chance = torch.sigmoid(-4 * latent / latent.size(-1) ** 0.5)
    per_bar = (weights * _binary_entropy(chance)).sum()
    codebook = _binary_entropy((weights * chance).sum((0, 1))).sum()
    return config.beta * commitment, config.zeta * (config.gamma0 * per_bar - config.gamma * codebook)


def _bit_values(bits: int, device: torch.device) -> Tensor:
    return torch.ones(bits, dtype=torch.long, device=device) << torch.arange(bits, device=device)


def _binary_entropy(p: Tensor) -> Tensor:
    return -(p * torch.log(p + 1e-8) + (1 - p) * torch.log(1 - p + 1e-8))
