"""The paths of a portfolio, and its risk."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
lazy from matplotlib.figure import Figure

from candlewick.forecast import risk
from candlewick.forecast.risk import RISK_LEVEL
from candlewick.outputs import save_chart
from candlewick.windows.alignment import Origin, clock_ahead, cohorts, slots_ahead
from candlewick.windows.history import CLOSE, History
from candlewick.windows.quantiles import BANDS, band, tail_weights
from candlewick_data.bars import Floats
from candlewick_data.errors import CandlewickError, some_of
from candlewick_data.times.frequency import DAY, name_of
lazy from candlewick.charts.portfolio import Risk, portfolio_chart

log = logging.getLogger(__name__)

SUMMARY_LEVELS = (0.05, 0.01)
RISK_PATHS = 1000
MOST_PRINTED_HOLDINGS = 40


class Holding(NamedTuple):
    """The forecast of a series that is held."""

    weight: float
    given: History  # its latest bars, up to the origin
    last_close: float
    paths: Floats  # [paths, horizon, 6]
    timestamps: NDArray[np.datetime64]


@dataclass(frozen=True, eq=False, repr=False)
class Portfolio:
    """Holdings that are bought at the last closes and kept. `Forecast.portfolio` makes one.

    Returns and losses are shares of the capital. A `level` is the share of paths in the tail, so 0.01 is the
    99% value at risk, and 0.99 means the same. `bars` is the whole horizon by default.
    """

    weights: Mapping[str, float]
    gains: Floats  # [holdings, paths, horizon]: what each has added to the return since the origin
    timestamps: NDArray[np.datetime64]  # [horizon]

    @classmethod
    def of(cls, holdings: Sequence[Holding]) -> Self:
        """Values the holdings whenever any has a bar, until the first runs out of bars."""
        step = _shared_origin([each.given for each in holdings]).step
        weights = {each.given.symbol: each.weight for each in holdings}
        risk.check_priced(weights, [each.last_close for each in holdings])
        slots = [slots_ahead(each.given, each.timestamps, step)[1:] for each in holdings]
        ends, firsts = np.unique(np.concatenate(slots), return_index=True)
        valued = ends <= min(own[-1] for own in slots)
        gains = np.empty((len(holdings), len(holdings[0].paths), valued.sum()))
        for gain, holding, own in zip(gains, holdings, slots, strict=True):
            # A market that is closed keeps its last price.
            returns = np.insert(holding.paths[..., CLOSE] / holding.last_close - 1, 0, 0, axis=1)
            gain[:] = holding.weight * returns[:, own.searchsorted(ends[valued], "right")]
        return cls(weights, gains, _common_times(holdings, step)[firsts[valued]])

    def __repr__(self) -> str:
        holdings, paths, horizon = self.gains.shape
        return f"Portfolio({holdings} holdings, {paths} paths of {horizon} bars)"

    def __str__(self) -> str:
        """The risk at each usual level that the paths support."""
        levels = [level for level in SUMMARY_LEVELS if risk.paths_for(level) <= len(self.paths)]
        return self.describe(levels) if levels else repr(self)

    @cached_property
    def paths(self) -> Floats:
        """The value [paths, horizon] of a capital of 1."""
        return np.asarray(1 + self.gains.sum(axis=0))

    def returns(self, bars: int | None = None) -> Floats:
        """Returns each path's return."""
        return self._first(bars)[:, -1] - 1

    def quantiles(self, levels: ArrayLike | None = None) -> pd.DataFrame:
        """Returns a table of the value, with a row for each timestamp and a column for each level."""
        values, columns = risk.quantiles_by_bar(self.paths, levels)
        return pd.DataFrame(values, pd.DatetimeIndex(self.timestamps, name="timestamp"), columns)

    def value_at_risk(self, level: float = RISK_LEVEL, bars: int | None = None) -> float:
        """Returns the loss that is exceeded with this chance."""
        return float(risk.value_at_risk(self.returns(bars), level))

    def expected_shortfall(self, level: float = RISK_LEVEL, bars: int | None = None) -> float:
        """Returns the mean loss beyond the value at risk."""
        return float(risk.expected_shortfall(self.returns(bars), level))

    def drawdown(self, bars: int | None = None) -> Floats:
        """Returns each path's deepest fall from an earlier peak of its value, as a share of that peak."""
        values = self._first(bars)
        peaks = np.maximum.accumulate(values, axis=1).clip(min=1)
        return np.asarray((1 - values / peaks).max(axis=1))

    def risk_shares(self, level: float = RISK_LEVEL, bars: int | None = None) -> pd.Series:
        """Returns each holding's share of the expected shortfall. They sum to 1, and may be negative."""
        shortfall = self.expected_shortfall(level, bars)
        worst_first = self.returns(bars).argsort()
        gains = self.gains[:, worst_first, (bars or 0) - 1]
        losses = -gains @ tail_weights(len(worst_first), risk.tail_of(level))
        index = pd.Index(list(self.weights), name="symbol")
        return pd.Series(losses / (shortfall or np.nan), index, name="risk_share")

    def summary(self, levels: Sequence[float] = SUMMARY_LEVELS) -> pd.DataFrame:
        """Returns the value at risk, the expected shortfall and the drawdown at each level.

        The rows are for the first bar and the last.
        """
        rows = [
            {
                "bars": bars,
                "level": risk.tail_of(level),
                "value_at_risk": self.value_at_risk(level, bars),
                "expected_shortfall": self.expected_shortfall(level, bars),
                "drawdown": float(risk.value_at_risk(-self.drawdown(bars), level)),
            }
            for bars in sorted({1, len(self.timestamps)})
            for level in levels
        ]
        return pd.DataFrame(rows)

    def describe(self, levels: Sequence[float] = SUMMARY_LEVELS) -> str:
        """Returns the summary as text, with the holdings' shares of the risk at the first of the levels."""
        holdings = pd.DataFrame({"weight": self.weights, "risk_share": self.risk_shares(levels[0])})
        holdings = holdings.sort_values("risk_share", ascending=False).reset_index(names="symbol")
        tables = (
            table.to_string(index=False, max_rows=MOST_PRINTED_HOLDINGS, float_format="{:z.2%}".format)
            for table in (self.summary(levels), holdings)
        )
        weights = holdings["weight"]
        exposure = f"{weights.clip(lower=0).sum():.0%} long, {weights.clip(upper=0).abs().sum():.0%} short"
        return f"{self!r}, {exposure}, until {pd.Timestamp(self.timestamps[-1])}\n" + "\n\n".join(tables)

    def plot(self, level: float = RISK_LEVEL) -> Figure:
        """Draws the fan of the return, its distribution at the last bar, and the shares of the risk."""
        returns = self.paths - 1
        shown = Risk(
            timestamps=self.timestamps,
            returns=returns,
            bands={each: band(returns, each, axis=0) for each in BANDS},
            level=risk.tail_of(level),
            value_at_risk=self.value_at_risk(level),
            expected_shortfall=self.expected_shortfall(level),
            weights=self.weights,
            shares=self.risk_shares(level).to_numpy(),
        )
        return portfolio_chart(shown)

    def save_plot(self, file: str | Path, level: float = RISK_LEVEL) -> Path:
        """Writes the chart as PNG, SVG or PDF."""
        return save_chart(self.plot(level), file)

    def _first(self, bars: int | None) -> Floats:
        risk.check_bars(bars, len(self.timestamps))
        return self.paths[:, :bars]


