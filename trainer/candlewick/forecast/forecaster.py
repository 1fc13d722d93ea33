"""The public way to forecast: candles in, a distribution of paths out."""

import logging
import os
import secrets
from collections.abc import Mapping, Sequence
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow
import torch
from numpy.typing import NDArray

from candlewick.devices import choose_device, choose_precision, has_native_bfloat16
from candlewick.forecast.contexts import Judged, judged, longer_past, stale_series, unjudged
from candlewick.forecast.correction import Correction
from candlewick.forecast.covariates import warn_of_empty, with_future
from candlewick.forecast.decoding.dense import DenseSampler
from candlewick.forecast.decoding.engine import Engine
from candlewick.forecast.decoding.hardware import snapshot
from candlewick.forecast.decoding.levels import LevelsSampler
from candlewick.forecast.decoding.moves import MovesSampler
from candlewick.forecast.decoding.sampler import Sampler, context_length
from candlewick.forecast.decoding.sampling import Sampling
from candlewick.forecast.embeddings import embedding_tables
from candlewick.forecast.future import future_of
from candlewick.forecast.logbook import append_to_log, check_log
from candlewick.forecast.notes import warn_of_apart, warn_of_bars, warn_of_series
from candlewick.forecast.paths import PathMaker, Start
from candlewick.forecast.result import Forecast
from candlewick.forecast.sources import Candles, Histories, Source, read_histories
from candlewick.forecast.tokens import Tokens
from candlewick.model.bundle import Bundle
from candlewick.model.config import LEVELS, MOVES
from candlewick.model.official import weights_hash
from candlewick.outputs import check_apart, check_output, save_parts
from candlewick.windows.alignment import Origin
from candlewick.windows.history import HISTORY, History
from candlewick_data.bars import COLUMNS, Floats
from candlewick_data.errors import CandlewickError
from candlewick_data.read.config import ReadSettings
from candlewick_data.read.schedule import Schedule
from candlewick_data.storage import hash_of
from candlewick_data.times.zones import NOTE, zone_note

PATHS = 100
CPU_MEMORY_GB = 0.5
ACCELERATOR_MEMORY_GB = 4.0
UNTRUNCATED = Sampling()
MOST_SAMPLED_BARS = 200_000_000  # 9.6 GB of paths
SHOCK_BYTES_PER_BAR = 12
PEAK_BYTES_PER_BAR = 240  # with the random numbers, and the copies that restoring and calibrating make
NO_CALIBRATION = (
    "This model has no calibration, so its bands may be too narrow. "
    "Fit one on your own history with `candlewick calibrate`."
)
BIASED_SAMPLING = (
    "With a model of moves, a temperature other than 1, top_k or top_p gives paths a direction that the "
    "model does not expect. For a point forecast, take the mean or the median of ordinary paths."
)


