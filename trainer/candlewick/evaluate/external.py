"""Any other model: a Python function, or a table of its forecasts for the exported windows."""

import inspect
import pkgutil
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from candlewick.evaluate.config import StudyConfig
from candlewick.evaluate.model import Model
from candlewick.windows.history import History
from candlewick.windows.prediction import Prediction
from candlewick.windows.quantiles import DECILES
from candlewick.windows.windows import Inputs
from candlewick_data.bars import COLUMNS, Floats
from candlewick_data.errors import CandlewickError
from candlewick_data.storage import hash_file, hash_of

DECILE_COLUMNS = [f"q{level:g}" for level in DECILES]


class Function(Model):
    """Calls `function(candles, timestamps)` for one window at a time, oldest first."""

    def __init__(self, name: str, function: Callable[..., Any], config: StudyConfig) -> None:
        self.name = name
        self.function = function
        self.fitted_until = str(getattr(function, "last_training_date", None) or "") or None
        # Only its author knows when its weights change, and says so with a version.
        if (version := getattr(function, "version", None)) is not None:
            file = getattr(inspect.getmodule(function), "__file__", None)
            place = name, getattr(function, "__qualname__", "")
            self.fingerprint = hash_of(place, str(version), file and hash_file(Path(file)), config.seed)

    def predict(self, inputs: Inputs) -> Prediction:
        answers = list(map(self._answer, inputs.contexts, map(pd.DatetimeIndex, inputs.futures), strict=True))
        tabular = isinstance(answers[0], pd.DataFrame)
        try:
            shaped = [answer[DECILE_COLUMNS].T if tabular else np.atleast_2d(answer) for answer in answers]
            closes = np.array(shaped, np.float64)
            if closes.shape[2:] != (inputs.horizon,) or not closes.size:
                raise ValueError(f"its shape is {np.shape(answers[0])}")
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise CandlewickError(
                f"Cannot use the forecast of {self.name} ({error}). Always return closes as an array "
                f"[paths, {inputs.horizon}], or as a DataFrame with columns q0.1 to q0.9."
            ) from error
        if tabular:
            return _of_prices(self.name, Prediction.of_deciles(closes.swapaxes(1, 2), inputs))
        return _of_prices(self.name, Prediction.of_paths(closes, inputs))

    def _answer(self, context: History, future: pd.DatetimeIndex) -> Any:
        try:
            return self.function(context.to_frame(), future)
        except Exception as error:
            raise CandlewickError(
                f"{self.name} failed on {context.symbol} at {pd.Timestamp(context.timestamps[-1])} "
                f"({_cause(error)}). It is called with candles, whose columns are symbol, timestamp, "
                f"{', '.join(COLUMNS)}, and the timestamps to forecast."
            ) from error


class Table(Model):
    """Looks forecasts up in rows of window, step, and either path and close, or q0.1 to q0.9."""

    def __init__(self, name: str, file: Path) -> None:
        self.name = name
        table = read_table(file)
        self.has_deciles = set(DECILE_COLUMNS) <= set(table)
        values = DECILE_COLUMNS if self.has_deciles else ["close"]
        keys = ["window", "step", *(["path"] if "path" in table and not self.has_deciles else [])]
        if not {*keys, *values} <= set(table) or table.duplicated(keys).any():
            raise CandlewickError(
                f"{file} needs the columns window, step, and either path and close, or q0.1 to q0.9, "
                "with no row given twice."
            )
        closes = table.set_index(keys)[values].apply(pd.to_numeric, errors="coerce")
        self.closes = pd.DataFrame(closes.unstack("path")) if "path" in keys else closes

    def predict(self, inputs: Inputs) -> Prediction:
        closes = self.look_up(inputs.ids, inputs.horizon)
        if self.has_deciles:
            return _of_prices(self.name, Prediction.of_deciles(closes, inputs))
        return _of_prices(self.name, Prediction.of_paths(closes.swapaxes(1, 2), inputs))

    def look_up(self, ids: Sequence[str], horizon: int) -> Floats:
        """Returns the closes [windows, horizon, paths or deciles], and refuses a table with gaps."""
        rows = self.closes.reindex(pd.MultiIndex.from_product([list(ids), range(1, horizon + 1)]))
        if len(missing := rows.index[rows.isna().any(axis=1)]):
            raise CandlewickError(
                f"{self.name} has no full forecast for step {missing[0][1]} of window {missing[0][0]}. "
                "It must cover what export_windows=true writes for this data and these settings."
            )
        return rows.to_numpy(np.float64).reshape(len(ids), horizon, -1)


def import_function(spec: str) -> Callable[..., Any]:
    """Imports `module:function` from an installed package or the working directory."""
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)  # as `python -m` does, and a console script does not
    try:
        function: Callable[..., Any] = pkgutil.resolve_name(spec)
    except Exception as error:  # importing runs the module
        raise CandlewickError(
            f"Cannot import {spec} ({type(error).__name__}: {error}). Check its name, folder and code."
        ) from error
    if not callable(function):
        raise CandlewickError(f"{spec} cannot be called. Name a function.")
    return function


def read_table(file: Path) -> pd.DataFrame:
    """Reads a CSV or Parquet table of forecasts or signals."""
    try:
        if file.suffix.lower() == ".parquet":
            return pd.read_parquet(file)
        missing = {"signal": ["", "NA", "NaN", "nan", "NULL", "null"]}  # elsewhere, NA may be a ticker
        return pd.read_csv(
            file, dtype={"window": str, "symbol": str}, keep_default_na=False, na_values=missing
        )
    except (OSError, ValueError) as error:
        raise CandlewickError(f"Cannot read the table {file} ({error}). Give CSV or Parquet.") from error


def _of_prices(name: str, prediction: Prediction) -> Prediction:
    """Returns or z-scores, taken for prices, would pass for a model that expects every market to crash."""
    if prediction.mean is not None and np.median(prediction.mean[:, 0]) < -0.5:
        raise CandlewickError(
            f"{name} forecasts that most prices halve in one bar. Give closes in the units of the candles, "
            "not returns or scaled values."
        )
    return prediction


def _cause(error: Exception) -> str:
    """With the line of the function that raised it. The first frame is our call."""
    frames = traceback.extract_tb(error.__traceback__)[1:2]
    place = "".join(f", at line {frame.lineno} of {frame.filename}" for frame in frames)
    return f"{type(error).__name__}: {error}{place}"
