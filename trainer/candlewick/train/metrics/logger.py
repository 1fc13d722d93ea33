"""A run's metrics file is its record, and its report shows it. wandb, when asked for, gets a copy."""

import json
import logging
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any, Self

from candlewick.train.config import StageName, TrainConfig
from candlewick.train.data.windows import Windows
from candlewick.train.metrics.report import RunReport
from candlewick.train.run import Run
from candlewick.train.world import World
from candlewick_data.errors import Interrupted
from candlewick_data.storage import writing

log = logging.getLogger(__name__)

# The last upload stands between a checkpoint and the requeue. torchrun kills its ranks 30 s after a signal.
FINISH_SECONDS = 20


class RunLogger:
    """Writes on rank 0. All ranks call `open`, `write` and `illustrate` together, and share any error."""

    def __init__(self, run: Run, config: TrainConfig, world: World, report: RunReport | None = None) -> None:
        self.run = run
        self.report = report
        self.config = config
        self.world = world
        self._wandb: Any = None

    def open(self) -> None:
        """Starts the report, and wandb if the settings name a project."""
        if self.report:
            self.world.on_leader(self.report.write)
        if self.config.wandb.project:
            self.world.on_leader(self._open_wandb)

    def _open_wandb(self) -> None:
        with self._wandb_may_fail():
            import wandb

            self._wandb = wandb.init(
                **asdict(self.config.wandb),
                id=self.run.record().id,
                resume="allow",
                dir=self.run.folder,
                config=asdict(self.config),
                settings=wandb.Settings(
                    console="off",
                    quiet=True,
                    init_timeout=30,
                    login_timeout=30,
                    finish_timeout=FINISH_SECONDS,
                ),
            )
            # wandb's own step cannot go back, as a run does when it resumes after a kill.
            self._wandb.define_metric("*", step_metric="global_step")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        """Tells wandb whether the run finished, failed or was stopped and will resume."""
        if self._wandb:
            with self._wandb_may_fail():
                if isinstance(error, Interrupted):
                    self._wandb.mark_preempting()
                self._wandb.finish(exit_code=int(error is not None))

    def rewind(self, stage: StageName, step: int) -> None:
        """Forgets the stage's rows after `step`, since that work is about to be redone."""
        kept = [row for row in self.run.rows() if row["stage"] != stage or row["step"] <= step]
        with writing(self.run.metrics) as file:
            file.writelines(f"{json.dumps(row)}\n".encode() for row in kept)

    def write(self, stage: StageName, split: str, step: int, metrics: Mapping[str, float]) -> None:
        """Adds a row to the metrics file, without the values that are not finite."""
        self.world.on_leader(lambda: self._append(stage, split, step, metrics))

    def _append(self, stage: StageName, split: str, step: int, metrics: Mapping[str, float]) -> None:
        finite = {name: value for name, value in metrics.items() if math.isfinite(value)}
        row = {"stage": stage, "split": split, "step": step, "global_step": self._global_step(stage, step)}
        with self.run.metrics.open("a") as file:
            file.write(json.dumps(row | finite) + "\n")
        self._mirror(stage, step, lambda: {f"{split}/{name}": value for name, value in finite.items()})
        if self.report:
            self.report.refresh()

    def illustrate(self, windows: Windows, step: int) -> None:
        """Shows what the checkpoint at `step` makes of validation windows."""

        def pictures() -> dict[str, Any]:
            import wandb

            from candlewick.train.metrics.pictures import draw

            return {name: wandb.Image(figure) for name, figure in draw(self.run, windows, step).items()}

        self.world.on_leader(lambda: self._mirror(windows.stage, step, pictures))
        if report := self.report:
            self.world.on_leader(lambda: report.illustrate(windows, step))

    def _mirror(self, stage: StageName, step: int, values: Callable[[], Mapping[str, Any]]) -> None:
        if self._wandb:
            with self._wandb_may_fail():
                row = {f"{stage}/{name}": value for name, value in values().items()}
                self._wandb.log(row | {"global_step": self._global_step(stage, step)})

    def _global_step(self, stage: StageName, step: int) -> int:
        return step + (self.config.tokenizer.steps if stage == "predictor" else 0)

    @contextmanager
    def _wandb_may_fail(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._wandb = None
            log.warning("wandb failed, so training goes on without it: %s", error)
