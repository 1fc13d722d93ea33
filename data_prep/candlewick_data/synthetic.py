"""Synthetic markets: seeded candles, aggregated from finer paths."""

from dataclasses import dataclass, field

import numpy as np

from candlewick_data.bars import Bars, Floats, Integers
from candlewick_data.errors import CandlewickError
from candlewick_data.limits import Share, check_limits
from candlewick_data.resample import aggregate
from candlewick_data.times.frequency import DAY, HOUR, WEEK, step_of

BARS_PER_SERIES = 4096
_TICKS = 16  # points of the path in a bar
_YEAR = 365 * DAY
_WAVES = 32  # that make up a Gaussian process


@dataclass
class SyntheticConfig:
    """The settings under `synthetic`: how many generated bars to add, and of what kind."""

    bars: int = 0
    frequencies: list[str] = field(default_factory=lambda: ["1min", "5min", "15min", "1h", "4h", "1d"])
    seed: int = 0
    patterns: Share = 0.3  # the share of series whose price is partly predictable

    def __post_init__(self) -> None:
        check_limits(self, "synthetic.")
        if not self.frequencies or max(map(step_of, self.frequencies)) > WEEK:
            raise CandlewickError("synthetic.frequencies needs at least one frequency, and none above 1w.")


def synthetic_market(config: SyntheticConfig, number: int, step: int, length: int = BARS_PER_SERIES) -> Bars:
    """Returns one series. Its market's character, from its hours to its volatility, is drawn with it."""
    rng = np.random.default_rng([config.seed, number])
    time, day_phase = _timetable(rng, step, length)
    usual = min(rng.uniform(0.1, 0.9) * np.sqrt(step / _YEAR), 0.06)  # the deviation of a bar's return

    regime = np.cumsum(rng.random(length) < 1 / rng.uniform(100, 1500))
    season = 1 + rng.uniform(0, 0.6) * np.cos(2 * np.pi * day_phase) * (step < DAY)
    log_volatility = (
        rng.normal(0, 0.3, regime[-1] + 1)[regime]
        + rng.uniform(0.1, 0.35) * _persistent(rng, length, memory=rng.uniform(3, 20))
        + rng.uniform(0.1, 0.4) * _persistent(rng, length, memory=rng.uniform(50, 500))
    )
    volatility = usual * season * np.exp(log_volatility - log_volatility.var())
    drift = usual * rng.normal(0, 0.02, regime[-1] + 1)[regime]
    if rng.random() < config.patterns:
        drift += np.diff(_gaussian_process(rng, length + 1)) * usual * rng.uniform(2, 12)

    returns = rng.standard_normal((length, _TICKS)) * (volatility / np.sqrt(_TICKS))[:, None]
    returns += drift[:, None] / _TICKS
    jumps = np.flatnonzero(rng.random(length) < rng.uniform(0, 0.01))
    returns[jumps, rng.integers(1, _TICKS, len(jumps))] += rng.laplace(0, 2.5 * volatility[jumps])
    after_a_pause = np.diff(time, prepend=time[0]) > step
    returns[:, 0] *= np.where(after_a_pause, rng.uniform(1, 6), rng.uniform(0, 0.5))
    path = 10 ** rng.uniform(-1, 4) * np.exp(np.cumsum(returns))

    activity = (np.sqrt(np.square(returns).sum(axis=1)) / usual) ** rng.uniform(0.7, 1.4)
    noise = 0.3 * _persistent(rng, length, memory=30) + rng.normal(0, rng.uniform(0.1, 0.5), length)
    volume = np.repeat(10 ** rng.uniform(2, 7) * activity * np.exp(noise) / _TICKS, _TICKS)
    stamps = np.repeat(time, _TICKS)
    return aggregate(Bars(stamps, np.stack([path, path, path, path, volume, volume * path])), stamps)


def _timetable(rng: np.random.Generator, step: int, length: int) -> tuple[Integers, Floats]:
    """Timestamps, and how far through its trading day each is."""
    hours = rng.choice([24, 24, 8, 6]) if step <= HOUR else 24
    per_day = max(hours * HOUR // step, 1)
    day, slot = np.divmod(np.arange(length), per_day)
    start = np.datetime64("2000-01-03") + np.timedelta64(int(rng.integers(1000)), "W")
    if step <= DAY and (hours < 24 or rng.random() < 0.5):
        days = np.busday_offset(start, day)
    else:
        days = start + day * np.timedelta64(max(step // DAY, 1), "D")
    return days.astype("M8[ns]").view(np.int64) + 9 * HOUR * (hours < 24) + slot * step, slot / per_day


def _persistent(rng: np.random.Generator, length: int, memory: float) -> Floats:
    """Noise of unit variance whose autocorrelation falls by e over `memory` bars."""
    size = 2 * length
    decay = np.exp(-np.arange(size) / memory)
    spectrum = np.fft.rfft(rng.standard_normal(size)) * np.fft.rfft(decay / np.linalg.norm(decay))
    return np.fft.irfft(spectrum, size)[:length]


def _gaussian_process(rng: np.random.Generator, length: int) -> Floats:
    """A pattern from random sums and products of kernels, in the manner of Chronos's KernelSynth.

    Each kernel is a sum of waves, so it is drawn as one: sums of kernels pool their frequencies and
    products add them. That takes no matrix factorisation, whose last bits vary with the thread count.
    """

    def frequencies() -> Floats:
        scale = np.exp(rng.uniform(np.log(16), np.log(length)))
        periodic = 2 * np.pi / scale * rng.geometric(0.6, _WAVES)
        smooth = rng.standard_normal(_WAVES) / scale
        rational_quadratic = smooth * np.sqrt(rng.exponential(1, _WAVES))
        return np.asarray([periodic, smooth, rational_quadratic][rng.integers(3)])

    waves = frequencies()
    for _ in range(rng.integers(4)):
        if rng.random() < 0.5:
            waves = waves + frequencies()
        else:
            waves = np.where(rng.random(_WAVES) < 0.5, waves, frequencies())
    at = np.arange(length)
    pattern = np.cos(np.outer(waves, at) + rng.uniform(0, 2 * np.pi, (_WAVES, 1))).sum(axis=0)
    return np.asarray(pattern * np.sqrt(2 / _WAVES) + rng.normal() * at / length)
