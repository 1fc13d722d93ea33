"""The defaults of a run that starts from a model: those of its command, and what the model passes on."""

import math
from dataclasses import asdict
from typing import Any

from candlewick.model.bundle import Bundle
from candlewick.model.config import MOVES, PredictorConfig
from candlewick.train.config import FINETUNE, PRETRAIN, SIZES, UPDATE, recipe_of
from candlewick.train.plan.cost import parameter_count
from candlewick_data.errors import CandlewickError
from candlewick_data.settings import CONFIGS, Settings, flatten, read_settings

# What `update` and `pretrain --model` keep of the model's last run, besides its recipe.
KEPT = ("min_context", "zero_volume", "covariates.dropout", "calibration.effort")
# They keep these too if that run was of their kind, since a rate that suits one kind ruins the other.
OPTIMIZER = ("optimizer", "lr", "final_lr_share", "weight_decay", "beta1", "beta2", "clip", "covariates_lr")
KEPT_WITHIN_A_KIND = ("lora.rank", "lora.alpha", *(f"predictor.{key}" for key in OPTIMIZER))


def preset(size: str, inputs: object) -> list[Settings]:
    """Returns the layers of settings that make a size."""
    if size not in SIZES:
        raise CandlewickError(f"model must be one of {', '.join(SIZES)}, not '{size}'.")
    for_moves = read_settings(CONFIGS / "moves.yaml") if inputs == MOVES else {}
    return [read_settings(CONFIGS / "models" / f"{size}.yaml"), for_moves, {"model": size}]


def inherited_defaults(start: Bundle, chosen: Settings, command: str) -> list[Settings]:
    """Returns the layers of defaults, and refuses `chosen` settings that the model fixes."""
    tuning = read_settings(CONFIGS / "finetune.yaml")
    with_lora, with_moves, for_updates = (
        tuning.pop(key) for key in ("with_lora", "with_moves", "for_updates")
    )
    fixed = {
        "model": f"{parameter_count(start.predictor.config):,} parameters",
        "inputs": start.inputs,
        "window": min(start.context, tuning["window"]) if command == FINETUNE else start.context,
        "tokenizer": {"architecture": asdict(start.tokenizer.config)},
        "predictor": {"architecture": asdict(start.predictor.config)},
    }
    for key, value in flatten(fixed):
        if chosen.get(key, value) != value and key != "window" and not key.endswith("dropout_p"):
            raise CandlewickError(f"{key} comes from the starting model, and fine-tuning cannot change it.")
    if command == PRETRAIN:
        layers = [*preset(_nearest_size(start), start.inputs), {"tokenizer": {"steps": 0}}]
    else:
        layers = [
            tuning,
            with_moves if start.inputs == MOVES else {},
            for_updates if command == UPDATE else {},
        ]
    return [
        *layers,
        {} if command == FINETUNE else _kept_settings(start, command),
        recipe_of(start.recipe),
        fixed,
        with_lora if chosen.get("lora.rank") else {},
    ]


def _kept_settings(start: Bundle, command: str) -> dict[str, Any]:
    same_kind = (start.provenance.get("command") == PRETRAIN) == (command == PRETRAIN)
    wanted = KEPT + KEPT_WITHIN_A_KIND * same_kind
    kept: dict[str, Any] = {}
    for key, value in flatten(start.provenance.get("settings", {})):
        if key in wanted:
            section, _, name = key.rpartition(".")
            (kept.setdefault(section, {}) if section else kept)[name] = value
    return kept


def _nearest_size(start: Bundle) -> str:
    def distance(size: str) -> float:
        architecture = PredictorConfig(**preset(size, None)[0]["predictor"]["architecture"])
        return abs(math.log(parameter_count(architecture) / parameter_count(start.predictor.config)))

    return min(SIZES, key=distance)
