"""Windows cut from shards. Window g of a run depends on the seed and g, and on nothing else."""

from itertools import compress
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from candlewick.model.covariates import features
from candlewick.model.inputs.levels import CALENDAR_ROWS, CLIP, Scale, calendar_fields
from candlewick.train.config import STAGES, StageName, TrainConfig
from candlewick.windows.history import CLOSE, HIGH, LOW, OPEN, PRICES, TRADING
from candlewick_data.bars import COLUMNS
from candlewick_data.mixture import MixtureConfig, group_shares
from candlewick_data.shards import Shards

Split = Literal["train", "validation"]
Integers = NDArray[np.int64]

UPSIDE_DOWN = [OPEN, LOW, HIGH, CLOSE]
# Steps of the golden ratio spread any run of windows evenly over the data, with no repeats.
GOLDEN = np.uint64(0x9E3779B97F4A7C15)
# A class and frequency counts fully in validation once it has this many bars there.
FULL_VALIDATION_BARS = 2000
# Normalising is twice as fast on pieces that stay in a core's cache.
BARS_IN_CACHE = 8192
# numpy copies a broadcast operand into its buffer unless rows are longer than that.
SHORT_BUFFER = 64


class Cuts(NamedTuple):
    """Where windows lie. Their statistics come from the first `context` of their `length` bars."""

    segment: Integers
    start: Integers
    context: Integers
    length: Integers
    first_scored: Integers
    without_volume: NDArray[np.bool_]
    mirrored: NDArray[np.bool_]

    def part(self, number: int, size: int) -> "Cuts":
        """Returns the windows of micro-batch `number`, when each holds `size`."""
        return Cuts._make(column[number * size : (number + 1) * size] for column in self)


class Batch(NamedTuple):
    """The tensors of one micro-batch."""

    bars: Tensor  # [batch, window, 6], normalised, and padded on the right
    calendar: Tensor  # [batch, window, 5]
    scored: Tensor  # [batch, window], true where a bar counts in the loss
    length: Tensor  # [batch]
    group: Tensor  # [batch]
    weight: Tensor  # of one scored bar, such that the mean over a step's micro-batches is that step's loss
    features: Tensor = torch.empty(0)  # [batch, window, n] of any covariates


def trained_context(config: TrainConfig, shards: Shards) -> int:
    """Returns the length of the longest window that training sees."""
    return min(config.window, int(shards.segments.validation_start.max()))


