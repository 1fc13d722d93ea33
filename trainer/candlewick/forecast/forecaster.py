"""The public way to forecast: candles in, a distribution of paths out."""

import logging
import secrets
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from candlewick.devices import choose_device, choose_precision, has_native_bfloat16
from candlewick.forecast.correction import FEWEST_PATHS, Correction
from candlewick.forecast.covariates import warn_of_empty, with_future
from candlewick.forecast.engine import Engine
from candlewick.forecast.future import future_of
from candlewick.forecast.hardware import snapshot
from candlewick.forecast.history import Batch, checked, without_jumps
from candlewick.forecast.result import Forecast
from candlewick.forecast.sampler import Sampler, context_length
from candlewick.forecast.sampling import Sampling
from candlewick.forecast.sources import Candles, Source, read_histories
from candlewick.forecast.tokens import Tokens
from candlewick.model.bundle import Bundle
from candlewick_data.bars import COLUMNS
from candlewick_data.errors import CandlewickError
from candlewick_data.read.config import ReadSettings
from candlewick_data.read.schedule import Schedule

__all__ = ["Candles", "Forecaster", "Source", "read_histories"]

log = logging.getLogger(__name__)

CPU_MEMORY_GB, ACCELERATOR_MEMORY_GB = 0.5, 4.0
MOST_SAMPLED_BARS = 200_000_000  # 9.6 GB of paths


class Forecaster:
    def __init__(
        self,
        bundle: Bundle,
        device: str | torch.device | None = None,
        *,
        precision: str | None = None,
        memory_gb: float | None = None,
    ) -> None:
        """Copies the bundle's weights as they are now. `memory_gb` bounds the working memory of a batch."""
        self.device = choose_device(device)
        self.dtype = choose_precision(precision, has_native_bfloat16(self.device))
        if memory_gb is None:
            memory_gb = CPU_MEMORY_GB if self.device.type == "cpu" else ACCELERATOR_MEMORY_GB
        if not 0 < memory_gb < np.inf:
            raise CandlewickError(f"The memory budget must be above 0 GB, not {memory_gb}.")
        self.context, self.memory = bundle.context, int(memory_gb * 1e9)
        self.covariates = bundle.covariates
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
    ) -> Self:
        """From a bundle folder, a Hub id, or an official predictor folder and its `tokenizer`."""
        return cls(Bundle.load(model, tokenizer), device, precision=precision, memory_gb=memory_gb)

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
        or a mapping from symbols to them. `raw` skips adjusting, anchoring, calibration and repair.

        A model's covariates are columns of `candles`. `future` is a table of the known-future ones over the
        horizon: their columns, timestamp, and symbol if the series differ.

        `read` holds keywords for `read_candles`. Those on how cells are written apply to `future` too.
        """
        sampling, read = Sampling(temperature, top_k, top_p), read or {}
        histories, several = read_histories(candles, self.covariates, read)
        seed = secrets.randbits(63) if seed is None else seed
        _check_counts(len(histories), horizon, paths, seed)
        contexts = [checked(history, context_length(self.context, horizon)) for history in histories]
        contexts = contexts if raw else without_jumps(contexts)
        futures = future_of(histories, horizon, timestamps, exchange)
        contexts = with_future(self.covariates, contexts, futures, future, read)
        warn_of_empty(self.covariates, contexts)

        # Greedy paths are all the same: they have no width, and are not the centre that was calibrated.
        correction = self._correction() if calibrated and not raw and not sampling.greedy else None
        count = max(paths, FEWEST_PATHS) if correction else paths
        sampled = self.sampler(sampling, raw).sample(contexts, futures, count, seed)
        if correction:
            for series, context in zip(sampled, contexts, strict=True):
                correction.apply(series, context, seed)
        which = slice(None) if several else 0
        return Forecast(sampled[:, :paths][which], futures[which], contexts, correction is not None)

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
        contexts = without_jumps([checked(history, self.context) for history in histories])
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
        context = checked(histories[0], self.context)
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

    def _correction(self) -> Correction | None:
        if self.correction is None and not self._said_uncalibrated:
            self._said_uncalibrated = True
            log.warning(
                "This model has no calibration, so its bands may be too narrow. "
                "Fit one on your own history with `candlewick calibrate`."
            )
        return self.correction


def _check_counts(series: int, horizon: int, paths: int, seed: int) -> None:
    for name, value, least in (("horizon", horizon, 1), ("number of paths", paths, 1), ("seed", seed, 0)):
        if not isinstance(value, Integral) or value < least:
            raise CandlewickError(f"The {name} must be a whole number from {least} up, not {value}.")
    if series * int(paths) * int(horizon) > MOST_SAMPLED_BARS:
        raise CandlewickError(
            f"{series:,} series with {paths:,} paths of {horizon:,} bars are more than the "
            f"{MOST_SAMPLED_BARS:,} bars that one forecast holds. Ask for fewer at a time."
        )
