"""Checkpoints hold whole tensors by name, so any strategy on any number of ranks can resume from them."""

import json
import logging
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from candlewick.train.config import StageName, TrainConfig
from candlewick_data.errors import CandlewickError
from candlewick_data.folders import replacing
from candlewick_data.storage import hash_file, hash_of

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
SET_ASIDE = "set-aside"
STATE, WEIGHTS, MOMENTS = "state.json", "weights.safetensors", "optimizer.safetensors"


@dataclass
class StageState:
    """A stage's progress. With the tensors it is all that resuming needs, as draws follow from the step."""

    step: int = 0
    skipped_steps: int = 0
    skipped_in_a_row: int = 0
    validations: list[tuple[int, float]] = field(default_factory=list)
    seconds: float = 0.0  # that the stage has taken, over all its jobs
    shortened_to: int | None = None  # the steps that its time has room for, if they are fewer than planned
    max_time: str | None = None  # the budget that it was shortened for

    @property
    def score(self) -> float | None:
        """The validation score of this very step, if it has one."""
        return dict(self.validations).get(self.step)

    @property
    def beats_start(self) -> bool:
        """Whether this step scores better than the weights that the stage began with."""
        return self.score is not None and self.score < self.validations[0][1]

    def count(self, taken: Iterable[bool]) -> None:
        """Counts the skipped steps, given whether each recent one was taken."""
        for step_was_taken in taken:
            self.skipped_steps += not step_was_taken
            self.skipped_in_a_row = 0 if step_was_taken else self.skipped_in_a_row + 1

    def last_step(self, config: TrainConfig, stage: StageName) -> int:
        """Returns where the schedule ends. Another time budget starts afresh from the planned steps."""
        planned = config.stage(stage).steps
        return min(self.shortened_to or planned, planned) if self.max_time == config.max_time else planned

    def is_final(self, config: TrainConfig, stage: StageName) -> bool:
        """Whether the stage has taken all its steps, or has stopped early."""
        return self.step >= self.last_step(config, stage) or self.out_of_patience(config.validation.patience)

    def out_of_patience(self, patience: int | None) -> bool:
        """Whether that many validations have passed since the best one."""
        scores = [score for _, score in self.validations]
        return (
            patience is not None and bool(scores) and len(scores) - 1 - scores.index(min(scores)) >= patience
        )


@dataclass(frozen=True)
class Checkpoint:
    """One saved step: its folder, its state and the hashes of its files."""

    folder: Path
    state: StageState
    hashes: dict[str, str]

    @classmethod
    def open(cls, folder: Path) -> Self | None:
        """Reads a checkpoint's state, or returns None if that is damaged."""
        try:
            record = json.loads((folder / STATE).read_bytes())
            if record["format_version"] > FORMAT_VERSION:
                raise CandlewickError(f"{folder} was written by a later candlewick. Upgrade to resume it.")
            intact = record["hashes"].pop(STATE) == hash_of(record["state"])
            return cls(folder, StageState(**record["state"]), record["hashes"]) if intact else None
        except FileNotFoundError, ValueError, KeyError, TypeError:
            return None

    def damaged_file(self, names: Iterable[str] = (WEIGHTS, MOMENTS)) -> str | None:
        """Returns the first of these files that is missing or altered."""
        for name in names:
            if not (self.folder / name).is_file() or hash_file(self.folder / name) != self.hashes.get(name):
                return name
        return None

    def weights(self) -> dict[str, Tensor]:
        """Loads the model's weights."""
        return load_file(self.folder / WEIGHTS)

    def moments(self) -> dict[str, Tensor]:
        """Loads the optimizer's moments."""
        return load_file(self.folder / MOMENTS)


class Checkpoints:
    """The checkpoints of one stage."""

    def __init__(self, folder: Path, stage: StageName) -> None:
        self.folder, self.stage = folder, stage

    def steps(self) -> list[int]:
        """Returns the steps that have a checkpoint, in order."""
        numbers = (path.name.partition("-")[2] for path in self.folder.glob(f"{self.stage}-*"))
        return sorted(int(number) for number in numbers if number.isdigit())

    def is_finished(self, config: TrainConfig) -> bool:
        """Whether the newest checkpoint ends the stage."""
        state = self.newest_state()
        return state is not None and state.is_final(config, self.stage)

    def newest_state(self) -> StageState | None:
        """Returns the state of the newest checkpoint, without checking its tensors."""
        newest = Checkpoint.open(self._path(max(self.steps(), default=0)))
        return newest.state if newest else None

    def latest(self) -> Checkpoint | None:
        """Returns the newest checkpoint that is whole."""
        return self._first_whole(reversed(self.steps()), (WEIGHTS, MOMENTS))

    def best(self) -> Checkpoint | None:
        """Returns the checkpoint with the lowest validation score, or the latest if none has a score."""
        return self._first_whole(dict.fromkeys([*self._by_score(), *reversed(self.steps())]), (WEIGHTS,))

    def at(self, step: int) -> Checkpoint | None:
        """Returns the checkpoint of a step, if its weights are whole."""
        return self._first_whole([step] if step in self.steps() else [], (WEIGHTS,))

    def save(self, state: StageState, weights: Mapping[str, Tensor], moments: Mapping[str, Tensor]) -> None:
        """Writes a checkpoint, whole or not at all."""
        folder = self._path(state.step)
        try:
            with replacing(folder) as draft:
                save_file(dict(weights), draft / WEIGHTS)
                save_file(dict(moments), draft / MOMENTS)
                hashes = {name: hash_file(draft / name) for name in (WEIGHTS, MOMENTS)}
                hashes[STATE] = hash_of(asdict(state))
                record = {"format_version": FORMAT_VERSION, "state": asdict(state), "hashes": hashes}
                (draft / STATE).write_text(json.dumps(record))
        except (OSError, SafetensorError) as error:
            raise CandlewickError(
                f"Cannot write {folder}: {error}. Earlier checkpoints are intact. "
                "Free some space, then run the same command to resume."
            ) from error

    def prune(self, keep: int) -> None:
        """Deletes all but the best checkpoint and the latest `keep`."""
        steps = self.steps()
        for step in set(steps) - {*steps[-keep:], *self._by_score()[:1]}:
            # Renamed first, so that a kill leaves no half of a checkpoint under a checkpoint's name.
            path = self._path(step)
            shutil.rmtree(path.rename(path.with_name(f".{path.name}.removed")))

    def rewind(self, step: int) -> None:
        """Sets aside the checkpoints past a step, and clears unfinished saves."""
        for path in (self._path(later) for later in self.steps() if later > step):
            aside = self.folder / SET_ASIDE / path.name
            shutil.rmtree(aside, ignore_errors=True)
            aside.parent.mkdir(exist_ok=True)
            path.rename(aside)
        for leftover in self.folder.glob(f".{self.stage}-*"):
            shutil.rmtree(leftover)

    def _path(self, step: int) -> Path:
        return self.folder / f"{self.stage}-{step:08d}"

    def _by_score(self) -> list[int]:
        opened = filter(None, (Checkpoint.open(self._path(step)) for step in self.steps()))
        scores = {each.state.step: each.state.score for each in opened if each.state.score is not None}
        return sorted(scores, key=scores.__getitem__)

    def _first_whole(self, steps: Iterable[int], files: Iterable[str]) -> Checkpoint | None:
        for step in steps:
            checkpoint = Checkpoint.open(self._path(step))
            damaged = checkpoint.damaged_file(files) if checkpoint else STATE
            if not damaged:
                return checkpoint
            log.warning("%s is damaged, so that checkpoint is passed over.", self._path(step) / damaged)
        return None
