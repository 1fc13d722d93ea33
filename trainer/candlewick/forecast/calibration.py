"""Fits a correction of centre and width for each bar of the horizon, on bars the model never trained on."""

import logging
import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import ndtr, stdtrit

from candlewick.forecast.correction import Correction, reach_unit, share_of_baseline
from candlewick.forecast.covariates import check_columns
from candlewick.forecast.forecaster import Forecaster
from candlewick.forecast.holdout import fair_crps
from candlewick.forecast.overlap import FEWEST_PERIODS
from candlewick.forecast.result import BANDS, band
from candlewick.forecast.sources import Candles, read_histories
from candlewick.forecast.windows import HORIZON, Holdout, Windows
from candlewick.model.bundle import Bundle
from candlewick_data.bars import Floats
from candlewick_data.dates import parse_date
from candlewick_data.errors import CandlewickError
from candlewick_data.read.config import ReadSettings
from candlewick_data.shards import Shards

log = logging.getLogger(__name__)

# With 19 paths, the edges of the 50%, 80% and 90% bands each fall exactly on a path.
PATHS = 19
MOST_WINDOWS, FEWEST_WINDOWS = 1200, 200
CPU_PARAMETER_WINDOWS = 15e9  # a larger model gets fewer windows on a CPU
GROUP_OUTCOMES = 10  # a group with this many unrelated outcomes has half of its full weight
# With this many, the outcomes count as much as the baseline. They then fix a width to about 10%,
# which is also about how far off the baseline tends to be.
PRIOR_OUTCOMES = 100
CHANCE = 0.0025  # of a view passing at one bar by luck. It is small because every bar is tried
RARE = 0.02  # this share of forecasts is too unusual for validation to speak for
OWN_SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)  # of the width that is the model's, given ample evidence
WIDEST = 100.0
RIDGE = 0.01  # keeps a slope near 0 where the lengths of contexts hardly vary


@dataclass(frozen=True)
class Direction:
    """What validation shows of the model's view on direction, at each bar of the horizon."""

    reach: Floats  # as in `Correction`
    slope: Floats  # the share of the forecast move that came true
    chance: Floats  # the slope that luck alone could give, or infinity if the period is too short to tell

    @classmethod
    def of(cls, sampled: Floats, windows: Windows) -> Self:
        weights, _ = _evidence(windows)
        unit = reach_unit(windows.typical_moves, windows.baseline_moves)
        views = sampled.mean(axis=1) / unit
        reach = _smooth(np.quantile(np.abs(views), 1 - RARE, axis=0))
        views = views.clip(-reach, reach) * unit / windows.baseline_moves
        outcomes = windows.moves / windows.baseline_moves
        largest = np.quantile(np.abs(outcomes), 1 - RARE, axis=0)
        # With no skill these have a mean of 0, and are unrelated unless their windows overlap.
        gains = weights * views * outcomes.clip(-largest, largest)
        size = np.maximum((weights * views**2).sum(axis=0), 1e-12)

        spans = [windows.spans(bar) for bar in range(views.shape[1])]
        error = np.sqrt([each.variance(gains[:, bar]) for bar, each in enumerate(spans)]) / size
        periods = np.array([each.periods(weights[:, bar]) for bar, each in enumerate(spans)])
        enough = periods >= FEWEST_PERIODS
        errors_needed = stdtrit(np.where(enough, periods - 1, 1), 1 - CHANCE)
        chance = np.where(enough, errors_needed * np.exp(_smooth(np.log(error + 1e-12))), np.inf)
        return cls(reach, _smooth(gains.sum(axis=0) / size), chance)

    @property
    def centre(self) -> Floats:
        """Nothing of a slope within chance, and nearly all of one that is far beyond it."""
        slope = np.maximum(self.slope, 1e-12)
        return np.asarray((slope - self.chance**2 / slope).clip(0, 1))


