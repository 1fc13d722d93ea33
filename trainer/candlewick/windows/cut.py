"""The cut at an origin, which is the look-ahead boundary. Every context that is forecast from is made here.

A context is a copy, so that no view leads back to later bars. Nothing after the origin is read, except the
values of known-future covariates.
"""

from collections.abc import Sequence

import numpy as np

from candlewick.model.covariates import Covariate
from candlewick.windows.history import History
from candlewick_data.bars import Floats, Integers
from candlewick_data.judge.context import Context, sound_context
from candlewick_data.judge.rules import CleaningConfig


def cut(
    series: History, known: int, length: int, covariates: Sequence[Covariate] = (), horizon: int = 0
) -> History:
    """Returns the last `length` of the first `known` bars of a series that is clean already."""
    rows = slice(max(known - length, 0), known)
    return _context(series, rows, series.bars[rows], covariates, slice(known, known + horizon))


def judge_and_cut(
    series: History,
    known: int,
    length: int,
    step: int,
    rules: CleaningConfig,
    covariates: Sequence[Covariate] = (),
    horizon: int = 0,
    *,
    spreads: bool = False,
) -> tuple[History, Context]:
    """Returns the last `length` sound bars among the first `known`, and what the judge found.

    Later bars could change a verdict, so the judge does not see them either.
    """
    sound = sound_context(series.as_bars()[:known], length, step, rules, spreads)
    bars = sound.bars.candles.T
    return _context(series, sound.rows, bars, covariates, slice(known, known + horizon)), sound


def _context(
    series: History, rows: Integers | slice, bars: Floats, covariates: Sequence[Covariate], ahead: slice
) -> History:
    visible = {}
    for covariate in covariates:
        values = series.covariates[covariate.name]
        future = values[ahead] if covariate.known else ()
        visible[covariate.name] = np.append(values[rows], future)
    return History(series.timestamps[rows].copy(), bars.copy(), series.symbol, visible, series.zone)
