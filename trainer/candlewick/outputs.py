"""Writes tables and charts, whole or not at all."""

import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import pandas as pd
import pyarrow
import pyarrow.parquet
lazy from matplotlib.figure import Figure

from candlewick_data.errors import CandlewickError
from candlewick_data.overwriting import would_read
from candlewick_data.storage import writing

TABLES = (".json", ".csv", ".parquet")
CHARTS = (".png", ".svg", ".pdf")
FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


def check_outputs(
    outputs: Iterable[tuple[Path | None, Collection[str]]], sources: Iterable[str | Path | None]
) -> None:
    """Checks each file that is wanted against its formats, the sources and the other outputs."""
    files = [check_output(file, suffixes) for file, suffixes in outputs if file]
    check_apart(files, filter(None, sources))
    taken = set[Path]()
    for file in files:
        if file.resolve() in taken:
            raise CandlewickError(f"{file} is given for two outputs. Choose another name.")
        taken.add(file.resolve())


def check_apart(files: Sequence[Path], sources: Iterable[str | Path], output: Path | None = None) -> None:
    """Refuses files that would replace a source, or be read as one. `output` is their folder."""
    for source in sources:
        if file := would_read(source, files):
            clash = "is also a source" if file.exists() and not output else "would be mixed with the data"
            raise CandlewickError(f"{output or file} {clash} in {source}. Choose a place outside it.")


def check_output(file: str | Path, suffixes: Collection[str]) -> Path:
    """Returns the path of a file that can be written in one of these formats, or refuses it."""
    file = Path(file).expanduser()
    if file.suffix.lower() not in suffixes:
        raise CandlewickError(f"Cannot tell the format of {file}. End its name with {' or '.join(suffixes)}.")
    if file.is_dir():
        raise CandlewickError(f"{file} is a folder. Give the name of a file.")
    check_writable(file)
    return file


def check_writable(path: Path) -> None:
    """Refuses a path that cannot be created."""
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise CandlewickError(f"Cannot write {path}: {folder} is not a writable folder. Choose another.")


def save_table(table: pd.DataFrame, file: str | Path) -> Path:
    """Writes a table as CSV, Parquet or JSON."""
    file = check_output(file, TABLES)
    file.parent.mkdir(parents=True, exist_ok=True)
    with writing(file) as draft:
        if file.suffix.lower() == ".parquet":
            table.to_parquet(draft, index=False)
        elif file.suffix.lower() == ".json":
            # pandas would round to a number of decimals, which loses the digits of a small price.
            rows = table.astype(object).where(table.notna(), None).to_dict("records")
            draft.write(json.dumps(rows, default=pd.Timestamp.isoformat).encode())
        else:
            texts = {name: column.map(_as_text) for name, column in table.items() if column.dtype.kind == "O"}
            guarded = pd.DataFrame(dict(table.items()) | texts).rename(columns=_as_text)
            guarded.to_csv(draft, index=False)
    return file


def save_parts(parts: Iterator[pyarrow.Table], file: Path) -> Path:
    """Writes Parquet a part at a time, for a table that may not fit in memory."""
    first = next(parts)
    file.parent.mkdir(parents=True, exist_ok=True)
    with (
        writing(file) as draft,
        pyarrow.parquet.ParquetWriter(draft, first.schema, use_dictionary=["symbol", "window"]) as writer,
    ):
        for part in chain([first], parts):
            writer.write_table(part)
    return file


def _as_text(cell: object) -> object:
    """A spreadsheet runs a cell that starts like a formula, unless a quote marks it as text."""
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell


def save_chart(figure: Figure, file: str | Path) -> Path:
    """Writes a chart as PNG, SVG or PDF."""
    file = check_output(file, CHARTS)
    file.parent.mkdir(parents=True, exist_ok=True)
    with writing(file) as draft:
        figure.savefig(draft, format=file.suffix[1:].lower())
    return file
