"""Settings chosen for the data and the machine, where the user gave none."""

import math
from typing import Any

import torch

from candlewick.model.config import LEVELS, MOVES
from candlewick.train.config import STAGES, StageName, TrainConfig
from candlewick.train.plan.cost import flops_per_bar, parameter_count
from candlewick.train.world import World

# The training bars from which a GPU run takes each size. On less, a size overfits before it beats the last.
SIZE_FROM_BARS = {"large": 5e9, "base": 5e8, "small": 3e7, "mini": 2e5, "tiny": 0}
PRETRAINING_PASSES, TUNING_PASSES = 20, 10
BARS_PER_PARAMETER = 100
FEWEST_STEPS, STEPS_FROM_SCRATCH = 50, 500
MOST_TOKENIZER_STEPS = {LEVELS: 50_000, MOVES: 500}  # one that sees each bar alone has little to learn
SMALLEST_BATCH, LEAST_WINDOWS_PER_GPU = 4, 16
# DeepSpeed's work on the host is the same for any batch. It fades beside this much for each GPU in a step,
# but a batch grows only while the run keeps ample steps.
BUSY_GPU_FLOPS, AMPLE_STEPS = 3e13, 5000
TRAINED_PER_VALIDATED = 24  # windows, so that validation takes under 2% of a run
# A CPU run is sized to these. The rate is about what one thread sustains on the tiny size.
CPU_FLOPS_PER_THREAD = 15e9
CPU_SECONDS: dict[StageName, float] = {"tokenizer": 180, "predictor": 420}
CPU_SECONDS_PER_STEP = 10


def pick_size(training_bars: int, world: World) -> str:
    """Returns the largest preset that the data supports. A CPU gets the smallest."""
    if world.device.type == "cpu":
        return "tiny"
    return next(size for size, least in SIZE_FROM_BARS.items() if training_bars >= least)


def pick_window(longest_segment: int, usual: int) -> int:
    """Returns the usual window, or half the length of short data, so that windows differ."""
    return min(usual, max(longest_segment // 2, 32))


def pick_batch_size(config: TrainConfig, training_bars: int, world: World, tuning: bool) -> int:
    """Returns the preset's batch, doubled for a long run on ranks, or halved for a CPU or little data."""
    size, most_bars = config.batch_size, math.inf
    if world.device.type == "cuda":
        size = max(size, LEAST_WINDOWS_PER_GPU * world.size)
        if config.zero_stage or world.size > 1:
            outweighs_the_host = world.size * BUSY_GPU_FLOPS / flops_per_bar(config, "predictor")
            wanted_bars = min(outweighs_the_host, _bars_to_train(config, training_bars, tuning) / AMPLE_STEPS)
            while 2 * size * config.window <= wanted_bars:
                size *= 2
    else:
        most_bars = _bars_on_cpu(CPU_SECONDS_PER_STEP, config, "predictor", world)
    if tuning:
        most_bars = min(most_bars, TUNING_PASSES * training_bars / FEWEST_STEPS)
    while size > SMALLEST_BATCH and size * config.window > most_bars:
        size //= 2
    multiple = world.size * (config.micro_batch_size or 1)
    return math.ceil(size / multiple) * multiple


def pick_steps(config: TrainConfig, stage: StageName, training_bars: int, world: World, tuning: bool) -> int:
    """Returns enough steps for the data and the model. A CPU run without a max_time is cut to minutes."""
    bars_per_step, bars = config.batch_size * config.window, _bars_to_train(config, training_bars, tuning)
    if not tuning:
        bars = max(bars, STEPS_FROM_SCRATCH * bars_per_step)
    if world.device.type == "cpu" and not config.max_time:
        bars = min(bars, _bars_on_cpu(CPU_SECONDS[stage], config, stage, world))
    steps = max(int(round(bars / bars_per_step, -2)), FEWEST_STEPS)
    return min(steps, MOST_TOKENIZER_STEPS[config.inputs]) if stage == "tokenizer" else steps


def pick_schedule(config: TrainConfig, validation_bars: int) -> dict[str, Any]:
    """Returns the warm-up, validation and logging settings, in proportion to the run."""
    every = min(max(config.predictor.steps // 10, 5), 2000)
    windows = min(every * config.batch_size // TRAINED_PER_VALIDATED, validation_bars // 4, 2048)
    warmups: dict[str, Any] = {
        stage: {"warmup_steps": min(config.stage(stage).steps // 20, 15_000)} for stage in STAGES
    }
    return warmups | {
        "validation": {"every_steps": every, "windows": max(windows, 64)},
        "log_every_steps": min(max(config.predictor.steps // 100, 10), 100),
    }


def _bars_to_train(config: TrainConfig, training_bars: int, tuning: bool) -> float:
    """Many passes over little data, and at least one over much."""
    enough = max(training_bars, BARS_PER_PARAMETER * parameter_count(config.predictor.architecture))
    return min((TUNING_PASSES if tuning else PRETRAINING_PASSES) * training_bars, enough)


def _bars_on_cpu(seconds: float, config: TrainConfig, stage: StageName, world: World) -> float:
    return (
        seconds * CPU_FLOPS_PER_THREAD * torch.get_num_threads() * world.size / flops_per_bar(config, stage)
    )
