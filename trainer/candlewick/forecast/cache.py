"""Keys and values of past bars: one copy of each context, and a short tail for each of its paths."""

import math

import torch
from torch import Tensor

from candlewick.forecast.hardware import zeros
from candlewick.model.layers import causal_attention


class Cursor:
    """Where the paths stand, for every cache of a model. Contexts are padded on the right."""

    def __init__(self, lengths: Tensor, longest: int, paths: int, capacity: int) -> None:
        self.series, self.longest, self.paths, self.capacity = len(lengths), longest, paths, capacity
        self._starts = lengths.repeat_interleave(paths)[:, None]
        self._tail = torch.arange(capacity, device=lengths.device)
        padding = torch.arange(longest, device=lengths.device) >= lengths[:, None]
        self.context_mask = _additive(padding)[:, None, None]  # [series, 1, 1, longest]
        self.move(self._tail[:0], 0)

    def move(self, slots: Tensor, span: int) -> None:
        """The next bars go in `slots` of the tails, of which the first `span` are read."""
        self.slots, self.span = slots, span
        self.positions = self._starts + slots  # [series * paths, bars]
        self.tail_mask = _additive(self._tail[:span] > slots[:, None])  # [bars, span]


class KVCache:
    """The memory of one attention layer. `prefill` and `extend` stand in for its attention."""

    def __init__(self, cursor: Cursor, heads: int, width: int, dtype: torch.dtype) -> None:
        self.cursor = cursor
        head, rows, device = width // heads, cursor.series * cursor.paths, cursor.slots.device
        self.key, self.value = zeros((2, cursor.series, heads, cursor.longest, head), dtype, device)
        # Stored bar by bar, so that a step writes one block and reads the blocks before it.
        tails = zeros((2, cursor.capacity, rows, heads, head), dtype, device)
        self.tail_key, self.tail_value = tails.movedim(1, 3)

    def store(self, series: slice, key: Tensor, value: Tensor) -> None:
        self.key[series], self.value[series] = key, value

    def prefill(self, series: slice, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Some of the contexts [series, heads, bars, head] attend to themselves."""
        self.store(series, key, value)
        return causal_attention(query, self.key[series], self.value[series])

    def extend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """New bars [series * paths, heads, bars, head] attend to their context and to their own path."""
        cursor = self.cursor
        rows, heads, bars, head = query.shape
        by_series = query.transpose(1, 2).reshape(cursor.series, -1, heads, head).transpose(1, 2)
        from_context, context_mass = (
            part.transpose(1, 2).reshape(rows, bars, heads, -1).transpose(1, 2)
            for part in attend(by_series, self.key, self.value, cursor.context_mask)
        )
        if not cursor.span:
            return from_context
        self.tail_key.index_copy_(2, cursor.slots, key)
        self.tail_value.index_copy_(2, cursor.slots, value)
        tail = self.tail_key.narrow(2, 0, cursor.span), self.tail_value.narrow(2, 0, cursor.span)
        from_tail, tail_mass = attend(query, *tail, cursor.tail_mask)
        # The share of one softmax over both that falls on the tail.
        share = (tail_mass[..., None] - context_mass).sigmoid()
        return from_context.lerp(from_tail, share.type_as(query))


def attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Attention, and the logarithm of its softmax's denominator, which the public function withholds."""
    if query.is_cpu:
        return torch._scaled_dot_product_flash_attention_for_cpu(query, key, value, attn_mask=mask)
    return attend_by_products(query, key, value, mask)


def attend_by_products(query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    scores = mask.add(query @ key.mT, alpha=query.size(-1) ** -0.5)
    logs = scores.log_softmax(-1)
    return logs.exp().type_as(value) @ value, scores[..., 0] - logs[..., 0]  # the first key is never masked


def _additive(hidden: Tensor) -> Tensor:
    return torch.where(hidden, -math.inf, 0.0)
