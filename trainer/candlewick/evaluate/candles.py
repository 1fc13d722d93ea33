"""Candle files as whole series. Shards lack the crashes and halts that cleaning cuts at, and these do not."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import xxhash

from candlewick.evaluate.config import SHORTEST_CONTEXT
from candlewick_data.bars import Bars, Floats, Integers
from candlewick_data.clean import CleaningConfig, clean, priced_bars
from candlewick_data.covariates import Held, labels_in
from candlewick_data.errors import CandlewickError, some_of
from candlewick_data.judge import Judgement, judge
from candlewick_data.judge.context import sound_context
from candlewick_data.judge.misreading import check_reading, explain, refusal
from candlewick_data.read import read_pieces, rows_of
from candlewick_data.read.config import ReadConfig
from candlewick_data.read.series import gather_series
from candlewick_data.split import LANDMARKS, SplitConfig, choose_dates, iso, landmarks_of


class CandleFiles:
    """Read as `Shards` are, with a whole series for each segment."""

    def __init__(
        self,
        sources: Sequence[str | Path],
        read: ReadConfig,
        cleaning: CleaningConfig,
        training_rules: CleaningConfig | None = None,
    ) -> None:
        """`training_rules` are those with which `prepare` would choose the test split."""
        self.cleaning, self._covariate_names = cleaning, read.covariate_names
        self.series: list[Bars] = []  # as the files have them
        self.skipped: list[str] = []  # why each misread series is not among them
        self._contexts: dict[tuple[int, int, int], Bars] = {}  # most are views, and take no room
        self._judgements: dict[int, Judgement] = {}
        self.steps: list[int] = []
        self.kinds: list[tuple[str, str]] = []  # the asset class and frequency of each
        self._symbols: list[str] = []
        labels: set[str] = set()
        trainable: list[tuple[Integers, int]] = []
        training_rules = training_rules or CleaningConfig()
        for found in gather_series(read_pieces(sources, read), read):
            bars = priced_bars(rows_of(found, read))
            bars, cause = check_reading(bars, cleaning)
            if cause:
                self.skipped.append(explain(found.symbol, cause))
            elif len(bars):
                self.series.append(bars)
                self.steps.append(found.step)
                self.kinds.append((found.asset_class, found.frequency))
                self._symbols.append(found.symbol)
                labels.update(label for piece in found.pieces for label in piece.labels)
                if segments := clean(bars, found.step, training_rules).segments:
                    trainable.append(_landmarks(segments))
        if self.skipped and not (read.skip_unreadable and self.series):
            raise refusal(self.skipped)
        if not self.series:
            raise CandlewickError(f"{some_of(list(map(str, sources)))} holds no bars.")
        self.test_from = _test_from(trainable or [_landmarks([bars]) for bars in self.series])
        self.covariates: Held = {
            name: self._categories(row, labels) if name in read.categorical else None
            for row, name in enumerate(self._covariate_names)
        }
        digest = xxhash.xxh3_128(repr((self._symbols, self._covariate_names, asdict(cleaning))).encode())
        for bars in self.series:
            digest.update(bars.time.tobytes() + bars.values.tobytes())
        self.fingerprint = digest.hexdigest()

    def symbols(self) -> list[str]:
        return self._symbols

    def read(self, segment: int, start: int, stop: int) -> tuple[Integers, Floats]:
        """Copies of the timestamps [bars] and values [bars, 6], unjudged."""
        bars = self.series[segment][start:stop]
        return bars.time.copy(), bars.candles.T.copy()

    def read_covariates(self, segment: int, start: int, stop: int) -> dict[str, Floats]:
        values = self.series[segment][start:stop].covariates.copy()
        return dict(zip(self._covariate_names, values, strict=True))

    def context(self, segment: int, first: int, length: int) -> Bars:
        """The last `length` sound bars before `first`, as a forecast reads them. No later bar is read."""
        key = segment, first, min(length, first)
        if key not in self._contexts:
            past = self.series[segment][:first]
            self._contexts[key] = sound_context(past, length, self.steps[segment], self.cleaning).bars
        return self._contexts[key]

    def has_context(self, segment: int, first: int, length: int) -> bool:
        """Whether the bar before `first` is sound, and enough others are. No later bar is read."""
        fewest = max(self.cleaning.rules(self.steps[segment]).min_bars, SHORTEST_CONTEXT)
        context = self.context(segment, first, max(length, fewest))
        return bool(
            len(context) >= fewest and context.instants[-1] == self.series[segment].instants[first - 1]
        )

    def hindsight(self, segment: int) -> Judgement:
        """The whole series judged at once. That is for outcomes, and never for what a model sees."""
        if segment not in self._judgements:
            self._judgements[segment] = judge(self.series[segment], self.steps[segment], self.cleaning)
        return self._judgements[segment]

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
