"""DeepSpeed ZeRO under Lightning, on GPUs or CPU ranks."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

import deepspeed
import torch
import torch.distributed as dist
import torch.nn.functional as F
from deepspeed.utils import (
    safe_get_full_fp32_param,
    safe_get_full_optimizer_state,
    safe_set_full_optimizer_state,
    safe_set_local_optimizer_state,
)
from lightning.pytorch import LightningModule
from lightning.pytorch.plugins import DeepSpeedPrecision
from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy, Strategy
from torch import Tensor, nn

from candlewick.train.config import TrainConfig
from candlewick.train.distributed.backends import LaunchedRanks
from candlewick.train.optimizer import fresh_state
from candlewick.train.world import World

# DeepSpeed's default of 500 million would set aside gigabytes for even the smallest model.
BUCKET_ELEMENTS = 25_000_000


class Sharded:
    """The backend for ZeRO, where each rank holds a share of the optimizer's state."""

    def __init__(self, world: World, config: TrainConfig, clip: float) -> None:
        self.world, self.stage = world, config.zero_stage
        zero: dict[str, Any] = {
            "stage": self.stage,
            "reduce_bucket_size": BUCKET_ELEMENTS,
            "allgather_bucket_size": BUCKET_ELEMENTS,
            "overlap_comm": world.device.type == "cuda",
        }
        if config.offload:
            zero["offload_optimizer"] = {"device": "cpu", "pin_memory": world.device.type == "cuda"}
        settings = {
            "zero_optimization": zero,
            "train_micro_batch_size_per_gpu": config.micro_batch_size,
            "gradient_clipping": clip,
            "zero_allow_untested_optimizer": True,
            "zero_force_ds_cpu_optimizer": False,  # torch's fused AdamW needs no compiler
        }
        if world.device.type == "cpu":  # DeepSpeed would first spend 40 s compiling this
            deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
        # Weights stay float32 and the objectives autocast, as under DDP. "bf16-mixed" would cast the weights.
        self.strategy: Strategy = _AnyDeviceStrategy(
            config=settings,
            cluster_environment=LaunchedRanks(),
            precision_plugin=_DividedOnce("32-true"),
            logging_level=logging.ERROR,
        )

    @property
    def _engine(self) -> Any:
        return self.strategy.model

    def clip_gradients(self) -> None:
        """DeepSpeed clips, and skips a step whose norm is not finite, by itself."""

    def gradient_norm(self) -> Tensor:
        engine = self._engine
        return torch.as_tensor(engine.get_global_grad_norm() if engine.was_step_applied() else torch.inf)

    def gather(self, parameter: nn.Parameter, moments: Iterable[str]) -> tuple[Tensor, dict[str, Tensor]]:
        state = {key: safe_get_full_optimizer_state(parameter, key) for key in moments}
        return safe_get_full_fp32_param(parameter), state

    def restore(self, moments: Mapping[nn.Parameter, Mapping[str, Tensor]], step: int) -> None:
        # DeepSpeed's setters need state that Adam would otherwise only make in its first step.
        zero = self._engine.optimizer
        flats = zero.fp32_partitioned_groups_flat if self.stage == 3 else zero.single_partition_of_fp32_groups
        for group, flat in zip(zero.optimizer.param_groups, flats, strict=True):
            zero.optimizer.state[flat] = fresh_state(group, flat, step)
        if self.stage < 3:
            zero._lazy_init_hp_params_optimizer_state()
        for parameter, saved in moments.items():
            for key, value in saved.items():
                if self.stage < 3:
                    safe_set_full_optimizer_state(parameter, value, key)
                else:
                    # The whole-tensor setter fails when the ranks do not divide the tensor.
                    padded = F.pad(value.flatten(), (0, -value.numel() % self.world.size))
                    safe_set_local_optimizer_state(
                        parameter, padded.chunk(self.world.size)[self.world.rank], key
                    )

    def release(self) -> None:
        self._engine.destroy()

    def whole(self, held: Tensor, shape: torch.Size) -> Tensor:
        """ZeRO-1 and ZeRO-2 cut the flat group into a piece for each rank. ZeRO-3 cuts each parameter."""
        cuts = shape[0] if self.stage == 3 else 1
        pieces = held.new_empty(self.world.size, held.numel(), device=self.world.device)
        dist.all_gather(list(pieces), held.flatten().to(self.world.device))
        padded = pieces.view(self.world.size, cuts, -1).transpose(0, 1).flatten(1)
        return padded[:, : shape.numel() // cuts].reshape(shape)

    def held(self, whole: Tensor, shape: torch.Size) -> Tensor:
        cuts = len(whole) if self.stage == 3 else 1
        rows, piece = whole.view(cuts, -1), shape.numel() // cuts
        mine = rows[:, self.world.rank * piece :][:, :piece]
        return F.pad(mine, (0, piece - mine.size(1))).reshape(shape)


class _AnyDeviceStrategy(DeepSpeedStrategy):
    """Lightning refuses DeepSpeed on CPU ranks, though it works there once they have an index."""

    def setup_environment(self) -> None:
        devices = self.parallel_devices or []
        self.parallel_devices = [torch.device(device.type, index) for index, device in enumerate(devices)]
        DDPStrategy.setup_environment(self)


class _DividedOnce(DeepSpeedPrecision):
    """Lightning has divided the loss by the accumulation factor already, and DeepSpeed would do so again."""

    def backward(self, tensor: Tensor, model: LightningModule, optimizer: Any, *_: Any, **__: Any) -> None:  # type: ignore[override]
        super().backward(tensor, model, optimizer, scale_wrt_gas=False)
