"""Normalised bars beside what a tokenizer makes of them."""

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from candlewick_data.bars import COLUMNS

SHOWN_BARS = 128


def reconstruction_chart(
    bars: NDArray[np.float32], coarse: NDArray[np.float32], full: NDArray[np.float32]
) -> Figure:
    """Each argument is [bars, 6]."""
    figure = Figure(figsize=(10, 5), dpi=120, layout="constrained")
    for axes, column in zip(figure.subplots(2, sharex=True), ("close", "volume"), strict=True):
        shown = slice(-SHOWN_BARS, None), COLUMNS.index(column)
        axes.plot(bars[shown], color="#111111", linewidth=1.6, label="actual")
        axes.plot(coarse[shown], color="#e6a23c", linewidth=1, label="from coarse tokens")
        axes.plot(full[shown], color="#2b6cb0", linewidth=1, label="from both tokens")
        axes.set_ylabel(f"{column}, z-score")
        axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("bar")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    return figure
