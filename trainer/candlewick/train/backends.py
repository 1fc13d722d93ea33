"""What differs between strategies: how a step is guarded, and where Adam's state lives."""

from collections.abc import Mapping
from typing import Any, Protocol

import torch
from lightning.fabric.plugins.environments.torchelastic import TorchElasticEnvironment
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy, Strategy
from torch import Tensor, nn

from candlewick.train.world import World

MOMENTS = ("exp_avg", "exp_avg_sq")


class Backend(Protocol):
    strategy: Strategy

    def before_step(self) -> None:
        """Called once the step's gradients are complete."""

    def gradient_norm(self) -> Tensor:
        """Of the step just taken, before clipping. If it is not finite, every rank skipped the step."""

    def gather(self, parameter: nn.Parameter) -> tuple[Tensor, dict[str, Tensor]]:
        """A parameter's whole value and moments. All ranks call this together."""

    def restore(self, moments: Mapping[nn.Parameter, Mapping[str, Tensor]], step: int) -> None:
        """Sets Adam's state. Moments that are not given are zero."""


class Replicated:
    """One device, or DDP: every rank holds everything."""

    def __init__(self, world: World, distributed: bool, clip: float) -> None:
        self.clip, self._norm = clip, torch.zeros(())
        self.strategy: Strategy = SingleDeviceStrategy(world.device)
        if distributed:
            # DDP regroups its buckets after a first step, which reorders sums of three or more terms, so a
            # resumed run would differ in the last bit. Looking for unused parameters stops the regrouping.
            fixed_buckets = world.device.type == "cpu" and world.size > 2
            self.strategy = DDPStrategy(
                cluster_environment=TorchElasticEnvironment(),
                gradient_as_bucket_view=True,
                find_unused_parameters=fixed_buckets,
            )

    def before_step(self) -> None:
        optimizer: Any = self.strategy.optimizers[0]
        gradients = [p.grad for group in optimizer.param_groups for p in group["params"]]
        self._norm = nn.utils.get_total_norm(gradients)
        # Fused AdamW reads these two on the device, so clipping and skipping cost no pass and no sync.
        optimizer.grad_scale = ((self._norm + 1e-6) / self.clip).clamp(min=1)
        optimizer.found_inf = (~self._norm.isfinite()).float()

    def gradient_norm(self) -> Tensor:
        return self._norm

    def gather(self, parameter: nn.Parameter) -> tuple[Tensor, dict[str, Tensor]]:
        state = self.strategy.optimizers[0].state[parameter]
        return parameter.detach(), {key: state[key] for key in MOMENTS}

    def restore(self, moments: Mapping[nn.Parameter, Mapping[str, Tensor]], step: int) -> None:
        for parameter, saved in moments.items():
            state = self.strategy.optimizers[0].state[parameter] = adam_state(parameter, step)
            for key, value in saved.items():
                state[key].copy_(value)


def adam_state(parameter: Tensor, step: int) -> dict[str, Tensor]:
    count = torch.tensor(float(step), device=parameter.device)
    return {"step": count} | {key: torch.zeros_like(parameter) for key in MOMENTS}
