"""Writes checkpoints on rank 0, one at a time, while training goes on."""

import time
from concurrent.futures import Executor
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import lightning

from candlewick.train.callbacks.agenda import Agenda
from candlewick.train.callbacks.base import DivergedError, StepCallback
from candlewick.train.checkpoints import Checkpoints
from candlewick.train.data.windows import Windows
from candlewick.train.metrics.logger import RunLogger
from candlewick.train.metrics.throughput import Throughput
from candlewick.train.step.module import TrainingModule


@dataclass(eq=False)
class Checkpointing(StepCallback):
    """Saves when that is due, and gives the logger pictures of each checkpoint that was validated."""

    agenda: Agenda
    logger: RunLogger
    throughput: Throughput
    checkpoints: Checkpoints
    writer: Executor
    validation_windows: Windows
    _unfinished_step: int | None = None

    def on_step_end(self, module: TrainingModule) -> None:
        with self.throughput.paused():
            if self.agenda.write_has_ended or self.agenda.save:
                self._finish_write(module)
            if self.agenda.save:
                self._start_write(module)
            if self.agenda.stop or module.state.is_final(module.config, module.stage):
                self._finish_write(module)

    def on_exception(self, trainer: lightning.Trainer, module: Any, exception: BaseException) -> None:
        """Sets aside checkpoints whose weights may be broken, so that a diverged run resumes before them."""
        if isinstance(exception, DivergedError):
            state = module.state
            last_validated = max((step for step, _ in state.validations), default=0)
            last_sound = max(state.step - state.skipped_in_a_row - 1, last_validated)
            self._finish_write(module)
            module.world.on_leader(lambda: self.checkpoints.rewind(last_sound))

    def _start_write(self, module: TrainingModule) -> None:
        state = deepcopy(module.state)
        weights, moments = module.gather()

        def write() -> None:
            self.checkpoints.save(state, weights, moments)
            if not state.skipped_in_a_row:  # or the sound checkpoints could give way to broken ones
                self.checkpoints.prune(module.config.checkpoint.keep)

        self._unfinished_step = state.step
        self.agenda.write = self.writer.submit(write) if module.world.is_leader else None
        self.agenda.saved_at = time.monotonic()

    def _finish_write(self, module: TrainingModule) -> None:
        """Waits for any write in progress. If it failed, every rank raises its error."""
        write, step = self.agenda.write, self._unfinished_step
        self.agenda.write = self._unfinished_step = None
        if step is None:
            return
        module.world.on_leader(lambda: write and write.result())
        if step in dict(module.state.validations) and not self.agenda.stop:  # a requeue must not wait
            self.logger.illustrate(self.validation_windows, step)
