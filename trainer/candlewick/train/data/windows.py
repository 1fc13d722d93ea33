"""Windows cut from shards. Window g of a run depends on the seed and g, and on nothing else."""

from itertools import compress
from typing import Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from candlewick.model.config import LEVELS, MOVES
from candlewick.model.covariates import features
from candlewick.train.config import STAGES, StageName, TrainConfig
from candlewick.train.data.cuts import Cuts
from candlewick.train.data.levels import read_levels
from candlewick.train.data.moves import read_moves
from candlewick.windows.history import FEWEST_BARS
from candlewick_data.bars import Integers
from candlewick_data.mixture import MixtureConfig, group_shares
from candlewick_data.shards import Shards

Split = Literal["train", "validation"]

READERS = {LEVELS: read_levels, MOVES: read_moves}
# Steps of the golden ratio spread any run of windows evenly over the data, with no repeats.
GOLDEN = np.uint64(0x9E3779B97F4A7C15)
# A class and frequency counts fully in validation once it has this many bars there.
FULL_VALIDATION_BARS = 2000
# Weeks of history cost more to read than a window costs to train on, so neighbouring windows share them.
WINDOWS_PER_READ = 4
WITHOUT_HISTORY = 0.15  # the share of reads that start from nothing, as a new listing does


class Batch(NamedTuple):
    """The tensors of one micro-batch."""

    bars: Tensor  # [batch, window, d_in], normalised, and padded on the right
    conditions: Tensor  # [batch, window, n]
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
        self._per_read = WINDOWS_PER_READ if config.inputs == MOVES and split == "train" else 1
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
        history_draw = np.random.default_rng([*self._seed, step, 1]).random(size)
        context_draw, volume_draw, mirror_draw = draws
        read, turn = np.divmod(np.arange(size), self._per_read)
        numbers = (step * (read[-1] + 1) + read).astype(np.uint64)
        segment, origin = self._origins(offset + numbers * GOLDEN)

        end = self._end[segment].astype(np.int64)
        wanted = self._min_context + (context_draw * (window - self._min_context)).astype(np.int64)
        leader = read * self._per_read  # whose draws hold for all the windows of a read
        # Near either end of a segment the context gives way, so that the window stays full.
        span = self._per_read * window
        read_start = np.clip(origin - wanted[leader] * self._per_read, 0, np.maximum(end - span, 0))
        read_stop = np.minimum(end, read_start + span)
        length = np.minimum(read_stop - read_start, window)
        start = read_start + turn * (read_stop - read_start - length) // max(self._per_read - 1, 1)
        context = origin - start if self._per_read == 1 else np.minimum(wanted, length - 1)

        training = self.split == "train"
        without_volume = (volume_draw[leader] < self.config.zero_volume) & training
        mirrored = (mirror_draw[leader] < self.config.mirror) & training
        history_start = np.where((history_draw[leader] < WITHOUT_HISTORY) & training, read_start, 0)
        first_scored = self._first_scored(segment, start, context, history_start)
        return Cuts(
            segment,
            start,
            context,
            length,
            first_scored,
            without_volume,
            mirrored,
            history_start,
            read_start,
            read_stop,
        )

    def batch(self, step: int, part: int, size: int) -> Batch:
        """Returns micro-batch number `part` of a step, when each holds `size` windows."""
        whole = self.cuts(step)
        cuts = whole.part(part, size)
        bars, conditions, predictable = READERS[self.config.inputs](self.shards, cuts, self.config.window)

        position = np.arange(self.config.window)
        scored = (position >= cuts.first_scored[:, None]) & (position < cuts.length[:, None])
        if self.stage == "predictor":
            scored &= predictable
        # Counted with the unpredictable bars, so that every rank knows the step's total without reading it.
        weight = self.config.batch_size / size / (whole.length - whole.first_scored).sum()
        group = self.shards.segments.group[cuts.segment].astype(np.int64)
        arrays = bars, conditions, scored, cuts.length, group, np.array(weight, np.float32)
        batch = Batch(*map(torch.from_numpy, arrays))
        return batch._replace(features=self._features(cuts, step, part)) if self._covariates else batch

    def _origins(self, points: NDArray[np.uint64]) -> tuple[Integers, Integers]:
        """The segment and the bar at each of these points, whose whole range spans the mixture."""
        point = (points >> np.uint64(12)) / 2**52 * self._edges[-1]
        segment = np.searchsorted(self._edges, point, side="right") - 1
        first, end = self._first_origin(segment), self._end[segment].astype(np.int64)
        within = (point - self._edges[segment]) / (self._edges[segment + 1] - self._edges[segment])
        return segment, np.minimum(first + (within * (end - first)).astype(np.int64), end - 1)

    def _first_scored(
        self, segment: Integers, start: Integers, context: Integers, history_start: Integers
    ) -> Integers:
        """A bar may be predicted only from past all that scales it. The tokenizer predicts nothing."""
        in_split: Integers = np.maximum(self._begin[segment] - start, 0)
        if self.stage == "tokenizer":
            return in_split
        if self.config.inputs == LEVELS or self._covariates:  # these are scaled on the context
            return context
        earlier = start - history_start
        return np.asarray(np.maximum(in_split, np.clip(FEWEST_BARS - earlier, 1, context)))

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
