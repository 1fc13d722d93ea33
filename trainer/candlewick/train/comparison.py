"""A model before and after fine-tuning, on the same validation data."""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Self

import pandas as pd

from candlewick.forecast.holdout import score
from candlewick.model.bundle import Bundle
from candlewick.model.official import weights_hash
from candlewick.train.config import STAGES, MachineConfig, TrainConfig
from candlewick.train.cost import parameter_count
from candlewick.train.launch import expected_world
from candlewick.train.objectives import PredictorObjective, TokenizerObjective
from candlewick.train.validation import changed_tokens, validate
from candlewick.train.windows import Windows
from candlewick.train.world import World
from candlewick_data.shards import Shards

LOSS, CRPS = "Predictor loss", "CRPS of the close"
FULL_EFFORT_PARAMETERS, LEAST_EFFORT = 2e6, 0.125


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
        table = pd.DataFrame(
            {
                name: _scores(replace(bundle, context=context), shards, config, effort)
                for name, bundle in (("before", before), ("after", after))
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


def _scores(bundle: Bundle, shards: Shards, config: TrainConfig, effort: float) -> dict[str, float]:
    machine = MachineConfig(accelerator="cpu" if config.accelerator == "cpu" else "auto")
    world = World(expected_world(machine).device)
    tokenizer = deepcopy(bundle.tokenizer).to(world.device)
    predictor = deepcopy(bundle.predictor)
    predictor.read_covariates(config.covariates.inputs)  # those of the windows
    predictor.to(world.device)
    held_out = {stage: Windows(shards, config, stage, "validation") for stage in STAGES}
    rebuilt = validate(TokenizerObjective(tokenizer), held_out["tokenizer"], world)
    predicted = validate(PredictorObjective(predictor, tokenizer), held_out["predictor"], world)
    forecast = score(bundle, shards, effort)
    return {
        "Reconstruction MSE": rebuilt["mse_full"],
        LOSS: predicted["loss"],
        CRPS: forecast["crps"],
        "Coverage of the 80% band": forecast["coverage_80"],
    }
