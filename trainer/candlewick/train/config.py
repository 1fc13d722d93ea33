"""Every training setting. Those without a default come from the size preset or are picked for the data."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Annotated, Any, Literal

from omegaconf import MISSING

from candlewick.model.config import LEVELS, Inputs, PredictorConfig, TokenizerConfig, check_pair
from candlewick.model.covariates import Covariate
from candlewick_data.errors import CandlewickError
from candlewick_data.limits import Count, Limits, OneOf, Positive, Share, check_limits

StageName = Literal["tokenizer", "predictor"]

STAGES: tuple[StageName, ...] = ("tokenizer", "predictor")
SIZES = ("tiny", "mini", "small", "base", "large")
PRETRAIN, FINETUNE, UPDATE = "pretrain", "finetune", "update"  # the commands that train
SECONDS_IN = {"d": 86_400, "h": 3600, "min": 60, "m": 60, "s": 1}

Beta = Annotated[float, Limits(0, 1, excluded=1)]


def recipe_of(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the settings that shaped what a model has learnt, which fine-tuning therefore keeps."""

    def some(section: Mapping[str, Any], *keys: str) -> dict[str, Any]:
        return {key: section[key] for key in keys if key in section}

    return some(settings, "mirror") | {
        "tokenizer": some(settings.get("tokenizer", {}), "move_weight"),
        "predictor": some(settings.get("predictor", {}), "sampled_coarse", "hide_dates"),
    }


def seconds_in(max_time: str | None) -> float:
    """Returns the length of a time budget, which is infinite if there is none."""
    if max_time is None:
        return math.inf
    part = rf"(\d+(?:\.\d+)?)({'|'.join(SECONDS_IN)})"
    seconds = sum(float(number) * SECONDS_IN[unit] for number, unit in re.findall(part, max_time))
    if not (seconds and re.fullmatch(f"(?:{part})+", max_time)):
        raise CandlewickError(f"max_time must be a time such as 45s, 20m, 1h30m or 2d, not '{max_time}'.")
    return seconds


@dataclass
class StageConfig:
    """The optimizer and the schedule of one stage."""

    steps: int = MISSING
    optimizer: Annotated[str, OneOf("muon", "adamw")] = "adamw"
    lr: float = MISSING
    warmup_steps: int = MISSING
    final_lr_share: Share = 0.03
    weight_decay: float = 0.01
    beta1: Beta = 0.9
    beta2: Beta = 0.95
    clip: Positive = 1.0

    def lr_at(self, step: int, peak: float | None = None) -> float:
        """Returns the rate after `step` steps: up from a tenth of the peak, then down a cosine."""
        peak = self.lr if peak is None else peak
        if step < self.warmup_steps:
            return peak * (0.1 + 0.9 * step / self.warmup_steps)
        progress = (step - self.warmup_steps) / max(self.steps - self.warmup_steps, 1)
        cosine = (1 + math.cos(math.pi * progress)) / 2
        return peak * (self.final_lr_share + (1 - self.final_lr_share) * cosine)


@dataclass
class TokenizerStageConfig(StageConfig):
    """The settings under `tokenizer`."""

    architecture: TokenizerConfig = MISSING
    move_weight: float = 0.0


@dataclass
class PredictorStageConfig(StageConfig):
    """The settings under `predictor`."""

    architecture: PredictorConfig = MISSING
    sampled_coarse: Share = 1.0
    hide_dates: bool = False
    # Their projection must grow from zero to the size of an embedding, which `lr` would take too long for.
    covariates_lr: float = 0.1


@dataclass
class LoraConfig:
    """The size of the adapters, where fine-tuning trains those alone."""

    rank: int = 0  # 0 tunes every weight
    alpha: int = 16


@dataclass
class CovariatesConfig:
    """The further columns that the predictor reads."""

    past: list[str] = field(default_factory=list)
    known: list[str] = field(default_factory=list)
    dropout: Share = 0.1  # how often one is missing throughout a training window
    categories: dict[str, list[str]] = field(default_factory=dict)  # recorded from the data

    def __post_init__(self) -> None:
        if both := [name for name in self.past if name.casefold() in map(str.casefold, self.known)]:
            raise CandlewickError(
                f"The covariate '{both[0]}' cannot be both past-only and known-future. Name it in one of "
                "covariates.past and covariates.known, and as any starting model has it."
            )

    @property
    def inputs(self) -> list[Covariate]:
        """The covariates, in the order of the model's features."""
        return [
            Covariate(name, name in self.known, tuple(self.categories.get(name, ())))
            for name in self.past + self.known
        ]


