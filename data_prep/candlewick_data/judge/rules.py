"""The limits that bars are judged by. Shards and bundles record them."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import lru_cache
from typing import Annotated, Any, Self

from candlewick_data.errors import CandlewickError
from candlewick_data.limits import Limits, check_limits
from candlewick_data.settings import build_settings
from candlewick_data.tables import table
from candlewick_data.times.frequency import DAY, step_of


@dataclass
class FrequencyRules:
    """The limits for bars of one frequency, which configs/cleaning.yaml explains."""

    min_bars: Annotated[int, Limits(2)]
    max_jump: float
    max_zero_volume: int
    max_unchanged: int


def _shipped_rules() -> dict[str, FrequencyRules]:
    return {frequency: FrequencyRules(**row) for frequency, row in table("cleaning")["frequencies"].items()}


@dataclass
class CleaningConfig:
    """The settings under `cleaning`. Their defaults and meanings are in configs/cleaning.yaml."""

    halt_days: float = field(default_factory=lambda: table("cleaning")["halt_days"])
    halt_bars: int = field(default_factory=lambda: table("cleaning")["halt_bars"])
    max_range: float = field(default_factory=lambda: table("cleaning")["max_range"])
    frequencies: dict[str, FrequencyRules] = field(default_factory=_shipped_rules)

    def __post_init__(self) -> None:
        check_limits(self, "cleaning.")
        if len({step_of(frequency) for frequency in self.frequencies}) < len(self.frequencies):
            raise CandlewickError(f"cleaning.frequencies names one twice: {', '.join(self.frequencies)}.")

    @classmethod
    def recorded_in(cls, manifest: Mapping[str, Any]) -> Self:
        """Returns the rules of shards or a bundle. Releases that recorded none assumed the defaults."""
        if "cleaning" not in manifest:
            return cls()
        try:
            record = manifest["cleaning"]
            frequencies = {name: FrequencyRules(**row) for name, row in record["frequencies"].items()}
            return cls(**record | {"frequencies": frequencies})
        except (AttributeError, KeyError, TypeError) as error:
            raise CandlewickError(
                "The recorded cleaning rules are damaged, or from a later release. "
                "Copy the folder again, or upgrade candlewick."
            ) from error

    def changed(self, settings: Mapping[str, Any] | None) -> Self:
        """Returns a copy with the values of `cleaning.*` settings in place of its own."""
        return build_settings(type(self), asdict(self), settings) if settings else self

    def nearest(self, step: int) -> str:
        """Returns the listed frequency that is nearest to a step."""
        return _nearest(tuple(self.frequencies), step)

    def rules(self, step: int) -> FrequencyRules:
        """Returns the limits for bars of this step."""
        return self.frequencies[self.nearest(step)]

    def longest_gap(self, step: int) -> int:
        """Returns the most nanoseconds between two bars that are no halt."""
        return max(int(self.halt_days * DAY), self.halt_bars * step)

    def with_min_bars(self, most: int) -> Self:
        """Returns the same rules, except that a segment needs no more than this many bars."""
        frequencies = {
            name: replace(rules, min_bars=min(rules.min_bars, most))
            for name, rules in self.frequencies.items()
        }
        return replace(self, frequencies=frequencies)


@lru_cache(maxsize=256)
def _nearest(frequencies: tuple[str, ...], step: int) -> str:
    return min(frequencies, key=lambda frequency: abs(math.log(step_of(frequency) / step)))
