"""Several models side by side: their errors, reliability, coverage, equity and quantiles."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import NDArray

from candlewick.charts.fan import MUTED, shortened

Curves = Mapping[str, NDArray[np.float64]]

COLOURS = 10  # of matplotlib's cycle
MARKERS = "osD^v"  # which tell models apart once the colours repeat


class Intervals(NamedTuple):
    """Each model's value with the two ends of its interval, and the mark to compare them with."""

    figures: Mapping[str, tuple[float, float, float]]
    mark: float


def reliability_chart(quantiles: Curves, chances: Curves, models: Sequence[str]) -> Figure:
    """Draws curves [2, points] of stated probabilities, and how often the event came about."""
    figure = Figure(figsize=(11, 4.6), layout="constrained")
    titles = ("The close falls below a quantile", "The close ends above the last one")
    for axes, curves, title in zip(figure.subplots(1, 2), (quantiles, chances), titles, strict=True):
        axes.axline((0, 0), slope=1, color=MUTED, linewidth=0.8, linestyle="--")
        lines = {name: axes.plot(*curve, **_look(name, models))[0] for name, curve in curves.items()}
        axes.set(xlim=(0, 1), ylim=(0, 1), title=title, xlabel="stated probability", ylabel="observed share")
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        _style(axes, percent=True)
    return _with_legend(figure, lines)


def coverage_chart(coverage: Mapping[float, Curves], models: Sequence[str]) -> Figure:
    """Draws how often each model's bands held the close, from curves [horizon] for each level."""
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    panels = figure.subplots(1, len(coverage), squeeze=False)[0]
    panels[0].set_ylabel("closes inside the band")
    lines = {}
    for axes, (level, curves) in zip(panels, coverage.items(), strict=True):
        axes.axhline(level, color=MUTED, linewidth=0.8, linestyle="--")
        for name, curve in curves.items():
            lines[name] = axes.plot(np.arange(1, len(curve) + 1), curve, **_look(name, models))[0]
        axes.set(title=f"{level:.0%} band", xlabel="bars ahead")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        _style(axes, percent=True)
    return _with_legend(figure, lines)


def interval_chart(panels: Mapping[str, Intervals], models: Sequence[str], percent: bool = False) -> Figure:
    """Draws a panel for each title, with a row for each model that has a figure in any."""
    rows = [name for name in models if any(name in panel.figures for panel in panels.values())]
    figure = Figure(figsize=(11, 1.1 + 0.35 * len(rows)), layout="constrained")
    grid = figure.subplots(1, len(panels), squeeze=False, sharey=True)[0]
    for axes, (title, panel) in zip(grid, panels.items(), strict=True):
        axes.axvline(panel.mark, color=MUTED, linewidth=0.8, linestyle="--")
        for name, (value, low, high) in panel.figures.items():
            look = _look(name, models)
            axes.plot([low, high], [rows.index(name)] * 2, color=look["color"])
            axes.plot(value, rows.index(name), **look | {"markersize": 7})
        axes.set_title(title, fontsize="medium")
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        if percent:
            axes.xaxis.set_major_formatter(PercentFormatter(1))
        _style(axes)
    grid[0].set_yticks(range(len(rows)), map(shortened, rows), parse_math=False)
    grid[0].set_ylim(len(rows) - 0.5, -0.5)
    return figure


def equity_chart(
    times: NDArray[np.datetime64],
    curves: Curves,
    models: Sequence[str],
    benchmarks: Curves,
    random: NDArray[np.float64],
) -> Figure:
    """Draws equity curves [bars], and the edges [2, bars] of what random signals made."""
    figure = Figure(figsize=(11, 4), layout="constrained")
    axes = figure.add_subplot()
    drawn: dict[str, Artist] = {
        name: axes.plot(times, curve, zorder=3, color=_look(name, models)["color"])[0]
        for name, curve in curves.items()
    }
    for (name, curve), style in zip(benchmarks.items(), ("-", ":"), strict=False):
        drawn[name] = axes.plot(times, curve, color="black", linewidth=1, linestyle=style)[0]
    drawn["95% of random signals"] = axes.fill_between(times, random[0], random[1], color=(MUTED, 0.18), lw=0)
    _style_dates(axes)
    return _with_legend(figure, drawn)


def time_chart(
    times: NDArray[np.datetime64], curves: Curves, models: Sequence[str], label: str, mark: float
) -> Figure:
    """Draws curves [bars], and the level to compare them with."""
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    axes = figure.add_subplot(ylabel=label)
    axes.axhline(mark, color=MUTED, linewidth=0.8, linestyle="--")
    lines = {
        name: axes.plot(times, curve, color=_look(name, models)["color"])[0] for name, curve in curves.items()
    }
    _style_dates(axes)
    return _with_legend(figure, lines)


def quantile_chart(returns: Curves, models: Sequence[str]) -> Figure:
    """Draws a bar for each quantile, from its value and the ends of its interval [3, quantiles]."""
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    axes = figure.add_subplot(xlabel="quantile, from the lowest signals", ylabel="return over all stocks")
    axes.axhline(0, color=MUTED, linewidth=0.8)
    width = 0.8 / len(returns)
    drawn: dict[str, Artist] = {}
    for number, (name, (values, lows, highs)) in enumerate(returns.items()):
        quantiles = np.arange(1, len(values) + 1)
        places = quantiles - 0.4 + (number + 0.5) * width
        drawn[name] = axes.bar(places, values, width, color=_look(name, models)["color"])[0]
        axes.vlines(places, lows, highs, color="black", linewidth=1)
        axes.set_xticks(quantiles)
    _style(axes, percent=True)
    return _with_legend(figure, drawn)


def _look(name: str, models: Sequence[str]) -> dict[str, Any]:
    """A model keeps its colour and its marker from chart to chart."""
    turn, colour = divmod(models.index(name), COLOURS)
    return {"color": f"C{colour}", "marker": MARKERS[turn % len(MARKERS)], "markersize": 3.5}


def _style(axes: Axes, percent: bool = False) -> None:
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    if percent:
        axes.yaxis.set_major_formatter(PercentFormatter(1))


def _style_dates(axes: Axes) -> None:
    axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))  # type: ignore[no-untyped-call]
    axes.margins(x=0.01)
    _style(axes)


def _with_legend(figure: Figure, drawn: Mapping[str, Artist]) -> Figure:
    labels = list(map(shortened, drawn))
    legend = figure.legend(drawn.values(), labels, loc="outside lower center", ncols=4, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure
