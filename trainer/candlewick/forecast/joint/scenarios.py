"""Shocks for series that share an origin. They are correlated, yet plain noise to each series alone."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtr

from candlewick.forecast.joint.dependence import Dependence
from candlewick.forecast.joint.panel import panel
from candlewick.windows.alignment import shared_random, slots_ahead
from candlewick.windows.history import History
from candlewick_data.bars import Floats, Integers

Shocks = NDArray[np.float32]

# Student's t is turned into a normal by a table, since its distribution function is slow.
T_VALUES = np.sinh(np.linspace(-7, 7, 2001))


class Scenarios:
    """The joint randomness of some series. Neither their order nor their names have a part in it."""

    def __init__(
        self, histories: Sequence[History], futures: Sequence[NDArray[np.datetime64]], step: int, seed: int
    ) -> None:
        """Takes each series' sound bars, and the timestamps of all the bars that are sampled after them."""
        self._random, self.order = shared_random(histories, seed)
        self._dependence = Dependence.of(panel([histories[index] for index in self.order], step))
        self._slots = [slots_ahead(histories[index], futures[index], step) for index in self.order]

    @property
    def strength(self) -> float:
        """How closely the typical series moves with or against the one that is most like it."""
        others = np.abs(self._dependence.later - np.eye(len(self.order)))
        return float(others.max(axis=1).mean())

    def uniforms(self, paths: int) -> Floats:
        """Returns one number for each path [paths, 1], which all the series share."""
        return self._random.random((paths, 1))

    def noise(self, shape: tuple[int, ...]) -> Shocks:
        """Returns independent standard normals."""
        return self._random.standard_normal(shape, np.float32)

    def shocks(
        self, paths: int, draws: int, blur: tuple[float, float] = (0, 0), spared: float = 0
    ) -> list[Shocks]:
        """Returns standard normals [paths, bars, draws] for each series, in the order that it was given.

        `blur` is the share of their variance, at the first bar and later, that will be replaced by noise.
        Correlations are raised to make up for that, but any hedge keeps the share `spared` of its variance.
        """
        dependence = self._dependence
        first = _root(dependence.first, blur[0], spared)
        later = _root(dependence.later, blur[1], spared)
        normals = np.copysign(ndtri(stdtr(dependence.freedom, -np.abs(T_VALUES))), T_VALUES)
        # Time is cut wherever any bar ends. A bar across a holiday takes in what open markets went through.
        ends = np.unique(np.concatenate([own[1:] for own in self._slots]))
        bars = np.array([_bars_at(ends, own) for own in self._slots])
        origin = max(own[0] for own in self._slots)
        series = np.arange(len(bars))
        sums = np.zeros((len(bars), bars.max() + 1, paths * draws), np.float32)
        for cut, bar in enumerate(bars.T):
            root = later if cut and ends[cut - 1] > origin else first
            gaussians = root @ self.noise((len(bars), paths * draws))
            calm = self._random.chisquare(dependence.freedom, paths * draws) / dependence.freedom
            sums[series, bar] += np.interp(gaussians / np.sqrt(calm), T_VALUES, normals)

        shocks = {}
        for index, own_sums, own_bars in zip(self.order, sums, bars, strict=True):
            cuts = np.bincount(own_bars)[1:]
            own = own_sums[1 : len(cuts) + 1]
            own /= np.sqrt(cuts)[:, None]
            shocks[index] = own.reshape(len(cuts), paths, draws).swapaxes(0, 1)
        return [shocks[index] for index in series]


def _bars_at(ends: Integers, slots: Integers) -> Integers:
    """The bar, counted from 1, that each cut of time belongs to, or 0 outside the horizon."""
    return slots.searchsorted(ends) % len(slots)


def _root(correlations: Floats, blur: float, spared: float) -> Shocks:
    """The matrix that gives independent normals these correlations, made valid and raised for the blur."""
    sizes, patterns = np.linalg.eigh(correlations)
    # One level is taken off every eigenvalue, such that those left above 0 sum to what is not blurred.
    largest = sizes[::-1]
    levels = (largest.cumsum() - (1 - blur) * len(sizes)) / np.arange(1, len(sizes) + 1)
    kept = np.maximum(sizes - levels.max(), spared * sizes).clip(min=1e-9)
    root = (patterns * np.sqrt(kept)) @ patterns.T
    return np.asarray(root / np.linalg.norm(root, axis=1, keepdims=True), np.float32)
