"""A bar as five changes from the close before it. Any five numbers give a valid bar back."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from candlewick_data.bars import Floats

CHANGES = ("gap", "upper wick", "lower wick", "return", "volume")
GAP, UPPER_WICK, LOWER_WICK, RETURN, VOLUME = range(len(CHANGES))
BARS_FOR_AMOUNT = 64
FURTHEST_LOG = 300  # from the last close, so that no path of any length overflows


class Basis(NamedTuple):
    """What the changes of a series are measured from, and in."""

    close: float
    in_logs: bool  # a spread, whose prices reach zero, changes by differences instead
    has_volume: bool  # without any, the amount stands in for it
    amount_share: float  # the amount over volume times price, which lots and contract sizes move from 1

    @classmethod
    def of(cls, bars: Floats) -> Self:
        """Returns the basis for the bars that follow these [bars, 6]."""
        volumes, amounts = bars[:, 4:].T
        latest = np.flatnonzero(volumes)[-BARS_FOR_AMOUNT:]
        value = volumes[latest] @ np.abs(bars[latest, :4].mean(axis=1))
        share = amounts[latest].sum() / value if value else 0.0
        return cls(float(bars[-1, 3]), bool(bars[:, 2].min() > 0), bool(len(latest)), float(share))

    def is_like(self, other: Self) -> bool:
        """Whether both turn the same bars into the same changes."""
        return (self.in_logs, self.has_volume) == (other.in_logs, other.has_volume)

    def changes(self, bars: Floats) -> Floats:
        """Turns bars [bars, 6] into changes [5, bars]. The first has no gap."""
        prices = np.ascontiguousarray(bars[:, :4].T)
        opens, highs, lows, closes = np.log(prices) if self.in_logs else prices
        previous = np.concatenate([opens[:1], closes[:-1]])
        columns = [
            opens - previous,
            (highs - np.maximum(opens, closes)).clip(min=0),
            (np.minimum(opens, closes) - lows).clip(min=0),
            closes - previous,
            bars[:, 4 if self.has_volume else 5],
        ]
        return np.stack(columns)

    def bars(self, changes: NDArray[np.floating]) -> Floats:
        """Turns changes [5, ..., bars] into the bars [..., bars, 6] that follow the close."""
        gaps, upper_wicks, lower_wicks, returns, traded = changes.astype(np.float64)
        closes = returns.cumsum(axis=-1)
        opens = closes - returns + gaps
        highs = np.maximum(opens, closes) + upper_wicks.clip(min=0)
        lows = np.minimum(opens, closes) - lower_wicks.clip(min=0)
        moved = np.stack([opens, highs, lows, closes])
        if self.in_logs:
            prices = self.close * np.exp(moved.clip(-FURTHEST_LOG, FURTHEST_LOG))
        else:
            prices = self.close + moved
        traded = traded.clip(min=0)
        if self.has_volume:
            trading = [traded, traded * np.abs(prices.mean(axis=0)) * self.amount_share]
        else:
            trading = [np.zeros_like(traded), traded]
        return np.stack([*prices, *trading], axis=-1)
