"""Running totals of what an objective reports. They stay on the device until they are read."""

import torch
from torch import Tensor

from candlewick.train.data.windows import Batch, Windows
from candlewick.train.step.objectives import Outcome
from candlewick.train.world import World


class Totals:
    """Sums each part of the loss by group, and counts the tokens in use."""

    def __init__(self, windows: Windows, world: World) -> None:
        self.classes, self.world = [group.asset_class for group in windows.shards.groups], world
        architecture = windows.config.tokenizer.architecture
        self.names: list[str] = []
        self.sums = torch.zeros((), device=world.device)  # becomes [groups, 3 + parts]
        self.coarse = torch.zeros(2**architecture.s1_bits, device=world.device)
        self.fine = torch.zeros(2**architecture.s2_bits, device=world.device)

    @torch.no_grad()
    def add(self, batch: Batch, outcome: Outcome) -> None:
        """Adds a micro-batch. A window whose loss is not finite only counts in `broken_windows`."""
        self.names = list(outcome.parts)
        rows = torch.stack([batch.length.float(), batch.scored.sum(1).float(), *outcome.parts.values()], 1)
        finite = rows.isfinite().all(1, keepdim=True)
        rows = torch.cat([~finite, torch.where(finite, rows, 0)], 1).double()
        self.sums = self.sums + rows.new_zeros(len(self.classes), rows.size(1)).index_add_(
            0, batch.group, rows
        )
        for counts, tokens in ((self.coarse, outcome.coarse), (self.fine, outcome.fine)):
            counts.index_add_(0, tokens.flatten(), batch.scored.flatten().float())

    def read(self, by_class: str | None = None) -> dict[str, float]:
        """Returns means over the scored bars of all ranks, which must call this together."""
        sums, coarse, fine = map(self.world.sum, (self.sums, self.coarse, self.fine))
        broken, bars, scored, *totals = sums.sum(0).tolist()
        metrics = {"broken_windows": broken, "bars": bars, "scored_bars": scored}
        if scored:
            metrics |= {name: total / scored for name, total in zip(self.names, totals, strict=True)}
        metrics["coarse_codes_used"] = (coarse > 0).double().mean().item()
        metrics["fine_codes_used"] = (fine > 0).double().mean().item()
        metrics["unigram_loss"] = (_entropy(coarse) + _entropy(fine)) / 2
        if by_class is None:
            return metrics
        for name in sorted(set(self.classes)):
            part = sums[torch.tensor([each == name for each in self.classes])].sum(0)
            if part[2]:
                metrics[f"{by_class}/{name}"] = (part[3 + self.names.index(by_class)] / part[2]).item()
        return metrics


def _entropy(counts: Tensor) -> float:
    return float(torch.special.entr(counts / counts.sum()).sum())
