"""Replays a whole optimizer step as one CUDA graph, so that a GPU does not wait for Python."""

from collections.abc import Callable

import torch

from candlewick.train.config import TrainConfig
from candlewick.train.data.windows import Batch
from candlewick.train.step.objectives import Outcome


def graphs_whole_steps(config: TrainConfig) -> bool:
    """Whether a step is one pass on one GPU. Recomputing reads random state, which a graph cannot record."""
    one_gpu = config.accelerator == "cuda" and config.strategy == "auto"
    return one_gpu and config.micro_batch_size == config.batch_size and not config.activation_checkpointing


class StepGraph:
    """Runs `step` as it is on the first batch, records it on the second, and replays it from then on.

    Each replay overwrites the outcome of the one before.
    """

    def __init__(self, step: Callable[[Batch], Outcome], device: torch.device) -> None:
        self._step, self._stream = step, torch.cuda.Stream(device)
        self._graph = torch.cuda.CUDAGraph()
        self._batch: Batch | None = None
        self._outcome: Outcome | None = None

    def __call__(self, batch: Batch) -> Outcome:
        if self._batch is None:
            self._batch = batch
            return self._warm_up(batch)
        for recorded, new in zip(self._batch, batch, strict=True):
            recorded.copy_(new)
        if self._outcome is None:
            # The loader pins memory in another thread meanwhile, which the default mode forbids.
            with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                self._outcome = self._step(self._batch)
        self._graph.replay()
        return self._outcome

    def _warm_up(self, batch: Batch) -> Outcome:
        """Compiling cannot be recorded, and neither can what libraries set up for each stream."""
        caller = torch.cuda.current_stream(self._stream.device)
        self._stream.wait_stream(caller)
        with torch.cuda.stream(self._stream):
            outcome = self._step(batch)
        caller.wait_stream(self._stream)
        return outcome
