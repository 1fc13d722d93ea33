"""The causal transformer that the tokenizer and the predictor share."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from candlewick.model.config import Architecture

ROTARY_BASE = 10_000

Rotation = tuple[Tensor, Tensor]
# Queries, keys and values [batch, heads, bars, head] to outputs of that shape. A KV cache is one of these.
Attend = Callable[[Tensor, Tensor, Tensor], Tensor]


def causal_attention(query: Tensor, key: Tensor, value: Tensor, dropout: float = 0.0) -> Tensor:
    head = query.size(-1)
    if query.is_cuda and head % 16:
        # Fused kernels are slow on odd head sizes, such as base's 52. Zeros change no score.
        query, key, value = (F.pad(part, (0, -head % 16)) for part in (query, key, value))
    mixed = F.scaled_dot_product_attention(
        query, key, value, dropout_p=dropout, is_causal=True, scale=head**-0.5
    )
    return mixed[..., :head]


def rotary_frequencies(head: int, device: torch.device | None = None) -> Tensor:
    return (ROTARY_BASE ** (torch.arange(0, head, 2, device=device) / head)).reciprocal()


def rotation(positions: Tensor, head: int) -> Rotation:
    """Positions [bars] or [batch, bars] to factors that broadcast over [batch, heads, bars, head]."""
    angles = positions[..., None, :, None] * rotary_frequencies(head, positions.device)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1)


def rotate(x: Tensor, by: Rotation) -> Tensor:
    cos, sin = by
    first, second = x.chunk(2, -1)
    return torch.addcmul(x * cos, torch.cat([second, first], -1), sin).type_as(x)


def split_heads(x: Tensor, heads: int) -> Tensor:
    return torch.unflatten(x, -1, (heads, -1)).transpose(1, 2)


def join_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


class RMSNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x.float(), (x.size(-1),), self.weight.float(), eps=1e-5).type_as(x)


class Float32Linear(nn.Linear):
    """For prices on their way in or out: bfloat16 would round away the move of a quiet bar."""

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return super().forward(x.float())


class Attention(nn.Module):
    def __init__(self, config: Architecture) -> None:
        super().__init__()
        self.heads, self.dropout = config.n_heads, config.attn_dropout_p
        self.qkv = nn.Linear(config.d_model, 3 * config.d_model)
        self.out = nn.Linear(config.d_model, config.d_model)

    def forward(self, x: Tensor, by: Rotation, cache: Attend | None) -> Tensor:
        query_key, value = split_heads(self.qkv(x), 3 * self.heads).split(2 * self.heads, 1)
        query, key = rotate(query_key, by).chunk(2, 1)
        if cache is None:
            # A view of the values would keep the unrotated queries and keys until the backward pass.
            mixed = causal_attention(query, key, value.contiguous(), self.dropout if self.training else 0.0)
        else:
            mixed = cache(query, key, value)
        output: Tensor = self.out(join_heads(mixed))
        return output


class FeedForward(nn.Module):
    def __init__(self, config: Architecture) -> None:
        super().__init__()
        self.gate_up = nn.Linear(config.d_model, 2 * config.ff_dim, bias=False)
        self.down = nn.Linear(config.ff_dim, config.d_model, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        gate, up = self.gate_up(x).chunk(2, -1)
        output: Tensor = self.down(F.silu(gate) * up)
        return output


class Block(nn.Module):
    def __init__(self, config: Architecture) -> None:
        super().__init__()
        self.norm1, self.attention = RMSNorm(config.d_model), Attention(config)
        self.norm2, self.ffn = RMSNorm(config.d_model), FeedForward(config)
        self.attention_dropout, self.ffn_dropout = config.resid_dropout_p, config.ffn_dropout_p

    def forward(self, x: Tensor, by: Rotation, cache: Attend | None = None) -> Tensor:
        x = x + F.dropout(self.attention(self.norm1(x), by, cache), self.attention_dropout, self.training)
        return x + F.dropout(self.ffn(self.norm2(x)), self.ffn_dropout, self.training)


class Transformer(nn.ModuleList):
    def __init__(self, config: Architecture, layers: int) -> None:
        super().__init__(Block(config) for _ in range(layers))
        self.head = config.d_model // config.n_heads
        self.recompute = False

    def forward(self, x: Tensor, positions: Tensor | None = None, caches: Sequence[Attend] = ()) -> Tensor:
        """Runs x [batch, bars, d_model] from position 0, or at `positions` with a cache for each block."""
        by = rotation(torch.arange(x.size(1), device=x.device) if positions is None else positions, self.head)
        for index, block in enumerate(self):
            if self.recompute and self.training:
                x = checkpoint(block, x, by, use_reentrant=False)
            else:
                x = block(x, by, caches[index] if caches else None)
        return x
