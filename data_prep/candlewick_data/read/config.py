"""The settings of the reader."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Self

from candlewick_data.bars import COLUMNS, PRICE_COLUMNS
from candlewick_data.errors import CandlewickError
from candlewick_data.limits import OneOf, check_limits
from candlewick_data.settings import build_settings
from candlewick_data.times.frequency import step_of
from candlewick_data.times.zones import zone_names

ROLES = ("timestamp", "time", "symbol", "suffix", "frequency", *COLUMNS)

ReadSettings = Mapping[str, Any]  # the keywords of `read_candles`


def spelling(settings: ReadSettings) -> ReadSettings:
    """Returns the settings on how times, numbers and text are written, which hold for other tables too."""
    return {key: settings[key] for key in ("day_first", "decimal", "encoding", "timezone") if key in settings}


@dataclass
class ReadConfig:
    """The settings under `read`, which settle what a source leaves open. Files rarely need any."""

    # A role's column, by name or by position from 1. `none` leaves the role empty.
    columns: dict[str, str] = field(default_factory=dict)
    # Takes the close for all four prices, where the others are missing or unlike it.
    closes_only: bool = False
    day_first: bool | None = None
    decimal: Annotated[str, OneOf("point", "comma")] | None = None
    encoding: str | None = None
    # Timestamps with a zone become wall time in this one. Naive ones are taken to be in it.
    timezone: str | None = None
    # Names all bars that have no symbol column, which makes their files one series.
    symbol: str | None = None
    # These three take the place of a <class>/<exchange>/<frequency>/ path.
    asset_class: str | None = None
    exchange: str | None = None
    frequency: str | None = None
    skip_unreadable: bool = False
    # Further columns to keep, by name. Those in `categorical` hold labels, and need not be in both lists.
    covariates: list[str] = field(default_factory=list)
    categorical: list[str] = field(default_factory=list)
    # Whether a file may lack a covariate's column, whose values are then missing.
    fill_absent: bool = False

    def __post_init__(self) -> None:
        check_limits(self, "read.")
        if unknown := sorted(self.columns.keys() - set(ROLES)):
            raise CandlewickError(f"read.columns has no '{unknown[0]}'. Use one of {', '.join(ROLES)}.")
        if self.timezone and self.timezone not in zone_names():
            raise CandlewickError(f"'{self.timezone}' is not a time zone. Write it like America/New_York.")
        if self.frequency:
            step_of(self.frequency)
        for name in self.covariate_names:
            if not name or name.lower() in ("timestamp", "symbol", *COLUMNS):
                raise CandlewickError(
                    f"A covariate cannot be called '{name}'. Name a column other than the candles' own."
                )

    @classmethod
    def of(cls, settings: ReadSettings) -> Self:
        """Returns the config of these settings. Without any, it skips the checks, which are slow."""
        return build_settings(cls, settings) if settings else cls()

    @property
    def needed_prices(self) -> tuple[str, ...]:
        """The prices that a table must have. Any others are ignored."""
        return ("close",) if self.closes_only else PRICE_COLUMNS

    @property
    def covariate_names(self) -> list[str]:
        """The names of all covariates, in the order of their columns in the bars."""
        return sorted({*map(str, self.covariates), *map(str, self.categorical)})

    def keeping(self, covariates: Iterable[str], categorical: Iterable[str] = ()) -> Self:
        """Returns a copy that keeps these covariates as well."""
        return replace(
            self, covariates=[*self.covariates, *covariates], categorical=[*self.categorical, *categorical]
        )
