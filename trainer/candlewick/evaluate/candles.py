"""Candle files as whole series. Shards lack the crashes and halts that cleaning cuts at, and these do not."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import xxhash

from candlewick.evaluate.config import SHORTEST_CONTEXT
from candlewick.evaluate.outcomes import last_doubtful_jump
from candlewick_data.bars import Bars, Floats, Integers
from candlewick_data.clean import CleaningConfig, Rules, clean
from candlewick_data.covariates import Held, labels_in
from candlewick_data.errors import CandlewickError, some_of
from candlewick_data.read import read_pieces, rows_of
from candlewick_data.read.config import ReadConfig
from candlewick_data.read.series import gather_series
from candlewick_data.split import LANDMARKS, SplitConfig, choose_dates, iso, landmarks_of


class CandleFiles:
    """Read as `Shards` are, with a whole series for each segment."""

    def __init__(self, sources: Sequence[str | Path], read: ReadConfig, cleaning: CleaningConfig) -> None:
        self.cleaning, self._covariate_names = cleaning, read.covariate_names
        self._but_for_jumps = replace(
            cleaning,
            frequencies={
                name: replace(rules, max_jump=math.inf) for name, rules in cleaning.frequencies.items()
            },
        )
        self.series: list[Bars] = []
        self.steps: list[int] = []
        self.kinds: list[tuple[str, str]] = []  # the asset class and frequency of each
        self._symbols: list[str] = []
        labels: set[str] = set()
        trainable: list[tuple[Integers, int]] = []
        training_rules = CleaningConfig()
        for found in gather_series(read_pieces(sources, read), read):
            rows = rows_of(found, read)
            cleaned = clean(rows, found.step, training_rules)
            if len(cleaned.bars):
                self.series.append(cleaned.bars)  # repaired, with no bar dropped for its prices
                self.steps.append(found.step)
                self.kinds.append((found.asset_class, found.frequency))
                self._symbols.append(found.symbol)
                labels.update(label for piece in found.pieces for label in piece.labels)
            if cleaned.spans:
                trainable.append(_landmarks(cleaned.segments))
        if not self.series:
            raise CandlewickError(f"{some_of(list(map(str, sources)))} holds no bars.")
        self.test_from = _test_from(trainable or [_landmarks([bars]) for bars in self.series])
        self.covariates: Held = {
            name: self._categories(row, labels) if name in read.categorical else None
            for row, name in enumerate(self._covariate_names)
        }
        digest = xxhash.xxh3_128(repr((self._symbols, self._covariate_names)).encode())
        for bars in self.series:
            digest.update(bars.time.tobytes() + bars.values.tobytes())
        self.fingerprint = digest.hexdigest()

    def symbols(self) -> list[str]:
        return self._symbols

    def read(self, segment: int, start: int, stop: int) -> tuple[Integers, Floats]:
        """Copies of the timestamps [bars] and values [bars, 6]."""
        bars = self.series[segment][start:stop]
        return bars.time.copy(), bars.candles.T.copy()

    def read_covariates(self, segment: int, start: int, stop: int) -> dict[str, Floats]:
        values = self.series[segment][start:stop].covariates.copy()
        return dict(zip(self._covariate_names, values, strict=True))

    def rules(self, segment: int) -> Rules:
        return self.cleaning.frequencies[self.cleaning.nearest(self.steps[segment])]

    def context_start(self, segment: int, first: int, context: int) -> int | None:
        """Where the clean bars before `first` begin, or None if they are too few. No later bar is read."""
        rules = self.rules(segment)
        offset = max(first - max(context, rules.min_bars), 0)
        past = self.series[segment][offset:first]
        spans = clean(past, self.steps[segment], self._but_for_jumps).spans
        if not spans or spans[-1][1] < len(past):
            return None
        # To cut at a real jump too would leave out the weeks after every shock, when risk is highest.
        start = spans[-1][0] + last_doubtful_jump(past[spans[-1][0] :], rules.max_jump)
        if len(past) - start < max(rules.min_bars, SHORTEST_CONTEXT):
            return None
        return max(offset + start, first - context)

    def _categories(self, row: int, labels: set[str]) -> list[str]:
        return labels_in(np.concatenate([np.unique(bars.covariates[row]) for bars in self.series]), labels)


def _landmarks(parts: Sequence[Bars]) -> tuple[Integers, int]:
    """Evenly spread timestamps, and the number of bars that they stand for."""
    time = np.concatenate([part.time for part in parts])
    return landmarks_of(time), len(time)


def _test_from(landmarks: Sequence[tuple[Integers, int]]) -> str:
    times = np.concatenate([time for time, _ in landmarks])
    weights = np.repeat([float(bars) for _, bars in landmarks], LANDMARKS)
    return iso(choose_dates(times, weights, SplitConfig())[1])
