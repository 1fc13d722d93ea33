"""Makes sampled bars ones that a market could print."""

import numpy as np

from candlewick.forecast.history import CLOSE, HIGH, LOW, OPEN, PRICES, TRADING
from candlewick_data.bars import Floats


def repair(paths: Floats, context: Floats) -> None:
    """Repairs paths [..., 6] in place. Prices stay positive if those of the context [bars, 6] are."""
    prices = paths[..., PRICES]
    floor = context[:, PRICES].min() / 2
    if floor > 0 and (sunk := prices < floor).any():
        # Bends smoothly towards zero and keeps the order of prices, so that no path freezes.
        prices[sunk] = floor / (2 - prices[sunk] / floor)
    opens, closes = paths[..., OPEN], paths[..., CLOSE]
    np.maximum(paths[..., HIGH], np.maximum(opens, closes), out=paths[..., HIGH])
    np.minimum(paths[..., LOW], np.minimum(opens, closes), out=paths[..., LOW])
    np.maximum(paths[..., TRADING], 0, out=paths[..., TRADING])
