"""The scores of series that share an origin, with path k of each taken as one scenario."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
import pandas as pd
import scoringrules

from candlewick.windows.history import CLOSE
from candlewick.windows.quantiles import quantiles_of_sorted
from candlewick.windows.risk import RISK_LEVELS, fewest_paths, tail_scores
from candlewick.windows.scores import ENDS
from candlewick.windows.windows import Returns, Truth
from candlewick_data.bars import Floats, Integers

EQUAL_WEIGHT = "equal-weight"
LONG_SHORT = "long-short"
PAIRS = "pairs"
BASKETS = (EQUAL_WEIGHT, LONG_SHORT)
RANDOM_BASKETS = 8  # at each origin
MOST_PAIRED = 32  # series, as their pairs grow with the square
VARIOGRAMS = tuple(f"variogram_{end}" for end in ENDS)
TAIL_LOSSES = tuple(f"pinball_{percent}_{end}" for percent, end in product(RISK_LEVELS, ENDS))


def joint_scores(paths: Returns, truth: Truth, windows: pd.DataFrame, seed: int) -> list[pd.DataFrame]:
    """Returns tables of scores of paths [windows, horizon, paths], at the origins that series share.

    Rows are by `subject`, by whether paths were `shuffled` to make the series independent, and by the label
    of the origin's first `window`.
    """
    bars = np.array(list(ENDS.values()))
    ends = paths[:, bars]
    closes = truth.returns[:, bars, CLOSE].astype(np.float32)
    units = np.outer(truth.typical_returns, np.sqrt(bars % paths.shape[1] + 1))
    origins = windows["origin"].to_numpy()
    tables = []
    for places in _shared_origins(windows) if paths.shape[-1] > 1 else ():
        # Every model gets the same baskets.
        randoms = [np.random.default_rng([seed, int(origin) % 2**64]) for origin in origins[places[:, 0]]]
        baskets = _baskets(places.shape[1], randoms)
        given = ends[places]
        orders = np.stack([random.random(given[0, :, :1].shape) for random in randoms]).argsort()
        apart = np.take_along_axis(given, orders, axis=-1)
        for shuffled, own in ((False, given), (True, apart)):
            outcome = own, closes[places], units[places]
            found = {name: _basket_scores(weights, *outcome) for name, weights in baskets.items()}
            found[PAIRS] = _variograms(*outcome)
            labels = {"shuffled": shuffled, "window": windows.index[places[:, 0]]}
            tables += [pd.DataFrame({"subject": name, **labels, **scores}) for name, scores in found.items()]
    return tables


def _shared_origins(windows: pd.DataFrame) -> Iterator[Integers]:
    """The places [origins, series] of the windows, for each number of series above 1."""
    members = list(windows.groupby(["group", "origin"]).indices.values())
    for size in sorted(set(map(len, members)) - {1}):
        yield np.stack([places for places in members if len(places) == size])


def _baskets(series: int, randoms: Sequence[np.random.Generator]) -> dict[str, Floats]:
    """Weights [origins, baskets, series] whose sizes sum to 1. A random basket is as much long as short."""
    drawn = np.stack([random.standard_normal((RANDOM_BASKETS, series)) for random in randoms])
    drawn -= drawn.mean(axis=-1, keepdims=True)
    return {
        EQUAL_WEIGHT: np.full((len(randoms), 1, series), 1 / series),
        LONG_SHORT: drawn / np.abs(drawn).sum(axis=-1, keepdims=True),
    }


def _basket_scores(weights: Floats, paths: Returns, closes: Returns, units: Floats) -> dict[str, Floats]:
    """Means over each origin's baskets, in units of their holdings' typical move."""
    count = paths.shape[-1]
    scores: dict[str, Floats] = {}
    for bar, end in enumerate(ENDS):
        ordered = np.sort((weights @ paths[:, :, bar]).astype(np.float32)).reshape(-1, count)
        true = (weights @ closes[:, :, bar, None]).astype(np.float32).ravel()
        unit = (np.abs(weights) @ units[:, :, bar, None]).ravel()
        scores |= tail_scores(ordered, true, unit, end)
        for percent in RISK_LEVELS:
            if count >= fewest_paths(percent):
                quantile = quantiles_of_sorted(ordered, np.array([percent / 100]))[:, 0]
                loss = scoringrules.quantile_score(true, quantile, percent / 100)
                scores[f"pinball_{percent}_{end}"] = 2 * loss / unit
    return {name: values.reshape(len(weights), -1).mean(axis=1) for name, values in scores.items()}


def _variograms(paths: Returns, closes: Returns, units: Floats) -> dict[str, Floats]:
    """Scheuerer and Hamill's score of order 0.5, as a mean over the pairs."""
    series = min(paths.shape[1], MOST_PAIRED)
    scenarios = np.moveaxis(paths / units[..., None], 1, -1)[..., :series].astype(np.float32)
    outcomes = np.moveaxis(closes / units, 1, -1)[..., :series]
    sums = scoringrules.vs_ensemble(outcomes, scenarios, p=0.5)
    return dict(zip(VARIOGRAMS, sums.T / (series * (series - 1)), strict=True))
