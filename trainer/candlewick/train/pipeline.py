"""`pretrain` and `finetune`: the same steps, from random weights or from a model."""

import logging
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

from omegaconf import OmegaConf

from candlewick.imports import quick_imports
from candlewick.model.bundle import Bundle, check_destination
from candlewick.model.official import save_model
from candlewick.outputs import check_apart
from candlewick.train.config import FINETUNE, PRETRAIN, TrainConfig
from candlewick.train.data.sources import PREPARE_KEYS, Sources
from candlewick.train.data.windows import Windows
from candlewick.train.distributed.launch import launch
from candlewick.train.distributed.placement import check_gpus, expected_world
from candlewick.train.export import export
from candlewick.train.metrics.logger import RunLogger
from candlewick.train.metrics.report import RunReport
from candlewick.train.metrics.validation import changed_tokens
from candlewick.train.models import build_tokenizer
from candlewick.train.pace import estimate_pace
from candlewick.train.plan.recency import held_out_in_words, new_bars_in_words
from candlewick.train.plan.resolve import Plan, check_tuning_settings, machine_settings, make_plan
from candlewick.train.plan.summary import plan_summary
from candlewick.train.run import Origin, Run
from candlewick.train.signals import catching_stop_signals
from candlewick.train.world import World
from candlewick_data.errors import CandlewickError
from candlewick_data.folders import replacing
from candlewick_data.progress import showing_progress
from candlewick_data.settings import Settings
from candlewick_data.shards import Shards
from candlewick_data.staging import open_shards

log = logging.getLogger(__name__)


def pretrain(
    data: str | Path,
    out: str | Path,
    settings: Settings | None = None,
    dry_run: bool = False,
    *,
    model: str | Path | None = None,
    tokenizer: str | Path | None = None,
) -> Path:
    """Trains both stages on shards, or resumes doing so, and returns the folder of the bundle.

    `settings` is nested like a config file. A dry run makes the checks, prints the plan and writes nothing.
    With a `model`, and any `tokenizer` as for `finetune`, that model's predictor goes on pretraining.
    """
    if tokenizer and not model:
        raise CandlewickError("--tokenizer names the tokenizer of a --model. Give that too, or neither.")
    sources = Sources.of(data, settings or {}, raw_allowed=False)
    return submit(Job(PRETRAIN, sources, Run(out), settings or {}, model, tokenizer), dry_run)


def finetune(
    model: str | Path,
    data: str | Path | Sequence[str | Path],
    out: str | Path,
    settings: Settings | None = None,
    tokenizer: str | Path | None = None,
    dry_run: bool = False,
) -> Path:
    """Tunes a model on shards or candle files, or resumes doing so, and returns the folder of the bundle.

    `model` is a bundle, a Hub id, or an official predictor folder with its `tokenizer`.
    """
    sources = Sources.of(data, settings or {}, raw_allowed=True)
    training = {key: value for key, value in (settings or {}).items() if key not in PREPARE_KEYS}
    return submit(Job(FINETUNE, sources, Run(out), training, model, tokenizer), dry_run)


class Work(Protocol):
    """What a training command asks for."""

    @property
    def sources(self) -> Sources: ...
    @property
    def run(self) -> Run: ...
    @property
    def settings(self) -> Settings: ...
    def dry_run(self, world: World) -> None: ...
    def work(self, world: World) -> None: ...


def submit(job: Work, dry_run: bool) -> Path:
    """Does the work on every rank, or only plans it. Returns the folder of the bundle."""
    machine = machine_settings(job.settings)
    if job.run.folder.is_file():
        raise CandlewickError(f"{job.run.folder} is a file. A run needs a folder.")
    if job.sources.preparation:
        check_apart([job.run.metrics.with_suffix(".json")], job.sources.paths, job.run.folder)
    if dry_run:
        if machine.accelerator == "auto":  # with cuda, it may plan for cards that are elsewhere
            check_gpus(machine)
        job.dry_run(expected_world(machine))
    else:
        with showing_progress():
            launch(job.work, machine)
    return job.run.model


