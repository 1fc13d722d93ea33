"""Trains variants of a starting recipe with several seeds, and compares them on the validation split.

    python scripts/ablate_recipe.py SHARDS OUT [--seeds N] [key=value ...]

Settings change the start. Finished work in OUT is reused. A variant that leaves the tokenizer's settings
alone shares the start's tokenizer, so that their losses can be compared. Test bars are never read.
"""

import argparse
import json
import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from omegaconf import OmegaConf
from scipy.special import stdtrit

from candlewick import pretrain
from candlewick.evaluate.audit import PULL, audit
from candlewick.forecast.calibration.evidence import Evidence
from candlewick.forecast.calibration.fitting import fit
from candlewick.forecast.decoding.sampler import context_length
from candlewick.forecast.forecaster import Forecaster
from candlewick.model.bundle import Bundle
from candlewick.train.config import TrainConfig
from candlewick.train.data.windows import Windows as TrainingWindows
from candlewick.train.metrics.validation import validate
from candlewick.train.run import Run
from candlewick.train.step.objectives import PredictorObjective
from candlewick.train.world import World
from candlewick.windows.draw import draw_held_out
from candlewick.windows.prediction import Prediction
from candlewick.windows.scores import score
from candlewick.windows.shards import ShardCorpus
from candlewick.windows.windows import Windows
from candlewick_data.settings import read_settings
from candlewick_data.shards import Shards

RECIPE = "levels-tiny"
START = ["window=128", "tokenizer.steps=700", "predictor.steps=700", "calibration.effort=0"]
AVERAGED = "last 3 checkpoints averaged"
VARIANTS = {
    "start": [],
    "no loss on moves": ["tokenizer.move_weight=0"],
    "long windows": ["window=256", "batch_size=8"],
    "half of coarse tokens sampled": ["predictor.sampled_coarse=0.5"],
    "all coarse tokens sampled": ["predictor.sampled_coarse=1"],
    "no mirror": ["mirror=0"],
    "dates shown": ["predictor.hide_dates=false"],
    "no synthetic markets": ["mixture.synthetic=0"],
    "flatter mixture": ["mixture.temperature=3"],
    "dropout": [f"predictor.architecture.{kind}_dropout_p=0.1" for kind in ("ffn", "resid")],
    AVERAGED: [],
    "predictor 3 times as long": ["predictor.steps=2100"],
    "tokenizer 3 times as long": ["tokenizer.steps=2100"],
}
WINDOWS, WINDOW, PATHS = 3000, 256, 19
RELATIVE = ["CRPS, bar 1", "CRPS, bar 24", "Log volatility"]  # their differences are in percent


