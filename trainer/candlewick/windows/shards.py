"""Shards as a corpus. Their segments are clean, and lack the crashes and halts that cleaning cuts at."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Literal

import pandas as pd

from candlewick.model.covariates import Covariate
from candlewick.windows.corpus import NO_CONTEXT, Corpus, Group, LeftOut
from candlewick.windows.cut import cut
from candlewick.windows.history import History
from candlewick_data.bars import Integers
from candlewick_data.judge.rules import CleaningConfig
from candlewick_data.shards import Shards
from candlewick_data.times.frequency import DAY, step_of

CUT = "a cut or the end of a series in the horizon"


class ShardCorpus(Corpus):
    """The segments of shards, with one of their splits held out.

    Synthetic markets are never tested on. They are validated on only where no real market is.
    """

    def __init__(self, shards: Shards, split: Literal["validation", "test"]) -> None:
        self.shards = shards
        self.split = split
        self.symbols = shards.symbols()
        self.zones = shards.zones
        self.lengths = shards.segments.bars.tolist()
        self.covariates = shards.covariates
        self.cleaning = CleaningConfig.recorded_in(shards.manifest)
        self.fingerprint = shards.fingerprint
        self.held_out_from = shards.test_from if split == "test" else shards.validation_from
        self._intraday = [step_of(group.frequency) < DAY for group in shards.groups]

        kinds = [shards.groups[number] for number in shards.segments.group.tolist()]
        segments = [segment for segment, kind in enumerate(kinds) if not kind.synthetic]
        if split == "validation" and not any(map(self.held_out, segments)):
            segments = list(range(len(kinds)))
        self.groups = {}
        for segment in segments:
            group = Group(kinds[segment].asset_class, kinds[segment].frequency)
            self.groups.setdefault(group, []).append(segment)

    def read(self, segment: int, start: int, stop: int) -> History:
        time, bars = self.shards.read(segment, start, stop)
        covariates = self.shards.read_covariates(segment, start, stop)
        return History(time.view("M8[ns]"), bars, self.symbols[segment], covariates, self.zones[segment])

    def times(self, segment: int, start: int, stop: int) -> Integers:
        return self.shards.read(segment, start, stop)[0]

    def instants(self, segment: int, start: int, stop: int) -> Integers:
        intraday = self._intraday[self.shards.segments.group.item(segment)]
        instants = self.shards.read_instants(segment, start, stop) if intraday else None
        return self.times(segment, start, stop) if instants is None else instants

    def held_out(self, segment: int) -> range:
        test_start = self.shards.segments.test_start.item(segment)
        if self.split == "test":
            return range(test_start, self.lengths[segment])
        return range(self.shards.segments.validation_start.item(segment), test_start)

    def context(
        self, segment: int, first: int, length: int, covariates: Sequence[Covariate] = (), horizon: int = 0
    ) -> History:
        start = max(first - length, 0)
        return cut(self.read(segment, start, first + horizon), first - start, length, covariates, horizon)

    def drawable(
        self, group: Group, firsts: range, stop: int, horizon: int, left_out: LeftOut
    ) -> range | None:
        """Returns the windows that lie within the segment. What followed a cut is not in the shards."""
        # Cleaning drops short segments, so an earlier window exists only thanks to bars after its horizon.
        # A test must not gain from that. A short validation split cannot spare those windows.
        earliest = self._min_bars[group] - horizon if self.split == "test" else 0
        late_enough = range(max(firsts.start, earliest), firsts.stop)
        whole = range(late_enough.start, stop - horizon + 1)
        left_out.considered += len(firsts)
        left_out.count(NO_CONTEXT, len(firsts) - len(late_enough))
        left_out.count(CUT, len(late_enough) - len(whole))
        return whole or None

    def warnings(self, table: pd.DataFrame, left_out: LeftOut) -> Iterator[str]:
        if CUT in left_out.windows:
            yield (
                "Shards lack the crashes and halts that cleaning cuts at, so the windows that run into a cut "
                "are left out, and risk may look lower than it was. Give the candle files to score them."
            )

    @cached_property
    def _min_bars(self) -> dict[Group, int]:
        """The fewest bars that cleaning let a segment have, or 0 in older shards that did not record it."""
        limits = {}
        for group, segments in self.groups.items():
            min_bars = self.cleaning.rules(step_of(group.frequency)).min_bars
            limits[group] = min_bars if self.shards.segments.bars[segments].min() >= min_bars else 0
        return limits