def plan_levels(levels: Sequence[float] | None, paths: int | None) -> tuple[list[float], int]:
    """Returns the levels to describe, and paths that support them. Either may be left to the other."""
    wanted = list(levels or SUMMARY_LEVELS)
    paths = paths or max(RISK_PATHS, *map(risk.paths_for, wanted))
    for level in levels or wanted[:1]:
        risk.check_paths(paths, level)
    if risk.paths_for(wanted[-1]) > paths:
        rarest = wanted.pop()
        log.warning("The level %g is left out, as it needs %d paths.", rarest, risk.paths_for(rarest))
    return wanted, paths


def _shared_origin(histories: Sequence[History]) -> Origin:
    origins = list(map(Origin.of, histories))
    if len(set(origins)) == 1:
        return origins[0]
    groups = []
    for members in sorted(cohorts(origins), key=len):  # the odd ones first
        first = histories[members[0]]
        end = f"{pd.Timestamp(first.timestamps[-1])} {first.zone or ''}".strip()
        symbols = some_of([histories[index].symbol for index in members])
        groups.append(f"{symbols} ({name_of(first.step)} bars to {end})")
    zones = {history.zone is None for history in histories}
    raise CandlewickError(
        f"The holdings must have one frequency and end at the same time, but they are {some_of(groups)}. "
        "Cut them at a bar that they share, or bring them up to date."
        + " Bars without a zone count as UTC: name theirs with read.timezone."
        * (len(zones) > 1)
    )


def _common_times(holdings: Sequence[Holding], step: int) -> NDArray[np.datetime64]:
    """The timestamps of one holding after another: in their wall time, or in UTC if their zones differ."""
    if step >= DAY or len({each.given.zone for each in holdings}) == 1:
        return np.concatenate([each.timestamps for each in holdings])
    return np.concatenate([clock_ahead(each.given, each.timestamps, step)[1:] for each in holdings]).view(
        "M8[ns]"
    )
