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


def dropout(x: Tensor, share: float) -> Tensor:
    """Zeroes that share of x at random, and scales up the rest."""
    if not (x.is_cpu and share):
        return F.dropout(x, share)
    # torch draws for one element at a time on a CPU. Cutting each draw in four is four times as fast.
    draws = torch.randint(-(2**63), 2**63 - 1, (x.numel() // 4 + 1,)).view(torch.int16)
    kept = draws[: x.numel()].view(x.shape) >= int(share * 2**16) - 2**15
    return x * kept / (1 - share)


def causal_attention(query: Tensor, key: Tensor, value: Tensor, dropout_share: float = 0.0) -> Tensor:
    """Lets each bar of [batch, heads, bars, head] attend to itself and to those before it."""
    bars, head = query.shape[-2:]
    if query.is_cpu and query.requires_grad and attends_by_products(query.dtype, bars):
        later = query.new_full((bars, bars), -torch.inf).triu(1)
        scores = torch.baddbmm(later, query.flatten(0, 1), key.flatten(0, 1).mT, alpha=head**-0.5)
        return (dropout(scores.softmax(-1), dropout_share) @ value.flatten(0, 1)).view_as(query)
    if not query.is_cpu and head % 16:
        # Fused kernels are slow on odd head sizes, such as base's 52. Zeros change no score.
        query, key, value = (F.pad(part, (0, -head % 16)) for part in (query, key, value))
    mixed = F.scaled_dot_product_attention(
        query, key, value, dropout_p=dropout_share, is_causal=True, scale=head**-0.5
    )
    return mixed[..., :head]


def attends_by_products(dtype: torch.dtype, bars: int) -> bool:
    """Whether a CPU trains without the fused kernel, whose bfloat16 form is up to four times slower."""
    return dtype == torch.bfloat16 and bars <= 512


def rotary_frequencies(head: int, device: torch.device | None = None) -> Tensor:
    """Returns the angle by which each pair of a head's values turns for each position."""
    return (ROTARY_BASE ** (torch.arange(0, head, 2, device=device) / head)).reciprocal()


def rotation(positions: Tensor, head: int) -> Rotation:
    """Positions [bars] or [batch, bars] to factors that broadcast over [batch, heads, bars, head]."""
    angles = positions[..., None, :, None] * rotary_frequencies(head, positions.device)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1)


def rotate(x: Tensor, by: Rotation) -> Tensor:
    """Applies rotary positions to queries or keys."""
    cos, sin = (factor.type_as(x) for factor in by)
    first, second = x.chunk(2, -1)
    return torch.addcmul(x * cos, torch.cat([second, first], -1), sin)


def split_heads(x: Tensor, heads: int) -> Tensor:
    """Turns [batch, bars, width] into [batch, heads, bars, head]."""
    return torch.unflatten(x, -1, (heads, -1)).transpose(1, 2)


def join_heads(x: Tensor) -> Tensor:
    """Turns [batch, heads, bars, head] into [batch, bars, width]."""
    return x.transpose(1, 2).flatten(2)


class RMSNorm(nn.Module):
    """Root-mean-square normalisation, computed in float32."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x.float(), (x.size(-1),), self.weight.float(), eps=1e-5).type_as(x)


class Embedding(nn.Embedding):
    """A lookup table whose compiled gradient is repeatable on a CPU."""

    def forward(self, rows: Tensor) -> Tensor:
        if not (rows.is_cpu and torch.compiler.is_compiling()):
            return super().forward(rows)
        # The compiled gradient of a plain lookup has threads race to add, which is slow and not repeatable.
        return F.embedding_bag(rows.reshape(-1, 1), self.weight, mode="sum").view(*rows.shape, -1)


class Float32Linear(nn.Linear):
    """A layer for prices on their way in or out, since bfloat16 would round away a quiet bar's move."""

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return super().forward(x.float())


class Attention(nn.Module):
    """Causal self-attention with rotary positions."""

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
            mixed = causal_attention(query, key, value.contiguous(), self.dropout * self.training)
        else:
            mixed = cache(query, key, value)
        output: Tensor = self.out(join_heads(mixed))
        return output


class FeedForward(nn.Module):
    """A SwiGLU feed-forward layer."""

    def __init__(self, config: Architecture) -> None:
        super().__init__()
        self.gate_up = nn.Linear(config.d_model, 2 * config.ff_dim, bias=False)
        self.down = nn.Linear(config.ff_dim, config.d_model, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        gate, up = self.gate_up(x).chunk(2, -1)
        output: Tensor = self.down(F.silu(gate) * up)
        return output


class Block(nn.Module):
    """Attention and then a feed-forward layer, each after a norm and added to the residual stream."""

    def __init__(self, config: Architecture) -> None:
        super().__init__()
        self.norm1, self.attention = RMSNorm(config.d_model), Attention(config)
        self.norm2, self.ffn = RMSNorm(config.d_model), FeedForward(config)
        self.attention_dropout, self.ffn_dropout = config.resid_dropout_p, config.ffn_dropout_p

    def forward(self, x: Tensor, by: Rotation, cache: Attend | None = None) -> Tensor:
        x = x + dropout(self.attention(self.norm1(x), by, cache), self.attention_dropout * self.training)
        return x + dropout(self.ffn(self.norm2(x)), self.ffn_dropout * self.training)


class BarBlock(nn.Module):
    """A block without attention, which sees each bar alone."""

    def __init__(self, config: Architecture) -> None:
        super().__init__()
        self.ffn = FeedForward(config)
        self.ffn_dropout = config.ffn_dropout_p

    def forward(self, x: Tensor, *_: object) -> Tensor:
        return x + dropout(self.ffn(x), self.ffn_dropout * self.training)


class Transformer(nn.ModuleList):
    """A stack of blocks. With `recompute`, training keeps only each block's input for backward."""

    def __init__(self, config: Architecture, layers: int, block: type[Block | BarBlock] = Block) -> None:
        super().__init__(block(config) for _ in range(layers))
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