def calibrate(
    bundle: Bundle, shards: Shards, effort: float = 1.0, *, horizon: int = HORIZON, device: str | None = None
) -> dict[str, Any] | None:
    """A calibration from the validation split, for `Bundle.calibration`. `effort` scales the work."""
    check_columns(bundle.covariates, shards.covariates)
    calibration = _calibrate(bundle, Holdout.of_shards(shards), effort, horizon, device)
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
    """A calibration from the bars since a date: by default, those after the model's last training day."""
    # A model that was tuned from unknown dates has seen at least the bars of its tuning.
    start = _start(since, bundle.last_training_date or bundle.last_validation_date)
    holdout = Holdout.of_histories(
        read_histories(candles, bundle.covariates, read)[0], start, bundle.cleaning
    )
    calibration = _calibrate(bundle, holdout, effort, horizon, device)
    if calibration is None:
        period = "" if start is None else f" from {pd.Timestamp(start):%Y-%m-%d} on"
        raise CandlewickError(
            f"There are too few clean bars{period} to calibrate on. Give a longer or later history. "
            "If the model never trained on these series, --since may reach further back."
        )
    return calibration


def describe(calibration: dict[str, Any]) -> str:
    """Says how much of the model's view a new calibration keeps, and why."""
    lines = ["Fitted on {windows:,} windows, with bars from {first_bar} to {last_bar}.".format(**calibration)]
    most_kept = int(np.argmax(calibration["centre"]))
    for bar in sorted({0, most_kept, len(calibration["width"]) - 1}):
        centre, width, blend = (calibration[name][bar] for name in ("centre", "width", "blend"))
        slope, chance, outcomes = (calibration[name][bar] for name in ("slope", "chance", "outcomes"))
        if chance is None:
            reason = "the period is too short to tell skill from chance"
        else:
            reason = f"{slope:.0%} of it came true, and chance alone could give {chance:.0%}"
        lines += [
            f"Bar {bar + 1}: keeps {centre:.0%} of the forecast move: {reason}.",
            f"  With about {outcomes:,} unrelated outcomes, the baseline sets {blend:.0%} of its width, "
            f"which is then scaled by {width:.2f}.",
        ]
    return "\n".join(lines)


def fit(sampled: Floats, windows: Windows) -> Correction:
    """From uncalibrated moves [windows, paths, horizon]."""
    weights, outcomes = _evidence(windows)
    trust = _smooth(outcomes / (outcomes + PRIOR_OUTCOMES))
    direction = Direction.of(sampled, windows)
    mean = sampled.mean(axis=1)
    largest = direction.reach * reach_unit(windows.typical_moves, windows.baseline_moves)
    expected = direction.centre * mean.clip(-largest, largest)
    shares = share_of_baseline(sampled - mean[:, None], windows.baseline_moves)
    floor = np.exp(_smooth(np.log(np.quantile(shares, RARE, axis=0))))
    errors, lengths = windows.moves - expected, windows.lengths
    candidates = []
    for own_share in OWN_SHARES:
        blend = 1 - trust * own_share
        unscaled = Correction(direction.centre, np.ones_like(trust), blend, direction.reach, floor)
        pairs = zip(sampled, windows.contexts, strict=True)
        spread = np.stack([unscaled.correct(*pair, seed=0)[0] for pair in pairs]) - expected[:, None]
        shortfall = _shortfall(spread, errors, windows, weights[:, -1]) * float(trust.min())
        spread *= (lengths.max() / lengths[:, None, None]) ** shortfall
        width = _covering_width(spread, errors, windows.baseline_moves, weights, trust)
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
    # The calibration that is being replaced need not be readable.
    forecaster = Forecaster(replace(bundle, calibration=None), device)
    count = MOST_WINDOWS
    if forecaster.device.type == "cpu":
        parameters = sum(weight.numel() for weight in bundle.predictor.parameters())
        count = int(np.clip(CPU_PARAMETER_WINDOWS / parameters, FEWEST_WINDOWS, MOST_WINDOWS))
    windows = holdout.draw(math.ceil(count * effort), bundle.context, horizon, covariates=bundle.covariates)
    if windows is None:
        return None
    sampled = windows.sample(forecaster, PATHS)
    direction = Direction.of(sampled, windows)
    return fit(sampled, windows).to_dict() | {
        "slope": direction.slope.round(4).tolist(),
        "chance": [round(each, 4) if each < math.inf else None for each in direction.chance.tolist()],
        "outcomes": [round(each) for each in _evidence(windows)[1].tolist()],
        "windows": len(windows.contexts),
        "first_bar": str(pd.Timestamp(windows.futures.min())),
        "last_bar": str(pd.Timestamp(windows.futures.max())),
    }


