"""The scores of each window that a risk desk reads: variance, and the lower tail of the close."""

import numpy as np

from candlewick.windows.quantiles import paths_needed, tail_weights
from candlewick.windows.windows import Returns
from candlewick_data.bars import Floats

RISK_LEVELS = (1, 5)  # in percent: how often a value at risk should be breached
COMMON_LEVEL = 10  # breaches that are frequent enough to show how far windows depend on each other
LEAST_VARIANCE = 1e-3  # of the history's typical one. A forecast of none would have an infinite QLIKE


def fewest_paths(percent: int) -> int:
    """Returns the number of paths that reach a level."""
    return paths_needed(percent / 100)


def qlike(forecasts: Floats | Returns, true: Floats | Returns, typical: Floats) -> Floats:
    """Returns t/f - log(t/f) - 1, from each path's variance [windows, paths] and the true ones [windows].

    A stated variance counts as one path. An outcome without any move is left out, for every model alike.
    """
    count = forecasts.shape[1]
    forecast = np.maximum(forecasts.mean(axis=1, dtype=np.float64), LEAST_VARIANCE * typical)
    ratio = np.where(true > 0, true, np.nan) / forecast
    # A mean of few paths is noisy. On average that raises t/f by its squared relative error, and lowers
    # log(f) by half as much. Taking both out lets paths stand beside a model that states its variance.
    noise = forecasts.var(axis=1, ddof=1, dtype=np.float64) / count / forecast**2 if count > 1 else 0
    return np.asarray(ratio / (1 + noise) - np.log(ratio) + np.log1p(noise) / 2 - 1)


def tail_scores(ordered: Returns, closes: Returns, unit: Floats, bar: str) -> dict[str, Floats]:
    """Returns breaches and shortfalls at one bar, from sorted paths [windows, paths] and the true returns.

    `tail_loss` and `shortfall` have the same mean if the forecast is right. They are in units of `unit`.
    """
    count = ordered.shape[1]
    scores = {}
    for percent in (*RISK_LEVELS, COMMON_LEVEL):
        if count < fewest_paths(percent):
            continue
        rank = percent * (count + 1) / 100
        # Between two ranks, a close counts in part. An interpolated price would lie too far out in the tail.
        below = closes[:, None] < ordered[:, int(rank) - 1 : int(rank) + 1]
        breached = below[:, 0] + rank % 1 * (below[:, 1] & ~below[:, 0])
        scores[f"breach_{percent}_{bar}"] = breached
        if percent in RISK_LEVELS:
            scores[f"shortfall_{percent}_{bar}"] = -(ordered @ tail_weights(count, percent / 100)) / unit
            scores[f"tail_loss_{percent}_{bar}"] = -closes * breached * (100 / percent) / unit
    return scores
