"""The three classes that scripts for the official Kronos code import, as a layer over `Forecaster`."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, NoReturn, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from candlewick.forecast.decoding.sampling import Sampling
from candlewick.forecast.forecaster import Forecaster
from candlewick.model.bundle import MANIFEST, Bundle
from candlewick.model.config import MOVES
from candlewick.model.hub import locate
from candlewick.model.inputs.levels import CLIP
from candlewick.model.official import WEIGHTS, load_model, read_notes
from candlewick.model.predictor import Predictor
from candlewick.model.tokenizer import Tokenizer
from candlewick.windows.history import FEWEST_BARS, PRICES, History
from candlewick_data.bars import COLUMNS, Floats
from candlewick_data.errors import CandlewickError
from candlewick_data.progress import showing_progress

__all__ = ["Kronos", "KronosPredictor", "KronosTokenizer"]


class ArgumentError(CandlewickError, ValueError):
    """A `ValueError` too, since that is what scripts for the official code catch."""


class _Pretrained(torch.nn.Module):
    """Weights and their folder. It is a module so that `to`, `eval` and `parameters` work."""

    kind: ClassVar[Any]

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder
        self.network = load_model(self.kind, folder)
        self.eval()

    @classmethod
    def from_pretrained(
        cls,
        pretrained_model_name_or_path: str | Path,
        *,
        revision: str | None = None,
        cache_dir: str | Path | None = None,
        token: str | bool | None = None,
        force_download: bool = False,
        local_files_only: bool = False,
    ) -> Self:
        """Loads a Hub id, an official folder, or this half of a bundle or of a finished run."""
        folder = locate(
            pretrained_model_name_or_path,
            revision=revision,
            cache_dir=cache_dir,
            token=token,
            force_download=force_download,
            local_files_only=local_files_only,
        )
        if (folder / "model" / MANIFEST).exists():
            folder = folder / "model"
        half = folder / cls.kind.__name__.lower()
        return cls(half if half.is_dir() else folder)

    def forward(self, *_: Any, **__: Any) -> NoReturn:
        raise CandlewickError(
            f"candlewick's {type(self).__name__} serves KronosPredictor, and cannot be called. "
            "Train with `candlewick finetune`, and get tokens and hidden states from Forecaster."
        )


class KronosTokenizer(_Pretrained):
    """A tokenizer for `KronosPredictor`. Make one with `KronosTokenizer.from_pretrained`."""

    kind = Tokenizer


class Kronos(_Pretrained):
    """A predictor of tokens for `KronosPredictor`. Make one with `Kronos.from_pretrained`."""

    kind = Predictor


class KronosPredictor:
    """Forecasts as the official class does: the mean of paths that are neither calibrated nor repaired."""

    def __init__(
        self,
        model: Kronos,
        tokenizer: KronosTokenizer,
        device: str | torch.device | None = None,
        max_context: int = 512,
        clip: float = CLIP,
    ) -> None:
        """A model that candlewick trained reads no more than its own context, whatever `max_context` is."""
        if not (isinstance(model, Kronos) and isinstance(tokenizer, KronosTokenizer)):
            raise ArgumentError("Give a Kronos and then a KronosTokenizer, both from candlewick.official.")
        if clip != CLIP:
            raise ArgumentError(f"clip must be {CLIP:g}, the limit that models are trained with, not {clip}.")
        _check_count("max_context", max_context, least=2)
        trained_context = read_notes(model.folder / WEIGHTS).get("context", max_context)
        bundle = replace(
            Bundle.load(model.folder, tokenizer.folder),  # which refuses a pair that does not belong together
            predictor=model.network,
            tokenizer=tokenizer.network,
            context=min(max_context, trained_context),
        )
        self.forecaster = Forecaster(bundle, device)
        self.model = model
        self.tokenizer = tokenizer
        self.device = str(self.forecaster.device)
        self.max_context = bundle.context
        self.clip = clip

    def predict(
        self,
        df: pd.DataFrame,
        x_timestamp: Any,
        y_timestamp: Any,
        pred_len: int,
        T: float = 1.0,  # noqa: N803
        top_k: int | None = 0,
        top_p: float | None = 0.9,
        sample_count: int = 1,
        verbose: bool = True,
    ) -> pd.DataFrame:
        """Returns the mean of `sample_count` paths of `pred_len` bars, indexed by `y_timestamp`.

        `df` has open, high, low and close, and may have volume and amount. `x_timestamp` gives its times.
        """
        return self.predict_batch(
            [df], [x_timestamp], [y_timestamp], pred_len, T, top_k, top_p, sample_count, verbose
        )[0]

    def predict_batch(
        self,
        df_list: Sequence[pd.DataFrame],
        x_timestamp_list: Sequence[Any],
        y_timestamp_list: Sequence[Any],
        pred_len: int,
        T: float = 1.0,  # noqa: N803
        top_k: int | None = 0,
        top_p: float | None = 0.9,
        sample_count: int = 1,
        verbose: bool = True,
    ) -> list[pd.DataFrame]:
        """Returns what `predict` would for each series, from independent draws. Lengths may differ."""
        lists = (df_list, x_timestamp_list, y_timestamp_list)
        if not all(isinstance(each, list | tuple) and len(each) == len(df_list) > 0 for each in lists):
            raise ArgumentError(
                "Give three lists, with a table and its two sets of timestamps at each place."
            )
        _check_count("pred_len", pred_len)
        _check_count("sample_count", sample_count)
        sampling = self._sampling(T, top_k, top_p)

        histories = []
        futures = []
        for place, (table, past, future) in enumerate(zip(*lists, strict=True)):
            try:
                bars = _bars(table)
                histories.append(_Entry(_wall_times("x_timestamp", past, len(bars)), bars, str(place)))
                futures.append(_wall_times("y_timestamp", future, pred_len))
                if self.forecaster.inputs == MOVES:
                    _check_for_moves(past, future)
            except ValueError as error:
                raise ArgumentError(f"Series {place}: {error}" if len(df_list) > 1 else str(error)) from error

        seed = int(torch.randint(2**62, ()))  # so that torch.manual_seed repeats a forecast
        with showing_progress() if verbose else nullcontext():
            paths = self.forecaster.sample(
                histories, np.stack(futures), sample_count, seed, sampling, raw=True
            )
        means = paths.mean(axis=1).astype(np.float32)
        return [
            pd.DataFrame(mean, index, list(COLUMNS))
            for mean, index in zip(means, y_timestamp_list, strict=True)
        ]

    def _sampling(self, temperature: float, top_k: int | None, top_p: float | None) -> Sampling:
        # The official code drops top_p beside a top_k. With moves, its usual 0.9 would bias the paths.
        if top_k or top_p is None or self.forecaster.inputs == MOVES:
            top_p = 1.0
        try:
            return Sampling(temperature, top_k or 0, top_p)
        except CandlewickError as error:
            raise ArgumentError(str(error)) from error


class _Entry(History):
    """A series whose symbol is its place in a batch. Scripts repeat a table to get several paths of it."""

    def random(self, seed: int, stream: int = 0) -> np.random.Generator:
        return np.random.default_rng([seed, stream, int(self.symbol)])


def _bars(table: pd.DataFrame) -> Floats:
    """Without a volume both columns of trading are 0, and a missing amount is volume times the mean price."""
    prices = list(COLUMNS[PRICES])
    if not (isinstance(table, pd.DataFrame) and len(table) and set(prices) <= set(table.columns)):
        raise ValueError(f"The candles must be a DataFrame with rows, and the columns {', '.join(prices)}.")
    if "volume" not in table:
        table = table.assign(volume=0.0, amount=0.0)
    if "amount" not in table:
        table = table.assign(amount=table["volume"] * table[prices].mean(axis=1))
    bars = table[list(COLUMNS)].to_numpy(np.float64, na_value=np.nan)
    if not np.isfinite(bars).all():
        row, column = np.argwhere(~np.isfinite(bars))[0].tolist()
        raise ValueError(
            f"The {COLUMNS[column]} in row {table.index[row]} is NaN or infinite. Remove or fill such rows, "
            "or use Forecaster, which does."
        )
    return bars


def _wall_times(name: str, given: Any, count: int) -> NDArray[np.datetime64]:
    index = pd.Index(given)
    if not isinstance(index, pd.DatetimeIndex) or index.hasnans:
        raise ValueError(f"{name} must hold a datetime for every bar, as pd.to_datetime gives them.")
    if len(index) != count:
        raise ValueError(f"{name} has {len(index):,} timestamps for {count:,} bars. Give one for each.")
    return index.tz_localize(None).to_numpy("M8[ns]")


def _check_for_moves(past: Any, future: Any) -> None:
    """Moves are measured against earlier bars and the time between them."""
    times = pd.to_datetime(pd.Index(past).append(pd.Index(future)), utc=True)
    if len(past) < FEWEST_BARS or not (times.is_monotonic_increasing and times.is_unique):
        raise ValueError(
            f"A model of moves needs at least {FEWEST_BARS} bars, and timestamps that rise from the first "
            "of x_timestamp to the last of y_timestamp."
        )


def _check_count(name: str, value: object, least: int = 1) -> None:
    if not isinstance(value, int | np.integer) or value < least:
        raise ArgumentError(f"{name} must be a whole number from {least} up, not {value}.")
