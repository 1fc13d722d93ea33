"""How long a step takes: timed on the run's own device where that is quick, and else from its arithmetic."""

from contextlib import suppress
from time import perf_counter

import torch

from candlewick.train.config import STAGES, StageName, TrainConfig
from candlewick.train.data.windows import Batch, Windows
from candlewick.train.models import build_predictor, build_tokenizer
from candlewick.train.plan.cost import PEAK_TFLOPS, flops_per_bar, peak_flops
from candlewick.train.plan.timing import Pace
from candlewick.train.step.objectives import Objective, PredictorObjective, TokenizerObjective
from candlewick.train.world import World
from candlewick_data.shards import Shards

CPU_TIMED_FLOPS = 2e10  # the most that a CPU is timed on, which takes it under a second
TIMINGS = 3  # the first one warms up
# What a run takes beside its forward and backward passes: the optimizer, validation and checkpoints.
OVERHEAD = 1.3
# Where nothing is timed.
SHARE_OF_PEAK = 0.25
SHORTEST_STEP = 0.02


def estimate_pace(config: TrainConfig, shards: Shards, world: World) -> Pace:
    """Returns the seconds of a step in each stage that trains. Only one rank needs to call this."""
    stages = [stage for stage in STAGES if config.stage(stage).steps]
    sizes = {stage: _windows_to_time(config, stage, world) for stage in stages}
    if all(sizes.values()):
        with suppress(torch.OutOfMemoryError):  # a model that only fits once ZeRO has divided it
            return Pace({stage: _timed(config, shards, stage, sizes[stage], world) for stage in stages}, True)
    return Pace({stage: _from_arithmetic(config, stage, world) for stage in stages}, False)


def _is_elsewhere(world: World) -> bool:
    return world.device.type == "cuda" and not torch.cuda.is_available()


def _windows_to_time(config: TrainConfig, stage: StageName, world: World) -> int:
    micro_batch = config.micro_batch_size or 1
    if world.device.type == "cpu":
        return min(micro_batch, int(CPU_TIMED_FLOPS / flops_per_bar(config, stage) / config.window))
    return 0 if _is_elsewhere(world) else micro_batch


def _timed(config: TrainConfig, shards: Shards, stage: StageName, size: int, world: World) -> float:
    objective = _objective(config, stage, world.device)
    windows = Windows(shards, config, stage, "train")
    seconds = []
    for step in range(TIMINGS):
        began = perf_counter()
        batch = windows.batch(step, 0, size)
        if config.loader.workers:  # they read while the device works
            began = perf_counter()
        loss = objective(Batch._make(each.to(world.device) for each in batch)).parts["loss"].sum()
        loss.backward()
        loss.item()  # waits for a GPU
        seconds.append(perf_counter() - began)
    return OVERHEAD * min(seconds) * config.batch_size / world.size / size


def _objective(config: TrainConfig, stage: StageName, device: torch.device) -> Objective:
    tokenizer = build_tokenizer(config, None, None).to(device)
    bf16 = config.precision == "bf16"
    if stage == "tokenizer":
        return TokenizerObjective(tokenizer, config.tokenizer.move_weight, bf16)
    predictor = build_predictor(config, None, None).to(device)
    return PredictorObjective(predictor, tokenizer, config.predictor.sampled_coarse, bf16)


def _from_arithmetic(config: TrainConfig, stage: StageName, world: World) -> float:
    bf16 = config.precision == "bf16"
    peak = 1e12 * PEAK_TFLOPS["H100"] if _is_elsewhere(world) else peak_flops(world.device, bf16)
    flops = flops_per_bar(config, stage) * config.window * config.batch_size / world.size
    return max(flops / (SHARE_OF_PEAK * peak), SHORTEST_STEP)
