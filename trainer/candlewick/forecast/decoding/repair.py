"""Makes sampled bars ones that a market could print."""

import numpy as np

from candlewick.windows.history import CLOSE, HIGH, LOW, OPEN, PRICES, TRADING
from candlewick_data.bars import Floats

RUNAWAY = 5  # how many times wilder or calmer than the real context a path may become


def repair(paths: Floats, context: Floats) -> None:
    """Repairs paths [..., 6] in place. Prices stay positive if those of the context [bars, 6] are."""
    enclose(paths)
    stay_positive(paths, context)


def enclose(paths: Floats) -> None:
    """Makes highs and lows enclose the open and the close, and volume and amount at least 0."""
    opens, closes = paths[..., OPEN], paths[..., CLOSE]
    np.maximum(paths[..., HIGH], np.maximum(opens, closes), out=paths[..., HIGH])
    np.minimum(paths[..., LOW], np.minimum(opens, closes), out=paths[..., LOW])
    np.maximum(paths[..., TRADING], 0, out=paths[..., TRADING])


def stay_positive(paths: Floats, context: Floats) -> None:
    """Keeps the prices of paths above 0, if those of the context are."""
    prices = paths[..., PRICES]
    floor = context[:, PRICES].min() / 2
    if floor > 0 and (sunk := prices < floor).any():
        # Bends smoothly towards zero and keeps the order of prices, so that no path freezes.
        prices[sunk] = floor / (2 - prices[sunk] / floor)


def restrain(bars: Floats, latest: Floats, context: Floats, may_fade: bool) -> None:
    """Rescales in place the bars [bars, 6] that follow a path's `latest`, if those have run away or faded.

    A model scales its moves to the bars that it reads. Far past the real context those are all its own,
    so that any bias in their size would compound without limit.
    """
    own, real = _activity(latest), _activity(context)
    allowed = own.clip(0 if may_fade else real / RUNAWAY, real * RUNAWAY)
    if (allowed != own).any():
        factors = np.divide(allowed, own, out=np.ones_like(own), where=own > 0)
        last = latest[-1, CLOSE]
        closes = bars[:, CLOSE, None]
        bars[:, PRICES] = last + (closes - last) * factors[0] + (bars[:, PRICES] - closes) * factors[1]
        bars[:, TRADING] *= factors[2:]


def _activity(bars: Floats) -> Floats:
    """The mean step of the close, the mean range, the mean volume and the mean amount."""
    step = np.abs(np.diff(bars[:, CLOSE])).mean()
    range_ = (bars[:, HIGH] - bars[:, LOW]).mean()
    return np.array([step, range_, *bars[:, TRADING].mean(axis=0)])
