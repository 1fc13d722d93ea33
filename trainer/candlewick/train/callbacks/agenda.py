"""Decides what is due after each optimizer step, so that all ranks do the same."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import lightning

from candlewick.train.callbacks.base import StepCallback
from candlewick.train.signals import Stop
from candlewick.train.step.module import TrainingModule


class Agenda(StepCallback):
    """Sets the flags that later callbacks act on. Signals and clocks differ between ranks, so they vote."""

    def __init__(self, signal: Stop) -> None:
        self.log = self.validate = self.save = self.stop = False
        self.write_has_ended = False
        self.write: Future[None] | None = None  # of a checkpoint, on rank 0
        self.saved_at = time.monotonic()
        self._signal = signal
        self._read_vote: Callable[[], list[bool]] | None = None

    def on_train_batch_start(self, trainer: lightning.Trainer, module: Any, *_: Any) -> None:
        # The vote travels while the step is taken, so no rank waits for it.
        if module.world.size > 1 and self._read_vote is None:
            self._read_vote = self._cast_vote(module)

    def on_step_end(self, module: TrainingModule) -> None:
        config, step = module.config, module.state.step
        read_vote = self._read_vote or self._cast_vote(module)
        self._read_vote = None
        self.stop, overdue, self.write_has_ended = read_vote()

        def due(every: int | None) -> bool:
            return every is not None and step % every == 0

        self.validate = due(config.validation.every_steps) or step == module.schedule.steps
        self.save = self.validate or self.stop or overdue or due(config.checkpoint.every_steps)
        self.log = self.save or due(config.log_every_steps)

    def _cast_vote(self, module: TrainingModule) -> Callable[[], list[bool]]:
        overdue = time.monotonic() - self.saved_at > 60 * module.config.checkpoint.every_minutes
        write_has_ended = self.write is not None and self.write.done()
        return module.world.start_vote([self._signal.requested, overdue, write_has_ended])
