"""Scores a model on fixed validation windows."""

import math
from collections.abc import Callable, Iterator

import torch

from candlewick.model.tokenizer import Tokenizer
from candlewick.train.data.loader import MicroBatches
from candlewick.train.data.windows import Batch, Windows
from candlewick.train.metrics.totals import Totals
from candlewick.train.step.objectives import Objective, Outcome
from candlewick.train.world import World


@torch.no_grad()
def validate(
    objective: Objective, windows: Windows, world: World, forward: Callable[[Batch], Outcome] | None = None
) -> dict[str, float]:
    """Returns the metrics of the validation windows. All ranks call this together.

    `forward` stands in for the objective where a strategy wraps it.
    """
    totals = Totals(windows, world)
    was_training = objective.training
    objective.eval()
    for batch in _batches(windows, world):
        totals.add(batch, (forward or objective)(batch))
    objective.train(was_training)
    return totals.read(by_class=objective.judged_by)


@torch.no_grad()
def changed_tokens(before: Tokenizer, after: Tokenizer, windows: Windows) -> str:
    """Says how many validation bars get another token."""
    counts = torch.zeros(3)
    for batch in _batches(windows, World(counts.device)):
        coarse, fine = (
            old != new for old, new in zip(before.encode(batch.bars), after.encode(batch.bars), strict=True)
        )
        counts += (torch.stack([batch.scored, coarse, fine]) & batch.scored).sum((1, 2))
    _, coarse_share, fine_share = (counts / counts[0]).tolist()
    return f"{coarse_share:.1%} of coarse and {fine_share:.1%} of fine tokens on {counts[0]:,.0f} bars"


def _batches(windows: Windows, world: World) -> Iterator[Batch]:
    steps = math.ceil(windows.config.validation.windows / windows.config.batch_size)
    batches = MicroBatches(windows, range(steps), world)
    for index in range(len(batches)):
        yield Batch._make(tensor.to(world.device) for tensor in batches[index])
