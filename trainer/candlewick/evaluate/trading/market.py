"""The prices of many stocks on one timeline. Gains are counted in hindsight, and contexts are not."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from candlewick.evaluate.trading.sessions import (
    check_in_step,
    common_step,
    common_zone,
    in_utc,
    session_numbers,
    usual_stamps,
)
from candlewick.model.covariates import Covariate
from candlewick.windows.cut import judge_and_cut
from candlewick.windows.history import CLOSE, OPEN, TRADING, History, split_series
from candlewick_data.bars import PRICE_COLUMNS, Flags, Floats
from candlewick_data.errors import CandlewickError
from candlewick_data.judge import BAD_TICK, Judgement, judge
from candlewick_data.judge.misreading import explain, find_misreading, refusal, refuse_if_misread
from candlewick_data.judge.rules import CleaningConfig
from candlewick_data.read import SKIPPED
from candlewick_data.times.frequency import DAY, infer_step
from candlewick_data.times.zones import UTC, instants_of, wall_time

MOST_CELLS = 50_000_000  # bars × stocks
LONGEST_LOCK = 60  # in bars. A longer run of single prices is a history of closes alone


class Findings(NamedTuple):
    """What the judge found in a stock's whole history, by the market's bars."""

    bad_ticks: list[int]
    splits: dict[int, float]  # the new scale over the old
    real_jumps: list[int]


@dataclass(frozen=True)
class Market:
    """Stocks on one timeline of sessions."""

    histories: list[History]  # as the files have them
    times: NDArray[np.datetime64]  # [bars]: the wall time of each session
    zone: str | None  # of `times`, if the bars are intraday and their zone is known
    # For each timestamp in the data, that of its session. With a zone, both are instants.
    stamps: pd.Series[pd.Timestamp]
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
        """Takes a table from `read_candles`."""
        cleaning = cleaning or CleaningConfig()
        histories = []
        skipped = list(candles.attrs.get(SKIPPED, []))
        for history in split_series(_priced(candles)):
            if cause := find_misreading(history.as_bars()):
                skipped.append(explain(history.symbol, cause))
            else:
                histories.append(history)
        if skipped and not (skip_misread and histories):
            raise refusal(skipped)
        if len(histories) < 2:
            raise CandlewickError("A backtest ranks stocks, and the data has just one. Give many.")
        step = common_step(histories)
        zone = common_zone(histories, step)
        aligned = [in_utc(history, zone) for history in histories]
        stamps = usual_stamps(aligned, step)
        aligned = [_restamped(history, stamps) for history in aligned]
        times = np.unique(stamps.to_numpy())
        check_in_step(aligned, times.view(np.int64), step)
        shape = len(times), len(histories)
        if shape[0] * shape[1] > MOST_CELLS:
            raise CandlewickError(
                f"{shape[1]:,} stocks over {shape[0]:,} bars are more than the {MOST_CELLS:,} prices that a "
                "backtest holds. Give fewer stocks, or coarser bars."
            )
        opens = np.full(shape, np.nan)
        closes = np.full(shape, np.nan)
        trading = np.zeros(shape, bool)
        locked = np.zeros(shape, bool)
        findings = []
        for stock, history in enumerate(aligned):
            rows = np.searchsorted(times, history.timestamps)
            traded = history.bars[:, TRADING.start] > 0
            judgement = judge(history.as_bars(), step, cleaning)
            bad_ticks = judgement.flags(BAD_TICK)
            opens[rows, stock], closes[rows, stock] = _true_prices(judgement)
            trading[rows, stock] = (traded | ~np.logical_or.accumulate(traded)) & ~bad_ticks
            locked[rows, stock] = _locked(history)
            splits = {int(rows[at]): ratio for at, ratio in judgement.splits.items()}
            findings.append(Findings(rows[bad_ticks].tolist(), splits, rows[judgement.real_jumps].tolist()))
        closes = pd.DataFrame(closes).ffill().to_numpy()
        if zone:  # each model reads a stock in its own wall time, as a forecast would
            times = _in_zone(times, zone)
            zones = [history.zone or zone for history in histories]
            aligned = [
                replace(history, timestamps=_in_zone(history.timestamps, own), zone=own)
                for history, own in zip(aligned, zones, strict=True)
            ]
        return cls(
            aligned, times, zone, stamps, opens, closes, trading, locked, step, cleaning, findings, skipped
        )

    @property
    def symbols(self) -> list[str]:
        """The symbol of each stock."""
        return [history.symbol for history in self.histories]

    @cached_property
    def instants(self) -> NDArray[np.datetime64]:
        """The sessions [bars] in UTC if there is a zone. Unlike wall times, they never repeat."""
        return np.unique(self.stamps.to_numpy())

    @cached_property
    def ended(self) -> Flags:
        """Flags [bars, stocks] that are true after a stock's last bar."""
        return ~np.logical_or.accumulate(np.isfinite(self.opens)[::-1])[::-1]

    @cached_property
    def gaps(self) -> Floats:
        """The returns [bars, stocks] from the last close to the open."""
        return np.vstack([np.full(len(self.histories), np.nan), self.opens[1:] / self.closes[:-1] - 1])

    def tradable(self, limit: float | None) -> Flags:
        """Returns flags [bars, stocks] of where an open is neither halted, locked nor `limit` away."""
        return np.asarray(self.trading & ~self.locked & ~(np.abs(self.gaps) >= (limit or np.inf) - 1e-9))

    def context(
        self, stock: int, known: int, length: int, covariates: Sequence[Covariate] = (), horizon: int = 0
    ) -> History:
        """Returns what a forecast may know after a stock's first `known` bars."""
        history = self.histories[stock]
        return judge_and_cut(history, known, length, self.step, self.cleaning, covariates, horizon)[0]

    def scale(self, bar: int, stock: int) -> float:
        """Returns the factor that turns one of these prices into the one that was quoted."""
        return math.prod(ratio for at, ratio in self.findings[stock].splits.items() if at <= bar)

    def check_unbroken(self, bars: slice) -> None:
        """Refuses missing rows, which would foretell a halt to a model with known-future covariates."""
        missing = np.isnan(self.opens[bars]) & ~np.isnan(self.closes[bars])
        if missing.any():
            bar, stock = np.argwhere(missing)[0]
            raise CandlewickError(
                f"{self.symbols[stock]} has no bar at {pd.Timestamp(self.times[bars][bar])}, which a model "
                "with known-future covariates would see coming. Give halted and delisted stocks a row for "
                "every bar, with their last price and a volume of 0."
            )

    def basket(self, bars: range) -> Floats:
        """Returns what equal weights in every listed stock earn in each bar, from the first open on."""
        before = self.closes[bars.start - 1 : bars.stop - 1].copy()
        before[0] *= 1 + np.nan_to_num(self.gaps[bars.start])
        returns = np.where(self.ended[bars], np.nan, self.closes[bars] / before - 1)
        return pd.DataFrame(returns).mean(axis=1).fillna(0).to_numpy()


