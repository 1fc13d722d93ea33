"""Fits a correction of centre and width for each bar of the horizon, on bars the model never trained on."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from candlewick.forecast.calibration.evidence import Evidence
from candlewick.forecast.calibration.fitting import Direction, fit
from candlewick.forecast.decoding.sampler import context_length
from candlewick.forecast.forecaster import Forecaster
from candlewick.forecast.sources import Candles, read_histories
from candlewick.model.bundle import Bundle
from candlewick.windows.corpus import SHORTEST_CONTEXT, Corpus, Group
from candlewick.windows.covariates import check_columns
from candlewick.windows.draw import HORIZON, draw_held_out
from candlewick.windows.history import History
from candlewick.windows.prediction import Prediction
from candlewick.windows.scores import score
from candlewick.windows.series import SeriesCorpus
from candlewick.windows.shards import ShardCorpus
from candlewick.windows.significance import Sample
from candlewick.windows.windows import Windows
from candlewick_data.clean import CleaningConfig, clean
from candlewick_data.errors import CandlewickError
from candlewick_data.judge.misreading import refuse_if_misread
from candlewick_data.read.config import ReadSettings
from candlewick_data.shards import Shards
from candlewick_data.times.dates import parse_date
from candlewick_data.times.frequency import DAY, infer_step, name_of

log = logging.getLogger(__name__)

# With 19 paths, the edges of the 50%, 80% and 90% bands each fall exactly on a path.
PATHS = 19
MOST_WINDOWS = 1200
FEWEST_WINDOWS = 200
CPU_PARAMETER_WINDOWS = 15e9  # a larger model gets fewer windows on a CPU


def calibrate(
    bundle: Bundle, shards: Shards, effort: float = 1.0, *, horizon: int = HORIZON, device: str | None = None
) -> dict[str, Any] | None:
    """Fits a `Bundle.calibration` on the validation split, if it is long enough. `effort` scales the work."""
    check_columns(bundle.covariates, shards.covariates)
    calibration = _calibrate(bundle, ShardCorpus(shards, "validation"), effort, horizon, device)
    if calibration is None:
        log.warning("The validation split is too short to calibrate on, so the model stays uncalibrated.")
    else:
        log.info("%s", describe(calibration))
    return calibration


def calibrate_on_history(
    bundle: Bundle,
    candles: Candles,
    effort: float = 1.0,
    *,
    since: str | None = None,
    horizon: int = HORIZON,
    device: str | None = None,
    read: ReadSettings | None = None,
) -> dict[str, Any]:
    """Fits a `Bundle.calibration` on the bars since a date: by default, those after the model's training."""
    # A model that was tuned from unknown dates has seen at least the bars of its tuning.
    start = _start(since, bundle.last_training_date or bundle.last_validation_date)
    corpus = _clean_segments(read_histories(candles, bundle.covariates, read).series, start, bundle.cleaning)
    calibration = _calibrate(bundle, corpus, effort, horizon, device)
    if calibration is None:
        period = "" if start is None else f" from {pd.Timestamp(start):%Y-%m-%d} on"
        raise CandlewickError(
            f"There are too few clean bars{period} to calibrate on. Give a longer or later history. "
            "If the model never trained on these series, --since may reach further back."
        )
    return calibration


def describe(calibration: dict[str, Any]) -> str:
    """Says how much of the model's view a new calibration keeps, and why."""
    lines = [
        "Fitted on {windows:,} windows, with bars from {first_bar} to {last_bar}.".format(**calibration),
        f"Without calibration, their CRPS is {calibration['crps']:.4f}.",
    ]
    most_kept = int(np.argmax(calibration["centre"]))
    for bar in sorted({0, most_kept, len(calibration["width"]) - 1}):
        at = {
            name: calibration[name][bar]
            for name in ("centre", "width", "blend", "slope", "chance", "outcomes")
        }
        if at["chance"] is None:
            reason = "the period is too short to tell skill from chance"
        else:
            reason = f"{at['slope']:.0%} of it came true, and chance alone could give {at['chance']:.0%}"
        lines += [
            f"Bar {bar + 1}: keeps {at['centre']:.0%} of the forecast move: {reason}.",
            f"  With about {at['outcomes']:,} unrelated outcomes, the baseline sets {at['blend']:.0%} of its "
            f"width, which is then scaled by {at['width']:.2f}.",
        ]
    return "\n".join(lines)


