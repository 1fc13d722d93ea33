"""From whatever a user passes as candles to the history of each series."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from os import PathLike
from pathlib import Path

import pandas as pd

from candlewick.model.covariates import Covariate
from candlewick.windows.covariates import check_data, held_by, reading
from candlewick.windows.history import History, split_series
from candlewick_data.errors import CandlewickError
from candlewick_data.read import read_candles
from candlewick_data.read.config import ReadConfig, ReadSettings
from candlewick_data.read.errors import AbsentCovariateError, UnreadableError

Source = str | Path | Sequence[str | Path] | pd.DataFrame


@dataclass(frozen=True)
class Histories:
    """Candles that have been read. They can be passed wherever candles can, and are not read again."""

    series: list[History]
    named: bool  # whether the user named each series, so that none may be skipped
    sources: list[str]  # the files, folders and patterns that were read

    @property
    def several(self) -> bool:
        """Whether results need an axis for the series."""
        return self.named or len(self.series) > 1


Candles = Source | Mapping[str, Source] | Histories


def read_histories(
    candles: Candles, covariates: Sequence[Covariate] = (), read: ReadSettings | None = None
) -> Histories:
    """Reads the series, with the columns of a model's covariates."""
    if isinstance(candles, Histories):
        return candles
    if not isinstance(candles, Mapping):
        return _read(candles, covariates, read or {})
    if not candles:
        raise CandlewickError("There are no candles to forecast. Give at least one series.")
    series = []
    sources = []
    for symbol, source in candles.items():
        try:
            found = _read(source, covariates, read or {})
        except CandlewickError as error:
            raise CandlewickError(f"{symbol}: {error}") from error
        if found.several:
            raise CandlewickError(
                f"The candles of {symbol} hold {len(found.series)} series. Give one a symbol."
            )
        series.append(replace(found.series[0], symbol=str(symbol)))
        sources += found.sources
    return Histories(series, named=True, sources=sources)


def _read(source: Source, covariates: Sequence[Covariate], read: ReadSettings) -> Histories:
    paths = [] if isinstance(source, pd.DataFrame) else _paths(source)
    series = split_series(
        _read_table(source if isinstance(source, pd.DataFrame) else paths, covariates, read)
    )
    if len(series) == 1:
        series = [replace(series[0], symbol=_lone_symbol(source, paths, read))]
    return Histories(series, named=False, sources=paths)


def _paths(source: object) -> list[str]:
    parts = list(source) if isinstance(source, list | tuple | set | Iterator) else [source]
    if not all(isinstance(part, str | PathLike) for part in parts):
        raise CandlewickError(
            f"Cannot read candles from this {type(source).__name__}. Give a DataFrame, a path, "
            "a list of paths, or a mapping from symbols to one of those."
        )
    return list(map(str, parts))


def _read_table(source: Source, covariates: Sequence[Covariate], read: ReadSettings) -> pd.DataFrame:
    if not covariates:
        return read_candles(source, incomplete=True, **read)
    try:
        candles = read_candles(source, incomplete=True, **asdict(reading(covariates, ReadConfig.of(read))))
    except UnreadableError as error:
        if not isinstance(error.__cause__, AbsentCovariateError):
            raise
        message = f"{error} The model reads {', '.join(map(str, covariates))}."
        if isinstance(source, pd.DataFrame):
            message += " read_candles drops a column unless it is named in covariates= or categorical=."
        raise CandlewickError(message) from error
    check_data(covariates, held_by(candles))
    return candles


def _lone_symbol(source: Source, paths: list[str], read: ReadSettings) -> str:
    """A name for a source of one series, which `read_candles` leaves without one."""
    if isinstance(source, pd.DataFrame) and "symbol" in source:
        return str(source["symbol"].iloc[0])
    if not paths or read.get("symbol"):
        return str(read.get("symbol") or "")
    file = Path(paths[0]).expanduser()
    return file.stem if "://" not in paths[0] and file.is_file() else ""
