"""The scores of each window. Every figure that is reported of a forecast is a weighted mean of one."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import scoringrules
from scipy.stats import rankdata

from candlewick.windows.history import CLOSE, HIGH, LOW, VOLUME
from candlewick.windows.prediction import Prediction
from candlewick.windows.quantiles import DECILES, quantiles_of_sorted
from candlewick.windows.risk import qlike, tail_scores
from candlewick.windows.windows import Returns, Truth
from candlewick_data.bars import Floats

FEWEST_PATHS_TO_HALVE = 18  # nine paths reach the outer deciles
FEWEST_ASSETS = 5  # in a cross-section
LOSSES = ("crps", "pinball", "median_mae")  # in units of a typical move
ENDS = {"first": 0, "last": -1}  # the bars of a horizon that have scores of their own
AT_THE_ENDS = ("crps", "pinball", "coverage_50", "coverage_80", "coverage_90")


@dataclass
class Scores:
    """One model's scores. NaN marks what is undefined, and the bars past a window's horizon."""

    by_bar: dict[str, Floats]  # [windows, horizon]
    by_window: pd.DataFrame
    paths: float = math.inf  # the fewest of any window. Stated deciles count as infinitely many

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        """Joins the scores of batches, whose horizons may differ."""

        def padded(name: str) -> Floats:
            return pd.concat([pd.DataFrame(part.by_bar[name]) for part in parts]).to_numpy()

        by_window = pd.concat([part.by_window for part in parts], ignore_index=True)
        by_bar = {name: padded(name) for name in parts[0].by_bar}
        return cls(by_bar, by_window, min(part.paths for part in parts))


def score(prediction: Prediction, truth: Truth) -> Scores:
    """Returns the scores that a batch of forecasts allows, and what `pooled` needs for the rest."""
    candles = truth.returns
    by_bar: dict[str, Floats] = {}
    # As precise as the forecasts, so that a path which equals the truth ties with it.
    closes = candles[..., CLOSE].astype(np.float32)
    columns: dict[str, Floats | Returns] = {}
    if (mean := prediction.mean) is not None:
        by_bar, deciles, chance_up = _distribution_scores(prediction, closes)
        typical = np.outer(truth.typical_returns, np.sqrt(np.arange(1, closes.shape[1] + 1)))
        by_bar |= {name: by_bar[name] / typical for name in LOSSES if name in by_bar}
        columns |= {name: pd.DataFrame(values).mean(axis=1).to_numpy() for name, values in by_bar.items()}
        for end, bar in ENDS.items():
            columns |= {f"{name}_{end}": by_bar[name][:, bar] for name in AT_THE_ENDS if name in by_bar}
            if prediction.paths is not None:
                ordered = np.sort(prediction.paths[:, bar])
                columns |= tail_scores(ordered, closes[:, bar], typical[:, bar], end)
        columns |= _whole_bar_scores(prediction, truth, typical[:, -1])
        if "coverage_80" in by_bar:
            below = (np.sign(deciles - closes[..., None]).mean(axis=1) + 1) / 2
            columns |= {f"below_{level:g}": share for level, share in zip(DECILES, below.T, strict=True)}
        prices = mean[..., None] if prediction.candles is None else prediction.candles
        columns |= {
            "chance_up": chance_up[:, -1],
            "forecast_return": mean[:, -1],
            "true_return": candles[:, -1, CLOSE],
            "price_series_ic": correlation(prices, candles).mean(axis=1),
            "price_series_rank_ic": rank_correlation(prices, candles).mean(axis=1),
        }
    if closes.shape[1] > 1:
        columns |= _volatility_scores(prediction, closes, truth.typical_returns)
    paths = math.inf if prediction.paths is None else prediction.paths.shape[-1]
    return Scores(by_bar, pd.DataFrame(columns, index=range(len(closes)), dtype=float), paths)


def pooled(by_window: pd.DataFrame, windows: pd.DataFrame) -> pd.DataFrame:
    """Adds each window's term of the scores that are taken over a whole group, or over an origin."""
    scores = by_window.copy()
    group = windows["group"].factorize()[0]
    if "forecast_return" in scores:
        returns = scores[["forecast_return", "true_return"]]
        origin = windows.groupby(["group", "origin"]).ngroup().to_numpy()
        sizes = np.bincount(origin)[origin]
        scores["return_ic"] = _correlation_terms(returns, group)
        scores["return_rank_ic"] = _correlation_terms(returns.groupby(group).rank(), group)
        across = _correlation_terms(returns.groupby(origin).rank(), origin)
        scores["cross_sectional_rank_ic"] = np.where(sizes >= FEWEST_ASSETS, across, np.nan)
    if "forecast_variance" in scores:
        error = scores["forecast_variance"] - scores["true_variance"]
        spread = scores["true_variance"].groupby(group).transform("var", ddof=0)
        scores["volatility_mae"] = error.abs()
        scores["volatility_r2"] = 1 - error**2 / spread.where(spread > 0)
    return scores


