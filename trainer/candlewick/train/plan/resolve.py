"""Resolves a run's settings, and checks them against the data before any compute."""

from dataclasses import asdict, dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np

from candlewick.model.bundle import Bundle
from candlewick.model.config import MOVES
from candlewick.train.config import (
    FINETUNE,
    MACHINE_KEYS,
    PRETRAIN,
    STAGES,
    UPDATE,
    MachineConfig,
    TrainConfig,
)
from candlewick.train.plan import auto_defaults
from candlewick.train.plan.covariates import settle_covariates
from candlewick.train.plan.inherited import inherited_defaults, preset
from candlewick.train.plan.machine import settle_machine
from candlewick.train.plan.recency import is_recent
from candlewick.train.plan.timing import Pace
from candlewick.train.world import World
from candlewick_data.errors import CandlewickError
from candlewick_data.mixture import MixtureConfig, check_names
from candlewick_data.settings import Settings, build_settings, check_keys, flatten
from candlewick_data.shards import Shards

LEAST_BARS = {"train": 16, "validation": 8}
# Stand-ins for settings that are picked from the others.
_UNPICKED: Settings = {
    **{stage: {"steps": 1, "warmup_steps": 0} for stage in STAGES},
    "validation": {"every_steps": 1, "windows": 1},
}


@dataclass(frozen=True)
class Plan:
    """A run's settings, with none left open."""

    config: TrainConfig
    picked: dict[str, Any]  # the settings that nobody gave, by dotted key
    pace: Pace | None = None


def machine_settings(settings: Settings) -> MachineConfig:
    """Returns those of the settings that concern the hardware."""
    return build_settings(MachineConfig, {key: settings[key] for key in settings.keys() & MACHINE_KEYS})


def make_plan(
    given: Settings,
    earlier: Settings,
    shards: Shards,
    world: World,
    start: Bundle | None,
    pace: Pace | None = None,
    command: str = FINETUNE,
) -> Plan:
    """Settles every setting.

    `given` wins over the `earlier` config of a run being resumed, which wins over picks and presets.
    With a `pace`, no more steps are picked than max_time has room for. `command` gives the defaults
    of a run from a `start`.
    """
    user = [{key: value for key, value in earlier.items() if key not in MACHINE_KEYS}, given]
    chosen = {key: value for layer in user for key, value in flatten(layer)}
    bars = _bars_by_split(shards, command)
    tuning = start is not None and command != PRETRAIN
    size = str(chosen.get("model") or auto_defaults.pick_size(bars["train"], world))
    defaults = [
        _UNPICKED,
        *(inherited_defaults(start, chosen, command) if start else preset(size, chosen.get("inputs"))),
    ]
    if chosen.get("covariates.past") or chosen.get("covariates.known"):
        defaults.append({"mirror": 0})  # prices that are upside down would contradict them

    def resolved() -> TrainConfig:
        return build_settings(TrainConfig, *defaults, *user)

    # Each pick depends on those before it.
    defaults.append(
        {"window": auto_defaults.pick_window(int(shards.segments.validation_start.max()), resolved().window)}
    )
    defaults.append({"batch_size": auto_defaults.pick_batch_size(resolved(), bars["train"], world, tuning)})
    for stage in ("predictor",) if start else STAGES:
        steps = auto_defaults.pick_steps(resolved(), stage, bars["train"], world, tuning)
        if pace:
            steps = int(min(steps, pace.affordable_steps(resolved(), stage)))
        defaults.append({stage: {"steps": steps}})
    defaults.append(auto_defaults.pick_schedule(resolved(), bars["validation"]))

    config = resolved()
    _check(config, world, start)
    inherited = start.covariates if start else ()
    config.covariates = settle_covariates(config.covariates, shards, inherited)
    if config.mirror and config.covariates.inputs:
        raise CandlewickError("Prices that are upside down would contradict their covariates. Set mirror=0.")
    settle_machine(config, world)
    _check_packages(config)
    check_keys(config.mixture, MixtureConfig, prefix="mixture.")
    mixture = build_settings(MixtureConfig, asdict(shards.mixture), config.mixture)
    check_names(shards.groups, mixture)
    config.mixture = asdict(mixture)
    values = dict(flatten(asdict(config)))
    keys = ["window", "batch_size", "predictor.steps"] + ([] if start else ["tokenizer.steps", "model"])
    return Plan(config, {key: values[key] for key in sorted(keys) if key not in chosen}, pace)


def check_tuning_settings(given: Settings, start: Bundle, command: str) -> None:
    """Refuses what can be refused without any data, before candle files are prepared."""
    build_settings(TrainConfig, _UNPICKED, *inherited_defaults(start, dict(flatten(given)), command), given)


def _bars_by_split(shards: Shards, command: str) -> dict[str, int]:
    segments = shards.segments
    spans = {
        "train": segments.validation_start,
        "validation": segments.test_start - segments.validation_start,
    }
    for split, span in spans.items():
        if (command, split) == (UPDATE, "validation") and shards.validation_from == shards.test_from:
            continue  # its trial has validated already
        longest = int(span.max(initial=0))
        if longest < LEAST_BARS[split]:
            raise CandlewickError(
                f"Training needs a segment with at least {LEAST_BARS[split]} bars in the {split} split, "
                f"and the longest has {longest}. Add data, or prepare it with other split.validation_from "
                "and split.test_from."
            )
    bars = {split: int(span.sum()) for split, span in spans.items()}
    # An update's length follows from its recent bars, and as many older ones beside them.
    if recent := int(spans["train"][np.array(list(map(is_recent, shards.groups)))[segments.group]].sum()):
        bars["train"] = min(bars["train"], 2 * recent)
    return bars


def _check_packages(config: TrainConfig) -> None:
    for wanted, feature, package in (
        (config.lora.rank, "LoRA", "peft"),
        (config.zero_stage, "ZeRO", "deepspeed"),
    ):
        if wanted and not find_spec(package):
            raise CandlewickError(f"{feature} needs {package}. Install it with `pip install {package}`.")


def _check(config: TrainConfig, world: World, start: Bundle | None) -> None:
    for stage in ("predictor",) if start else STAGES:
        if config.stage(stage).steps < 1:
            raise CandlewickError(f"{stage}.steps must be at least 1.")
    if config.inputs == MOVES and config.tokenizer.move_weight:
        raise CandlewickError("tokenizer.move_weight is for inputs=levels. With moves, leave it at 0.")
    if config.lora.rank and not start:
        raise CandlewickError("LoRA adapts a trained model. Use it with `candlewick finetune`.")
    if config.lora.rank and config.predictor.optimizer == "muon":
        raise CandlewickError(
            "Muon updates whole matrices, which LoRA freezes. Set predictor.optimizer=adamw."
        )
    if config.batch_size % (multiple := world.size * (config.micro_batch_size or 1)):
        raise CandlewickError(
            f"batch_size ({config.batch_size}) must be a multiple of {multiple}: the number of ranks "
            f"({world.size}) times any micro_batch_size. Change one of the three."
        )
