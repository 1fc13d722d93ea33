"""The settings of `evaluate` and `backtest`."""

from dataclasses import dataclass, field

import numpy as np

from candlewick.forecast.sampling import Sampling
from candlewick_data.clean import CleaningConfig
from candlewick_data.dates import parse_date
from candlewick_data.errors import CandlewickError
from candlewick_data.frequency import DAY, name_of, step_of
from candlewick_data.read.config import ReadConfig

SHORTEST_CONTEXT = 32


def context_rules() -> CleaningConfig:
    """The rules of training, except that a context may be shorter than a segment to learn from."""
    return CleaningConfig().with_min_bars(SHORTEST_CONTEXT)


@dataclass
class KronosConfig:
    paths: int | None = None  # in place of `paths`, for Kronos models alone
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    calibrated: bool = True
    tokenizer: str | None = None  # of an official predictor folder

    @property
    def sampling(self) -> Sampling:
        return Sampling(self.temperature, self.top_k, self.top_p)


@dataclass
class StudyConfig:
    """What both commands need to make forecasts."""

    since: str | None = None
    until: str | None = None
    context: int = 512  # the most bars that a model receives
    horizon: int = 24
    paths: int = 100
    seed: int = 0
    device: str | None = None
    kronos: KronosConfig = field(default_factory=KronosConfig)
    read: ReadConfig = field(default_factory=ReadConfig)
    # For candle files. Whatever is not set comes from the first model that records its rules.
    cleaning: CleaningConfig = field(default_factory=context_rules)

    def __post_init__(self) -> None:
        _check("context", self.context, SHORTEST_CONTEXT, 16_384)
        _check("horizon", self.horizon, 1, 1024)
        _check("paths", self.paths, 1, 10_000)
        _check("kronos.paths", self.paths if self.kronos.paths is None else self.kronos.paths, 1, 10_000)
        _check("seed", self.seed, 0, 2**32 - 1)
        start, stop = self.period
        if start >= stop:
            raise CandlewickError(f"since ({self.since}) must be before until ({self.until}).")

    @property
    def period(self) -> tuple[int, int]:
        """The first moment in it and the first after it, in nanoseconds."""
        limits = np.iinfo(np.int64)
        start = parse_date(self.since, "since") if self.since else limits.min
        return start, moment_after(self.until) if self.until else limits.max


@dataclass
class SpanConfig:
    context: int
    horizon: int


@dataclass
class EvaluateConfig(StudyConfig):
    windows: int = 1000
    assets: int = 5  # the most series of a group that share an origin
    classes: list[str] = field(default_factory=list)  # all, if empty
    frequencies: list[str] = field(default_factory=list)
    spans: dict[str, SpanConfig] = field(default_factory=dict)  # by frequency
    baselines: list[str] = field(default_factory=lambda: ["garch", "random-walk", "last-price", "har"])
    diagnostics: bool = True  # judge tokenizers and generated candles too
    export_windows: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        _check("windows", self.windows, 1, 1_000_000)
        _check("assets", self.assets, 1, 10_000)
        self.frequencies = [name_of(step_of(frequency)) for frequency in self.frequencies]
        self.spans = {name_of(step_of(frequency)): span for frequency, span in self.spans.items()}
        for frequency, span in self.spans.items():
            _check(f"spans.{frequency}.context", span.context, SHORTEST_CONTEXT, 16_384)
            _check(f"spans.{frequency}.horizon", span.horizon, 1, 1024)

    def span(self, frequency: str) -> SpanConfig:
        return self.spans.get(frequency, SpanConfig(self.context, self.horizon))


@dataclass
class StrategyConfig:
    top: int = 50
    drop: int = 5  # the most swaps in a bar
    hold: int = 5  # the fewest bars between buying and selling
    cost: float = 0.0015  # of the value of each purchase and each sale
    limit: float | None = None  # if set, a stock that opens this far from its last close is not traded

    def __post_init__(self) -> None:
        _check("strategy.top", self.top, 1, 10_000)
        _check("strategy.drop", self.drop, 0, 10_000)
        _check("strategy.hold", self.hold, 1, 10_000)
        _check("strategy.cost", self.cost, 0, 0.1)
        if self.limit is not None:
            _check("strategy.limit", self.limit, 0.001, 100)


@dataclass
class BacktestConfig(StudyConfig):
    context: int = 90
    horizon: int = 10
    paths: int = 10
    # The paper's sampling. Calibration would shrink the very moves that are ranked.
    kronos: KronosConfig = field(
        default_factory=lambda: KronosConfig(temperature=0.6, top_p=0.9, calibrated=False)
    )
    strategy: StrategyConfig = field(default_factory=StrategyConfig)
    random_runs: int = 50

    def __post_init__(self) -> None:
        super().__post_init__()
        _check("random_runs", self.random_runs, 1, 1000)


def moment_after(last: str) -> int:
    """A bare date includes that day's intraday bars."""
    moment = parse_date(last, "until")
    return moment + (1 if moment % DAY else DAY)


def _check(key: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise CandlewickError(f"{key} must be between {low:,} and {high:,}, not {value}.")
