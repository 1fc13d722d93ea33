"""What a strategy earned, and how much of that may be luck."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from arch.bootstrap import StationaryBootstrap
from numpy.typing import NDArray

from candlewick.evaluate.trading.ranking import Ranking
from candlewick.evaluate.trading.strategy import Ledger
from candlewick.windows.significance import Estimate
from candlewick_data.bars import Floats

RESAMPLES = 1000
BLOCK_BARS = 10
FEWEST_BARS = 4 * BLOCK_BARS  # for an interval


@dataclass
class Excess:
    """What a strategy earned over a benchmark."""

    annual_return: Estimate
    information_ratio: Estimate
    drawdown: float
    best_week_share: float  # of the whole excess return, if that is a gain


@dataclass
class Luck:
    """The annual excess returns over the basket of the same strategy on random signals."""

    runs: int
    low: float  # the 2.5th percentile
    mean: float
    high: float
    p: float  # the share of runs, the model's included, that did at least as well as the model's


@dataclass
class LongShort:
    """What the long-short strategy made of one model's signals, after costs."""

    total_return: float
    annual_return: Estimate
    sharpe: Estimate
    drawdown: float
    annual_turnover: float  # of each side
    beta: float  # to the basket
    equity: list[float]


@dataclass
class Performance:
    """What the strategy made of one model's signals."""

    total_return: float
    annual_return: float
    drawdown: float
    annual_turnover: float
    cross_sectional_rank_ic: Estimate
    against: dict[str, Excess]  # empty if it made no trade
    random_signals: Luck
    equity: list[float]
    random_equity: list[list[float]]  # the 2.5th and 97.5th percentiles
    sharpe: Estimate | None = None  # None if it made no trade
    long_short: LongShort | None = None  # likewise
    ranking: Ranking | None = None  # None if too few stocks have signals


@dataclass(frozen=True)
class Period:
    """The bars that were traded in."""

    times: NDArray[np.datetime64]  # [bars]
    bars_per_year: float
    seed: int

    def performance(
        self, ledger: Ledger, long_short: Ledger, benchmarks: Mapping[str, Floats], ranking: Ranking | None
    ) -> Performance:
        """Measures both strategies' ledgers. The first of the benchmarks is the basket."""
        returns = ledger.returns
        basket = next(iter(benchmarks.values()))
        own, *others = (returns - basket[:, None]).mean(axis=0) * self.bars_per_year
        low, high = np.quantile(others, [0.025, 0.975], method="weibull").tolist()
        as_good = 1 + int(np.count_nonzero(np.array(others) >= own))
        luck = Luck(len(others), low, float(np.mean(others)), high, as_good / (1 + len(others)))
        if not ledger.trades.any():  # cash against the market says nothing of the signals
            benchmarks = {}
            luck = Luck(len(others), math.nan, math.nan, math.nan, math.nan)
        return Performance(
            total_return=float(ledger.equity[-1, 0] - 1),
            annual_return=float(returns[:, 0].mean() * self.bars_per_year),
            drawdown=drawdown(ledger.equity[:, 0]),
            annual_turnover=float(ledger.turnover[:, 0].mean() * self.bars_per_year),
            cross_sectional_rank_ic=ranking.rank_ic if ranking else Estimate(math.nan),
            against={name: self.excess(returns[:, 0], theirs) for name, theirs in benchmarks.items()},
            random_signals=luck,
            equity=ledger.equity[:, 0].tolist(),
            random_equity=np.quantile(
                ledger.equity[:, 1:], [0.025, 0.975], axis=1, method="weibull"
            ).tolist(),
            sharpe=self.sharpe(returns[:, 0]) if ledger.trades.any() else None,
            long_short=self._long_short(long_short, basket) if long_short.trades.any() else None,
            ranking=ranking,
        )

    def sharpe(self, returns: Floats) -> Estimate:
        """Returns the annual Sharpe ratio, with cash earning nothing."""
        return self._estimates(returns)[1]

    def excess(self, returns: Floats, benchmark: Floats) -> Excess:
        """Measures returns against a benchmark's, with intervals from a block bootstrap."""
        excess = returns - benchmark
        weeks = pd.Series(excess).groupby(pd.DatetimeIndex(self.times).to_period("W")).sum()
        best_week = float(weeks.max() / weeks.sum()) if weeks.sum() > 0 else math.nan
        relative = ((1 + returns) / (1 + benchmark)).cumprod()
        return Excess(*self._estimates(excess), drawdown(relative), best_week)

    def _long_short(self, ledger: Ledger, basket: Floats) -> LongShort:
        returns = ledger.returns[:, 0]
        annual_return, sharpe = self._estimates(returns)
        return LongShort(
            total_return=float(ledger.equity[-1, 0] - 1),
            annual_return=annual_return,
            sharpe=sharpe,
            drawdown=drawdown(ledger.equity[:, 0]),
            annual_turnover=float(ledger.turnover.mean() / 2 * self.bars_per_year),
            beta=float(np.cov(returns, basket, bias=True)[0, 1] / (basket.var() or np.nan)),
            equity=ledger.equity[:, 0].tolist(),
        )

    def _estimates(self, returns: Floats) -> tuple[Estimate, Estimate]:
        """The annual mean, and its ratio to the annual deviation."""
        mean, ratio = self._annualised(returns).tolist()
        if len(returns) < FEWEST_BARS:
            return Estimate(mean), Estimate(ratio)
        draws = StationaryBootstrap(BLOCK_BARS, returns, seed=self.seed).apply(self._annualised, RESAMPLES)
        return _bootstrapped(mean, draws[:, 0], len(returns)), _bootstrapped(ratio, draws[:, 1], len(returns))

    def _annualised(self, excess: Floats) -> Floats:
        """The mean, and the information ratio."""
        mean = excess.mean() * self.bars_per_year
        return np.array([mean, mean / (excess.std() * self.bars_per_year**0.5 or np.inf)])


def drawdown(equity: Floats) -> float:
    """Returns the deepest fall from a peak, the start at 1 included."""
    return float((1 - equity / np.maximum.accumulate(np.maximum(equity, 1))).max())


def _bootstrapped(value: float, draws: Floats, bars: int) -> Estimate:
    # A short period holds few blocks, so the resampled deviation is itself uncertain, and biased low.
    blocks = bars / BLOCK_BARS
    return Estimate.of(value, float(draws.std()) * math.sqrt(blocks / (blocks - 2)), blocks - 1)