def _evidence(windows: Windows) -> tuple[Floats, Floats]:
    """Weights [windows, horizon], and the number of unrelated outcomes that they are worth [horizon].

    Groups weigh the same, except that one with only a few unrelated outcomes cannot speak for its market.
    """
    outcomes = windows.independent_outcomes()
    group_weights = outcomes / (outcomes + GROUP_OUTCOMES)
    weights = windows.weights[:, None] * group_weights
    total = weights.sum(axis=0)
    worth = len(set(windows.groups)) * total**2 / (weights * group_weights / outcomes).sum(axis=0)
    return weights / total, worth


def _shortfall(spread: Floats, errors: Floats, windows: Windows, weights: Floats) -> float:
    """The power of the context's length by which errors outgrow the paths' width as contexts shorten."""
    sizes = np.stack([np.abs(errors), np.abs(spread).mean(axis=1)]) / windows.typical_moves
    error, width = np.log(sizes.mean(axis=-1) + 0.01)
    brevity = pd.Series(-np.log(windows.lengths))
    brevity -= brevity.groupby(windows.groups).transform("mean")  # some markets have only short histories
    slope = weights @ (brevity * (error - width)) / (weights @ brevity**2 + RIDGE)
    return float(np.clip(slope, -0.5, 0.5))


def _covering_width(
    spread: Floats, errors: Floats, baseline: Floats, weights: Floats, trust: Floats
) -> Floats:
    """The factor with which the bands cover their levels on average.

    Real outcomes count as far as they are trusted, and those that the baseline expects fill the rest.
    """
    low, high = np.stack([band(spread, level, axis=1) for level in BANDS], axis=1)
    deviation = baseline * math.sqrt(math.pi / 2)  # of a normal with that mean size
    log_width, step = np.zeros(errors.shape[1]), math.log(WIDEST)
    for _ in range(12):  # a bisection, to 0.1%
        width = np.exp(log_width)
        real = (width * low <= errors) & (errors <= width * high)
        expected = ndtr(width * high / deviation) - ndtr(width * low / deviation)
        coverage = (weights * (trust * real + (1 - trust) * expected).mean(axis=0)).sum(axis=0)
        step /= 2
        log_width += np.where(coverage < np.mean(BANDS), step, -step)
    return np.asarray(np.exp(_smooth(log_width)))


def _smooth(values: Floats) -> Floats:
    """A parabola in the logarithm of the horizon. Jagged factors would add jumps to the paths."""
    logs = np.log(np.arange(1, len(values) + 1))
    curve = np.polyval(np.polyfit(logs, values, min(2, len(values) - 1), w=np.exp(-logs / 2)), logs)
    return np.asarray(curve.clip(values.min(), values.max()))


def _start(since: str | None, last_training_date: str | None) -> np.datetime64 | None:
    if since:
        return np.datetime64(parse_date(since, "since"), "ns")
    if last_training_date:
        return (pd.Timestamp(last_training_date).normalize() + pd.Timedelta(days=1)).to_datetime64()
    log.warning("The model's last training date is unknown. If it trained on these bars, give --since.")
    return None
