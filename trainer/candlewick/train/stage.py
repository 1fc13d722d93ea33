"""The Lightning module of either stage: one objective, an optimizer and a schedule."""

from typing import Any

import lightning
import numpy as np
import torch
from torch import Tensor, nn

from candlewick.train.backends import Backend
from candlewick.train.checkpoints import Checkpoint, StageState
from candlewick.train.compilation import Compilation
from candlewick.train.config import STAGES
from candlewick.train.graph import StepGraph, graphs_whole_steps
from candlewick.train.loader import MicroBatches
from candlewick.train.objectives import Objective, Outcome
from candlewick.train.optimizer import Optimizer, set_rate
from candlewick.train.windows import Batch


class Stage(lightning.LightningModule):
    def __init__(
        self, objective: Objective, batches: MicroBatches, backend: Backend, resume: Checkpoint | None
    ) -> None:
        super().__init__()
        self.objective, self.batches, self.backend, self.resume = objective, batches, backend, resume
        self.config, self.name = batches.windows.config, batches.windows.stage
        self.schedule = self.config.stage(self.name)
        self.state = resume.state if resume else StageState()
        # Validation runs the objective uncompiled, so training compiles once.
        self.compilation = Compilation(objective, batches, backend.world)
        self.graph: StepGraph | None = None
        if graphs_whole_steps(self.config):
            self.graph, self.automatic_optimization = StepGraph(self._whole_step, backend.world.device), False
        # Copied now, because ZeRO-3 is about to split them and keeps no whole copy.
        self._frozen = {name: p.detach().clone() for name, p in self._parameters_that(train=False).items()}

    def forward(self, batch: Batch) -> Outcome:
        outcome: Outcome = self.objective(batch)
        return outcome

    def configure_optimizers(self) -> torch.optim.Optimizer:
        trained, bf16 = self._parameters_that(train=True), self.config.precision == "bf16"
        self.optimizer = Optimizer(trained, self.schedule, self.backend, self.backend.world, bf16)
        if self.graph:
            self.optimizer.make_capturable()
        return self.optimizer

    def on_fit_start(self) -> None:
        self.objective.train()

    def restore_optimizer(self) -> None:
        saved = self.resume.moments() if self.resume else {}
        moments = {
            parameter: {key: saved[f"{name}.{key}"] for key in self.optimizer.moments[parameter] if saved}
            for name, parameter in self._parameters_that(train=True).items()
        }
        self.backend.restore(moments, self.state.step - self.state.skipped_steps)

    def training_step(self, batch: Batch, batch_idx: int) -> dict[str, Any]:
        step, part = self.batches.locate(batch_idx)
        for group in self.trainer.optimizers[0].param_groups:
            set_rate(group, self.schedule.lr_at(step, group.get("peak")))
        # Dropout and sampling follow from the micro-batch, whichever rank has it and whenever the run began.
        sequence = np.random.SeedSequence([self.config.seed, STAGES.index(self.name), step, part])
        seed = int(sequence.generate_state(1)[0])
        # Not torch.manual_seed, which takes a stack trace for every kind of device that is not in use.
        # On a GPU both count: compiled and recomputed attention draws its dropout's seed on the CPU.
        torch.default_generator.manual_seed(seed)
        if batch.bars.is_cuda:
            torch.cuda.manual_seed(seed)

        if self.graph:
            return {"outcome": self.graph(batch)}
        loss, outcome = self._loss(batch)
        return {"loss": loss, "outcome": outcome}

    def _loss(self, batch: Batch) -> tuple[Tensor, Outcome]:
        outcome = self.compilation.forward(batch)
        loss = outcome.parts["loss"].sum() * batch.weight
        # An infinite loss can have finite gradients. NaN ones make every rank skip the step.
        return loss * torch.where(loss.isfinite(), 1.0, torch.nan), outcome

    def _whole_step(self, batch: Batch) -> Outcome:
        """What Lightning otherwise does around `training_step`, in a form that a CUDA graph can record."""
        loss, outcome = self._loss(batch)
        torch.autograd.backward(loss)
        self.backend.before_step()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return outcome._replace(parts={name: part.detach() for name, part in outcome.parts.items()})

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        if batch_idx == 0:
            self.compilation.keep()

    def release(self) -> None:
        """Undoes what would keep this stage's memory in use after it has ended."""
        self.graph = None
        self.compilation.release()
        self.backend.release()

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        self.backend.before_step()

    def gather(self) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """Whole weights and moments, in rank 0's host memory. All ranks call this together."""
        weights = dict(self._frozen)
        moments: dict[str, Tensor] = {}
        for name, parameter in self._parameters_that(train=True).items():
            value, state = self.backend.gather(parameter, self.optimizer.moments[parameter])
            if self.global_rank == 0:
                weights[name] = value.to("cpu", copy=True)
                moments |= {f"{name}.{key}": state[key].to("cpu", copy=True) for key in state}
        return weights, moments

    def _parameters_that(self, train: bool) -> dict[str, nn.Parameter]:
        return {name: p for name, p in self.objective.model.named_parameters() if p.requires_grad == train}
