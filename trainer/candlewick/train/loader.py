"""Deals each step's windows out to ranks and loader workers."""

from torch.utils.data import DataLoader, Dataset

from candlewick.train.signals import ignore_stop_signals
from candlewick.train.windows import Batch, Windows
from candlewick.train.world import World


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
        """The step of a micro-batch, and its number among those of all ranks in that step."""
        step, turn = divmod(index, self.accumulation)
        return self.steps[step], turn * self.ranks + self.rank

    def loader(self, workers: int, pin: bool) -> DataLoader[Batch]:
        return DataLoader(
            self,
            batch_size=None,
            num_workers=workers,
            pin_memory=pin,
            worker_init_fn=ignore_stop_signals,
            # A spawned worker would import torch again, and a stop signal in those seconds would kill it.
            multiprocessing_context="fork" if workers else None,
        )
