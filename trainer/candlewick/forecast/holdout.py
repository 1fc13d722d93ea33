"""A quick measure of a model's uncalibrated forecasts, on fixed validation windows."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from candlewick.forecast.forecaster import Forecaster
from candlewick.forecast.result import band
from candlewick.forecast.windows import HORIZON, Holdout, Windows
from candlewick.model.bundle import Bundle
from candlewick_data.bars import Floats
from candlewick_data.errors import CandlewickError
from candlewick_data.shards import Shards

PATHS = 9  # the fewest with one on each edge of the 80% band
FEWEST_WINDOWS = 32


def score(
    bundle: Bundle, shards: Shards, count: int, device: str | None = None
) -> tuple[Windows, dict[str, Floats]]:
    """Up to about `count` windows, and each one's fair CRPS of the close and coverage of its 80% band.

    Both are averaged over the horizon. CRPS is in units of the context's typical move, in which a Gaussian
    random walk's best score is 0.71. Models with the same context get the same windows and random numbers.
    """
    holdout = Holdout.of_shards(shards)
    bars = int(np.maximum(holdout.stop - holdout.first, 0).sum())
    count = min(count, max(2 * bars // HORIZON, FEWEST_WINDOWS))  # more would score the same moves again
    windows = holdout.draw(count, bundle.context, covariates=bundle.covariates)
    if windows is None:
        raise CandlewickError("The validation split has no bars to score. Prepare a longer one.")
    sampled = windows.sample(Forecaster(replace(bundle, calibration=None), device), PATHS)
    return windows, {
        "crps": (fair_crps(sampled, windows.moves) / windows.typical_moves).mean(axis=1),
        "coverage_80": covered(sampled, windows.moves, 0.8).mean(axis=1),
    }


def fair_crps(sampled: Floats, truth: Floats) -> Floats:
    """[windows, paths, horizon] and [windows, horizon] to scores, unbiased for any number of paths."""
    count = sampled.shape[1]
    half_mean_gap = (2 * np.arange(count) - count + 1) @ np.sort(sampled, axis=1) / (count * (count - 1))
    return np.asarray(np.abs(sampled - truth[:, None]).mean(axis=1) - half_mean_gap)


def covered(sampled: Floats, truth: Floats, level: float) -> NDArray[np.bool_]:
    low, high = band(sampled, level, axis=1)
    return np.asarray((low <= truth) & (truth <= high))
