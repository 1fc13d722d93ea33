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
    shocks = rng.standard_normal((length, _TICKS)) / np.sqrt(_TICKS)
    jumps = _jumps(rng, length)
    level = _volatility(rng, shocks.sum(axis=1), jumps)
    season = _season(rng, time, day_phase, step)

    noisy_season = season * rng.lognormal(0, rng.uniform(0.1, 0.3), length)
    returns = shocks * noisy_season[:, None]
    returns[np.arange(length), rng.integers(1, _TICKS, length)] += jumps * season
    after_a_pause = np.diff(time, prepend=time[0]) > step
    gaps = np.where(after_a_pause, rng.uniform(0.2, 2.5 if step < DAY else 0.6), rng.uniform(0, 0.06))
    returns[:, 0] = gaps * rng.standard_t(4, length)
    returns *= usual * level[:, None]
    if rng.random() < config.patterns:
        drift = np.diff(_gaussian_process(rng, length + 1)) * usual * rng.uniform(2, 12)
        returns += drift[:, None] / _TICKS
    roughness = np.repeat(usual * level * noisy_season / np.sqrt(_TICKS), _TICKS)
    prices = 10 ** rng.uniform(-1, 4) * np.exp(_as_quoted(rng, _ticks(rng, returns, roughness), usual, step))

    # Volume follows the volatility behind a bar, and the bar's own moves too.
    realised = np.sqrt(np.square(returns).sum(axis=1)) / usual
    activity = np.sqrt(realised * level * season) ** rng.uniform(0.9, 1.8)
    noise = rng.uniform(0.1, 0.3) * _persistent(rng, length, memory=30) + rng.normal(
        0, rng.uniform(0.1, 0.5), length
    )
    volume = np.repeat(10 ** rng.uniform(2, 7) * activity * np.exp(noise) / _TICKS, _TICKS)
    stamps = np.repeat(time, _TICKS)
    return aggregate(Bars(stamps, np.stack([*prices, volume, volume * prices[-1]])), stamps)


def _jumps(rng: np.random.Generator, length: int) -> Floats:
    """Rare moves of some bars, in deviations of a usual one."""
    sizes = rng.standard_t(4, length).clip(-8, 8) * rng.uniform(1.5, 3)
    return np.asarray(sizes * (rng.random(length) < rng.uniform(0, 0.01)))


def _volatility(rng: np.random.Generator, shocks: Floats, jumps: Floats) -> Floats:
    """A level around 1. It wanders on several time scales, rises after jumps, and may rise after falls."""
    length = len(shocks)
    memories = rng.uniform(2, 8), rng.uniform(15, 60), rng.uniform(100, 500), rng.uniform(800, 3000)
    log_level = sum(rng.uniform(0.1, 0.27) * _persistent(rng, length, memory) for memory in memories)
    ages = np.arange(length)
    leverage = max(rng.uniform(-0.05, 0.05), 0)
    log_level -= leverage * _echo(shocks, np.exp(-ages / rng.uniform(5, 25)))
    aftershocks = _echo(jumps**2, rng.uniform(0.02, 0.15) * (1.0 + ages) ** -rng.uniform(0.6, 1.1))
    return np.asarray(np.exp(log_level - np.mean(log_level)) * np.sqrt(1 + aftershocks))


def _season(rng: np.random.Generator, time: Integers, day_phase: Floats, step: int) -> Floats:
    """Busy and quiet hours, times of day with news on some days, and quiet weekends."""
    is_weekend = ~np.is_busday(time.view("M8[ns]").astype("M8[D]"))
    season = np.where(is_weekend, rng.uniform(0.6, 0.95), 1.0)
    if step >= DAY:
        return season
    log_season = rng.uniform(0.1, 0.5) * np.cos(2 * np.pi * day_phase)
    for waves in (2, 3, 5):
        log_season += rng.uniform(0, 0.3) / waves * np.cos(2 * np.pi * (waves * day_phase + rng.random()))
    has_news = np.isin(day_phase, rng.choice(day_phase, 2)) & (rng.random(len(time)) < 0.4)
    return np.asarray(season * np.exp(log_season + has_news * rng.exponential(0.4, len(time))))


def _ticks(rng: np.random.Generator, returns: Floats, roughness: Floats) -> Floats:
    """The log open, high, low and close [4, ticks]. A bar's first tick is its gap, without trades."""
    closes = returns.cumsum()
    trades = np.arange(len(closes)) % _TICKS > 0
    steps = returns.ravel() * trades
    # The extremes of a Brownian bridge. Without them, wicks would be far shorter than real ones.
    variances = (roughness * trades * rng.uniform(0.6, 1.5)) ** 2
    above, below = np.sqrt(steps**2 + 2 * variances * rng.exponential(1, (2, len(steps)))) / 2
    middles = closes - steps / 2
    return np.stack([closes - steps, middles + above, middles - below, closes])


def _as_quoted(rng: np.random.Generator, prices: Floats, usual: float, step: int) -> Floats:
    """The log prices [4, ticks] as printed. Fast ones may bounce between ticks, or lag as an index's do."""
    kind = rng.random() if step < HOUR else 1
    if kind < 0.4:
        tick = usual * np.exp(rng.uniform(np.log(0.05), np.log(1.2)))
        return np.asarray(tick * np.round(prices / tick + rng.uniform(-0.5, 0.5, prices.shape[1])))
    if kind < 0.5:
        delays = np.exp(-np.arange(4 * _TICKS) / rng.uniform(1, _TICKS / 2))
        return np.tile(np.convolve(prices[-1], delays / delays.sum())[: prices.shape[1]], (4, 1))
    return prices


def _echo(events: Floats, response: Floats) -> Floats:
    """The summed responses of each bar to the events of the bars before it."""
    size = 2 * len(events)
    echoes = np.fft.irfft(np.fft.rfft(events, size) * np.fft.rfft(response, size), size)
    return np.append(0, echoes[: len(events) - 1])


def _timetable(rng: np.random.Generator, step: int, length: int) -> tuple[Integers, Floats]:
    """Timestamps, and how far through its trading day each is."""
    hours = rng.choice([24, 24, 23, 8, 6]) if step <= HOUR else 24
    per_day = max(hours * HOUR // step, 1)
    day, slot = np.divmod(np.arange(length), per_day)
    start = np.datetime64("2000-01-03") + np.timedelta64(int(rng.integers(1000)), "W")
    if step <= DAY and (hours < 24 or rng.random() < 0.5):
        days = np.busday_offset(start, day)
    else:
        days = start + day * np.timedelta64(max(step // DAY, 1), "D")
    return days.astype("M8[ns]").view(np.int64) + 9 * HOUR * (hours < 12) + slot * step, slot / per_day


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
