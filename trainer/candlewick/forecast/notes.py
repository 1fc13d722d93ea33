"""What a forecast did to the bars that it was given, as data and in words."""

import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from candlewick_data.errors import MOST_NAMED, some_of

log = logging.getLogger(__name__)

LEFT_OUT = "left out"
REPAIRED = "repaired"
SPLIT = "split"


class Note(NamedTuple):
    """What was done to one bar, and why."""

    symbol: str
    timestamp: np.datetime64
    action: str
    reason: str


def table_of(notes: Sequence[Note], *actions: str) -> pd.DataFrame:
    """Returns the symbol, timestamp and reason of the notes with these actions."""
    rows = [
        (note.symbol, note.timestamp, f"split: {note.reason}" if note.action == SPLIT else note.reason)
        for note in notes
        if note.action in actions
    ]
    return pd.DataFrame(rows, columns=["symbol", "timestamp", "reason"]).astype({"timestamp": "M8[ns]"})


def warn_of_bars(notes: Sequence[Note]) -> None:
    """Logs one line for each kind of change, however many series there are."""
    kinds = defaultdict[tuple[str, str], list[Note]](list)
    for note in notes:
        kinds[note.action, "" if note.action == SPLIT else note.reason].append(note)
    for (action, reason), alike in kinds.items():
        latest = alike[::-1][:MOST_NAMED]
        more = f" and {len(alike) - len(latest):,} more" if len(alike) > len(latest) else ""
        if action == SPLIT:
            named = ", ".join(
                f"{each.symbol or 'The price'} {each.reason} at {_time(each)}" for each in latest
            )
            log.warning("%s%s. The prices before were rescaled, as for a split.", named, more)
        else:
            named = ", ".join(f"{each.symbol} {_time(each)}".strip() for each in latest)
            bars = "1 bar" if len(alike) == 1 else f"{len(alike):,} bars"
            log.warning("%s %s (%s): %s%s.", action.capitalize(), bars, reason, named, more)


def warn_of_series(stale: Mapping[str, pd.Timestamp], skipped: Mapping[str, str]) -> None:
    """Names the series that lag the others, and those that were not forecast."""
    if stale:
        log.warning(
            "Stale beside the other series, and so forecast from an earlier time: %s.",
            some_of([f"{symbol} (last sound bar {time})" for symbol, time in stale.items()]),
        )
    if skipped:
        log.warning(
            "Not forecast: %s.\n%s", ", ".join(skipped), "\n".join(list(skipped.values())[:MOST_NAMED])
        )


def warn_of_apart(symbols: Sequence[str], origins: Sequence[Hashable], stale: Collection[str]) -> None:
    """Names the series that are not joint with most others, unless they were named as stale."""
    usual = Counter(origins).most_common(1)[0][0]
    others = (symbol for symbol, origin in zip(symbols, origins, strict=True) if origin != usual)
    if apart := [symbol for symbol in others if symbol not in stale]:
        log.warning(
            "Not joint with the other series, which have another frequency, zone or last bar: %s.",
            some_of(apart),
        )


def _time(note: Note) -> pd.Timestamp:
    return pd.Timestamp(note.timestamp)
