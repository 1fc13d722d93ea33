"""From the history of each series to the bars that its forecast reads, with a note of every change."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from candlewick.forecast.history import CLOSE, FEWEST_BARS, PRICES, TRADING, History
from candlewick.forecast.notes import LEFT_OUT, REPAIRED, SPLIT, Note
from candlewick_data.bars import Bars, Integers
from candlewick_data.errors import CandlewickError
from candlewick_data.frequency import DAY, WEEK, infer_step
from candlewick_data.judge import FROZEN, NOT_FINITE, NOT_POSITIVE, Findings
from candlewick_data.judge.context import Context, sound_context
from candlewick_data.judge.misreading import unless_misread
from candlewick_data.judge.rules import CleaningConfig
from candlewick_data.judge.spreads import is_spread


@dataclass(frozen=True)
class Judged:
    history: History  # as it was given
    context: History
    step: int
    notes: list[Note]
    lost: int = 0  # how many of the last bars have no usable close, so that a forecast must sample them too


def judged(history: History, length: int, rules: CleaningConfig) -> Judged:
    """The last `length` sound bars, if they are enough to forecast from."""
    name = _name(history)
    bars = unless_misread(_as_bars(history), rules, name)
    if len(bars) > length:  # a vendor may have changed its columns of late. A short span is noisier
        lenient = replace(rules, max_impossible=min(3 * rules.max_impossible, 1))
        latest = bars[-length:]
        if (used := unless_misread(latest, lenient, name)) is not latest:
            bars = Bars.join([bars[:-length], used])
    step = infer_step(bars.time[-length:]) or DAY
    sound = sound_context(bars, length, step, rules, spreads=True)
    closes = sound.bars.values[CLOSE]
    if len(bars) >= FEWEST_BARS and len(closes) and closes.min() == closes.max():
        raise CandlewickError(
            f"{name} has no moves: its close is always {closes[0]:g}, so nothing shows how far it could go. "
            "Give bars from when it traded, or leave that series out."
        )
    _check_length(history, len(closes), sound.judgement.left_out)

    offset = len(history) - len(sound.judgement.bars)
    frozen = sound.judgement.left_out.get(FROZEN, sound.rows[:0]) + offset
    lost = len(history) - 1 - int(frozen.max(initial=sound.rows[-1]))
    if lost > length:
        raise CandlewickError(
            f"{name} ends with {lost:,} bars that have no usable close. Remove those rows, and it is "
            f"forecast from {pd.Timestamp(history.timestamps[sound.rows[-1]])}."
        )
    context = replace(_at(history, sound.rows), bars=sound.bars.candles.T.copy())
    return Judged(history, context, step, _notes(history, sound, offset), lost)


def unjudged(history: History, length: int) -> Judged:
    """The last `length` bars that have all their prices, as they are. Missing volume becomes 0."""
    prices = history.bars[:, PRICES]
    finite = np.asarray(np.isfinite(prices).all(axis=1))
    priced = finite if is_spread(_as_bars(history)) else finite & (prices > 0).all(axis=1)
    rows = np.flatnonzero(priced)[-length:]
    _check_length(history, len(rows), {})
    context = _at(history, rows)
    context.bars[:, TRADING] = np.nan_to_num(context.bars[:, TRADING], posinf=0, neginf=0).clip(min=0)
    notes = [
        Note(history.symbol, history.timestamps[at], LEFT_OUT, NOT_POSITIVE if finite[at] else NOT_FINITE)
        for at in (np.flatnonzero(~priced[rows[0] :]) + rows[0]).tolist()
    ]
    return Judged(history, context, infer_step(context.timestamps.view(np.int64)) or DAY, notes)


def stale_series(series: Sequence[Judged]) -> dict[str, pd.Timestamp]:
    """The last sound bar of each series that is a bar or more behind another."""
    ends = [int(each.context.timestamps.view(np.int64)[-1]) for each in series]
    latest = dict[int, int]()
    for each, end in zip(series, ends, strict=True):
        latest[each.step] = max(end, latest.get(each.step, end))
    # Months and days differ in length. A finer series runs ahead by up to a bar and a long weekend.
    return {
        each.context.symbol: pd.Timestamp(end)
        for each, end in zip(series, ends, strict=True)
        if latest[each.step] - end > 0.9 * each.step or max(latest.values()) - end > each.step + WEEK
    }


def _as_bars(history: History) -> Bars:
    return Bars(history.timestamps.view(np.int64), history.bars.T)


def _name(history: History) -> str:
    return f"The history of {history.symbol}" if history.symbol else "The history"


def _check_length(history: History, bars: int, left_out: Findings) -> None:
    if bars < FEWEST_BARS:
        others = "".join(f" Left out: {len(at):,} ({reason})." for reason, at in left_out.items())
        raise CandlewickError(
            f"{_name(history)} has {bars} bars with sound prices, and a forecast needs at least "
            f"{FEWEST_BARS}.{others} Give more bars, or leave that series out."
        )


def _at(history: History, rows: Integers) -> History:
    """A copy of these rows."""
    covariates = {name: values[rows] for name, values in history.covariates.items()}
    return replace(
        history, timestamps=history.timestamps[rows], bars=history.bars[rows], covariates=covariates
    )


def _notes(history: History, sound: Context, offset: int) -> list[Note]:
    """Of the bars that the context spans. `offset` is the place of the first that was judged."""
    judgement, times = sound.judgement, history.timestamps[offset:]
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
    # A short history is read whole, so what precedes its first sound bar was left out too.
    first = sound.rows[0] - offset if sound.older else 0
    return [Note(history.symbol, times[at], *rest) for at, *rest in sorted(found) if at >= first]
