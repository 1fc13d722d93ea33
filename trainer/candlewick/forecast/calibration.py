"""Fits a correction of centre and width for each bar of the horizon, on bars the model never trained on."""

import logging
import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from candlewick.forecast.correction import Correction
from candlewick.forecast.covariates import check_columns
from candlewick.forecast.forecaster import Forecaster
from candlewick.forecast.holdout import fair_crps
from candlewick.forecast.result import BANDS, band
from candlewick.forecast.sources import Candles, read_histories
from candlewick.forecast.windows import HORIZON, Holdout, Windows
from candlewick.model.bundle import Bundle
from candlewick_data.bars import Floats
from candlewick_data.errors import CandlewickError
from candlewick_data.read.config import ReadSettings
from candlewick_data.shards import Shards

log = logging.getLogger(__name__)

# With 19 paths, the edges of the 50%, 80% and 90% bands each fall exactly on a path.
PATHS = 19
MOST_WINDOWS, FEWEST_WINDOWS = 1200, 200
CPU_PARAMETER_WINDOWS = 15e9  # a larger model gets fewer windows on a CPU
# With this many unrelated outcomes, a fit counts as much as the belief that no correction is needed.
PRIOR_OUTCOMES = 10
BLENDS = (0.0, 0.25, 0.5)  # at least half of the width stays the model's
WIDEST = 8.0
RIDGE = 0.01  # keeps a slope near 0 where the lengths of contexts hardly vary


def calibrate(
    bundle: Bundle, shards: Shards, effort: float = 1.0, *, horizon: int = HORIZON, device: str | None = None
) -> dict[str, Any] | None:
    """A calibration from the validation split, for `Bundle.calibration`. `effort` scales the work."""
    check_columns(bundle.covariates, shards.covariates)
    calibration = _calibrate(bundle, Holdout.of_shards(shards), effort, horizon, device)
    if calibration is None:
        log.warning("The validation split is too short to calibrate on, so the model stays uncalibrated.")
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
    """A calibration from the bars since a date: by default, those after the model's last training day."""
    start = _start(since, bundle.last_training_date)
    holdout = Holdout.of_histories(read_histories(candles, bundle.covariates, read)[0], start)
    calibration = _calibrate(bundle, holdout, effort, horizon, device)
    if calibration is None:
        period = "" if start is None else f" from {pd.Timestamp(start):%Y-%m-%d} on"
        raise CandlewickError(
            f"There are too few clean bars{period} to calibrate on. Give a longer or later history. "
            "If the model never trained on these series, --since may reach further back."
        )
    return calibration


def describe(calibration: dict[str, Any]) -> str:
    lines = ["Fitted on {windows:,} windows, with bars from {first_bar} to {last_bar}.".format(**calibration)]
    for bar in sorted({1, len(calibration["width"])}):
        centre, width = calibration["centre"][bar - 1], calibration["width"][bar - 1]
        lines.append(
            f"Bar {bar}: keeps {centre:.0%} of the forecast move, and scales the width by {width:.2f}."
        )
    lines.append(f"Recent volatility sets {calibration['blend']:.0%} of the width.")
    return "\n".join(lines)


def fit(sampled: Floats, windows: Windows) -> Correction:
    """From uncalibrated moves [windows, paths, horizon]."""
    weights, trust = _evidence(windows)
    mean = sampled.mean(axis=1)
    centre = 1 + trust * (_smooth(_best_centre(mean, windows, weights)) - 1)
    expected = centre * mean
    errors, lengths = windows.moves - expected, windows.lengths
    candidates = []
    for blend in BLENDS:
        unscaled = Correction(centre, np.ones_like(centre), blend * float(trust.min()))
        pairs = zip(sampled, windows.contexts, strict=True)
        spread = np.stack([unscaled.correct(*pair, seed=0)[0] for pair in pairs]) - expected[:, None]
        shortfall = _shortfall(spread, errors, windows, weights[:, -1]) * float(trust.min())
        spread *= (lengths.max() / lengths[:, None, None]) ** shortfall
        width = np.exp(trust * _smooth(np.log(_covering_width(spread, errors, weights))))
        crps = (weights * fair_crps(width * spread, errors) / windows.typical_moves).sum()
        candidates.append(
            (crps, replace(unscaled, width=width, context=int(lengths.max()), shortfall=shortfall))
        )
    return min(candidates, key=lambda candidate: candidate[0])[1]


