"""What every judged model is given, and what it gives back."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from candlewick.forecast.history import CLOSE, History
from candlewick.model.covariates import Covariate
from candlewick_data.bars import Floats
from candlewick_data.judge.rules import CleaningConfig
from candlewick_data.storage import hash_file, hash_of

DECILES = np.arange(1, 10) / 10

Returns = NDArray[np.float32]


class Inputs(NamedTuple):
    """All that a model sees: copies of the sound bars up to each origin, and timestamps guessed from those.

    The contexts carry the model's own covariates, of which only the known-future ones pass the origin.
    """

    ids: Sequence[str]
    contexts: Sequence[History]
    futures: NDArray[np.datetime64]  # [windows, horizon]

    @property
    def horizon(self) -> int:
        return int(self.futures.shape[1])

    def returns(self, prices: ArrayLike) -> Returns:
        """Prices [windows, ...] as simple returns from each last close."""
        last_closes = np.array([context.bars[-1, CLOSE] for context in self.contexts])
        return np.ascontiguousarray((np.asarray(prices).T / last_closes - 1).T, np.float32)


@dataclass(frozen=True)
class Prediction:
    """Simple returns from the last close. A model fills in what it can."""

    paths: Returns | None = None  # [windows, horizon, paths] of the close; a single path is a point forecast
    deciles: Returns | None = None  # [windows, horizon, 9] of the close
    candles: Returns | None = None  # [windows, horizon, 4]: the mean open, high, low and close
    variances: Returns | None = None  # [windows, horizon] of each bar's log return

    @classmethod
    def of_paths(cls, closes: Floats, inputs: Inputs) -> Self:
        """From prices [windows, paths, horizon]."""
        return cls(paths=inputs.returns(closes.swapaxes(1, 2)))

    @classmethod
    def of_deciles(cls, closes: Floats, inputs: Inputs) -> Self:
        """From prices [windows, horizon, 9]. Deciles that cross are put in order."""
        return cls(deciles=inputs.returns(np.sort(closes)))

    @property
    def parts(self) -> dict[str, Returns]:
        return {name: part for name, part in vars(self).items() if part is not None}

    @property
    def mean(self) -> Returns | None:
        """[windows, horizon] of the close."""
        closes = self.deciles if self.paths is None else self.paths
        return None if closes is None else closes.mean(axis=-1)


class Model:
    name: str
    # Covers the weights and settings that decide its forecasts. Without one, saved forecasts are not reused.
    fingerprint: str | None = None
    # The last bar that it was trained or calibrated on, if that is known.
    fitted_until: str | None = None
    pretrained = True
    has_unknown_past = False  # it may have seen later bars than `fitted_until`
    covariates: tuple[Covariate, ...] = ()
    cleaning: CleaningConfig | None = None  # the rules that it was trained with, if it records them

    def predict(self, inputs: Inputs) -> Prediction:
        raise NotImplementedError


def code_hash(*patterns: str) -> str:
    """Of this package's source files, for a fingerprint: an upgrade may change what a model forecasts."""
    package = Path(__file__).parents[1]
    return hash_of([hash_file(file) for pattern in patterns for file in sorted(package.glob(pattern))])
