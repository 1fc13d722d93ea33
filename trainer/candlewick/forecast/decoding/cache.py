"""Keys and values of past bars: one copy of each context, and a short tail for each of its paths."""

import math

import torch
from torch import Tensor

from candlewick.forecast.decoding.hardware import zeros
from candlewick.model.layers import causal_attention


class Cursor:
    """Where the paths stand, for every cache of a model. Contexts are padded on the right."""

    def __init__(self, lengths: Tensor, longest: int, paths: int, capacity: int) -> None:
        """`lengths` are [series], or [series, origins] where each origin has `paths` of its own."""
        lengths = lengths.view(len(lengths), -1)
        starts = lengths.repeat_interleave(paths, 1)
        self.series, self.paths = starts.shape
        self.longest, self.capacity = longest, capacity
        self._starts = starts.view(-1, 1)
        self._tail = torch.arange(capacity, device=lengths.device)
        visible = lengths if lengths.size(1) == 1 else starts
        hidden = torch.arange(longest, device=lengths.device) >= visible[..., None]
        self.context_mask = _additive(hidden)[:, None, :, None]  # [series, 1, 1 or paths, 1, longest]
        self.move(lengths.new_zeros(1), 0)

    def move(self, slots: Tensor, span: int) -> None:
        """The next bars go in `slots` of the tails, of which the first `span` are read."""
        self.slots, self.span = slots, span
        self.positions = self._starts + slots  # [series * paths, bars]
        self.tail_mask = _additive(self._tail[:span] > slots[:, None])  # [bars, span]


class KVCache:
    """The memory of one attention layer. `prefill` and `extend` stand in for its attention.

    Only the contexts' values are in `dtype`. The softmax would magnify the rounding of bfloat16 scores.
    """

    def __init__(self, cursor: Cursor, heads: int, width: int, dtype: torch.dtype) -> None:
        self.cursor = cursor
        head, device = width // heads, cursor.slots.device
        self.key = zeros((cursor.series, heads, head, cursor.longest), torch.float32, device).mT
        self.value = zeros((cursor.series, heads, cursor.longest, head), dtype, device)
        # Stored bar by bar, so that a step writes one block and reads the blocks before it.
        tails = zeros((2, cursor.capacity, cursor.series, heads, cursor.paths, head), torch.float32, device)
        self.tail_key, self.tail_value = tails.movedim(1, 4)

    def store(self, series: slice, key: Tensor, value: Tensor) -> None:
        """Keeps the keys and values of some of the contexts."""
        self.key[series], self.value[series] = key, value

    def prefill(self, series: slice, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Some of the contexts [series, heads, bars, head] attend to themselves."""
        self.store(series, key, value)
        return causal_attention(query, key, value)

    def extend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """New bars [series * paths, heads, bars, head] attend to their context and to their own path."""
        cursor = self.cursor
        query, key, value = (  # [series, heads, paths, bars, head]
            part.unflatten(0, (cursor.series, cursor.paths)).transpose(1, 2) for part in (query, key, value)
        )
        if cursor.span:
            self.tail_key.index_copy_(3, cursor.slots, key.float())
            self.tail_value.index_copy_(3, cursor.slots, value.float())
        tail_key, tail_value = (tail.narrow(3, 0, cursor.span) for tail in (self.tail_key, self.tail_value))

        query = query.float().contiguous() * query.size(-1) ** -0.5
        on_context = _for_all_paths(query, self.key.mT).add_(cursor.context_mask)
        on_tail = _for_each_path(query, tail_key.mT).add_(cursor.tail_mask)
        weights = torch.cat([on_context, on_tail], -1).softmax(-1)
        on_context, on_tail = weights.tensor_split([cursor.longest], -1)
        mixed = _for_all_paths(on_context.type_as(value), self.value) + _for_each_path(on_tail, tail_value)
        return mixed.transpose(1, 2).flatten(0, 1)


def _for_each_path(rows: Tensor, own: Tensor) -> Tensor:
    """[series, heads, paths, bars, n] times [series, heads, paths, n, m]."""
    if rows.size(-2) > 1:
        return rows @ own
    # Faster for one bar. And on a GPU, torch hands a product with n = 1 to Triton, which needs a compiler.
    return (rows.mT * own).sum(-2, keepdim=True)


def _for_all_paths(rows: Tensor, shared: Tensor) -> Tensor:
    """[series, heads, paths, bars, n] times [series, heads, n, m], without copying that for each path."""
    return torch.unflatten(rows.flatten(2, 3) @ shared, 2, rows.shape[2:4])


def _additive(hidden: Tensor) -> Tensor:
    return torch.where(hidden, -math.inf, 0.0)