def log_volatility_error(by_path: Returns, outcomes: Returns) -> Floats:
    """Returns the error of the median path, from realised variances [windows, paths] and [windows]."""
    variances = np.stack([np.median(by_path, axis=-1), outcomes])
    forecast, true = np.log(np.where(variances > 0, variances, np.nan)) / 2
    return np.asarray(np.abs(forecast - true))


def correlation(a: Floats | Returns, b: Floats | Returns) -> Floats:
    """Returns the correlation along axis 1. A side that does not vary tells nothing, and scores 0."""
    a, b = (side.astype(np.float64) - side[:, :1] for side in (a, b))
    a, b = a - a.mean(axis=1, keepdims=True), b - b.mean(axis=1, keepdims=True)
    norms = np.sqrt(np.square(a).sum(axis=1) * np.square(b).sum(axis=1))
    return np.asarray((a * b).sum(axis=1) / np.where(norms > 0, norms, np.inf))


def rank_correlation(a: Floats | Returns, b: Floats | Returns) -> Floats:
    """Returns Spearman's correlation along axis 1."""
    return correlation(rankdata(a, axis=1), rankdata(b, axis=1))


def crps(ordered: Floats | Returns, outcomes: Floats | Returns) -> Floats:
    """Returns the fair CRPS of sorted paths [..., paths]. That of a single path is its absolute error."""
    if ordered.shape[-1] == 1:
        return np.asarray(np.abs(ordered[..., 0] - outcomes))
    # How far the highest path overshoots cancels out, but a wild one would leave a huge rounding error.
    ceiling = np.maximum(ordered[..., -2], outcomes)
    ordered = np.minimum(ordered, ceiling[..., None].astype(ordered.dtype))
    # The pwm form is the fair estimator in linear time.
    return np.asarray(scoringrules.crps_ensemble(outcomes, ordered, estimator="pwm", sorted_ensemble=True))


def _distribution_scores(
    prediction: Prediction, closes: Returns
) -> tuple[dict[str, Floats], Returns, Floats]:
    """Scores [windows, horizon], the deciles, and the chance of being above the last close."""
    scores: dict[str, Floats] = {}
    if (paths := prediction.paths) is None:
        assert prediction.deciles is not None
        count = np.inf
        deciles = prediction.deciles
        chance = _chance_up(deciles)
        scores |= _decile_losses(deciles, closes)
    else:
        count = paths.shape[-1]
        ordered = np.sort(paths)
        deciles = quantiles_of_sorted(ordered)
        chance = (np.sign(paths).mean(axis=-1, dtype=np.float64) + 1) / 2
        scores["crps"] = crps(ordered, closes)
        scores |= _decile_losses(deciles, closes)
        for level in (0.5, 0.9) if count > 1 else ():
            edges = quantiles_of_sorted(ordered, np.array([1 - level, 1 + level]) / 2)
            scores[f"coverage_{100 * level:.0f}"] = _covered(edges, closes)
        if count >= FEWEST_PATHS_TO_HALVE:
            # Deciles of N paths lose about 1/N to noise, and those of half the paths twice that. Taking it
            # out lets sampled paths stand beside a model that states its deciles.
            halves = [quantiles_of_sorted(np.sort(half)) for half in np.array_split(paths, 2, -1)]
            a, b = (_decile_losses(half, closes) for half in halves)
            scores |= {name: 2 * scores[name] - (a[name] + b[name]) / 2 for name in a}

    up = (closes > 0).astype(float)
    moved = np.where(closes == 0, np.nan, 1)
    scores["brier"] = scoringrules.brier_score(up, chance) * moved
    scores["direction"] = (1 + np.sign(chance - 0.5) * np.sign(closes)) / 2 * moved
    if count > 1:
        scores["brier"] -= chance * (1 - chance) / (count - 1)
        scores["coverage_80"] = _covered(deciles, closes)
    return scores, deciles, chance


