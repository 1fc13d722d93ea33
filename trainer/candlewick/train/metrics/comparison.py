"""A model before and after fine-tuning, on the same validation data."""

import math
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import torch

from candlewick.devices import choose_device, choose_precision, has_native_bfloat16
from candlewick.forecast.forecaster import Forecaster
from candlewick.model.bundle import Bundle
from candlewick.model.official import weights_hash
from candlewick.train.config import TrainConfig
from candlewick.train.data.windows import Batch, Windows
from candlewick.train.metrics.validation import changed_tokens, validate
from candlewick.train.plan.cost import parameter_count
from candlewick.train.step.objectives import Objective, Outcome, PredictorObjective, TokenizerObjective
from candlewick.train.world import World
from candlewick.windows.draw import HORIZON, draw_held_out
from candlewick.windows.prediction import Prediction
from candlewick.windows.scores import score
from candlewick.windows.shards import ShardCorpus
from candlewick.windows.significance import Sample
from candlewick_data.bars import Floats, Integers
from candlewick_data.errors import CandlewickError
from candlewick_data.shards import Shards

MSE = "Reconstruction MSE"
LOSS = "Predictor loss"
CRPS = "CRPS of the close"
COVERAGE = "Coverage of the 80% band"
FULL_CRPS = "CRPS on more windows"
PATHS = 9  # the fewest with one on each edge of the 80% band
# Forecast windows depend on the shards and the starting model alone, so that any two runs can be compared.
LONGEST_WINDOW = 128
MOST_WINDOWS = 512
FEWEST_WINDOWS = 32
PARAMETER_WINDOWS = 4e8  # a larger model gets fewer windows, or a CPU would take longer than tuning did


class Scores(NamedTuple):
    """One measure of one model, for each window."""

    values: Floats
    sample: Sample


@dataclass(frozen=True)
class Comparison:
    """The table that is printed after fine-tuning."""

    table: pd.DataFrame  # before, after, their difference, and the low and high ends of its 95% interval
    changed_tokens: str | None

    @classmethod
    def of(cls, before: Bundle, after: Bundle, shards: Shards, config: TrainConfig) -> Self:
        """Scores both models on the validation split."""
        same_tokens = weights_hash(before.tokenizer) == weights_hash(after.tokenizer)
        before_error = _reconstruction_error(before, shards, config)
        after_error = before_error if same_tokens else _reconstruction_error(after, shards, config)
        pair = [replace(each, context=min(before.context, LONGEST_WINDOW)) for each in (before, after)]
        rows = {MSE: [before_error, after_error], LOSS: [_loss(each, shards, config) for each in pair]}

        affordable = PARAMETER_WINDOWS / parameter_count(config.predictor.architecture)
        count = int(np.clip(affordable, FEWEST_WINDOWS, MOST_WINDOWS))
        forecasts = [forecast_scores(each, shards, count, config.export_device) for each in pair]
        rows |= {name: [each[name] for each in forecasts] for name in (CRPS, COVERAGE)}
        if count < MOST_WINDOWS and not same_tokens:  # forecasts decide, so they are worth the time
            forecasts = [forecast_scores(each, shards, MOST_WINDOWS, config.export_device) for each in pair]
            rows[FULL_CRPS] = [each[CRPS] for each in forecasts]

        table = pd.DataFrame({name: _paired(*scores) for name, scores in rows.items()}).T
        if same_tokens:
            return cls(table, None)
        table.loc[LOSS, ["difference", "low", "high"]] = math.nan
        windows = Windows(shards, config, "tokenizer", "validation")
        return cls(table, changed_tokens(before.tokenizer, after.tokenizer, windows))

    @property
    def judged_by(self) -> str:
        """The row that decides. Losses over different tokens cannot be compared, but forecasts can."""
        if not self.changed_tokens:
            return LOSS
        return FULL_CRPS if FULL_CRPS in self.table.index else CRPS

    @property
    def improved(self) -> bool:
        """Whether the tuned model is the better one in that row."""
        return bool(self.table["difference"][self.judged_by] < 0)

    def __str__(self) -> str:
        shown = self.table[["before", "after"]].map("{:.4f}".format)
        shown["difference"] = self.table["difference"].map("{:+.4f}".format, na_action="ignore").fillna("")
        shown["95% interval"] = [_interval(row) for _, row in self.table.iterrows()]
        lines = ["On validation data, without calibration:", shown.to_string(col_space=9)]
        crps = FULL_CRPS if FULL_CRPS in self.table.index else CRPS
        low, high = self.table["low"][crps], self.table["high"][crps]
        if math.isnan(low):
            lines.append("The validation period is too short to tell a change in CRPS from chance.")
        elif low <= 0 <= high:
            lines.append("The change in CRPS is within chance.")
        if self.changed_tokens:
            lines.append(
                f"Tuning changed {self.changed_tokens}, so the two predictor losses are not comparable."
            )
        return "\n".join(lines)


