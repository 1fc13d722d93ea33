"""Chooses the windows of a study, and accounts for those that cannot be scored."""

import bisect
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from candlewick.evaluate.candles import CandleFiles
from candlewick.evaluate.config import SHORTEST_CONTEXT, EvaluateConfig
from candlewick.evaluate.windows import Data, Windows
from candlewick_data import judge
from candlewick_data.bars import Flags, Integers
from candlewick_data.clean import CleaningConfig
from candlewick_data.errors import CandlewickError
from candlewick_data.frequency import step_of
from candlewick_data.shards import Shards
from candlewick_data.split import first_stamp, iso
from candlewick_data.storage import hash_of

MOST_SEGMENTS = 5000  # of a group, whose timestamps are held in memory while windows are drawn

NO_CONTEXT = "too few clean bars before the origin"
ENDS = "a series that stops within the horizon"
NO_PRICE = "a missing, zero or negative close in the horizon"
BAD_TICK = "a bad tick in the horizon"
SPLIT = "an unadjusted split in the horizon"
CUT = "a cut or the end of a series in the horizon"


class Group(NamedTuple):
    asset_class: str
    frequency: str

    def __str__(self) -> str:
        return f"{self.asset_class} {self.frequency}"


class Range(NamedTuple):
    """The bars of a segment that may be forecast."""

    segment: int
    start: int
    stop: int


@dataclass
class LeftOut:
    considered: int = 0  # the windows drawn from candle files, or all that are possible in shards
    windows: dict[str, int] = field(default_factory=dict)  # how many of those were left out, by reason
    groups: dict[str, str] = field(default_factory=dict)  # those without any window, and why

    def count(self, reason: str, windows: int) -> None:
        if windows:
            self.windows[reason] = self.windows.get(reason, 0) + windows


class Draw(NamedTuple):
    windows: Windows
    left_out: LeftOut
    warnings: list[str]


def draw_windows(data: Data, config: EvaluateConfig) -> Draw:
    """Equally many from each asset class and frequency, spread over the period."""
    groups, left_out = _groups(data, config), LeftOut()
    random = np.random.default_rng(config.seed)
    ranges: dict[Group, list[Range]] = {}
    for group, segments in groups.items():
        found = _in_period(data, segments, group, config)
        if isinstance(data, Shards):
            found = _within_segments(data, found, segments, group, config, left_out)
        if _last_origin(data, found, config.span(group.frequency).horizon) is None:
            left_out.groups[str(group)] = _why_none(data, segments, group, config)
        else:
            ranges[group] = [found[at] for at in random.permutation(len(found))[:MOST_SEGMENTS]]

    tables = []
    for group, found in ranges.items():
        span = config.span(group.frequency)
        table = _candidates(
            data, found, span.horizon, math.ceil(config.windows / len(ranges)), config, random
        )
        if isinstance(data, Shards):
            table = table.groupby("origin").head(config.assets)
        else:
            table = _with_contexts(data, table, span.context, config.assets, left_out)
            table = _with_outcomes(data, table, span.horizon, left_out)
        if len(table):
            table = table.assign(start=(table["first"] - span.context).clip(lower=0))
            table = _with_times(data, table, span.horizon, step_of(group.frequency), config.cleaning)
            tables.append(table.assign(horizon=span.horizon, group=str(group), **group._asdict()))
        else:
            left_out.groups[str(group)] = (
                "Every window that was drawn lacks a clean context or an outcome that can be scored. "
                "`candlewick inspect` shows what cuts a series."
            )
    omitted = [f"The {group} series are left out. {why}" for group, why in left_out.groups.items()]
    if not tables:
        raise CandlewickError("\n".join(["There is no window to score.", *omitted]))

    table = pd.concat(tables).sort_values(["horizon", "origin", "segment"], ignore_index=True)
    places = table[["segment", "start", "first", "horizon"]].to_numpy().tolist()
    ids = [f"w{hash_of(data.fingerprint, place)[:16]}" for place in places]
    table = table.assign(window=ids, symbol=np.array(data.symbols())[table["segment"]])
    warnings = [*omitted, *_unmatched(groups, config), *_remarks(data, table, left_out)]
    return Draw(Windows(data, table), left_out, warnings)


def _groups(data: Data, config: EvaluateConfig) -> dict[Group, list[int]]:
    """The segments of each group that the settings ask for."""
    held: dict[Group, list[int]] = defaultdict(list)
    if isinstance(data, Shards):
        for segment, number in enumerate(data.segments.group.tolist()):
            if not (group := data.groups[number]).synthetic:
                held[Group(group.asset_class, group.frequency)].append(segment)
    else:
        for segment, kind in enumerate(data.kinds):
            held[Group(*kind)].append(segment)
    wanted = {
        group: held[group]
        for group in sorted(held)
        if group.asset_class in (config.classes or [group.asset_class])
        and group.frequency in (config.frequencies or [group.frequency])
    }
    if not wanted:
        raise CandlewickError(
            "No series is of the `classes` and `frequencies` that are set. "
            f"The data has {', '.join(map(str, sorted(held)))}."
        )
    return wanted


