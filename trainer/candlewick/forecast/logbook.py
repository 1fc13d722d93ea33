"""A log of forecasts: a folder with a Parquet file for each call, and a row in that for each series.

A file has a name of its own and appears whole, so writers need no lock, and a kill damages nothing.
"""

import uuid
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.parquet
from numpy.typing import NDArray

from candlewick.forecast.contexts import Judged
from candlewick.outputs import check_apart, check_writable
from candlewick.windows.history import CLOSE, OPEN
from candlewick.windows.prediction import Prediction
from candlewick.windows.windows import Inputs
from candlewick_data.bars import Floats
from candlewick_data.errors import CandlewickError, some_of
from candlewick_data.storage import writing
from candlewick_data.times.frequency import name_of

FILES = "forecast-*.parquet"
FORMAT = {b"candlewick.log": b"1"}
LABELS = pyarrow.schema(
    {
        "logged_at": pyarrow.timestamp("us", "UTC"),
        "model": pyarrow.string(),
        "weights": pyarrow.string(),
        "symbol": pyarrow.string(),
        "frequency": pyarrow.string(),
        "origin": pyarrow.timestamp("ns"),
        "zone": pyarrow.string(),
        "instant": pyarrow.timestamp("ns"),  # of the origin, as `History.clock` gives it
        "last_open": pyarrow.float64(),  # tells a close that was revised from prices that were rescaled
        "last_close": pyarrow.float64(),
        "horizon": pyarrow.int32(),
        "path_count": pyarrow.int32(),
    }
)
PARTS = ("paths", "candles", "highs", "lows", "volumes")  # of a `Prediction`


def check_log(folder: str | Path, sources: Sequence[str]) -> Path:
    """Returns the folder of a log, unless it cannot be written or would be read as candles."""
    folder = Path(folder).expanduser()
    file = folder / FILES.replace("*", "new")
    check_writable(file)
    check_apart([file], sources, folder)
    return folder


def append_to_log(
    folder: Path,
    series: Sequence[Judged],
    futures: NDArray[np.datetime64],
    paths: Floats,
    model: str,
    weights: str,
) -> None:
    """Adds paths [series, paths, horizon, 6], in the form that is scored."""
    now = datetime.now(UTC)
    labels = [
        {
            "logged_at": now,
            "model": _text(model),
            "weights": weights,
            "symbol": _text(each.given.symbol),
            "frequency": name_of(each.step),
            "origin": each.given.timestamps.view(np.int64).item(-1),
            "zone": each.given.zone,
            "instant": each.given.clock(each.step).item(-1),
            "last_open": each.given.bars[-1, OPEN],
            "last_close": each.sound.bars[-1, CLOSE],
            "horizon": paths.shape[2],
            "path_count": paths.shape[1],
        }
        for each in series
    ]
    with np.errstate(divide="ignore", invalid="ignore"):  # a spread may close at 0
        prediction = Prediction.of_candles(paths, Inputs([], [each.sound for each in series], futures))
    table = pyarrow.Table.from_pylist(labels, LABELS.with_metadata(FORMAT))
    table = table.append_column("timestamps", _lists(futures.astype("M8[ns]")))
    for name in PARTS:
        table = table.append_column(name, _lists(prediction.parts[name]))
    folder.mkdir(parents=True, exist_ok=True)
    with writing(folder / FILES.replace("*", f"{now:%Y%m%dT%H%M%S%f}-{uuid.uuid4().hex}")) as file:
        pyarrow.parquet.write_table(table, file, use_dictionary=False, write_page_checksum=True)


def read_log(folder: Path) -> tuple[pd.DataFrame, list[str]]:
    """Returns the labels of every forecast, oldest first, with its `file` and `row`, and any warning."""
    tables = []
    damaged = []
    for file in sorted(folder.glob(FILES)):
        try:
            table = _read(file, LABELS.names)
        except OSError, pyarrow.ArrowException:
            damaged.append(file.name)
            continue
        if table.schema.metadata != FORMAT:
            raise CandlewickError(f"{file} is not a log of this release. Move it, or upgrade candlewick.")
        table = table.append_column("file", pyarrow.repeat(file.name, len(table)))
        tables.append(table.append_column("row", pyarrow.array(np.arange(len(table)))))
    if not tables:
        raise CandlewickError(f"{folder} holds no logged forecast. Give the --log of `candlewick forecast`.")
    warnings = [f"These files of the log cannot be read: {some_of(damaged)}."] if damaged else []
    return pyarrow.concat_tables(tables).to_pandas(), warnings


def read_forecasts(file: Path) -> Prediction:
    """Returns all the forecasts in one file of a log."""
    try:
        table = _read(file, PARTS)
    except (OSError, pyarrow.ArrowException) as error:
        raise CandlewickError(f"{file} is damaged. Restore it, or move it out of the log.") from error
    return Prediction(**{name: _array(table[name].combine_chunks()) for name in PARTS})


def _read(file: Path, columns: Sequence[str]) -> pyarrow.Table:
    with pyarrow.parquet.ParquetFile(file, page_checksum_verification=True) as parquet:
        return parquet.read(list(columns), use_threads=False)


def _text(name: str) -> str:
    """A file's name need not be UTF-8."""
    return name.encode(errors="backslashreplace").decode()


def _lists(values: NDArray[np.generic]) -> pyarrow.Array:
    """Of free length, so that files with any horizon and any number of paths read as one table."""
    lists = pyarrow.array(values.ravel())
    for size in values.shape[:0:-1]:
        lists = pyarrow.ListArray.from_arrays(np.arange(0, len(lists) + 1, size), lists)
    return lists


def _array(lists: pyarrow.Array) -> NDArray[np.float32]:
    shape = [len(lists)]
    while pyarrow.types.is_list(lists.type):
        shape.append(len(lists[0]))
        lists = lists.flatten()
    return np.asarray(lists).reshape(shape)