@dataclass
class Study:
    shards: Path
    out: Path
    overrides: list[str]

    @cached_property
    def windows(self) -> Windows:
        windows = draw_held_out(ShardCorpus(Shards(self.shards), "validation"), WINDOWS, WINDOW)
        return windows[np.isfinite(windows.truth().typical_returns)]

    def scores(self, variant: str, seed: int) -> pd.DataFrame:
        """A row for each window."""
        file = self.out / f"{variant}-{seed}.parquet"
        if not file.exists():
            run = self._trained("start" if variant == AVERAGED else variant, seed)
            bundle = Bundle.load(run.model)
            if variant == AVERAGED:
                bundle.predictor.load_state_dict(averaged(run))
            self._score(bundle, run.record().settings, variant).to_parquet(file)
        return pd.read_parquet(file)

    def _trained(self, variant: str, seed: int) -> Run:
        run = Run(self.out / f"{variant}-{seed}")
        settings = read_settings(RECIPE, [*START, *self.overrides, f"seed={seed}", *VARIANTS[variant]])
        if variant != "start" and shares_tokenizer(variant) and not run.folder.exists():
            fork(self._trained("start", seed), run, settings)
        if not run.model.exists():
            pretrain(self.shards, run.folder, settings)
        return run

    def _score(self, bundle: Bundle, config: TrainConfig, variant: str) -> pd.DataFrame:
        """Forecasts are calibrated on these same windows, as every variant's are."""
        config.validation.windows, loss = 1024, np.nan
        if shares_tokenizer(variant):
            held_out = TrainingWindows(Shards(self.shards), config, "predictor", "validation")
            objective = PredictorObjective(bundle.predictor, bundle.tokenizer)
            loss = validate(objective, held_out, World(torch.device("cpu")))["loss"]
        inputs = self.windows.inputs()
        truth = self.windows.truth()
        paths = Forecaster(bundle).sample(inputs.contexts, inputs.futures, PATHS, 0, calibrated=False)
        band = score(Prediction.of_candles(paths, inputs), truth).by_bar["coverage_80"][:, -1]
        groups = self.windows.table["group"].factorize()[0]
        context = context_length(bundle.context, inputs.horizon)
        correction = fit(Evidence.of(paths, inputs, truth, groups, context))
        for own, history in zip(paths, inputs.contexts, strict=True):
            correction.apply(own, history, seed=0)
        scores = score(Prediction.of_candles(paths, inputs), truth)
        crps = scores.by_bar["crps"]
        volatility = scores.by_window["log_volatility_mae"]
        columns = dict(zip(RELATIVE, (crps[:, 0], crps[:, -1], volatility), strict=True))
        return pd.DataFrame({"Loss": loss, **columns, "Raw 80% band": band, "Pull": pull(bundle)})

    def table(self, seeds: int) -> pd.DataFrame:
        """Differences from the start with the same seed, and their 95% intervals over seeds."""
        runs = {(name, seed): self.scores(name, seed) for seed in range(seeds) for name in VARIANTS}
        means = pd.DataFrame({key: scores.mean() for key, scores in runs.items()}).T
        start = means.loc["start"]
        gaps = means.drop("start", level=0).sub(start, level=1)
        gaps[RELATIVE] /= start[RELATIVE].mean() / 100
        by_variant = gaps.groupby(level=0, sort=False)
        # A few seeds say little of their own spread, so it is pooled over the variants.
        spread = by_variant.var()
        margin = stdtrit(spread.count() * (seeds - 1), 0.975) * np.sqrt(spread.mean() / seeds)
        summary = {"start": start.mean(), "interval, ±": margin}
        return pd.concat([pd.DataFrame(summary).T, by_variant.mean()])


def shares_tokenizer(variant: str) -> bool:
    return not any(change.startswith(("tokenizer.", "window")) for change in VARIANTS[variant])


def pull(bundle: Bundle) -> float:
    """The audit's, as a mean over its context lengths."""
    return float(np.mean([each.value for each in audit(bundle, walks=128).findings if each.check == PULL]))


def fork(source: Run, run: Run, settings: dict[str, object]) -> None:
    """A run that has finished the source's tokenizer, and will train a predictor with other settings."""
    shutil.copytree(
        source.folder, run.folder, ignore=shutil.ignore_patterns("predictor-*", "model", "*.jsonl")
    )
    record = json.loads((run.folder / "run.json").read_text())
    record["config"] = OmegaConf.to_container(OmegaConf.merge(record["config"], settings))
    (run.folder / "run.json").write_text(json.dumps(record))


def averaged(run: Run) -> dict[str, torch.Tensor]:
    checkpoints = run.checkpoints("predictor")
    weights = [
        checkpoint.weights() for checkpoint in map(checkpoints.at, checkpoints.steps()[-3:]) if checkpoint
    ]
    return {name: torch.stack([each[name] for each in weights]).mean(0) for name in weights[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("shards", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("--seeds", type=int, default=2)
    options = parser.parse_intermixed_args()
    study = Study(options.shards, options.out, options.overrides)
    print(study.table(options.seeds).round(4).to_string())


if __name__ == "__main__":
    main()