def _unmatched(groups: dict[Group, list[int]], config: EvaluateConfig) -> Iterator[str]:
    found = {label for group in groups for label in group}
    if missing := [label for label in (*config.classes, *config.frequencies) if label not in found]:
        yield f"No {' or '.join(missing)} series was found to score."


def _in_period(data: Data, segments: list[int], group: Group, config: EvaluateConfig) -> list[Range]:
    since, until = config.period
    if not config.since:
        since = first_stamp(pd.Timestamp(data.test_from).value, step_of(group.frequency))
    found = []
    for segment in segments:
        if isinstance(data, Shards) and not config.since:
            start = data.segments.test_start.item(segment)
        else:
            start = _bars_before(data, segment, since)
        stop = _bars_before(data, segment, until) if config.until else _length(data, segment)
        if stop > max(start, SHORTEST_CONTEXT):
            found.append(Range(segment, max(start, SHORTEST_CONTEXT), stop))
    return found


def _last_origin(data: Data, ranges: Sequence[Range], horizon: int) -> int | None:
    """The latest that any of the series has a whole horizon after. The others could have had one too."""
    whole = (each for each in ranges if each.stop - each.start >= horizon)
    return max((_time_at(data, each.segment, each.stop - horizon - 1) for each in whole), default=None)


def _firsts(data: Data, bars: Range, last_origin: int) -> range:
    """The places of the first forecast bars, up to the last origin, whatever becomes of this series."""
    return range(bars.start, min(_bars_before(data, bars.segment, last_origin + 1), bars.stop) + 1)


def _within_segments(
    shards: Shards,
    ranges: list[Range],
    segments: list[int],
    group: Group,
    config: EvaluateConfig,
    left_out: LeftOut,
) -> list[Range]:
    """The ranges that hold a whole window. What followed a cut is not in the shards, and is counted."""
    horizon = config.span(group.frequency).horizon
    if (last_origin := _last_origin(shards, ranges, horizon)) is None:
        return []
    earliest, whole = _earliest(shards, segments, group, horizon), []
    for each in ranges:
        possible = _firsts(shards, each, last_origin)
        late_enough = range(max(each.start, earliest), possible.stop)
        scorable = range(late_enough.start, each.stop - horizon + 1)
        left_out.considered += len(possible)
        left_out.count(NO_CONTEXT, len(possible) - len(late_enough))
        left_out.count(CUT, len(late_enough) - len(scorable))
        if scorable:
            whole.append(each._replace(start=scorable.start))
    return whole


def _earliest(shards: Shards, segments: list[int], group: Group, horizon: int) -> int:
    """The fewest bars that come before a window's first."""
    # Cleaning drops short segments, so an earlier window would exist only thanks to bars after its horizon.
    min_bars = CleaningConfig.recorded_in(shards.manifest).rules(step_of(group.frequency)).min_bars
    if shards.segments.bars[segments].min() < min_bars:  # older shards did not record their lower limit
        return SHORTEST_CONTEXT
    return max(min_bars - horizon, SHORTEST_CONTEXT)


def _candidates(
    data: Data,
    ranges: list[Range],
    horizon: int,
    count: int,
    config: EvaluateConfig,
    random: np.random.Generator,
) -> pd.DataFrame:
    """Origins for about `count` windows, each with all its series in random order. No price is read."""
    last_origin, parts = _last_origin(data, ranges, horizon), []
    assert last_origin is not None
    for each in ranges:
        if isinstance(data, Shards):
            firsts = range(each.start, each.stop - horizon + 1)
        else:
            firsts = _firsts(data, each, last_origin)
        if firsts:
            origins = data.read(each.segment, firsts.start - 1, firsts.stop - 1)[0]
            places = np.arange(firsts.start, firsts.stop)
            parts.append(np.stack(np.broadcast_arrays(each.segment, places, each.stop, origins), axis=1))
    table = pd.DataFrame(np.concatenate(parts), columns=["segment", "first", "stop", "origin"])
    origins, sizes = np.unique(table["origin"], return_counts=True)
    wanted = math.ceil(count / sizes.clip(max=config.assets).mean())
    stretches = np.array_split(origins, min(wanted, len(origins)))
    # One origin at random from each stretch: a fixed stride could always land on the same hour.
    table = table[table["origin"].isin([random.choice(stretch) for stretch in stretches])]
    return table.sample(frac=1, random_state=random)


def _with_contexts(
    files: CandleFiles, candidates: pd.DataFrame, context: int, assets: int, left_out: LeftOut
) -> pd.DataFrame:
    """At each origin, the first `assets` series whose past is clean."""
    taken = Counter[int]()
    chosen = np.zeros(len(candidates), bool)
    for row, (segment, first, origin) in enumerate(candidates[["segment", "first", "origin"]].to_numpy()):
        if taken[origin] == assets:
            continue
        left_out.considered += 1
        if files.has_context(segment, first, context):
            chosen[row] = True
            taken[origin] += 1
        else:
            left_out.count(NO_CONTEXT, 1)
    return candidates[chosen]


