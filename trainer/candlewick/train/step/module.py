"""The Lightning module of either stage. `training_step` is where a step is taken."""

from typing import Any

import lightning
import numpy as np
import torch
from torch import Tensor, nn

from candlewick.train.checkpoints import Checkpoint, StageState
from candlewick.train.config import STAGES
from candlewick.train.data.loader import MicroBatches
from candlewick.train.data.windows import Batch
from candlewick.train.distributed.backends import Backend
from candlewick.train.optimizer import Optimizer
from candlewick.train.step.compilation import Compilation
from candlewick.train.step.objectives import Objective, Outcome


class TrainingModule(lightning.LightningModule):
    """Trains one objective with one optimizer and its schedule, from the start or from a checkpoint."""

    def __init__(
        self, objective: Objective, batches: MicroBatches, backend: Backend, resume: Checkpoint | None
    ) -> None:
        super().__init__()
        self.objective = objective
        self.batches = batches
        self.backend = backend
        self.resume = resume
        self.world = backend.world
        self.config = batches.windows.config
        self.stage = batches.windows.stage
        self.schedule = self.config.stage(self.stage)
        self.state = resume.state if resume else StageState()
        # Validation runs the objective uncompiled, so training compiles once.
        self.compilation = Compilation(objective, batches, self.world)
        # Copied now, because ZeRO-3 is about to split them and keeps no whole copy.
        self._frozen = {name: p.detach().clone() for name, p in self._parameters_that(train=False).items()}

    def training_step(self, batch: Batch, batch_idx: int) -> dict[str, Any]:
        """Returns a micro-batch's loss and outcome. Lightning then runs backward and the optimizer."""
        step, part = self.batches.locate(batch_idx)
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = self.schedule.lr_at(step, group.get("peak"))
        self._seed_random_draws(step, part, batch.bars.is_cuda)
        if self.batches.ends_step(batch_idx):
            self.state.step = step + 1

        outcome = self.compilation.forward(batch)
        loss = outcome.parts["loss"].sum() * batch.weight
        # An infinite loss can have finite gradients. NaN ones make every rank skip the step.
        return {"loss": loss * torch.where(loss.isfinite(), 1.0, torch.nan), "outcome": outcome}

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        self.backend.clip_gradients()

    def _seed_random_draws(self, step: int, part: int, on_gpu: bool) -> None:
        """Makes dropout and sampling follow from the micro-batch, whichever rank or job has it."""
        sequence = np.random.SeedSequence([self.config.seed, STAGES.index(self.stage), step, part])
        seed = int(sequence.generate_state(1)[0])
        # Not torch.manual_seed, which takes a stack trace for every kind of device that is not in use.
        # On a GPU both count: compiled and recomputed attention draws its dropout's seed on the CPU.
        torch.default_generator.manual_seed(seed)
        if on_gpu:
            torch.cuda.manual_seed(seed)

    def forward(self, batch: Batch) -> Outcome:
        outcome: Outcome = self.objective(batch)
        return outcome

    def configure_optimizers(self) -> torch.optim.Optimizer:
        trained = self._parameters_that(train=True)
        bf16 = self.config.precision == "bf16"
        self.optimizer = Optimizer(trained, self.schedule, self.backend, self.world, bf16)
        return self.optimizer

    def on_fit_start(self) -> None:
        self.objective.train()

    def on_train_start(self) -> None:
        """Gives the optimizer the moments of the checkpoint, or zeros."""
        saved = self.resume.moments() if self.resume else {}
        moments = {
            parameter: {key: saved[f"{name}.{key}"] for key in self.optimizer.moments[parameter] if saved}
            for name, parameter in self._parameters_that(train=True).items()
        }
        self.backend.restore(moments, self.state.step - self.state.skipped_steps)

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        if batch_idx == 0:
            self.compilation.save_cache()

    def gather(self) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """Returns whole weights and moments, in rank 0's host memory. All ranks call this together."""
        weights = dict(self._frozen)
        moments: dict[str, Tensor] = {}
        for name, parameter in self._parameters_that(train=True).items():
            value, state = self.backend.gather(parameter, self.optimizer.moments[parameter])
            if self.global_rank == 0:
                weights[name] = value.to("cpu", copy=True)
                moments |= {f"{name}.{key}": state[key].to("cpu", copy=True) for key in state}
        return weights, moments

    def release(self) -> None:
        """Undoes what would keep this stage's memory in use after it has ended."""
        self.compilation.release()
        self.backend.release()

    def _parameters_that(self, train: bool) -> dict[str, nn.Parameter]:
        return {name: p for name, p in self.objective.model.named_parameters() if p.requires_grad == train}
