"""Keeps a stage within its time by shortening its schedule, so that the rate still comes all the way down."""

import logging
from dataclasses import dataclass, replace
from time import monotonic
from typing import Any

import lightning

from candlewick.train.callbacks.base import StepCallback
from candlewick.train.step.module import TrainingModule
from candlewick_data.progress import Progress

log = logging.getLogger(__name__)


@dataclass(eq=False)
class TimeBudget(StepCallback):
    """Comes first, so that the others see a shortened stage's last step as its last."""

    allowed_seconds: float
    progress: Progress

    def on_train_start(self, trainer: lightning.Trainer, module: Any) -> None:
        self._began = monotonic() - module.state.seconds
        self._first_step = module.state.step + 1
        self._resize(module, module.state.last_step(module.config, module.stage))

    def on_step_end(self, module: TrainingModule) -> None:
        state, config = module.state, module.config
        state.seconds = monotonic() - self._began
        if not config.max_time:
            return
        timed_steps = state.step - self._first_step  # the first may hold a minute of compilation
        if not timed_steps:
            self._timed_from = state.seconds
        if timed_steps.bit_count() <= 1 or state.step % config.log_every_steps == 0:
            # Clocks differ, so every rank goes by that of rank 0.
            self._resize(module, module.world.on_leader(lambda: self._fitting_steps(module, timed_steps)))
        if state.shortened_to == state.step:
            log.info("max_time ended the %s's schedule at step %s.", module.stage, f"{state.step:,}")
            module.trainer.should_stop = True

    def _fitting_steps(self, module: TrainingModule, timed_steps: int) -> int:
        state = module.state
        left = self.allowed_seconds - state.seconds
        if left <= 0:
            return state.step
        taken = state.seconds - self._timed_from
        return state.step + int(left / taken * timed_steps) if taken else module.schedule.steps

    def _resize(self, module: TrainingModule, steps: int) -> None:
        planned = module.config.stage(module.stage)
        steps = min(steps, planned.steps)
        module.schedule = replace(
            planned, steps=steps, warmup_steps=planned.warmup_steps * steps // planned.steps
        )
        module.state.shortened_to = steps if steps < planned.steps else None
        module.state.max_time = module.config.max_time
        self.progress.total = steps
