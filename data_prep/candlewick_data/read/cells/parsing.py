"""Turns the cells of a raw table into bars."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from candlewick_data.bars import COLUMNS, PRICE_COLUMNS, Bars, Flags, Integers
from candlewick_data.errors import CandlewickError
from candlewick_data.read.cells.covariates import parse_covariates
from candlewick_data.read.cells.numbers import NumberParser, doubt_dots
from candlewick_data.read.cells.timestamps import TimestampParser
from candlewick_data.read.config import ReadConfig
from candlewick_data.read.raw import BadCellError, RawTable, is_text, trimmed
from candlewick_data.tables import table
from candlewick_data.times.dates import MISSING

# The rows that have a time, their symbols if a column gives them, and the labels of categorical covariates.
Parsed = tuple[Bars, pa.ChunkedArray | None, list[str]]


def parse_cells(raw: RawTable, times: TimestampParser, numbers: NumberParser, config: ReadConfig) -> Parsed:
    """Returns the bars in a raw table, leaving out its notes. An error names the line of a bad cell."""
    cells = raw.cells
    if config.closes_only and "close" in cells:  # Qlib's fields have no header to say so in
        cells = cells | dict.fromkeys(PRICE_COLUMNS, cells["close"])
    if numbers.decimal is None:
        doubt_dots({role: cells[role] for role in COLUMNS if role in cells}, raw.separator)
    with suppress(BadCellError):
        return _parse(cells, times, numbers, config)
    _check_repeated_headers(raw)
    rows = _data_rows(cells)
    try:
        return _parse({role: column.take(rows) for role, column in cells.items()}, times, numbers, config)
    except BadCellError as error:
        raise CandlewickError(f"{raw.locate(int(rows[error.row]))}: {error}.") from error


def _check_repeated_headers(raw: RawTable) -> None:
    """Joined exports repeat their header, and the later one may have its columns in another order."""
    names = {name.strip().lower() for name in raw.names.values()}
    for role in COLUMNS:
        if role in raw.cells and is_text(raw.cells[role]):
            others = pa.array(sorted(names - {raw.names[role].strip().lower(), ""}), pa.string())
            found = pc.is_in(pc.utf8_lower(trimmed(raw.cells[role])), others)
            if (row := pc.index(found, True).as_py()) >= 0:
                raise CandlewickError(
                    f"{raw.locate(row)} is a header with the columns in another order. "
                    "Split the file there, and give both parts."
                )


def _data_rows(cells: dict[str, pa.ChunkedArray]) -> Integers:
    """Leaves out totals, notes and repeated headers."""

    def matches(role: str, pattern: str) -> Flags:
        found = pc.match_substring_regex(cells[role].cast(pa.string()), pattern, ignore_case=True)
        return np.asarray(found.fill_null(False).to_numpy())

    if "close" in cells:
        priced = np.any([matches(price, r"^\W*\d[^a-z]*$") for price in PRICE_COLUMNS], axis=0)
        is_data = priced | matches("timestamp", r"^\s*\d")
    else:
        is_data = matches("timestamp", r"\d|^\s*$")
    summary = matches("timestamp", rf"^\W*({'|'.join(table('vendors')['summaries'])})\W*$")
    return np.flatnonzero(is_data & ~summary)


def _parse(
    cells: dict[str, pa.ChunkedArray], times: TimestampParser, numbers: NumberParser, config: ReadConfig
) -> Parsed:
    time, utc = times(cells["timestamp"], cells.get("time"))
    columns = numbers({role: cells[role] for role in COLUMNS if role in cells})
    bars = Bars(time, np.empty((len(COLUMNS) + len(config.covariate_names), len(time))), utc)
    labels = parse_covariates(cells, numbers, config, out=bars.covariates)
    for row, role in zip(bars.candles, COLUMNS, strict=True):
        if role in columns and len(time):
            np.concatenate([chunk.to_numpy(zero_copy_only=False) for chunk in columns[role].chunks], out=row)
        else:
            row[:] = np.nan
    volume, amount = bars.candles[4:]
    volume[np.isnan(volume)] = 0
    if (unknown := np.isnan(amount)).any():
        with np.errstate(invalid="ignore", over="ignore"):
            np.copyto(amount, volume * bars.prices.mean(axis=0), where=unknown)
    symbols = cells.get("symbol")
    if symbols is not None and "suffix" in cells:
        suffix = trimmed(cells["suffix"])
        suffix = pc.if_else(pc.is_in(suffix, pa.array(table("vendors")["plain_suffixes"])), None, suffix)
        symbols = pc.utf8_trim_whitespace(symbols.cast(pa.string()))
        symbols = pc.binary_join_element_wise(symbols, suffix, " ", null_handling="replace")
    if (timeless := time == MISSING).any():
        values = bars.prices if config.needed_prices else bars.covariates
        if (filled := timeless & ~np.isnan(values).all(axis=0)).any():
            raise BadCellError(int(filled.argmax()), "there are values but no time")
        bars = bars[~timeless]
        symbols = None if symbols is None else symbols.filter(~timeless)
    return bars, symbols, labels