def _with_outcomes(files: CandleFiles, table: pd.DataFrame, horizon: int, left_out: LeftOut) -> pd.DataFrame:
    """The windows that can be scored, each with the place of any real `jump` in its horizon, or else -1."""
    scorable = (table["first"] + horizon <= table["stop"]).to_numpy(copy=True)
    left_out.count(ENDS, int((~scorable).sum()))
    segments, firsts = table["segment"].to_numpy(), table["first"].to_numpy()
    jumps = np.full(len(table), -1)
    for segment in np.unique(segments[scorable]).tolist():
        judgement = files.hindsight(segment)
        faults = _faults(judgement)
        for row in np.flatnonzero(scorable & (segments == segment)):
            start, stop = firsts[row], firsts[row] + horizon
            if reason := next((why for why, flags in faults.items() if flags[start:stop].any()), None):
                left_out.count(reason, 1)
                scorable[row] = False
            else:
                jumps[row] = next((at for at in judgement.real_jumps if start <= at < stop), -1)
    return table.assign(jump=jumps)[scorable]


def _faults(judgement: judge.Judgement) -> dict[str, Flags]:
    """By reason, the bars whose move from the close before cannot be scored."""
    bad_ticks, splits = judgement.flags(judge.BAD_TICK), np.zeros(len(judgement.bars), bool)
    # A close that looked sound at the origin may prove wrong, and then the move back from it is not real.
    bad_ticks[1:] |= bad_ticks[:-1].copy()
    splits[list(judgement.splits)] = True
    return {
        NO_PRICE: judgement.flags(judge.NOT_FINITE, judge.NOT_POSITIVE),
        BAD_TICK: bad_ticks,
        SPLIT: splits,
    }


def _with_times(
    data: Data, table: pd.DataFrame, horizon: int, step: int, cleaning: CleaningConfig
) -> pd.DataFrame:
    places = zip(table["segment"].tolist(), table["first"].tolist(), strict=True)
    times: Integers = np.stack(
        [data.read(segment, first - 1, first + horizon)[0] for segment, first in places]
    )
    # One stock that is halted for a year must not make that year a single block of time for all.
    reach = times[:, 0] + np.diff(times).clip(max=cleaning.longest_gap(step)).sum(axis=1)
    return table.drop(columns="stop").assign(first_bar=times[:, 1], last_bar=times[:, -1], reach=reach)


def _why_none(data: Data, segments: list[int], group: Group, config: EvaluateConfig) -> str:
    """For a group without a window in the period, with the settings that would give it some."""
    horizon = config.span(group.frequency).horizon
    period = f"from {config.since or data.test_from} {f'to {config.until}' if config.until else 'on'}"
    why = f"None has a context and a horizon of {horizon} bars {period}."
    longest = max(segments, key=lambda segment: _length(data, segment))
    bars = _length(data, longest)
    if bars <= SHORTEST_CONTEXT:
        return (
            f"{why} The longest has {bars} bars, and a context needs {SHORTEST_CONTEXT}. Give more history."
        )
    settings = ["until=null"] if config.until else []
    if bars - SHORTEST_CONTEXT < horizon:
        horizon = (bars - SHORTEST_CONTEXT + 1) // 2
        settings.append(f"{f'spans.{group.frequency}.' * (group.frequency in config.spans)}horizon={horizon}")
    first = max(min(bars * 9 // 10, bars - 2 * horizon), SHORTEST_CONTEXT)
    settings.append(f"since={iso(_time_at(data, longest, first))}")
    return f"{why} Set an earlier `since` or a shorter horizon, as with: {' '.join(settings)}"


def _remarks(data: Data, table: pd.DataFrame, left_out: LeftOut) -> Iterator[str]:
    if isinstance(data, CandleFiles):
        yield from (f"Skipped. {reason}" for reason in data.skipped)
    if CUT in left_out.windows:
        yield (
            "Shards lack the crashes and halts that cleaning cuts at, so the windows that run into a cut are "
            "left out, and risk may look lower than it was. Give the candle files to score them."
        )
    if "jump" in table and len(jumps := table[table["jump"] >= 0]):
        example = jumps.iloc[0]
        yield (
            f"{len(jumps):,} of the windows hold an open far from the close before, as for "
            f"{example['symbol']} on {iso(_time_at(data, example['segment'], example['jump']))}. The bars "
            "show no sign of a split or a bad tick, so these moves are scored."
        )


def _length(data: Data, segment: int) -> int:
    return int(data.segments.bars[segment]) if isinstance(data, Shards) else len(data.series[segment])


def _time_at(data: Data, segment: int, place: int) -> int:
    return int(data.read(segment, place, place + 1)[0][0])


def _bars_before(data: Data, segment: int, moment: int) -> int:
    places = range(_length(data, segment))
    return bisect.bisect_left(places, moment, key=lambda place: _time_at(data, segment, place))