def _calibrate(
    bundle: Bundle, holdout: Holdout, effort: float, horizon: int, device: str | None
) -> dict[str, Any] | None:
    if not 0 < effort < math.inf or horizon < 1:
        raise CandlewickError(f"The effort and the horizon must be above 0, not {effort} and {horizon}.")
    forecaster, count = Forecaster(bundle, device), MOST_WINDOWS
    if forecaster.device.type == "cpu":
        parameters = sum(weight.numel() for weight in bundle.predictor.parameters())
        count = int(np.clip(CPU_PARAMETER_WINDOWS / parameters, FEWEST_WINDOWS, MOST_WINDOWS))
    windows = holdout.draw(math.ceil(count * effort), bundle.context, horizon, covariates=bundle.covariates)
    if windows is None:
        return None
    correction = fit(windows.sample(forecaster, PATHS), windows)
    return {
        "centre": correction.centre.round(4).tolist(),
        "width": correction.width.round(4).tolist(),
        "blend": round(correction.blend, 4),
        "context": correction.context,
        "shortfall": round(correction.shortfall, 4),
        "windows": len(windows.contexts),
        "first_bar": str(pd.Timestamp(windows.futures.min())),
        "last_bar": str(pd.Timestamp(windows.futures.max())),
    }


def _evidence(windows: Windows) -> tuple[Floats, Floats]:
    """Weights [windows, horizon], and how far to trust a fit with them [horizon], from 0 to 1.

    Groups weigh the same, except that one with only a few unrelated outcomes cannot speak for its market.
    """
    outcomes = windows.independent_outcomes()
    group_weights = outcomes / (outcomes + PRIOR_OUTCOMES)
    weights = windows.weights[:, None] * group_weights
    total = weights.sum(axis=0)
    worth = len(set(windows.groups)) * total**2 / (weights * group_weights / outcomes).sum(axis=0)
    return weights / total, worth / (worth + PRIOR_OUTCOMES)


def _best_centre(mean: Floats, windows: Windows, weights: Floats) -> Floats:
    """The share of the forecast move, from none to all of it, that has the least absolute error."""
    shares = np.linspace(1, 0, 41)
    errors = np.abs(windows.moves - shares[:, None, None] * mean) / windows.typical_moves
    return np.asarray(shares[(weights * errors).sum(axis=1).argmin(axis=0)])


def _shortfall(spread: Floats, errors: Floats, windows: Windows, weights: Floats) -> float:
    """The power of the context's length by which errors outgrow the paths' width as contexts shorten."""
    sizes = np.stack([np.abs(errors), np.abs(spread).mean(axis=1)]) / windows.typical_moves
    error, width = np.log(sizes.mean(axis=-1) + 0.01)
    brevity = pd.Series(-np.log(windows.lengths))
    brevity -= brevity.groupby(windows.groups).transform("mean")  # some markets have only short histories
    slope = weights @ (brevity * (error - width)) / (weights @ brevity**2 + RIDGE)
    return float(np.clip(slope, -0.5, 0.5))


def _covering_width(spread: Floats, errors: Floats, weights: Floats) -> Floats:
    """The factor that brings the coverage of the bands closest to their levels."""
    widths = np.geomspace(1 / WIDEST, WIDEST, 201)
    misses = np.zeros((len(widths), errors.shape[1]))
    for level in BANDS:
        low, high = band(spread, level, axis=1)
        for index, width in enumerate(widths):
            inside = (width * low <= errors) & (errors <= width * high)
            misses[index] += ((weights * inside).sum(axis=0) - level) ** 2
    return np.asarray(widths[misses.argmin(axis=0)])


def _smooth(values: Floats) -> Floats:
    """A parabola in the logarithm of the horizon. Jagged factors would add jumps to the paths."""
    logs = np.log(np.arange(1, len(values) + 1))
    curve = np.polyval(np.polyfit(logs, values, min(2, len(values) - 1), w=np.exp(-logs / 2)), logs)
    return np.asarray(curve.clip(values.min(), values.max()))


def _start(since: str | None, last_training_date: str | None) -> np.datetime64 | None:
    try:
        if since:
            return pd.Timestamp(since).tz_localize(None).to_datetime64()
    except ValueError as error:
        raise CandlewickError(f"Cannot read the date '{since}'. Write it like 2024-07-01.") from error
    if last_training_date:
        return (pd.Timestamp(last_training_date).normalize() + pd.Timedelta(days=1)).to_datetime64()
    log.warning("The model's last training date is unknown. If it trained on these bars, give --since.")
    return None
