"""A run's folder: what it was started with, and whether another command may resume it."""

import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from candlewick.model.bundle import Bundle
from candlewick.model.hub import RELEASED, hub_id, public_name
from candlewick.model.official import read_json, weights_hash
from candlewick.train.checkpoints import Checkpoints
from candlewick.train.config import MACHINE_KEYS, STAGES, StageName, TrainConfig
from candlewick.train.data.windows import trained_context
from candlewick_data.errors import CandlewickError, some_of
from candlewick_data.settings import build_settings, flatten
from candlewick_data.shards import Shards
from candlewick_data.storage import writing

FORMAT_VERSION = 1
# Settings that may differ when a run resumes, besides the machine's and each stage's steps, rates and clip.
ADJUSTABLE = (
    *("checkpoint.*", "calibration.*", "wandb.*", "log_every_steps", "max_skipped_steps", "max_time"),
    *("validation.every_steps", "validation.patience"),
)
# A run records every setting that its release has. Each later setting needs its earlier behaviour here.
BEFORE_THE_SETTING_EXISTED = {
    "inputs": "levels",
    "mirror": 0.0,
    "max_time": None,
    "tokenizer": {"optimizer": "adamw", "move_weight": 0.0, "architecture": {"inputs": "levels"}},
    "predictor": {
        "optimizer": "adamw",
        "hide_dates": False,
        "covariates_lr": 0.1,
        "architecture": {"inputs": "levels"},
    },
    "covariates": {"past": [], "known": [], "dropout": 0.1, "categories": {}},
}


@dataclass
class Record:
    """What `run.json` holds: the settings, and what identifies the data and the starting model."""

    config: dict[str, Any]
    data: str
    shard_hashes: dict[str, str]
    fingerprint: str
    context: int
    last_training_date: str
    start_hash: str | None  # of the model that is being fine-tuned
    candles_hash: str | None = None  # if the run prepared its own shards
    command: str | None = None
    start_name: str | None = None
    start_hub_id: str | None = None
    id: str = field(default_factory=lambda: uuid.uuid4().hex[:12])
    format_version: int = FORMAT_VERSION

    @property
    def settings(self) -> TrainConfig:
        """Returns the run's settings. None comes from a default, so defaults are free to change."""
        return build_settings(TrainConfig, BEFORE_THE_SETTING_EXISTED, self.config)


class Origin(NamedTuple):
    """The command that starts a run, and where its inputs are."""

    command: str
    model: str | Path | None
    data: str
    candles_hash: str | None


