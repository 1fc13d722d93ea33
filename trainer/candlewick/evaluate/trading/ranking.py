"""How well signals order the stocks, before any strategy: correlations with returns, and quantiles."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from candlewick.evaluate.trading.market import Market
from candlewick.windows.scores import FEWEST_ASSETS
from candlewick.windows.significance import Estimate, Sample
from candlewick_data.bars import Floats


@dataclass
class Ranking:
    """Signals against the returns from the next open to the end of the horizon, before costs."""

    ic: Estimate
    rank_ic: Estimate
    rank_ic_ratio: float  # its mean over its deviation from bar to bar
    rank_ic_by_bar: list[float]  # from the first bar traded, to the last with a whole horizon
    rank_ic_by_year: dict[str, Estimate]
    quantile_returns: list[Estimate]  # over the mean of all stocks, from the lowest signals to the highest
    spread: Estimate  # the return of the highest quantile less that of the lowest


def judge_ranking(signals: Floats, market: Market, bars: range, horizon: int, count: int) -> Ranking | None:
    """Judges signals in `count` quantiles. Returns None if no bar has enough stocks with an outcome."""
    first = np.arange(bars.start, bars.stop - horizon + 1)
    last = first + horizon - 1
    pairs = np.stack([signals[first - 1], market.closes[last] / market.opens[first] - 1])
    known = np.isfinite(pairs).all(axis=0)
    judged = known.sum(axis=1) >= FEWEST_ASSETS
    if not judged.any():
        return None
    signals, returns = np.where(known, pairs, np.nan)[:, judged]
    sample = Sample.of(first - 1, last).where(judged)

    rank_ic = _correlations(_ranks(signals), _ranks(returns))
    by_bar = np.full(len(first), np.nan)
    by_bar[judged] = rank_ic
    years = pd.DatetimeIndex(market.times[first]).year.to_numpy()
    by_year = {
        str(year): Sample.of(first[years == year] - 1, last[years == year]).mean(by_bar[years == year])
        for year in np.unique(years[judged])
    }
    quantiles = quantiles_of(signals, count)
    excess = pd.DataFrame(_centred(returns))
    by_quantile = pd.DataFrame({each: excess.where(quantiles == each).mean(axis=1) for each in range(count)})
    # Ties may leave a quantile empty, so the outermost that hold any stock are compared.
    spread = by_quantile.ffill(axis=1)[count - 1] - by_quantile.bfill(axis=1)[0]
    return Ranking(
        ic=sample.mean(_correlations(signals, returns)),
        rank_ic=sample.mean(rank_ic),
        rank_ic_ratio=float(rank_ic.mean() / (rank_ic.std() or np.nan)),
        rank_ic_by_bar=by_bar.tolist(),
        rank_ic_by_year=by_year,
        quantile_returns=[sample.mean(by_quantile[each].to_numpy()) for each in range(count)],
        spread=sample.mean(spread.to_numpy()),
    )


def quantiles_of(signals: Floats, count: int) -> Floats:
    """Numbers the quantile of each signal [bars, stocks] in its bar, from 0. Equal signals share one."""
    stocks = np.isfinite(signals).sum(axis=1, keepdims=True)
    return np.asarray(np.floor((_ranks(signals) - 0.5) * count / stocks))


def _ranks(values: Floats) -> Floats:
    return pd.DataFrame(values).rank(axis=1).to_numpy()


def _centred(values: Floats) -> Floats:
    shifted = values - np.nanmin(values, axis=1, keepdims=True)  # so that equal values give exactly 0
    return np.asarray(shifted - np.nanmean(shifted, axis=1, keepdims=True))


def _correlations(signals: Floats, returns: Floats) -> Floats:
    """For each bar. It is 0 where either side is constant."""
    sides = np.nan_to_num([_centred(signals), _centred(returns)])
    norms = np.linalg.norm(sides, axis=2).prod(axis=0)
    return np.asarray(sides.prod(axis=0).sum(axis=1) / np.where(norms > 0, norms, np.inf))
