"""Settings chosen for the data and the machine, where the user gave none."""

import math
from typing import Any

import torch

from candlewick.train.config import STAGES, MachineConfig, StageName, TrainConfig
from candlewick.train.cost import flops_per_bar, memory_bytes, parameter_count
from candlewick.train.world import World

# The training bars from which a GPU run takes each size. On less, a size overfits before it beats the last.
SIZE_FROM_BARS = {"large": 5e9, "base": 5e8, "small": 3e7, "mini": 2e5, "tiny": 0}
PRETRAINING_PASSES, TUNING_PASSES = 20, 10
BARS_PER_PARAMETER = 100
MOST_TOKENIZER_STEPS = 50_000
LEAST_WINDOWS_PER_GPU = 16
# A CPU run is sized to these. The rate is about what one thread sustains on the tiny size.
CPU_FLOPS_PER_THREAD = 15e9
CPU_SECONDS: dict[StageName, float] = {"tokenizer": 180, "predictor": 420}
CPU_SECONDS_PER_STEP = 10
CPU_BYTES_PER_RANK = 4e9


def pick_size(training_bars: int, world: World) -> str:
    if world.device.type == "cpu":
        return "tiny"
    return next(size for size, least in SIZE_FROM_BARS.items() if training_bars >= least)


def pick_window(longest_segment: int, usual: int) -> int:
    """Short data gets windows of half its length, so that there are many different ones."""
    return min(usual, max(longest_segment // 2, 32))


def pick_batch_size(config: TrainConfig, world: World) -> int:
    """The preset's, fitted to the ranks, and halved on a CPU until a step takes seconds."""
    size = config.batch_size
    if world.device.type == "cuda":
        size = max(size, LEAST_WINDOWS_PER_GPU * world.size)
    else:
        while size > 4 and size * config.window * flops_per_bar(
            config, "predictor"
        ) > CPU_SECONDS_PER_STEP * _cpu_flops(world):
            size //= 2
    multiple = world.size * (config.micro_batch_size or 1)
    return math.ceil(size / multiple) * multiple


def pick_steps(config: TrainConfig, stage: StageName, training_bars: int, world: World, tuning: bool) -> int:
    """Many passes over little data, and at least one over much, within minutes on a CPU."""
    enough = max(training_bars, BARS_PER_PARAMETER * parameter_count(config.predictor.architecture))
    bars = min((TUNING_PASSES if tuning else PRETRAINING_PASSES) * training_bars, enough)
    bars_per_step = config.batch_size * config.window
    steps = max(bars / bars_per_step, 0 if tuning else 500)
    if world.device.type == "cpu":
        steps = min(
            steps, CPU_SECONDS[stage] * _cpu_flops(world) / flops_per_bar(config, stage) / bars_per_step
        )
    if stage == "tokenizer":
        steps = min(steps, MOST_TOKENIZER_STEPS)
    return max(int(round(steps, -2)), 100)


def pick_schedule(config: TrainConfig, validation_bars: int) -> dict[str, Any]:
    """Warm-up and validation in proportion to the run."""
    every = min(max(config.predictor.steps // 10, 10), 2000)
    windows = min(every * config.batch_size // 8, validation_bars // 4, 2048)
    warmups: dict[str, Any] = {
        stage: {"warmup_steps": min(config.stage(stage).steps // 20, 15_000)} for stage in STAGES
    }
    return {**warmups, "validation": {"every_steps": every, "windows": max(windows, 64)}}


def settle_machine(config: MachineConfig, world: World) -> None:
    """Replaces each `auto` with what it means here."""
    on_gpu = world.device.type == "cuda"
    config.accelerator, config.devices = world.device.type, world.size
    if config.strategy == "auto" and (config.offload or world.size > 1):
        config.strategy = "zero2" if config.offload else "zero1" if on_gpu else "ddp"
    if config.precision == "auto":
        config.precision = (
            "bf16" if on_gpu and torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
        )
    if config.compile is None:
        # ZeRO-3's hooks break the graph at every layer, and Triton needs Volta or later.
        config.compile = on_gpu and config.zero_stage < 3 and torch.cuda.get_device_capability()[0] >= 7
    if config.loader.workers is None:
        config.loader.workers = 3 if on_gpu else 0


def pick_micro_batch_size(config: TrainConfig, world: World) -> int:
    """The largest that divides a rank's share of the batch and fits in memory."""
    share = config.batch_size // world.size
    for size in range(share, 1, -1):
        if share % size == 0 and peak_memory(config, world, size) <= memory_budget(world):
            return size
    return 1


def peak_memory(config: TrainConfig, world: World, micro_batch_size: int) -> float:
    stages = (stage for stage in STAGES if config.stage(stage).steps)
    return max(memory_bytes(config, stage, world.size, micro_batch_size) for stage in stages)


def memory_budget(world: World) -> float:
    if world.device.type == "cpu":
        return CPU_BYTES_PER_RANK
    return 0.85 * float(torch.cuda.get_device_properties(world.device).total_memory)


def _cpu_flops(world: World) -> float:
    return CPU_FLOPS_PER_THREAD * torch.get_num_threads() * world.size
