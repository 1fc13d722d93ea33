"""Gives contexts the values of known-future covariates over the horizon, from a user's table."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from candlewick.forecast.future import rows_at
from candlewick.model.covariates import Covariate
from candlewick.windows.covariates import check_data, needed_in_context, reading
from candlewick.windows.history import History
from candlewick_data.covariates import labels_in
from candlewick_data.errors import CandlewickError, some_of
from candlewick_data.read.config import ReadConfig, ReadSettings, spelling
from candlewick_data.read.schedule import Schedule, read_schedule

log = logging.getLogger(__name__)


def warn_of_empty(covariates: Sequence[Covariate], contexts: Sequence[History]) -> None:
    """Warns of each covariate that has no value in some context."""
    for name in needed_in_context(covariates):
        if empty := [each.symbol for each in contexts if np.isnan(each.covariates[name][: len(each)]).all()]:
            whose = f" of {some_of(empty)}" if any(empty) else ""
            log.warning("The context%s has no value of '%s', so the forecast does without it.", whose, name)


def with_future(
    covariates: Sequence[Covariate],
    contexts: Sequence[History],
    timestamps: NDArray[np.datetime64],
    future: Schedule | None,
    read: ReadSettings,
) -> list[History]:
    """Returns the contexts with their known-future covariates at the timestamps [series, horizon]."""
    known = [each for each in covariates if each.known]
    if future is None and not known:
        return list(contexts)
    if not known:
        raise CandlewickError("This model reads no known-future covariate. Leave out the future values.")
    if future is None:
        raise CandlewickError(
            f"This model needs the future values of {', '.join(each.name for each in known)}. Give a table "
            f"of timestamp and those columns as --future FILE or future=, with a row for each of the "
            f"{timestamps.shape[1]} bars from {pd.Timestamp(timestamps.min())}."
        )
    config = reading(known, ReadConfig.of(spelling(read)))
    tables, labels = read_schedule(future, config)
    if len(tables) == len(contexts) == 1 and not contexts[0].symbol:
        tables = {None: tables.popitem()[1]}
    extended = []
    for context, times in zip(contexts, timestamps.astype("M8[ns]").view(np.int64), strict=True):
        table = tables.get(context.symbol, tables.get(None))
        rows, missing = (None, times) if table is None else rows_at(table, times, context)
        if rows is None or len(missing):
            first = missing[0]
            others = f" It has only {some_of(list(map(str, tables)))}." if table is None and tables else ""
            raise CandlewickError(
                f"The future values have no row for {f'{context.symbol} at ' * bool(context.symbol)}"
                f"{pd.Timestamp(first)}. Give one for each bar of the horizon, with empty cells for what is "
                f"unknown. If the market is closed then, give its exchange or the timestamps.{others}"
            )
        ahead = dict(zip(config.covariate_names, rows.covariates, strict=True))
        found = {name: labels_in(ahead[name], labels) for name in config.categorical}
        check_data(known, dict.fromkeys(ahead) | found)
        joined = {name: np.append(context.covariates[name], values) for name, values in ahead.items()}
        extended.append(replace(context, covariates={**context.covariates, **joined}))
    return extended