class Forecaster:
    """A model that is ready to forecast, generate and encode candles on one device."""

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
        self.memory = int(memory_gb * 1e9)
        self.context = bundle.context
        self.inputs = bundle.inputs
        self.covariates = bundle.covariates
        self.cleaning = bundle.cleaning.changed(cleaning)
        self.correction = Correction.read(bundle.calibration) if bundle.calibration else None
        self.name = ""  # what a log calls the model, if not by the hash of its weights
        self._models = snapshot(bundle.tokenizer, self.device), snapshot(bundle.predictor, self.device)
        self._engines = {dtype: Engine(*self._models, dtype) for dtype in {self.dtype, torch.float32}}
        self._warned: set[str] = set()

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
        """Loads a bundle folder, a Hub id, or an official predictor folder and its `tokenizer`."""
        forecaster = cls(
            Bundle.load(model, tokenizer), device, precision=precision, memory_gb=memory_gb, cleaning=cleaning
        )
        forecaster.name = str(model)
        return forecaster

    def forecast(
        self,
        candles: Candles,
        horizon: int,
        paths: int = PATHS,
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
        joint: bool = True,
        log: str | Path | None = None,
    ) -> Forecast:
        """Samples `paths` continuations of `horizon` bars for each series.

        `candles` is what `read_candles` takes, or a mapping from symbols to that. Future timestamps follow
        the history's own pattern and the `exchange`'s calendar, unless given as `timestamps`: one sequence,
        or a mapping from symbols to them. `raw` skips judging, anchoring, calibration and repair.

        Series of one frequency that end at the same time are `joint`: path k of each is one scenario. Without
        that they are independent, and a seed gives a series the same paths beside any others.

        A model's covariates are columns of `candles`. `future` is a table of the known-future ones over the
        horizon: their columns, timestamp, and symbol if the series differ.

        A series that cannot be forecast is refused, unless a source holds it beside others that can be.
        It is then listed in the result's `skipped`.

        `read` holds keywords for `read_candles`. Those on how cells are written apply to `future` too.

        `log` is a folder that the forecast is added to, for `score`. Any number of processes may share it.
        """
        sampling = Sampling(temperature, top_k, top_p)
        histories = read_histories(candles, self.covariates, read)
        seed = secrets.randbits(63) if seed is None else seed
        _check_counts(len(histories.series), horizon, paths, seed)
        folder = check_log(log, histories.sources) if log else None

        length = context_length(self.context, horizon)
        series, skipped = self._judge(histories, length, raw)
        notes = [note for each in series for note in each.notes]
        stale = stale_series(series)
        warn_of_bars(notes)
        warn_of_series(stale, skipped)

        futures = future_of([each.given for each in series], horizon, timestamps, exchange)
        sound = with_future(self.covariates, [each.sound for each in series], futures, future, read or {})
        contexts = [history.last(length) for history in sound]
        warn_of_empty(self.covariates, contexts)

        calibrated = calibrated and not raw and not sampling.greedy
        if calibrated and self.correction is None and self.inputs == LEVELS:
            self._warn_once(NO_CALIBRATION)
        endings = [each.given.last(HISTORY) for each in series]
        starts = [
            Start(history, np.append(each.given.timestamps[len(each.given) - each.lost :], ahead))
            for each, history, ahead in zip(series, sound, futures, strict=True)
        ]
        if joint and len(series) > 1:
            origins = list(map(Origin.of, endings))
            warn_of_apart([each.symbol for each in endings], origins, stale)
            starts = [
                start._replace(origin=origin, past=longer_past(each, None if raw else self.cleaning))
                for start, origin, each in zip(starts, origins, series, strict=True)
            ]
        sampled = self._maker(paths, seed, sampling, calibrated, raw).make(starts, horizon)
        if folder:
            append_to_log(folder, series, futures, sampled, self.name or self._weights, self._weights)
        which = slice(None) if histories.several else 0
        return Forecast(
            sampled[which],
            futures[which],
            contexts,
            calibrated=calibrated and self.correction is not None,
            notes=notes,
            stale=stale,
            skipped=skipped,
            sources=histories.sources,
            joint=joint,
            endings=endings,
        )

    def sample(
        self,
        histories: Sequence[History],
        futures: NDArray[np.datetime64],
        paths: int,
        seed: int,
        sampling: Sampling = UNTRUNCATED,
        *,
        calibrated: bool = True,
        raw: bool = False,
        dense: bool = False,
        joint: bool = False,
    ) -> Floats:
        """Returns paths [series, paths, horizon, 6] after sound bars, at timestamps [series, horizon].

        This is the forecast itself, for `forecast` and for every study. `bars_read` says how much of a
        history the model reads. With `dense`, a model of moves makes one pass for histories that each add a
        bar to the one before. Each then attends to between half and all of its context. With `joint`,
        histories that share an origin share their scenarios.
        """
        starts = [
            Start(history, future, Origin.of(history) if joint else None)
            for history, future in zip(histories, futures, strict=True)
        ]
        return self._maker(paths, seed, sampling, calibrated, raw, dense).make(starts, futures.shape[1])

    def bars_read(self, available: int, horizon: int) -> int:
        """Returns how many of the latest bars of a history the model reads, to forecast `horizon` bars."""
        return min(available, self.sampler(UNTRUNCATED).bars_read(horizon))

    def generate(
        self, candles: Candles, bars: int, count: int = 1, seed: int | None = None, **options: Any
    ) -> pd.DataFrame:
        """Returns `count` synthetic continuations of each series, as a table that `prepare` reads.

        They are uncalibrated, since calibration pulls paths together. `options` are those of `forecast`.
        """
        options.setdefault("calibrated", False)
        forecast = self.forecast(candles, bars, count, seed, **options)
        table = forecast.to_frame()
        origin = table.pop("symbol") if "symbol" in table else forecast.symbols[0] or "series"
        table.insert(0, "symbol", origin + "-synthetic-" + table.pop("path").astype(str))
        names = table["symbol"].iloc[::bars]
        zones = [context.zone for context in forecast.contexts for _ in range(count)]
        if any(zones):
            table.attrs[NOTE] = zone_note(names, zones)
        return table

    def embed(self, candles: Candles, read: ReadSettings | None = None) -> NDArray[np.float32]:
        """Returns the predictor's hidden state after the last bar: [d_model], or [series, d_model]."""
        histories = read_histories(candles, self.covariates, read)
        series = [self._judged(each, self.context) for each in histories.series]
        warn_of_bars([note for each in series for note in each.notes])
        sound = [each.sound for each in series]
        states = self.sampler(UNTRUNCATED).embed(sound, future_of(sound, 1, None, None))
        return states if histories.several else states[0]

    def embeddings(
        self,
        candles: Candles,
        since: str | None = None,
        *,
        dense: bool = True,
        read: ReadSettings | None = None,
    ) -> pd.DataFrame:
        """Returns the hidden state after every bar, in the columns symbol, timestamp, e0, e1 and so on.

        Each row is what `embed` gives for the bars up to its own. With `dense`, a model of moves is far
        faster, and a row attends to between half and all of its context. Bars before `since` get no row.
        """
        histories = read_histories(candles, self.covariates, read)
        tables = embedding_tables(self.sampler(UNTRUNCATED, dense=dense), histories, self.cleaning, since)
        table: pd.DataFrame = pyarrow.concat_tables(tables).to_pandas()
        return table

    def save_embeddings(
        self,
        candles: Candles,
        file: str | Path,
        since: str | None = None,
        *,
        dense: bool = True,
        read: ReadSettings | None = None,
    ) -> Path:
        """Writes the table of `embeddings` as Parquet, without holding it in memory."""
        file = check_output(file, [".parquet"])
        histories = read_histories(candles, self.covariates, read)
        check_apart([file], histories.sources)
        tables = embedding_tables(self.sampler(UNTRUNCATED, dense=dense), histories, self.cleaning, since)
        return save_parts(tables, file)

    def encode(self, candles: Source, read: ReadSettings | None = None) -> Tokens:
        """Returns the tokens of one series' latest bars, as many as the model's context holds."""
        histories = read_histories(candles, read=read).series
        if len(histories) > 1:
            raise CandlewickError(f"encode takes one series, not {len(histories)}. Pass them one by one.")
        history = unjudged(histories[0], self.context, seasonal=self.inputs == MOVES).sound
        bars, scale = self.sampler(UNTRUNCATED).normalise(history)
        coarse, fine = self._engines[torch.float32].encode(bars)[:, 0]
        return Tokens(coarse, fine, history.timestamps[-len(coarse) :], scale)

    def decode(self, tokens: Tokens) -> pd.DataFrame:
        """Returns the candles that tokens stand for, unrepaired."""
        engine = self._engines[torch.float32]
        bars = tokens.scale.restore(engine.decode(tokens.stacked(engine.decoder.config)))[0]
        index = pd.DatetimeIndex(tokens.timestamps, name="timestamp")
        return pd.DataFrame(bars, index, list(COLUMNS)).reset_index()

    def sampler(self, sampling: Sampling, raw: bool = False, dense: bool = False) -> Sampler:
        """Returns the sampler of uncalibrated paths."""
        exact = raw and sampling.greedy
        engine = self._engines[torch.float32 if exact else self.dtype]
        kind = LevelsSampler if self.inputs == LEVELS else DenseSampler if dense else MovesSampler
        return kind(engine, self.context, self.memory, sampling, raw)

    @cached_property
    def _weights(self) -> str:
        return hash_of(weights_hash(self._models[0]), weights_hash(self._models[1]))[:12]

    def _maker(
        self, paths: int, seed: int, sampling: Sampling, calibrated: bool, raw: bool, dense: bool = False
    ) -> PathMaker:
        if self.inputs == MOVES and sampling != UNTRUNCATED:
            self._warn_once(BIASED_SAMPLING)
        # Greedy paths are all the same: they have no width, and are not the centre that was calibrated.
        correction = self.correction if calibrated and not raw and not sampling.greedy else None
        return PathMaker(self.sampler(sampling, raw, dense), correction, paths, seed)

    def _judge(self, histories: Histories, length: int, raw: bool) -> tuple[list[Judged], dict[str, str]]:
        """The series that can be forecast, and why each other one cannot."""
        series = []
        skipped = {}
        for history in histories.series:
            try:
                series.append(self._judged(history, length, raw))
            except CandlewickError as error:
                if histories.named:
                    raise
                skipped[history.symbol] = str(error)
        if not series:
            raise CandlewickError(next(iter(skipped.values())))
        return series, skipped

    def _judged(self, history: History, length: int, raw: bool = False) -> Judged:
        seasonal = self.inputs == MOVES
        if raw:
            return unjudged(history, length, self.covariates, seasonal)
        return judged(history, length, self.cleaning, self.covariates, seasonal)

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            logging.getLogger(__name__).warning(message)


def _check_counts(series: int, horizon: int, paths: int, seed: int) -> None:
    for name, value, least in (("horizon", horizon, 1), ("number of paths", paths, 1), ("seed", seed, 0)):
        if not isinstance(value, Integral) or value < least:
            raise CandlewickError(f"The {name} must be a whole number from {least} up, not {value}.")
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    # Series are worked on a few at a time, so all but one need room only for their paths and shocks.
    needed = (
        int(paths)
        * int(horizon)
        * ((series - 1) * (8 * len(COLUMNS) + SHOCK_BYTES_PER_BAR) + PEAK_BYTES_PER_BAR)
    )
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
