"""A model before and after fine-tuning, on the same validation data."""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Self

import pandas as pd
import torch

from candlewick.devices import choose_device, choose_precision, has_native_bfloat16
from candlewick.forecast.holdout import score
from candlewick.model.bundle import Bundle
from candlewick.model.official import weights_hash
from candlewick.train.config import TrainConfig
from candlewick.train.cost import parameter_count
from candlewick.train.objectives import PredictorObjective, TokenizerObjective
from candlewick.train.validation import changed_tokens, validate
from candlewick.train.windows import Windows
from candlewick.train.world import World
from candlewick_data.shards import Shards

MSE, LOSS, CRPS = "Reconstruction MSE", "Predictor loss", "CRPS of the close"
FULL_EFFORT_PARAMETERS, LEAST_EFFORT = 1e6, 1 / 16


@dataclass(frozen=True)
class Comparison:
    table: pd.DataFrame
    changed_tokens: str | None

    @classmethod
    def of(cls, before: Bundle, after: Bundle, shards: Shards, config: TrainConfig) -> Self:
        same_tokens = weights_hash(before.tokenizer) == weights_hash(after.tokenizer)
        effort = config.calibration.effort or 1.0
        if same_tokens and config.accelerator == "cpu":
            # The loss decides, and forecasts from a large model would take longer than tuning it did.
            share = FULL_EFFORT_PARAMETERS / parameter_count(config.predictor.architecture)
            effort *= min(max(share, LEAST_EFFORT), 1)
        context = min(after.context, config.window)
        before_error = _reconstruction_error(before, shards, config)
        after_error = before_error if same_tokens else _reconstruction_error(after, shards, config)
        table = pd.DataFrame(
            {
                name: {MSE: error}
                | _predictor_scores(replace(bundle, context=context), shards, config, effort)
                for name, bundle, error in (("before", before, before_error), ("after", after, after_error))
            }
        )
        if same_tokens:
            return cls(table, None)
        windows = Windows(shards, config, "tokenizer", "validation")
        return cls(table, changed_tokens(before.tokenizer, after.tokenizer, windows))

    @property
    def judged_by(self) -> str:
        """Losses over different tokens cannot be compared, but forecasts can."""
        return CRPS if self.changed_tokens else LOSS

    @property
    def improved(self) -> bool:
        before, after = self.table.loc[self.judged_by].to_numpy()
        return bool(after < before)

    def __str__(self) -> str:
        lines = [
            "On validation data, without calibration:",
            self.table.to_string(float_format="{:.4f}".format, col_space=9),
        ]
        if self.changed_tokens:
            lines.append(
                f"Tuning changed {self.changed_tokens}, so the two predictor losses are not comparable."
            )
        return "\n".join(lines)


def _reconstruction_error(bundle: Bundle, shards: Shards, config: TrainConfig) -> float:
    world, bf16 = _hardware(config)
    objective = TokenizerObjective(deepcopy(bundle.tokenizer).to(world.device), bf16=bf16)
    return validate(objective, Windows(shards, config, "tokenizer", "validation"), world)["mse_full"]


def _predictor_scores(bundle: Bundle, shards: Shards, config: TrainConfig, effort: float) -> dict[str, float]:
    world, bf16 = _hardware(config)
    tokenizer, predictor = deepcopy(bundle.tokenizer), deepcopy(bundle.predictor)
    predictor.read_covariates(config.covariates.inputs)  # those of the windows
    objective = PredictorObjective(predictor.to(world.device), tokenizer.to(world.device), bf16=bf16)
    loss = validate(objective, Windows(shards, config, "predictor", "validation"), world)["loss"]
    forecast = score(bundle, shards, effort, config.export_device)
    return {LOSS: loss, CRPS: forecast["crps"], "Coverage of the 80% band": forecast["coverage_80"]}


def _hardware(config: TrainConfig) -> tuple[World, bool]:
    """One device, and whether to use bfloat16. A run may be exported on another machine."""
    device = choose_device(config.export_device)
    if device.type != "cuda":
        device = torch.device("cpu")  # the totals of validation are float64, which Apple's GPUs lack
    fast = choose_precision(None, has_native_bfloat16(device)) == torch.bfloat16
    return World(device), fast and config.precision == "bf16"
