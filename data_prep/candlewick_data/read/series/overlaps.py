"""Joins the pieces of a series, unless their shared bars show them to be different series."""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from candlewick_data.bars import Bars, Flags, Floats
from candlewick_data.errors import CandlewickError
from candlewick_data.read.series.pieces import Piece

_FEW_BARS = 20
_NUMBERED = re.compile(r"\(\d+\)\.")  # as a browser numbers downloads of one name, whatever is in them
_UNLIKE = 0.25  # of a move. Adjusting and rounding change most returns by less.
_FINEST_ROUNDING = 1e-5  # of a price, which may have been float32 or cut to six digits


def join_pieces(pieces: Sequence[Piece], parts: Sequence[Bars]) -> Bars:
    """Returns the rows of one series. Overlaps may be revised or adjusted, but must move alike."""
    for (older, before), (newer, after) in pairwise(zip(pieces, parts, strict=True)):
        paths = " and ".join(dict.fromkeys((older.origin.path, newer.origin.path)))
        problem = None
        if older.first <= newer.last and newer.first <= older.last:
            if _move_apart(before, after):
                problem = "have different prices at the same times"
        elif _NUMBERED.search(paths) and older.origin != newer.origin and _jump_between(before, after):
            problem = "do not continue each other's prices"
        if problem:
            raise CandlewickError(
                f"The bars{f' of {newer.symbol}' if newer.symbol else ''} in {paths} are named as one "
                f"series, but {problem}. Name each file for its own series, or name the column that tells "
                "them apart with read.columns.symbol=NAME."
            )
    return Bars.join(parts)


def _jump_between(first: Bars, second: Bars) -> bool:
    if not (len(first) and len(second)):
        return False
    bars = Bars.join([first, second])
    seam = len(first) - 1
    moves = abs(np.diff(np.log(bars.values[3].clip(min=1e-12))))
    gaps = abs(np.diff(bars.time))
    usual = np.nanmedian(moves) * np.sqrt(gaps[seam] / max(np.median(gaps), 1))
    return bool(moves[seam] > max(10 * usual, 0.1))


def _move_apart(first: Bars, second: Bars) -> bool:
    _, here, there = np.intersect1d(first.instants, second.instants, return_indices=True)
    prices = np.array([first.prices[:, here], second.prices[:, there]])
    prices = prices[..., (np.isfinite(prices) & (prices > 0)).all(axis=(0, 1))]
    closes = prices[:, 3]
    if len(here) <= _FEW_BARS:  # the moves within them count too, unless they open alike
        if np.count_nonzero(prices[0, 0] != prices[1, 0]) <= len(here) / 2:
            return False
        closes = prices.transpose(0, 2, 1).reshape(2, -1)
    closes = closes[:, np.diff(closes, prepend=0).any(axis=0)]
    if closes.shape[1] < 4:
        return False
    returns = np.diff(np.log(closes))
    unlike = np.abs(returns[0] - returns[1]) > _UNLIKE * np.abs(returns).max(axis=0)
    return bool(max(unlike.mean(), _beyond_adjustment(closes).mean()) > 0.5)


def _beyond_adjustment(closes: Floats) -> Flags:
    """Splits and dividends scale or shift prices, which keeps the ratio of one move to the next.

    Two contracts on one asset have much the same returns, but break that ratio by more than rounding can.
    """
    moves = np.diff(closes)
    ticks = np.array([[np.diff(np.unique(own)).min(initial=own.max())] for own in closes])
    rounding = np.maximum(ticks, _FINEST_ROUNDING * closes[:, 1:-1])
    leeway = (rounding[::-1] * (np.abs(moves[:, 1:]) + np.abs(moves[:, :-1]))).sum(axis=0)
    return np.asarray(np.abs(moves[0, 1:] * moves[1, :-1] - moves[0, :-1] * moves[1, 1:]) > leeway)
