"""The bars of one series, as models, baselines and studies take them, and the numbers of their columns."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from candlewick_data.bars import COLUMNS, Bars, Flags, Floats, Integers
from candlewick_data.covariates import codes_of
from candlewick_data.times.frequency import DAY, infer_step
from candlewick_data.times.zones import NOTE, instants_of, noted_zone

OPEN, HIGH, LOW, CLOSE, VOLUME, AMOUNT = range(6)
PRICES = slice(0, 4)
TRADING = slice(4, 6)  # volume and amount
FEWEST_BARS = 16  # that a forecast can start from
HISTORY = 512  # the latest bars, which set the unit of errors and the calibration's baseline
SEASONAL_PERIOD = 28 * DAY  # enough days to learn how each time of day usually moves
SHORTEST_HISTORY = 1024
LONGEST_HISTORY = 15_000  # 840 kB a window


def history_bars(step: int) -> int:
    """Returns how many bars of this length a forecast is given by default, if the series has them."""
    return min(max(SEASONAL_PERIOD // step, SHORTEST_HISTORY), LONGEST_HISTORY)


@dataclass(frozen=True)
class History:
    """The bars of one series, oldest first."""

    timestamps: NDArray[np.datetime64]  # [bars], wall time
    bars: Floats  # [bars, 6]
    symbol: str = ""
    # Each [bars]. Known-future ones may run past the last bar.
    covariates: Mapping[str, Floats] = field(default_factory=dict)
    zone: str | None = None  # of the timestamps, if the source gave one

    @classmethod
    def of(cls, bars: Bars, symbol: str, covariate_names: Sequence[str]) -> Self:
        """Returns a view of bars as the reader and the judge hold them."""
        covariates = dict(zip(covariate_names, bars.covariates, strict=True))
        return cls(bars.time.view("M8[ns]"), bars.candles.T, symbol, covariates, bars.zone)

    def as_bars(self) -> Bars:
        """Returns a view of the candles as the judge takes them."""
        return Bars(self.timestamps.view(np.int64), self.bars.T)

    @property
    def instants(self) -> NDArray[np.datetime64] | None:
        """The timestamps in UTC, which align series of any zones. None if the zone is unknown."""
        if self.zone is None:
            return None
        return instants_of(self.timestamps.astype("M8[ns]").view(np.int64), self.zone).view("M8[ns]")

    def clock(self, step: int) -> Integers:
        """Returns the times that align series: UTC for intraday bars with a zone, and else wall time."""
        instants = self.instants if step < DAY else None  # daily bars are dates, wherever they are from
        return (self.timestamps if instants is None else instants).view(np.int64)

    @property
    def step(self) -> int:
        """The spacing of the latest bars, in nanoseconds."""
        return infer_step(self.timestamps[-HISTORY:].astype("M8[ns]").view(np.int64)) or DAY

    @property
    def typical_return(self) -> float:
        """The mean absolute return of the latest closes, which is the unit that errors are measured in."""
        closes = self.bars[-HISTORY:, CLOSE]
        return float(np.abs(closes[1:] / closes[:-1] - 1).sum() / (len(closes) - 1))

    @property
    def typical_volume(self) -> float:
        """The mean of the latest volumes, which is the unit that their errors are measured in."""
        return float(self.bars[-HISTORY:, VOLUME].mean())

    def __len__(self) -> int:
        return len(self.bars)

    def last(self, count: int) -> Self:
        """Returns a view of the latest bars."""
        start = max(len(self) - count, 0)
        covariates = {name: values[start:] for name, values in self.covariates.items()}
        return replace(
            self, timestamps=self.timestamps[start:], bars=self.bars[start:], covariates=covariates
        )

    def where(self, wanted: Flags) -> Self:
        """Returns a copy of the wanted bars."""
        dropped = np.flatnonzero(~wanted)
        covariates = {name: np.delete(values, dropped) for name, values in self.covariates.items()}
        return replace(
            self, timestamps=self.timestamps[wanted], bars=self.bars[wanted], covariates=covariates
        )

    def followed_by(self, timestamps: NDArray[np.datetime64], bars: Floats, after: int = 0) -> Self:
        """Returns the history with further bars, which come `after` so many that are left out."""
        gap = slice(len(self), len(self) + after)
        return replace(
            self,
            covariates={name: np.delete(values, gap) for name, values in self.covariates.items()},
            timestamps=np.concatenate([self.timestamps, timestamps]),
            bars=np.concatenate([self.bars, bars]),
        )

    def random(self, seed: int, stream: int = 0) -> np.random.Generator:
        """Returns random numbers of this series alone, whatever its name, unit or place in a batch."""
        closes = self.bars[:, CLOSE]
        rises = closes[1:] > closes[:-1]
        fingerprint = hashlib.sha256(rises.tobytes() + self.timestamps[-1].astype("datetime64[ns]").tobytes())
        return np.random.default_rng([seed, stream, int.from_bytes(fingerprint.digest()[:16])])

    def to_frame(self) -> pd.DataFrame:
        """Returns a table of the symbol, the timestamp and the six columns."""
        columns = dict(zip(COLUMNS, self.bars.T, strict=True))
        return pd.DataFrame({"symbol": self.symbol, "timestamp": self.timestamps} | columns)


def split_series(candles: pd.DataFrame) -> list[History]:
    """Returns the series of a table from `read_candles`."""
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
        zone = noted_zone(noted, str(symbol))
        histories.append(History(timestamps[rows], bars[rows], str(symbol), own, zone))
    return histories


def _values(column: pd.Series) -> Floats:
    if column.dtype != "category":
        return column.to_numpy(np.float64)
    return np.append(codes_of(column.cat.categories), np.nan)[column.cat.codes.to_numpy()]
