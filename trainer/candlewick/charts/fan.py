"""Recent candles, followed by the fan of a forecast."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator
from numpy.typing import NDArray

RISE = "#1b9e77"
FALL = "#d9534f"
FAN = "#2b6cb0"
TRUTH = "#111111"
MUTED = "#666666"
FEWEST_CANDLES = 60
MOST_CANDLES = 200
DRAWN_PATHS = 5
LONGEST_TITLE = 40
LONGEST_LABEL = 20


class Fan(NamedTuple):
    """What one panel shows: recent candles, and the forecast of the close."""

    title: str
    note: str
    timestamps: NDArray[np.datetime64]  # of the candles, then of the horizon
    candles: NDArray[np.float64]  # [bars, 4 or more]: open, high, low, close
    closes: NDArray[np.float64]  # [paths, horizon]
    median: NDArray[np.float64]  # [horizon]
    bands: Mapping[float, NDArray[np.float64]]  # level to edges [2, horizon]
    truth: NDArray[np.float64] | None = None  # [up to horizon]


def fan_chart(fans: Sequence[Fan]) -> Figure:
    """Draws a panel for each fan. Bars are evenly spaced, so nights and weekends leave no holes."""
    columns = 1 if len(fans) <= 2 else 2 if len(fans) <= 12 else 3
    rows = -(-len(fans) // columns)
    figure = Figure(figsize=(5 + 5 * columns, 1.8 + 3 * rows), dpi=120, layout="constrained")
    for index, fan in enumerate(fans):
        axes = figure.add_subplot(rows, columns, index + 1)
        shown = int(np.clip(3 * len(fan.median), FEWEST_CANDLES, MOST_CANDLES))
        _draw_candles(axes, fan.candles[-shown:])
        draw_fan(axes, fan)
        label(axes, fan)
    return _with_legend(figure)


def fan_grid(rows: Mapping[str, Sequence[Fan]]) -> Figure:
    """Draws a row of fans for each model. A column is one window, on one scale of prices."""
    columns = max(map(len, rows.values()))
    figure = Figure(figsize=(11, 1 + 2 * len(rows)), layout="constrained")
    grid = figure.subplots(len(rows), columns, squeeze=False, sharex="col")
    for panels, (name, fans) in zip(grid, rows.items(), strict=True):
        for axes, fan in zip(panels, fans, strict=False):
            _draw_candles(axes, fan.candles[-max(len(fan.median), FEWEST_CANDLES // 2) :])
            draw_fan(axes, fan)
            label(axes, fan, dates=3)
        panels[0].set_ylabel(shortened(name, LONGEST_LABEL), fontweight="bold", parse_math=False)
    for panels in grid.T:
        limits = np.array([axes.get_ylim() for axes in panels])
        for axes in panels:
            axes.set_ylim(limits.min(), limits.max())
        for axes in panels[1:]:
            axes.set_title("", loc="left")
    return _with_legend(figure)


def shortened(name: str, longest: int = LONGEST_TITLE) -> str:
    """Returns the end of a long name, since the end of a path is what tells two models apart."""
    return name if len(name) <= longest else "…" + name[1 - longest :]


def _with_legend(figure: Figure) -> Figure:
    handles, labels = max(
        (axes.get_legend_handles_labels() for axes in figure.axes), key=lambda each: len(each[1])
    )
    figure.legend(handles, labels, loc="outside lower center", ncols=len(labels), frameon=False)
    return figure


def _draw_candles(axes: Axes, candles: NDArray[np.float64]) -> None:
    """The last one stands at 0."""
    at = np.arange(1 - len(candles), 1)
    opens, highs, lows, closes = candles.T[:4]
    colours = [RISE if rose else FALL for rose in closes >= opens]
    axes.vlines(at, lows, highs, colors=colours, linewidth=0.8)
    corners = np.array([[at - 0.3, opens], [at + 0.3, opens], [at + 0.3, closes], [at - 0.3, closes]])
    axes.add_collection(PolyCollection(list(corners.transpose(2, 0, 1)), color=colours, linewidth=0.6))


def draw_fan(axes: Axes, fan: Fan) -> None:
    """Draws the median, the bands and some paths, from the last close at 0."""

    def from_last_close(closes: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.append(fan.candles[-1, 3], closes)

    axes.plot(from_last_close(fan.median), color=FAN, linewidth=1.8, label="median")
    for rank, (level, edges) in enumerate(sorted(fan.bands.items())):
        axes.fill_between(
            np.arange(len(fan.median) + 1),
            from_last_close(edges[0]),
            from_last_close(edges[1]),
            color=(FAN, 0.36 / 1.9**rank),
            linewidth=0,
            label=f"{level:.0%} band",
        )
    if fan.truth is not None:
        axes.plot(from_last_close(fan.truth), color=TRUTH, linewidth=1.4, label="what happened", zorder=3)
    axes.set_ylim(axes.get_ylim())  # one wild path must not squash the rest
    for index, path in enumerate(fan.closes[:DRAWN_PATHS]):
        name = None if index else "sample paths"
        axes.plot(from_last_close(path), color=FAN, linewidth=0.6, alpha=0.5, label=name)


def label(axes: Axes, fan: Fan, dates: int = 7) -> None:
    """Adds the dates and the titles."""
    intraday = (np.diff(fan.timestamps) < np.timedelta64(20, "h")).any()
    stamps = np.datetime_as_string(fan.timestamps, unit="m" if intraday else "D")

    def date_at(position: float, _: int | None) -> str:
        index = round(position) + len(fan.candles) - 1
        return str(stamps[index]).replace("NaT", "").replace("T", "\n") if 0 <= index < len(stamps) else ""

    axes.xaxis.set_major_locator(MaxNLocator(dates, integer=True))
    axes.xaxis.set_major_formatter(FuncFormatter(date_at))
    axes.ticklabel_format(axis="y", useOffset=False, scilimits=(-5, 9))
    axes.axvline(0, color=MUTED, linewidth=0.6, linestyle=":")
    axes.margins(x=0.01)
    axes.grid(axis="y", alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    title = fan.title if len(fan.title) <= LONGEST_TITLE else fan.title[: LONGEST_TITLE - 1] + "…"
    axes.set_title(title or "Forecast of the close", loc="left", fontweight="bold", parse_math=False)
    axes.set_title(fan.note, loc="right", color=MUTED, fontsize="medium", parse_math=False)
