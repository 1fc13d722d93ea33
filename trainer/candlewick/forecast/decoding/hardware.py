"""Fits a model to the machine: the size of its pieces, the layout of weights and CUDA graphs."""

import copy
import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

# Hidden values that a CPU takes through the layers at once. Many more fall out of its caches.
PIECE = 400_000
# The number of rows that packed weights are tuned for. They serve any number, as a test checks.
PACKED_FOR_ROWS = 320


def chunks(count: int, most: int) -> list[slice]:
    """The fewest slices of about equal size that cover `count`, each of at least 1."""
    size = math.ceil(count / math.ceil(count / max(most, 1)))
    return [slice(start, start + size) for start in range(0, count, size)]


def pieces(series: int, values_each: int, device: torch.device) -> list[slice]:
    """Divides series into parts that fit a CPU's caches. A GPU takes them all at once."""
    return chunks(series, PIECE // values_each if device.type == "cpu" else series)


def zeros(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Allocates a tensor of zeros, in huge pages on a CPU."""
    if device.type != "cpu" or 0 in shape:
        return torch.zeros(shape, dtype=dtype, device=device)
    # NumPy asks for huge pages, which spares tens of thousands of page faults in each forecast.
    return torch.from_numpy(np.zeros(math.prod(shape) * dtype.itemsize, np.uint8)).view(dtype).view(shape)


def snapshot[Module: nn.Module](module: Module, device: torch.device) -> Module:
    """A frozen float32 copy in eval mode, without the original's gradients."""
    weights = {
        id(weight): nn.Parameter(weight.detach().to(device, torch.float32, copy=True), requires_grad=False)
        for weight in module.parameters()
    }
    return copy.deepcopy(module, weights).eval()


def with_fast_products[Module: nn.Module](module: Module, dtype: torch.dtype) -> Module:
    """A view of a snapshot whose matrix products run in `dtype`. Everything else stays in float32."""
    shared: dict[int, object] = {id(weight): weight for weight in module.parameters()}
    swapped = {id(part): FastLinear(part, dtype) for part in module.modules() if type(part) is nn.Linear}
    return copy.deepcopy(module, shared | swapped)


class FastLinear(nn.Module):
    """A frozen linear layer."""

    def __init__(self, linear: nn.Linear, dtype: torch.dtype) -> None:
        super().__init__()
        self.weight = linear.weight.detach().to(dtype)
        self.bias = None if linear.bias is None else linear.bias.detach().to(dtype)
        self.uses_onednn = self.weight.is_cpu and _onednn_multiplies(dtype)

    @cached_property
    def packed(self) -> Tensor:
        """oneDNN otherwise rearranges the weights in every product, which takes longer than a few rows do."""
        packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(self.weight, PACKED_FOR_ROWS)
        return packed

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(self.weight.dtype)
        if not self.uses_onednn:
            return F.linear(x, self.weight, self.bias)
        product: Tensor = torch.ops.mkldnn._linear_pointwise.default(
            x, self.packed, self.bias, "none", [], ""
        )
        return product


def _onednn_multiplies(dtype: torch.dtype) -> bool:
    available = torch.backends.mkldnn.is_available()
    return bool(available and (dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported()))


class GraphRunner:
    """Repeats a step of fixed shapes as a CUDA graph, which saves launching each of its small kernels."""

    def __init__(self, device: torch.device) -> None:
        self.stream = torch.cuda.Stream(device)
        self.graph: torch.cuda.CUDAGraph | None = None

    def repeat(self, step: Callable[[], None], times: int) -> None:
        """Runs the step once, records it, and replays it until it has run so many times."""
        caller = torch.cuda.current_stream(self.stream.device)
        self.stream.wait_stream(caller)
        with torch.cuda.stream(self.stream):
            step()  # libraries set themselves up in their first call, which cannot be captured
            graph = torch.cuda.CUDAGraph()
            # Taking over the last graph's pool keeps memory from growing. `torch.cuda.graph` is not used,
            # as it empties the allocator's cache each time.
            graph.capture_begin(self.graph.pool() if self.graph else None, capture_error_mode="thread_local")
            try:
                step()  # recorded, not run
            finally:
                graph.capture_end()
            for _ in range(times - 1):
                graph.replay()
            # Only now: freeing the last graph also frees this stream's cuBLAS workspace, which these use.
            self.graph = graph
        caller.wait_stream(self.stream)
