"""Fits the centre and the width of a correction, each only as far as the evidence supports it."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import ndtr, stdtrit

from candlewick.forecast.calibration.evidence import Evidence
from candlewick.forecast.correction import Correction, reach_unit, share_of_baseline
from candlewick.windows.quantiles import BANDS, band
from candlewick.windows.scores import crps
from candlewick_data.bars import Floats

# With this many, the outcomes count as much as the baseline. They then fix a width to about 10%,
# which is also about how far off the baseline tends to be.
PRIOR_OUTCOMES = 100
CHANCE = 0.0025  # of a view passing at one bar by luck. It is small because every bar is tried
RARE = 0.02  # this share of forecasts is too unusual for validation to speak for
OWN_SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)  # of the width that is the model's, given ample evidence
WIDEST = 100.0
RIDGE = 0.01  # keeps a slope near 0 where the lengths of contexts hardly vary


@dataclass(frozen=True)
class Direction:
    """What validation shows of the model's view on direction, at each bar of the horizon."""

    reach: Floats  # as in `Correction`
    slope: Floats  # the share of the forecast move that came true
    chance: Floats  # the slope that luck alone could give, or infinity if the period is too short to tell

    @classmethod
    def of(cls, evidence: Evidence) -> Self:
        """Regresses the outcomes on the mean forecasts."""
        unit = reach_unit(evidence.typical_moves, evidence.baseline_moves)
        views = evidence.sampled.mean(axis=1) / unit
        reach = _smooth(np.quantile(np.abs(views), 1 - RARE, axis=0))
        views = views.clip(-reach, reach) * unit / evidence.baseline_moves
        outcomes = evidence.moves / evidence.baseline_moves
        largest = np.quantile(np.abs(outcomes), 1 - RARE, axis=0)
        gains = views * outcomes.clip(-largest, largest)
        size = np.maximum((evidence.weights * views**2).sum(axis=0), 1e-12)
        slope = (evidence.weights * gains).sum(axis=0) / size
        residuals = gains - slope * views**2

        samples = [evidence.sample(bar) for bar in range(evidence.horizon)]
        chance = np.full(evidence.horizon, np.inf)
        if bars := [bar for bar, sample in enumerate(samples) if not sample.too_short]:
            errors = np.array([samples[bar].error(residuals[:, bar]) for bar in bars]) / size[bars]
            errors_needed = stdtrit([samples[bar].freedom for bar in bars], 1 - CHANCE)
            chance[bars] = errors_needed * np.exp(_smooth(np.log(errors + 1e-12)))
        return cls(reach, _smooth(slope), chance)

    @property
    def centre(self) -> Floats:
        """The share of the view to keep: none within chance, and nearly the slope far beyond it."""
        slope = np.maximum(self.slope, 1e-12)
        return np.asarray((slope - self.chance**2 / slope).clip(0, 1))


def fit(evidence: Evidence) -> Correction:
    """Returns the correction with the best CRPS among those whose bands cover their levels."""
    trust = _smooth(evidence.outcomes / (evidence.outcomes + PRIOR_OUTCOMES))
    direction = Direction.of(evidence)
    mean = evidence.sampled.mean(axis=1)
    largest = direction.reach * reach_unit(evidence.typical_moves, evidence.baseline_moves)
    expected = direction.centre * mean.clip(-largest, largest)
    errors = evidence.moves - expected
    shares = share_of_baseline(evidence.sampled - mean[:, None], evidence.baseline_moves)
    floor = np.exp(_smooth(np.log(np.quantile(shares, RARE, axis=0))))
    longest = int(evidence.lengths.max())

    candidates = []
    for own_share in OWN_SHARES:
        blend = 1 - trust * own_share
        unscaled = Correction(direction.centre, np.ones_like(trust), blend, direction.reach, floor)
        pairs = zip(evidence.sampled, evidence.histories, strict=True)
        spread = np.stack([unscaled.correct(*pair, seed=0)[0] for pair in pairs]) - expected[:, None]
        shortfall = _shortfall(spread, errors, evidence) * float(trust.min())
        spread *= (longest / evidence.lengths[:, None, None]) ** shortfall
        width = _covering_width(spread, errors, evidence, trust)
        losses = crps(np.sort((width * spread).swapaxes(1, 2)), errors) / evidence.typical_moves
        correction = replace(unscaled, width=width, context=longest, shortfall=shortfall)
        candidates.append(((evidence.weights * losses).sum(), correction))
    return min(candidates, key=lambda candidate: candidate[0])[1]


def _shortfall(spread: Floats, errors: Floats, evidence: Evidence) -> float:
    """The power of the context's length by which errors outgrow the paths' width as contexts shorten."""
    sizes = np.stack([np.abs(errors), np.abs(spread).mean(axis=1)]) / evidence.typical_moves
    error, width = np.log(sizes.mean(axis=-1) + 0.01)
    brevity = pd.Series(-np.log(evidence.lengths))
    brevity -= brevity.groupby(evidence.groups).transform("mean")  # some markets have only short histories
    weights = evidence.weights[:, -1]
    slope = weights @ (brevity * (error - width)) / (weights @ brevity**2 + RIDGE)
    return float(np.clip(slope, -0.5, 0.5))


def _covering_width(spread: Floats, errors: Floats, evidence: Evidence, trust: Floats) -> Floats:
    """The factor with which the bands cover their levels on average.

    Real outcomes count as far as they are trusted, and those that the baseline expects fill the rest.
    """
    low, high = np.stack([band(spread, level, axis=1) for level in BANDS], axis=1)
    deviation = evidence.baseline_moves * math.sqrt(math.pi / 2)  # of a normal with that mean size
    log_width = np.zeros(evidence.horizon)
    step = math.log(WIDEST)
    for _ in range(12):  # a bisection, to 0.1%
        width = np.exp(log_width)
        real = (width * low <= errors) & (errors <= width * high)
        expected = ndtr(width * high / deviation) - ndtr(width * low / deviation)
        coverage = (evidence.weights * (trust * real + (1 - trust) * expected).mean(axis=0)).sum(axis=0)
        step /= 2
        log_width += np.where(coverage < np.mean(BANDS), step, -step)
    return np.asarray(np.exp(_smooth(log_width)))


def _smooth(values: Floats) -> Floats:
    """A parabola in the logarithm of the horizon. Jagged factors would add jumps to the paths."""
    logs = np.log(np.arange(1, len(values) + 1))
    curve = np.polyval(np.polyfit(logs, values, min(2, len(values) - 1), w=np.exp(-logs / 2)), logs)
    return np.asarray(curve.clip(values.min(), values.max()))
