"""The bars of one series, as plain arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

COLUMNS = ("open", "high", "low", "close", "volume", "amount")
PRICES = COLUMNS[:4]

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]


@dataclass(frozen=True, slots=True)
class Bars:
    time: Integers  # [bars], naive nanoseconds
    values: Floats  # [columns, bars], so that each column is contiguous. Any covariates follow the six.

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: slice | NDArray[Any]) -> Self:
        if isinstance(rows, slice):
            return type(self)(self.time[rows], self.values[:, rows])
        positions = np.flatnonzero(rows) if rows.dtype == bool else rows
        return type(self)(self.time[positions], self.values.take(positions, axis=1))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        return cls(np.concatenate([p.time for p in parts]), np.concatenate([p.values for p in parts], axis=1))

    @property
    def prices(self) -> Floats:
        return self.values[: len(PRICES)]

    @property
    def candles(self) -> Floats:
        return self.values[: len(COLUMNS)]

    @property
    def covariates(self) -> Floats:
        return self.values[len(COLUMNS) :]

    def where(self, wanted: Flags | np.bool_) -> Self:
        return self if wanted.all() else self[np.asarray(wanted)]

    def oldest_first(self) -> Self:
        """Bars of equal time keep their order, which is read backwards if the bars come newest first."""
        if len(self) < 2 or (self.time[1:] >= self.time[:-1]).all():
            return self
        if (self.time[1:] <= self.time[:-1]).all():
            return self[::-1]
        return self[np.argsort(self.time, kind="stable")]

    def latest_versions(self) -> Self:
        """Oldest first, with only the last bar given for each time."""
        if (self.time[1:] > self.time[:-1]).all():
            return self
        order = np.argsort(self.time, kind="stable")
        time = self.time[order]
        return self[order[np.append(time[1:] != time[:-1], True)]]
