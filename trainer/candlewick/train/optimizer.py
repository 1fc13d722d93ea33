"""Muon for the hidden matrices and fused AdamW for the rest, as one optimizer, since DeepSpeed takes one."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import torch
import torch.distributed as dist
from torch import Tensor, nn

from candlewick.model.official import PROJECTION
from candlewick.model.predictor import HIDDEN_MATRICES
from candlewick.train.config import PredictorStageConfig, StageConfig
from candlewick.train.world import World

Group = dict[str, Any]

NEWTON_SCHULZ, NEWTON_SCHULZ_STEPS = (3.4445, -4.7750, 2.0315), 5
# Muon's update is scaled to the usual size of AdamW's, so one rate and one decay serve both.
UPDATE_RMS = 0.2


class Layout(Protocol):
    """How the part of a group that a rank holds relates to the group's whole parameters, stacked."""

    def whole(self, held: Tensor, shape: torch.Size) -> Tensor:
        """Joins every rank's part into a tensor of this shape."""

    def held(self, whole: Tensor, shape: torch.Size) -> Tensor:
        """Returns this rank's part of a whole tensor, in this shape."""


class Optimizer(torch.optim.AdamW):
    """AdamW and Muon. Given `grad_scale` and `found_inf`, it clips and skips on the device."""

    def __init__(
        self,
        parameters: Mapping[str, nn.Parameter],
        config: StageConfig,
        layout: Layout,
        world: World,
        bf16: bool,
    ) -> None:
        groups = _groups(parameters, config)
        super().__init__(groups, config.lr, (config.beta1, config.beta2), fused=True)
        self.layout, self.world = layout, world
        self.dtype = torch.bfloat16 if bf16 else torch.float32
        # Noted now, because ZeRO is about to replace each group's parameters with one flat tensor.
        self.moments = {p: moment_names(group) for group in groups for p in group["params"]}

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        groups = self.param_groups
        self.param_groups = [group for group in groups if "matrix" not in group]
        try:
            super().step()
        finally:
            self.param_groups = groups
        for group in groups:
            if "matrix" in group and group["params"]:
                self._muon_step(group)
        return loss

    @torch.no_grad()
    def _muon_step(self, group: Group) -> None:
        weights, beta = group["params"], group["betas"][0]
        momenta = [self.state[weight]["exp_avg"] for weight in weights]
        gradient, momentum = torch.stack([weight.grad for weight in weights]), torch.stack(momenta)
        taken = 1 - getattr(self, "found_inf", gradient.new_zeros(()))
        gradient.div_(getattr(self, "grad_scale", 1)).nan_to_num_(0, 0, 0)
        momentum.lerp_(gradient, (1 - beta) * taken)
        torch._foreach_copy_(momenta, momentum.unbind())

        nesterov = gradient.lerp_(momentum, beta).to(self.dtype)
        whole = self.layout.whole(nesterov, group["stack"])
        orthogonal = self._shared_out(whole.reshape(-1, *group["matrix"])).view(group["stack"])
        update = self.layout.held(orthogonal, nesterov.shape).to(gradient)
        rate = group["lr"] * taken
        torch._foreach_mul_(weights, 1 - rate * group["weight_decay"])
        torch._foreach_sub_(weights, update.mul_(rate * UPDATE_RMS * max(group["matrix"]) ** 0.5).unbind())

    def _shared_out(self, matrices: Tensor) -> Tensor:
        """Each rank orthogonalises its own share of the matrices."""
        if self.world.size == 1:
            return orthogonalise(matrices).contiguous()
        result, mine = matrices.new_zeros(matrices.shape), slice(self.world.rank, None, self.world.size)
        result[mine] = orthogonalise(matrices[mine])
        dist.all_reduce(result)
        return result


def orthogonalise(matrices: Tensor) -> Tensor:
    """Takes every singular value of each matrix in [count, rows, columns] to about 1."""
    if matrices.size(1) > matrices.size(2):
        return orthogonalise(matrices.mT).mT
    a, b, c = NEWTON_SCHULZ
    x: Tensor = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=1e-12)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


def moment_names(group: Group) -> tuple[str, ...]:
    """Returns the names of the moments that a group keeps: one for Muon, and two for AdamW."""
    return ("exp_avg",) if "matrix" in group else ("exp_avg", "exp_avg_sq")


def fresh_state(group: Group, held: Tensor, step: int) -> dict[str, Tensor]:
    """Returns the state of a tensor in the group, with moments of zero."""
    count = torch.tensor(float(step), device=held.device)
    return {"step": count} | {name: torch.zeros_like(held) for name in moment_names(group)}


def _groups(parameters: Mapping[str, nn.Parameter], config: StageConfig) -> list[Group]:
    """Muon gets a group for each shape, so that a whole group is one batched product."""
    groups: list[Group] = [
        {"params": [], "weight_decay": config.weight_decay},
        {"params": [], "weight_decay": 0.0},
    ]
    by_shape = defaultdict(list)
    for name, parameter in parameters.items():
        pieces = HIDDEN_MATRICES.get(name.split(".")[-2])
        if name == PROJECTION and isinstance(config, PredictorStageConfig):
            groups.append({"params": [parameter], "weight_decay": 0.0, "peak": config.covariates_lr})
        elif config.optimizer == "muon" and pieces and parameter.ndim == 2:
            by_shape[parameter.shape, pieces].append(parameter)
        else:
            groups[parameter.ndim == 1]["params"].append(parameter)
    for ((rows, columns), pieces), alike in by_shape.items():
        shapes = {"stack": torch.Size([len(alike), rows, columns]), "matrix": (rows // pieces, columns)}
        groups.append({"params": alike, "weight_decay": config.weight_decay, **shapes})
    return [group for group in groups if group["params"]]
