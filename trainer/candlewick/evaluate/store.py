"""Forecasts saved as Parquet, under names that hash the model, its settings, the code and the windows."""

import json
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet

import candlewick_data
from candlewick.evaluate.model import Model
from candlewick.outputs import check_apart, check_writable
from candlewick.windows.prediction import Prediction
from candlewick.windows.windows import Inputs
from candlewick_data.errors import CandlewickError
from candlewick_data.progress import quietly
from candlewick_data.storage import hash_file, hash_of, writing

# Any of this code may decide a forecast, so an upgrade must not reuse the saved ones.
PACKAGES = [Path(__file__).parents[1], Path(candlewick_data.__file__).parent]
MARK = ".candlewick-results"
# One of each kind of file that `evaluate` and `backtest` write.
RESULT_FILES = (
    *("report.html", "evaluation.json", "backtest.json", "contexts.parquet", "steps.parquet"),
    *("signals/model.parquet", "trades/model.csv"),
)


class Store:
    """The saved forecasts of one model."""

    def __init__(self, out: Path, model: Model) -> None:
        self.model = model
        code = [hash_file(file) for package in PACKAGES for file in sorted(package.rglob("*.py"))]
        self.folder = out / "forecasts" / hash_of(model.fingerprint or model.name, code)[:16]
        self.folder.mkdir(parents=True, exist_ok=True)
        with writing(self.folder / "model.txt") as file:
            file.write(model.name.encode(errors="replace"))

    def forecast(self, key: str, inputs: Callable[[], Inputs]) -> Prediction:
        """Returns the saved forecast of the windows that `key` hashes, or else makes and saves one."""
        if self.model.fingerprint:
            with suppress(OSError, pyarrow.ArrowException):  # missing or damaged
                return self.saved(key)
        given = inputs()
        with quietly():
            prediction = self.model.predict(given)
        if not all(np.isfinite(part).all() for part in prediction.parts.values()):
            raise CandlewickError(
                f"{self.model.name} forecast a price that is missing or infinite. Every model must forecast "
                "every window, so fix it or leave it out."
            )
        _save(prediction, given, self.folder / f"{key}.parquet")
        return prediction

    def keep_only(self, keys: Collection[str]) -> None:
        """Deletes the saved forecasts of any other windows."""
        for file in self.folder.glob("*.parquet"):
            if file.stem not in keys:
                file.unlink(missing_ok=True)

    def saved(self, key: str) -> Prediction:
        """Returns a forecast that has been saved."""
        return _load(self.folder / f"{key}.parquet")


def check_folder(out: Path, sources: Sequence[str | Path], create: bool = True) -> None:
    """Refuses a folder where results would be read as candles, or would replace someone else's files."""
    check_writable(out / "forecasts")
    check_not_a_run(out)
    check_apart([out / name for name in RESULT_FILES], sources, out)
    if not (out / MARK).exists() and not any(out.glob("forecasts/*/model.txt")):
        for name in RESULT_FILES:
            if (taken := out / Path(name).parts[0]).exists():
                raise CandlewickError(
                    f"{taken} is not from candlewick, and could be lost. Choose another --out."
                )
    if create:
        out.mkdir(parents=True, exist_ok=True)
        (out / MARK).touch()


def check_not_a_run(out: Path) -> None:
    """Refuses the folder of a training run or an update, which has a report.html of its own."""
    if any((folder / "run.json").exists() for folder in (out, out / "trial")):
        raise CandlewickError(
            f"{out} is a training run, whose report.html would be lost. Choose another --out, such as "
            f"{out / 'results'}."
        )


def file_name(name: str) -> str:
    """Returns a model's name, made safe for a path and still distinct."""
    safe = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[-40:]
    return safe if safe == name else f"{safe}-{hash_of(name)[:6]}"


def _save(prediction: Prediction, inputs: Inputs, path: Path) -> None:
    columns = {
        name: pyarrow.FixedSizeListArray.from_arrays(part.ravel(), part[0].size)
        for name, part in prediction.parts.items()
    }
    shapes = {name: part.shape for name, part in prediction.parts.items()}
    table = pyarrow.table({"window": list(inputs.ids)} | columns, metadata={"shapes": json.dumps(shapes)})
    with writing(path) as file:  # samples are noise, which does not compress
        pyarrow.parquet.write_table(
            table, file, compression="none", use_dictionary=False, write_page_checksum=True
        )


def _load(path: Path) -> Prediction:
    table = pyarrow.parquet.ParquetFile(path, page_checksum_verification=True).read()
    shapes = json.loads(table.schema.metadata[b"shapes"])
    return Prediction(
        **{name: table[name].combine_chunks().values.to_numpy().reshape(shapes[name]) for name in shapes}
    )
