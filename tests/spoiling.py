"""Faults that vendors put in candles, and real events that look like them."""

import numpy as np

PRICES = ["open", "high", "low", "close"]


def scaled(candles, rows, columns, factor):
    candles = candles.copy()
    candles.loc[rows, columns] *= factor
    return candles


def marked(candles, rows, columns, value):
    candles = candles.copy()
    candles.loc[rows, columns] = value
    return candles


def enclosed(candles):
    """With highs and lows that take in a wrong price, as a vendor that builds bars from ticks has them."""
    return candles.assign(high=candles[PRICES].max(axis=1), low=candles[PRICES].min(axis=1))


def split(candles, at, shares):
    """Unadjusted, with the volume of the new shares."""
    return scaled(scaled(candles, slice(at, None), PRICES, 1 / shares), slice(at, None), "volume", shares)


def crashed(candles, at, factor):
    """A fall within one bar, on no more volume than usual."""
    fallen = scaled(candles, slice(at, None), PRICES, factor)
    fallen.loc[at, ["open", "high"]] = candles.loc[at, ["open", "high"]]
    return enclosed(fallen)


def halted(candles, first, last):
    """Filled with the last price. Trading then goes on from there."""
    level = candles["close"][first - 1]
    resumed = scaled(candles, slice(last + 1, None), PRICES, level / candles["close"][last])
    return marked(marked(resumed, slice(first, last), PRICES, level), slice(first, last), "volume", 0)


def with_adjusted_close(candles):
    return candles.assign(close=candles["close"] * np.linspace(0.85, 0.95, len(candles)))
