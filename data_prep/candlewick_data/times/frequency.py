"""Frequencies: their names, such as 5min or 1d, and their steps in nanoseconds."""

import re
from functools import lru_cache

import numpy as np

from candlewick_data.bars import Integers
from candlewick_data.errors import CandlewickError

SECOND = 10**9
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
WEEK = 7 * DAY
MONTH = 30 * DAY

_UNITS = {"mo": MONTH, "w": WEEK, "d": DAY, "h": HOUR, "min": MINUTE, "s": SECOND, "ms": 10**6, "ns": 1}
_SPELLINGS = {
    "mo": "mo|mon|mn|months?|monthly",
    "w": "w|wk|weeks?|weekly",
    "d": "d|days?|daily",
    "h": "h|hr|hours?|hourly",
    "min": "m|mins?|minutes?",
    "s": "s|sec|seconds?",
    "ms": "ms",
    "ns": "ns",
}
_STEPS_SAMPLED = 2048


@lru_cache(maxsize=4096)
def parse_step(text: str) -> int | None:
    """Returns the step that a word such as 5min, 5m, M5 or daily stands for, if it stands for one."""
    word = re.sub(r"^(\d+)M$", lambda m: "1mo" if m[1] == "1" else m[0], text).lower()
    word = re.sub(r"^(mn|[mhdw])(\d{1,2})$", r"\2\1", word)
    for unit, spellings in _SPELLINGS.items():
        match = re.fullmatch(rf"([1-9]\d*)?[ _-]?({spellings})", word)
        if match and (match[1] or len(match[2]) > 2):
            return int(match[1] or 1) * _UNITS[unit]
    return None


def step_of(frequency: str) -> int:
    """Returns the nanoseconds of a frequency, and refuses a word that is none."""
    if (step := parse_step(frequency)) is None:
        raise CandlewickError(f"'{frequency}' is not a frequency. Write it like 5min, 1h, 1d, 1w or 1mo.")
    return step


def name_of(step: int) -> str:
    """Returns the frequency that a step stands for, such as 5min."""
    return next(f"{step // size}{unit}" for unit, size in _UNITS.items() if step % size == 0)


def infer_step(time: Integers) -> int | None:
    """Returns the spacing of sorted timestamps: the smallest that is common, as nights are larger."""
    if len(time) < 2:
        return None
    stride = max(len(time) // _STEPS_SAMPLED, 1)
    starts = np.arange(0, len(time) - 1, stride)
    if stride > 1:  # a fixed stride could land on every night
        starts = np.minimum(starts + starts // stride % stride, len(time) - 2)
    gaps = time[starts + 1] - time[starts]
    gaps = gaps[gaps > 0]
    if not len(gaps):
        return None
    steps, counts = np.unique(gaps, return_counts=True)
    step = int(steps[np.argmax(2 * counts >= counts.max())])
    # Months differ in length, summer time stretches days, and some feeds stamp a little late.
    for unit, least in ((MONTH, 26 * DAY), (DAY, 23 * HOUR), (MINUTE, 59 * SECOND)):
        if step >= least and (unit != MINUTE or min(step % unit, -step % unit) <= SECOND):
            return round(step / unit) * unit
    return step
