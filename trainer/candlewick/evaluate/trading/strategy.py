"""Top-k/drop-n: hold the stocks with the best signals, and swap a few of the worst at each open."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from candlewick.evaluate.config import StrategyConfig
from candlewick.evaluate.trading.market import Market
from candlewick_data.bars import Flags, Floats, Integers


class Ledger(NamedTuple):
    """What became of 1 in cash. All runs are simulated at once, which makes the random ones cheap."""

    equity: Floats  # [bars, runs], at each close
    traded: Floats  # [bars, runs]: the value bought and sold, before costs
    trades: Floats  # [bars, stocks] of the first run: the value bought, or less than 0 if sold

    @property
    def returns(self) -> Floats:
        """The return of each bar, which is 0 once all is lost."""
        return np.where(np.isfinite(self._before), self.equity / self._before - 1, 0)

    @property
    def turnover(self) -> Floats:
        """The share of the portfolio that was replaced."""
        return self.traded / self._before / 2

    @property
    def _before(self) -> Floats:
        before = np.vstack([np.ones_like(self.equity[0]), self.equity[:-1]])
        return np.where(before > 0, before, np.inf)


def rankings(signals: Floats, bars: range, random_runs: int, seed: int) -> Iterator[Integers]:
    """Yields for each bar the stocks [runs, stocks] from best to worst by the signals of the bar before.

    After the first run come those on random signals. Stocks without a signal are last in all.
    """
    random = np.random.default_rng(seed)
    for known in signals[bars.start - 1 : bars.stop - 1]:
        order = np.tile(np.argsort(-known, kind="stable"), (1 + random_runs, 1))
        shuffled = order[1:, : np.isfinite(known).sum()]
        random.permuted(shuffled, axis=1, out=shuffled)
        yield order


def simulate(
    market: Market, signals: Floats, bars: range, rules: StrategyConfig, random_runs: int = 0, seed: int = 0
) -> Ledger:
    """Trades on the signals, and on `random_runs` sets of random ones."""
    runs = 1 + random_runs
    stocks = len(market.histories)
    tradable = market.tradable(rules.limit)
    closes = np.nan_to_num(market.closes)
    cash = np.ones(runs)
    shares = np.zeros((runs, stocks))
    free_from = np.zeros((runs, stocks), np.int32)  # the bar from which a holding may be sold
    ledger = Ledger(np.empty((len(bars), runs)), np.empty((len(bars), runs)), np.zeros((len(bars), stocks)))

    for row, (bar, order) in enumerate(zip(bars, rankings(signals, bars, random_runs, seed), strict=True)):
        # A stock whose data has ended is cashed at its last close.
        prices = np.where(tradable[bar], market.opens[bar], closes[bar - 1])
        owned = shares > 0
        held = owned & ~market.ended[bar]
        vacancies = rules.top - held.sum(axis=1)
        buyable = ~held & (tradable[bar] & np.isfinite(signals[bar - 1]))
        buy, sell = _choose(order, buyable, held & tradable[bar] & (free_from <= bar), vacancies, rules.drop)

        run, stock = np.divmod(np.flatnonzero(sell | (owned & ~held)), stocks)
        sales = shares[run, stock] * prices[stock]
        sold = np.bincount(run, sales, runs)
        shares[run, stock] = 0
        ledger.trades[row, stock[run == 0]] = -sales[run == 0]
        cash += sold * (1 - rules.cost)

        # Cash is split evenly over the open places. One that cannot be filled today keeps its part.
        stake = cash / np.maximum(vacancies + sell.sum(axis=1), 1) / (1 + rules.cost)
        run, stock = np.divmod(np.flatnonzero(buy), stocks)
        bought = np.bincount(run, stake[run], runs)
        shares[run, stock] = stake[run] / prices[stock]
        free_from[run, stock] = bar + rules.hold
        ledger.trades[row, stock[run == 0]] = stake[0]
        cash = np.maximum(cash - bought * (1 + rules.cost), 0)

        ledger.equity[row] = cash + shares @ closes[bar]
        ledger.traded[row] = sold + bought
    return ledger


def _choose(order: Integers, buyable: Flags, sellable: Flags, vacancies: Integers, drop: int) -> list[Flags]:
    """What to buy and to sell. Vacancies are filled, then the worst held give way to any that rank higher."""
    places = order + np.arange(len(order))[:, None] * order.shape[1]
    buyable, sellable = buyable.take(places), sellable.take(places)
    from_best = buyable.cumsum(axis=1, dtype=np.int32)
    from_worst = sellable[:, ::-1].cumsum(axis=1, dtype=np.int32)[:, ::-1]
    sell = sellable & (from_worst <= drop) & (from_best - from_worst >= vacancies[:, None])
    buy = buyable & (from_best <= (vacancies + sell.sum(axis=1))[:, None])
    return [_by_stock(chosen, places) for chosen in (buy, sell)]


def _by_stock(chosen: Flags, places: Integers) -> Flags:
    flags = np.zeros_like(chosen)
    flags.put(places[chosen], True)
    return flags
