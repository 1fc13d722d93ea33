"""Long-short: buy the highest quantile of the signals, and sell as much of the lowest short."""

import numpy as np

from candlewick.evaluate.config import BacktestConfig
from candlewick.evaluate.trading.market import Market
from candlewick.evaluate.trading.ranking import quantiles_of
from candlewick.evaluate.trading.strategy import Ledger
from candlewick_data.bars import Flags, Floats


def simulate_long_short(
    market: Market, signals: Floats, bars: range, config: BacktestConfig, bars_per_year: float
) -> Ledger:
    """Holds the capital long and as much short, in a ledger of one run. It ends if the capital is lost."""
    rules = config.long_short
    tradable = market.tradable(config.strategy.limit)
    closes = np.nan_to_num(market.closes)
    quantiles = quantiles_of(signals[bars.start - 1 : bars.stop - 1], rules.quantiles)
    cash = 1.0
    shares = np.zeros(len(market.histories))
    due = bars.start
    ledger = Ledger(np.zeros((len(bars), 1)), np.zeros((len(bars), 1)), np.zeros((len(bars), len(shares))))

    for row, bar in enumerate(bars):
        prices = np.where(tradable[bar], market.opens[bar], closes[bar - 1])
        held = shares * prices
        wanted = np.where(market.ended[bar], 0, held)
        if bar >= due and (sides := _sides(quantiles[row], tradable[bar])):
            wanted = _rebalanced(np.where(tradable[bar], 0, wanted), *sides, capital=cash + held.sum())
            due = bar + (rules.every or config.horizon)
        trades = wanted - held
        changed = trades != 0
        shares[changed] = wanted[changed] / prices[changed]
        ledger.trades[row] = trades
        ledger.traded[row] = np.abs(trades).sum()
        borrowed = -shares.clip(max=0) @ closes[bar]
        cash -= trades.sum() + ledger.traded[row, 0] * config.strategy.cost
        cash -= borrowed * rules.borrow / bars_per_year
        if (equity := cash + shares @ closes[bar]) <= 0:
            break
        ledger.equity[row] = equity
    return ledger


def _sides(quantiles: Floats, tradable: Flags) -> tuple[Flags, Flags] | None:
    """The stocks to buy and those to sell short, if both can be traded."""
    known = quantiles[np.isfinite(quantiles)]
    if not len(known) or known.min() == known.max():
        return None
    long = tradable & (quantiles == known.max())
    short = tradable & (quantiles == known.min())
    return (long, short) if long.any() and short.any() else None


def _rebalanced(stuck: Floats, long: Flags, short: Flags, capital: float) -> Floats:
    """The values to hold. Those that cannot be traded stay, and count towards their side."""
    to_buy = max(capital - stuck.clip(min=0).sum(), 0)
    to_sell = max(capital + stuck.clip(max=0).sum(), 0)
    return np.asarray(stuck + long * to_buy / long.sum() - short * to_sell / short.sum())
