"""What a strategy earned, and how much of that may be luck."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from arch.bootstrap import StationaryBootstrap
from numpy.typing import NDArray

from candlewick.evaluate.trading.market import Market
from candlewick.evaluate.trading.strategy import Ledger
from candlewick.windows.scores import FEWEST_ASSETS
from candlewick.windows.significance import Estimate, Sample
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


@dataclass(frozen=True)
class Period:
    """The bars that were traded in."""

    times: NDArray[np.datetime64]  # [bars]
    bars_per_year: float
    seed: int

    def performance(self, ledger: Ledger, benchmarks: Mapping[str, Floats], rank_ic: Estimate) -> Performance:
        """Measures a ledger against the benchmarks, of which the first is the basket."""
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
            cross_sectional_rank_ic=rank_ic,
            against={name: self.excess(returns[:, 0], theirs) for name, theirs in benchmarks.items()},
            random_signals=luck,
            equity=ledger.equity[:, 0].tolist(),
            random_equity=np.quantile(
                ledger.equity[:, 1:], [0.025, 0.975], axis=1, method="weibull"
            ).tolist(),
        )

    def excess(self, returns: Floats, benchmark: Floats) -> Excess:
        """Measures returns against a benchmark's, with intervals from a block bootstrap."""
        excess = returns - benchmark
        estimates = [Estimate(value) for value in self._annualised(excess).tolist()]
        if len(excess) >= FEWEST_BARS:
            draws = StationaryBootstrap(BLOCK_BARS, excess, seed=self.seed).apply(self._annualised, RESAMPLES)
            estimates = [
                _bootstrapped(each.value, column, len(excess))
                for each, column in zip(estimates, draws.T, strict=True)
            ]
        weeks = pd.Series(excess).groupby(pd.DatetimeIndex(self.times).to_period("W")).sum()
        best_week = float(weeks.max() / weeks.sum()) if weeks.sum() > 0 else math.nan
        relative = ((1 + returns) / (1 + benchmark)).cumprod()
        return Excess(estimates[0], estimates[1], drawdown(relative), best_week)

    def _annualised(self, excess: Floats) -> Floats:
        """The mean, and the information ratio."""
        mean = excess.mean() * self.bars_per_year
        return np.array([mean, mean / (excess.std() * self.bars_per_year**0.5 or np.inf)])


def drawdown(equity: Floats) -> float:
    """Returns the deepest fall from a peak, the start at 1 included."""
    return float((1 - equity / np.maximum.accumulate(np.maximum(equity, 1))).max())


def cross_sectional_rank_ic(signals: Floats, market: Market, bars: range, horizon: int) -> Estimate:
    """Returns the mean over bars of the rank correlation of signals with returns from the next open."""
    first = np.arange(bars.start, bars.stop - horizon + 1)
    if not len(first):
        return Estimate(math.nan)
    last = first + horizon - 1
    pairs = np.stack([signals[first - 1], market.closes[last] / market.opens[first]])
    both = np.isfinite(pairs).all(axis=0)
    ranks = np.stack([pd.DataFrame(side).rank(axis=1) for side in np.where(both, pairs, np.nan)])
    ranks = np.nan_to_num(ranks - (both.sum(axis=1, keepdims=True) + 1) / 2)
    norms = np.sqrt(np.square(ranks).sum(axis=2).prod(axis=0))
    daily = ranks.prod(axis=0).sum(axis=1) / np.where(norms > 0, norms, np.inf)
    sample = Sample.of(first - 1, last)
    return sample.mean(np.where(both.sum(axis=1) >= FEWEST_ASSETS, daily, np.nan))


def _bootstrapped(value: float, draws: Floats, bars: int) -> Estimate:
    # A short period holds few blocks, so the resampled deviation is itself uncertain, and biased low.
    blocks = bars / BLOCK_BARS
    return Estimate.of(value, float(draws.std()) * math.sqrt(blocks / (blocks - 2)), blocks - 1)
