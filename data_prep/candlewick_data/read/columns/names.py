"""Finds the roles of columns from their names."""

import difflib
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, lru_cache

import pyarrow as pa

from candlewick_data.bars import COLUMNS, PRICE_COLUMNS
from candlewick_data.errors import CandlewickError
from candlewick_data.read.config import ROLES, ReadConfig
from candlewick_data.read.errors import AbsentCovariateError
from candlewick_data.read.raw import RawTable
from candlewick_data.tables import table

Roles = dict[str, int]  # each role's position
Row = Sequence[str]

_LIKE_VOLUME = re.compile(r"volume|(vol|qty|qnty|quantity)$")


@dataclass
class Layout:
    """Where a table's data starts, and the role of each column."""

    header: Row
    roles: dict[str | None, Roles]  # under None, or under each symbol of a wide table
    start: int = 0  # the first line of data
    width: int = 0
    separator: str = ""

    @property
    def used(self) -> dict[int, str]:
        """The role of each column that has one, by position."""
        return {at: role for roles in self.roles.values() for role, at in roles.items()}

    def tables(
        self, cells: Mapping[int, pa.ChunkedArray], locate: Callable[[int], str]
    ) -> Iterator[RawTable]:
        """Yields these columns by role, as one table or as one for each symbol of a wide table."""
        used = self.used
        spare = [name for at, name in enumerate(self.header) if name and at not in used]
        for symbol, roles in self.roles.items():
            columns = {role: cells[at] for role, at in roles.items()}
            names = {role: self.header[at] for role, at in roles.items()}
            yield RawTable(columns, names, locate, symbol, spare)


def find_roles(header: Row, config: ReadConfig) -> Roles:
    """Returns the roles of a header's columns. A missing time or price is refused."""
    covariates = covariate_roles(header, config)
    # A covariate called `value` or `time_to_expiry` must not be taken for the amount or the time.
    free = ("other" if at in covariates.values() else name for at, name in enumerate(header))
    roles = named_roles(tuple(free)) | covariates
    for role, name in config.columns.items():
        position = _position(header, role, str(name))
        roles = {other: at for other, at in roles.items() if other != role and at != position}
        roles |= {} if position is None else {role: position}
    if "suffix" in config.columns and "suffix" in roles and "symbol" not in roles:
        roles["symbol"] = roles.pop("suffix")
    if not config.needed_prices:
        if "timestamp" not in roles:
            raise CandlewickError(f"none of {listed(header)} is known as a time. Call that column timestamp.")
        return {role: at for role, at in roles.items() if role not in (*COLUMNS, "frequency")}
    if missing := [role for role in ("timestamp", *config.needed_prices) if role not in roles]:
        garbled = "" if "".join(header).isascii() else " If the names are garbled, set read.encoding=NAME."
        closes = " To use the closes alone, set read.closes_only=true." * (
            {"timestamp", "close"} <= set(roles)
        )
        raise CandlewickError(
            f"no column is known as {', '.join(missing)}. The columns are {listed(header)}. "
            f"Say which it is with read.columns.{missing[0]}=NAME.{closes}{garbled}"
        )
    if "volume" not in roles | config.columns:
        unused = (name for at, name in enumerate(header) if at not in roles.values())
        if name := next((name for name in unused if _LIKE_VOLUME.search(_plain(name))), ""):
            raise CandlewickError(f"'{name}' may be the volume. Set read.columns.volume to it, or to none.")
    return roles | dict.fromkeys(PRICE_COLUMNS, roles["close"]) if config.closes_only else roles


def role_of(covariate: str) -> str:
    """Returns the role of a covariate's column."""
    return f"covariate {covariate}"


def covariate_roles(header: Row, config: ReadConfig) -> Roles:
    """Returns the position of each covariate in the header. Case counts only if it tells columns apart."""
    exact = [column.strip() for column in header]
    folded = [column.casefold() for column in exact]
    roles = {}
    for name in config.covariate_names:
        if name.casefold() in folded:
            roles[role_of(name)] = exact.index(name) if name in exact else folded.index(name.casefold())
        elif not config.fill_absent:
            hint = "".join(f" Did you mean '{each}'?" for each in difflib.get_close_matches(name, exact, 1))
            raise AbsentCovariateError(
                f"there is no column for the covariate '{name}' among {listed(exact)}.{hint} "
                "Correct the name, or add the column: empty cells count as missing."
            )
    return roles


def roles_by_symbol(header: Row, symbols: Row, config: ReadConfig) -> dict[str | None, Roles]:
    """Returns the roles in a wide table, where each column after the time belongs to a symbol."""
    found: dict[str | None, Roles] = {}
    for symbol in dict.fromkeys(symbols[1:]):
        own = [name if at == 0 or symbols[at] == symbol else "other" for at, name in enumerate(header)]
        found[symbol] = find_roles(own, config)
    return found


def is_header(row: Row, config: ReadConfig) -> bool:
    """Returns whether a row names two prices, or a time and a wanted column if fewer are needed."""
    wanted = {_plain(str(name)) for name in config.columns.values() if not str(name).isdigit()}
    wanted |= _price_names() if config.needed_prices else set(map(_plain, config.covariate_names))
    found = sum(_plain(name) in wanted for name in row)
    if found and len(config.needed_prices) < 2:
        return "timestamp" in named_roles((row[0], *filter(None, row[1:])))
    return found >= 2


@lru_cache(maxsize=256)
def named_roles(header: tuple[str, ...]) -> Roles:
    """Returns the position of each role that a header names in a vendor's words."""
    names = [_plain(name) for name in header]
    roles: Roles = {}
    for role in (*PRICE_COLUMNS, "timestamp", "time", "symbol", "suffix", "frequency", "amount", "volume"):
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
    raise CandlewickError(f"read.columns.{role} is '{name}', but the columns are {listed(header)}.")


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
    return frozenset(name for price in PRICE_COLUMNS for name in _aliases()[price])


def listed(row: Row) -> str:
    """Returns the start of a row, for a message."""
    return ", ".join(repr(cell[:30]) for cell in row[:20])
