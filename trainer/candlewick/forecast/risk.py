"""Quantiles, value at risk and expected shortfall, at the levels that the number of paths supports."""

import logging
from collections.abc import Iterable
from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike

from candlewick.windows.quantiles import paths_needed, quantiles, tail_weights
from candlewick_data.bars import Floats
from candlewick_data.errors import CandlewickError, some_of

log = logging.getLogger(__name__)

LEVELS = (0.01, *(step / 20 for step in range(1, 20)), 0.99)
RISK_LEVEL = 0.05
FEWEST_IN_A_TAIL = 5  # paths. The mean of fewer is mostly luck, and too small


def value_at_risk(returns: Floats, level: float) -> Floats:
    """Returns the loss [...] that this share of the returns [..., paths] go beyond."""
    check_paths(returns.shape[-1], level, in_tail=1)
    return -quantiles(returns, tail_of(level), axis=-1)


def expected_shortfall(returns: Floats, level: float) -> Floats:
    """Returns the mean loss [...] in this share of the returns [..., paths] that are the worst."""
    check_paths(returns.shape[-1], level)
    losses: Floats = -(np.sort(returns) @ tail_weights(returns.shape[-1], tail_of(level)))
    return losses


def tail_of(level: float) -> float:
    """Returns the share of paths in the tail, which desks write both as 0.01 and as 0.99."""
    if not (isinstance(level, Real) and 0 < level < 1):
        raise CandlewickError(f"A level of risk must be between 0 and 1, such as 0.05 for 5%, not {level!r}.")
    return float(f"{min(level, 1 - level):.9g}")


def paths_for(level: float, in_tail: int = FEWEST_IN_A_TAIL) -> int:
    """Returns the fewest paths of which so many lie in the tail."""
    return paths_needed(tail_of(level) / in_tail)


def check_paths(paths: int, level: float, in_tail: int = FEWEST_IN_A_TAIL) -> None:
    """Refuses a level that so few paths say nothing of."""
    if paths < (needed := paths_for(level, in_tail)):
        measure = "value at risk" if in_tail == 1 else "expected shortfall"
        raise CandlewickError(
            f"The {100 * tail_of(level):g}% {measure} needs {needed:,} paths, and the forecast has "
            f"{paths:,}. Forecast with paths={needed} or more, or ask for a wider tail."
        )


def quantiles_by_bar(samples: Floats, levels: ArrayLike | None) -> tuple[Floats, list[float]]:
    """Returns quantiles [..., horizon, levels] of samples [..., paths, horizon], and their levels.

    A level that there are too few paths for is refused. Of the default levels, such a one only warns.
    """
    wanted = np.atleast_1d(np.asarray(LEVELS if levels is None else levels, np.float64))
    if not ((wanted >= 0) & (wanted <= 1)).all():
        raise CandlewickError(f"Quantile levels must be between 0 and 1, not {wanted.tolist()}.")
    tails = np.minimum(wanted, 1 - wanted)
    needed = paths_needed(float(tails[tails > 0].min(initial=0.5)))
    count = samples.shape[-2]
    if needed > count and np.ptp(samples, axis=-2).any():  # greedy paths are alike at every level
        if levels is not None:
            raise CandlewickError(
                f"These levels need {needed:,} paths, and the forecast has {count:,}. "
                f"Forecast with paths={needed}, or ask for levels nearer to 0.5."
            )
        log.warning(
            "The default levels need %d paths. With %d, the outermost give the most extreme path.",
            needed,
            count,
        )
    return np.moveaxis(quantiles(samples, wanted, axis=-2), 0, -1), wanted.tolist()


def check_priced(symbols: Iterable[str], last_closes: Iterable[float]) -> None:
    """Refuses series whose losses cannot be shares of their price."""
    if unpriced := [
        symbol or "the series" for symbol, close in zip(symbols, last_closes, strict=True) if close <= 0
    ]:
        raise CandlewickError(
            f"The last close of {some_of(unpriced)} is not above 0, so it has no returns. "
            "For a spread, forecast its legs and hold them as a portfolio."
        )


def check_drawn(closes: Floats) -> None:
    """Refuses paths [..., paths, horizon] that are all the same, since they show no risk."""
    if closes.shape[-2] > 1 and not np.ptp(closes, axis=-2).any():
        raise CandlewickError(
            "All the paths are the same, so they show no risk. Forecast without temperature=0 or top_k=1."
        )


def check_bars(bars: int | None, horizon: int) -> None:
    """Refuses a number of bars that is not within the horizon."""
    if bars is not None and not (isinstance(bars, Integral) and 1 <= bars <= horizon):
        raise CandlewickError(f"bars must be a whole number between 1 and the horizon, {horizon}.")
