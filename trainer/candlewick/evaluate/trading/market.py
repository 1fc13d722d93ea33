"""The prices of many stocks on one timeline. Gains are counted in hindsight, and contexts are not."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from candlewick.evaluate.trading.sessions import check_in_step, common_step, session_numbers, usual_stamps
from candlewick.forecast.covariates import visible
from candlewick.forecast.history import CLOSE, OPEN, TRADING, History, split_series
from candlewick.model.covariates import Covariate
from candlewick_data.bars import COLUMNS, PRICES, Bars, Flags, Floats
from candlewick_data.errors import CandlewickError
from candlewick_data.frequency import DAY, infer_step
from candlewick_data.judge import BAD_TICK, Judgement, judge
from candlewick_data.judge.context import sound_context
from candlewick_data.judge.misreading import check_reading, explain, refusal, unless_misread
from candlewick_data.judge.rules import CleaningConfig

MOST_CELLS = 50_000_000  # bars × stocks
LONGEST_LOCK = 60  # in bars. A longer run of single prices is a history of closes alone


class Findings(NamedTuple):
    """What the judge found in a stock's whole history, by the market's bars."""

    bad_ticks: list[int]
    splits: dict[int, float]  # the new scale over the old
    real_jumps: list[int]


@dataclass(frozen=True)
class Market:
    histories: list[History]  # as the files have them
    times: NDArray[np.datetime64]  # [bars]: one for each session
    stamps: "pd.Series[pd.Timestamp]"  # for each timestamp in the data, that of its session
    # Each [bars, stocks]. Prices are free of bad ticks and splits: they keep the scale of the first bar.
    opens: Floats  # NaN where a stock has no bar
    closes: Floats  # the latest one known, or NaN before the first
    trading: Flags  # false in a halt: no bar, or no volume from a stock that has reported some
    locked: Flags  # true where a stock moved to one price for the whole bar, as at a limit of any size
    step: int
    cleaning: CleaningConfig
    findings: list[Findings]  # for each stock
    skipped: list[str]  # why each misread stock is not among them

    @classmethod
    def of(
        cls, candles: pd.DataFrame, cleaning: CleaningConfig | None = None, skip_misread: bool = False
    ) -> Self:
        """From a table of `read_candles`."""
        cleaning = cleaning or CleaningConfig()
        histories, skipped = list[History](), list[str]()
        for history in split_series(_priced(candles)):
            bars, cause = check_reading(_as_bars(history), cleaning)
            if cause:
                skipped.append(explain(history.symbol, cause))
            else:
                histories.append(replace(history, bars=bars.candles.T))
        if skipped and not (skip_misread and histories):
            raise refusal(skipped)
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
        locked, findings = np.zeros(shape, bool), []
        for stock, history in enumerate(histories):
            rows, traded = np.searchsorted(times, history.timestamps), history.bars[:, TRADING.start] > 0
            judgement = judge(_as_bars(history), step, cleaning)
            bad_ticks = judgement.flags(BAD_TICK)
            opens[rows, stock], closes[rows, stock] = _true_prices(judgement)
            trading[rows, stock] = (traded | ~np.logical_or.accumulate(traded)) & ~bad_ticks
            locked[rows, stock] = _locked(history)
            splits = {int(rows[at]): ratio for at, ratio in judgement.splits.items()}
            findings.append(Findings(rows[bad_ticks].tolist(), splits, rows[judgement.real_jumps].tolist()))
        known = pd.DataFrame(closes).ffill().to_numpy()
        return cls(histories, times, stamps, opens, known, trading, locked, step, cleaning, findings, skipped)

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
        """A copy of the last `length` sound bars of a stock's first `known`, judged by those alone.

        It carries what is known of the horizon.
        """
        history = self.histories[stock]
        bars, rows, *_ = sound_context(_as_bars(history)[:known], length, self.step, self.cleaning)
        window = {
            name: np.append(values[rows], values[known : known + horizon])
            for name, values in history.covariates.items()
        }
        seen = visible(covariates, window, len(rows))
        return replace(
            history, timestamps=history.timestamps[rows], bars=bars.candles.T.copy(), covariates=seen
        )

    def scale(self, bar: int, stock: int) -> float:
        """What turns one of these prices into the one that was quoted."""
        return math.prod(ratio for at, ratio in self.findings[stock].splits.items() if at <= bar)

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


def index_returns(
    candles: pd.DataFrame, times: NDArray[np.datetime64], cleaning: CleaningConfig | None = None
) -> Floats:
    """The returns of one series over `times`, bought at the first open."""
    if "symbol" in candles:
        raise CandlewickError("The index must be a single series. Give a file that holds only that one.")
    prices, cleaning = _priced(candles), cleaning or CleaningConfig()
    own = prices["timestamp"].to_numpy("M8[ns]").view(np.int64)
    wanted = times.astype("M8[ns]").view(np.int64)
    bars, step = Bars(own, prices[list(COLUMNS)].to_numpy(np.float64).T), infer_step(own)
    bars = unless_misread(bars, cleaning, "The index")
    if step and step == infer_step(wanted):
        own, wanted = np.split(session_numbers(np.append(own, wanted), step), [len(own)])
    if wanted[0] not in own or own[-1] < wanted[-1]:
        raise CandlewickError(
            f"The index must have bars from {pd.Timestamp(times[0])} to {pd.Timestamp(times[-1])}. "
            "Give a longer one, or set `since` and `until`."
        )
    opens, closes = _true_prices(judge(bars, step or DAY, cleaning))
    rows = np.searchsorted(own, wanted, side="right") - 1
    levels = np.append(opens[rows[0]], closes[rows])
    return np.asarray(levels[1:] / levels[:-1] - 1)


def _as_bars(history: History) -> Bars:
    return Bars(history.timestamps.view(np.int64), history.bars.T)


def _true_prices(judgement: Judgement) -> Floats:
    """Opens and closes [2, bars] at the first bar's scale. In a bad tick, the last sound close stands."""
    prices = judgement.bars.values[[OPEN, CLOSE]] / judgement.scales()
    if BAD_TICK in judgement.left_out:
        sound, wrong = np.flatnonzero(~judgement.flags(BAD_TICK)), judgement.left_out[BAD_TICK]
        prices[:, wrong] = prices[1, sound[np.maximum(sound.searchsorted(wrong) - 1, 0)]]
    return np.asarray(prices)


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
