"""Builds coarser bars from finer ones, within trading sessions that are found from the bars themselves."""

from dataclasses import dataclass, field
from typing import Annotated

import numpy as np

from candlewick_data.bars import Bars, Integers
from candlewick_data.errors import CandlewickError
from candlewick_data.limits import OneOf, check_limits
from candlewick_data.times.frequency import DAY, HOUR, MINUTE, MONTH, WEEK, step_of
from candlewick_data.times.zones import instants_of, wall_time

_SHORTEST_BREAK = 30 * MINUTE
_FIRST_MONDAY = 4 * DAY


@dataclass
class ResampleConfig:
    """The settings under `resample`: the coarser frequencies to build."""

    to: list[str] = field(default_factory=list)
    # Whether intraday timestamps mark the `start` or the `end` of their bars.
    stamped_at: Annotated[str, OneOf("start", "end")] = "start"

    def __post_init__(self) -> None:
        check_limits(self, "resample.")
        for frequency in self.to:
            if step_of(frequency) > DAY and step_of(frequency) not in (WEEK, MONTH):
                raise CandlewickError(f"resample.to cannot build {frequency}. Above 1d there are 1w and 1mo.")


def can_build(coarse: int, fine: int) -> bool:
    """Returns whether bars of the fine step add up to bars of the coarse one."""
    return coarse > fine and (coarse % fine == 0 or fine <= DAY <= coarse)


def resample(rows: Bars, fine: int, coarse: int, stamped_at: str = "start") -> Bars:
    """Returns coarser bars. None spans a break in trading, and days or more are stamped at their start."""
    bars = rows.where(((rows.prices > 0) & (rows.prices < np.inf)).all(axis=0)).latest_versions()
    if not len(bars):
        return bars
    at_end = stamped_at == "end" and fine < DAY
    starts = bars.time - fine * at_end
    opens, day_begins = _sessions(starts, fine) if fine < DAY else (np.zeros(1, np.int64), 0)
    if coarse < DAY:
        session = np.searchsorted(opens, starts % DAY, side="right") - 1  # -1 opened the day before
        into_session = (starts - opens[session]) % DAY
        stamps = starts - into_session % coarse + coarse * at_end
    elif coarse == MONTH:
        stamps = (starts - day_begins).view("M8[ns]").astype("M8[M]").astype("M8[ns]").view(np.int64)
    else:
        days = (starts - day_begins) // DAY * DAY
        stamps = days - (days - _FIRST_MONDAY) % coarse
    if bars.zone is None:
        return aggregate(bars, stamps)
    if HOUR % coarse == 0:  # each pass of a repeated hour has bars of its own
        built = aggregate(bars, stamps + bars.instants - bars.time)
        instants = built.time
    else:
        built = aggregate(bars, np.maximum.accumulate(stamps))
        instants = instants_of(built.time, bars.zone)
    return Bars(wall_time(instants, bars.zone), built.values, instants, bars.zone)


def aggregate(bars: Bars, stamps: Integers) -> Bars:
    """Returns one bar for each run of equal stamps."""
    firsts = np.flatnonzero(np.append(True, stamps[1:] != stamps[:-1]))
    open_, high, low, close = bars.prices
    traded = np.where((bars.values[4:] > 0) & (bars.values[4:] < np.inf), bars.values[4:], 0)
    columns = [
        open_[firsts],
        np.maximum.reduceat(high, firsts),
        np.minimum.reduceat(low, firsts),
        close[np.append(firsts[1:], len(bars)) - 1],
        *np.add.reduceat(traded, firsts, axis=1),
    ]
    return Bars(stamps[firsts], np.stack(columns))


def _sessions(starts: Integers, step: int) -> tuple[Integers, int]:
    """The times of day at which sessions open, and the time from midnight at which a trading day begins."""
    clocks, counts = np.unique(starts % DAY, return_counts=True)
    usual = clocks[counts >= counts.max() / 5]  # stray trades out of hours make no session
    pauses = np.diff(usual, prepend=usual[-1] - DAY) - step
    opens = usual[pauses >= _SHORTEST_BREAK]
    if not len(opens):
        return np.zeros(1, np.int64), 0
    if pauses[0] >= _SHORTEST_BREAK:
        return opens, 0
    # Trading that runs through midnight belongs to the next day, from the first open after the day's close.
    # If it opened earlier in the day, as New York's extended hours do in UTC, it belongs to that day.
    evening = opens[opens >= 15 * HOUR]
    return opens, int(evening[0]) - DAY if len(evening) else int(usual[pauses.argmax()])
