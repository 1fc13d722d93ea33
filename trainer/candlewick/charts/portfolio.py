"""A portfolio's risk: the fan of its return, the losses at the last bar, and whose they are."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import NDArray

from candlewick.charts.fan import FALL, FAN, LONGEST_LABEL, MUTED, TRUTH, Fan, draw_fan, label, shortened

MOST_HOLDINGS = 12
BINS = 40


class Risk(NamedTuple):
    """What the chart shows."""

    timestamps: NDArray[np.datetime64]  # [horizon]
    returns: NDArray[np.float64]  # [paths, horizon]
    bands: Mapping[float, NDArray[np.float64]]  # level to edges [2, horizon]
    level: float
    value_at_risk: float
    expected_shortfall: float
    weights: Mapping[str, float]
    shares: NDArray[np.float64]  # [holdings] of the expected shortfall


def portfolio_chart(risk: Risk) -> Figure:
    """Draws the three panels."""
    figure = Figure(figsize=(11, 7.5), dpi=120, layout="constrained")
    panels = figure.subplot_mosaic("FF;LS")
    _draw_returns(panels["F"], risk)
    _draw_losses(panels["L"], risk)
    _draw_shares(panels["S"], risk)
    for axes in panels.values():
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def _draw_returns(axes: Axes, risk: Risk) -> None:
    fan = Fan(
        title="Return of the portfolio",
        note=f"{len(risk.weights):,} holdings, {len(risk.returns):,} paths",
        timestamps=np.insert(risk.timestamps, 0, np.datetime64("NaT", "ns")),
        candles=np.zeros((1, 4)),  # the origin
        closes=risk.returns,
        median=np.median(risk.returns, axis=0),
        bands=risk.bands,
    )
    draw_fan(axes, fan)
    label(axes, fan)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="upper left", ncols=5, frameon=False)


def _draw_losses(axes: Axes, risk: Risk) -> None:
    last = risk.returns[:, -1]
    # One wild path must not squash the rest.
    low, high = np.quantile(last, [risk.level / 10, 0.998])
    axes.hist(last.clip(min(low, -risk.expected_shortfall), high), BINS, color=(FAN, 0.5))
    level = f"{100 * risk.level:g}%"
    axes.axvline(-risk.value_at_risk, color=TRUTH, label=f"{level} value at risk: {risk.value_at_risk:.2%}")
    shortfall = f"expected shortfall: {risk.expected_shortfall:.2%}"
    axes.axvline(-risk.expected_shortfall, color=FALL, linestyle="--", label=shortfall)
    axes.set_title("Return at the last bar", loc="left", fontweight="bold")
    axes.set_ylabel("paths")
    _finish(axes)


def _draw_shares(axes: Axes, risk: Risk) -> None:
    order = np.argsort(-np.abs(risk.shares))
    symbols = list(risk.weights)
    names = [shortened(symbols[index], LONGEST_LABEL) for index in order[:MOST_HOLDINGS]]
    values = np.array([list(risk.weights.values()), risk.shares])[:, order]
    if others := len(order) - len(names):
        names.append(f"{others:,} more")
        values = np.column_stack([values[:, :MOST_HOLDINGS], values[:, MOST_HOLDINGS:].sum(axis=1)])
    rows = np.arange(len(names))
    axes.barh(rows - 0.2, values[0], 0.4, color=(MUTED, 0.5), label="weight")
    axes.barh(rows + 0.2, values[1], 0.4, color=FAN, label="share of the expected shortfall")
    axes.axvline(0, color=MUTED, linewidth=0.6)
    axes.set_yticks(rows, names, parse_math=False)
    axes.invert_yaxis()
    axes.set_title("Holdings", loc="left", fontweight="bold")
    _finish(axes)


def _finish(axes: Axes) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.1), ncols=2, frameon=False)
