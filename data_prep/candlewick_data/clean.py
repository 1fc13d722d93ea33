"""Cuts a series into segments that are fit to learn from, and accounts for every row."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from candlewick_data.bars import Bars, Flags, Integers
from candlewick_data.errors import CandlewickError
from candlewick_data.frequency import DAY, step_of
from candlewick_data.tables import table


@dataclass
class Rules:
    min_bars: int
    max_jump: float
    max_zero_volume: int
    max_unchanged: int


def _shipped_rules() -> dict[str, Rules]:
    return {frequency: Rules(**row) for frequency, row in table("cleaning")["frequencies"].items()}


@dataclass
class CleaningConfig:
    """The defaults, and what each means, are in configs/cleaning.yaml."""

    halt_days: float = field(default_factory=lambda: table("cleaning")["halt_days"])
    halt_bars: int = field(default_factory=lambda: table("cleaning")["halt_bars"])
    max_range: float = field(default_factory=lambda: table("cleaning")["max_range"])
    frequencies: dict[str, Rules] = field(default_factory=_shipped_rules)

    def __post_init__(self) -> None:
        if len({step_of(frequency) for frequency in self.frequencies}) < len(self.frequencies):
            raise CandlewickError(f"cleaning.frequencies names one twice: {', '.join(self.frequencies)}.")
        for frequency, rules in self.frequencies.items():
            if rules.min_bars < 2 or min(rules.max_jump, rules.max_zero_volume, rules.max_unchanged) < 0:
                raise CandlewickError(
                    f"cleaning.frequencies.{frequency} needs min_bars of 2 or more, and no negative limit."
                )

    def nearest(self, step: int) -> str:
        return min(self.frequencies, key=lambda frequency: abs(math.log(step_of(frequency) / step)))


@dataclass
class Ledger:
    """What became of some rows. Each is kept or dropped; repairs and cuts are counted beside that."""

    rows: int = 0
    kept: int = 0
    dropped: dict[str, int] = field(default_factory=dict)
    repaired: dict[str, int] = field(default_factory=dict)
    cuts: dict[str, int] = field(default_factory=dict)

    def __add__(self, other: "Ledger") -> "Ledger":
        return Ledger(
            self.rows + other.rows,
            self.kept + other.kept,
            dict(Counter(self.dropped) + Counter(other.dropped)),
            dict(Counter(self.repaired) + Counter(other.repaired)),
            dict(Counter(self.cuts) + Counter(other.cuts)),
        )


@dataclass
class Cleaned:
    bars: Bars  # sorted and repaired, with the dropped ones still in place
    spans: list[tuple[int, int]]  # where each segment starts and stops
    ledger: Ledger
    first_cuts: dict[str, int]  # for each reason, a bar at which it first applied
    longest: int  # the longest stretch between cuts, kept or not

    @property
    def segments(self) -> list[Bars]:
        return [self.bars[start:stop] for start, stop in self.spans]


def clean(rows: Bars, step: int, config: CleaningConfig) -> Cleaned:
    """Cleans the rows of one series, in any order. Of rows with one time, the last with prices counts."""
    rules = config.frequencies[config.nearest(step)]
    # A row without any price is a break that the vendor wrote out, and no more of a cut than a night is.
    priced = rows.where(~np.isnan(rows.prices).all(axis=0))
    bars = priced.latest_versions()
    dropped = {"empty row": len(rows) - len(priced), "repeated timestamp": len(priced) - len(bars)}
    if not len(bars):
        return Cleaned(bars, [], Ledger(len(rows), 0, _nonzero(dropped)), {}, 0)

    with np.errstate(all="ignore"):
        bars, repairs = _repair(bars)
        removals, breaks = _removals(bars, rules, config), _breaks(bars, step, rules, config)
    removed = np.zeros(len(bars), bool)
    for reason, flags in removals.items():
        flags &= ~removed
        removed |= flags
        dropped[reason] = int(np.count_nonzero(flags))
    cut = np.append(False, removed[1:] | removed[:-1])
    for flags in breaks.values():
        flags &= ~cut
        cut |= flags

    edges = np.concatenate([[0], np.flatnonzero(cut), [len(bars)]])
    stretches = np.column_stack([edges[:-1], edges[1:]])[~removed[edges[:-1]]]
    lengths = stretches[:, 1] - stretches[:, 0]
    enough = lengths >= rules.min_bars
    dropped["short segment"] = int(lengths[~enough].sum())
    ledger = Ledger(
        len(rows), int(lengths[enough].sum()), _nonzero(dropped), _counts(repairs), _counts(breaks)
    )
    first_cuts = {reason: int(flags.argmax()) for reason, flags in (removals | breaks).items() if flags.any()}
    spans = [(start, stop) for start, stop in stretches[enough].tolist()]
    return Cleaned(bars, spans, ledger, first_cuts, int(lengths.max(initial=0)))


def _repair(bars: Bars) -> tuple[Bars, dict[str, Flags]]:
    highest, lowest = bars.prices.max(axis=0), bars.prices.min(axis=0)
    outside = ((highest > bars.values[1]) | (lowest < bars.values[2])) & (lowest > 0) & (highest < np.inf)
    impossible = ~((bars.candles[4:] >= 0) & (bars.candles[4:] < np.inf))
    repairs = {
        "high or low inside the bar": outside,
        "negative or infinite volume": impossible.any(axis=0) & (lowest > 0) & (highest < np.inf),
    }
    if not (outside.any() or impossible.any()):
        return bars, repairs
    values = bars.values.copy()
    np.copyto(values[1], highest, where=outside)
    np.copyto(values[2], lowest, where=outside)
    values[4:6][impossible | impossible[0]] = 0
    return replace(bars, values=values), repairs


def _removals(bars: Bars, rules: Rules, config: CleaningConfig) -> dict[str, Flags]:
    """Bars that go, by reason. The series is cut where they were."""
    prices, (_, high, low, close, volume, _) = bars.prices, bars.candles
    # A long stretch of moving prices without volume is a market that reports none, not one that is idle.
    unreported = min(rules.min_bars, len(bars))
    return {
        "missing or infinite price": ~np.isfinite(prices).all(axis=0),
        "zero or negative price": (prices <= 0).any(axis=0),
        "absurd range": high > config.max_range * low,
        "frozen run": _runs(np.append(False, close[1:] == close[:-1]), rules.max_unchanged + 1),
        "illiquid run": _runs(volume == 0, rules.max_zero_volume + 1, below=unreported),
    }


def _breaks(bars: Bars, step: int, rules: Rules, config: CleaningConfig) -> dict[str, Flags]:
    """Bars that start a new segment, by reason."""
    open_, high, low, close, volume, _ = bars.candles
    without_volume, close_only = _runs(volume == 0, rules.min_bars), _runs(high == low, rules.min_bars)
    between = {
        "halt": np.diff(bars.time) > max(int(config.halt_days * DAY), config.halt_bars * step),
        "price jump": np.abs(open_[1:] / close[:-1] - 1) > rules.max_jump,
        "volume starts or stops": without_volume[1:] != without_volume[:-1],
        "close-only history": close_only[1:] != close_only[:-1],
    }
    return {reason: np.append(False, flags) for reason, flags in between.items()}


def _runs(flags: Flags, least: int, below: float = math.inf) -> Flags:
    """The flags that are in a run of at least `least`, and fewer than `below`."""
    if np.count_nonzero(flags) < least:
        return np.zeros(len(flags), bool)
    edges: Integers = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    lengths = edges[1::2] - edges[::2]
    edges = edges[np.repeat((lengths >= least) & (lengths < below), 2)]
    return np.repeat(np.arange(len(edges) + 1) % 2 == 1, np.diff(edges, prepend=0, append=len(flags)))


def _counts(reasons: dict[str, Flags]) -> dict[str, int]:
    return _nonzero({reason: int(np.count_nonzero(flags)) for reason, flags in reasons.items()})


def _nonzero(counts: dict[str, int]) -> dict[str, int]:
    return {reason: count for reason, count in counts.items() if count}
