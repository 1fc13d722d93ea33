"""A model's forecasts of some windows, in the form that is scored."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from candlewick.windows.history import CLOSE, HIGH, LOW, PRICES, VOLUME
from candlewick.windows.windows import Inputs, Returns
from candlewick_data.bars import Floats


@dataclass(frozen=True)
class Prediction:
    """Forecasts as simple returns from the last close. A model fills in what it can."""

    paths: Returns | None = None  # [windows, horizon, paths] of the close; a single path is a point forecast
    deciles: Returns | None = None  # [windows, horizon, 9] of the close
    candles: Returns | None = None  # [windows, horizon, 4]: the mean open, high, low and close
    variances: Returns | None = None  # [windows, horizon] of each bar's log return
    highs: Returns | None = None  # [windows, paths]: the highest price of each path
    lows: Returns | None = None
    volumes: Returns | None = None  # [windows, horizon, paths], as multiples of the context's typical one

    @classmethod
    def of_candles(cls, paths: Floats, inputs: Inputs) -> Self:
        """Takes paths of whole bars [windows, paths, horizon, 6]."""
        units = np.array([context.typical_volume or np.inf for context in inputs.contexts])
        volumes = paths[..., VOLUME].swapaxes(1, 2) / units[:, None, None]
        return cls(
            paths=inputs.returns(paths[..., CLOSE].swapaxes(1, 2)),
            candles=inputs.returns(paths[..., PRICES].mean(axis=1)),
            highs=inputs.returns(paths[..., HIGH].max(axis=2)),
            lows=inputs.returns(paths[..., LOW].min(axis=2)),
            volumes=volumes.astype(np.float32, order="C"),
        )

    @classmethod
    def of_paths(cls, closes: Floats, inputs: Inputs) -> Self:
        """Takes paths of the close [windows, paths, horizon]."""
        return cls(paths=inputs.returns(closes.swapaxes(1, 2)))

    @classmethod
    def of_deciles(cls, closes: Floats, inputs: Inputs) -> Self:
        """Takes deciles of the close [windows, horizon, 9]. Any that cross are put in order."""
        return cls(deciles=inputs.returns(np.sort(closes)))

    @property
    def parts(self) -> dict[str, Returns]:
        """The fields that are filled in, by name."""
        return {name: part for name, part in vars(self).items() if part is not None}

    @property
    def mean(self) -> Returns | None:
        """The mean close [windows, horizon]."""
        closes = self.deciles if self.paths is None else self.paths
        return None if closes is None else closes.mean(axis=-1)
