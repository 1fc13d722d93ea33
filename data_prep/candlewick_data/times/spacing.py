"""Whether timestamps can be those of a series' next bars. A model moves one bar, whatever the stamp."""

import numpy as np

from candlewick_data.bars import Flags, Floats, Integers
from candlewick_data.times.frequency import DAY, HOUR, MINUTE, WEEK

_LEEWAY = 1.2  # for bars that are missing here and there
_LONGEST_CLOSURE = 12 * DAY
_MOST_HOLIDAYS = 5  # further trading days, as at the Chinese New Year
_FEW_BARS = 5
_SHORTEST_HALT = 14 * DAY
_SHORTEST_BREAK = 30 * MINUTE


def first_out_of_step(known: Integers, future: Integers, step: int) -> int | None:
    """Returns the first future stamp that is far too soon or too late for its place, if any is."""
    timeline = np.append(known[-1], future)
    gaps = np.diff(timeline)
    if step < DAY:
        past = (np.diff(known) / step)[known[1:] // DAY == known[:-1] // DAY]
        ahead = np.where(_closures(known, timeline, step), 1, gaps / step)
    elif step == DAY:
        past = _trading_days(known, known)
        ahead = _trading_days(known, timeline)
    else:
        past = np.diff(known) / step
        ahead = gaps / step
    prompt = np.flatnonzero(ahead < 2 if step == DAY else gaps < 2 * step)
    if len(prompt) >= max(2, len(gaps) / 4):
        # Among bars that are listed one by one, a gap is a pause that the user knows of.
        ahead[1 : prompt[-1]] = 1
        # A late start is one only if it is a few missing bars or a halt. Else it skips bars that will trade.
        if ahead[0] <= _FEW_BARS or gaps[0] > max(_SHORTEST_HALT, _FEW_BARS * step):
            ahead[0] = 1
    # A thinly traded series skips bars, and volume bars have no fixed step.
    pace = max(float(np.quantile(np.append(past, 1), 0.95, method="lower")), 1)
    has_holidays = step == DAY and (np.diff(known) > DAY + HOUR).any()
    places = np.arange(1, len(timeline))
    too_late = ahead.cumsum() > pace * (_LEEWAY * places + 1) + _MOST_HOLIDAYS * has_holidays

    shortest = min(int(np.quantile(np.diff(known), 0.1)), step)
    too_soon = _LEEWAY * (future - known[-1]) < shortest * (places - 1.0)  # the last row may be a quote
    wrong = np.flatnonzero(too_late | too_soon)
    return int(wrong[0]) if len(wrong) else None


def _closures(known: Integers, timeline: Integers, step: int) -> Flags:
    """The gaps of an intraday timeline in which the market may have been closed."""
    paused = np.diff(known) > step
    opens = known[1:][paused] % DAY
    gaps = np.diff(timeline)
    clocks = timeline[1:] % DAY
    overnight = timeline[1:] // DAY > timeline[:-1] // DAY
    # In UTC, an open moves by an hour with summer time.
    opening = np.isin(clocks, opens) | (
        overnight & np.isin(clocks, np.append(opens - HOUR, opens + HOUR) % DAY)
    )
    span = known[-1] - known[0]
    not_yet_seen = ((span < DAY) & (gaps >= _SHORTEST_BREAK)) | ((span < WEEK) & (gaps >= DAY))
    closures = (opening | not_yet_seen) & (gaps > step) & (gaps <= _LONGEST_CLOSURE)
    if not (paused[1:] & paused[:-1]).any():  # then no session is a single bar
        closures[:-1] &= gaps[1:] < np.maximum(2 * step, _SHORTEST_BREAK)
    return np.asarray(closures)


def _trading_days(known: Integers, timeline: Integers) -> Floats:
    """How many of the history's weekdays there are from each bar of a timeline to the next."""
    bars = np.bincount((known // DAY + 3) % 7, minlength=7)
    weekdays = 4 * bars > bars.max()
    days = (timeline // DAY).view("M8[D]")
    return np.asarray(np.busday_count(days[:-1], days[1:], weekmask=weekdays.tolist()), np.float64)
