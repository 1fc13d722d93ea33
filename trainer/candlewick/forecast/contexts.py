"""From the history of each series to the bars that its forecast reads, with a note of every change."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from candlewick.forecast.notes import LEFT_OUT, REPAIRED, SPLIT, Note
from candlewick.model.covariates import Covariate
from candlewick.windows.cut import cut, judge_and_cut
from candlewick.windows.history import (
    CLOSE,
    FEWEST_BARS,
    HISTORY,
    PRICES,
    SHORTEST_HISTORY,
    TRADING,
    History,
    history_bars,
)
from candlewick_data.bars import Integers
from candlewick_data.errors import CandlewickError
from candlewick_data.judge import FROZEN, NOT_FINITE, NOT_POSITIVE, Findings, Judgement
from candlewick_data.judge.ending import doubt_about_ending
from candlewick_data.judge.misreading import refuse_if_misread
from candlewick_data.judge.rules import CleaningConfig
from candlewick_data.judge.spreads import is_spread
from candlewick_data.times.frequency import DAY, WEEK, infer_step

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Judged:
    """A series that can be forecast."""

    given: History
    sound: History  # its latest sound bars, of which the model may read only some
    step: int
    notes: list[Note]
    lost: int = 0  # how many of the last bars have no usable close, so that a forecast must sample them too


def judged(
    history: History,
    length: int,
    rules: CleaningConfig,
    covariates: Sequence[Covariate],
    seasonal: bool = False,
) -> Judged:
    """Judges a series for a model that attends to `length` bars, and refuses it if it cannot be forecast.

    A `seasonal` model also needs weeks of earlier bars.
    """
    name = _name(history)
    bars = history.as_bars()
    refuse_if_misread(bars, name, latest=length)
    step = infer_step(bars.time[-length:]) or DAY
    wanted = bars_wanted(length, step, seasonal)
    sound, found = judge_and_cut(history, len(history), wanted, step, rules, covariates, spreads=True)
    closes = sound.bars[-length:, CLOSE]
    if len(bars) >= FEWEST_BARS and len(closes) and closes.min() == closes.max():
        raise CandlewickError(
            f"{name} has no moves: its close is always {closes[0]:g}, so nothing shows how far it could go. "
            "Give bars from when it traded, or leave that series out."
        )
    _check_length(history, len(closes), found.judgement.left_out)
    _check_ending(history, found.judgement)

    offset = len(history) - len(found.judgement.bars)
    frozen = found.judgement.left_out.get(FROZEN, found.rows[:0]) + offset
    lost = len(history) - 1 - int(frozen.max(initial=found.rows[-1]))
    if lost > length:
        raise CandlewickError(
            f"{name} ends with {lost:,} bars that have no usable close. Remove those rows, and it is "
            f"forecast from {pd.Timestamp(sound.timestamps[-1])}."
        )
    if lost:  # paths pass through those bars, and need their known-future covariates
        passed = history.last(lost).covariates
        known = {c.name: np.append(sound.covariates[c.name], passed[c.name]) for c in covariates if c.known}
        sound = replace(sound, covariates={**sound.covariates, **known})
    # A short history is read whole, so what precedes its first sound bar was left out too.
    first_read = found.rows[-length] if found.older or len(found.rows) > length else offset
    return Judged(history, sound, step, _notes(history, found.judgement, first_read), lost)


def bars_wanted(length: int, step: int, seasonal: bool) -> int:
    """Returns how many sound bars a forecast is given, for a model that attends to `length`."""
    return max(length, history_bars(step) if seasonal else HISTORY)


def unjudged(
    history: History, length: int, covariates: Sequence[Covariate] = (), seasonal: bool = False
) -> Judged:
    """Takes the last `length` bars that have all their prices, as they are. Missing volume becomes 0."""
    prices = history.bars[:, PRICES]
    finite = np.asarray(np.isfinite(prices).all(axis=1))
    priced = finite if is_spread(history.as_bars()) else finite & (prices > 0).all(axis=1)
    rows = np.flatnonzero(priced)
    _check_length(history, len(rows[-length:]), {})
    step = infer_step(history.timestamps[rows[-length:]].view(np.int64)) or DAY
    wanted = max(length, history_bars(step)) if seasonal else length
    context = cut(history.where(priced), len(rows), wanted, covariates)
    context.bars[:, TRADING] = np.nan_to_num(context.bars[:, TRADING], posinf=0, neginf=0).clip(min=0)
    first_read = rows[-length:][0]
    notes = [
        Note(history.symbol, history.timestamps[at], LEFT_OUT, NOT_POSITIVE if finite[at] else NOT_FINITE)
        for at in (np.flatnonzero(~priced[first_read:]) + first_read).tolist()
    ]
    return Judged(history, context, step, notes)


def longer_past(series: Judged, rules: CleaningConfig | None) -> History:
    """Returns enough sound bars to measure correlations on. Without `rules`, they are not judged."""
    given = series.given
    if len(series.sound) >= min(len(given), SHORTEST_HISTORY):
        return series.sound
    if rules is None:
        return unjudged(given, SHORTEST_HISTORY).sound
    return judge_and_cut(given, len(given), SHORTEST_HISTORY, series.step, rules, spreads=True)[0]


def stale_series(series: Sequence[Judged]) -> dict[str, pd.Timestamp]:
    """Returns the last sound bar of each series that is a bar or more behind another.

    Two intraday series with zones are compared by their instants, and any others by their wall time.
    """
    kinds = [(each.step, each.sound.zone is not None and each.step < DAY) for each in series]
    ends = [[each.sound.timestamps.view(np.int64)[-1], each.sound.clock(each.step)[-1]] for each in series]
    latest: dict[tuple[int, bool], Integers] = {}  # the wall time and the instant, for each kind
    for kind, end in zip(kinds, ends, strict=True):
        latest[kind] = np.maximum(end, latest.get(kind, end))

    stale = {}
    for each, (step, zoned), (wall, instant) in zip(series, kinds, ends, strict=True):
        for (other_step, other_zoned), (other_wall, other_instant) in latest.items():
            lag = other_instant - instant if zoned and other_zoned else other_wall - wall
            # Months and days differ in length. A finer series runs ahead by up to a bar and a long weekend.
            if lag > (0.9 * step if other_step == step else step + WEEK):
                stale[each.sound.symbol] = pd.Timestamp(wall)
    return stale


def _name(history: History) -> str:
    return f"The history of {history.symbol}" if history.symbol else "The history"


def _check_length(history: History, bars: int, left_out: Findings) -> None:
    if bars < FEWEST_BARS:
        others = "".join(f" Left out: {len(at):,} ({reason})." for reason, at in left_out.items())
        raise CandlewickError(
            f"{_name(history)} has {bars} bars with sound prices, and a forecast needs at least "
            f"{FEWEST_BARS}.{others} Give more bars, or leave that series out."
        )


def _check_ending(history: History, judgement: Judgement) -> None:
    if not (doubt := doubt_about_ending(judgement)):
        return
    at = len(history) - len(judgement.bars) + doubt.at
    before, after = history.bars[at - 1 : at + 1, CLOSE]
    found = (
        f"{_name(history)} goes from {before:g} to {after:g} at {pd.Timestamp(history.timestamps[at])}, and "
        f"the bars cannot tell whether that is a bad tick or {doubt.other}."
    )
    if not doubt.believable:
        raise CandlewickError(
            f"{found} Remove the rows from then on, adjust the earlier prices, or give later bars too."
        )
    log.warning("%s It is taken as real.", found)


def _notes(history: History, judgement: Judgement, first_read: int) -> list[Note]:
    """Of the bars from the first that the model reads. The judgement is of the end of the history."""
    offset = len(history) - len(judgement.bars)
    found = [
        (at, action, reason)
        for action, findings in (
            (LEFT_OUT, judgement.left_out),
            (REPAIRED, judgement.filled),
            (REPAIRED, judgement.repaired),
        )
        for reason, places in findings.items()
        for at in places.tolist()
    ]
    found += [(at, SPLIT, f"jumps by {ratio - 1:+.0%}") for at, ratio in judgement.splits.items()]
    return [
        Note(history.symbol, history.timestamps[offset + at], action, reason)
        for at, action, reason in sorted(found)
        if offset + at >= first_read
    ]
