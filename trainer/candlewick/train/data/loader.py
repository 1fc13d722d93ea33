"""Deals each step's windows out to ranks and loader workers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch.utils.data import DataLoader, Dataset

from candlewick.train.data.windows import Batch, Windows
from candlewick.train.signals import blocking_stop_signals
from candlewick.train.world import World
from candlewick_data.errors import CandlewickError


class MicroBatches(Dataset[Batch]):
    """One rank's share of a range of steps, in order."""

    def __init__(self, windows: Windows, steps: range, world: World) -> None:
        self.windows, self.steps, self.rank, self.ranks = windows, steps, world.rank, world.size
        self.size = windows.config.micro_batch_size or windows.config.batch_size // world.size
        self.accumulation = windows.config.batch_size // (self.size * world.size)

    def __len__(self) -> int:
        return len(self.steps) * self.accumulation

    def __getitem__(self, index: int) -> Batch:
        return self.windows.batch(*self.locate(index), self.size)

    def locate(self, index: int) -> tuple[int, int]:
        """Returns the step of a micro-batch, and its number among those of all ranks in that step."""
        step, turn = divmod(index, self.accumulation)
        return self.steps[step], turn * self.ranks + self.rank

    def ends_step(self, index: int) -> bool:
        """Whether the optimizer steps after this micro-batch."""
        return (index + 1) % self.accumulation == 0

    @contextmanager
    def loading(self, workers: int, pin: bool) -> Iterator[Iterator[Batch]]:
        """Yields an iterator over the micro-batches, and ends its workers afterwards."""
        loader = DataLoader(
            self,
            batch_size=None,
            num_workers=workers,
            pin_memory=pin,
            multiprocessing_context="fork" if workers else None,  # a spawned one would import torch again
        )
        with _explaining_lost_workers():
            # Slurm and terminals signal the workers too. One that died would take the checkpoint with it.
            with blocking_stop_signals():
                batches: Any = iter(loader)
            try:
                yield batches
            finally:
                if workers:
                    batches._shutdown_workers()  # at exit, Python would send them SIGTERM and wait for ever


@contextmanager
def _explaining_lost_workers() -> Iterator[None]:
    """torch raises this from a signal handler, so it may surface anywhere."""
    try:
        yield
    except RuntimeError as error:
        if not str(error).startswith("DataLoader worker"):
            raise
        raise CandlewickError(
            "A loader worker was killed, perhaps for lack of memory. Run the same command to resume, "
            "with fewer loader.workers if that was the cause."
        ) from error
