"""Helpers for the tests of data preparation."""

import numpy as np
import pandas as pd

from candlewick_data.bars import COLUMNS, Bars
from candlewick_data.prepare import PrepareConfig
from candlewick_data.settings import build_settings, read_settings


def as_bars(frame):
    time = frame.timestamp.to_numpy("M8[ns]").view(np.int64)
    return Bars(time, frame[list(COLUMNS)].to_numpy(float).T.copy())


def as_frame(time, values):
    return pd.DataFrame({"timestamp": time.view("M8[ns]")} | dict(zip(COLUMNS, values.T, strict=True)))


def settings(*overrides):
    return build_settings(PrepareConfig, read_settings(None, overrides))


def save(frame, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    frame.to_csv(path, index=False) if path.suffix == ".csv" else frame.to_parquet(path)
    return path


def segments_of(shards, symbol, frequency=None):
    return [
        as_frame(*shards.read(at, 0, shards.segments.bars[at]))
        for at, name in enumerate(shards.symbols())
        if name == symbol and frequency in (None, shards.groups[shards.segments.group[at]].frequency)
    ]


def contents(folder):
    """The files that make up a set of shards."""
    return {
        path.name: path.read_bytes()
        for path in folder.iterdir()
        if path.suffix in (".tar", ".json", ".parquet")
    }
