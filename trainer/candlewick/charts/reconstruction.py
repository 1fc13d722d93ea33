"""Normalised bars beside what a tokenizer makes of them."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

SHOWN_BARS = 128
SHOWN_COLUMNS = (3, 4)  # the close or its return, and the volume


def reconstruction_chart(
    bars: NDArray[np.float32], coarse: NDArray[np.float32], full: NDArray[np.float32], columns: Sequence[str]
) -> Figure:
    """Each array is [bars, columns]."""
    figure = Figure(figsize=(10, 5), dpi=120, layout="constrained")
    for axes, column in zip(figure.subplots(2, sharex=True), SHOWN_COLUMNS, strict=True):
        shown = slice(-SHOWN_BARS, None), column
        axes.plot(bars[shown], color="#111111", linewidth=1.6, label="actual")
        axes.plot(coarse[shown], color="#e6a23c", linewidth=1, label="from coarse tokens")
        axes.plot(full[shown], color="#2b6cb0", linewidth=1, label="from both tokens")
        axes.set_ylabel(f"{columns[column]}, normalised")
        axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("bar")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    return figure
