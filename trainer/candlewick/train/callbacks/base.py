"""What callbacks share: a hook for the end of an optimizer step, and the error of a run that diverges."""

from typing import Any, Self

import lightning

from candlewick.train.step.module import TrainingModule
from candlewick_data.errors import CandlewickError


class StepCallback(lightning.Callback):
    """Adds `on_step_end` to Lightning's hooks, which come after every micro-batch."""

    def on_train_batch_end(
        self, trainer: lightning.Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if module.batches.ends_step(batch_idx):
            self.on_step_end(module)

    def on_step_end(self, module: TrainingModule) -> None:
        """Runs on every rank, once the optimizer has taken step number `module.state.step`."""


class DivergedError(CandlewickError):
    """Raised by every rank when losses or gradients are no longer finite."""

    @classmethod
    def of(cls, module: TrainingModule, what: str) -> Self:
        """Names the step, what was not finite, and the remedy."""
        return cls(
            f"The {module.stage} diverged: at step {module.state.step:,}, {what} was not finite. "
            f"Run the same command with a lower {module.stage}.lr, or precision=fp32, to resume from before."
        )
