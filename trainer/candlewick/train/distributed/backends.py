"""What differs between strategies: how a step is guarded, and where the optimizer's state lives."""

from collections.abc import Iterable, Mapping
from typing import Any, Protocol

import torch
from lightning.fabric.plugins.environments.torchelastic import TorchElasticEnvironment
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy, Strategy
from torch import Tensor, nn

from candlewick.train.optimizer import Layout, fresh_state
from candlewick.train.world import World


class Backend(Layout, Protocol):
    """A Lightning strategy, with access to the gradients and the optimizer's state under it."""

    world: World
    strategy: Strategy

    def clip_gradients(self) -> None:
        """Limits the norm of the step's gradients, and has the step skipped if that is not finite."""

    def gradient_norm(self) -> Tensor:
        """Returns the last step's norm before clipping. If it is not finite, every rank skipped the step."""

    def gather(self, parameter: nn.Parameter, moments: Iterable[str]) -> tuple[Tensor, dict[str, Tensor]]:
        """Returns a parameter's whole value and moments. All ranks call this together."""

    def restore(self, moments: Mapping[nn.Parameter, Mapping[str, Tensor]], step: int) -> None:
        """Sets the optimizer's state. Moments that are not given are zero."""

    def release(self) -> None:
        """Lets the garbage collector free the model and the optimizer."""


class LaunchedRanks(TorchElasticEnvironment):
    """Ranks that are running already. Unlike Lightning's own, their nodes may differ in size."""

    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        pass


class Replicated:
    """The backend for one device or DDP, where every rank holds everything."""

    def __init__(self, world: World, distributed: bool, clip: float) -> None:
        self.world, self.clip, self._norm = world, clip, torch.zeros(())
        self.strategy: Strategy = SingleDeviceStrategy(world.device)
        if distributed:
            # DDP regroups its buckets after a first step, which reorders sums of three or more terms, so a
            # resumed run would differ in the last bit. Looking for unused parameters stops the regrouping.
            fixed_buckets = world.device.type == "cpu" and world.size > 2
            # Lightning wraps the model on a side stream, and torch would warn of that at length.
            torch.autograd.graph.set_warn_on_accumulate_grad_stream_mismatch(False)
            self.strategy = DDPStrategy(
                cluster_environment=LaunchedRanks(),
                gradient_as_bucket_view=True,
                find_unused_parameters=fixed_buckets,
            )

    def clip_gradients(self) -> None:
        optimizer: Any = self.strategy.optimizers[0]
        gradients = [p.grad for group in optimizer.param_groups for p in group["params"]]
        self._norm = nn.utils.get_total_norm(gradients)
        # The optimizer reads these two on the device, so clipping and skipping cost no sync.
        optimizer.grad_scale = ((self._norm + 1e-6) / self.clip).clamp(min=1)
        optimizer.found_inf = (~self._norm.isfinite()).float()

    def gradient_norm(self) -> Tensor:
        return self._norm

    def gather(self, parameter: nn.Parameter, moments: Iterable[str]) -> tuple[Tensor, dict[str, Tensor]]:
        state = self.strategy.optimizers[0].state[parameter]
        return parameter.detach(), {key: state[key] for key in moments}

    def restore(self, moments: Mapping[nn.Parameter, Mapping[str, Tensor]], step: int) -> None:
        optimizer = self.strategy.optimizers[0]
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                state = optimizer.state[parameter] = fresh_state(group, parameter, step)
                for key, value in moments[parameter].items():
                    state[key].copy_(value)

    def release(self) -> None:
        pass

    def whole(self, held: Tensor, shape: torch.Size) -> Tensor:
        return held

    def held(self, whole: Tensor, shape: torch.Size) -> Tensor:
        return whole
