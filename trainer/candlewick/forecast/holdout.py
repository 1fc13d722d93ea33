"""A quick measure of a model's uncalibrated forecasts, on fixed validation windows."""

import numpy as np
from numpy.typing import NDArray

from candlewick.forecast.forecaster import Forecaster
from candlewick.forecast.result import band
from candlewick.forecast.windows import Holdout
from candlewick.model.bundle import Bundle
from candlewick_data.bars import Floats
from candlewick_data.errors import CandlewickError
from candlewick_data.shards import Shards

WINDOWS = 512
PATHS = 9  # the fewest with one on each edge of the 80% band


def score(bundle: Bundle, shards: Shards, effort: float = 1.0, device: str | None = None) -> dict[str, float]:
    """The fair CRPS of the close and the coverage of its 80% band, averaged over the horizon.

    CRPS is in units of the context's typical move, in which a Gaussian random walk's best score is 0.71.
    """
    count = max(round(WINDOWS * effort), 1)
    windows = Holdout.of_shards(shards).draw(count, bundle.context, covariates=bundle.covariates)
    if windows is None:
        raise CandlewickError("The validation split has no bars to score. Prepare a longer one.")
    sampled = windows.sample(Forecaster(bundle, device), PATHS)
    by_window = {
        "crps": fair_crps(sampled, windows.moves) / windows.typical_moves,
        "coverage_80": covered(sampled, windows.moves, 0.8),
    }
    return {name: float(windows.weights @ values.mean(axis=1)) for name, values in by_window.items()}


def fair_crps(sampled: Floats, truth: Floats) -> Floats:
    """[windows, paths, horizon] and [windows, horizon] to scores, unbiased for any number of paths."""
    count = sampled.shape[1]
    half_mean_gap = (2 * np.arange(count) - count + 1) @ np.sort(sampled, axis=1) / (count * (count - 1))
    return np.asarray(np.abs(sampled - truth[:, None]).mean(axis=1) - half_mean_gap)


def covered(sampled: Floats, truth: Floats, level: float) -> NDArray[np.bool_]:
    low, high = band(sampled, level, axis=1)
    return np.asarray((low <= truth) & (truth <= high))
