"""Measures training steps, and reads the device only when asked."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from candlewick.train.checkpoints import StageState
from candlewick.train.cost import flops_per_bar, peak_flops
from candlewick.train.objectives import Outcome
from candlewick.train.tally import Tally
from candlewick.train.windows import Batch, Windows
from candlewick.train.world import World


class Meter:
    def __init__(self, windows: Windows, state: StageState, world: World) -> None:
        self.windows, self.state, self.world = windows, state, world
        self._flops_per_bar = flops_per_bar(windows.config, windows.stage)
        self._peak_flops = world.size * peak_flops(world.device, windows.config.precision == "bf16")
        if world.device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(world.device)
        self._began, self._paused = time.perf_counter(), 0.0
        self._restart()

    def batch_arrived(self) -> None:
        self._waited += time.perf_counter() - self._idle_since

    def batch_done(self, batch: Batch, outcome: Outcome) -> None:
        self._tally.add(batch, outcome)
        self._idle_since = time.perf_counter()

    def step_done(self, gradient_norm: Tensor) -> None:
        self._norms.append(gradient_norm.detach().clone())  # a CUDA graph would overwrite it

    def read(self) -> dict[str, float]:
        """Figures for the steps since the last reading. All ranks call this together."""
        metrics = self._tally.read()
        seconds = time.perf_counter() - self._since
        norms = torch.stack([norm.to("cpu", torch.float32).reshape(()) for norm in self._norms])
        self.state.count(norms.isfinite().tolist())
        waited = self.world.sum(torch.tensor(self._waited)).item() / self.world.size
        self._restart()
        return metrics | {
            "gradient_norm": norms[norms.isfinite()].mean().item(),
            "skipped_steps": self.state.skipped_steps,
            "seconds": seconds,
            "bars_per_second": metrics["bars"] / seconds,
            "mfu": metrics["bars"] * self._flops_per_bar / seconds / self._peak_flops,
            "data_wait_share": waited / seconds,
        }

    def summary(self) -> dict[str, float]:
        """Figures for all that this job has done of the stage."""
        seconds = time.perf_counter() - self._began
        figures = {"seconds": seconds, "paused_share": self._paused / seconds}
        if self.world.device.type == "cuda":
            figures["peak_memory_bytes"] = torch.cuda.max_memory_allocated(self.world.device)
        return figures

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Time spent on validation and checkpoints is not training time."""
        start = time.perf_counter()
        yield
        self._idle_since = time.perf_counter()
        self._since += self._idle_since - start
        self._paused += self._idle_since - start

    def _restart(self) -> None:
        self._tally = Tally(self.windows, self.world)
        self._norms: list[Tensor] = []
        self._waited = 0.0
        self._since = self._idle_since = time.perf_counter()
