"""Decides, between optimizer steps, when to log, validate, checkpoint and stop."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import lightning

from candlewick.train.journal import Journal
from candlewick.train.meter import Meter
from candlewick.train.saver import Saver
from candlewick.train.signals import Stop
from candlewick.train.stage import Stage
from candlewick.train.validation import validate
from candlewick.train.windows import Windows
from candlewick.train.world import World
from candlewick_data.errors import CandlewickError, Interrupted
from candlewick_data.progress import Progress

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Supervisor(lightning.Callback):
    stage: Stage
    world: World
    validation_windows: Windows
    journal: Journal
    saver: Saver
    progress: Progress
    stop: Stop
    vote: Callable[[], list[bool]] | None = None

    def on_train_start(self, *_: Any) -> None:
        self.config, self.state, self.name = self.stage.config, self.stage.state, self.stage.name
        self.stage.restore_optimizer()
        self.saved_at, self.note = time.monotonic(), ""
        self.meter = Meter(self.stage.batches.windows, self.state, self.world)
        if self.stage.resume is None:
            with self.meter.paused():
                self._validate()

    def on_train_end(self, *_: Any) -> None:
        with self.meter.paused():
            self.saver.finish()
        self._record("summary", self.meter.summary())

    def on_train_batch_start(self, *_: Any) -> None:
        self.meter.batch_arrived()

    def on_train_batch_end(
        self, trainer: lightning.Trainer, _: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self.meter.batch_done(batch, outputs["outcome"])
        if (batch_idx + 1) % self.stage.batches.accumulation:
            return
        self.meter.step_done(self.stage.backend.gradient_norm())
        self.state.step += 1

        # Signals and clocks differ between ranks, so they vote. Reading the last step's vote spares a wait.
        stopping, overdue, written = (self.vote or self._start_vote())()
        validating = (
            self._due(self.config.validation.every_steps) or self.state.step == self.stage.schedule.steps
        )
        saving = validating or stopping or overdue or self._due(self.config.checkpoint.every_steps)
        if saving or self._due(self.config.log_every_steps):
            self._log()
        self.progress.advance(note=self.note)
        with self.meter.paused():
            if written:
                self.saver.finish()
            if validating:
                self._validate()
            if saving:
                self._save(illustrated=validating)
        if stopping:
            self.saver.finish()
            raise Interrupted(
                f"Stopped and saved at {self.name} step {self.state.step:,}. Run the same command to resume."
            )
        if self.state.out_of_patience(self.config.validation.patience):
            log.info("Stopping the %s early: validation no longer improves.", self.name)
            trainer.should_stop = True
        self.vote = self._start_vote() if self.world.size > 1 else None

    def _start_vote(self) -> Callable[[], list[bool]]:
        overdue = time.monotonic() - self.saved_at > 60 * self.config.checkpoint.every_minutes
        return self.world.start_vote([self.stop.requested, overdue, self.saver.awaits_finish])

    def _due(self, every: int | None) -> bool:
        return every is not None and self.state.step % every == 0

    def _log(self) -> None:
        skipped_before = self.state.skipped_steps
        metrics = self.meter.read() | {"lr": self.stage.schedule.lr_at(self.state.step - 1)}
        if skipped := self.state.skipped_steps - skipped_before:
            log.warning("Skipped %d %s steps whose loss or gradient was not finite.", skipped, self.name)
        self._record("train", metrics)
        self.note = f"loss {metrics.get('loss', math.nan):.3f}, {metrics['bars_per_second']:,.0f} bars/s"
        if self.state.skipped_in_a_row >= min(self.config.max_skipped_steps, self.stage.schedule.steps):
            raise self._diverged(f"{self.state.skipped_in_a_row} steps in a row had a loss or gradient that")

    def _validate(self) -> None:
        objective = self.stage.objective
        # ZeRO-3 gathers weights in the hooks of the module that it wraps.
        metrics = validate(objective, self.validation_windows, self.world, self.stage)
        if metrics["broken_windows"]:
            raise self._diverged("the validation loss")
        score = metrics[objective.judged_by]
        self._record("validation", metrics)
        log.info(
            "%s step %s: validation %s %.4f (%s %.4f)",
            *(self.name, f"{self.state.step:,}", objective.judged_by, score),
            *(objective.baseline, metrics[objective.baseline]),
        )
        self.state.validations.append((self.state.step, score))

    def _save(self, illustrated: bool) -> None:
        step, windows = self.state.step, self.validation_windows
        self.saver.start(lambda: self.journal.illustrate(windows, step) if illustrated else None)
        self.saved_at = time.monotonic()

    def _record(self, split: str, metrics: dict[str, float]) -> None:
        self.world.on_leader(lambda: self.journal.write(self.name, split, self.state.step, metrics))

    def _diverged(self, what: str) -> CandlewickError:
        # The weights may have been broken since the last step that was taken, unless they validated since.
        validated = max((step for step, _ in self.state.validations), default=0)
        sound = max(self.state.step - self.state.skipped_in_a_row - 1, validated)
        self.saver.finish()
        self.world.on_leader(lambda: self.saver.checkpoints.rewind(sound))
        return CandlewickError(
            f"The {self.name} diverged: at step {self.state.step:,}, {what} was not finite. "
            f"Run the same command with a lower {self.name}.lr, or precision=fp32, to resume from before."
        )
