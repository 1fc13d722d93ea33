"""What windows are drawn from: numbered segments of bars, in groups of one asset class and frequency."""

import bisect
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pandas as pd

from candlewick.model.covariates import Covariate
from candlewick.windows.history import History
from candlewick_data.bars import Floats, Integers
from candlewick_data.covariates import Held
from candlewick_data.judge.rules import CleaningConfig
from candlewick_data.times.frequency import DAY, step_of

SHORTEST_CONTEXT = 32
NO_CONTEXT = "too few clean bars before the origin"


class Group(NamedTuple):
    """Series of one kind. Every group has the same weight in a score."""

    asset_class: str
    frequency: str

    def __str__(self) -> str:
        return f"{self.asset_class} {self.frequency}"


@dataclass
class LeftOut:
    """Counts the windows that could not be scored."""

    considered: int = 0  # the windows drawn from candle files, or all that are possible in shards
    windows: dict[str, int] = field(default_factory=dict)  # how many of those were left out, by reason
    groups: dict[str, str] = field(default_factory=dict)  # those without any window, and why

    def count(self, reason: str, windows: int) -> None:
        """Adds windows that were left out for this reason."""
        if windows:
            self.windows[reason] = self.windows.get(reason, 0) + windows


class Corpus(ABC):
    """Series to draw windows from. A window's `first` is the place of its first forecast bar in a segment."""

    groups: dict[Group, list[int]]  # the segments of each
    symbols: list[str]  # of each segment
    zones: list[str | None]
    lengths: Sequence[int]
    covariates: Held
    cleaning: CleaningConfig
    fingerprint: str
    held_out_from: str  # the date from which bars are scored, unless another is asked for

    @abstractmethod
    def read(self, segment: int, start: int, stop: int) -> History:
        """Returns bars as they are stored. What a model sees comes from `context` instead."""

    @abstractmethod
    def times(self, segment: int, start: int, stop: int) -> Integers:
        """Returns the wall times of bars, in nanoseconds."""

    @abstractmethod
    def instants(self, segment: int, start: int, stop: int) -> Integers:
        """Returns the times that align bars of different series, as `History.clock` does."""

    @abstractmethod
    def held_out(self, segment: int) -> range:
        """Returns the places of the bars that are scored, unless another period is asked for."""

    @abstractmethod
    def context(
        self, segment: int, first: int, length: int, covariates: Sequence[Covariate] = (), horizon: int = 0
    ) -> History:
        """Returns what a forecast may know: the last `length` sound bars before `first`."""

    def outcome(self, segment: int, first: int, horizon: int) -> Floats:
        """Returns the bars [horizon, 6] that a forecast is scored against."""
        return self.read(segment, first, first + horizon).bars

    def drawable(
        self, group: Group, firsts: range, stop: int, horizon: int, left_out: LeftOut
    ) -> range | None:
        """Returns those of a segment's `firsts` that a draw may choose, or None to leave the segment out."""
        return firsts

    def choose(
        self, candidates: pd.DataFrame, context: int, horizon: int, assets: int, left_out: LeftOut
    ) -> pd.DataFrame:
        """Returns the windows to score, of the first `assets` candidates at each origin."""
        return candidates.groupby("origin").head(assets)

    def warnings(self, table: pd.DataFrame, left_out: LeftOut) -> Iterator[str]:
        """Yields what a reader must know about the windows that were chosen."""
        yield from ()

    def intraday_zones(self) -> list[str]:
        """Returns the known zones of the series with several bars a day."""
        groups = [segments for group, segments in self.groups.items() if step_of(group.frequency) < DAY]
        return sorted({zone for segments in groups for segment in segments if (zone := self.zones[segment])})

    def time_at(self, segment: int, place: int) -> int:
        """Returns the wall time of one bar."""
        return int(self.times(segment, place, place + 1)[0])

    def bars_before(self, segment: int, moment: int) -> int:
        """Returns how many bars of a segment are stamped before this moment."""
        places = range(self.lengths[segment])
        return bisect.bisect_left(places, moment, key=lambda place: self.time_at(segment, place))
