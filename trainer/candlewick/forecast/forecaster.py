"""The public way to forecast: candles in, a distribution of paths out."""

import logging
import os
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from candlewick.devices import choose_device, choose_precision, has_native_bfloat16
from candlewick.forecast.contexts import Judged, judged, stale_series, unjudged
from candlewick.forecast.correction import FEWEST_PATHS, Correction
from candlewick.forecast.covariates import warn_of_empty, with_future
from candlewick.forecast.engine import Engine
from candlewick.forecast.future import future_of
from candlewick.forecast.hardware import snapshot
from candlewick.forecast.history import Batch, History
from candlewick.forecast.notes import warn_of_bars, warn_of_series
from candlewick.forecast.result import Forecast
from candlewick.forecast.sampler import Sampler, context_length
from candlewick.forecast.sampling import Sampling
from candlewick.forecast.sources import Candles, Source, paths_in, read_histories
from candlewick.forecast.tokens import Tokens
from candlewick.model.bundle import Bundle
from candlewick_data.bars import COLUMNS, Floats
from candlewick_data.errors import CandlewickError
from candlewick_data.read.config import ReadSettings
from candlewick_data.read.schedule import Schedule

__all__ = ["Candles", "Forecaster", "Source", "read_histories"]

log = logging.getLogger(__name__)

CPU_MEMORY_GB, ACCELERATOR_MEMORY_GB = 0.5, 4.0
MOST_SAMPLED_BARS = 200_000_000  # 9.6 GB of paths
PEAK_BYTES_PER_BAR = 240  # with the random numbers, and the copies that restoring and calibrating make


