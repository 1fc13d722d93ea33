"""Contexts as the models read them."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from candlewick.model.covariates import Covariate, features
from candlewick.model.inputs.levels import Scale, calendar_fields
from candlewick.windows.history import History


class Batch(NamedTuple):
    """Normalised contexts, padded on the right."""

    scores: NDArray[np.float32]  # [series, bars, 6]
    calendar: NDArray[np.int32]  # [series, bars, 5]
    lengths: NDArray[np.int64]
    scale: Scale
    features: NDArray[np.float32] | None  # [series, bars + horizon, n]: each context's, then its horizon's

    @classmethod
    def of(cls, contexts: Sequence[History], covariates: Sequence[Covariate] = (), horizon: int = 0) -> Self:
        """Pads and normalises the contexts, each by its own bars."""
        lengths = np.array([len(context) for context in contexts])
        padded = np.minimum(np.arange(lengths.max()), lengths[:, None] - 1)
        rows = padded + (lengths.cumsum() - lengths)[:, None]
        bars = np.concatenate([context.bars for context in contexts])[rows]
        timestamps = np.concatenate([context.timestamps for context in contexts])[rows]
        scale = Scale.of(bars, lengths)
        values = [context.covariates for context in contexts]
        extra = features(covariates, values, lengths, bars.shape[1] + horizon) if covariates else None
        return cls(scale.normalise(bars), calendar_fields(timestamps), lengths, scale, extra)
