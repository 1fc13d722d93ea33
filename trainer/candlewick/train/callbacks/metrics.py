"""Logs the training loss, the gradient norm and the speed, and counts the steps that were skipped."""

import logging
import math
from dataclasses import dataclass, field
from typing import Any

import lightning
import torch
from torch import Tensor

from candlewick.train.callbacks.agenda import Agenda
from candlewick.train.callbacks.base import DivergedError, StepCallback
from candlewick.train.metrics.logger import RunLogger
from candlewick.train.metrics.throughput import Throughput
from candlewick.train.metrics.totals import Totals
from candlewick.train.step.module import TrainingModule
from candlewick_data.progress import Progress

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Metrics(StepCallback):
    """Keeps its figures on the device, and reads them back only for a step that is logged."""

    agenda: Agenda
    logger: RunLogger
    throughput: Throughput
    progress: Progress
    _norms: list[Tensor] = field(default_factory=list)
    _note: str = ""

    def on_train_start(self, trainer: lightning.Trainer, module: Any) -> None:
        self._totals = Totals(module.batches.windows, module.world)
        self.throughput.start()

    def on_train_batch_start(self, *_: Any) -> None:
        self.throughput.batch_arrived()

    def on_train_batch_end(
        self, trainer: lightning.Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self._totals.add(batch, outputs["outcome"])
        self.throughput.batch_done()
        super().on_train_batch_end(trainer, module, outputs, batch, batch_idx)

    def on_step_end(self, module: TrainingModule) -> None:
        self._norms.append(module.backend.gradient_norm().detach())
        if self.agenda.log:
            self._log(module)
        self.progress.advance(note=self._note)

    def on_train_end(self, trainer: lightning.Trainer, module: Any) -> None:
        self.logger.write(module.stage, "summary", module.state.step, self.throughput.summary())

    def _log(self, module: TrainingModule) -> None:
        state = module.state
        metrics = self._totals.read()
        metrics |= self.throughput.read(metrics["bars"])
        norms = torch.stack([norm.to("cpu", torch.float32).reshape(()) for norm in self._norms])
        self._totals = Totals(module.batches.windows, module.world)
        self._norms.clear()

        taken = norms.isfinite()
        state.count(taken.tolist())
        if skipped := int((~taken).sum()):
            log.warning("Skipped %d %s steps whose loss or gradient was not finite.", skipped, module.stage)
        metrics["gradient_norm"] = norms[taken].mean().item()
        metrics["skipped_steps"] = state.skipped_steps
        metrics["lr"] = module.schedule.lr_at(state.step - 1)
        self.logger.write(module.stage, "train", state.step, metrics)
        self._note = f"loss {metrics.get('loss', math.nan):.3f}, {metrics['bars_per_second']:,.0f} bars/s"
        if state.skipped_in_a_row >= min(module.config.max_skipped_steps, module.schedule.steps):
            raise DivergedError.of(
                module, f"{state.skipped_in_a_row} steps in a row had a loss or gradient that"
            )