class Forecaster:
    def __init__(
        self,
        bundle: Bundle,
        device: str | torch.device | None = None,
        *,
        precision: str | None = None,
        memory_gb: float | None = None,
        cleaning: Mapping[str, Any] | None = None,
    ) -> None:
        """Copies the bundle's weights as they are now. `memory_gb` bounds the working memory of a batch.

        `cleaning` holds changes to the rules that the bundle records.
        """
        self.device = choose_device(device)
        self.dtype = choose_precision(precision, has_native_bfloat16(self.device))
        if memory_gb is None:
            memory_gb = CPU_MEMORY_GB if self.device.type == "cpu" else ACCELERATOR_MEMORY_GB
        if not 0 < memory_gb < np.inf:
            raise CandlewickError(f"The memory budget must be above 0 GB, not {memory_gb}.")
        self.context, self.memory = bundle.context, int(memory_gb * 1e9)
        self.covariates, self.cleaning = bundle.covariates, bundle.cleaning.changed(cleaning)
        self.correction = Correction.read(bundle.calibration) if bundle.calibration else None
        models = snapshot(bundle.tokenizer, self.device), snapshot(bundle.predictor, self.device)
        self._engines = {dtype: Engine(*models, dtype) for dtype in {self.dtype, torch.float32}}
        self._said_uncalibrated = False

    @classmethod
    def load(
        cls,
        model: str | Path,
        tokenizer: str | Path | None = None,
        device: str | torch.device | None = None,
        *,
        precision: str | None = None,
        memory_gb: float | None = None,
        cleaning: Mapping[str, Any] | None = None,
    ) -> Self:
        """From a bundle folder, a Hub id, or an official predictor folder and its `tokenizer`."""
        return cls(
            Bundle.load(model, tokenizer), device, precision=precision, memory_gb=memory_gb, cleaning=cleaning
        )

    def forecast(
        self,
        candles: Candles,
        horizon: int,
        paths: int = 100,
        seed: int | None = None,
        *,
        temperature: float = 1.0,
        top_k: int = 0,
        top_p: float = 1.0,
        timestamps: Any = None,
        exchange: str | None = None,
        future: Schedule | None = None,
        read: ReadSettings | None = None,
        calibrated: bool = True,
        raw: bool = False,
    ) -> Forecast:
        """Samples `paths` continuations of `horizon` bars for each series.

        `candles` is what `read_candles` takes, or a mapping from symbols to that. Future timestamps follow
        the history's own pattern and the `exchange`'s calendar, unless given as `timestamps`: one sequence,
        or a mapping from symbols to them. `raw` skips judging, anchoring, calibration and repair.

        A model's covariates are columns of `candles`. `future` is a table of the known-future ones over the
        horizon: their columns, timestamp, and symbol if the series differ.

        A series that cannot be forecast is refused, unless a source holds it beside others that can be.
        It is then listed in the result's `skipped`.

        `read` holds keywords for `read_candles`. Those on how cells are written apply to `future` too.
        """
        sampling, read = Sampling(temperature, top_k, top_p), read or {}
        histories, several = read_histories(candles, self.covariates, read)
        seed = secrets.randbits(63) if seed is None else seed
        _check_counts(len(histories), horizon, paths, seed)
        length = context_length(self.context, horizon)
        series, skipped = self._judge(histories, length, raw, may_skip=not isinstance(candles, Mapping))
        histories, contexts = [each.history for each in series], list(map(self._through_lost_bars, series))
        notes, stale = [note for each in series for note in each.notes], stale_series(series)
        warn_of_bars(notes)
        warn_of_series(stale, skipped)
        futures = future_of(histories, horizon, timestamps, exchange)
        contexts = with_future(self.covariates, contexts, futures, future, read)
        warn_of_empty(self.covariates, contexts)

        # Greedy paths are all the same: they have no width, and are not the centre that was calibrated.
        correction = self._correction() if calibrated and not raw and not sampling.greedy else None
        count = max(paths, FEWEST_PATHS) if correction else paths
        sampler = self.sampler(sampling, raw)
        sampled = _sample(sampler, correction, series, contexts, futures, count, seed)[:, :paths]
        which = slice(None) if several else 0
        return Forecast(
            sampled[which],
            futures[which],
            contexts,
            correction is not None,
            notes,
            stale,
            skipped,
            paths_in(candles),
        )

    def generate(
        self, candles: Candles, bars: int, count: int = 1, seed: int | None = None, **options: Any
    ) -> pd.DataFrame:
        """`count` synthetic continuations of each series, as a table that `read_candles` and `prepare` read.

        They are uncalibrated, since calibration pulls paths together. `options` are those of `forecast`.
        """
        options.setdefault("calibrated", False)
        forecast = self.forecast(candles, bars, count, seed, **options)
        table = forecast.to_frame()
        origin = table.pop("symbol") if "symbol" in table else forecast.symbols[0] or "series"
        table.insert(0, "symbol", origin + "-synthetic-" + table.pop("path").astype(str))
        return table

    def embed(self, candles: Candles, read: ReadSettings | None = None) -> NDArray[np.float32]:
        """The predictor's hidden state after the last bar: [d_model], or [series, d_model] for several."""
        histories, several = read_histories(candles, self.covariates, read)
        series = [judged(history, self.context, self.cleaning) for history in histories]
        warn_of_bars([note for each in series for note in each.notes])
        contexts = [each.context for each in series]
        engine = self._engines[self.dtype]
        states = np.empty((len(contexts), engine.predictor.config.d_model), np.float32)
        for members in self.sampler(Sampling()).batches(contexts, paths=0, horizon=0):
            states[members] = engine.embed(Batch.of([contexts[index] for index in members], self.covariates))
        return states if several else states[0]

    def encode(self, candles: Source, read: ReadSettings | None = None) -> Tokens:
        """The tokens of one series' latest bars, as many as the model's context holds."""
        histories, _ = read_histories(candles, read=read)
        if len(histories) > 1:
            raise CandlewickError(f"encode takes one series, not {len(histories)}. Pass them one by one.")
        context = unjudged(histories[0], self.context).context
        batch = Batch.of([context])
        coarse, fine = self._engines[torch.float32].encode(batch)[:, 0]
        return Tokens(coarse, fine, context.timestamps, batch.scale)

    def decode(self, tokens: Tokens) -> pd.DataFrame:
        """The candles that tokens stand for, unrepaired."""
        engine = self._engines[torch.float32]
        bars = tokens.scale.restore(engine.decode(tokens.stacked(engine.decoder.config)))[0]
        index = pd.DatetimeIndex(tokens.timestamps, name="timestamp")
        return pd.DataFrame(bars, index, list(COLUMNS)).reset_index()

    def sampler(self, sampling: Sampling, raw: bool = False) -> Sampler:
        """Samples uncalibrated paths from histories that are already arrays."""
        exact = raw and sampling.greedy
        engine = self._engines[torch.float32 if exact else self.dtype]
        return Sampler(engine, self.context, self.memory, sampling, raw)

    def _judge(
        self, histories: Sequence[History], length: int, raw: bool, may_skip: bool
    ) -> tuple[list[Judged], dict[str, str]]:
        """The series that can be forecast, and why each other one cannot."""
        series, skipped = list[Judged](), dict[str, str]()
        for history in histories:
            try:
                series.append(unjudged(history, length) if raw else judged(history, length, self.cleaning))
            except CandlewickError as error:
                if not may_skip:
                    raise
                skipped[history.symbol] = str(error)
        if not series:
            raise CandlewickError(next(iter(skipped.values())))
        return series, skipped

    def _through_lost_bars(self, series: Judged) -> History:
        """The context, with its known-future covariates running on to the end of the history."""
        if not series.lost:
            return series.context
        own, lost = series.context.covariates, series.history.last(series.lost).covariates
        known = {c.name: np.append(own[c.name], lost[c.name]) for c in self.covariates if c.known}
        return replace(series.context, covariates={**own, **known})

    def _correction(self) -> Correction | None:
        if self.correction is None and not self._said_uncalibrated:
            self._said_uncalibrated = True
            log.warning(
                "This model has no calibration, so its bands may be too narrow. "
                "Fit one on your own history with `candlewick calibrate`."
            )
        return self.correction


