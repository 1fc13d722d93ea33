"""The doctor's trial: a short run and a forecast on the fast path, beside the same in float32 on the CPU."""

import json
import math
import shutil
import socket
import statistics
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from candlewick.forecast.forecaster import Forecaster
from candlewick.imports import quick_imports
from candlewick.model.bundle import Bundle
from candlewick.train.config import STAGES, LoaderConfig, StageName
from candlewick.train.metrics.logger import RunLogger
from candlewick.train.plan.resolve import machine_settings
from candlewick.train.run import Run
from candlewick.train.signals import catching_stop_signals
from candlewick.train.world import World
from candlewick.windows.history import CLOSE
from candlewick_data.bars import COLUMNS
from candlewick_data.errors import CandlewickError
from candlewick_data.prepare import prepare
from candlewick_data.settings import Settings
from candlewick_data.shards import Shards
from candlewick_data.synthetic import SyntheticConfig, synthetic_market
from candlewick_data.times.frequency import HOUR

STEPS, STEPS_IN_A_ROW, FEWEST_BARS = 20, 4, 512
# Without random draws, which differ between devices, and at a rate that does not magnify rounding.
STAGE: Settings = {
    "steps": STEPS,
    "lr": 1e-3,
    "warmup_steps": 0,
    "architecture": {"ffn_dropout_p": 0, "resid_dropout_p": 0, "attn_dropout_p": 0},
}
# The largest difference between the two losses, as a share of how far the plain one falls.
LOSS_TOLERANCE = 0.05
# The largest gap between paths of the same seed, as a share of the gap between unrelated paths.
FORECAST_TOLERANCE, PATHS, HORIZON = 0.2, 500, 8
NARROW_IT_DOWN = (
    "Run the doctor again with whichever of compile=false, precision=fp32 and strategy=ddp you have not "
    "tried, and train with the settings that pass. If none do, suspect the hardware or its driver."
)


def write_shards(folder: Path) -> None:
    """Prepares a few synthetic markets for the trial."""
    candles = folder.with_suffix(".parquet")
    pd.concat(_market(number).assign(symbol=f"S{number}") for number in range(4)).to_parquet(candles)
    prepare(candles, folder)


def training_settings(given: Settings, world: World, compiles: bool) -> Settings:
    """Returns the settings of the short run, around those that the user gave."""
    multiple = world.size * (machine_settings(given).micro_batch_size or 2)
    sizes = {"model": "tiny", "window": 256, "batch_size": math.ceil(16 / multiple) * multiple, **given}
    shape = sizes["window"], sizes["batch_size"]
    if all(isinstance(each, int) for each in shape) and math.prod(shape) < FEWEST_BARS:
        raise CandlewickError(
            f"Losses are too noisy to compare on under {FEWEST_BARS} bars a step. Raise batch_size."
        )
    return {
        **sizes,
        "tokenizer": STAGE,
        "predictor": {
            **STAGE,
            "sampled_coarse": 0,
            "architecture": {**STAGE["architecture"], "token_dropout_p": 0},
        },
        "validation": {"every_steps": STEPS, "windows": 1},
        "calibration": {"effort": 0},
        "log_every_steps": STEPS_IN_A_ROW,
        "loader": {"workers": machine_settings(given).loader.workers},  # a local copy would stay behind
        "compile": compiles,
    }


def train_plainly(fast: Run, plain: Run) -> None:
    """Takes the same steps in one process, uncompiled, in float32 on the CPU."""
    with quick_imports():
        from candlewick.train.stage import StageTrainer

    record = fast.record()
    config = replace(
        record.settings,
        accelerator="cpu",
        strategy="auto",
        precision="fp32",
        compile=False,
        offload=False,
        loader=LoaderConfig(workers=0),
    )
    # Both predictors read the same tokenizer's tokens, or their losses could not be compared.
    shutil.copytree(fast.tokenizer, plain.tokenizer)
    alone = World(torch.device("cpu"))
    with catching_stop_signals() as stop:
        trainer = StageTrainer(
            plain, config, Shards(record.data), None, alone, RunLogger(plain, config, alone), stop
        )
        for stage in STAGES:
            trainer.fit(stage)


def compare_losses(fast: Run, plain: Run, stage: StageName) -> tuple[str, str | None]:
    """Compares a stage's losses in the two runs. Returns what was found, and any fault."""
    ours, theirs = (_rows(run, stage) for run in (fast, plain))
    losses = np.array([[row.get("loss", np.nan) for row in rows] for rows in (ours, theirs)])
    gap, allowed = np.abs(losses[0] - losses[1]).max(), LOSS_TOLERANCE * (losses[1, 0] - losses[1, -1])
    # The first row holds the compilation.
    speed = statistics.median([row["bars_per_second"] for row in ours if row["split"] == "train"][1:])
    config = fast.record().settings
    how = [config.model, f"{config.batch_size} x {config.window}", config.precision]
    how += [config.strategy] * (config.strategy != "auto") + ["compiled"] * bool(config.compile)
    found = (
        f"{speed:,.0f} bars/s ({', '.join(how)}); loss {losses[0, 0]:.3f} to {losses[0, -1]:.3f}, "
        f"at most {gap:.3f} from float32 on the CPU"
    )
    return found, None if gap <= allowed else f"That is over the limit of {allowed:.3f}. {NARROW_IT_DOWN}"


def _rows(run: Run, stage: StageName) -> list[dict[str, Any]]:
    rows = map(json.loads, run.metrics.read_text().splitlines())
    return [row for row in rows if row["stage"] == stage and row["split"] != "summary"]


def compare_forecasts(bundle: Bundle, device: torch.device) -> tuple[str, str | None]:
    """Compares a forecast on the device with one on the CPU. Returns what was found, and any fault."""
    fast, plain = Forecaster(bundle, device), Forecaster(bundle, "cpu", precision="float32")
    candles = _market(0).tail(100)
    ours, theirs = (
        each.forecast(candles, HORIZON, PATHS, seed=0).paths[..., CLOSE] for each in (fast, plain)
    )
    distance = np.abs(ours - theirs).mean() / np.abs(np.roll(theirs, 1, axis=0) - theirs).mean()
    precision = str(fast.dtype).removeprefix("torch.")
    found = f"{PATHS} paths in {precision}; {distance:.1%} of their spread from float32 on the CPU"
    remedy = (
        f"On {device} of {socket.gethostname()} it is {distance:.1%}, and the limit is "
        f"{FORECAST_TOLERANCE:.0%}. Set CANDLEWICK_PRECISION=float32, or forecast with --device cpu."
    )
    return found, None if distance <= FORECAST_TOLERANCE else remedy


def _market(number: int) -> pd.DataFrame:
    bars = synthetic_market(SyntheticConfig(), number, HOUR)
    candles = pd.DataFrame(bars.candles.T, columns=list(COLUMNS))
    return candles.assign(timestamp=pd.date_range("2020-01-01", periods=len(candles), freq="h"))
