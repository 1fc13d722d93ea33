"""Trains one stage with Lightning, from its latest checkpoint."""

import gc
import logging
import math
import os
import warnings
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import lightning
from lightning.fabric.plugins.environments.lightning import LightningEnvironment

from candlewick.model.bundle import Bundle
from candlewick.model.official import load_model
from candlewick.model.tokenizer import Tokenizer
from candlewick.train.callbacks.agenda import Agenda
from candlewick.train.callbacks.budget import TimeBudget
from candlewick.train.callbacks.checkpointing import Checkpointing
from candlewick.train.callbacks.metrics import Metrics
from candlewick.train.callbacks.stopping import Stopping
from candlewick.train.callbacks.validation import Validation
from candlewick.train.checkpoints import Checkpoint
from candlewick.train.config import StageName, TrainConfig
from candlewick.train.data.loader import MicroBatches
from candlewick.train.data.windows import Windows
from candlewick.train.distributed.backends import Backend, Replicated
from candlewick.train.metrics.logger import RunLogger
from candlewick.train.metrics.throughput import Throughput
from candlewick.train.models import build_predictor, build_tokenizer
from candlewick.train.plan.timing import allowance
from candlewick.train.run import Run
from candlewick.train.signals import Stop
from candlewick.train.step.module import TrainingModule
from candlewick.train.step.objectives import Objective, PredictorObjective, TokenizerObjective
from candlewick.train.world import World
from candlewick_data.progress import Progress
from candlewick_data.shards import Shards

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StageTrainer:
    """Builds the Lightning module, callbacks and trainer for each stage of a run."""

    run: Run
    config: TrainConfig
    shards: Shards
    start: Bundle | None
    world: World
    logger: RunLogger
    stop: Stop

    def fit(self, name: StageName) -> None:
        """Takes the steps that the stage has left, if any."""
        resume = self.world.on_leader(lambda: self._rewind(name))
        steps = range(resume.state.step if resume else 0, self.config.stage(name).steps)
        if not steps or (resume and resume.state.is_final(self.config, name)):
            return
        if steps.start:
            log.info("Resuming the %s from step %s.", name, f"{steps.start:,}")
        self._train(name, steps, resume)
        # The next stage forks loader workers, and one that collected CUDA memory as garbage could abort.
        if self.world.device.type == "cuda" or self.config.loader.workers:
            gc.collect()

    def _train(self, name: StageName, steps: range, resume: Checkpoint | None) -> None:
        batches = MicroBatches(Windows(self.shards, self.config, name, "train"), steps, self.world)
        module = TrainingModule(self._objective(name, resume), batches, self._backend(name), resume)
        with (
            batches.loading(self.config.loader.workers or 0, pin=self.world.device.type == "cuda") as loader,
            Progress(name, steps.stop, steps.start) as progress,
            ThreadPoolExecutor(1) as writer,
            warnings.catch_warnings(),
        ):
            # Lightning's advice on loaders and launchers does not apply: those choices are made here.
            warnings.filterwarnings("ignore", module="lightning")
            # DeepSpeed gives this one at every step.
            warnings.filterwarnings("ignore", "`torch.distributed", FutureWarning)
            self._trainer(module, self._callbacks(name, progress, writer)).fit(module, loader)
        module.release()

    def _callbacks(self, name: StageName, progress: Progress, writer: Executor) -> list[lightning.Callback]:
        """Returns the callbacks in the order that they run after each step."""
        agenda = Agenda(self.stop)
        throughput = Throughput(self.config, name, self.world)
        held_out = Windows(self.shards, self.config, name, "validation")
        tokenizer = self.world.on_leader(self.run.checkpoints("tokenizer").newest_state)
        validation = [Validation(agenda, self.logger, throughput, held_out)] if held_out.shares.any() else []
        return [
            TimeBudget(allowance(self.config, name, tokenizer.seconds if tokenizer else 0), progress),
            agenda,
            Metrics(agenda, self.logger, throughput, progress),
            *validation,
            Checkpointing(agenda, self.logger, throughput, self.run.checkpoints(name), writer, held_out),
            Stopping(agenda),
        ]

    def _rewind(self, name: StageName) -> Checkpoint | None:
        checkpoints = self.run.checkpoints(name)
        latest = checkpoints.latest()
        if latest is None and name == "predictor" and self.run.model.exists():
            raise self.run.cannot_resume()
        if latest is None and checkpoints.steps():
            log.warning("No checkpoint of the %s is whole, so it starts again.", name)
        checkpoints.rewind(latest.state.step if latest else -1)
        self.logger.rewind(name, latest.state.step if latest else -1)
        return latest

    def _objective(self, name: StageName, resume: Checkpoint | None) -> Objective:
        bf16 = self.config.precision == "bf16"
        if name == "tokenizer":
            tokenizer = build_tokenizer(self.config, self.start, resume)
            return TokenizerObjective(tokenizer, self.config.tokenizer.move_weight, bf16)
        frozen = load_model(Tokenizer, self.run.tokenizer).requires_grad_(False).to(self.world.device)
        predictor = build_predictor(self.config, self.start, resume)
        return PredictorObjective(predictor, frozen, self.config.predictor.sampled_coarse, bf16)

    def _backend(self, name: StageName) -> Backend:
        clip = self.config.stage(name).clip
        if not self.config.zero_stage:
            return Replicated(self.world, self.config.strategy == "ddp", clip)
        os.environ["DS_ACCELERATOR"] = self.world.device.type  # read when DeepSpeed is imported
        from candlewick.train.distributed.zero import Sharded

        return Sharded(self.world, self.config, clip)

    def _trainer(self, module: TrainingModule, callbacks: list[lightning.Callback]) -> lightning.Trainer:
        for name in ("lightning.pytorch", "lightning.fabric"):
            logging.getLogger(name).setLevel(logging.WARNING)
        trainer = lightning.Trainer(
            accelerator=self.world.device.type,
            devices=self.world.local_size,
            num_nodes=math.ceil(self.world.size / self.world.local_size),
            strategy=module.backend.strategy,
            plugins=LightningEnvironment() if self.config.strategy == "auto" else None,
            accumulate_grad_batches=module.batches.accumulation,
            max_epochs=1,
            callbacks=callbacks,
            barebones=True,
            use_distributed_sampler=False,
        )
        # Lightning's SIGTERM handler saves nothing and broadcasts in the middle of a step, which hangs the
        # other ranks, and its check for that signal waits for the GPU on every batch.
        internals: Any = trainer
        internals._signal_connector.register_signal_handlers = lambda: None
        internals.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None
        return trainer
