"""Times training, apart from the pauses for validation and checkpoints."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from candlewick.train.config import StageName, TrainConfig
from candlewick.train.plan.cost import flops_per_bar, peak_flops
from candlewick.train.world import World


class Throughput:
    """Measures bars a second, the share of the hardware's peak, and the wait for data."""

    def __init__(self, config: TrainConfig, stage: StageName, world: World) -> None:
        self.world = world
        peak = world.size * peak_flops(world.device, config.precision == "bf16")
        self._peak_bars_per_second = peak / flops_per_bar(config, stage)

    def start(self) -> None:
        """Starts every clock."""
        if self.world.device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(self.world.device)
        self._began = self._last_read = self._idle_since = time.perf_counter()
        self._paused = self._waited = 0.0

    def batch_arrived(self) -> None:
        """Ends a wait for data."""
        self._waited += time.perf_counter() - self._idle_since

    def batch_done(self) -> None:
        """Begins a wait for data."""
        self._idle_since = time.perf_counter()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leaves the block's time out of the training time."""
        start = time.perf_counter()
        yield
        self._idle_since = time.perf_counter()
        self._last_read += self._idle_since - start
        self._paused += self._idle_since - start

    def read(self, bars: float) -> dict[str, float]:
        """Returns the figures for the `bars` trained since the last reading. All ranks call this together."""
        seconds = time.perf_counter() - self._last_read
        waited = self.world.sum(torch.tensor(self._waited)).item() / self.world.size
        self._last_read = self._idle_since = time.perf_counter()
        self._waited = 0.0
        return {
            "seconds": seconds,
            "bars_per_second": bars / seconds,
            "mfu": bars / seconds / self._peak_bars_per_second,
            "data_wait_share": waited / seconds,
        }

    def summary(self) -> dict[str, float]:
        """Returns the figures for all that this job has done of the stage."""
        seconds = time.perf_counter() - self._began
        figures = {"seconds": seconds, "paused_share": self._paused / seconds}
        if self.world.device.type == "cuda":
            figures["peak_memory_bytes"] = torch.cuda.max_memory_allocated(self.world.device)
        return figures
