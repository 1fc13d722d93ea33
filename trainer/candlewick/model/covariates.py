"""Covariates as features, and their way into the predictor. Training and forecasting share this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from candlewick.model.inputs.levels import CLIP, FLAT
from candlewick_data.bars import Flags, Floats, Integers
from candlewick_data.covariates import codes_of

# By name, from a window's first bar. Each may stop anywhere, and what is not there is missing.
Values = Mapping[str, Floats]


@dataclass(frozen=True)
class Covariate:
    """A further column that the predictor reads, with numbers or with labels."""

    name: str
    known: bool  # ahead of time. Otherwise it is past-only.
    categories: tuple[str, ...] = ()  # none if it is numeric

    def __str__(self) -> str:
        kind = f"{len(self.categories)} categories" if self.categories else "numeric"
        return f"{self.name} ({'known-future' if self.known else 'past-only'}, {kind})"

    @property
    def leads(self) -> range:
        """Position t predicts bar t + 1, so it reads that bar's value too if it is known."""
        return range(1 + self.known)

    @property
    def parts(self) -> tuple[str, ...]:
        """The names of its features for one bar."""
        return self.categories or ("score", "observed")


def feature_names(covariates: Sequence[Covariate]) -> list[tuple[str, int, str]]:
    """Returns the covariate, the lead and the part of each feature, in order."""
    return [(each.name, lead, part) for each in covariates for lead in each.leads for part in each.parts]


def features(
    covariates: Sequence[Covariate], windows: Sequence[Values], contexts: Integers, bars: int
) -> NDArray[np.float32]:
    """[windows, bars, features], for contexts of these lengths. A missing value gives only zeros."""
    in_context = np.arange(bars + 1) < contexts[:, None]
    columns = [np.zeros((len(windows), bars, 0), np.float32)]
    for covariate in covariates:
        values = np.full(in_context.shape, np.nan)
        for row, window in zip(values, windows, strict=True):
            given = window.get(covariate.name, row)[: len(row)]
            row[: len(given)] = given
        if not covariate.known:
            values[~in_context] = np.nan
        if covariate.categories:
            parts = values[..., None] == codes_of(covariate.categories)
        else:
            parts = np.stack([_scores(values, in_context), ~np.isnan(values)], -1)
        columns += [parts[:, lead : lead + bars] for lead in covariate.leads]
    return np.concatenate(columns, -1, dtype=np.float32)


def _scores(values: Floats, in_context: Flags) -> Floats:
    """The arcsinh of z-scores, with the statistics of the context's observed values."""
    counted = in_context & ~np.isnan(values)
    count = counted.sum(1, keepdims=True)
    with np.errstate(all="ignore"):
        mean = values.sum(1, where=counted, keepdims=True) / count
        centred = values - mean
        centred[np.abs(centred) <= FLAT * np.abs(mean)] = 0
        deviation = np.sqrt(np.square(centred).sum(1, where=counted, keepdims=True) / count)
        # A flag that the context never raises has no scale, yet the first event must stand out.
        scores = np.where(deviation > 0, centred / deviation, CLIP * np.sign(centred))
    return np.asarray(np.nan_to_num(np.arcsinh(scores)).clip(-CLIP, CLIP))


class Projection(nn.Module):
    """From features to what is added to each bar's embedding. With no bias, missing values add nothing."""

    def __init__(self, covariates: Sequence[Covariate], d_model: int, earlier: Projection | None) -> None:
        """Starts at zero, except for the features that an `earlier` projection has learnt."""
        super().__init__()
        self.names = feature_names(covariates)
        learnt = dict(zip(earlier.names, earlier.weight.detach().T, strict=True)) if earlier else {}
        columns = [learnt.get(name, torch.zeros(d_model)) for name in self.names]
        self.weight: nn.Parameter = nn.Parameter(torch.stack(columns, 1))

    def forward(self, features: Tensor) -> Tensor:
        return F.linear(features, self.weight)
