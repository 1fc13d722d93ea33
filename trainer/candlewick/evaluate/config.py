"""The settings of `evaluate` and `backtest`."""

from dataclasses import dataclass, field
from typing import Annotated

import numpy as np

from candlewick.forecast.decoding.sampling import Sampling
from candlewick.windows.corpus import SHORTEST_CONTEXT
from candlewick.windows.draw import HORIZON, Span
from candlewick.windows.history import history_bars
from candlewick_data.clean import CleaningConfig
from candlewick_data.errors import CandlewickError
from candlewick_data.limits import Limits, check_limits
from candlewick_data.read.config import ReadConfig
from candlewick_data.times.dates import parse_date
from candlewick_data.times.frequency import DAY, name_of, step_of

Context = Annotated[int, Limits(SHORTEST_CONTEXT, 16_384)]
Horizon = Annotated[int, Limits(1, 1024)]
SmallCount = Annotated[int, Limits(1, 10_000)]

BARS_BEFORE_A_SIGNAL = 90  # the paper's context


def context_rules() -> CleaningConfig:
    """Returns the rules of training, except that a context may be shorter than a segment to learn from."""
    return CleaningConfig().with_min_bars(SHORTEST_CONTEXT)


@dataclass
class KronosConfig:
    """How Kronos models sample in a study."""

    paths: SmallCount | None = None  # in place of `paths`, for Kronos models alone
    temperature: float | None = None  # that of the study's usual sampling
    top_k: int = 0
    top_p: float | None = None
    calibrated: bool = True
    tokenizer: str | None = None  # of an official predictor folder

    def sampling(self, usual: Sampling) -> Sampling:
        """Returns these settings as the forecaster takes them, with the `usual` for any that is not given."""
        temperature = usual.temperature if self.temperature is None else self.temperature
        return Sampling(temperature, self.top_k, usual.top_p if self.top_p is None else self.top_p)


@dataclass
class StudyConfig:
    """What both commands need to make forecasts."""

    since: str | None = None
    until: str | None = None
    context: Context | None = None  # the most bars that a model receives: by default, `history_bars`
    horizon: Horizon = HORIZON
    paths: SmallCount = 100
    seed: Annotated[int, Limits(0, 2**32 - 1)] = 0
    device: str | None = None
    kronos: KronosConfig = field(default_factory=KronosConfig)
    read: ReadConfig = field(default_factory=ReadConfig)
    # For candle files. Whatever is not set comes from the first model that records its rules.
    cleaning: CleaningConfig = field(default_factory=context_rules)

    def __post_init__(self) -> None:
        check_limits(self)
        start, stop = self.period
        if start >= stop:
            raise CandlewickError(f"since ({self.since}) must be before until ({self.until}).")

    @property
    def samples_jointly(self) -> bool:
        """Whether series that share an origin share their scenarios."""
        return False

    def history(self, step: int) -> int:
        """Returns the most bars of this length that a model receives."""
        return self.context or history_bars(step)

    @property
    def period(self) -> tuple[int, int]:
        """The first moment in it and the first after it, in nanoseconds."""
        limits = np.iinfo(np.int64)
        start = parse_date(self.since, "since") if self.since else limits.min
        return start, moment_after(self.until) if self.until else limits.max


@dataclass
class SpanConfig:
    """The context and the horizon of one frequency."""

    context: Context
    horizon: Horizon


@dataclass
class EvaluateConfig(StudyConfig):
    """The settings of `evaluate`."""

    windows: Annotated[int, Limits(1, 1_000_000)] = 1000
    assets: SmallCount = 5  # the most series of a group that share an origin
    joint: bool = True  # for Kronos models and `range`
    classes: list[str] = field(default_factory=list)  # all, if empty
    frequencies: list[str] = field(default_factory=list)
    spans: dict[str, SpanConfig] = field(default_factory=dict)  # by frequency
    baselines: list[str] = field(default_factory=lambda: ["range", "gjr-garch", "log-har", "last-price"])
    against: str | None = None  # the model or baseline that the verdict compares with, in place of the best
    diagnostics: bool = True  # judge tokenizers and generated candles too
    export_windows: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.frequencies = [name_of(step_of(frequency)) for frequency in self.frequencies]
        self.spans = {name_of(step_of(frequency)): span for frequency, span in self.spans.items()}

    @property
    def samples_jointly(self) -> bool:
        return self.joint

    def span(self, frequency: str) -> Span:
        """Returns the context and the horizon of windows of this frequency."""
        if own := self.spans.get(frequency):
            return Span(own.context, own.horizon)
        return Span(self.history(step_of(frequency)), self.horizon)


@dataclass
class StrategyConfig:
    """The rules that a backtest trades by."""

    top: SmallCount = 50
    drop: Annotated[int, Limits(0, 10_000)] = 5  # the most swaps in a bar
    hold: SmallCount = 5  # the fewest bars between buying and selling
    cost: Annotated[float, Limits(0, 0.1)] = 0.0015  # of the value of each purchase and each sale
    # If set, a stock that opens this far from its last close is not traded.
    limit: Annotated[float, Limits(0.001, 100)] | None = None


@dataclass
class LongShortConfig:
    """The rules of the long-short strategy. It takes its cost and its limit from `strategy`."""

    quantiles: Annotated[int, Limits(2, 20)] = 5
    every: SmallCount | None = None  # the bars between rebalancings: by default, the horizon
    borrow: Annotated[float, Limits(0, 1)] = 0.005  # of the value that is sold short, a year


@dataclass
class BacktestConfig(StudyConfig):
    """The settings of `backtest`."""

    horizon: Horizon = 10
    paths: SmallCount = 10
    # Calibration would shrink the very moves that are ranked.
    kronos: KronosConfig = field(default_factory=lambda: KronosConfig(calibrated=False))
    strategy: StrategyConfig = field(default_factory=StrategyConfig)
    long_short: LongShortConfig = field(default_factory=LongShortConfig)
    random_runs: Annotated[int, Limits(1, 1000)] = 50

    @property
    def fewest_bars(self) -> int:
        """The bars that a stock needs before it gets a signal."""
        return self.context or BARS_BEFORE_A_SIGNAL


def moment_after(last: str) -> int:
    """Returns the first nanosecond after a date or a time. A bare date includes that day's intraday bars."""
    moment = parse_date(last, "until")
    return moment + (1 if moment % DAY else DAY)