def forecast_scores(
    bundle: Bundle, shards: Shards, count: int, device: str | None = None
) -> dict[str, Scores]:
    """Scores uncalibrated forecasts of up to about `count` validation windows, as `evaluate` would."""
    corpus = ShardCorpus(shards, "validation")
    bars = sum(len(corpus.held_out(segment)) for segments in corpus.groups.values() for segment in segments)
    count = min(count, max(2 * bars // HORIZON, FEWEST_WINDOWS))  # more would score the same moves again
    windows = draw_held_out(corpus, count, bundle.context)
    if not windows:
        raise CandlewickError("The validation split has no bars to score. Prepare a longer one.")
    inputs = windows.inputs(bundle.covariates)
    forecaster = Forecaster(replace(bundle, calibration=None), device)
    paths = forecaster.sample(inputs.contexts, inputs.futures, PATHS, seed=0)
    scores = score(Prediction.of_candles(paths, inputs), windows.truth()).by_window
    sample = Sample.of_windows(windows.table)
    return {
        CRPS: Scores(scores["crps"].to_numpy(), sample),
        COVERAGE: Scores(scores["coverage_80"].to_numpy(), sample),
    }


def _paired(before: Scores, after: Scores) -> dict[str, float]:
    """A row of the table. Differences are taken window by window, so a hard window does not blur them."""
    difference = before.sample.mean(after.values - before.values)
    return {
        "before": before.sample.mean(before.values).value,
        "after": after.sample.mean(after.values).value,
        "difference": difference.value,
        "low": difference.low,
        "high": difference.high,
    }


def _interval(row: pd.Series) -> str:
    if math.isnan(row["difference"]) or row["before"] == row["after"]:
        return ""
    return "too few periods" if math.isnan(row["low"]) else f"{row['low']:+.4f} to {row['high']:+.4f}"


def _reconstruction_error(bundle: Bundle, shards: Shards, config: TrainConfig) -> Scores:
    world, bf16 = _hardware(config)
    objective = TokenizerObjective(deepcopy(bundle.tokenizer).to(world.device), bf16=bf16)
    return _validation_scores(
        objective, Windows(shards, config, "tokenizer", "validation"), world, "mse_full"
    )


def _loss(bundle: Bundle, shards: Shards, config: TrainConfig) -> Scores:
    world, bf16 = _hardware(config)
    tokenizer = deepcopy(bundle.tokenizer)
    predictor = deepcopy(bundle.predictor)
    predictor.set_covariates(config.covariates.inputs)  # those of the windows
    objective = PredictorObjective(predictor.to(world.device), tokenizer.to(world.device), bf16=bf16)
    return _validation_scores(objective, Windows(shards, config, "predictor", "validation"), world, "loss")


def _validation_scores(objective: Objective, windows: Windows, world: World, part: str) -> Scores:
    """On the windows that chose the checkpoint, each weighted by its scored bars as it was then."""
    batches = []

    def record(batch: Batch) -> Outcome:
        outcome: Outcome = objective(batch)
        batches.append(torch.stack([outcome.parts[part].double(), batch.scored.sum(1).double()]))
        return outcome

    validate(objective, windows, world, record)
    totals, bars = torch.cat(batches, dim=1).cpu().numpy()
    starts, ends = _scored_spans(windows, len(bars) // windows.config.batch_size).T
    return Scores(totals / np.maximum(bars, 1), Sample.of(starts, ends, sizes=bars))


def _scored_spans(windows: Windows, steps: int) -> Integers:
    """[windows, 2]: when the scored bars of each start and end."""
    edges = []
    for step in range(steps):
        cuts = windows.cuts(step)
        firsts = cuts.start + cuts.first_scored
        stops = cuts.start + cuts.length
        for segment, first, stop in zip(cuts.segment.tolist(), firsts.tolist(), stops.tolist(), strict=True):
            nanoseconds, _ = windows.shards.read(segment, first, stop)
            edges.append([nanoseconds[0], nanoseconds[-1] + 1])
    return np.array(edges)


def _hardware(config: TrainConfig) -> tuple[World, bool]:
    """One device, and whether to use bfloat16. A run may be exported on another machine."""
    device = choose_device(config.export_device)
    if device.type != "cuda":
        device = torch.device("cpu")  # the totals of validation are float64, which Apple's GPUs lack
    fast = choose_precision(None, has_native_bfloat16(device)) == torch.bfloat16
    return World(device), fast and config.precision == "bf16"
