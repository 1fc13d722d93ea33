import numpy as np
import pandas as pd

from candlewick.windows.quantiles import band


def assert_valid(paths):
    opens, highs, lows, closes, volumes, amounts = np.moveaxis(paths, -1, 0)
    assert np.isfinite(paths).all()
    assert (highs >= np.maximum(opens, closes)).all()
    assert (lows <= np.minimum(opens, closes)).all()
    assert (lows > 0).all()
    assert (volumes >= 0).all()
    assert (amounts >= 0).all()


def covered(sampled, truth, level):
    """Whether outcomes [windows, horizon] are inside the band of paths [windows, paths, horizon]."""
    low, high = band(sampled, level, axis=1)
    return (low <= truth) & (truth <= high)


def long_table(**series):
    return pd.concat([candles.assign(symbol=symbol) for symbol, candles in series.items()])


class Replayer:
    """Runs the step of fixed shapes that a CUDA graph would replay."""

    def repeat(self, step, times):
        for _ in range(times):
            step()
