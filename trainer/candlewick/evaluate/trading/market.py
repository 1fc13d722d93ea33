"""The prices of many stocks on one timeline. They are not cleaned, since cleaning looks ahead."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from candlewick.evaluate.trading.sessions import check_in_step, common_step, session_numbers, usual_stamps
from candlewick.forecast.covariates import visible
from candlewick.forecast.history import CLOSE, OPEN, TRADING, History, split_series
from candlewick.model.covariates import Covariate
from candlewick_data.bars import PRICES, Flags, Floats
from candlewick_data.errors import CandlewickError
from candlewick_data.frequency import infer_step

MOST_CELLS = 50_000_000  # bars × stocks
LONGEST_LOCK = 60  # in bars. A longer run of single prices is a history of closes alone


@dataclass(frozen=True)
class Market:
    histories: list[History]
    times: NDArray[np.datetime64]  # [bars]: one for each session
    stamps: "pd.Series[pd.Timestamp]"  # for each timestamp in the data, that of its session
    # Each [bars, stocks].
    opens: Floats  # NaN where a stock has no bar
    closes: Floats  # the latest one known, or NaN before the first
    trading: Flags  # false in a halt: no bar, or no volume from a stock that has reported some
    locked: Flags  # true where a stock moved to one price for the whole bar, as at a limit of any size

    @classmethod
    def of(cls, candles: pd.DataFrame) -> Self:
        """From a table of `read_candles`."""
        histories = split_series(_priced(candles))
        if len(histories) < 2:
            raise CandlewickError("A backtest ranks stocks, and the data has just one. Give many.")
        step = common_step(histories)
        stamps = usual_stamps(histories, step)
        histories = [_restamped(history, stamps) for history in histories]
        times = np.unique(stamps.to_numpy())
        check_in_step(histories, times.view(np.int64), step)
        shape = len(times), len(histories)
        if shape[0] * shape[1] > MOST_CELLS:
            raise CandlewickError(
                f"{shape[1]:,} stocks over {shape[0]:,} bars are more than the {MOST_CELLS:,} prices that a "
                "backtest holds. Give fewer stocks, or coarser bars."
            )
        opens, closes, trading = np.full(shape, np.nan), np.full(shape, np.nan), np.zeros(shape, bool)
        locked = np.zeros(shape, bool)
        for stock, history in enumerate(histories):
            rows, traded = np.searchsorted(times, history.timestamps), history.bars[:, TRADING.start] > 0
            opens[rows, stock], closes[rows, stock] = history.bars[:, OPEN], history.bars[:, CLOSE]
            trading[rows, stock] = traded | ~np.logical_or.accumulate(traded)
            locked[rows, stock] = _locked(history)
        return cls(histories, times, stamps, opens, pd.DataFrame(closes).ffill().to_numpy(), trading, locked)

    @property
    def symbols(self) -> list[str]:
        return [history.symbol for history in self.histories]

    @cached_property
    def ended(self) -> Flags:
        """[bars, stocks]: true after a stock's last bar."""
        return np.asarray(
            self.times[:, None] > np.array([history.timestamps[-1] for history in self.histories])
        )

    @cached_property
    def gaps(self) -> Floats:
        """[bars, stocks]: from the last close to the open."""
        return np.vstack([np.full(len(self.histories), np.nan), self.opens[1:] / self.closes[:-1] - 1])

    def context(
        self, stock: int, known: int, length: int, covariates: Sequence[Covariate] = (), horizon: int = 0
    ) -> History:
        """A copy of the last `length` of a stock's first `known` bars, with what is known of the horizon."""
        history, rows = self.histories[stock], slice(max(known - length, 0), known)
        window = {name: values[rows.start : known + horizon] for name, values in history.covariates.items()}
        seen = visible(covariates, window, known - rows.start)
        return History(history.timestamps[rows].copy(), history.bars[rows].copy(), history.symbol, seen)

    def check_unbroken(self, bars: slice) -> None:
        """Known-future covariates come from a stock's next rows, so a missing row would foretell a halt."""
        missing = np.isnan(self.opens[bars]) & ~np.isnan(self.closes[bars])
        if missing.any():
            bar, stock = np.argwhere(missing)[0]
            raise CandlewickError(
                f"{self.symbols[stock]} has no bar at {pd.Timestamp(self.times[bars][bar])}, which a model "
                "with known-future covariates would see coming. Give halted and delisted stocks a row for "
                "every bar, with their last price and a volume of 0."
            )

    def basket(self, bars: range) -> Floats:
        """The returns of equal weights in every listed stock, bought at the first open, free of costs."""
        before = self.closes[bars.start - 1 : bars.stop - 1].copy()
        before[0] *= 1 + np.nan_to_num(self.gaps[bars.start])
        returns = np.where(self.ended[bars], np.nan, self.closes[bars] / before - 1)
        return pd.DataFrame(returns).mean(axis=1).fillna(0).to_numpy()


def index_returns(candles: pd.DataFrame, times: NDArray[np.datetime64]) -> Floats:
    """The returns of one series over `times`, bought at the first open."""
    if "symbol" in candles:
        raise CandlewickError("The index must be a single series. Give a file that holds only that one.")
    prices = _priced(candles)
    own = prices["timestamp"].to_numpy("M8[ns]").view(np.int64)
    wanted = times.astype("M8[ns]").view(np.int64)
    if (step := infer_step(own)) and step == infer_step(wanted):
        own, wanted = np.split(session_numbers(np.append(own, wanted), step), [len(own)])
    if wanted[0] not in own or own[-1] < wanted[-1]:
        raise CandlewickError(
            f"The index must have bars from {pd.Timestamp(times[0])} to {pd.Timestamp(times[-1])}. "
            "Give a longer one, or set `since` and `until`."
        )
    prices = prices.iloc[np.searchsorted(own, wanted, side="right") - 1]
    levels = np.append(prices["open"].iloc[0], prices["close"])
    return np.asarray(levels[1:] / levels[:-1] - 1)


def _restamped(history: History, stamps: "pd.Series[pd.Timestamp]") -> History:
    """Of two rows in one session the later stands, as it does for a repeated timestamp."""
    times = stamps.to_numpy()[np.searchsorted(stamps.index.to_numpy(), history.timestamps)]
    latest = np.append(np.minimum.accumulate(times[::-1])[::-1][1:] > times[:-1], True)
    restamped = replace(history, timestamps=times)
    return restamped if latest.all() else restamped.where(latest)


def _locked(history: History) -> Flags:
    prices = history.bars[:, : len(PRICES)]
    flat = (prices == prices[:, :1]).all(axis=1)
    runs = np.cumsum(~flat)  # the same number for all flat bars in a row
    lengths = np.bincount(runs, flat)[runs]
    moved = np.append(True, prices[1:, OPEN] != prices[:-1, CLOSE])
    return np.asarray(flat & moved & (lengths <= LONGEST_LOCK) & (lengths < len(flat)))


def _priced(candles: pd.DataFrame) -> pd.DataFrame:
    """A row counts as missing unless all its prices are positive and finite."""
    prices = candles[list(PRICES)]
    return candles[((prices > 0) & (prices < np.inf)).all(axis=1)]