@dataclass
class ValidationConfig:
    """How often to validate, on how many windows, and when to stop early."""

    every_steps: Count = MISSING
    windows: Count = MISSING
    patience: Count | None = None


@dataclass
class CheckpointConfig:
    """How often to save, besides at each validation, and how many checkpoints to keep."""

    every_steps: Count | None = None
    every_minutes: float = 15.0
    keep: Count = 3


@dataclass
class CalibrationConfig:
    """How much work goes into calibrating the finished model."""

    effort: float = 1.0  # 0 leaves the bundle uncalibrated


@dataclass
class WandbConfig:
    """Where wandb logs the run."""

    project: str | None = None  # naming one turns wandb on
    entity: str | None = None
    name: str | None = None


@dataclass
class LoaderConfig:
    """The processes that read the shards, and any folder on the node to copy them to first."""

    workers: int | None = None
    local_copy: str | None = None


@dataclass
class MachineConfig:
    """How the work is spread over hardware. A run may resume with any other values."""

    strategy: Annotated[str, OneOf("auto", "ddp", "zero1", "zero2", "zero3")] = "auto"
    accelerator: Annotated[str, OneOf("auto", "cpu", "cuda")] = "auto"
    devices: Count | None = None
    precision: Annotated[str, OneOf("auto", "bf16", "fp32")] = "auto"
    compile: bool | None = None
    micro_batch_size: Count | None = None
    activation_checkpointing: bool = False
    offload: bool = False
    loader: LoaderConfig = field(default_factory=LoaderConfig)

    def __post_init__(self) -> None:
        check_limits(self)
        if self.offload and self.strategy == "ddp":
            raise CandlewickError("offload=true needs ZeRO. Leave strategy at auto, or set it to zero2.")

    @property
    def export_device(self) -> str | None:
        """Where a finished model is scored: on the CPU if it trained there, or else on the fastest device."""
        return "cpu" if self.accelerator == "cpu" else None

    @property
    def zero_stage(self) -> int:
        """The stage of ZeRO, or 0 without DeepSpeed."""
        return int(self.strategy.removeprefix("zero")) if self.strategy.startswith("zero") else 0


MACHINE_KEYS = {each.name for each in fields(MachineConfig)}


@dataclass
class TrainConfig(MachineConfig):
    """All the settings of a run. docs/configuration.md describes each."""

    model: str = MISSING
    inputs: Inputs = LEVELS
    seed: Annotated[int, Limits(0, 2**63)] = 0
    batch_size: Count = MISSING
    window: Annotated[int, Limits(8, 16_384)] = MISSING
    min_context: Annotated[int, Limits(2)] = 32
    zero_volume: Share = 0.05
    mirror: Share = 0.0
    mixture: dict[str, Any] = field(default_factory=dict)  # laid over the weights recorded in the shards
    tokenizer: TokenizerStageConfig = field(default_factory=TokenizerStageConfig)
    predictor: PredictorStageConfig = field(default_factory=PredictorStageConfig)
    lora: LoraConfig = field(default_factory=LoraConfig)
    covariates: CovariatesConfig = field(default_factory=CovariatesConfig)
    validation: ValidationConfig = field(default_factory=ValidationConfig)
    checkpoint: CheckpointConfig = field(default_factory=CheckpointConfig)
    calibration: CalibrationConfig = field(default_factory=CalibrationConfig)
    wandb: WandbConfig = field(default_factory=WandbConfig)
    log_every_steps: Count = 10
    max_skipped_steps: Count = 20
    max_time: str | None = None  # such as 2h or 1h30m

    def __post_init__(self) -> None:
        super().__post_init__()
        check_pair(self.tokenizer.architecture, self.predictor.architecture)
        seconds_in(self.max_time)  # which refuses what is not a time
        if self.predictor.architecture.inputs != self.inputs:
            raise CandlewickError(
                "An architecture follows the run's inputs. Set inputs=levels or inputs=moves."
            )

    def stage(self, name: StageName) -> StageConfig:
        """Returns the settings of the stage with this name."""
        return self.tokenizer if name == "tokenizer" else self.predictor