class Windows:
    """Draws the first bar after a window's context evenly from a split, then a context of random length."""

    def __init__(self, shards: Shards, config: TrainConfig, stage: StageName, split: Split) -> None:
        self.shards, self.config, self.stage, self.split = shards, config, stage, split
        segments = shards.segments
        self._end = segments.validation_start if split == "train" else segments.test_start
        self._begin = np.zeros_like(self._end) if split == "train" else segments.validation_start
        self._min_context = min(config.min_context, config.window // 2)
        self._covariates = config.covariates.inputs if stage == "predictor" else []

        origins = np.maximum(self._end - self._first_origin(slice(None)), 0)
        groups = len(shards.groups)
        self.group_bars = np.bincount(segments.group, (self._end - self._begin) * (origins > 0), groups)
        if split == "train":
            self.shares = group_shares(shards.groups, self.group_bars, MixtureConfig(**config.mixture))
        else:
            self.shares = self._validation_shares()
        per_origin = self.shares / np.maximum(np.bincount(segments.group, origins, groups), 1)
        self._edges = np.concatenate([[0], np.cumsum(origins * per_origin[segments.group])])
        # Validation windows are the same whatever the seed, so that runs can be compared.
        self._seed = [config.seed, STAGES.index(stage)] if split == "train" else [0, len(STAGES)]

    def cuts(self, step: int) -> Cuts:
        """Returns the places of one optimizer step's windows, over all ranks."""
        size, window = self.config.batch_size, self.config.window
        stream = np.random.PCG64(self._seed)
        offset = np.uint64(stream.random_raw())
        draws = np.random.Generator(stream.advance(3 * step * size)).random((size, 3)).T
        context_draw, volume_draw, mirror_draw = draws
        numbers = np.arange(step * size, (step + 1) * size, dtype=np.uint64)
        point = ((offset + numbers * GOLDEN) >> np.uint64(12)) / 2**52 * self._edges[-1]

        segment = np.searchsorted(self._edges, point, side="right") - 1
        first, end = self._first_origin(segment), self._end[segment].astype(np.int64)
        within = (point - self._edges[segment]) / (self._edges[segment + 1] - self._edges[segment])
        origin = np.minimum(first + (within * (end - first)).astype(np.int64), end - 1)
        wanted = self._min_context + (context_draw * (window - self._min_context)).astype(np.int64)
        # Near either end of a segment the context gives way, so that the window stays full.
        start = np.clip(origin - wanted, 0, np.maximum(end - window, 0))
        context = origin - start
        # The tokenizer is scored on the context too, as far back as the split goes.
        first_scored = context if self.stage == "predictor" else np.maximum(self._begin[segment] - start, 0)
        without_volume = (volume_draw < self.config.zero_volume) & (self.split == "train")
        mirrored = (mirror_draw < self.config.mirror) & (self.split == "train")
        length = np.minimum(end - start, window)
        return Cuts(segment, start, context, length, first_scored, without_volume, mirrored)

    def batch(self, step: int, part: int, size: int) -> Batch:
        """Returns micro-batch number `part` of a step, when each holds `size` windows."""
        whole = self.cuts(step)
        cuts = whole.part(part, size)
        bars, calendar = self._inputs(cuts)

        position = np.arange(self.config.window)
        scored = (position >= cuts.first_scored[:, None]) & (position < cuts.length[:, None])
        if self.stage == "predictor":
            # Past a clipped close, targets are flat and would teach that prices freeze. The clipped bar
            # itself is scored: whether a bar counts may depend on earlier bars only.
            clipped = scored & (np.abs(bars[..., CLOSE]) >= CLIP)
            scored &= position <= np.where(clipped.any(1), clipped.argmax(1), len(position))[:, None]
        # Counted before any clipping, so that every rank knows the step's total without reading it.
        weight = self.config.batch_size / size / (whole.length - whole.first_scored).sum()
        group = self.shards.segments.group[cuts.segment].astype(np.int64)
        arrays = bars, calendar, scored, cuts.length, group, np.array(weight, np.float32)
        batch = Batch(*map(torch.from_numpy, arrays))
        return batch._replace(features=self._features(cuts, step, part)) if self._covariates else batch

    def read(self, cuts: Cuts) -> tuple[NDArray[np.datetime64], NDArray[np.float64]]:
        """Timestamps [windows, window] and raw bars [windows, window, 6], padded with each last bar."""
        count, window = len(cuts.segment), self.config.window
        timestamps = np.empty((count, window), np.int64)
        bars = self._by_column(count, len(COLUMNS), np.float64)
        spans = zip(cuts.segment.tolist(), cuts.start.tolist(), cuts.length.tolist(), strict=True)
        for row, (segment, start, length) in enumerate(spans):
            timestamps[row, :length], bars[row, :length] = self.shards.read(segment, start, start + length)
            if length < window:
                timestamps[row, length:], bars[row, length:] = (
                    timestamps[row, length - 1],
                    bars[row, length - 1],
                )
        bars[cuts.without_volume, :, TRADING] = 0
        bars[cuts.mirrored, :, PRICES] = -bars[cuts.mirrored][..., UPSIDE_DOWN]
        return timestamps.view("datetime64[ns]"), bars

    def _inputs(self, cuts: Cuts) -> tuple[NDArray[np.float32], NDArray[np.int32]]:
        count, size = len(cuts.segment), max(BARS_IN_CACHE // self.config.window, 1)
        bars = self._by_column(count, len(COLUMNS), np.float32)
        calendar = self._by_column(count, len(CALENDAR_ROWS), np.int32)
        with np.errstate():  # restores the buffer's size
            np.setbufsize(SHORT_BUFFER)
            for number, first in enumerate(range(0, count, size)):
                part = cuts.part(number, size)
                timestamps, raw = self.read(part)
                bars[first : first + size] = Scale.of(raw, part.context).normalise(raw)
                calendar[first : first + size] = calendar_fields(timestamps)
        return bars, calendar

    def _features(self, cuts: Cuts, step: int, part: int) -> Tensor:
        size, dropout = len(cuts.segment), self.config.covariates.dropout * (self.split == "train")
        # Drawn for the whole step, so that a window's do not depend on how the step is divided.
        draws = np.random.default_rng([*self._seed, step]).random(
            (self.config.batch_size, len(self._covariates))
        )
        windows = []
        for segment, start, length, kept in zip(
            cuts.segment,
            cuts.start,
            cuts.length,
            draws[part * size : (part + 1) * size] >= dropout,
            strict=True,
        ):
            values = self.shards.read_covariates(segment, start, start + length)
            windows.append({each.name: values[each.name] for each in compress(self._covariates, kept)})
        return torch.from_numpy(features(self._covariates, windows, cuts.context, self.config.window))

    def _by_column(self, count: int, columns: int, dtype: type[np.generic]) -> NDArray[Any]:
        """[count, window, columns], stored a column at a time: numpy is slow along short rows."""
        return np.empty((count, columns, self.config.window), dtype).transpose(0, 2, 1)

    def _first_origin(self, segment: Integers | slice) -> Integers:
        """A short segment settles for a shorter context, rather than being dropped."""
        shortest_context = np.clip(self._end[segment] // 2, 2, self._min_context)
        return np.maximum(self._begin[segment], shortest_context, dtype=np.int64)

    def _validation_shares(self) -> NDArray[np.float64]:
        _, kind = np.unique(
            [f"{g.asset_class}/{g.frequency}" for g in self.shards.groups], return_inverse=True
        )
        kind_bars = np.maximum(np.bincount(kind, self.group_bars), 1)[kind]
        weights = self.group_bars * np.minimum(1, FULL_VALIDATION_BARS / kind_bars)
        return np.asarray(weights / max(weights.sum(), 1))
