"""From whatever a user passes as candles to the history of each series."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from os import PathLike
from pathlib import Path

import pandas as pd

from candlewick.forecast.covariates import check_data, held_by, reading
from candlewick.forecast.history import History, split_series
from candlewick.model.covariates import Covariate
from candlewick_data.errors import CandlewickError
from candlewick_data.read import read_candles
from candlewick_data.read.chunks import UnreadableError
from candlewick_data.read.config import ReadConfig, ReadSettings
from candlewick_data.read.covariates import AbsentCovariateError

Source = str | Path | Sequence[str | Path] | pd.DataFrame
Candles = Source | Mapping[str, Source]


def read_histories(
    candles: Candles, covariates: Sequence[Covariate] = (), read: ReadSettings | None = None
) -> tuple[Sequence[History], bool]:
    """The series, and whether results need a series axis. A mapping always gives one."""
    read = read or {}
    if not isinstance(candles, Mapping):
        histories = _read(candles, covariates, read)
        return histories, len(histories) > 1
    if not candles:
        raise CandlewickError("There are no candles to forecast. Give at least one series.")
    return [_only_series(str(symbol), source, covariates, read) for symbol, source in candles.items()], True


def paths_in(candles: Candles) -> list[str]:
    """Returns the files, folders and patterns among the candles."""
    if isinstance(candles, str | PathLike):
        return [str(candles)]
    parts = candles.values() if isinstance(candles, Mapping) else candles
    return [] if isinstance(parts, pd.DataFrame) else [path for part in parts for path in paths_in(part)]


def read_with(covariates: Sequence[Covariate], source: Source, read: ReadSettings) -> pd.DataFrame:
    """Candles, with the columns of a model's covariates."""
    if not covariates:
        return read_candles(source, incomplete=True, **read)
    try:
        candles = read_candles(source, incomplete=True, **asdict(reading(covariates, ReadConfig.of(read))))
    except UnreadableError as error:
        if not isinstance(error.__cause__, AbsentCovariateError):
            raise
        hint = " read_candles drops a column unless it is named in covariates= or categorical=."
        raise CandlewickError(
            f"{error} The model reads {', '.join(map(str, covariates))}."
            + hint * isinstance(source, pd.DataFrame)
        ) from error
    check_data(covariates, held_by(candles))
    return candles


def lone_symbol(source: Source, read: ReadSettings) -> str:
    """A name for a source of one series, which `read_candles` leaves without one."""
    if isinstance(source, pd.DataFrame) and "symbol" in source:
        return str(source["symbol"].iloc[0])
    if isinstance(source, pd.DataFrame) or read.get("symbol"):
        return str(read.get("symbol") or "")
    first = str(source if isinstance(source, str | PathLike) else source[0])
    return Path(first).stem if "://" not in first and Path(first).expanduser().is_file() else ""


def _read(source: Source, covariates: Sequence[Covariate], read: ReadSettings) -> list[History]:
    if isinstance(source, Iterator | set):  # such as a glob
        source = list(source)
    parts = source if isinstance(source, list | tuple) else [source]
    if not isinstance(source, pd.DataFrame) and not all(isinstance(part, str | PathLike) for part in parts):
        raise CandlewickError(
            f"Cannot read candles from this {type(source).__name__}. Give a DataFrame, a path, "
            "a list of paths, or a mapping from symbols to one of those."
        )
    histories = split_series(read_with(covariates, source, read))
    return histories if len(histories) > 1 else [replace(histories[0], symbol=lone_symbol(source, read))]


def _only_series(symbol: str, source: Source, covariates: Sequence[Covariate], read: ReadSettings) -> History:
    try:
        histories = _read(source, covariates, read)
    except CandlewickError as error:
        raise CandlewickError(f"{symbol}: {error}") from error
    if len(histories) != 1:
        raise CandlewickError(f"The candles of {symbol} hold {len(histories)} series. Give one a symbol.")
    return replace(histories[0], symbol=symbol)
