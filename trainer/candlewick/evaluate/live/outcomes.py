"""Finds the origin of each logged forecast in the candles, and makes windows of those with an outcome."""

from collections import Counter

import numpy as np
import pandas as pd
import xxhash

from candlewick.evaluate.config import EvaluateConfig
from candlewick.evaluate.live.logged import PLACE
from candlewick.windows.corpus import LeftOut
from candlewick.windows.draw import Span, described
from candlewick.windows.history import CLOSE, OPEN
from candlewick.windows.series import SeriesCorpus
from candlewick.windows.windows import Windows
from candlewick_data.bars import Integers
from candlewick_data.storage import hash_of
from candlewick_data.times.frequency import step_of

NOT_FOUND = -1
LEAST_REVISION = 0.1  # of a typical return. Adjusted prices are rounded


def located(entries: pd.DataFrame, corpus: SeriesCorpus) -> pd.DataFrame:
    """Adds each forecast's `segment`, the place of its `first` bar, and that bar's time, `next_bar`.

    A symbol may depend on how the candles were given, as a lone file's does. Where it names no single
    series, the series is the only one with the same open and close at the origin.
    """
    names = [(symbol, kind.frequency) for symbol, kind in zip(corpus.symbols, corpus.kinds, strict=True)]
    namesakes = Counter(names)
    by_name = entries.groupby(["symbol", "frequency"]).indices
    is_stray = np.array(
        [namesakes[name] != 1 for name in zip(entries["symbol"], entries["frequency"], strict=True)]
    )
    strays = {name: np.flatnonzero(is_stray & (entries["frequency"] == name)) for _, name in corpus.groups}
    prices = entries[["last_open", "last_close"]].to_numpy()
    walls, instants = entries[["origin", "instant"]].to_numpy("M8[ns]").view(np.int64).T
    zoned = entries["zone"].notna().to_numpy()

    segments = np.full(len(entries), NOT_FOUND)
    firsts = np.zeros(len(entries), np.int64)
    next_bars = np.full(len(entries), np.datetime64("NaT", "ns"))
    matches = np.zeros(len(entries), np.int64)
    for segment, (name, series) in enumerate(zip(names, corpus.series, strict=True)):
        rows = np.union1d(np.asarray(by_name.get(name, []), np.int64), strays[name[1]])
        places = _places(corpus.times(segment, 0, len(series)), walls[rows])
        if series.zone:
            by_instant = _places(corpus.instants(segment, 0, len(series)), instants[rows])
            places = np.where(zoned[rows], by_instant, places)
        same_bar = np.isclose(series.bars[places][:, [OPEN, CLOSE]], prices[rows], 1e-9, 0).all(axis=1)
        found = (places != NOT_FOUND) & (same_bar | ~is_stray[rows])
        rows = rows[found]
        segments[rows] = segment
        firsts[rows] = places[found] + 1
        next_bars[rows] = series.timestamps[firsts[rows].clip(max=len(series) - 1)]
        matches[rows] += 1
    return entries.assign(
        segment=np.where(matches == 1, segments, NOT_FOUND), first=firsts, next_bar=next_bars
    )


def is_awaited(entries: pd.DataFrame, corpus: SeriesCorpus) -> pd.Series[bool]:
    """Returns which located forecasts lack bars that may yet come, as their series has not stopped."""
    ends = np.array([corpus.time_at(segment, length - 1) for segment, length in enumerate(corpus.lengths)])
    going = np.zeros(len(ends), bool)
    for group, segments in corpus.groups.items():
        going[segments] = ends[segments].max() - ends[segments] <= corpus.cleaning.longest_gap(
            step_of(group.frequency)
        )
    segment = entries["segment"].to_numpy()
    missing = entries["first"] + entries["horizon"] - np.array(corpus.lengths)[segment]
    return pd.Series((missing > 0) & going[segment], dtype=bool)


def is_revised(entries: pd.DataFrame, corpus: SeriesCorpus) -> pd.Series[bool]:
    """Returns which last closes have changed. An adjustment, which moves the open too, is no change."""
    revised = pd.Series(False, entries.index)
    for _, rows in entries.groupby("segment"):
        series = corpus.series[rows["segment"].iloc[0]]
        bars = series.bars[rows["first"] - 1]
        with np.errstate(all="ignore"):
            change = bars[:, CLOSE] / rows["last_close"] / (bars[:, OPEN] / rows["last_open"]) - 1
            usual = series.where(series.bars[:, CLOSE] > 0).typical_return
        revised[rows.index] = change.abs() > LEAST_REVISION * usual
    return revised


def windows_of(
    entries: pd.DataFrame, corpus: SeriesCorpus, config: EvaluateConfig, left_out: LeftOut
) -> tuple[Windows, pd.DataFrame]:
    """Returns the windows that can be scored, by the rules of `evaluate`, and their rows of the log."""
    candidates = entries.groupby(PLACE, as_index=False).agg(files=("file", "sum"))
    places = candidates[["segment", "first"]].to_numpy().tolist()
    candidates["stop"] = [corpus.lengths[segment] for segment, _ in places]
    candidates["origin"] = [corpus.instants(segment, first - 1, first).item() for segment, first in places]
    candidates["group"] = [str(corpus.kinds[segment]) for segment, _ in places]

    tables = []
    unscorable = LeftOut()
    for _, rows in candidates.groupby(["group", "horizon"]):
        group = corpus.kinds[rows["segment"].iloc[0]]
        span = Span(config.span(group.frequency).context, int(rows["horizon"].iloc[0]))
        if len(chosen := corpus.choose(rows, span.context, span.horizon, len(rows), unscorable)):
            tables.append(described(corpus, chosen, group, span))
    for reason, count in unscorable.windows.items():
        left_out.count(reason, count * entries["track"].nunique())
    if not tables:
        return Windows(corpus, pd.DataFrame()), entries[:0]
    table = pd.concat(tables).sort_values(["horizon", "origin", "segment"], ignore_index=True)
    table["window"] = _lasting_ids(table, corpus)
    return Windows(corpus, table), entries.merge(table[[*PLACE, "window"]])


def _places(times: Integers, wanted: Integers) -> Integers:
    """Wall time steps back in a repeated hour. Its first pass is then found, which cannot look ahead."""
    places = np.maximum.accumulate(times).searchsorted(wanted).clip(max=len(times) - 1)
    return np.where(times[places] == wanted, places, NOT_FOUND)


def _lasting_ids(table: pd.DataFrame, corpus: SeriesCorpus) -> pd.Series[str]:
    """Later bars do not change them, so that saved forecasts serve again when the data has grown."""
    rules = hash_of(repr(corpus.cleaning))
    ids = {}
    for _, rows in table.sort_values("first").groupby("segment"):
        past = xxhash.xxh3_128()
        hashed = 0
        for label, row in rows[["segment", "start", "first", "horizon", "files"]].to_dict("index").items():
            added = corpus.read(row["segment"], hashed, row["first"])
            past.update(np.column_stack([added.timestamps.view(np.float64), added.bars]).tobytes())
            hashed = row["first"]
            ids[label] = hash_of(past.hexdigest(), rules, row | {"segment": added.symbol})
    return pd.Series(ids)
