"""Turns a run's checkpoint into a calibrated bundle."""

import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from candlewick.forecast.calibration import calibrate
from candlewick.model.bundle import Bundle, check_destination
from candlewick.train.checkpoints import Checkpoint
from candlewick.train.config import UPDATE
from candlewick.train.metrics.comparison import CRPS, LOSS, Comparison
from candlewick.train.models import assemble
from candlewick.train.plan.recency import new_bars_in_words
from candlewick.train.provenance import provenance_of
from candlewick.train.run import Record, Run
from candlewick.windows.shards import ShardCorpus
from candlewick_data.errors import CandlewickError
from candlewick_data.judge.rules import CleaningConfig
from candlewick_data.shards import Shards
from candlewick_data.staging import open_shards

log = logging.getLogger(__name__)


def export(
    run: str | Path, out: str | Path, checkpoint: str | int = "best", data: str | Path | Shards | None = None
) -> Path:
    """Bundles a predictor checkpoint: "best", "last" or a step. `data` finds shards that moved."""
    source = Run(run)
    record = source.record()
    check_destination(Path(out))
    chosen = _choose(source, str(checkpoint))
    config = record.settings
    origin = f"{chosen.folder.name} ({checkpoint}, {chosen.hashes['weights.safetensors'][:12]})"
    origin += f", calibration effort {config.calibration.effort:g}"

    finished = None
    with suppress(CandlewickError):  # none yet, or a damaged one that is about to be replaced
        finished = Bundle.load(source.model)
    if finished and finished.facts.get("Checkpoint") == origin and finished.last_validation_date:
        bundle = finished
    else:
        shards = _shards_of(record, data)
        bundle = assemble(source, config, chosen)
        bundle.cleaning = CleaningConfig.recorded_in(shards.manifest)
        bundle.facts["Weights"] = f"predictor step {chosen.state.step:,}"
        if record.command == UPDATE and source.trial.folder.exists():
            bundle = _after_trial(source, bundle, shards)
        else:
            bundle = _validated(source, bundle, chosen, shards, keep_better=checkpoint == "best")
        bundle.facts["Checkpoint"] = origin
    bundle.save(out)
    log.info("The bundle is in %s. Weights: %s.", out, bundle.facts["Weights"])
    return Path(out)


def _choose(run: Run, name: str) -> Checkpoint:
    checkpoints = run.checkpoints("predictor")
    if not checkpoints.steps():
        raise CandlewickError(
            f"{run.folder} has no predictor checkpoint yet. Run its training command again."
        )
    step = name.rstrip("/").rpartition("-")[2]
    chosen = None
    if name in ("best", "last"):
        chosen = checkpoints.best() if name == "best" else checkpoints.latest()
    elif step.isdigit() and "tokenizer-" not in name:
        chosen = checkpoints.at(int(step))
    if chosen is None:
        kept = ", ".join(map(str, checkpoints.steps()))
        raise CandlewickError(
            f"{run.folder} has no whole checkpoint '{name}'. Choose best, last or a step: {kept}."
        )
    return chosen


def _shards_of(record: Record, data: str | Path | Shards | None) -> Shards:
    try:
        shards = data if isinstance(data, Shards) else open_shards(data or record.data)
    except CandlewickError as error:
        raise CandlewickError(f"Calibration needs the run's shards. Point --data at them. {error}") from error
    if shards.fingerprint != record.fingerprint:
        raise CandlewickError(
            f"{shards.folder} is not what the run trained on. Point --data at those shards."
        )
    return shards


def _latest(*dates: str | None) -> str | None:
    return max(filter(None, dates), default=None)


def _scores(run: Run, checkpoint: Checkpoint) -> dict[str, float]:
    """The validation loss of a checkpoint: over all bars, of a guess that ignores them, and by class."""
    wanted = ("predictor", "validation", checkpoint.state.step)
    row = next((row for row in run.rows() if (row["stage"], row["split"], row["step"]) == wanted), {})
    names = {"loss": LOSS, "unigram_loss": "Loss of guessing by token frequencies"}
    names |= {key: f"{LOSS}, {key.removeprefix('loss/')}" for key in row if key.startswith("loss/")}
    return {name: row[key] for key, name in names.items() if key in row}


def _validated(run: Run, bundle: Bundle, chosen: Checkpoint, shards: Shards, keep_better: bool) -> Bundle:
    """Scores and calibrates a model on the validation split."""
    record = run.record()
    config = record.settings
    if record.start_hash:
        bundle = _judge(Bundle.load(run.start), bundle, shards, record, keep_better)
    else:
        bundle.provenance = provenance_of(record, shards, None, _scores(run, chosen))
    bundle.last_validation_date = _latest(bundle.last_validation_date, shards.last_validation_bar())
    bundle.zones = sorted({*bundle.zones, *ShardCorpus(shards, "validation").intraday_zones()})
    if config.calibration.effort:
        log.info("Calibrating on the validation split.")
        bundle.calibration = calibrate(bundle, shards, config.calibration.effort, device=config.export_device)
    return bundle


def _after_trial(run: Run, updated: Bundle, shards: Shards) -> Bundle:
    """An updated model has trained on every bar, so it takes its scores from its trial."""
    start = Bundle.load(run.start)
    trial = Bundle.load(run.trial.model)
    _inherit(trial, updated)
    scores = {f"{name} (trial)": score for name, score in trial.provenance.get("scores", {}).items()}
    facts = {f"{name} (trial)": trial.facts[name] for name in (LOSS, CRPS) if name in trial.facts}
    # A few weeks of one market must not replace a calibration that rests on more.
    calibrations = [each.calibration for each in (start, trial) if each.calibration]
    return replace(
        updated,
        calibration=max(calibrations, key=lambda each: sum(each.get("outcomes", ())), default=None),
        facts=updated.facts | facts,
        provenance=provenance_of(run.record(), shards, start, scores),
    )


def _inherit(start: Bundle, tuned: Bundle) -> None:
    # Short windows do not make a model forget its longer context, nor new data its older dates.
    tuned.context = max(start.context, tuned.context)
    tuned.last_validation_date = start.last_validation_date
    tuned.zones = start.zones
    # If the start's dates are unknown, so are the tuned model's.
    tuned.last_training_date = start.last_training_date and _latest(
        start.last_training_date, tuned.last_training_date
    )


def _judge(start: Bundle, tuned: Bundle, shards: Shards, record: Record, keep_better: bool) -> Bundle:
    """Compares the two, and gives back the start where tuning did not beat it."""
    _inherit(start, tuned)
    comparison = Comparison.of(start, tuned, shards, record.settings)
    log.info("%s", comparison)
    if (start.last_training_date or "") >= shards.validation_from:
        log.warning(
            "The starting model trained on dates up to %s, so it may have seen the validation bars.",
            start.last_training_date,
        )
    facts = {
        str(name): f"{row.before:.4f} before tuning, {row.after:.4f} after"
        for name, row in comparison.table.iterrows()
    }
    if comparison.improved or not keep_better:
        if new_bars := new_bars_in_words(shards, start):
            log.info("%s", new_bars)
            facts["New bars"] = new_bars
        scores = {str(name): float(score) for name, score in comparison.table["after"].items()}
        return replace(
            tuned, facts=tuned.facts | facts, provenance=provenance_of(record, shards, start, scores)
        )
    log.warning(
        "Tuning did not improve on the starting model (%s), so the bundle holds the starting weights. "
        "In a new --out, try a lower predictor.lr, lora.rank=8 or more data.",
        comparison.judged_by,
    )
    return replace(
        start, calibration=None, facts=facts | {"Weights": "the starting model's, as tuning did not help"}
    )
