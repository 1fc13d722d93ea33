"""Ends a stage before its last step: on a signal, or once validation no longer improves."""

import logging
from dataclasses import dataclass

from candlewick.train.callbacks.agenda import Agenda
from candlewick.train.callbacks.base import StepCallback
from candlewick.train.step.module import TrainingModule
from candlewick_data.errors import Interrupted

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Stopping(StepCallback):
    """Comes last, when the step's checkpoint is on disk."""

    agenda: Agenda

    def on_step_end(self, module: TrainingModule) -> None:
        if self.agenda.stop:
            raise Interrupted(
                f"Stopped and saved at {module.stage} step {module.state.step:,}. "
                "Run the same command to resume."
            )
        if module.state.out_of_patience(module.config.validation.patience):
            log.info("Stopping the %s early: validation no longer improves.", module.stage)
            module.trainer.should_stop = True
