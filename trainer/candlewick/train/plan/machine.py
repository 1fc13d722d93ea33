"""Fits a run to its hardware: the strategy, the precision and how many windows run at once."""

from typing import NamedTuple

import torch

from candlewick.devices import choose_precision, has_native_bfloat16
from candlewick.train.config import STAGES, MachineConfig, TrainConfig
from candlewick.train.plan.cost import memory_bytes
from candlewick.train.world import World

CPU_BYTES_PER_RANK = 4e9
USABLE_SHARE = 0.85


class Card(NamedTuple):
    """By default an H100, which a dry run assumes on a machine without a GPU."""

    memory: float = 80e9
    generation: int = 9


def settle_machine(config: TrainConfig, world: World) -> None:
    """Replaces each `auto` with what it means here. Where `compile` stays unset, each stage decides."""
    card = _card(world)
    config.accelerator, config.devices = world.device.type, world.size
    if config.strategy == "auto" and (config.offload or world.size > 1):
        config.strategy = "zero2" if config.offload else "zero1" if card else "ddp"
    if config.precision == "auto":
        native = card.generation >= 8 if card else has_native_bfloat16(world.device)
        config.precision = "bf16" if choose_precision(None, native) == torch.bfloat16 else "fp32"
    if config.compile is None and not suits_compiling(config, world):
        config.compile = False
    if config.loader.workers is None:
        config.loader.workers = 3 if card else 0
    config.micro_batch_size = config.micro_batch_size or _largest_micro_batch(config, world)


def suits_compiling(machine: MachineConfig, world: World) -> bool:
    """Whether compiling can help. Triton needs Volta or later, and ZeRO-3's hooks break the graph."""
    card = _card(world)
    return machine.zero_stage < 3 and (card is None or card.generation >= 7)


def peak_memory(config: TrainConfig, world: World, micro_batch_size: int) -> float:
    """Estimates one rank's peak memory over both stages, in bytes."""
    stages = (stage for stage in STAGES if config.stage(stage).steps)
    return max(memory_bytes(config, stage, world.size, micro_batch_size) for stage in stages)


def memory_budget(world: World) -> float:
    """Returns the bytes that one rank may use."""
    return USABLE_SHARE * card.memory if (card := _card(world)) else CPU_BYTES_PER_RANK


def _largest_micro_batch(config: TrainConfig, world: World) -> int:
    share = config.batch_size // world.size
    for size in range(share, 1, -1):
        if share % size == 0 and peak_memory(config, world, size) <= memory_budget(world):
            return size
    return 1


def _card(world: World) -> Card | None:
    if world.device.type == "cpu":
        return None
    if not torch.cuda.is_available():
        return Card()
    properties = torch.cuda.get_device_properties(world.device)
    return Card(properties.total_memory, properties.major)
