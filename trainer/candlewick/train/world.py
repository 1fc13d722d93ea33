"""The ranks of a run, and how they agree."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from weakref import ReferenceType

import torch
import torch.distributed as dist
from torch import Tensor

from candlewick_data.errors import CandlewickError


@dataclass(frozen=True)
class World:
    """This process's device and its place among the ranks."""

    device: torch.device
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1
    # A CPU group beside the GPU one, so that agreeing never waits for a GPU. None in a lone process.
    # Weak, so that destroying the group ends its threads, whatever still holds this world.
    control: ReferenceType[dist.ProcessGroup] | None = None

    @property
    def is_leader(self) -> bool:
        """Whether this is rank 0, which alone writes to the run's folder."""
        return self.rank == 0

    def sum(self, tensor: Tensor) -> Tensor:
        """Adds up a tensor over all ranks, in float64 on the CPU."""
        total = tensor.to("cpu", torch.float64, copy=True)
        if self.control is not None:
            dist.all_reduce(total, group=self.control())
        return total

    def start_vote(self, wishes: list[bool]) -> Callable[[], list[bool]]:
        """Sends this rank's wishes. The returned function waits, and says what any rank wished."""
        counts = torch.tensor(wishes, dtype=torch.int32)
        sending = dist.all_reduce(counts, group=self.control(), async_op=True) if self.control else None

        def result() -> list[bool]:
            if sending:
                sending.wait()
            return counts.bool().tolist()

        return result

    def gather[Result](self, value: Result) -> list[Result]:
        """Every rank's value, in the order of the ranks."""
        values = [value] * self.size
        if self.control is not None:
            dist.all_gather_object(values, value, group=self.control())
        return values

    def on_leader[Result](self, work: Callable[[], Result]) -> Result:
        """Runs `work` on rank 0. Every rank gets its result, or raises its error."""
        if self.control is None:
            return work()
        outcome: list[Any] = [None, None]
        if self.is_leader:
            try:
                outcome[0] = work()
            except (CandlewickError, OSError) as error:
                outcome[1] = error
        dist.broadcast_object_list(outcome, src=0, group=self.control())
        result: Result = outcome[0]
        if outcome[1] is not None:
            raise outcome[1]
        return result