def _calibrate(
    bundle: Bundle, corpus: Corpus, effort: float, horizon: int, device: str | None
) -> dict[str, Any] | None:
    if not 0 < effort < math.inf or horizon < 1:
        raise CandlewickError(f"The effort and the horizon must be above 0, not {effort} and {horizon}.")
    # The calibration that is being replaced need not be readable.
    forecaster = Forecaster(replace(bundle, calibration=None), device)
    count = MOST_WINDOWS
    if forecaster.device.type == "cpu":
        parameters = sum(weight.numel() for weight in bundle.predictor.parameters())
        count = int(np.clip(CPU_PARAMETER_WINDOWS / parameters, FEWEST_WINDOWS, MOST_WINDOWS))
    windows = draw_held_out(corpus, math.ceil(count * effort), bundle.context, horizon)
    if not windows:
        return None
    context = context_length(bundle.context, windows.table["horizon"].max())
    windows = _half_shortened(windows, context)
    windows = windows[np.isfinite(windows.truth().typical_returns)]  # a flat history gives errors no unit
    if not windows:
        return None

    inputs = windows.inputs(bundle.covariates)
    truth = windows.truth()
    sample = Sample.of_windows(windows.table)
    paths = forecaster.sample(inputs.contexts, inputs.futures, PATHS, seed=0)
    scores = score(Prediction.of_candles(paths, inputs), truth).by_window
    evidence = Evidence.of(paths, inputs, truth, sample.groups, context)
    direction = Direction.of(evidence)
    return fit(evidence).to_dict() | {
        "slope": direction.slope.round(4).tolist(),
        "chance": [round(each, 4) if each < math.inf else None for each in direction.chance.tolist()],
        "outcomes": [round(each) for each in evidence.outcomes.tolist()],
        "crps": round(sample.mean(scores["crps"].to_numpy()).value, 4),
        "windows": len(windows),
        "first_bar": str(pd.Timestamp(windows.table["first_bar"].min())),
        "last_bar": str(pd.Timestamp(windows.table["last_bar"].max())),
        "zones": corpus.intraday_zones(),
    }


def _half_shortened(windows: Windows, context: int) -> Windows:
    """Users also forecast from fewer bars than the model could read, and then need another width."""
    if context <= SHORTEST_CONTEXT:
        return windows
    table = windows.table
    random = np.random.default_rng(0)
    late_starts = table["first"] - random.integers(SHORTEST_CONTEXT, context + 1, len(table))
    shortened = (random.random(len(table)) < 0.5) & (late_starts > table["start"])
    return replace(windows, table=table.assign(start=np.where(shortened, late_starts, table["start"])))


def _clean_segments(histories: Sequence[History], start: int | None, rules: CleaningConfig) -> SeriesCorpus:
    """The series cleaned as for training, except that short segments stay."""
    segments = []
    steps = []
    segment_rules = rules.with_min_bars(2 * SHORTEST_CONTEXT)
    for history in histories:
        instants = history.instants
        bars = replace(
            history.as_bars(),
            values=np.vstack([history.bars.T, *history.covariates.values()]),
            utc=None if instants is None else instants.view(np.int64),
            zone=history.zone,
        )
        step = infer_step(bars.time) or DAY
        refuse_if_misread(bars, history.symbol or "The history")
        for segment in clean(bars, step, segment_rules).segments:
            segments.append(History.of(segment, history.symbol, list(history.covariates)))
            steps.append(step)
    groups = [Group("unknown", name_of(step)) for step in steps]
    stamps = [np.iinfo(np.int64).min if start is None else start] * len(segments)
    return SeriesCorpus(segments, steps, groups, rules.with_min_bars(SHORTEST_CONTEXT), stamps)


def _start(since: str | None, last_training_date: str | None) -> int | None:
    if since:
        return parse_date(since, "since")
    if last_training_date:
        return pd.Timestamp(last_training_date).normalize().value + DAY
    log.warning("The model's last training date is unknown. If it trained on these bars, give --since.")
    return None
