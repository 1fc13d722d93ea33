"""From whatever a user passes as candles to the history of each series."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

import pandas as pd

from candlewick.forecast.history import History, split_series
from candlewick_data.errors import CandlewickError
from candlewick_data.read import read_candles

Source = str | Path | Sequence[str | Path] | pd.DataFrame
Candles = Source | Mapping[str, Source]


def read_histories(candles: Candles) -> tuple[Sequence[History], bool]:
    """The series, and whether results need a series axis. A mapping always gives one."""
    if not isinstance(candles, Mapping):
        histories = _read(candles)
        return histories, len(histories) > 1
    if not candles:
        raise CandlewickError("There are no candles to forecast. Give at least one series.")
    return [_only_series(str(symbol), source) for symbol, source in candles.items()], True


def lone_symbol(source: Source) -> str:
    """A name for a source of one series, which `read_candles` leaves without one."""
    if isinstance(source, pd.DataFrame):
        return str(source["symbol"].iloc[0]) if "symbol" in source else ""
    first = str(source if isinstance(source, str | PathLike) else source[0])
    return Path(first).stem if "://" not in first and Path(first).expanduser().is_file() else ""


def _read(source: Source) -> list[History]:
    if isinstance(source, Iterator | set):  # such as a glob
        source = list(source)
    parts = source if isinstance(source, list | tuple) else [source]
    if not isinstance(source, pd.DataFrame) and not all(isinstance(part, str | PathLike) for part in parts):
        raise CandlewickError(
            f"Cannot read candles from this {type(source).__name__}. Give a DataFrame, a path, "
            "a list of paths, or a mapping from symbols to one of those."
        )
    histories = split_series(read_candles(source))
    return histories if len(histories) > 1 else [replace(histories[0], symbol=lone_symbol(source))]


def _only_series(symbol: str, source: Source) -> History:
    try:
        histories = _read(source)
    except CandlewickError as error:
        raise CandlewickError(f"{symbol}: {error}") from error
    if len(histories) != 1:
        raise CandlewickError(f"The candles of {symbol} hold {len(histories)} series. Give one a symbol.")
    return replace(histories[0], symbol=symbol)
