"""The values that a setting may take, stated beside its type and checked in one place."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, is_dataclass
from functools import cache
from typing import Annotated, Any, get_args, get_type_hints

from candlewick_data.errors import CandlewickError


@dataclass(frozen=True)
class Limits:
    """Finite numbers from `low` to `high`, for use as `Annotated[int, Limits(1, 16)]`."""

    low: float = 0
    high: float = math.inf
    excluded: float | None = None  # an end that is not allowed itself

    def allows(self, value: Any) -> bool:
        """Returns whether the value is within the limits, or is no number."""
        if not isinstance(value, int | float):
            return True
        return self.low <= value <= self.high and value not in (self.excluded, math.inf)

    def __str__(self) -> str:
        lower = f"above {self.low:,}" if self.excluded == self.low else f"at least {self.low:,}"
        if self.high == math.inf:
            return f"finite and {lower}"
        if self.excluded is None:
            return f"between {self.low:,} and {self.high:,}"
        return f"{lower} and {'below' if self.excluded == self.high else 'at most'} {self.high:,}"


class OneOf:
    """Some names, for use as `Annotated[str, OneOf("muon", "adamw")]`."""

    def __init__(self, *names: str) -> None:
        self.names = names

    def allows(self, value: Any) -> bool:
        """Returns whether the value is one of the names."""
        return value in self.names

    def __str__(self) -> str:
        return f"one of {', '.join(self.names)}"


Count = Annotated[int, Limits(1)]
Share = Annotated[float, Limits(0, 1)]
Positive = Annotated[float, Limits(0, excluded=0)]


def check_limits(config: Any, prefix: str = "") -> None:
    """Refuses a setting that is out of range, at any depth. A number without limits must be at least 0."""
    for name, limits in _limits_by_field(config.__class__).items():
        _check(prefix + name, getattr(config, name), limits)


def _check(key: str, value: Any, limits: Limits | OneOf) -> None:
    if is_dataclass(value):
        check_limits(value, f"{key}.")
    elif isinstance(value, Mapping):
        for name, each in value.items():
            _check(f"{key}.{name}", each, limits)
    elif value is not None and not limits.allows(value):
        raise CandlewickError(f"{key} must be {limits}, not {value!r}.")


@cache
def _limits_by_field(schema: type) -> dict[str, Limits | OneOf]:
    hints = get_type_hints(schema, include_extras=True)
    return {name: next(_limits_in(hint), Limits()) for name, hint in hints.items()}


def _limits_in(hint: Any) -> Iterator[Limits | OneOf]:
    """Looks inside types such as `Count | None` and `dict[str, Share]` too."""
    if isinstance(hint, Limits | OneOf):
        yield hint
    for part in get_args(hint):
        yield from _limits_in(part)
