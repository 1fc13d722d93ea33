"""A model before and after fine-tuning, on the same validation data."""

import math
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import torch

from candlewick.devices import choose_device, choose_precision, has_native_bfloat16
from candlewick.forecast.holdout import FEWEST_WINDOWS, score
from candlewick.forecast.overlap import Spans
from candlewick.model.bundle import Bundle
from candlewick.model.official import weights_hash
from candlewick.train.config import TrainConfig
from candlewick.train.data.windows import Batch, Windows
from candlewick.train.metrics.validation import changed_tokens, validate
from candlewick.train.plan.cost import parameter_count
from candlewick.train.step.objectives import Objective, Outcome, PredictorObjective, TokenizerObjective
from candlewick.train.world import World
from candlewick_data.bars import Floats
from candlewick_data.shards import Shards

MSE, LOSS, CRPS = "Reconstruction MSE", "Predictor loss", "CRPS of the close"
COVERAGE, FULL_CRPS = "Coverage of the 80% band", "CRPS on more windows"
# Forecast windows depend on the shards and the starting model alone, so that any two runs can be compared.
LONGEST_WINDOW, MOST_WINDOWS = 128, 512
PARAMETER_WINDOWS = 4e8  # a larger model gets fewer windows, or a CPU would take longer than tuning did


class Scores(NamedTuple):
    """One measure of one model, for each window."""

    values: Floats
    weights: Floats  # sum to 1
    spans: Spans


@dataclass(frozen=True)
class Comparison:
    table: pd.DataFrame  # before, after, their difference, and the low and high ends of its 95% interval
    changed_tokens: str | None

    @classmethod
    def of(cls, before: Bundle, after: Bundle, shards: Shards, config: TrainConfig) -> Self:
        same_tokens = weights_hash(before.tokenizer) == weights_hash(after.tokenizer)
        before_error = _reconstruction_error(before, shards, config)
        after_error = before_error if same_tokens else _reconstruction_error(after, shards, config)
        pair = [replace(each, context=min(before.context, LONGEST_WINDOW)) for each in (before, after)]
        rows = {MSE: [before_error, after_error], LOSS: [_loss(each, shards, config) for each in pair]}

        affordable = PARAMETER_WINDOWS / parameter_count(config.predictor.architecture)
        count = int(np.clip(affordable, FEWEST_WINDOWS, MOST_WINDOWS))
        forecasts = [_forecast_scores(each, shards, config, count) for each in pair]
        rows |= {name: [each[name] for each in forecasts] for name in (CRPS, COVERAGE)}
        if count < MOST_WINDOWS and not same_tokens:  # forecasts decide, so they are worth the time
            rows[FULL_CRPS] = [_forecast_scores(each, shards, config, MOST_WINDOWS)[CRPS] for each in pair]

        table = pd.DataFrame({name: _paired(*scores) for name, scores in rows.items()}).T
        if same_tokens:
            return cls(table, None)
        table.loc[LOSS, ["difference", "low", "high"]] = math.nan
        windows = Windows(shards, config, "tokenizer", "validation")
        return cls(table, changed_tokens(before.tokenizer, after.tokenizer, windows))

    @property
    def judged_by(self) -> str:
        """Losses over different tokens cannot be compared, but forecasts can."""
        if not self.changed_tokens:
            return LOSS
        return FULL_CRPS if FULL_CRPS in self.table.index else CRPS

    @property
    def improved(self) -> bool:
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


def _paired(before: Scores, after: Scores) -> dict[str, float]:
    """A row of the table. Differences are taken window by window, so a hard window does not blur them."""
    first, second = (float(each.weights @ each.values) for each in (before, after))
    difference = second - first
    margin = before.spans.margin(after.values - before.values, before.weights)
    return {
        "before": first,
        "after": second,
        "difference": difference,
        "low": difference - margin,
        "high": difference + margin,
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
    tokenizer, predictor = deepcopy(bundle.tokenizer), deepcopy(bundle.predictor)
    predictor.read_covariates(config.covariates.inputs)  # those of the windows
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
    finite = np.isfinite(totals)
    values = np.where(finite, totals, 0) / np.maximum(bars, 1)
    weights = bars * finite / (bars @ finite) if finite.any() else np.full_like(bars, math.nan)
    return Scores(values, weights, _scored_spans(windows, len(bars) // windows.config.batch_size))


def _scored_spans(windows: Windows, steps: int) -> Spans:
    edges = []
    for step in range(steps):
        cuts = windows.cuts(step)
        firsts, stops = cuts.start + cuts.first_scored, cuts.start + cuts.length
        for segment, first, stop in zip(cuts.segment.tolist(), firsts.tolist(), stops.tolist(), strict=True):
            nanoseconds, _ = windows.shards.read(segment, first, stop)
            edges.append([nanoseconds[0], nanoseconds[-1] + 1])
    starts, ends = np.array(edges).view("datetime64[ns]").T
    return Spans(starts, ends)


def _forecast_scores(bundle: Bundle, shards: Shards, config: TrainConfig, count: int) -> dict[str, Scores]:
    windows, scores = score(bundle, shards, count, config.export_device)
    return {
        CRPS: Scores(scores["crps"], windows.weights, windows.spans()),
        COVERAGE: Scores(scores["coverage_80"], windows.weights, windows.spans()),
    }


def _hardware(config: TrainConfig) -> tuple[World, bool]:
    """One device, and whether to use bfloat16. A run may be exported on another machine."""
    device = choose_device(config.export_device)
    if device.type != "cuda":
        device = torch.device("cpu")  # the totals of validation are float64, which Apple's GPUs lack
    fast = choose_precision(None, has_native_bfloat16(device)) == torch.bfloat16
    return World(device), fast and config.precision == "bf16"
