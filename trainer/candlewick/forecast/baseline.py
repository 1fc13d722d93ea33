"""How far a price is expected to move, from its recent ranges alone. Calibrated widths lean on this."""

from functools import lru_cache

import numpy as np

from candlewick.windows.history import CLOSE, HIGH, HISTORY, LOW, PRICES, History
from candlewick_data.bars import Floats

# The size of the next bar is a mix of three averages of earlier sizes: a fast one, a slow one and the mean.
RATES = np.array([0.15, 0.02, 0.0])
SHARES = np.array([0.55, 0.35, 0.1])
FATTEST_TAILS = 1.5  # so that one wild bar does not widen forecasts for as long as it is in the history


def baseline_moves(history: History, horizon: int) -> Floats:
    """Returns the expected distances [horizon] from the last close, for a walk whose volatility clusters."""
    prices = history.bars[-HISTORY:, PRICES]
    unit = 1.0
    if prices.min() > 0:  # a spread has no logarithm
        unit = prices[-1, CLOSE]
        prices = np.log(prices)
    previous = prices[:-1, CLOSE]
    bars = prices[1:]
    # A true range measures volatility with far less noise than a step of the close does.
    ranges = np.maximum(bars[:, HIGH], previous) - np.minimum(bars[:, LOW], previous)
    steps = np.abs(bars[:, CLOSE] - previous)
    if not steps.any():
        return np.zeros(horizon)
    averages = 1 + _memory(len(ranges)) @ (ranges / ranges.mean() - 1)
    sizes = _outlook(horizon) @ averages * steps.mean()
    # Fat-tailed steps add up to more than normal ones of the same mean size do.
    tails = np.clip(np.sqrt(np.mean(steps**2) * 2 / np.pi) / steps.mean(), 1, FATTEST_TAILS)
    ahead = np.arange(1, horizon + 1)
    return np.asarray(unit * np.sqrt(np.cumsum(sizes**2)) * tails ** (1 - 1 / ahead))


def typical_moves(history: History, horizon: int) -> Floats:
    """Returns how far [horizon] a random walk with the history's typical return would go."""
    closes = history.bars[-HISTORY:, CLOSE]
    is_spread = closes.min() <= 0
    step = np.abs(np.diff(closes)).mean() if is_spread else history.typical_return * closes[-1]
    return np.asarray(step * np.sqrt(np.arange(1, horizon + 1)))


@lru_cache(maxsize=512)
def _memory(length: int) -> Floats:
    """[averages, length]: the weight of each past bar. What is left over goes to the mean."""
    ages = np.arange(length)[::-1]
    return np.asarray(RATES[:, None] * (1 - RATES[:, None]) ** ages)


@lru_cache(maxsize=8)
def _outlook(horizon: int) -> Floats:
    """[horizon, averages]: the mix for each later bar, as the averages take in the sizes expected before."""
    step = np.diag(1 - RATES) + np.outer(RATES, SHARES)
    mixes = [SHARES]
    for _ in range(horizon - 1):
        mixes.append(mixes[-1] @ step)
    return np.array(mixes)
