"""The draw of held-out windows, for calibration, the table after fine-tuning and `evaluate` alike."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from candlewick.windows.corpus import SHORTEST_CONTEXT, Corpus, Group, LeftOut
from candlewick.windows.history import history_bars
from candlewick.windows.windows import Windows
from candlewick_data.storage import hash_of
from candlewick_data.times.frequency import step_of

HORIZON = 24
MOST_SEGMENTS = 5000  # of a group, whose timestamps are held in memory while windows are drawn


@dataclass
class Span:
    """The most bars that a window has before its origin, and the bars that it has after."""

    context: int
    horizon: int


class Draw(NamedTuple):
    """Drawn windows, and an account of the others."""

    windows: Windows
    left_out: LeftOut
    too_short: list[Group]  # the groups in which no series has a whole window in the period


class _Period(NamedTuple):
    segment: int
    firsts: range  # the places where a window's horizon may start
    stop: int  # where the bars that may be scored end


def draw_windows(
    corpus: Corpus,
    spans: Mapping[Group, Span],
    count: int,
    assets: int | None = None,
    seed: int = 0,
    since: int | None = None,
    until: int | None = None,
) -> Draw:
    """Draws about `count` windows, equally many from each group in `spans`, spread over the period.

    Origins are chosen by timestamps alone. Up to `assets` series share one, by default as few as can.
    """
    random = np.random.default_rng(seed)
    left_out = LeftOut()
    periods = {}
    for group, span in spans.items():
        if found := _periods(corpus, group, span.horizon, since, until, left_out):
            shuffled = [found[at] for at in random.permutation(len(found))]
            periods[group] = [period for period in shuffled if period.firsts][:MOST_SEGMENTS]

    tables = []
    for group, found in periods.items():
        span = spans[group]
        candidates, per_origin = _candidates(corpus, found, math.ceil(count / len(periods)), assets, random)
        table = corpus.choose(candidates, span.context, span.horizon, per_origin, left_out)
        if len(table):
            tables.append(described(corpus, table, group, span))
    table = pd.DataFrame()
    if tables:
        table = pd.concat(tables).sort_values(["horizon", "origin", "segment"], ignore_index=True)
    return Draw(Windows(corpus, table), left_out, [group for group in spans if group not in periods])


def draw_held_out(corpus: Corpus, count: int, context: int, horizon: int = HORIZON) -> Windows:
    """Draws from every group, for a model of this `context`. The horizon shrinks to what the data holds."""
    held_out = [corpus.held_out(segment) for segments in corpus.groups.values() for segment in segments]
    longest = max((bars.stop - max(bars.start, SHORTEST_CONTEXT) for bars in held_out), default=0)
    horizon = max(min(horizon, longest), 1)
    spans = {
        group: Span(max(context, history_bars(step_of(group.frequency))), horizon)
        for group in sorted(corpus.groups)
    }
    return draw_windows(corpus, spans, count).windows


def _periods(
    corpus: Corpus, group: Group, horizon: int, since: int | None, until: int | None, left_out: LeftOut
) -> list[_Period]:
    """The segments of a group that have bars in the period."""
    scored = {}
    for segment in corpus.groups[group]:
        held_out = corpus.held_out(segment)
        start = held_out.start if since is None else corpus.bars_before(segment, since)
        stop = held_out.stop if until is None else corpus.bars_before(segment, until)
        if bars := range(max(start, SHORTEST_CONTEXT), stop):
            scored[segment] = bars
    # The latest origin that any series has a whole horizon after. The others could have had one too.
    last_firsts = {segment: bars.stop - horizon for segment, bars in scored.items() if len(bars) >= horizon}
    if not last_firsts:
        return []
    last_origin = max(corpus.instants(segment, at - 1, at).item() for segment, at in last_firsts.items())

    periods = []
    for segment, bars in scored.items():
        late = max(bars.start, bars.stop - horizon)  # every earlier window starts before the last origin
        origins = corpus.instants(segment, late - 1, bars.stop)
        possible = range(bars.start, late + int(origins.searchsorted(last_origin, "right")))
        firsts = corpus.drawable(group, possible, bars.stop, horizon, left_out)
        if firsts is not None:
            periods.append(_Period(segment, firsts, bars.stop))
    return periods


def _candidates(
    corpus: Corpus, periods: Sequence[_Period], count: int, assets: int | None, random: np.random.Generator
) -> tuple[pd.DataFrame, int]:
    """Origins for about `count` windows, each with all its series in random order, and how many to take."""
    if assets is None:
        periods = periods[:count]  # that many series suffice, and a large corpus need not be read
    origins = [corpus.instants(each.segment, each.firsts.start - 1, each.firsts.stop - 1) for each in periods]
    distinct, sizes = np.unique(np.concatenate(origins), return_counts=True)
    assets = assets or math.ceil(count / len(distinct))
    wanted = math.ceil(count / sizes.clip(max=assets).mean())
    # One origin at random from each stretch: a fixed stride could always land on the same hour.
    chosen = [random.choice(stretch) for stretch in np.array_split(distinct, min(wanted, len(distinct)))]

    rows = []
    for period, times in zip(periods, origins, strict=True):
        at = np.flatnonzero(np.isin(times, chosen))
        columns = np.broadcast_arrays(period.segment, period.firsts.start + at, period.stop, times[at])
        rows.append(np.stack(columns, axis=1))
    table = pd.DataFrame(np.concatenate(rows), columns=["segment", "first", "stop", "origin"])
    return table.sample(frac=1, random_state=random), assets


def described(corpus: Corpus, table: pd.DataFrame, group: Group, span: Span) -> pd.DataFrame:
    """Returns chosen candidates with the columns that `Windows` lists."""
    table = table.drop(columns="stop").assign(start=(table["first"] - span.context).clip(lower=0))
    places = table[["segment", "start", "first"]].to_numpy().tolist()
    horizons = [(segment, first - 1, first + span.horizon) for segment, _, first in places]  # with the origin
    times = np.stack([corpus.times(*bars) for bars in horizons])
    instants = np.stack([corpus.instants(*bars) for bars in horizons])
    # One stock that is halted for a year must not make that year a single block of time for all.
    gaps = np.diff(instants).clip(max=corpus.cleaning.longest_gap(step_of(group.frequency)))
    return table.assign(
        window=[f"w{hash_of(corpus.fingerprint, [*place, span.horizon])[:16]}" for place in places],
        symbol=[corpus.symbols[segment] for segment, _, _ in places],
        group=str(group),
        asset_class=group.asset_class,
        frequency=group.frequency,
        horizon=span.horizon,
        first_bar=times[:, 1],
        last_bar=times[:, -1],
        reach=instants[:, 0] + gaps.sum(axis=1),
    )
