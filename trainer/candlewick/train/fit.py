"""Trains one stage with Lightning, from its latest checkpoint."""

import gc
import logging
import math
import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import lightning
from lightning.fabric.plugins.environments.lightning import LightningEnvironment

from candlewick.model.bundle import Bundle
from candlewick.model.official import load_model
from candlewick.model.tokenizer import Tokenizer
from candlewick.train.backends import Backend, Replicated
from candlewick.train.checkpoints import Checkpoint
from candlewick.train.config import StageName, TrainConfig
from candlewick.train.journal import Journal
from candlewick.train.loader import MicroBatches
from candlewick.train.models import build_predictor, build_tokenizer
from candlewick.train.objectives import Objective, PredictorObjective, TokenizerObjective
from candlewick.train.run import Run
from candlewick.train.saver import Saver
from candlewick.train.signals import Stop
from candlewick.train.stage import Stage
from candlewick.train.supervisor import Supervisor
from candlewick.train.windows import Windows
from candlewick.train.world import World
from candlewick_data.progress import Progress
from candlewick_data.shards import Shards

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fitter:
    run: Run
    config: TrainConfig
    shards: Shards
    start: Bundle | None
    world: World
    journal: Journal
    stop: Stop

    def fit(self, name: StageName) -> None:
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
        held_out = Windows(self.shards, self.config, name, "validation")
        stage = Stage(self._objective(name, resume), batches, self._backend(name), resume)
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
            saver = Saver(stage, self.run.checkpoints(name), self.world, writer)
            supervisor = Supervisor(stage, self.world, held_out, self.journal, saver, progress, self.stop)
            self._trainer(stage, supervisor).fit(stage, loader)
        stage.release()

    def _rewind(self, name: StageName) -> Checkpoint | None:
        checkpoints = self.run.checkpoints(name)
        latest = checkpoints.latest()
        if latest is None and name == "predictor" and self.run.model.exists():
            raise self.run.cannot_resume()
        if latest is None and checkpoints.steps():
            log.warning("No checkpoint of the %s is whole, so it starts again.", name)
        checkpoints.rewind(latest.state.step if latest else -1)
        self.journal.rewind(name, latest.state.step if latest else -1)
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
        from candlewick.train.zero import Sharded

        return Sharded(self.world, self.config, clip)

    def _trainer(self, stage: Stage, supervisor: Supervisor) -> lightning.Trainer:
        for name in ("lightning.pytorch", "lightning.fabric"):
            logging.getLogger(name).setLevel(logging.WARNING)
        trainer = lightning.Trainer(
            accelerator=self.world.device.type,
            devices=self.world.local_size,
            num_nodes=math.ceil(self.world.size / self.world.local_size),
            strategy=stage.backend.strategy,
            plugins=LightningEnvironment() if self.config.strategy == "auto" else None,
            accumulate_grad_batches=stage.batches.accumulation,
            max_epochs=1,
            callbacks=[supervisor],
            barebones=True,
            use_distributed_sampler=False,
        )
        # Lightning's SIGTERM handler saves nothing and broadcasts in the middle of a step, which hangs the
        # other ranks, and its check for that signal waits for the GPU on every batch.
        internals: Any = trainer
        internals._signal_connector.register_signal_handlers = lambda: None
        internals.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None
        return trainer
