"""Scores the model on validation windows, before its first step and whenever that is due."""

import logging
from dataclasses import dataclass
from typing import Any

import lightning

from candlewick.train.callbacks.agenda import Agenda
from candlewick.train.callbacks.base import DivergedError, StepCallback
from candlewick.train.data.windows import Windows
from candlewick.train.metrics.logger import RunLogger
from candlewick.train.metrics.throughput import Throughput
from candlewick.train.metrics.validation import validate
from candlewick.train.step.module import TrainingModule

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Validation(StepCallback):
    """Logs the validation metrics, and adds the score that ranks checkpoints to the stage's state."""

    agenda: Agenda
    logger: RunLogger
    throughput: Throughput
    windows: Windows

    def on_train_start(self, trainer: lightning.Trainer, module: Any) -> None:
        if module.resume is None:
            self._validate(module)

    def on_step_end(self, module: TrainingModule) -> None:
        if self.agenda.validate:
            self._validate(module)

    def _validate(self, module: TrainingModule) -> None:
        objective, step = module.objective, module.state.step
        with self.throughput.paused():
            # Through the module, since ZeRO-3 gathers weights in the hooks of what it wraps.
            metrics = validate(objective, self.windows, module.world, module)
        if metrics["broken_windows"]:
            raise DivergedError.of(module, "the validation loss")
        self.logger.write(module.stage, "validation", step, metrics)
        module.state.validations.append((step, metrics[objective.judged_by]))
        score, baseline = (
            f"{name} {metrics[name]:.4f}" for name in (objective.judged_by, objective.baseline)
        )
        log.info("%s step %s: validation %s (%s)", module.stage, f"{step:,}", score, baseline)
