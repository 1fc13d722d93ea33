"""What a run is about to do, in words."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch

from candlewick.train.config import STAGES, TrainConfig
from candlewick.train.data.windows import Windows, trained_context
from candlewick.train.plan.auto_defaults import PRETRAINING_PASSES
from candlewick.train.plan.cost import parameter_count
from candlewick.train.plan.machine import memory_budget, peak_memory
from candlewick.train.plan.recency import is_recent
from candlewick.train.plan.resolve import Plan
from candlewick.train.plan.timing import Pace, in_words
from candlewick.train.world import World
from candlewick_data.shards import Shards

MANY_PASSES = 2 * PRETRAINING_PASSES


def plan_summary(plan: Plan, shards: Shards, world: World) -> str:
    """Describes the models, the batch, the memory, the time and the passes over each class of data."""
    config, micro = plan.config, plan.config.micro_batch_size or 1
    lines = []
    if plan.picked:
        picked = " ".join(f"{key}={value}" for key, value in plan.picked.items())
        lines.append(f"Picked for this data and machine: {picked}")
    for name, stage in (("Tokenizer", config.tokenizer), ("Predictor", config.predictor)):
        work = f"{stage.steps:,} steps" if stage.steps else "frozen"
        lines.append(f"{name}: {parameter_count(stage.architecture):,} parameters, {work}")
        if stage.warmup_steps > stage.steps > 0:
            lines.append(f"It never reaches its peak rate, as warmup_steps is {stage.warmup_steps:,}.")
    if covariates := config.covariates.inputs:
        lines.append(f"Covariates: {', '.join(map(str, covariates))}")
    if unused := sorted(shards.covariates.keys() - {each.name for each in covariates}):
        lines.append(f"Not used, as neither covariates.past nor .known names them: {', '.join(unused)}")
    if (context := trained_context(config, shards)) < config.window:
        lines.append(f"No training segment is longer than {context} bars, so no longer context is trained.")

    strategy = "one device" if config.strategy == "auto" else config.strategy
    turns, memory = config.batch_size // world.size // micro, peak_memory(config, world, micro)
    lines += [
        f"Global batch: {config.batch_size} windows of {config.window} bars = {world.size} "
        f"{config.accelerator} ranks x {turns} micro-batches x {micro} ({strategy}, {config.precision})",
        f"Estimated memory for each rank: {memory / 1e6:,.0f} MB",
    ]
    if config.accelerator == "cuda" and not torch.cuda.is_available():
        lines.append("This machine has no GPU, so the plan assumes cards of 80 GB.")
    if config.accelerator == "cuda" and memory > memory_budget(world):
        lines.append("That may not fit. Try micro_batch_size, activation_checkpointing=true or offload=true.")
    if plan.pace:
        lines += _time_lines(config, plan.pace)
    counts = "{:,.0f}".format
    table = _windows_by_class(config, shards)
    lines.append(table.to_string(formatters=[counts, counts, "{:,.1f}".format], col_space=10))
    bars, _, passes = table.iloc[-1]
    if passes > MANY_PASSES:
        lines.append(
            f"Warning: {passes:,.0f} passes over {bars:,.0f} bars are enough for a model to learn them by "
            "heart. Add data, or lower predictor.steps."
        )
    return "\n".join(lines)


def _time_lines(config: TrainConfig, pace: Pace) -> Iterator[str]:
    seconds = sum(pace.stage_seconds(config, stage) for stage in STAGES)
    basis = "from timing a few batches" if pace.timed else "as a rough guess from the arithmetic"
    bound = "up to" if config.validation.patience else "about"
    yield f"Estimated time: {bound} {in_words(seconds)} of training, {basis}"
    for stage in pace.seconds:
        if config.stage(stage).steps > (affordable := pace.affordable_steps(config, stage)):
            yield f"max_time={config.max_time} will shorten the {stage} to about {affordable:,.0f} steps."


def _windows_by_class(config: TrainConfig, shards: Shards) -> pd.DataFrame:
    windows = Windows(shards, config, "predictor", "train")
    drawn = windows.shares * config.predictor.steps * config.batch_size
    # Windows of short segments are short.
    spans, groups = shards.segments.validation_start.astype(np.float64), shards.segments.group
    length = np.bincount(groups, spans * np.minimum(spans, config.window), len(drawn))
    seen = drawn * length / np.maximum(windows.group_bars, 1)
    recent = np.array([is_recent(group) for group in shards.groups])
    classes = [f"{group.asset_class}{', recent' * is_recent(group)}" for group in shards.groups]
    table = pd.DataFrame({"training bars": windows.group_bars, "windows": drawn, "passes": seen}, classes)
    table = table.groupby(level=0).sum()
    total = table.sum()
    total["training bars"] = windows.group_bars[~recent].sum()  # an update lists its recent bars twice
    table = pd.concat([table, total.to_frame("all").T])
    table["passes"] /= table["training bars"].clip(lower=1)
    return table
