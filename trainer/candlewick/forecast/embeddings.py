"""The predictor's hidden state after every bar of every series, as labelled tables."""

import logging
from collections.abc import Iterator, Sequence
from itertools import batched

import numpy as np
import pyarrow
from numpy.typing import NDArray

from candlewick.forecast.decoding.dense import DenseSampler
from candlewick.forecast.decoding.dense_states import states_along
from candlewick.forecast.decoding.moves import MovesSampler
from candlewick.forecast.decoding.sampler import Sampler
from candlewick.forecast.future import future_of
from candlewick.forecast.runs import Run, runs_of
from candlewick.forecast.sources import Histories
from candlewick.windows.cut import cut
from candlewick.windows.history import FEWEST_BARS, History
from candlewick_data.errors import CandlewickError, some_of
from candlewick_data.judge.misreading import refuse_if_misread
from candlewick_data.judge.rules import CleaningConfig
from candlewick_data.progress import Progress
from candlewick_data.times.dates import parse_date

log = logging.getLogger(__name__)

BATCH_RUNS = 32


def embedding_tables(
    sampler: Sampler, histories: Histories, rules: CleaningConfig, since: str | None
) -> Iterator[pyarrow.Table]:
    """Yields at least one table, series by series, each with a few thousand rows."""
    earliest = parse_date(since, "since") if since else np.iinfo(np.int64).min
    for series in histories.series:
        refuse_if_misread(series.as_bars(), series.symbol or "The history")
    firsts = [
        int(np.maximum.accumulate(series.timestamps.view(np.int64)).searchsorted(earliest))
        for series in histories.series
    ]
    without_rows = dict(enumerate(series.symbol for series in histories.series))
    with Progress("Embedding bars", sum(map(len, histories.series)) - sum(firsts)) as progress:
        for number, (series, first) in enumerate(zip(histories.series, firsts, strict=True)):
            runs = runs_of(series, first, sampler.window, rules, seasonal=isinstance(sampler, MovesSampler))
            for batch in batched(runs, BATCH_RUNS, strict=False):
                yield _table(series, batch, _states(sampler, batch))
                without_rows.pop(number, None)
                progress.advance(batch[-1].rows.item(-1) + 1 - first)
                first = batch[-1].rows.item(-1) + 1
    lack = f"bar {f'from {since} on ' if since else ''}with {FEWEST_BARS} sound bars up to it"
    if len(without_rows) == len(histories.series):
        raise CandlewickError(f"No series has a {lack}. Give more bars.")
    if without_rows:
        log.warning(
            "These series have no %s, and so no embedding: %s.", lack, some_of([*without_rows.values()])
        )


def _states(sampler: Sampler, runs: Sequence[Run]) -> NDArray[np.float32]:
    """[origins, d_model]"""
    # Levels and covariates are scaled on each context, so no two origins can share a pass.
    if isinstance(sampler, DenseSampler) and not sampler.engine.predictor.covariates:
        by_length = states_along(
            sampler, [run.history for run in runs], [run.lengths.item(0) for run in runs]
        )
    else:
        by_length = [_one_by_one(sampler, run) for run in runs]
    return np.concatenate(
        [own[run.lengths - run.lengths[0]] for own, run in zip(by_length, runs, strict=True)]
    )


def _one_by_one(sampler: Sampler, run: Run) -> NDArray[np.float32]:
    covariates = sampler.engine.predictor.covariates
    lengths = range(run.lengths[0], len(run.history) + 1)
    contexts = [cut(run.history, length, run.wanted, covariates) for length in lengths]
    return sampler.embed(contexts, future_of(contexts, 1, None, None))


def _table(series: History, runs: Sequence[Run], states: NDArray[np.float32]) -> pyarrow.Table:
    rows = np.concatenate([run.rows for run in runs])
    labels = {"symbol": pyarrow.repeat(series.symbol, len(rows)), "timestamp": series.timestamps[rows]}
    return pyarrow.table(labels | {f"e{number}": column for number, column in enumerate(states.T.copy())})
