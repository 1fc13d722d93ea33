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
from typing import Any, NamedTuple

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

WEIGHT = re.compile(
    r"weight|allocation|gewicht|poids|peso|权重|ウェイト|(%|percent) of (portfolio|account|net assets)",
    re.IGNORECASE,
)
SIDE = re.compile(r"side|direction|position|type|long\W*short|l/s|方向", re.IGNORECASE)
SHORT = re.compile(r"short|sell|s|-1|空头?", re.IGNORECASE)
TOTAL = re.compile(r"((grand )?total|sum|summe|gesamt|合计|总计|合計):?", re.IGNORECASE)
UNNAMED_SERIES = ["", "0"]  # the header that pandas writes for one
PERCENT = re.compile(r"[%％]|percent|pct", re.IGNORECASE)
TEXT = (".csv", ".tsv", ".txt")
SEPARATORS = "\t;|, "
MOST_LEVERAGE = 20  # bare numbers that sum to more are likelier to be percentages, money or shares
LAYOUT = "Give it two columns, headed symbol and weight."


class _Table(NamedTuple):
    """A header, the rows below it, and the two columns that matter."""

    header: list[str]
    rows: Rows
    symbol: int = 0
    weight: int = 1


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
    if "" in known and "" not in weights:
        raise CandlewickError("The series has no symbol for the weights to name. Forecast {symbol: candles}.")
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
        table = _find_table([_without_blanks(rows) for rows in _readings(file, config)])
        return _holdings(table, config.decimal if file.suffix.lower() in TEXT else None)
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
    elif ending in TEXT:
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


def _without_blanks(rows: Rows) -> Rows:
    """Drops empty rows, lines of prose, and empty columns on the left."""
    rows = [row for row in rows if any(row) and len(row) > 1]
    margin = min((row.index(next(filter(None, row))) for row in rows), default=0)
    return [row[margin:] for row in rows]


def _find_table(readings: list[Rows]) -> _Table:
    for rows in readings:
        for at, header in enumerate(rows[:-1]):
            weights = [column for column, name in enumerate(header) if WEIGHT.search(name)]
            is_labelled = len(header) == 2 or not header[0]  # by its first column, as pandas writes it
            symbol = named_roles(tuple(header)).get("symbol", 0 if is_labelled else None)
            is_title = any(map(WEIGHT.fullmatch, rows[at + 1]))
            if symbol is not None and weights and symbol not in weights and not is_title:
                if len(weights) > 1:
                    raise CandlewickError(f"it has several columns of weights. {LAYOUT}")
                return _Table(header, rows[at + 1 :], symbol, weights[0])
    # Without any header, the first row is a holding too.
    for rows in readings:
        if rows and len(rows[0]) == 2 and re.search(r"\d", rows[0][1]):
            return _Table(["symbol", "weight"], rows[1:] if rows[0] == UNNAMED_SERIES else rows)
    raise CandlewickError(f"no symbols with weights were found. {LAYOUT}")


def _holdings(table: _Table, decimal: str | None) -> list[tuple[str, float]]:
    width = len(table.header)
    rows = [row + [""] * (width - len(row)) for row in table.rows]
    if len(rows) > 1 and any(map(TOTAL.fullmatch, (rows[-1][0], rows[-1][table.symbol]))):
        rows.pop()
    for row in rows:
        if any(row[width:]):  # as when a decimal comma is also the separator
            raise CandlewickError(f"the row of {row[0]} has more than {width} cells. {LAYOUT}")
        if not row[table.symbol]:
            raise CandlewickError(f"the weight {row[table.weight]} has no symbol. Give it one.")

    symbols = [row[table.symbol] for row in rows]
    try:
        shares = _shares([row[table.weight] for row in rows], table.header[table.weight], decimal)
    except BadCellError as error:
        raise CandlewickError(f"for {symbols[error.row]}, {error}.") from error
    sides = [column for column, name in enumerate(table.header) if SIDE.fullmatch(name)]
    if unsigned := [
        symbol
        for symbol, share, row in zip(symbols, shares, rows, strict=True)
        if share > 0 and any(SHORT.fullmatch(row[side]) for side in sides)
    ]:
        raise CandlewickError(
            f"it marks {some_of(unsigned)} as short, with a weight above 0. Give that a minus sign."
        )
    return list(zip(symbols, shares, strict=True))


def _shares(cells: list[str], title: str, decimal: str | None) -> list[float]:
    """Percentages become shares. A bare number that could be either is refused."""
    # Accountants write a negative number in brackets.
    bare = [re.sub(r"^\((.+)\)\s*$", r"-\1", PERCENT.sub("", cell)) for cell in cells]
    numbers = (
        NumberParser(decimal)({"weight": pa.chunked_array([bare], pa.string())})["weight"].to_numpy().tolist()
    )
    signed = {
        bool(PERCENT.search(cell)) for cell, number in zip(cells, numbers, strict=True) if abs(number) > 0
    }
    if len(signed) > 1:
        raise CandlewickError("only some weights have a percent sign. Give one to all or to none.")
    gross = sum(abs(number) for number in numbers if math.isfinite(number))
    is_percent = True in signed or bool(PERCENT.search(title))
    if False in signed and is_percent != (gross > MOST_LEVERAGE):
        raise CandlewickError(
            f"the sizes under '{title}' sum to {gross:g}, so it is unclear whether they are "
            "percentages. Write each as a share of the capital with a percent sign, like 25%."
        )
    return [number / 100 if is_percent else number for number in numbers]
