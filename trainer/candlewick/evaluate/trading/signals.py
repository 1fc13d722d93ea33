"""Signals [bars, stocks]: each is known at its bar's close, and NaN where there is none."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import compress, product
from pathlib import Path

import numpy as np
import pandas as pd
import xxhash

from candlewick.evaluate.config import BacktestConfig
from candlewick.evaluate.external import read_table
from candlewick.evaluate.store import Store
from candlewick.evaluate.trading.market import Market
from candlewick.windows.history import FEWEST_BARS, History
from candlewick.windows.windows import Inputs
from candlewick_data.bars import Flags, Floats, Integers
from candlewick_data.errors import CandlewickError
from candlewick_data.progress import Progress
from candlewick_data.times.calendars import future_timestamps
from candlewick_data.times.zones import convert

BATCH_WINDOWS = 512
BATCH_BARS = 100  # in a row for each stock, which a model of moves reads in one pass


def forecast_signals(store: Store, market: Market, bars: range, config: BacktestConfig) -> Floats:
    """Returns signals for trading in `bars`: the mean forecast close over the horizon, as a return."""
    has_bar = np.isfinite(market.opens)
    known = has_bar.cumsum(axis=0)
    wanted = (has_bar & (known >= config.fewest_bars))[bars.start - 1 : bars.stop - 1]
    signals = np.full(has_bar.shape, np.nan)
    length = config.history(market.step)
    with Progress(f"{store.model.name}: signals", int(wanted.sum())) as progress:
        for rows, stocks in _batches(wanted, bars.start - 1):
            contexts = [
                market.context(stock, count, length, store.model.covariates, config.horizon)
                for stock, count in zip(stocks, known[rows, stocks], strict=True)
            ]
            # A stock that has been halted since it was listed has nothing to forecast from.
            enough = np.array([len(context) >= FEWEST_BARS for context in contexts])
            if enough.any():
                inputs = _inputs(market, rows[enough], list(compress(contexts, enough)), config.horizon)
                mean = store.forecast(_hash(inputs), partial(Inputs, *inputs)).mean
                if mean is None:
                    raise CandlewickError(f"{store.model.name} forecasts no prices. Backtest another model.")
                signals[rows[enough], stocks[enough]] = mean.mean(axis=1)
            progress.advance(len(rows))
    return signals


def read_signals(file: Path, market: Market) -> Floats:
    """Reads a table of timestamp, symbol and signal."""
    table = read_table(file)
    try:
        times = _market_stamps(table["timestamp"], market.zone)
        values = pd.to_numeric(table["signal"]).astype(float)
        tidy = pd.DataFrame({"timestamp": times, "symbol": table["symbol"].astype(str), "signal": values})
        tidy["timestamp"] = market.stamps.reindex(times).to_numpy()
        wide = tidy.dropna(subset="timestamp").set_index(["timestamp", "symbol"])["signal"].unstack()
    except (KeyError, ValueError, TypeError) as error:
        raise CandlewickError(
            f"Cannot use the signals in {file} ({error}). Give the columns timestamp, symbol and signal, "
            "with one row for each time and symbol."
        ) from error
    signals = wide.reindex(index=market.instants, columns=market.symbols).to_numpy(np.float64)
    if not np.isfinite(signals).any():
        raise CandlewickError(
            f"No row of {file} has a timestamp and a symbol of the data, such as "
            f"{pd.Timestamp(market.times[-1])} and {market.symbols[0]}. Stamp each with its last known bar."
        )
    return np.where(np.isfinite(signals), signals, np.nan)


def signal_table(signals: Floats, market: Market) -> pd.DataFrame:
    """Returns the table that `read_signals` reads. Its timestamps carry their zone if an hour repeats."""
    rows, stocks = np.nonzero(np.isfinite(signals))
    times = pd.DatetimeIndex(market.times)
    if not times.is_unique:
        times = pd.DatetimeIndex(market.instants, tz="UTC").tz_convert(market.zone)
    symbols = pd.Index(market.symbols)[stocks]
    return pd.DataFrame({"timestamp": times[rows], "symbol": symbols, "signal": signals[rows, stocks]})


def _batches(wanted: Flags, first_row: int) -> Iterator[tuple[Integers, Integers]]:
    """Yields rows and stocks, oldest first. Later bars change no earlier batch, so it can be reused."""
    width = BATCH_WINDOWS // BATCH_BARS
    for row, stock in product(range(0, wanted.shape[0], BATCH_BARS), range(0, wanted.shape[1], width)):
        stocks, rows = wanted[row : row + BATCH_BARS, stock : stock + width].T.nonzero()
        if len(rows):
            yield rows + row + first_row, stocks + stock


def _market_stamps(column: pd.Series, zone: str | None) -> pd.Series:
    """Timestamps as `Market.stamps` has them."""
    if zone is None:
        return pd.to_datetime(column, format="ISO8601").dt.tz_localize(None)
    times = pd.to_datetime(column, format="ISO8601", utc=True).dt.tz_localize(None)
    if pd.to_datetime(column.dropna()[:1], format="ISO8601").dt.tz is not None:
        return times
    # A wall time that the clocks showed twice counts as the later one, which cannot look ahead.
    local = times.dt.tz_localize(zone, ambiguous=np.zeros(len(times), bool), nonexistent="NaT")
    return local.dt.tz_convert(None)


def _inputs(market: Market, rows: Integers, contexts: Sequence[History], horizon: int) -> Inputs:
    days, which = np.unique(rows, return_inverse=True)
    pasts = [market.times[: day + 1] for day in days]
    futures = future_timestamps(pasts, horizon, zones=[market.zone] * len(days))[which]
    for future, context in zip(futures.view(np.int64), contexts, strict=True):
        if market.zone and context.zone:
            future[:] = convert(future, market.zone, context.zone)
    ids = [f"{context.symbol} {time}" for context, time in zip(contexts, market.instants[rows], strict=True)]
    return Inputs(ids, contexts, futures)


def _hash(inputs: Inputs) -> str:
    digest = xxhash.xxh3_128(f"{inputs.ids} {inputs.horizon}".encode() + inputs.futures.tobytes())
    for context in inputs.contexts:
        digest.update(context.timestamps.tobytes() + context.bars.tobytes())
        for values in context.covariates.values():
            digest.update(values.tobytes())
    return digest.hexdigest()