def _covered(quantiles: Returns, closes: Returns) -> Floats:
    return np.asarray((quantiles[..., 0] <= closes) & (closes <= quantiles[..., -1]), float)


def _decile_losses(deciles: Returns, closes: Returns) -> dict[str, Floats]:
    """Pinball losses are doubled, to be on the scale of CRPS. That of the median is then its error."""
    losses = scoringrules.quantile_score(closes[..., None], deciles, DECILES.astype(np.float32))
    return {"pinball": 2 * losses.mean(axis=-1), "median_mae": 2 * losses[..., len(DECILES) // 2]}


def _chance_up(deciles: Returns) -> Floats:
    """Interpolated between deciles. Beyond the outer ones, half of the tail is counted."""
    low, high = deciles[..., :-1], deciles[..., 1:]
    above = np.divide(high, high - low, out=(np.sign(high) + 1) / 2, where=high > low).clip(0, 1)
    tails = np.sign(deciles[..., [0, -1]]).sum(axis=-1) / 4 + 1
    return np.asarray((above.sum(axis=-1) + tails) / 10, np.float64)


def _whole_bar_scores(prediction: Prediction, truth: Truth, unit: Floats) -> dict[str, Floats]:
    """The CRPS of the horizon's high and low, and that of each bar's volume."""
    scores = {}
    if prediction.highs is not None and prediction.lows is not None:
        prices = truth.returns
        scores["high_crps"] = crps(np.sort(prediction.highs), prices[..., HIGH].max(axis=1)) / unit
        scores["low_crps"] = crps(np.sort(prediction.lows), prices[..., LOW].min(axis=1)) / unit
    if prediction.volumes is not None and truth.typical_volumes is not None:
        # In logs, or the few bars with a hundred times the usual volume would decide the mean.
        true = np.log1p(truth.bars[..., VOLUME] / truth.typical_volumes[:, None])
        scores["volume_crps"] = crps(np.log1p(np.sort(prediction.volumes).clip(min=0)), true).mean(axis=1)
    return scores


def _volatility_scores(
    prediction: Prediction, closes: Returns, typical_returns: Floats
) -> dict[str, Floats | Returns]:
    true = realised_variance(closes)
    typical = typical_returns**2 * (closes.shape[1] - 1)
    if prediction.variances is not None:
        stated = prediction.variances[:, 1:].sum(axis=1)
        loss = qlike(stated[:, None], true, typical)
        return {"forecast_variance": stated, "true_variance": true, "qlike": loss}
    if prediction.paths is None or not prediction.paths.any():  # the last price says nothing of volatility
        return {}
    by_path = realised_variance(prediction.paths)
    return {
        "forecast_variance": by_path.mean(axis=-1),
        "true_variance": true,
        "qlike": qlike(by_path, true, typical),
        "log_volatility_mae": log_volatility_error(by_path, true),
    }


def realised_variance(returns: Floats | Returns) -> Returns:
    """Returns the summed squared log returns between the closes along axis 1: the paper's volatility."""
    steps = np.diff(np.log1p(returns.clip(min=-0.999)), axis=1)
    return np.asarray(np.square(steps, out=steps).sum(axis=1))


def _correlation_terms(pairs: pd.DataFrame, keys: np.ndarray) -> Floats:
    """Products of z-scores. Their mean over the rows of a key is the correlation of the two columns."""
    by_key = pairs.groupby(keys)
    deviation = by_key.transform("std", ddof=0)
    z_scores = (pairs - by_key.transform("mean")) / deviation.where(deviation > 0, np.inf)
    return np.asarray(z_scores.to_numpy().prod(axis=1))