@dataclass(frozen=True)
class Job:
    """One run, from its data to its bundle."""

    command: str
    sources: Sources
    run: Run
    settings: Settings
    model: str | Path | None = None
    tokenizer: str | Path | None = None

    def dry_run(self, world: World) -> None:
        """Makes the checks and prints the plan."""
        start = self._load_start()
        with tempfile.TemporaryDirectory() as scratch:
            sources = self.sources.with_covariates(self.settings, start)
            shards = open_shards(sources.prepared(Path(scratch) / "shards"), verify=False)
            plan = self._plan(shards, start, world, timed=True)
            if world.is_leader:
                config = OmegaConf.to_yaml(asdict(plan.config))
                print(f"{self._describe(plan, shards, start, world)}\n\n# Every setting\n{config}", end="")

    def work(self, world: World) -> None:
        """What each rank does."""
        with ExitStack() as held:
            start = self._load_start()
            world.on_leader(lambda: held.enter_context(self.run.locked()))
            candles_hash = world.on_leader(self.sources.candles_hash)
            data = world.on_leader(lambda: self._prepare(start, candles_hash))
            # Rank 0 alone verifies them, with the plan.
            shards = open_shards(data, machine_settings(self.settings).loader.local_copy, verify=False)
            config = world.on_leader(lambda: self._begin(data, candles_hash, shards, start, world))
            report = RunReport(self.run, config, shards)
            with report.telling_the_end() if world.is_leader else nullcontext():
                self._train(config, shards, start, world, report)
                if world.is_leader:
                    export(self.run.folder, self.run.model, data=shards)

    def _load_start(self) -> Bundle | None:
        if self.model is None:
            return None
        start = Bundle.load(self.model, self.tokenizer)
        check_tuning_settings(self.settings, start, self.command)
        return start

    def _prepare(self, start: Bundle | None, candles_hash: str | None) -> str:
        """Returns where the shards are. A run that resumes keeps its own, and refuses other candles."""
        earlier = self.run.resumed()
        if not (earlier and candles_hash):
            return self.sources.with_covariates(self.settings, start).prepared(self.run.shards)
        data = str(self.run.shards.resolve()) if self.run.shards.is_dir() else earlier.data
        if earlier.candles_hash is None:
            log.info("Resuming on %s. The run has no record of its candles to compare these with.", data)
        elif earlier.candles_hash != candles_hash:
            raise CandlewickError(
                f"The candles or their settings have changed since {self.run.folder} was started. Resume it "
                f"with --data {data}, or choose a new --out."
            )
        return data

    def _plan(self, shards: Shards, start: Bundle | None, world: World, timed: bool = False) -> Plan:
        earlier = self.run.resumed()
        self.run.check_inputs(shards, start)
        settle = partial(
            make_plan,
            self.settings,
            asdict(earlier.settings) if earlier else {},
            shards,
            world,
            start,
            command=self.command,
        )
        plan = settle()
        self.run.check_config(plan.config)
        check_destination(self.run.model)
        shards.verify()
        if timed or (plan.config.max_time and not earlier):
            return settle(pace=estimate_pace(plan.config, shards, world))
        return plan

    def _describe(self, plan: Plan, shards: Shards, start: Bundle | None, world: World) -> str:
        lines = [plan_summary(plan, shards, world), held_out_in_words(shards)]
        if start and (new_bars := new_bars_in_words(shards, start)):
            lines.append(new_bars)
        if self.command == FINETUNE:
            lines.append("`candlewick update` trains through the last bar instead.")
        return "\n".join(lines)

    def _begin(
        self, data: str, candles_hash: str | None, shards: Shards, start: Bundle | None, world: World
    ) -> TrainConfig:
        plan = self._plan(shards, start, world)
        if self.run.checkpoints("predictor").is_finished(plan.config):
            log.info("The run in %s has finished training already.", self.run.folder)
        else:
            log.info("%s", self._describe(plan, shards, start, world))
            log.info("Follow the run in %s", self.run.report)
        self.run.begin(plan.config, shards, start, Origin(self.command, self.model, data, candles_hash))
        return plan.config

    def _train(
        self, config: TrainConfig, shards: Shards, start: Bundle | None, world: World, report: RunReport
    ) -> None:
        with catching_stop_signals() as stop, RunLogger(self.run, config, world, report) as logger:
            with quick_imports():  # Lightning takes seconds to import, so the checks go first
                from candlewick.train.stage import StageTrainer

            trainer = StageTrainer(self.run, config, shards, start, world, logger, stop)
            logger.open()
            if world.on_leader(self.run.current_stage) != "predictor":
                trainer.fit("tokenizer")
                world.on_leader(lambda: self._freeze_tokenizer(config, shards, start))
            trainer.fit("predictor")

    def _freeze_tokenizer(self, config: TrainConfig, shards: Shards, start: Bundle | None) -> None:
        best = self.run.checkpoints("tokenizer").best()
        if start and best and not best.state.beats_start:
            log.warning("Tuning did not improve the tokenizer, so it stays as it was.")
            best = None
        tokenizer = build_tokenizer(config, start, best).eval()
        with replacing(self.run.tokenizer) as draft:
            save_model(tokenizer, draft)
        if start and best:
            windows = Windows(shards, config, "tokenizer", "validation")
            log.info("Tuning the tokenizer changed %s.", changed_tokens(start.tokenizer, tokenizer, windows))
