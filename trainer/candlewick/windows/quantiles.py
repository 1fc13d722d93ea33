"""Quantiles of sampled paths, by the method with which a band's coverage does not depend on their number."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from candlewick_data.bars import Floats

BANDS = (0.5, 0.8, 0.9)
DECILES = np.arange(1, 10) / 10


def quantiles(samples: Floats, levels: ArrayLike, axis: int) -> Floats:
    """Returns the quantiles [levels, ...] along an axis."""
    return np.quantile(samples, np.asarray(levels, np.float64), axis=axis, method="weibull")


def band(samples: Floats, level: float, axis: int) -> Floats:
    """Returns the lower and upper edges [2, ...] of the central band."""
    return quantiles(samples, [(1 - level) / 2, (1 + level) / 2], axis)


def paths_needed(tail: float) -> int:
    """Returns the number of paths whose lowest is that quantile. Fewer say nothing of so thin a tail."""
    return math.ceil(round(1 / tail, 6)) - 1


def tail_weights(paths: int, tail: float) -> Floats:
    """Returns the weights of sorted paths in the mean of those up to that quantile."""
    rank = tail * (paths + 1)
    return np.asarray((rank - np.arange(paths)).clip(0, 1) / rank)


def quantiles_of_sorted(ordered: NDArray[np.float32], levels: Floats = DECILES) -> NDArray[np.float32]:
    """Returns the same quantiles [..., levels] of samples that are sorted along the last axis, far sooner."""
    count = ordered.shape[-1]
    places = (levels * (count + 1) - 1).clip(0, count - 1)
    low = ordered[..., np.floor(places).astype(int)]
    high = ordered[..., np.ceil(places).astype(int)]
    return np.asarray(low + (high - low) * (places % 1).astype(np.float32))
