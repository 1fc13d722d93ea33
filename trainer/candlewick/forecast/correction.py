"""Applies a calibration: moves the centre of a set of paths and changes its width, bar by bar."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from candlewick.forecast.history import CLOSE, HIGH, LOW, OPEN, History
from candlewick.forecast.repair import repair
from candlewick_data.bars import Floats
from candlewick_data.errors import CandlewickError

# The centre is measured on the paths, so at least this many are sampled, however few are returned.
FEWEST_PATHS = 8


@dataclass(frozen=True)
class Correction:
    """Factors for each bar of the horizon. Later bars take the last ones."""

    centre: Floats  # of the mean move from the last close
    width: Floats  # of each path's distance from that mean

    @classmethod
    def read(cls, calibration: Mapping[str, Any]) -> Self:
        try:
            centre, width = np.array([calibration["centre"], calibration["width"]], np.float64)
            usable = len(width) > 0 and np.isfinite([centre, width]).all() and (width > 0).all()
        except (KeyError, TypeError, ValueError):
            usable = False
        if not usable:
            raise CandlewickError("The model's calibration is damaged. Fit it again: `candlewick calibrate`.")
        return cls(centre, width)

    def apply(self, paths: Floats, context: History, seed: int) -> None:
        """Corrects valid paths [paths, horizon, 6] in place. They stay valid."""
        moves = paths[..., CLOSE] - context.bars[-1, CLOSE]
        shift = self._corrected(moves, context.random(seed, stream=1)) - moves
        top, bottom = _body(paths)
        upper_wick, lower_wick = paths[..., HIGH] - top, bottom - paths[..., LOW]
        paths[..., CLOSE] += shift
        paths[:, 1:, OPEN] += shift[:, :-1]  # an open keeps its gap to the close before it
        top, bottom = _body(paths)
        paths[..., HIGH], paths[..., LOW] = top + upper_wick, bottom - lower_wick
        repair(paths, context.bars)

    def _corrected(self, moves: Floats, random: np.random.Generator) -> Floats:
        count, horizon = moves.shape
        centre, width = np.array([self.centre, self.width]).take(np.arange(horizon), axis=1, mode="clip")
        mean = moves.mean(axis=0)
        spread = moves - mean
        # Shrinking the mean also shrinks its sampling error. That is put back, or the paths would be too
        # evenly placed for independent draws, and scores that correct for their number would flatter them.
        error = random.choice([-1.0, 1.0], count) @ spread / np.sqrt(count * (count - 1))
        lost = np.sqrt(np.maximum(width**2 - centre**2, 0))
        return np.asarray(centre * mean + width * spread + lost * error)


def _body(paths: Floats) -> tuple[Floats, Floats]:
    return np.maximum(paths[..., OPEN], paths[..., CLOSE]), np.minimum(paths[..., OPEN], paths[..., CLOSE])
