"""The bars of one series, as plain arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

COLUMNS = ("open", "high", "low", "close", "volume", "amount")
PRICE_COLUMNS = COLUMNS[:4]

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]


@dataclass(frozen=True, slots=True)
class Bars:
    """The times and values of one series, with its zone if that is known."""

    time: Integers  # [bars], nanoseconds of wall time. It steps back where summer time ends.
    values: Floats  # [columns, bars], so that each column is contiguous. Any covariates follow the six.
    utc: Integers | None = None  # [bars], the instants, if they are known. In UTC, it is `time` itself.
    zone: str | None = None  # of `time`

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: slice | NDArray[Any]) -> Self:
        if isinstance(rows, slice):
            values = self.values[:, rows]
        else:
            rows = np.flatnonzero(rows) if rows.dtype == bool else rows
            values = self.values.take(rows, axis=1)
        time = self.time[rows]
        utc = None if self.utc is None else time if self.utc is self.time else self.utc[rows]
        return type(self)(time, values, utc, self.zone)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Returns the parts end to end. Instants are kept if all have them, and the zone if all share it."""
        if len(parts) == 1:
            return parts[0]
        time = np.concatenate([part.time for part in parts])
        values = np.concatenate([part.values for part in parts], axis=1)
        if any(part.utc is None for part in parts):
            return cls(time, values)
        in_utc = all(part.utc is part.time for part in parts)
        utc = time if in_utc else np.concatenate([part.instants for part in parts])
        return cls(time, values, utc, parts[0].zone if len({part.zone for part in parts}) == 1 else None)

    @property
    def instants(self) -> Integers:
        """What orders the bars and tells them apart: their instants, or else their wall time."""
        return self.time if self.utc is None else self.utc

    @property
    def prices(self) -> Floats:
        """The opens, highs, lows and closes, as a view."""
        return self.values[: len(PRICE_COLUMNS)]

    @property
    def candles(self) -> Floats:
        """The prices, volumes and amounts, as a view."""
        return self.values[: len(COLUMNS)]

    @property
    def covariates(self) -> Floats:
        """The further columns, as a view."""
        return self.values[len(COLUMNS) :]

    def enclosed(self) -> Flags:
        """Returns whether each bar's open and close lie between its low and its high."""
        open_, high, low, close = self.prices
        return np.asarray((low <= open_) & (open_ <= high) & (low <= close) & (close <= high))

    def where(self, wanted: Flags | np.bool_) -> Self:
        """Returns the wanted bars, without a copy if all are."""
        return self if wanted.all() else self[np.asarray(wanted)]

    def oldest_first(self) -> Self:
        """Returns the bars sorted. Those of one time keep their order, reversed if all run backwards."""
        time = self.instants
        if len(self) < 2 or (time[1:] >= time[:-1]).all():
            return self
        if (time[1:] <= time[:-1]).all():
            return self[::-1]
        return self[np.argsort(time, kind="stable")]

    def latest_versions(self) -> Self:
        """Returns the bars oldest first, with only the last one given for each instant."""
        if (self.instants[1:] > self.instants[:-1]).all():
            return self
        order = np.argsort(self.instants, kind="stable")
        time = self.instants[order]
        return self[order[np.append(time[1:] != time[:-1], True)]]
