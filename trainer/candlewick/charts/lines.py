"""Line charts as plain geometry, for a page to draw. A run redraws dozens, too many for matplotlib."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike, NDArray

WIDTH, HEIGHT = 270, 150  # of the area within the axes
MOST_POINTS = 300
COLOURS = ("#2a6fb0", "#e08a1e", "#2e9a6e", "#c8443a", "#8a5fbf", "#8c564b", "#d660b0", "#17a5b8", "#8f9a1e")


@dataclass(frozen=True)
class Line:
    """A curve, or with `upper` the band from `y` to that. One without a name stays out of the legend."""

    name: str
    x: ArrayLike
    y: ArrayLike
    colour: str = COLOURS[0]
    width: float = 1.5
    dashed: bool = False
    upper: ArrayLike | None = None

    @cached_property
    def points(self) -> NDArray[np.float64]:
        """[2, points], all finite. A band goes out along one edge and back along the other."""
        points = np.array([self.x, self.y], np.float64)
        if self.upper is not None:
            points = np.hstack([points, np.array([self.x, self.upper], np.float64)[:, ::-1]])
        points = points[:, np.isfinite(points).all(axis=0)]
        if points.shape[1] <= MOST_POINTS:
            return points
        return np.stack([part.mean(axis=1) for part in np.array_split(points, MOST_POINTS, axis=1)], axis=1)


class LineChart:
    """Lines on one pair of axes."""

    size = (WIDTH, HEIGHT)

    def __init__(
        self,
        title: str,
        lines: Sequence[Line],
        x_label: str = "step",
        *,
        from_zero: bool = False,
        settling: bool = False,
    ) -> None:
        """With `settling`, a high start may leave the chart, so that it does not flatten the rest."""
        self.title = title
        self.x_label = x_label
        self.lines = [line for line in lines if line.points.size]
        x, y = np.hstack([line.points for line in self.lines] or [np.zeros((2, 1))])
        top = y.max()
        if settling and len(np.unique(x)) > 4:
            later = y[x >= 0.1 * x.max()]
            top = min(top, later.max() + np.ptp(later))
        self._x = _span(x.min(), x.max(), margin=0)
        self._y = _span(0, top or 1, margin=0.04) if from_zero else _span(y.min(), top, margin=0.04)

    def path(self, line: Line) -> str:
        """Returns a line as SVG path data. A lone point has no length, and shows by its round cap."""
        x = _placed(line.points[0], self._x, WIDTH)
        y = (HEIGHT - _placed(line.points[1], self._y, HEIGHT)).clip(-100 * HEIGHT)
        return "M" + " ".join(f"{across:.1f} {down:.1f}" for across, down in zip(x, y, strict=True)) + "h0"

    def x_ticks(self) -> list[tuple[float, str]]:
        """Returns the place and the label of each tick, from the left."""
        return _ticks(self._x, WIDTH, whole=True)

    def y_ticks(self) -> list[tuple[float, str]]:
        """The same from the top."""
        return [(HEIGHT - place, label) for place, label in _ticks(self._y, HEIGHT)]


def _span(low: float, high: float, margin: float) -> tuple[float, float]:
    room = margin * (high - low) if high - low > 1e-9 * abs(high) else abs(high) / 10 or 1
    return low - room, high + room


def _placed(values: NDArray[np.float64], span: tuple[float, float], length: int) -> NDArray[np.float64]:
    return (values - span[0]) / (span[1] - span[0]) * length


def _ticks(span: tuple[float, float], length: int, whole: bool = False) -> list[tuple[float, str]]:
    values = np.asarray(MaxNLocator(5, steps=[1, 2, 5, 10], integer=whole).tick_values(*span))
    step = values[1] - values[0]
    unit, suffix = (1e6, "M") if step >= 1e6 else (1e3, "k") if step >= 1e3 else (1, "")
    decimals = max(-math.floor(math.log10(step / unit) + 1e-9), 0)

    def label(value: float) -> str:
        if abs(value) < step / 2:
            return "0"
        return f"{value:.12g}" if decimals > 5 else f"{value / unit:,.{decimals}f}{suffix}"

    places = _placed(values, span, length).round(1).tolist()
    return [
        (place, label(value)) for place, value in zip(places, values, strict=True) if 0 <= place <= length
    ]
