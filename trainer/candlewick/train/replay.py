"""The bars of an update: the new ones, weighted up, among the older ones that the model must not forget."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from candlewick.model.bundle import Bundle
from candlewick.train.plan.recency import RECENT, first_new_bars, is_recent, real_segments
from candlewick.train.plan.resolve import LEAST_BARS
from candlewick_data.bars import Flags, Integers
from candlewick_data.errors import CandlewickError
from candlewick_data.mixture import Group, MixtureConfig, group_shares
from candlewick_data.prepare.views import Excerpt, write_view
from candlewick_data.settings import Settings, build_settings
from candlewick_data.shards import Shards
from candlewick_data.split import LANDMARKS, SplitConfig, first_stamp, iso, quantiles
from candlewick_data.times.frequency import DAY, name_of, step_of

RECENT_SHARE = 0.5  # of training windows
HELD_OUT_SHARE = 0.25  # of the new bars
FEWEST_NEW_BARS = 2 * LEAST_BARS["validation"]
MOST_REPLAYED_BARS = 50_000_000  # every tar that is used must be verified
UNCAPPED = 1e12  # the boost of recent bars is bounded by the trial instead


class TooFewNewBarsError(CandlewickError):
    """The data has too little that the model has not trained on."""


@dataclass(frozen=True)
class UpdateData:
    """Writes the shards of an update's two runs, as views of the given shards and of those to replay."""

    given: Shards
    older: Shards | None
    start: Bundle
    split: SplitConfig
    weights: Settings  # the user's mixture

    def write(self, folder: Path, hold_out: bool, notes: dict[str, Any]) -> None:
        """Writes the shards that hold out the latest bars, or those that train on all."""
        end = self._last_time() + DAY
        boundary = self._held_out_from if hold_out else None
        excerpts = [*self._given_excerpts(boundary), *self._older_excerpts(boundary)]
        facts = {
            "validation_from": iso(end if boundary is None else boundary),
            "test_from": iso(end),
            "cleaning": self.given.manifest.get("cleaning", asdict(self.start.cleaning)),
            "mixture": asdict(self._mixture(excerpts)),
            "covariates": self._covariates(),
        }
        write_view(folder, excerpts, facts | notes)

    def missing_markets(self) -> list[str]:
        """Returns the markets of the model's last run that neither set of shards holds."""
        held = {
            (group.asset_class, group.exchange, group.frequency)
            for shards in filter(None, (self.given, self.older))
            for group in shards.groups
        }
        markets = self.start.provenance.get("markets", [])
        known = {(market["asset_class"], market["exchange"], market["frequency"]) for market in markets}
        return ["/".join(market) for market in sorted(known - held) if market[0] != "synthetic"]

    @cached_property
    def _first_new(self) -> Integers:
        firsts = first_new_bars(self.given, self.start)
        if (most := (self.given.segments.bars - firsts).max()) < FEWEST_NEW_BARS:
            raise TooFewNewBarsError(
                f"An update needs {FEWEST_NEW_BARS} new bars in a row in some series, and these have {most}. "
                f"The model trained up to {self.start.last_training_date or 'an unknown date'}, and their "
                f"last clean bar is at {iso(self._last_time())}. Wait for more bars, or use "
                "`candlewick finetune` to learn from older ones."
            )
        return firsts

    @cached_property
    def _held_out_from(self) -> int:
        """Where the latest share of the new bars begins, or earlier if no series has enough after that."""
        bars = self.given.segments.bars
        new = bars - self._first_new
        if (given := self.split.given()[0]) is not None:
            return given
        segments = np.flatnonzero(new).tolist()
        landmarks = [
            self.given.time_of(segment, bars[segment] - 1 - at * new[segment] // LANDMARKS)
            for segment in segments
            for at in range(LANDMARKS)
        ]
        weights = np.repeat(new[segments], LANDMARKS).astype(np.float64)
        (by_share,) = quantiles(np.array(landmarks), weights, np.array([1 - HELD_OUT_SHARE])).tolist()
        latest_with_enough = max(
            self.given.time_of(segment, bars[segment] - LEAST_BARS["validation"])
            for segment in np.flatnonzero(new >= FEWEST_NEW_BARS).tolist()
        )
        return int(min(by_share, latest_with_enough))

    def _last_time(self) -> int:
        segments = np.flatnonzero(real_segments(self.given)).tolist()
        return max(self.given.time_of(each, self.given.segments.bars.item(each) - 1) for each in segments)

    def _given_excerpts(self, boundary: int | None) -> Iterator[Excerpt]:
        for segment, first_new in enumerate(self._first_new.tolist()):
            group = self.given.groups[self.given.segments.group[segment]]
            if is_recent(group):
                continue
            bars = self.given.segments.bars.item(segment)
            trained = min(bars, _bars_before(self.given, segment, boundary))
            yield Excerpt(self.given, segment, group, 0, trained, bars)
            if first_new < trained:
                recent = replace(group, exchange=group.exchange + RECENT)
                yield Excerpt(
                    self.given, segment, recent, max(first_new - self.start.context, 0), trained, trained
                )

    def _older_excerpts(self, boundary: int | None) -> Iterator[Excerpt]:
        """Their training bars, up to where the given ones take over. None is later than those."""
        if (older := self.older) is None:
            return
        given_from: dict[tuple[str, str], int] = {}
        for segment, symbol in enumerate(self.given.symbols()):
            series = symbol, self.given.groups[self.given.segments.group[segment]].frequency
            first = self.given.time_of(segment, 0)
            given_from[series] = min(first, given_from.get(series, first))
        end = self._last_time() + 1 if boundary is None else boundary
        symbols = older.symbols()
        for segment in np.flatnonzero(_in_some_tars(older)).tolist():
            group = older.groups[older.segments.group[segment]]
            stop = min(older.segments.validation_start.item(segment), _bars_before(older, segment, end))
            if (taken_over := given_from.get((symbols[segment], group.frequency))) is not None:
                stop = min(stop, older.bars_before(segment, taken_over))
            earliest = self.split.first()
            first = 0 if earliest is None or group.synthetic else older.bars_before(segment, earliest)
            if stop - first >= LEAST_BARS["train"] and not is_recent(group):
                yield Excerpt(older, segment, group, first, stop, stop)

    def _mixture(self, excerpts: Sequence[Excerpt]) -> MixtureConfig:
        """The model's own weights, within the recent bars and within all, and a share for the recent ones."""
        bars: dict[Group, int] = {}
        for each in excerpts:
            bars[each.group] = bars.get(each.group, 0) + each.validation_start - each.start
        groups = list(bars)
        mixture = build_settings(
            MixtureConfig, self._own_weights(groups), self.weights, {"max_boost": UNCAPPED}
        )
        recent = {group.exchange for group in groups if is_recent(group)}
        mixture.exchanges |= {name: mixture.exchanges.get(name.removesuffix(RECENT), 1.0) for name in recent}
        shares = group_shares(groups, list(bars.values()), mixture)
        real = shares[[not group.synthetic for group in groups]].sum()
        share = float(shares[list(map(is_recent, groups))].sum() / real) if real else 0
        for name in sorted(recent) if 0 < share < RECENT_SHARE else ():
            mixture.exchanges[name] *= RECENT_SHARE / (1 - RECENT_SHARE) * (1 - share) / share
        mixture.exchanges = dict(sorted(mixture.exchanges.items()))
        return mixture

    def _own_weights(self, groups: Sequence[Group]) -> dict[str, Any]:
        """Without those for what the data lacks, which would be refused as misspelt."""
        recorded = self.start.provenance.get("settings", {}).get("mixture")
        mixture = build_settings(MixtureConfig, recorded or asdict(self.given.mixture))
        held = {name for group in groups for name in (group.asset_class, group.exchange, group.frequency)}
        return asdict(mixture) | {
            "classes": {name: weight for name, weight in mixture.classes.items() if name in held},
            "exchanges": {name: weight for name, weight in mixture.exchanges.items() if name in held},
            "frequencies": {
                name: weight for name, weight in mixture.frequencies.items() if name_of(step_of(name)) in held
            },
        }

    def _covariates(self) -> list[dict[str, Any]]:
        older = self.older.covariates if self.older else {}
        return [
            {"name": name, "categories": sorted({*(labels or ()), *(older.get(name) or ())}) or None}
            for name, labels in self.given.covariates.items()
        ]


def _bars_before(shards: Shards, segment: int, boundary: int | None) -> int:
    """The bars that end before a time. A synthetic market has no place in time, so all of its bars do."""
    group = shards.groups[shards.segments.group[segment]]
    if boundary is None or group.synthetic:
        return int(shards.segments.bars[segment])
    return shards.bars_before(segment, first_stamp(boundary, step_of(group.frequency)))


def _in_some_tars(shards: Shards) -> Flags:
    """Marks the segments of random tars that hold enough bars, and of one tar for each group."""
    segments = shards.segments
    bars = np.bincount(segments.shard, segments.validation_start)
    order = np.random.default_rng(0).permutation(len(bars))
    enough = order[np.cumsum(bars[order]) <= MOST_REPLAYED_BARS]
    trained = np.flatnonzero(segments.validation_start)
    _, one_of_each = np.unique(segments.group[trained], return_index=True)
    return np.isin(segments.shard, [*enough, *segments.shard[trained[one_of_each]]])
