"""Forecasts driftless random walks, where the right answer is known, to expose a model's bad habits."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.stats import norm, spearmanr

from candlewick.forecast.decoding.sampler import context_length
from candlewick.forecast.forecaster import Forecaster
from candlewick.model.bundle import Bundle
from candlewick.windows.draw import HORIZON
from candlewick.windows.history import CLOSE, HIGH, LOW, OPEN, PRICES, TRADING, History
from candlewick.windows.quantiles import band, quantiles
from candlewick_data.bars import Bars, Floats
from candlewick_data.errors import CandlewickError
from candlewick_data.resample import aggregate
from candlewick_data.times.frequency import HOUR

PATHS = 32
SHORTEST_CONTEXT = 48
LONGEST_CONTEXT = 488
MOST_WALKS = 300
FEWEST_WALKS = 64
PARAMETER_WALKS = 2.5e8  # a larger model gets fewer walks
VOLATILITY = 0.01  # of a bar
TICKS = 8  # the points of the walk in a bar
CRASH = -0.2
TAIL = 0.05  # the quantile that must fall further after a crash


@dataclass(frozen=True)
class Check:
    """A measure of forecasts, the limits that it should be within, and what it means if it is not."""

    name: str
    low: float
    high: float
    symptom: str


PULL = Check("pull", -0.4, 0.4, "forecasts return to the context's mean, or run from it")
DRIFT = Check("drift", -0.3, 0.3, "forecasts lean one way")
COVERAGE = Check("coverage of the 80% band", 0.6, 0.95, "bands are far too narrow or too wide")
JUMP = Check("first-bar jump", 0.0, 0.5, "forecasts start away from the last close")
INVALID = Check("invalid bars", 0.0, 0.4, "many bars are impossible before their repair")
SHOCK = Check("less risk after a shock", 0.0, 0.25, "the risk of a fall does not grow after a crash")


@dataclass
class Finding:
    """The result of one check at one context length."""

    check: Check
    context: int
    value: float
    margin: float  # half of the 95% interval
    verdict: str = field(init=False)  # a failure is beyond the limits by more than chance explains

    def __post_init__(self) -> None:
        beyond = max(self.check.low - self.value, self.value - self.check.high)
        self.verdict = "pass" if beyond <= 0 else "borderline" if beyond <= self.margin else "fail"


@dataclass(frozen=True)
class Audit:
    """The results of `audit`."""

    walks: int  # at each context length
    findings: list[Finding]

    @property
    def failed(self) -> list[Check]:
        """The checks that failed at any context length."""
        return list(dict.fromkeys(finding.check for finding in self.findings if finding.verdict == "fail"))

    @property
    def verdict(self) -> str:
        """The result in words."""
        if not self.failed:
            return "The model passes. That rules out these faults, and does not show that it forecasts well."
        symptoms = "; ".join(check.symptom for check in self.failed)
        cures = ["Fine-tuning with `--config repair` may cure it."] if self.failed != [SHOCK] else []
        if SHOCK in self.failed:
            cures.append("`candlewick calibrate` makes bands widen after a shock.")
        return " ".join([f"The model fails: {symptoms}.", *cures])


def audit(
    model: str | Path | Bundle,
    tokenizer: str | Path | None = None,
    *,
    walks: int | None = None,
    seed: int = 0,
    device: str | None = None,
) -> Audit:
    """Runs every check at three context lengths. Only that of a shock applies the calibration."""
    if seed < 0 or (walks is not None and not 16 <= walks <= 10_000):
        raise CandlewickError("The audit takes from 16 to 10,000 walks, and a seed of 0 or more.")
    bundle = model if isinstance(model, Bundle) else Bundle.load(model, tokenizer)
    parameters = sum(weight.numel() for weight in bundle.predictor.parameters())
    walks = walks or int(np.clip(PARAMETER_WALKS / parameters, FEWEST_WALKS, MOST_WALKS))
    longest = min(context_length(bundle.context, HORIZON), LONGEST_CONTEXT)
    lengths = np.unique(np.geomspace(min(SHORTEST_CONTEXT, longest), longest, 3).round().astype(int))

    forecaster = Forecaster(bundle, device)
    random = np.random.default_rng(seed)
    findings = list[Finding]()
    for length in lengths.tolist():
        contexts = [random_walk(length, random) for _ in range(walks)]
        last_bars = np.array([context.timestamps[-1:] for context in contexts])
        futures = last_bars + np.arange(1, HORIZON + 1) * np.timedelta64(1, "h")
        paths = forecaster.sample(contexts, futures, PATHS, seed, calibrated=False)
        few = walks // 4
        raw = forecaster.sample(contexts[:few], futures[:few], 4, seed, raw=True)
        findings += examine(np.array([context.bars[:, CLOSE] for context in contexts]), paths, raw)
        findings.append(_shock(forecaster, contexts[:few], futures[:few], paths[:few], seed))
    return Audit(walks, findings)


def _shock(
    forecaster: Forecaster, contexts: list[History], futures: NDArray[np.datetime64], paths: Floats, seed: int
) -> Finding:
    """The share of walks whose value at risk, as a user is told it, is no larger after a crash."""

    def tail(context: History, sampled: Floats) -> float:
        return float(quantiles(sampled[:, -1, CLOSE], TAIL, axis=0) / context.bars[-1, CLOSE])

    calm = paths.copy()
    if forecaster.correction:
        for own, context in zip(calm, contexts, strict=True):
            forecaster.correction.apply(own, context, seed)
    crashed = [_crash(context) for context in contexts]
    shocked = forecaster.sample(crashed, futures, PATHS, seed)
    no_larger = np.greater_equal(
        list(map(tail, crashed, shocked, strict=True)), list(map(tail, contexts, calm, strict=True))
    )
    return _mean_finding(SHOCK, len(contexts[0]), no_larger.astype(float))


def _crash(context: History) -> History:
    """The same history, except that its last bar falls from its open and closes at its low."""
    bars = context.bars.copy()
    bars[-1, [LOW, CLOSE]] = bars[-1, OPEN] * (1 + CRASH)
    return replace(context, bars=bars)


def _mean_finding(check: Check, length: int, values: Floats) -> Finding:
    return Finding(check, length, float(values.mean()), float(1.96 * values.std() / np.sqrt(len(values))))


def examine(closes: Floats, paths: Floats, raw: Floats) -> Iterator[Finding]:
    """Checks repaired and raw paths [walks, paths, horizon, 6] that follow these closes [walks, bars]."""
    walks, length = closes.shape
    last = closes[:, -1]
    # In these units the truth is a standard normal at every bar.
    spread = VOLATILITY * np.sqrt(np.arange(1, paths.shape[2] + 1))
    moves = np.log(paths[..., CLOSE] / last[:, None, None]) / spread
    ends = moves[..., -1].mean(axis=1)
    firsts = moves[..., 0]

    pull = float(spearmanr(ends, (last - closes.mean(axis=1)) / closes.std(axis=1)).statistic)
    yield Finding(PULL, length, pull, 1.96 * (1 - pull**2) / (walks - 1) ** 0.5)
    yield _mean_finding(DRIFT, length, ends)
    low, high = norm.cdf(band(moves, 0.8, axis=1))
    yield _mean_finding(COVERAGE, length, (high - low).mean(axis=1))
    # The squared mean of the first bar, less what a finite number of paths adds to it.
    square = _mean_finding(
        JUMP, length, firsts.mean(axis=1) ** 2 - firsts.var(axis=1, ddof=1) / firsts.shape[1]
    )
    jump, most = np.sqrt(np.maximum([square.value, square.value + square.margin], 0)).tolist()
    yield Finding(JUMP, length, jump, most - jump)
    prices = raw[..., PRICES]
    loose = (raw[..., HIGH] < prices.max(axis=-1)) | (raw[..., LOW] > prices.min(axis=-1))
    yield _mean_finding(INVALID, length, (loose | (raw[..., TRADING] < 0).any(axis=-1)).mean(axis=(1, 2)))


def random_walk(length: int, random: np.random.Generator) -> History:
    """Returns hourly candles, from some hour of the 2010s."""
    ticks = 100 * np.exp(random.normal(0, VOLATILITY / TICKS**0.5, length * TICKS + 1).cumsum())
    opens, closes = ticks[:-1], ticks[1:]
    volume = np.repeat(random.lognormal(8, 0.5, length) / TICKS, TICKS)
    stamps = np.repeat((random.integers(351_000, 438_000) + np.arange(length)) * HOUR, TICKS)
    columns = [opens, np.maximum(opens, closes), np.minimum(opens, closes), closes, volume, volume * closes]
    bars = aggregate(Bars(stamps, np.stack(columns)), stamps)
    return History(bars.time.view("M8[ns]"), bars.values.T)