def index_returns(
    candles: pd.DataFrame,
    times: NDArray[np.datetime64],
    cleaning: CleaningConfig | None = None,
    zone: str | None = None,
) -> Floats:
    """Returns what one series earns at each of a market's `times` in its `zone`, from the first open on."""
    if "symbol" in candles:
        raise CandlewickError("The index must be a single series. Give a file that holds only that one.")
    cleaning = cleaning or CleaningConfig()
    bars = in_utc(split_series(_priced(candles))[0], zone).as_bars()
    refuse_if_misread(bars, "The index")
    own = bars.time
    wanted = instants_of(times.astype("M8[ns]").view(np.int64), zone or UTC)
    step = infer_step(own)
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


def _in_zone(instants: NDArray[np.datetime64], zone: str) -> NDArray[np.datetime64]:
    return wall_time(instants.view(np.int64), zone).view("M8[ns]")


def _true_prices(judgement: Judgement) -> Floats:
    """Opens and closes [2, bars] at the first bar's scale. In a bad tick, the last sound close stands."""
    prices = judgement.bars.values[[OPEN, CLOSE]] / judgement.scales()
    if BAD_TICK in judgement.left_out:
        sound = np.flatnonzero(~judgement.flags(BAD_TICK))
        wrong = judgement.left_out[BAD_TICK]
        prices[:, wrong] = prices[1, sound[np.maximum(sound.searchsorted(wrong) - 1, 0)]]
    return np.asarray(prices)


def _restamped(history: History, stamps: pd.Series[pd.Timestamp]) -> History:
    """Of two rows in one session the later stands, as it does for a repeated timestamp."""
    times = stamps.to_numpy()[np.searchsorted(stamps.index.to_numpy(), history.timestamps)]
    latest = np.append(np.minimum.accumulate(times[::-1])[::-1][1:] > times[:-1], True)
    restamped = replace(history, timestamps=times)
    return restamped if latest.all() else restamped.where(latest)


def _locked(history: History) -> Flags:
    prices = history.bars[:, : len(PRICE_COLUMNS)]
    flat = (prices == prices[:, :1]).all(axis=1)
    moved = np.append(True, prices[1:, OPEN] != prices[:-1, CLOSE])
    halted = ~moved & (history.bars[:, TRADING.start] == 0)  # a stock often resumes at its limit
    runs = np.cumsum(~flat)  # the same number for all flat bars in a row
    lengths = np.bincount(runs, flat & ~halted)[runs]
    return np.asarray(flat & moved & (lengths <= LONGEST_LOCK) & ~flat.all())


def _priced(candles: pd.DataFrame) -> pd.DataFrame:
    """A row counts as missing unless all its prices are positive and finite."""
    prices = candles[list(PRICE_COLUMNS)]
    return candles[((prices > 0) & (prices < np.inf)).all(axis=1)]
