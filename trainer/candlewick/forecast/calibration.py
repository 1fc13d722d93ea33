"""Fits a correction of centre and width for each bar of the horizon, on validation data only."""

import logging
from typing import Any

import numpy as np

from candlewick.forecast.forecaster import Forecaster
from candlewick.forecast.result import BANDS, band
from candlewick.forecast.windows import HORIZON, Windows
from candlewick.model.bundle import Bundle
from candlewick_data.shards import Shards

log = logging.getLogger(__name__)


def calibrate(bundle: Bundle, shards: Shards, effort: float = 1.0) -> dict[str, Any] | None:
    windows = Windows.of_validation(shards, bundle.context, max(round(1000 * effort), 1), HORIZON)
    if windows is None:
        log.warning("The validation split is too short to calibrate on, so the model stays uncalibrated.")
        return None
    sampled = windows.sample(Forecaster(bundle), 19)
    spread = sampled - sampled.mean(axis=1, keepdims=True)
    widths = []
    for level in BANDS:
        low, high = band(spread, level, axis=1)
        needed = np.abs(windows.moves) / np.maximum(np.where(windows.moves > 0, high, -low), 1e-300)
        widths.append(np.quantile(needed, level, axis=0, weights=windows.weights, method="inverted_cdf"))
    trust = len(sampled) / (len(sampled) + 20)
    width = np.mean(widths, axis=0).clip(0.2, 5) ** trust
    return {"centre": [1 - trust] * len(width), "width": width.tolist()}
