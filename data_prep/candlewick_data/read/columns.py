"""Which column holds what."""

import re
import unicodedata
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cache, lru_cache

import numpy as np

from candlewick_data.bars import PRICES, Floats
from candlewick_data.errors import CandlewickError
from candlewick_data.read.config import ROLES, ReadConfig
from candlewick_data.read.covariates import covariate_roles
from candlewick_data.read.numbers import rough_number
from candlewick_data.tables import table

Roles = dict[str, int]  # each role's position
Row = Sequence[str]

REQUIRED = ("timestamp", *PRICES)
UNNAMED = "column "  # and its position, where there is no header


def find_roles(header: Row, config: ReadConfig) -> Roles:
    """The roles of a header's columns. A missing time or price is refused."""
    covariates = covariate_roles(header, config)
    # A covariate called `value` or `time_to_expiry` must not be taken for the amount or the time.
    free = ("other" if at in covariates.values() else name for at, name in enumerate(header))
    roles = named_roles(tuple(free)) | covariates
    for role, name in config.columns.items():
        position = _position(header, role, str(name))
        roles = {other: at for other, at in roles.items() if other != role and at != position}
        roles |= {} if position is None else {role: position}
    if missing := [role for role in REQUIRED if role not in roles]:
        garbled = "" if "".join(header).isascii() else " If the names are garbled, set read.encoding=NAME."
        raise CandlewickError(
            f"no column is known as {', '.join(missing)}. The columns are {_listed(header)}. "
            f"Say which it is with read.columns.{missing[0]}=NAME.{garbled}"
        )
    return roles


def roles_by_symbol(header: Row, symbols: Row, config: ReadConfig) -> dict[str | None, Roles]:
    """The roles in a wide table, whose first column is the time and whose others each belong to a symbol."""
    return {
        symbol: find_roles(
            [name if at == 0 or symbols[at] == symbol else "other" for at, name in enumerate(header)], config
        )
        for symbol in dict.fromkeys(symbols[1:])
    }


def is_header(row: Row, config: ReadConfig) -> bool:
    given = {_plain(str(name)) for name in config.columns.values() if not str(name).isdigit()}
    return sum(name in given or name in _price_names() for name in map(_plain, row)) >= 2


def guess_roles(rows: Sequence[Row], config: ReadConfig) -> Roles:
    """The roles in rows that have no header: a time, perhaps a symbol and a time of day, then the bar."""
    first = rows[0]
    if all(role in config.columns for role in REQUIRED):
        return find_roles([""] * len(first), config)
    leading = ["timestamp"]
    if not re.search(r"\d{4}\b|\d[-/.]\d", first[0]):
        leading.insert(0, "_" if _are_numbered(rows) else "symbol")
    if re.fullmatch(r"\s*(\d\d?:\d\d.*|[0-2]\d[0-5]\d[0-5]\d)", first[len(leading)]) and not _encloses(
        rows, {price: len(leading) + at for at, price in enumerate(PRICES)}
    ):
        leading.append("time")
    layouts = [[*leading, *order] for order in table("vendors")["price_orders"]]
    if leading == ["timestamp"] and first[0].isdigit() and len(first) in table("vendors")["layouts"]:
        layouts.insert(0, table("vendors")["layouts"][len(first)])
    for layout in layouts:
        roles = {role: at for at, role in enumerate(layout[: len(first)]) if role != "_"}
        if set(PRICES) <= roles.keys() and _encloses(rows, roles) and _mean_fits(rows, roles):
            roles = roles if "volume" in roles else roles | _traded(rows, roles)
            names = {at: role for role, at in roles.items()}
            return find_roles([names.get(at, "other") for at in range(len(first))], config)
    raise CandlewickError(
        f"there is no header, and the columns of {_listed(first)} are in no known order. Give their "
        "positions: read.columns.timestamp=1 read.columns.open=2 and so on."
    )


