"""Times training through the command line, beside the official model as shipped and tuned.

    python scripts/benchmark_training.py [CHECKOUT] [--speed [WORKLOAD...]] [--quality SHARDS [key=value...]]

A workload is kind:size:batch:window[:key=value...], where kind is tokenizer, predictor or finetune.
One with settings is timed on our side alone, as a share of the same without them if that came before it.
With neither option, it times the workloads for this machine.
The official model gets batches that are on the device already, and no logging. Warm-up and compilation are
left out on both sides.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from official_training import official_objective, timed_steps

from candlewick.model.bundle import Bundle
from candlewick.train.config import STAGES, MachineConfig, StageName, TrainConfig
from candlewick.train.data.windows import Batch, Windows
from candlewick.train.distributed.placement import expected_world
from candlewick.train.metrics.validation import validate
from candlewick.train.models import build_predictor
from candlewick.train.run import Run
from candlewick_data.shards import Shards

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support import random_bundle, random_walk
from tests.train.support import make_shards, planned

ON_CPU = ["finetune:mini:50:100"]
ON_GPU = [
    *("tokenizer:small:64:512", "predictor:small:64:512", "predictor:base:32:512", "finetune:small:50:100"),
    *("predictor:small:64:512:strategy=zero1", "predictor:base:32:512:strategy=zero1"),
    *("predictor:large:32:512", "finetune:base:32:512:micro_batch_size=8"),
]
WORLD = expected_world(MachineConfig(devices=1))
TIMED_ROWS = 5
SHARES_OF_STEPS = (0.35, 0.4, 0.45, 0.5, 0.6, 0.8, 1.0)


@dataclass
class Ours:
    """A finished run of the command."""

    run: Run
    stage: StageName
    seconds: float

    @classmethod
    def train(cls, folder: Path, stage: StageName, data: Path, start: Path | None, *overrides: str) -> Ours:
        out = Path(tempfile.mkdtemp(dir=folder))
        command = ["finetune", "--model", start] if start else ["pretrain"]
        command += ["--data", data, "--out", out, "devices=1", "calibration.effort=0"]
        command += [] if start else [f"{other}.steps=1" for other in STAGES if other != stage]
        caches = dict.fromkeys(("XDG_CACHE_HOME", "TORCHINDUCTOR_CACHE_DIR"), str(folder / "cache"))
        command = [sys.executable, "-m", "candlewick", *command, *overrides]
        began = time.perf_counter()
        done = subprocess.run(command, capture_output=True, env=os.environ | caches)
        if done.returncode:
            sys.exit(done.stderr.decode())
        return cls(Run(out), stage, time.perf_counter() - began)

    def column(self, split: str, key: str) -> list[float]:
        rows = map(json.loads, self.run.metrics.read_text().splitlines())
        return [row.get(key, np.nan) for row in rows if (row["stage"], row["split"]) == (self.stage, split)]

    def steady(self, key: str) -> float:
        return statistics.median(self.column("train", key)[1:])

    @property
    def config(self) -> TrainConfig:
        return self.run.record().settings


def on_device(windows: Windows, steps: int) -> list[Batch]:
    batches = (windows.batch(step, 0, windows.config.batch_size) for step in range(steps))
    return [Batch._make(tensor.to(WORLD.device) for tensor in batch) for batch in batches]


def training_batches(data: Path, config: TrainConfig, stage: StageName) -> list[Batch]:
    return on_device(Windows(Shards(data), config, stage, "train"), config.stage(stage).steps)


def time_speed(workloads: list[str], peers: list[str], folder: Path) -> Iterator[str]:
    data = make_shards(folder, {f"stock/x/1h/S{seed}": random_walk(20_000, seed) for seed in range(8)})
    rates = {}
    for workload in workloads:
        kind, size, batch, window, *extra = workload.split(":")
        stage: StageName = "tokenizer" if kind == "tokenizer" else "predictor"
        shutil.rmtree(folder / "cache", ignore_errors=True)
        on_gpu = WORLD.device.type == "cuda"
        row_steps = 20 if on_gpu else 10 if size == "tiny" else 2
        start = random_bundle(size).save(folder / size) if kind == "finetune" else None
        settings = [f"batch_size={batch}", f"window={window}", f"log_every_steps={row_steps}"]
        settings += [f"{stage}.steps={(1 + TIMED_ROWS) * row_steps}", f"{stage}.optimizer=adamw"]
        settings += [f"compile={on_gpu}", "validation.every_steps=9999", "validation.windows=1"]
        ours = Ours.train(
            folder, stage, data, start, *settings, *([] if start else [f"model={size}"]), *extra
        )

        rate, warm_up = (
            ours.steady("bars_per_second"),
            ours.column("train", "seconds")[0] - ours.steady("seconds"),
        )
        line = f"{workload} {ours.config.precision}: {rate / 1e3:,.1f} thousand bars/s"
        rates[workload] = rate
        if extra and (plain := rates.get(f"{kind}:{size}:{batch}:{window}")):
            line += f" ({rate / plain:.0%} of the plain run)"
        line += f", MFU {ours.steady('mfu'):.0%}, data wait {ours.steady('data_wait_share'):.1%}"
        line += f", cold warm-up {warm_up:.1f} s"
        line += f", start-up and export {ours.seconds - ours.column('summary', 'seconds')[0]:.0f} s"
        if on_gpu:
            line += f", peak {ours.column('summary', 'peak_memory_bytes')[0] / 1e9:.1f} GB"
        for name in [] if extra else peers:
            torch.compiler.reset()
            objective = official_objective(ours.config, stage, ours.run.tokenizer)
            batches = training_batches(data, ours.config, stage)
            clock = list(timed_steps(objective, batches, ours.config, stage, name == "tuned"))
            official = row_steps * int(batch) * int(window) / np.median(np.diff(clock))
            line += f"; official, {name}: {official / 1e3:,.1f} ({rate / official:.2f}x)"
        yield line


@dataclass
class Race:
    """One stage's time to quality. The official model sets the mark, at the best rate of a sweep."""

    folder: Path
    data: Path
    stage: StageName
    overrides: list[str]
    start: Path | None = None  # an untrained predictor beside the frozen tokenizer that both sides use
    sweep: dict[float, tuple[float, float]] = field(default_factory=dict)  # rate: score, seconds
    ours: Ours | None = None
    official_precision: str = ""

    def run(self) -> Iterator[str]:
        torch.compiler.reset()
        config = planned(self.data, *self.overrides, world=WORLD)
        self.official_precision = config.precision
        if config.precision == "bf16" and WORLD.device.type == "cpu":
            # On a CPU, bfloat16 may well slow the official model. It gets whichever is faster.
            short = f"{self.stage}.steps={4 * config.log_every_steps}"
            trials = {each: self._official(short, f"precision={each}")[1] for each in ("bf16", "fp32")}
            self.official_precision = min(trials, key=trials.__getitem__)
            yield f"{self.stage}, official: seconds of a trial, by precision: {trials}"
        schedule, best = config.stage(self.stage), config.stage(self.stage).lr
        # Rates double and halve until the best has a worse one on either side.
        while untried := [lr for lr in (best, best / 2, best * 2) if lr not in self.sweep]:
            score, seconds = self.sweep[untried[0]] = self._official(
                f"{self.stage}.lr={untried[0]}", f"precision={self.official_precision}"
            )
            yield f"{self.stage}, official, AdamW at {untried[0]:g}: {score:.4f} in {seconds:.1f} s"
            best = min(self.sweep, key=self.sweep.__getitem__)
        mark, allowed = self.sweep[best][0], min(seconds for _, seconds in self.sweep.values())

        for share in SHARES_OF_STEPS:
            steps = round(share * schedule.steps)
            score, seconds = self._ours(config, steps)
            line = f"{self.stage}, ours, {schedule.optimizer}, {steps} steps: {score:.4f} in {seconds:.1f} s"
            yield line + (f", so {allowed / seconds:.2f}x as soon" if score <= mark else "")
            if score <= mark:
                break

    def _official(self, *changes: str) -> tuple[float, float]:
        config = planned(self.data, *self.overrides, *changes, world=WORLD)
        objective = official_objective(config, self.stage, (self.start or Path()) / "tokenizer")
        batches = training_batches(self.data, config, self.stage)
        clock = list(timed_steps(objective, batches, config, self.stage, tuned=True))
        scores = validate(objective, Windows(Shards(self.data), config, self.stage, "validation"), WORLD)
        seconds = len(batches) / config.log_every_steps * float(np.median(np.diff(clock)))
        return scores.get(objective.judged_by, np.inf), seconds

    def _ours(self, config: TrainConfig, steps: int) -> tuple[float, float]:
        """Fine-tuning an untrained predictor is pretraining it, once it has the preset's settings."""
        schedule = vars(config.stage(self.stage)) | {"steps": steps, "warmup_steps": steps // 20}
        settings = [f"{self.stage}.{key}={schedule[key]}" for key in schedule.keys() - {"architecture"}]
        settings += [f"{key}={getattr(config, key)}" for key in ("window", "batch_size", "seed", "mirror")]
        settings += [f"validation.windows={config.validation.windows}", "validation.every_steps=999999"]
        settings += [
            "compile=true",
            f"precision={config.precision}",
            f"log_every_steps={config.log_every_steps}",
        ]
        given = [each for each in self.overrides if not self.start and not each.startswith("predictor.steps")]
        self.ours = Ours.train(self.folder, self.stage, self.data, self.start, *given, *settings)
        score = self.ours.column("validation", "loss" if self.start else "mse_full")[-1]
        return score, steps / config.log_every_steps * self.ours.steady("seconds")


def time_quality(data: Path, overrides: list[str], folder: Path) -> Iterator[str]:
    # The official predictor has no setting for this, and both sides must have the same objective.
    overrides = ["validation.windows=512", *overrides, "predictor.hide_dates=false"]
    race = Race(folder, data, "tokenizer", overrides)
    yield from race.run()
    assert race.ours
    config, bundle = race.ours.config, Bundle.load(race.ours.run.model)
    yield flipped_tokens(bundle, Windows(Shards(data), config, "tokenizer", "validation"))
    bundle.predictor = build_predictor(config, None, None)
    yield from Race(folder, data, "predictor", overrides, bundle.save(folder / "untrained")).run()


@torch.no_grad()
def flipped_tokens(bundle: Bundle, windows: Windows) -> str:
    tokenizer, flips = bundle.tokenizer.to(WORLD.device), []
    for batch in on_device(windows, 16):
        exact = torch.stack(tokenizer.encode(batch.bars))
        with torch.autocast(WORLD.device.type, torch.bfloat16):
            flips.append((torch.stack(tokenizer.encode(batch.bars)) != exact)[:, batch.scored])
    coarse, fine = torch.cat(flips, 1).float().mean(1).tolist()
    return f"bf16 flips {coarse:.2%} of coarse and {fine:.2%} of fine tokens"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkout", type=Path, nargs="?", help="a checkout of shiyu-coder/Kronos")
    parser.add_argument("--speed", nargs="*", metavar="WORKLOAD")
    parser.add_argument("--quality", nargs="+", metavar=("SHARDS", "key=value"))
    parser.add_argument("--peers", nargs="*", choices=["shipped", "tuned"], default=["shipped", "tuned"])
    options = parser.parse_args()
    if options.checkout and (options.checkout / "model" / "kronos.py").is_file():
        sys.path.insert(0, str(options.checkout))
    elif options.checkout or options.quality:
        parser.error("give a checkout of the official code")
    else:
        options.peers = []
    on_gpu = WORLD.device.type == "cuda"
    print(torch.cuda.get_device_name() if on_gpu else f"CPU, {torch.get_num_threads()} threads")
    with tempfile.TemporaryDirectory() as scratch:
        parts = []
        if options.speed is not None or not options.quality:
            workloads = options.speed or (ON_GPU if on_gpu else ON_CPU)
            parts.append(time_speed(workloads, options.peers, Path(scratch)))
        if options.quality:
            parts.append(time_quality(Path(options.quality[0]), options.quality[1:], Path(scratch)))
        for part in parts:
            for line in part:
                print(line, flush=True)


if __name__ == "__main__":
    main()
