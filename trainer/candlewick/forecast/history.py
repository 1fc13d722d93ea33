"""The known bars of a series, checked, and batches of them as the models read them."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from candlewick.model.covariates import Covariate, Values, features
from candlewick.model.inputs import Scale, calendar_fields
from candlewick_data.bars import COLUMNS, Flags, Floats
from candlewick_data.covariates import codes_of
from candlewick_data.zones import NOTE, instants_of, noted_zone

OPEN, HIGH, LOW, CLOSE = range(4)
PRICES, TRADING = slice(0, 4), slice(4, 6)
FEWEST_BARS = 16


@dataclass(frozen=True)
class History:
    timestamps: NDArray[np.datetime64]  # [bars], wall time, oldest first
    bars: Floats  # [bars, 6]
    symbol: str = ""
    covariates: Values = field(default_factory=dict)  # known-future ones may run past the last bar
    zone: str | None = None  # of the timestamps, if the source gave one

    @property
    def instants(self) -> NDArray[np.datetime64] | None:
        """[bars] in UTC, which align series of any zones. None if the zone is unknown."""
        if self.zone is None:
            return None
        return instants_of(self.timestamps.astype("M8[ns]").view(np.int64), self.zone).view("M8[ns]")

    def __len__(self) -> int:
        return len(self.bars)

    def last(self, count: int) -> Self:
        start = max(len(self) - count, 0)
        covariates = {name: values[start:] for name, values in self.covariates.items()}
        return replace(
            self, timestamps=self.timestamps[start:], bars=self.bars[start:], covariates=covariates
        )

    def where(self, wanted: Flags) -> Self:
        dropped = np.flatnonzero(~wanted)
        covariates = {name: np.delete(values, dropped) for name, values in self.covariates.items()}
        return replace(
            self, timestamps=self.timestamps[wanted], bars=self.bars[wanted], covariates=covariates
        )

    def followed_by(self, timestamps: NDArray[np.datetime64], bars: Floats, after: int = 0) -> Self:
        """With further bars, which come `after` so many that are left out."""
        gap = slice(len(self), len(self) + after)
        return replace(
            self,
            covariates={name: np.delete(values, gap) for name, values in self.covariates.items()},
            timestamps=np.concatenate([self.timestamps, timestamps]),
            bars=np.concatenate([self.bars, bars]),
        )

    def random(self, seed: int, stream: int = 0) -> np.random.Generator:
        """Random numbers of this series alone, whatever its name, its unit or its place in a batch."""
        closes = self.bars[:, CLOSE]
        rises = closes[1:] > closes[:-1]
        fingerprint = hashlib.sha256(rises.tobytes() + self.timestamps[-1].astype("datetime64[ns]").tobytes())
        return np.random.default_rng([seed, stream, int.from_bytes(fingerprint.digest()[:16])])


class Batch(NamedTuple):
    """Contexts, padded on the right."""

    scores: NDArray[np.float32]  # [series, bars, 6]
    calendar: NDArray[np.int32]  # [series, bars, 5]
    lengths: NDArray[np.int64]
    scale: Scale
    features: NDArray[np.float32] | None  # [series, bars + horizon, n]: each context's, then its horizon's

    @classmethod
    def of(cls, contexts: Sequence[History], covariates: Sequence[Covariate] = (), horizon: int = 0) -> Self:
        lengths = np.array([len(context) for context in contexts])
        padded = np.minimum(np.arange(lengths.max()), lengths[:, None] - 1)
        rows = padded + (lengths.cumsum() - lengths)[:, None]
        bars = np.concatenate([context.bars for context in contexts])[rows]
        timestamps = np.concatenate([context.timestamps for context in contexts])[rows]
        scale = Scale.of(bars, lengths)
        values = [context.covariates for context in contexts]
        extra = features(covariates, values, lengths, bars.shape[1] + horizon) if covariates else None
        return cls(scale.normalise(bars), calendar_fields(timestamps), lengths, scale, extra)


def split_series(candles: pd.DataFrame) -> list[History]:
    """The series of a table from `read_candles`."""
    timestamps = candles["timestamp"].to_numpy("datetime64[ns]")
    bars = candles[list(COLUMNS)].to_numpy(np.float64)
    names = candles.columns.difference(["symbol", "timestamp", *COLUMNS])
    covariates = {name: _values(candles[name]) for name in names}
    noted = candles.attrs.get(NOTE)
    if "symbol" not in candles:
        return [History(timestamps, bars, "", covariates, noted_zone(noted, None))]
    histories = []
    for symbol, rows in candles.groupby("symbol", sort=False).indices.items():
        own = {name: covariates[name][rows] for name in names}
        histories.append(
            History(timestamps[rows], bars[rows], str(symbol), own, noted_zone(noted, str(symbol)))
        )
    return histories


def _values(column: pd.Series) -> Floats:
    if column.dtype != "category":
        return column.to_numpy(np.float64)
    return np.append(codes_of(column.cat.categories), np.nan)[column.cat.codes.to_numpy()]
