"""`update`: a trial on held-out bars finds how long to train, and a second run trains on every bar."""

import logging
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from candlewick.model.bundle import Bundle
from candlewick.model.official import weights_hash
from candlewick.train.config import UPDATE, seconds_in
from candlewick.train.data.sources import PREPARE_KEYS, Sources
from candlewick.train.pipeline import Job, submit
from candlewick.train.plan.resolve import check_tuning_settings
from candlewick.train.replay import UpdateData
from candlewick.train.run import Run
from candlewick.train.world import World
from candlewick_data.errors import CandlewickError, some_of
from candlewick_data.prepare import write_shards
from candlewick_data.prepare.summary import format_ledger
from candlewick_data.settings import Settings, flatten
from candlewick_data.shards import MANIFEST, Shards
from candlewick_data.split import SplitConfig
from candlewick_data.staging import open_shards
from candlewick_data.storage import hash_of

log = logging.getLogger(__name__)

TRIAL_SHARDS, FINAL_SHARDS = "trial-shards", "final-shards"
REFUSED = {
    "split.test_from": "An update trains through the last bar, and has no test split.",
    "tokenizer.steps": "An update keeps the tokenizer. `candlewick finetune` can tune it.",
}


def update(
    model: str | Path,
    data: str | Path | Sequence[str | Path],
    out: str | Path,
    settings: Settings | None = None,
    *,
    tokenizer: str | Path | None = None,
    replay: str | Path | None = None,
    dry_run: bool = False,
) -> Path:
    """Continues a model through the last bar of shards or candle files, and returns the folder of the bundle.

    `replay` names shards of older markets to keep training on. By default they are those of the model's run.
    If training does not help on the latest bars, the bundle is the starting model.
    """
    settings = settings or {}
    return submit(_Update(_sources(data, settings), Run(out), settings, model, tokenizer, replay), dry_run)


def check_update(start: Bundle, data: Sequence[str], settings: Settings) -> None:
    """Refuses the settings that `update` would, as far as that needs no bars."""
    _sources(data, settings)
    check_tuning_settings(_training_settings(settings), start, UPDATE)


def _sources(data: str | Path | Sequence[str | Path], settings: Settings) -> Sources:
    sources = Sources.of(data, settings, raw_allowed=True)
    for key, value in flatten(settings):
        if key in REFUSED and value:
            raise CandlewickError(f"{REFUSED[key]} Leave out {key}.")
    return sources


def _training_settings(given: Settings) -> dict[str, Any]:
    """The mixture goes into the shards, and each of the two runs gets half of any time budget."""
    settings = {key: given[key] for key in given if key not in {*PREPARE_KEYS, "mixture"}}
    if (max_time := settings.get("max_time")) is not None:
        settings["max_time"] = f"{seconds_in(str(max_time)) / 2:.1f}s"
    return settings


