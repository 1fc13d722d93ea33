"""Sampled paths, and what can be read from them."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
lazy from matplotlib.figure import Figure

from candlewick.forecast import risk
from candlewick.forecast.notes import LEFT_OUT, REPAIRED, SPLIT, Note, table_of
from candlewick.forecast.portfolio import Holding, Portfolio
from candlewick.forecast.risk import RISK_LEVEL
from candlewick.forecast.sources import Candles, read_histories
from candlewick.forecast.weights import Weights, check_symbols, weights_of
from candlewick.outputs import check_apart, save_chart, save_table
from candlewick.windows.history import CLOSE, HIGH, LOW, History
from candlewick.windows.quantiles import BANDS, band, quantiles
from candlewick_data.bars import COLUMNS, Floats
from candlewick_data.errors import CandlewickError
lazy from candlewick.charts.fan import Fan, fan_chart

log = logging.getLogger(__name__)

MOST_CHARTED_SERIES = 24


@dataclass(frozen=True, eq=False, repr=False)
class Forecast:
    """The forecast of one series, or of several.

    With several, every array has a leading axis in the order of `symbols`, every table has a symbol level,
    and `forecast[symbol]` is the forecast of one.
    """

    paths: Floats  # [paths, horizon, 6]: open, high, low, close, volume, amount
    timestamps: NDArray[np.datetime64]  # [horizon]
    contexts: Sequence[History]
    calibrated: bool = False
    notes: Sequence[Note] = ()
    stale: Mapping[str, pd.Timestamp] = field(default_factory=dict)  # the last bars of series that lag others
    skipped: Mapping[str, str] = field(default_factory=dict)  # the series that could not be forecast, and why
    sources: Sequence[str] = ()  # what was read, which saving must not replace
    joint: bool = False  # whether path k of all the series that share an origin is one scenario
    endings: Sequence[History] = ()  # the latest bars as they were given, of which contexts may lack the last

    def __repr__(self) -> str:
        paths, horizon = self.paths.shape[-3:-1]
        state = "calibrated" if self.calibrated else "uncalibrated"
        return f"Forecast({len(self.contexts)} series, {paths} paths of {horizon} bars, {state})"

    def __str__(self) -> str:
        """The close at the end of the horizon."""
        horizon = self.paths.shape[-2]
        levels = [0.1, 0.5, 0.9]
        values = np.moveaxis(quantiles(self.paths[..., CLOSE], levels, axis=-2), 0, -1)
        ends = self._summary(self._table(values, levels)).iloc[horizon - 1 :: horizon]
        ends.insert(ends.shape[1] - 5, "last_close", self.last_close.ravel())
        return f"{self!r}\n{ends.to_string(index=False, max_rows=40, float_format='{:.7g}'.format)}"

    def __getitem__(self, symbol: str) -> Self:
        if str(symbol) in self.skipped:
            raise CandlewickError(self.skipped[str(symbol)])
        if symbol not in self:
            raise CandlewickError(f"No series '{symbol}' in this forecast. See its `symbols`.")
        return self._series(self.symbols.index(str(symbol)))

    def __contains__(self, symbol: object) -> bool:
        return str(symbol) in self.symbols

    def __len__(self) -> int:
        return len(self.contexts)

    def __iter__(self) -> Iterator[Self]:
        return map(self._series, range(len(self.contexts)))

    @property
    def symbols(self) -> list[str]:
        """The symbol of each series."""
        return [context.symbol for context in self.contexts]

    @property
    def left_out(self) -> pd.DataFrame:
        """The symbol, timestamp and reason of each recent bar that the model did not read."""
        return table_of(self.notes, LEFT_OUT)

    @property
    def repaired(self) -> pd.DataFrame:
        """The same for each bar that it read in a repaired form, and for each split that was adjusted for."""
        return table_of(self.notes, REPAIRED, SPLIT)

    @property
    def last_close(self) -> Floats:
        """The close that the paths start from."""
        return np.array([context.bars[-1, CLOSE] for context in self.contexts]).reshape(self.paths.shape[:-3])

    def quantiles(self, levels: ArrayLike | None = None, column: str = "close") -> pd.DataFrame:
        """Returns a table with a row for each timestamp and a column for each level.

        A level that there are too few paths for is refused. Of the default levels, such a one only warns.
        """
        if column not in COLUMNS:
            raise CandlewickError(f"Unknown column '{column}'. Use one of {', '.join(COLUMNS)}.")
        return self._table(*risk.quantiles_by_bar(self.paths[..., COLUMNS.index(column)], levels))

    def mean(self) -> pd.DataFrame:
        """Returns the mean bar at each timestamp."""
        return self._table(self.paths.mean(axis=-3), COLUMNS)

    def probability_up(self, bars: int | None = None) -> Floats:
        """Returns the share of paths that close above the last close after `bars`, by default the horizon."""
        share: Floats = (self._first(bars)[..., -1, CLOSE] > self._last_close).mean(axis=-1)
        return share

    def probability_touch(self, price: ArrayLike, bars: int | None = None) -> Floats:
        """Returns the share of paths whose highs or lows reach a price from the last close."""
        target = np.asarray(price, np.float64)[..., None]
        paths = self._first(bars)
        if np.isnan(target).any() or (self._several and target.size not in (1, len(self))):
            raise CandlewickError(
                f"Give one price, or one for each of the {len(self)} series, not {price!r}."
            )
        above = paths[..., HIGH].max(axis=-1) >= target
        below = paths[..., LOW].min(axis=-1) <= target
        touched = (above | (target <= self._last_close)) & (below | (target >= self._last_close))
        share: Floats = touched.mean(axis=-1)
        return share

    def returns(self, bars: int | None = None) -> Floats:
        """Returns each path's simple return from the last close."""
        return self._first(bars)[..., -1, CLOSE] / self._last_close - 1

    def volatility(self, bars: int | None = None) -> Floats:
        """Returns each path's realised volatility: the root of its summed squared log returns."""
        logs = np.log(self._first(bars)[..., CLOSE] / self._last_close[..., None])
        return np.asarray(np.linalg.norm(np.diff(logs, prepend=0), axis=-1))

    def value_at_risk(self, level: float = RISK_LEVEL, bars: int | None = None) -> Floats:
        """Returns the loss of a long position that is exceeded with this chance.

        It is a share of the last close. A level of 0.99 means the same as 0.01.
        """
        return risk.value_at_risk(self._long_returns(bars), level)

    def expected_shortfall(self, level: float = RISK_LEVEL, bars: int | None = None) -> Floats:
        """Returns the mean loss beyond the value at risk."""
        return risk.expected_shortfall(self._long_returns(bars), level)

    def portfolio(self, weights: Weights) -> Portfolio:
        """Returns the paths of a portfolio. `weights` is a mapping from symbols, a Series or a file.

        A weight is a share of the capital, and negative for a short position. Every series needs one.
        """
        risk.check_drawn(self.paths[..., CLOSE])
        weights = weights_of(weights)
        for symbol, reason in self.skipped.items():
            if weights.pop(symbol, 0):
                raise CandlewickError(f"{symbol} is held, but was not forecast. {reason}")
        check_symbols(weights, self.symbols)
        holdings = [
            Holding(
                weight,
                (each.endings or each.contexts)[0],
                float(each.last_close),
                each.paths,
                each.timestamps,
            )
            for each in self
            if (weight := weights[each.symbols[0]])
        ]
        if len(holdings) > 1 and not self.joint:
            log.warning(
                "These paths are independent, so the portfolio's risk ignores how holdings move together."
            )
        return Portfolio.of(holdings)

    def to_frame(self) -> pd.DataFrame:
        """Returns every bar of every path, one to a row: (symbol,) path, timestamp and the six columns."""
        frame = pd.DataFrame(self.paths.reshape(-1, len(COLUMNS)), columns=list(COLUMNS))
        shape = self.paths.shape[:-1]
        frame.insert(0, "timestamp", np.broadcast_to(self.timestamps[..., None, :], shape).ravel())
        frame.insert(0, "path", np.broadcast_to(np.arange(shape[-2])[:, None], shape).ravel())
        if self._several:
            frame.insert(0, "symbol", pd.Index(self.symbols).repeat(shape[-2] * shape[-1]))
        return frame

    def summary(self, levels: ArrayLike | None = None) -> pd.DataFrame:
        """Returns the mean close at each timestamp, its chance of being up, and its quantiles."""
        return self._summary(self.quantiles(levels))

    def save(self, file: str | Path, levels: ArrayLike | None = None) -> Path:
        """Writes the summary as CSV, Parquet or JSON."""
        return save_table(self.summary(levels), self._apart(file))

    def save_paths(self, file: str | Path) -> Path:
        """Writes every path as CSV, Parquet or JSON."""
        return save_table(self.to_frame(), self._apart(file))

    def save_plot(self, file: str | Path, truth: Candles | None = None) -> Path:
        """Writes the chart as PNG, SVG or PDF."""
        return save_chart(self.plot(truth), file)

    def plot(self, truth: Candles | None = None) -> Figure:
        """Draws recent candles and the fan of the close, and on top any bars in `truth` that followed."""
        if len(self) > MOST_CHARTED_SERIES:
            log.warning(
                "The chart shows the first %d of %s series. Pick others by --symbol or `forecast[symbol]`.",
                MOST_CHARTED_SERIES,
                f"{len(self):,}",
            )
        true_closes = {} if truth is None else self._true_closes(truth)
        fans = []
        for series in islice(self, MOST_CHARTED_SERIES):
            context = series.contexts[0]
            closes = series.paths[..., CLOSE]
            fan = Fan(
                title=context.symbol,
                note=f"{len(closes):,} paths, {'calibrated' if self.calibrated else 'uncalibrated'}",
                timestamps=np.concatenate([context.timestamps, series.timestamps]),
                candles=context.bars,
                closes=closes,
                median=np.median(closes, axis=0),
                bands={level: band(closes, level, axis=0) for level in BANDS},
                truth=true_closes.get(context.symbol),
            )
            fans.append(fan)
        return fan_chart(fans)

    @property
    def _several(self) -> bool:
        return self.paths.ndim == 4

    @property
    def _last_close(self) -> Floats:
        """Shaped to broadcast over paths."""
        return self.last_close[..., None]

    def _long_returns(self, bars: int | None) -> Floats:
        risk.check_drawn(self.paths[..., CLOSE])
        risk.check_priced(self.symbols, self.last_close.ravel())
        return self.returns(bars)

    def _summary(self, by_level: pd.DataFrame) -> pd.DataFrame:
        closes = self.paths[..., CLOSE]
        up = closes > self._last_close[..., None]
        moments = self._table(np.stack([closes, up], -1).mean(axis=-3), ["mean", "probability_up"])
        return pd.concat([moments, by_level.rename(columns="q{:g}".format)], axis=1).reset_index()

    def _series(self, index: int) -> Self:
        if not self._several:
            return self
        context = self.contexts[index]
        notes = [note for note in self.notes if note.symbol == context.symbol]
        stale = {context.symbol: self.stale[context.symbol]} if context.symbol in self.stale else {}
        return replace(
            self,
            paths=self.paths[index],
            timestamps=self.timestamps[index],
            contexts=[context],
            endings=self.endings[index : index + 1],
            notes=notes,
            stale=stale,
            skipped={},
        )

    def _apart(self, file: str | Path) -> Path:
        path = Path(file).expanduser()
        check_apart([path], self.sources)
        return path

    def _first(self, bars: int | None) -> Floats:
        risk.check_bars(bars, self.paths.shape[-2])
        return self.paths[..., :bars, :]

    def _table(self, values: Floats, columns: Sequence[Any]) -> pd.DataFrame:
        index: pd.Index = pd.DatetimeIndex(self.timestamps.ravel(), name="timestamp")
        if self._several:
            symbols = pd.Index(self.symbols, name="symbol").repeat(self.timestamps.shape[-1])
            index = pd.MultiIndex.from_arrays([symbols, index])
        return pd.DataFrame(values.reshape(len(index), -1), index, list(columns))

    def _true_closes(self, truth: Candles) -> dict[str, Floats]:
        """The closes of the bars after each context, in their order: a holiday may have moved their dates."""
        histories = read_histories(truth)
        known = {history.symbol: history for history in histories.series}
        if not histories.several and len(self.contexts) == 1:
            known = {self.symbols[0]: histories.series[0]}
        closes = {}
        for context in self.contexts:
            if history := known.get(context.symbol):
                later = history.bars[history.timestamps > context.timestamps[-1], CLOSE]
                if len(later):
                    closes[context.symbol] = later[: self.paths.shape[-2]]
        if not closes:
            raise CandlewickError("The truth has no bars after the history. Check its dates and symbols.")
        return closes
