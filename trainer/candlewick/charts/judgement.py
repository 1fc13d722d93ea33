"""Several models side by side: reliability, coverage and equity."""

from collections.abc import Mapping

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import NDArray

from candlewick.charts.fan import LONGEST_TITLE, MUTED

Curves = Mapping[str, NDArray[np.float64]]


def reliability_chart(quantiles: Curves, chances: Curves) -> Figure:
    """Draws curves [2, points] of stated probabilities, and how often the event came about."""
    figure = Figure(figsize=(11, 4.6), layout="constrained")
    titles = ("The close falls below a quantile", "The close ends above the last one")
    for axes, curves, title in zip(figure.subplots(1, 2), (quantiles, chances), titles, strict=True):
        axes.axline((0, 0), slope=1, color=MUTED, linewidth=0.8, linestyle="--")
        lines = {name: axes.plot(*curve, marker="o", markersize=4)[0] for name, curve in curves.items()}
        axes.set(xlim=(0, 1), ylim=(0, 1), title=title, xlabel="stated probability", ylabel="observed share")
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        _style(axes, percent=True)
    return _with_legend(figure, lines)


def coverage_chart(coverage: Curves, level: float) -> Figure:
    """Draws how often each model's band held the close, from curves [horizon]."""
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    axes = figure.add_subplot(xlabel="bars ahead", ylabel=f"closes inside the {level:.0%} band")
    axes.axhline(level, color=MUTED, linewidth=0.8, linestyle="--")
    lines = {
        name: axes.plot(np.arange(1, len(curve) + 1), curve, marker="o", markersize=3)[0]
        for name, curve in coverage.items()
    }
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    _style(axes, percent=True)
    return _with_legend(figure, lines)


def equity_chart(
    times: NDArray[np.datetime64], models: Curves, benchmarks: Curves, random: NDArray[np.float64]
) -> Figure:
    """Draws equity curves [bars], and the edges [2, bars] of what random signals made."""
    figure = Figure(figsize=(11, 4), layout="constrained")
    axes = figure.add_subplot()
    drawn: dict[str, Artist] = {name: axes.plot(times, curve, zorder=3)[0] for name, curve in models.items()}
    for (name, curve), style in zip(benchmarks.items(), ("-", ":"), strict=False):
        drawn[name] = axes.plot(times, curve, color="black", linewidth=1, linestyle=style)[0]
    drawn["95% of random signals"] = axes.fill_between(times, random[0], random[1], color=(MUTED, 0.18), lw=0)
    axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))  # type: ignore[no-untyped-call]
    axes.margins(x=0.01)
    _style(axes)
    return _with_legend(figure, drawn)


def _style(axes: Axes, percent: bool = False) -> None:
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    if percent:
        axes.yaxis.set_major_formatter(PercentFormatter(1))


def _with_legend(figure: Figure, drawn: Mapping[str, Artist]) -> Figure:
    # The end of a path is what tells two models apart.
    labels = [name if len(name) <= LONGEST_TITLE else "…" + name[1 - LONGEST_TITLE :] for name in drawn]
    legend = figure.legend(drawn.values(), labels, loc="outside lower center", ncols=4, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure
