"""Applies a calibration: moves the centre of a set of paths and changes its width, bar by bar."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from candlewick.forecast.baseline import baseline_moves, typical_moves
from candlewick.forecast.decoding.repair import repair
from candlewick.windows.history import CLOSE, HIGH, LOW, OPEN, History
from candlewick_data.bars import Flags, Floats
from candlewick_data.errors import CandlewickError

log = logging.getLogger(__name__)

# Releases that knew no version read `blend` as one number, so they refuse the list that is stored now.
VERSION = 2
BY_BAR = ("centre", "width", "blend", "reach", "floor")
# The centre and the width are measured on the paths, so at least this many are sampled.
FEWEST_PATHS = 8
LARGEST_RATIO = 100.0  # between the baseline's width and the model's
MIGRATED_FLOOR = 0.5  # of the baseline's width
TINY = 1e-100  # stands in for the moves of a flat history


@dataclass(frozen=True)
class Correction:
    """The factors that calibrate paths, for each bar of the horizon. Later bars take the last ones."""

    centre: Floats  # of the mean move from the last close
    width: Floats  # of each path's distance from that mean
    blend: Floats | float = 0.0  # how far the width first goes towards the baseline's, from 0 to 1
    # Validation says nothing of forecasts unlike any that it saw, as after a crash. These two bound them.
    reach: Floats | float = math.inf  # the largest mean move, in `reach_unit`
    floor: Floats | float = 0.0  # the least width of the model's paths, as a share of the baseline's
    context: int = 1  # the number of bars that the model read when `width` was fitted
    shortfall: float = 0.0  # a shorter history widens paths by the ratio of lengths to this power

    @classmethod
    def read(cls, calibration: Mapping[str, Any]) -> Self:
        """Reads `Bundle.calibration`, as this release or an earlier one wrote it."""
        try:
            if "version" not in calibration:
                calibration = _migrate_unversioned(calibration)
            if calibration["version"] > VERSION:
                raise CandlewickError(
                    "The model's calibration is from a later release. Upgrade candlewick, "
                    "or fit it again: `candlewick calibrate`."
                )
            factors = np.array([calibration[name] for name in BY_BAR], np.float64)
            centre, width, blend, reach, floor = factors
            context = float(calibration["context"])
            shortfall = float(calibration["shortfall"])
            finite = np.isfinite([*factors.flat, context, shortfall]).all()
            usable = finite and factors.min() >= 0 and min(width) > 0
        except KeyError, TypeError, ValueError:
            usable = False
        if not usable:
            raise CandlewickError("The model's calibration is damaged. Fit it again: `candlewick calibrate`.")
        return cls(centre, width, blend, reach, floor, int(context), shortfall)

    def to_dict(self) -> dict[str, Any]:
        """Returns what `read` takes."""
        factors = np.broadcast_arrays(*(getattr(self, name) for name in BY_BAR))
        return {
            "version": VERSION,
            **{name: values.round(4).tolist() for name, values in zip(BY_BAR, factors, strict=True)},
            "context": self.context,
            "shortfall": round(self.shortfall, 4),
        }

    def apply(self, paths: Floats, history: History, seed: int, coins: Floats | None = None) -> None:
        """Corrects valid paths [paths, horizon, 6] in place. They stay valid.

        The history should be longer than the model's context where it can be, as the baseline reads more.
        Uniform `coins` [paths, 1] choose the paths to mirror. Joint series share them, to stay correlated.
        """
        last = history.bars[-1, CLOSE]
        opens, highs, lows, closes = (paths[..., column] for column in (OPEN, HIGH, LOW, CLOSE))
        gaps = opens - _previous(closes, last)
        wicks = np.stack([highs - np.maximum(opens, closes), np.minimum(opens, closes) - lows])

        moves, mirrored = self.correct(closes - last, history, seed, coins)
        upper_wicks, lower_wicks = np.where(mirrored, wicks[::-1], wicks)
        closes[:] = last + moves
        opens[:] = _previous(closes, last) + np.where(mirrored, -gaps, gaps)
        highs[:] = np.maximum(opens, closes) + upper_wicks
        lows[:] = np.minimum(opens, closes) - lower_wicks
        repair(paths, history.bars)

    def correct(
        self, moves: Floats, history: History, seed: int, coins: Floats | None = None
    ) -> tuple[Floats, Flags]:
        """Returns corrected moves of the close [paths, horizon], and which paths were mirrored [paths, 1]."""
        count, horizon = moves.shape
        centre, width, blend, reach, floor = (
            np.take(getattr(self, name), np.arange(horizon), mode="clip") for name in BY_BAR
        )
        mean = moves.mean(axis=0)
        spread = moves - mean
        baseline = baseline_moves(history, horizon)
        share = share_of_baseline(spread, baseline)
        spread *= np.maximum(share, floor) ** (1 - blend) / share
        spread *= max(self.context / len(history), 1) ** self.shortfall

        # Skew is a view on direction too, so some paths are mirrored until it shrinks as the mean does.
        # That also puts back the mean's sampling error. Without it, paths would be too evenly placed for
        # independent draws, and scores that correct for their number would flatter them.
        direction = np.clip(self.centre / self.width, 0, 1).mean()
        if coins is None:
            coins = history.random(seed, stream=1).random((count, 1))
        mirrored = coins < (1 - direction) / 2
        spread *= np.where(mirrored, -1, 1) * np.sqrt(1 + (1 - direction**2) / (count - 1))
        largest = reach * reach_unit(typical_moves(history, horizon), baseline)
        return centre * mean.clip(-largest, largest) + width * spread, mirrored


def reach_unit(typical: Floats, baseline: Floats) -> Floats:
    """Returns the typical move, less in a wild market, so that a crash allows no larger bet."""
    return np.asarray(np.maximum(typical**2 / np.maximum(baseline, typical).clip(min=TINY), TINY))


def share_of_baseline(spread: Floats, baseline: Floats) -> Floats:
    """Returns the width of paths [..., paths, horizon] about their mean, over the baseline's."""
    count = spread.shape[-2]
    own = np.abs(spread).mean(axis=-2) * np.sqrt(count / (count - 1))
    share = np.divide(own, baseline, out=np.full_like(own, LARGEST_RATIO), where=baseline > 0)
    return np.asarray(share.clip(1 / LARGEST_RATIO, LARGEST_RATIO))


def _migrate_unversioned(old: Mapping[str, Any]) -> dict[str, Any]:
    """The same widths with no view on direction, which those calibrations kept without any evidence."""
    centre, width = np.array([old["centre"], old["width"]], np.float64)
    if any(centre):
        log.warning(
            "This model's calibration is from an earlier release, which did not test its view on direction. "
            "That view is left out. Fit it again with `candlewick calibrate`."
        )
    return {
        "version": VERSION,
        "centre": np.zeros_like(width),
        "width": width,
        "blend": np.full_like(width, float(old.get("blend", 0))),
        "reach": np.zeros_like(width),
        "floor": MIGRATED_FLOOR / width.clip(min=1 / LARGEST_RATIO),
        "context": old.get("context", 1),
        "shortfall": old.get("shortfall", 0),
    }


def _previous(closes: Floats, last: float) -> Floats:
    return np.insert(closes[:, :-1], 0, last, axis=1)
