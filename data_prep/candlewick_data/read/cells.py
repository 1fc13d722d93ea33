"""Turns the cells of a raw table into bars."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from candlewick_data.bars import COLUMNS, PRICES, Bars, Flags, Integers
from candlewick_data.dates import MISSING
from candlewick_data.errors import CandlewickError
from candlewick_data.read.config import ReadConfig
from candlewick_data.read.covariates import parse_covariates
from candlewick_data.read.numbers import NumberParser
from candlewick_data.read.raw import BadCellError, RawTable
from candlewick_data.read.timestamps import TimestampParser
from candlewick_data.tables import table


class Parsed(NamedTuple):
    bars: Bars  # the rows that have a time. A missing price is NaN.
    symbols: pa.ChunkedArray | None  # if a column gives them
    labels: list[str]  # of categorical covariates


def parse_cells(raw: RawTable, times: TimestampParser, numbers: NumberParser, config: ReadConfig) -> Parsed:
    cells, rows = raw.cells, np.arange(0)
    try:
        try:
            return _parse(cells, times, numbers, config)
        except BadCellError:
            rows = _data_rows(cells)
            return _parse({role: column.take(rows) for role, column in cells.items()}, times, numbers, config)
    except BadCellError as error:
        raise CandlewickError(f"{raw.locate(int(rows[error.row]))}: {error}.") from error


def _data_rows(cells: dict[str, pa.ChunkedArray]) -> Integers:
    """Leaves out totals, notes and repeated headers."""

    def matches(role: str, pattern: str) -> Flags:
        found = pc.match_substring_regex(cells[role].cast(pa.string()), pattern, ignore_case=True)
        return np.asarray(found.fill_null(False).to_numpy())

    priced = np.any([matches(price, r"^\W*\d[^a-z]*$") for price in PRICES], axis=0)
    summary = matches("timestamp", rf"^\W*({'|'.join(table('vendors')['summaries'])})\W*$")
    return np.flatnonzero((matches("timestamp", r"^\s*\d") | priced) & ~summary)


def _parse(
    cells: dict[str, pa.ChunkedArray], times: TimestampParser, numbers: NumberParser, config: ReadConfig
) -> Parsed:
    time, utc = times(cells["timestamp"], cells.get("time"))
    columns = numbers({role: cells[role] for role in COLUMNS if role in cells})
    bars = Bars(time, np.empty((len(COLUMNS) + len(config.covariate_names), len(time))), utc)
    values, labels = bars.candles, parse_covariates(cells, numbers, config, out=bars.covariates)
    for row, role in zip(values, COLUMNS, strict=True):
        if role in columns and len(time):
            np.concatenate([chunk.to_numpy(zero_copy_only=False) for chunk in columns[role].chunks], out=row)
        else:
            row[:] = np.nan
    volume, amount = values[4:]
    volume[np.isnan(volume)] = 0
    if (unknown := np.isnan(amount)).any():
        with np.errstate(invalid="ignore", over="ignore"):
            np.copyto(amount, volume * values[:4].mean(axis=0), where=unknown)
    symbols = cells.get("symbol")
    if (timeless := time == MISSING).any():
        if (priced := timeless & ~np.isnan(values[:4]).all(axis=0)).any():
            raise BadCellError(int(priced.argmax()), "there are values but no time")
        bars, symbols = bars[~timeless], None if symbols is None else symbols.filter(~timeless)
    return Parsed(bars, symbols, labels)
