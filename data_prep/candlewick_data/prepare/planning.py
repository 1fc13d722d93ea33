"""Decides which series go into which shard, from the input alone."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import pairwise

import numpy as np

from candlewick_data.bars import Bars
from candlewick_data.mixture import Group
from candlewick_data.prepare.config import PrepareConfig
from candlewick_data.prepare.reading import ParkedPiece
from candlewick_data.prepare.workspace import RECIPE
from candlewick_data.read.series.naming import Series
from candlewick_data.read.series.overlaps import join_pieces
from candlewick_data.resample import can_build
from candlewick_data.split import quantiles
from candlewick_data.storage import hash_of
from candlewick_data.synthetic import BARS_PER_SERIES, synthetic_market
from candlewick_data.times.frequency import DAY, name_of, step_of
from candlewick_data.times.zones import in_one_zone

# A longer series is cleaned in parts, which bounds a worker's memory. Parts meet at a cut.
MAX_PART_ROWS = 4_000_000
_SERIES_COST = 2_000  # in rows, so that many short series still make several tasks


@dataclass(frozen=True)
class Part:
    """A series, or a span of a very long one: what is cleaned at once, and redone if its rows change."""

    signature: str
    group: Group
    symbol: str
    rows: int
    pieces: Sequence[ParkedPiece] = ()
    span: tuple[int, int] | None = None
    coarser: Sequence[int] = ()  # steps to build from it
    number: int = 0  # of a synthetic series

    @property
    def groups(self) -> list[Group]:
        """Its own group, then those that are built from it."""
        return [self.group, *(replace(self.group, frequency=name_of(step)) for step in self.coarser)]

    def load(self, config: PrepareConfig) -> Bars:
        """Returns its rows in the series' zone, or generates them if it is synthetic."""
        if self.group.synthetic:
            bars = synthetic_market(config.synthetic, self.number, step_of(self.group.frequency))
            missing = np.full((len(config.read.covariate_names), len(bars)), np.nan)
            return Bars(bars.time, np.vstack([bars.values, missing]))
        step = step_of(self.group.frequency)
        timezone = config.read.timezone
        if not self.span:
            parts = in_one_zone([piece.load() for piece in self.pieces], step, timezone)
            return join_pieces(self.pieces, parts)
        # The span is in the series' zone, which may be up to a day from that of a piece.
        start, stop = self.span
        nearby = [_between(piece.load(), start - DAY, stop + DAY) for piece in self.pieces]
        parts = [_between(bars, start, stop) for bars in in_one_zone(nearby, step, timezone)]
        return join_pieces(self.pieces, parts)


def _between(bars: Bars, start: int, stop: int) -> Bars:
    return bars[(bars.time >= start) & (bars.time < stop)]


def plan_shards(found: Sequence[Series[ParkedPiece]], config: PrepareConfig) -> dict[str, list[Part]]:
    """Returns the parts of each shard, under a signature of all that decides its bytes.

    Whether a shard ends after a series depends on that series' name, not on a running total.
    So a new series changes the shard that it falls in, and leaves the others as they are.
    """
    shards: list[list[Part]] = [[]]
    filled = 0
    for part in sorted(
        _signed_parts(found, config), key=lambda p: (p.group, p.symbol, p.span or (), p.signature)
    ):
        shards[-1].append(part)
        cost = part.rows + _SERIES_COST
        filled += cost
        draw = int(hash_of(vars(part.group), part.symbol)[:8], 16) / 16**8
        if draw < cost / config.shard_rows or filled >= 3 * config.shard_rows:
            shards.append([])
            filled = 0
    return {hash_of([part.signature for part in parts]): parts for parts in shards if parts}


def _signed_parts(found: Sequence[Series[ParkedPiece]], config: PrepareConfig) -> Iterator[Part]:
    rules = hash_of(RECIPE, asdict(config.cleaning), config.resample.stamped_at, config.read.timezone)
    if names := config.read.covariate_names:
        rules = hash_of(rules, {name: name in config.read.categorical for name in names})
    # A frequency is built from the finest series of a symbol that can give it, unless the symbol has it.
    steps: dict[tuple[str, str, str], set[int]] = defaultdict(set)
    for series in found:
        steps[series.asset_class, series.exchange, series.symbol].add(series.step)
    signatures = set()
    for series in found:
        present = steps[series.asset_class, series.exchange, series.symbol]
        coarser = [
            step
            for step in sorted({*map(step_of, config.resample.to)} - present)
            if series.step == min((fine for fine in present if can_build(step, fine)), default=None)
        ]
        for part in parts_of(series):
            content = [(piece.digest, piece.zone, piece.utc) for piece in part.pieces]
            signature = hash_of(rules, vars(part.group), part.symbol, content, part.span, coarser)
            while signature in signatures:  # a copy of a series in another folder
                signature = hash_of(signature)
            signatures.add(signature)
            yield replace(part, signature=signature, coarser=coarser)

    synthetic = config.synthetic
    for number in range(math.ceil(synthetic.bars / BARS_PER_SERIES)):
        frequency = name_of(step_of(synthetic.frequencies[number % len(synthetic.frequencies)]))
        group = Group("synthetic", "synthetic", frequency, synthetic=True)
        signature = hash_of(rules, synthetic.seed, synthetic.patterns, number, frequency)
        yield Part(signature, group, f"synthetic-{number}", BARS_PER_SERIES, number=number)


def span_of(series: Series[ParkedPiece], timezone: str | None) -> tuple[int, int]:
    """Returns the first and the last time of a series, in its zone."""
    first = min(series.pieces, key=lambda piece: piece.first)
    last = max(series.pieces, key=lambda piece: piece.last)
    if not timezone:
        return first.first, last.last
    start, end = in_one_zone([first.load(), last.load()], series.step, timezone)
    return start.time.item(0), end.time.item(-1)


def parts_of(series: Series[ParkedPiece]) -> Iterator[Part]:
    """Yields a series whole, or divided at midnights if it is very long. The parts are not yet signed."""
    group = Group(series.asset_class, series.exchange, series.frequency)
    whole = Part("", group, series.symbol, series.rows, series.pieces)
    count = math.ceil(whole.rows / MAX_PART_ROWS)
    if count == 1:
        yield whole
        return
    times = np.concatenate([np.linspace(each.first, each.last, 64) for each in whole.pieces]).astype(np.int64)
    weights = np.repeat([piece.rows / 64 for piece in whole.pieces], 64)
    midnights = quantiles(times, weights, np.arange(1, count) / count) // DAY * DAY
    first, last = span_of(series, timezone=None)
    for start, stop in pairwise(sorted({first - DAY, *midnights[midnights > first].tolist(), last + DAY})):
        if pieces := [each for each in whole.pieces if each.first < stop + DAY and each.last >= start - DAY]:
            yield replace(whole, rows=whole.rows // count, pieces=pieces, span=(start, stop))
