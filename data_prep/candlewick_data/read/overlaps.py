"""Joins the pieces of a series, unless their shared bars show them to be different series."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from candlewick_data.bars import Bars, Flags, Floats
from candlewick_data.errors import CandlewickError
from candlewick_data.read.pieces import Piece

_FEWEST_COMPARED = 20
_UNLIKE = 0.25  # of a move. Adjusting and rounding change most returns by less.
_FINEST_ROUNDING = 1e-5  # of a price, which may have been float32 or cut to six digits


def join_pieces(pieces: Sequence[Piece], parts: Sequence[Bars]) -> Bars:
    """The rows of one series. Overlaps may be revised or adjusted, but must move alike."""
    for (older, before), (newer, after) in pairwise(zip(pieces, parts, strict=True)):
        if older.first < newer.last and newer.first < older.last and _move_apart(before, after):
            paths = " and ".join(dict.fromkeys((older.origin.path, newer.origin.path)))
            raise CandlewickError(
                f"The bars{f' of {newer.symbol}' if newer.symbol else ''} in {paths} are named as one "
                "series, but have different prices at the same times. Keep each series in a folder of its "
                "own, or name the column that tells them apart with read.columns.symbol=NAME."
            )
    return Bars.join(parts)


def _move_apart(first: Bars, second: Bars) -> bool:
    _, here, there = np.intersect1d(first.time, second.time, return_indices=True)
    closes = np.array([first.values[3, here], second.values[3, there]])
    closes = closes[:, (np.isfinite(closes) & (closes > 0)).all(axis=0)]
    closes = closes[:, np.diff(closes, prepend=0).any(axis=0)]
    if closes.shape[1] <= _FEWEST_COMPARED:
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