def _sample(
    sampler: Sampler,
    correction: Correction | None,
    series: Sequence[Judged],
    contexts: Sequence[History],
    futures: NDArray[np.datetime64],
    paths: int,
    seed: int,
) -> Floats:
    """Paths [series, paths, horizon, 6]. They pass through any last bars whose closes were left out."""

    def sample(members: Sequence[History], timestamps: NDArray[np.datetime64]) -> Floats:
        sampled = sampler.sample(members, timestamps, paths, seed)
        if correction:
            for own, context in zip(sampled, members, strict=True):
                correction.apply(own, context, seed)
        return sampled

    lost = np.array([each.lost for each in series])
    if not lost.any():
        return sample(contexts, futures)
    result = np.empty((len(series), paths, futures.shape[1], len(COLUMNS)))
    for count in np.unique(lost).tolist():
        members = np.flatnonzero(lost == count).tolist()
        passed = np.stack([series[index].history.last(count).timestamps for index in members])
        sampled = sample([contexts[index] for index in members], np.hstack([passed, futures[members]]))
        result[members] = sampled[:, :, count:]
    return result


def _check_counts(series: int, horizon: int, paths: int, seed: int) -> None:
    for name, value, least in (("horizon", horizon, 1), ("number of paths", paths, 1), ("seed", seed, 0)):
        if not isinstance(value, Integral) or value < least:
            raise CandlewickError(f"The {name} must be a whole number from {least} up, not {value}.")
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    # Series are worked on a few at a time, so all but one need room only for their paths.
    needed = int(paths) * int(horizon) * ((series - 1) * 8 * len(COLUMNS) + PEAK_BYTES_PER_BAR)
    asked = f"{series:,} series with {paths:,} paths of {horizon:,} bars"
    if series * int(paths) * int(horizon) > MOST_SAMPLED_BARS:
        raise CandlewickError(
            f"{asked} are more than the {MOST_SAMPLED_BARS:,} bars that one forecast holds. "
            "Ask for fewer at a time."
        )
    if needed > memory:
        raise CandlewickError(
            f"{asked} need about {needed / 1e9:.0f} GB, and this machine has {memory / 1e9:.0f}. "
            "Ask for fewer at a time."
        )