class Run:
    """A run's folder, and the checks that make it safe to resume."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.model = self.folder / "model"
        self.metrics = self.folder / "metrics.jsonl"
        self.report = self.folder / "report.html"
        self.shards = self.folder / "shards"  # when fine-tuning on raw files
        self.start = self.folder / "start"  # a copy of the model being fine-tuned
        self.tokenizer = self.folder / "tokenizer"  # frozen for the predictor's stage
        self._record = self.folder / "run.json"
        self._checkpoints = self.folder / "checkpoints"

    @property
    def trial(self) -> Run:
        """The run on held-out bars that an update begins with."""
        return Run(self.folder / "trial")

    def checkpoints(self, stage: StageName) -> Checkpoints:
        """Returns the checkpoints of a stage."""
        return Checkpoints(self._checkpoints, stage)

    def current_stage(self) -> StageName | None:
        """The last stage that has saved any progress."""
        return next((stage for stage in reversed(STAGES) if self.checkpoints(stage).steps()), None)

    def record(self) -> Record:
        """Reads `run.json`."""
        if not self._record.is_file():
            raise CandlewickError(
                f"{self.folder} is not a run: it has no run.json. Give the --out of a training run."
            )
        stored = read_json(self._record)
        if stored.get("format_version") != FORMAT_VERSION:
            raise CandlewickError(f"{self._record} is not of format {FORMAT_VERSION}. Upgrade candlewick.")
        return Record(**stored)

    def rows(self) -> list[dict[str, Any]]:
        """Reads the metrics. A kill or a full disk may have cut a line, which is left out."""
        rows = []
        for line in self.metrics.read_bytes().splitlines() if self.metrics.exists() else []:
            with suppress(ValueError):
                rows.append(json.loads(line))
        return rows

    @property
    def has_begun(self) -> bool:
        """Whether the folder holds the record of a run."""
        return self._record.exists()

    def resumed(self) -> Record | None:
        """Returns the record of the work so far, or None if nothing is saved and any settings will do."""
        if not self._record.exists():
            for path in (
                self.model,
                self.metrics,
                self.report,
                self.start,
                self.tokenizer,
                self._checkpoints,
            ):
                if path.exists():
                    raise CandlewickError(
                        f"{path} is not from a candlewick run, and would be lost. Choose a new --out."
                    )
        elif self.model.exists() and self.current_stage() != "predictor":
            raise self.cannot_resume()
        return self.record() if self.current_stage() else None

    def check_unused(self, *further: Path) -> None:
        """Refuses a folder that holds a run or any part of one, or one of the `further` paths."""
        self.resumed()
        for path in (self._record, self.trial.folder, *further):
            if path.exists():
                raise CandlewickError(
                    f"{path} is not from this command, and would be lost. Choose a new --out."
                )

    def cannot_resume(self) -> CandlewickError:
        """Returns the error for a finished model whose checkpoints are gone."""
        return CandlewickError(
            f"{self.folder} has a finished model but no whole checkpoint to resume from. Choose a new --out."
        )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other jobs out of the folder. The lock ends with the process, however that ends."""
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.folder / ".lock").acquire(timeout=2)
        except Timeout:
            raise CandlewickError(
                f"Another job is training in {self.folder}. Stop it, or choose a new --out."
            ) from None
        with lock:
            yield

    def check_inputs(self, shards: Shards, start: Bundle | None) -> None:
        """Refuses to resume on other data, or from another model."""
        if (earlier := self.resumed()) is None:
            return
        if earlier.fingerprint != shards.fingerprint:
            old, new = earlier.shard_hashes, shards.hashes
            names = sorted(name for name in {*old, *new} if old.get(name) != new.get(name))
            raise self._refusal(f"other shards: {shards.folder} differs in {some_of(names) or 'its groups'}")
        if earlier.start_hash != _start_hash(start):
            raise self._refusal("another starting model" if earlier.start_hash else "`candlewick pretrain`")

    def check_config(self, config: TrainConfig) -> None:
        """Refuses to resume with settings that the saved work does not fit."""
        if (earlier := self.resumed()) is None or (current := self.current_stage()) is None:
            return
        adjustable = [*ADJUSTABLE, *MACHINE_KEYS, "loader.*"]
        for stage in STAGES[STAGES.index(current) :]:
            if config.stage(stage).steps >= max(self.checkpoints(stage).steps(), default=0):
                adjustable.append(f"{stage}.steps")
            if not self.checkpoints(stage).is_finished(config):
                adjustable += [f"{stage}.lr", f"{stage}.covariates_lr", f"{stage}.clip"]
        old, new = (dict(flatten(asdict(each))) for each in (earlier.settings, config))
        changes = [
            f"{key}={old.get(key)}, not {new.get(key)}"
            for key in old | new
            if old.get(key) != new.get(key) and not any(fnmatch(key, pattern) for pattern in adjustable)
        ]
        if changes:
            raise self._refusal("; ".join(changes[:5]))

    def begin(self, config: TrainConfig, shards: Shards, start: Bundle | None, origin: Origin) -> None:
        """Writes `run.json`, and for a new run a copy of any starting model."""
        earlier = self.resumed()
        name = public_name(origin.model) if origin.model else None
        record = Record(
            config=asdict(config),
            data=origin.data,
            shard_hashes=shards.hashes,
            fingerprint=shards.fingerprint,
            context=trained_context(config, shards),
            last_training_date=shards.last_training_bar,
            start_hash=_start_hash(start),
            candles_hash=earlier.candles_hash if earlier else origin.candles_hash,
            command=origin.command,
            start_name=name,
            start_hub_id=name if name in RELEASED else hub_id(origin.model or ""),
        )
        record.id = earlier.id if earlier else record.id
        with writing(self._record) as file:
            file.write(json.dumps(asdict(record), indent=2).encode())
        if earlier is None:
            self.metrics.unlink(missing_ok=True)
            if start:
                start.save(self.start)

    def _refusal(self, difference: str) -> CandlewickError:
        return CandlewickError(
            f"{self.folder} was started with {difference}. Resume it as it was, or choose a new --out."
        )


def _start_hash(start: Bundle | None) -> str | None:
    return weights_hash(start.tokenizer) + weights_hash(start.predictor) if start else None
