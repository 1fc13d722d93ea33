"""The weights of a portfolio, from a mapping or from a file as people save it."""

import csv
import io
import math
import re
import zipfile
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from decimal import Decimal
from numbers import Real
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
lazy import openpyxl

from candlewick_data.errors import CandlewickError, some_of
from candlewick_data.read.cells.numbers import NumberParser
from candlewick_data.read.columns.names import named_roles
from candlewick_data.read.config import ReadConfig, ReadSettings, spelling
from candlewick_data.read.formats.text import text_blocks
from candlewick_data.read.raw import BadCellError

Weights = Mapping[Any, float] | pd.Series | str | Path
Rows = list[list[str]]

WEIGHT = re.compile(r"weight|allocation|gewicht|poids|peso|权重|ウェイト", re.IGNORECASE)
PERCENT = re.compile(r"[%％]|percent|pct", re.IGNORECASE)
SEPARATORS = "\t;|, "
MOST_LEVERAGE = 20  # bare numbers that sum to more are likelier to be percentages, money or shares
LAYOUT = "Give it two columns, headed symbol and weight."


def weights_of(given: Weights, read: ReadSettings | None = None) -> dict[str, float]:
    """Returns the weight of each symbol. Of `read`, the settings on how cells are written apply to a file."""
    if isinstance(given, str | Path):
        pairs = _read(Path(given).expanduser(), ReadConfig.of(spelling(read or {})))
    elif isinstance(given, Mapping | pd.Series):
        pairs = [(str(symbol), weight) for symbol, weight in given.items()]
    else:
        raise CandlewickError(
            f"Cannot read weights from this {type(given).__name__}. Give a mapping from symbols to weights, "
            "a Series, or the path of a file."
        )
    if twice := [symbol for symbol, count in Counter(symbol for symbol, _ in pairs).items() if count > 1]:
        raise CandlewickError(
            f"The weights name {some_of(twice)} more than once. Give each symbol one weight."
        )
    if bad := [
        symbol for symbol, weight in pairs if not (isinstance(weight, Real) and math.isfinite(weight))
    ]:
        raise CandlewickError(f"The weight of {some_of(bad)} is missing or not a number. Give one like 0.25.")
    if not any(weight for _, weight in pairs):
        raise CandlewickError("The portfolio holds nothing. Give at least one symbol a weight other than 0.")
    return {symbol: float(weight) for symbol, weight in pairs}


def check_symbols(weights: Collection[str], symbols: Collection[str]) -> None:
    """Refuses weights that are not for exactly these series."""
    faults = []
    known = set(symbols)
    if unknown := [symbol for symbol in weights if symbol not in known]:
        faults.append(
            f"The weights name {some_of(unknown)}, but no such series is among {some_of(list(symbols))}."
        )
    if missing := [symbol for symbol in symbols if symbol not in weights]:
        faults.append(
            f"The weights lack {some_of(missing)}. Give 0 to a series that is not held, or leave it out of "
            "the forecast."
        )
    if faults:
        raise CandlewickError(" ".join(faults))


def _read(file: Path, config: ReadConfig) -> list[tuple[str, float]]:
    try:
        title, rows = _symbols_and_weights(list(_readings(file, config)))
        symbols, cells = zip(*rows, strict=True)
        if not all(symbols):
            raise CandlewickError(f"the weight {cells[symbols.index('')]} has no symbol. Give it one.")
        try:
            return list(zip(symbols, _shares(cells, title, config), strict=True))
        except BadCellError as error:
            raise CandlewickError(f"for {symbols[error.row]}, {error}.") from error
    except (CandlewickError, OSError, ValueError, KeyError, csv.Error, zipfile.BadZipFile) as error:
        raise CandlewickError(f"Cannot read the weights in {file}: {error}") from error


def _readings(file: Path, config: ReadConfig) -> Iterator[Rows]:
    """The ways to see the file as a table: each sheet of a workbook, or text at each separator."""
    ending = file.suffix.lower()
    if ending == ".xlsx":
        for sheet in openpyxl.load_workbook(file, data_only=True).worksheets:
            yield [[_shown(cell.value, cell.number_format) for cell in row] for row in sheet.rows]
    elif ending == ".parquet":
        table = pd.read_parquet(file)
        table = table.reset_index(drop=isinstance(table.index, pd.RangeIndex))
        yield [list(map(_shown, row)) for row in [list(table), *table.to_numpy(object).tolist()]]
    elif ending in (".csv", ".tsv", ".txt"):
        with file.open("rb") as stream:
            text = b"".join(text_blocks(stream, config.encoding)).decode()
        for separator in SEPARATORS:
            rows = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
            yield [list(map(_shown, row)) for row in rows]
    else:
        raise CandlewickError("its format is unknown. Save it as .csv, .xlsx or .parquet.")


def _shown(value: Any, number_format: str = "") -> str:
    """A cell as a spreadsheet shows it."""
    if isinstance(value, int | float) and "%" in number_format:
        return f"{Decimal(str(value)):%}"
    return "" if pd.isna(value) else str(value).strip()


def _symbols_and_weights(readings: list[Rows]) -> tuple[str, Rows]:
    """The heading of the weights, and rows of a symbol and a weight."""
    tables = [[row for row in rows if any(row)] for rows in readings]
    for rows in tables:
        for at, header in enumerate(rows):
            weights = [column for column, name in enumerate(header) if WEIGHT.search(name)]
            symbol = named_roles(tuple(header)).get("symbol", 0 if len(header) == 2 else None)
            if symbol is not None and weights and symbol not in weights and rows[at + 1 :]:
                if len(weights) > 1:
                    raise CandlewickError(f"it has several columns of weights. {LAYOUT}")
                return header[weights[0]], _columns(rows[at + 1 :], len(header), symbol, weights[0])
    # Without any header, the first row is a holding too.
    for rows in tables:
        if rows and len(rows[0]) == 2 and re.search(r"\d", rows[0][1]):
            return "", _columns(rows, 2, 0, 1)
    raise CandlewickError(f"no symbols with weights were found. {LAYOUT}")


def _columns(rows: Rows, width: int, *columns: int) -> Rows:
    for row in rows:
        if any(row[width:]):  # as when a decimal comma is also the separator
            raise CandlewickError(f"the row of {row[0]} has more than {width} cells. {LAYOUT}")
    return [[row[column] if column < len(row) else "" for column in columns] for row in rows]


def _shares(cells: tuple[str, ...], title: str, config: ReadConfig) -> list[float]:
    """Percentages become shares. A bare number that could be either is refused."""
    bare = pa.chunked_array([[PERCENT.sub("", cell) for cell in cells]], pa.string())
    numbers = NumberParser(config.decimal)({"weight": bare})["weight"].to_numpy().tolist()
    signed = {
        bool(PERCENT.search(cell)) for cell, number in zip(cells, numbers, strict=True) if abs(number) > 0
    }
    if len(signed) > 1:
        raise CandlewickError("only some weights have a percent sign. Give one to all or to none.")
    gross = sum(abs(number) for number in numbers if math.isfinite(number))
    is_percent = True in signed or bool(PERCENT.search(title))
    if False in signed and is_percent != (gross > MOST_LEVERAGE):
        raise CandlewickError(
            f"the sizes under '{title or 'weight'}' sum to {gross:g}, so it is unclear whether they are "
            "percentages. Write each as a share of the capital with a percent sign, like 25%."
        )
    return [number / 100 if is_percent else number for number in numbers]