@dataclass(frozen=True)
class _Update:
    sources: Sources
    run: Run
    settings: Settings
    model: str | Path
    tokenizer: str | Path | None
    replay: str | Path | None

    def dry_run(self, world: World) -> None:
        self._check_folder()
        with tempfile.TemporaryDirectory() as scratch:
            replace(self, run=Run(scratch)).rehearse(world)

    def rehearse(self, world: World) -> None:
        self._prepare(self._load_start())
        if world.is_leader:
            print("This is the trial. A second run then trains on every bar, for no more steps than these.")
        self._job(self.run.trial, TRIAL_SHARDS).dry_run(world)

    def work(self, world: World) -> None:
        start = self._load_start()
        with ExitStack() as held:
            world.on_leader(lambda: held.enter_context(self.run.locked()))
            world.on_leader(self._check_folder)
            world.on_leader(lambda: self._prepare(start))
            log.info("First a trial, which holds out the latest bars to find how long to train.")
            self._job(self.run.trial, TRIAL_SHARDS).work(world)
            found = world.on_leader(lambda: self._conclude_trial(start))
        if found:
            self._job(self.run, FINAL_SHARDS, found).work(world)

    def _load_start(self) -> Bundle:
        start = Bundle.load(self.model, self.tokenizer)
        check_tuning_settings(_training_settings(self.settings), start, UPDATE)
        return start

    def _job(self, run: Run, shards: str, found: Settings | None = None) -> Job:
        settings = _training_settings(self.settings)
        if found:
            settings |= {**found, "predictor": {**settings.get("predictor", {}), **found["predictor"]}}
        sources = Sources([str(self.run.folder / shards)], None)
        return Job(UPDATE, sources, run, settings, self.model, self.tokenizer)

    def _check_folder(self) -> None:
        if not (self.run.folder / TRIAL_SHARDS / MANIFEST).exists():
            self.run.check_unused(*(self.run.folder / name for name in (TRIAL_SHARDS, FINAL_SHARDS)))

    def _prepare(self, start: Bundle) -> None:
        """Writes the shards of both runs. An update that resumes keeps its own, and refuses other candles."""
        identity = self.sources.candles_hash() or open_shards(self.sources.paths[0], verify=False).fingerprint
        weights = self.settings.get("mixture", {})
        notes = {"made_from": hash_of(identity, weights, self.replay and str(self.replay))}
        if self.run.trial.resumed():
            if Shards(self.run.folder / TRIAL_SHARDS).manifest.get("made_from") != notes["made_from"]:
                raise CandlewickError(
                    f"The candles or their settings have changed since {self.run.folder} was started. "
                    "Resume it as it was, or choose a new --out."
                )
            return
        older = open_shards(self.replay, verify=False) if self.replay else _shards_of_run(self.model)
        given = self._given_shards(start)
        if older and list(older.covariates) != list(given.covariates):
            clash = f"{older.folder} cannot be replayed, as its covariates are not those of the data."
            if self.replay:
                raise CandlewickError(f"{clash} Prepare both with the same read.covariates.")
            log.warning(clash)
            older = None
        split = self.sources.preparation.split if self.sources.preparation else SplitConfig()
        data = UpdateData(given, older, start, split, weights)
        data.write(self.run.folder / TRIAL_SHARDS, hold_out=True, notes=notes)
        data.write(self.run.folder / FINAL_SHARDS, hold_out=False, notes=notes)
        if older:
            log.info("Older bars are replayed from %s.", older.folder)
        if missing := data.missing_markets():
            log.warning(
                "The model may forget %s, which the data lacks. Add them to --data, or name the shards that "
                "it trained on with --replay.",
                some_of(missing),
            )

    def _given_shards(self, start: Bundle) -> Shards:
        preparation = self.sources.with_covariates(self.settings, start).preparation
        if preparation is None:
            return open_shards(self.sources.paths[0], verify=False)
        preparation = replace(preparation, cleaning=start.cleaning.changed(self.settings.get("cleaning")))
        # What `prepare` says of its splits would not be true here.
        summary = write_shards(self.sources.paths, self.run.shards, preparation)
        log.info("%s", format_ledger(summary.ledger))
        for skipped in summary.skips():
            log.warning(skipped)
        return Shards(self.run.shards)

    def _conclude_trial(self, start: Bundle) -> Settings | None:
        """Returns the settings that the trial found, or ends the update if training did not help."""
        trial = self.run.trial
        best = trial.checkpoints("predictor").best()
        if best and weights_hash(Bundle.load(trial.model).predictor) != weights_hash(start.predictor):
            log.info("The trial was best after %s steps. Now as many on every bar.", f"{best.state.step:,}")
            config = trial.record().settings
            return {
                "window": config.window,
                "batch_size": config.batch_size,
                "predictor": {"steps": best.state.step},
            }
        start.save(self.run.model)
        if trial.report.exists():
            shutil.copy(trial.report, self.run.report)
        log.warning(
            "Training did not help on the latest bars, so %s is the starting model. Those bars will still "
            "count as new in its next update.",
            self.run.model,
        )
        return None


def _shards_of_run(model: str | Path) -> Shards | None:
    """The shards that a model trained on, if it still lies in its run and they are still there."""
    folder = Path(model).expanduser().resolve()
    run = Run(folder.parent if folder.name == "model" else folder)
    try:
        if (run.folder / FINAL_SHARDS).is_dir():
            return Shards(run.folder / FINAL_SHARDS)
        return Shards(run.shards if run.shards.is_dir() else run.record().data)
    except CandlewickError:
        return None
