"""A model that is replaced as time goes on, as one judged model."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from candlewick.evaluate.config import StudyConfig
from candlewick.evaluate.kronos import Kronos
from candlewick.evaluate.model import Model
from candlewick.model.bundle import Bundle
from candlewick.windows.prediction import Prediction
from candlewick.windows.windows import Inputs
from candlewick_data.storage import hash_of

MOST_BYTES_LOADED = 2**31  # of updated predictors


@dataclass(frozen=True)
class Succession:
    """A model, and those that replace it."""

    start: Bundle
    updates: dict[int, Path | None]  # by the time from which each serves, in order. None is the start again


class Retrained(Model):
    """Forecasts each window with the model that served at its origin."""

    def __init__(self, name: str, succession: Succession, config: StudyConfig) -> None:
        start = Kronos(name, succession.start, config)
        folders = [None, *succession.updates.values()]
        size = sum(weight.nbytes for weight in succession.start.predictor.parameters())

        @lru_cache(maxsize=max(MOST_BYTES_LOADED // size, 2))
        def member(number: int) -> Kronos:
            folder = folders[number]
            return Kronos(name, Bundle.load(folder), config) if folder else start

        self._member = member
        self._times = list(succession.updates)
        self.name = name
        self.fingerprint = hash_of(self._times, [member(n).fingerprint for n in range(len(folders))])
        # An update serves only after its last bar, so just the starting model can overlap a test.
        self.fitted_until = start.fitted_until
        self.zones = start.zones
        self.has_unknown_past = start.has_unknown_past
        self.covariates = start.covariates
        self.cleaning = start.cleaning

    def bars_read(self, available: int, horizon: int) -> int:
        return self._member(0).bars_read(available, horizon)

    def predict(self, inputs: Inputs) -> Prediction:
        origins = [context.last(1).clock(context.step).item() for context in inputs.contexts]
        numbers = np.searchsorted(self._times, origins, side="right")
        parts = []
        for number in np.unique(numbers).tolist():
            rows = np.flatnonzero(numbers == number).tolist()
            ids = [inputs.ids[row] for row in rows]
            own = Inputs(ids, [inputs.contexts[row] for row in rows], inputs.futures[rows])
            parts.append(self._member(number).predict(own).parts)
        places = np.argsort(np.argsort(numbers, kind="stable"))
        return Prediction(**{key: np.concatenate([part[key] for part in parts])[places] for key in parts[0]})
