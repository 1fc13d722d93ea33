"""Reads candle files into a corpus, with the test split that `prepare` would give them."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import xxhash

from candlewick.windows.corpus import Group
from candlewick.windows.history import History
from candlewick.windows.series import SeriesCorpus
from candlewick_data.bars import Bars, Integers
from candlewick_data.clean import CleaningConfig, clean, priced_bars
from candlewick_data.covariates import labels_in
from candlewick_data.errors import CandlewickError, some_of
from candlewick_data.judge.misreading import explain, find_misreading, refusal
from candlewick_data.read import read_pieces, rows_of
from candlewick_data.read.config import ReadConfig
from candlewick_data.read.series.naming import gather_series
from candlewick_data.split import LANDMARKS, SplitConfig, choose_dates, first_stamp, iso, landmarks_of


def read_corpus(
    sources: Sequence[str | Path], read: ReadConfig, cleaning: CleaningConfig, training_rules: CleaningConfig
) -> SeriesCorpus:
    """Returns every series of the files. `training_rules` are those that would choose the test split."""
    series: list[Bars] = []
    kept = []
    skipped: list[str] = []
    for found in gather_series(read_pieces(sources, read, skipped), read):
        bars = priced_bars(rows_of(found, read))
        if cause := find_misreading(bars):
            skipped.append(explain(found.symbol, cause))
        elif len(bars):
            series.append(bars)
            kept.append(found)
    if skipped and not (read.skip_unreadable and series):
        raise refusal(skipped)
    if not series:
        raise CandlewickError(f"{some_of(list(map(str, sources)))} holds no bars.")

    names = read.covariate_names
    symbols = [found.symbol for found in kept]
    steps = [found.step for found in kept]
    histories = [History.of(bars, symbol, names) for bars, symbol in zip(series, symbols, strict=True)]
    labels = {label for found in kept for piece in found.pieces for label in piece.labels}
    digest = xxhash.xxh3_128(repr((symbols, names, asdict(cleaning))).encode())
    for bars in series:
        digest.update(bars.time.tobytes() + bars.values.tobytes())
    test_from = _test_from(series, steps, training_rules)
    return SeriesCorpus(
        histories,
        steps,
        [Group(found.asset_class, found.frequency) for found in kept],
        cleaning,
        held_out_stamps=[first_stamp(test_from, step) for step in steps],
        held_out_from=iso(test_from),
        covariates={
            name: _categories(histories, name, labels) if name in read.categorical else None for name in names
        },
        fingerprint=digest.hexdigest(),
        skipped=skipped,
    )


def _categories(histories: Sequence[History], name: str, labels: set[str]) -> list[str]:
    return labels_in(np.concatenate([np.unique(history.covariates[name]) for history in histories]), labels)


def _test_from(series: Sequence[Bars], steps: Sequence[int], rules: CleaningConfig) -> int:
    """By the bars that training would keep, or else by all."""
    cleaned = (clean(bars, step, rules).segments for bars, step in zip(series, steps, strict=True))
    landmarks = [_landmarks(segments) for segments in cleaned if segments]
    landmarks = landmarks or [_landmarks([bars]) for bars in series]
    times = np.concatenate([time for time, _ in landmarks])
    weights = np.repeat([float(bars) for _, bars in landmarks], LANDMARKS)
    return choose_dates(times, weights, SplitConfig())[1]


def _landmarks(parts: Sequence[Bars]) -> tuple[Integers, int]:
    """Evenly spread timestamps, and the number of bars that they stand for."""
    time = np.concatenate([part.time for part in parts])
    return landmarks_of(time), len(time)