def _are_numbered(rows: Sequence[Row]) -> bool:
    """As pandas writes its index. Numbers that are symbols repeat, or else their times do."""
    numbers = {row[0] for row in rows}
    times = {(row[1], row[2] if ":" in row[2] else "") for row in rows}
    return all(map(str.isdigit, numbers)) and len(numbers) == len(times) == len(rows)


def _mean_fits(rows: Sequence[Row], roles: Roles) -> bool:
    if "mean" not in roles:
        return True
    traded = [row for row in rows if len(row) > roles["mean"] and rough_number(row[roles["mean"]])]
    return not traded or _encloses(traded, roles | {"close": roles["mean"]})


def _traded(rows: Sequence[Row], roles: Roles) -> Roles:
    """The volume and the amount, among the columns after the prices."""
    columns = np.array([list(map(rough_number, row)) for row in rows if len(row) == len(rows[0])]).T
    high, low, close = (columns[roles[price]] for price in PRICES[1:])

    def is_price(values: Floats) -> bool:
        """A mean price or an adjusted close. Bars without trades tell nothing."""
        known = np.isfinite(values) & (values > 0)
        factor = (values / close)[known]
        within = ((0.999 * low <= values) & (values <= 1.001 * high))[known]
        steady = np.isclose(factor[1:], factor[:-1], rtol=1e-4, atol=0) & (np.diff(values[known]) != 0)
        return bool(within.sum() > 0.8 * len(within) or steady.sum() > max(0.5 * len(steady), 3))

    after = range(max(roles.values()) + 1, len(columns))
    with np.errstate(all="ignore"):
        volume = next((at for at in after if at == after[-1] or not is_price(columns[at])), None)
        if volume is None:
            return {}
        amount = next((at for at in after if at > volume and is_price(columns[at] / columns[volume])), None)
    return {"volume": volume} | ({} if amount is None else {"amount": amount})


def _encloses(rows: Sequence[Row], roles: Roles) -> bool:
    bars = [
        [rough_number(row[roles[price]]) for price in PRICES]
        for row in rows
        if len(row) > max(roles.values())
    ]
    sound = sum(
        0 < low <= min(open_, close) and max(open_, close) <= high for open_, high, low, close in bars
    )
    return sound > 0.8 * len(bars)


@lru_cache(maxsize=256)
def named_roles(header: tuple[str, ...]) -> Roles:
    names = [_plain(name) for name in header]
    roles: Roles = {}
    for role in (*PRICES, "timestamp", "time", "symbol", "frequency", "amount", "volume"):
        free = [at for at in range(len(names)) if at not in roles.values()]
        found = (at for alias in _aliases()[role] for at in free if fnmatchcase(names[at], alias))
        if (at := next(found, None)) is not None:
            roles[role] = at
    return roles


def _position(header: Row, role: str, name: str) -> int | None:
    for spelling in (str.strip, _plain):
        if spelling(name) and spelling(name) in (names := [spelling(column) for column in header]):
            return names.index(spelling(name))
    if name.isdigit() and 1 <= int(name) <= len(header):
        return int(name) - 1
    if name.lower() == "none":
        return None
    raise CandlewickError(f"read.columns.{role} is '{name}', but the columns are {_listed(header)}.")


@lru_cache(maxsize=4096)
def _plain(name: str) -> str:
    letters = unicodedata.normalize("NFKD", name).casefold()
    return re.sub(r"^\d\. |(?<=\w)\s*[(\[].*[)\]]|[\W_]", "", letters)


@cache
def _aliases() -> dict[str, list[str]]:
    names = table("vendors")["columns"]
    return {role: [_plain(name) + "*" * name.endswith("*") for name in names[role]] for role in ROLES}


@cache
def _price_names() -> frozenset[str]:
    return frozenset(name for price in PRICES for name in _aliases()[price])


def _listed(row: Row) -> str:
    return ", ".join(repr(cell[:30]) for cell in row[:20])
