"""Finds the header among a table's first rows, or works out the columns from the numbers."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from candlewick_data.bars import PRICE_COLUMNS, Floats
from candlewick_data.errors import CandlewickError
from candlewick_data.read.columns.names import (
    Layout,
    Roles,
    Row,
    find_roles,
    is_header,
    listed,
    roles_by_symbol,
)
from candlewick_data.read.config import ReadConfig
from candlewick_data.tables import table

LINES_SEARCHED = 100
UNNAMED = "column "  # and its position
NUMBER = re.compile(r"\W{0,3}\d[\d\s.,:/'’+eE-]*[KMB]?\W{0,2}")
_CLOCK = re.compile(r"\s*(\d\d?:\d\d.*|[0-2]\d[0-5]\d[0-5]\d)")
_FEW_ROWS = 3


def find_layout[Line](lines: Sequence[Line], split: Callable[[Line], Row], config: ReadConfig) -> Layout:
    """Returns where a table's data starts and what its columns hold, from any header above the numbers."""
    head = lines[:LINES_SEARCHED]
    start = next((at for at, line in enumerate(head) if is_data(split(line))), len(head))
    above = [split(line) for line in head[:start]]
    first = split(head[start]) if start < len(head) else []
    named = [at for at, row in enumerate(above) if is_header(row, config)]
    filled = [at for at, row in enumerate(above) if sum(map(bool, row)) >= max(len(first) - 1, 2)]
    if not (headers := named or filled[:1]):
        if not first:
            raise CandlewickError(f"no header and no bar is in the first {LINES_SEARCHED} lines.")
        sample = map(split, lines[start :: len(lines) // 30 + 1])
        roles = _guess_roles([row for row in sample if len(row) == len(first) and is_data(row)], config)
        return Layout([f"{UNNAMED}{at + 1}" for at in range(len(first))], {None: roles}, start, len(first))
    at = headers[-1 if first else 0]
    header = above[at]
    # pandas writes the symbols of a wide table on the row beside the names.
    beside = [row for row in above[max(at - 1, 0) : at + 2] if len(row) == len(header)]
    if symbols := next(filter(_is_symbols, beside), None):
        found = roles_by_symbol(["", *header[1:]], symbols, config)
        at = max(at, above.index(symbols))
    else:
        found = {None: find_roles(header, config)}
    if not config.needed_prices:
        _check_last_column_is_named(above, at)
    last_used = max(max(roles.values()) for roles in found.values())
    return Layout(header, found, at + 1, max(len(first) or len(header), last_used + 1))


def _check_last_column_is_named(rows: Sequence[Row], header: int) -> None:
    """Without prices to check, only a cell under no name shows that 1,25 was cut in two."""
    named = max(at for at, name in enumerate(rows[header]) if name) + 1
    for line, row in enumerate(rows[header:], header + 1):
        if any(row[named:]):
            raise CandlewickError(f"line {line} has more cells than the header. Quote cells with separators.")


def is_data(row: Row) -> bool:
    """Returns whether a row has enough numbers to be a bar."""
    return len(row) >= 5 and sum(bool(NUMBER.fullmatch(cell)) for cell in row) >= 4 and not _is_symbols(row)


def rough_number(cell: str) -> float:
    """Returns the number in a cell, well enough to tell a high from a low, or NaN."""
    with suppress(ValueError):
        return float(cell)
    digits = re.sub(r"[^\d.,eE-]", "", cell)
    try:
        return float(re.sub(r"[.,](?=.*[.,])", "", digits).replace(",", "."))
    except ValueError:
        return math.nan


def _is_symbols(row: Row) -> bool:
    """Each symbol stands over four prices or more."""
    label, *symbols = row
    is_label = label.lower() in ("", "ticker", "symbol", "symbols")
    return is_label and all(symbols) and 4 * len(set(symbols)) <= len(symbols)


def _guess_roles(rows: Sequence[Row], config: ReadConfig) -> Roles:
    """A time, perhaps with a symbol and a time of day, then the prices, then what was traded."""
    first = rows[0]
    if all(role in config.columns for role in ("timestamp", *config.needed_prices)):
        return find_roles([""] * len(first), config)
    columns = np.array([list(map(rough_number, row)) for row in rows]).T
    names = ["timestamp"]
    if not re.search(r"\d{4}\b|\d[-/.]\d", first[0]):
        names.insert(0, "other" if _are_numbered(rows) else "symbol")
    if _CLOCK.fullmatch(first[len(names)]) and not _encloses(columns[len(names) :], PRICE_COLUMNS):
        names.append("time")
    values = columns[len(names) :]
    order = next((order for order in table("vendors")["price_orders"] if _encloses(values, order)), None)
    # A previous close before a bar in the usual order would pass for open, close, high and low.
    if not order or (order[1] == "close" and _encloses(values[1:], PRICE_COLUMNS)):
        raise CandlewickError(
            f"there is no header, and the columns of {listed(first)} are in no known order. "
            "Give their positions: read.columns.timestamp=1 read.columns.open=2 and so on."
        )
    traded = table("vendors")["idle_layouts"].get(len(first)) if first[0].isdigit() else None
    if not traded or values[4].any():
        traded = _traded(values[4:], *(values[order.index(price)] for price in PRICE_COLUMNS[1:]))
    return find_roles([*names, *order, *traded][: len(first)], config)


def _are_numbered(rows: Sequence[Row]) -> bool:
    """As pandas writes its index. Numbers that are symbols repeat, or else their times do."""
    numbers = {row[0] for row in rows}
    times = {(row[1], row[2] if _CLOCK.fullmatch(row[2]) else "") for row in rows}
    return all(map(str.isdigit, numbers)) and len(numbers) == len(times) == len(rows)


def _encloses(columns: Floats, order: Sequence[str]) -> bool:
    if len(columns) < len(order):
        return False
    prices = columns[[order.index(price) for price in PRICE_COLUMNS]]
    _, high, low, _ = prices
    return bool(((low > 0) & (low <= prices) & (prices <= high)).all(axis=0).mean() > 0.8)


@np.errstate(all="ignore")
def _traded(columns: Floats, high: Floats, low: Floats, close: Floats) -> list[str]:
    """Names the columns after the prices."""

    def is_price(values: Floats) -> bool:
        """A mean price, or an adjusted close, which moves with the close. Idle bars tell nothing."""
        known = np.isfinite(values) & (values > 0)
        within = ((0.999 * low <= values) & (values <= 1.001 * high))[known]
        own, closes = np.diff(np.log([values[known], close[known]]))
        alike = (np.abs(own - closes) < 0.5 * np.abs(closes))[closes != 0]
        return bool(within.sum() > 0.8 * len(within) or alike.sum() > max(0.5 * len(alike), _FEW_ROWS))

    def is_volume(at: int) -> bool:
        values = columns[at]
        is_last = at == len(columns) - 1
        enough = len(close) > _FEW_ROWS
        if (values < 0).any() or (is_price(values) and (enough or not is_last)):
            return False
        # Rounding may hide the moves of an adjusted close, but no volume keeps so near the price.
        keeps_near = enough and np.ptp(np.log(values / close)) < 0.2 and (values % 1).any()
        return is_last or not keeps_near

    volume = next(filter(is_volume, range(len(columns))), len(columns))
    amounts = (at for at in range(volume + 1, len(columns)) if is_price(columns[at] / columns[volume]))
    names = {volume: "volume", next(amounts, None): "amount"}
    return [names.get(at, "other") for at in range(len(columns))]
