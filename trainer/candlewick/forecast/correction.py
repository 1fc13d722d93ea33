"""Applies a calibration: moves the centre of a set of paths and changes its width, bar by bar."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from candlewick.forecast.history import CLOSE, HIGH, LOW, OPEN, History
from candlewick.forecast.repair import repair
from candlewick_data.bars import Flags, Floats
from candlewick_data.errors import CandlewickError

# The centre and the width are measured on the paths, so at least this many are sampled.
FEWEST_PATHS = 8
HALF_LIFE = 24  # bars, of recent volatility
LARGEST_RATIO = 10.0  # between a random walk's width and the model's


@dataclass(frozen=True)
class Correction:
    """Factors for each bar of the horizon. Later bars take the last ones."""

    centre: Floats  # of the mean move from the last close
    width: Floats  # of each path's distance from that mean
    blend: float = 0.0  # how far the width first goes towards a random walk's, from 0 to 1
    context: int = 1  # the length that `width` holds for
    shortfall: float = 0.0  # a shorter context widens paths by the ratio of lengths to this power

    @classmethod
    def read(cls, calibration: Mapping[str, Any]) -> Self:
        try:
            centre, width = np.array([calibration["centre"], calibration["width"]], np.float64)
            blend, context, shortfall = (
                float(calibration.get(name, getattr(cls, name))) for name in ("blend", "context", "shortfall")
            )
            usable = np.isfinite([*centre, *width, blend, context, shortfall]).all() and min(width) > 0
        except (KeyError, TypeError, ValueError):
            usable = False
        if not usable:
            raise CandlewickError("The model's calibration is damaged. Fit it again: `candlewick calibrate`.")
        return cls(centre, width, blend, int(context), shortfall)

    def apply(self, paths: Floats, context: History, seed: int) -> None:
        """Corrects valid paths [paths, horizon, 6] in place. They stay valid."""
        last = context.bars[-1, CLOSE]
        opens, highs, lows, closes = (paths[..., column] for column in (OPEN, HIGH, LOW, CLOSE))
        gaps = opens - _previous(closes, last)
        wicks = np.stack([highs - np.maximum(opens, closes), np.minimum(opens, closes) - lows])

        moves, mirrored = self.correct(closes - last, context, seed)
        upper_wicks, lower_wicks = np.where(mirrored, wicks[::-1], wicks)
        closes[:] = last + moves
        opens[:] = _previous(closes, last) + np.where(mirrored, -gaps, gaps)
        highs[:] = np.maximum(opens, closes) + upper_wicks
        lows[:] = np.minimum(opens, closes) - lower_wicks
        repair(paths, context.bars)

    def correct(self, moves: Floats, context: History, seed: int) -> tuple[Floats, Flags]:
        """Corrected moves of the close [paths, horizon], and which paths were mirrored [paths, 1]."""
        count, horizon = moves.shape
        centre, width = np.array([self.centre, self.width]).take(np.arange(horizon), axis=1, mode="clip")
        mean = moves.mean(axis=0)
        spread = moves - mean
        spread *= _random_walk_ratio(spread, context) ** self.blend
        spread *= max(self.context / len(context), 1) ** self.shortfall

        # Skew is a view on direction too, so some paths are mirrored until it shrinks as the mean does.
        # That also puts back the mean's sampling error. Without it, paths would be too evenly placed for
        # independent draws, and scores that correct for their number would flatter them.
        direction = np.clip(self.centre / self.width, 0, 1).mean()
        mirrored = context.random(seed, stream=1).random((count, 1)) < (1 - direction) / 2
        spread *= np.where(mirrored, -1, 1) * np.sqrt(1 + (1 - direction**2) / (count - 1))
        return centre * mean + width * spread, mirrored


def _random_walk_ratio(spread: Floats, context: History) -> Floats:
    """[horizon]: the width of a random walk with the context's recent volatility, over that of the paths."""
    steps = np.abs(np.diff(context.bars[:, CLOSE]))[::-1]
    recent = np.average(steps, weights=0.5 ** (np.arange(len(steps)) / HALF_LIFE))
    own = np.abs(spread).mean(axis=0) * np.sqrt(len(spread) / (len(spread) - 1))
    ratio = recent * np.sqrt(np.arange(1, len(own) + 1)) / np.where(own > 0, own, np.inf)
    return np.asarray(ratio.clip(1 / LARGEST_RATIO, LARGEST_RATIO))


def _previous(closes: Floats, last: float) -> Floats:
    return np.insert(closes[:, :-1], 0, last, axis=1)
