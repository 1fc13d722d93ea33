"""Cuts a series into segments that are fit to learn from, and accounts for every row."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from candlewick_data.bars import Bars, Flags, Integers
from candlewick_data.judge import Judgement, illiquid_runs, judge, runs
from candlewick_data.judge.misreading import MISREADINGS, explain, find_misreading
from candlewick_data.judge.rules import CleaningConfig, FrequencyRules

__all__ = ["Cleaned", "CleaningConfig", "FrequencyRules", "Ledger", "clean", "priced_bars"]


@dataclass
class Ledger:
    """What became of some rows. Each is kept or dropped; repairs and cuts are counted beside that."""

    rows: int = 0
    kept: int = 0
    dropped: dict[str, int] = field(default_factory=dict)
    repaired: dict[str, int] = field(default_factory=dict)
    cuts: dict[str, int] = field(default_factory=dict)

    def explain_misreadings(self, symbol: str) -> list[str]:
        """Returns a message for each way in which the series was found to be misread."""
        return [explain(symbol, each) for each in MISREADINGS if each.cause in self.dropped]

    def __add__(self, other: Ledger) -> Ledger:
        return Ledger(
            self.rows + other.rows,
            self.kept + other.kept,
            dict(Counter(self.dropped) + Counter(other.dropped)),
            dict(Counter(self.repaired) + Counter(other.repaired)),
            dict(Counter(self.cuts) + Counter(other.cuts)),
        )


@dataclass
class Cleaned:
    """One series after cleaning: its segments, and what became of its other rows."""

    bars: Bars  # sorted and repaired, with the dropped ones still in place
    spans: list[tuple[int, int]]  # where each segment starts and stops
    ledger: Ledger
    first_cuts: dict[str, int]  # for each reason, a bar at which it first applied
    longest: int  # the longest stretch between cuts, kept or not

    @property
    def segments(self) -> list[Bars]:
        """The stretches of bars that training may use."""
        return [self.bars[start:stop] for start, stop in self.spans]


def priced_bars(rows: Bars) -> Bars:
    """Returns the rows that have a price, oldest first. Of rows with one time, the last counts."""
    return _not_empty(rows).latest_versions()


def clean(rows: Bars, step: int, config: CleaningConfig) -> Cleaned:
    """Cleans the rows of one series, in any order. If it is misread, all are dropped for that cause."""
    rules = config.rules(step)
    priced = _not_empty(rows)
    bars = priced.latest_versions()
    misreading = find_misreading(bars)
    dropped = {"empty row": len(rows) - len(priced), "repeated timestamp": len(priced) - len(bars)}
    if misreading:
        dropped[misreading.cause] = len(bars)
    if misreading or not len(bars):
        return Cleaned(bars, [], Ledger(len(rows), 0, _nonzero(dropped)), {}, 0)

    judgement = judge(bars, step, config)
    bars = judgement.bars
    first_cuts: dict[str, int] = {}
    with np.errstate(all="ignore"):
        removals = _removals(judgement, rules, config)
        breaks = _breaks(bars, step, rules, config)
    removed = np.zeros(len(bars), bool)
    for reason, at in removals:
        if len(at := at[~removed[at]]):
            removed[at] = True
            dropped[reason] = dropped.get(reason, 0) + len(at)
            first_cuts.setdefault(reason, int(at[0]))
    cut = np.append(False, removed[1:] | removed[:-1])
    cuts = {}
    for reason, flags in breaks.items():
        at = flags.nonzero()[0] + 1
        if len(at := at[~cut[at]]):
            cut[at] = True
            cuts[reason] = len(at)
            first_cuts[reason] = int(at[0])

    edges = np.concatenate([[0], np.flatnonzero(cut), [len(bars)]])
    stretches = np.column_stack([edges[:-1], edges[1:]])[~removed[edges[:-1]]]
    lengths = stretches[:, 1] - stretches[:, 0]
    enough = lengths >= rules.min_bars
    dropped["short segment"] = int(lengths[~enough].sum())
    repaired = {reason: len(at) for reason, at in judgement.repaired.items()}
    ledger = Ledger(len(rows), int(lengths[enough].sum()), _nonzero(dropped), repaired, cuts)
    spans = [(start, stop) for start, stop in stretches[enough].tolist()]
    return Cleaned(bars, spans, ledger, first_cuts, int(lengths.max(initial=0)))


def _not_empty(rows: Bars) -> Bars:
    """A row without any price is a break that the vendor wrote out, and no more of a cut than a night is."""
    if not np.isnan(rows.values[3]).any():
        return rows
    return rows.where(~np.isnan(rows.prices).all(axis=0))


def _removals(
    judgement: Judgement, rules: FrequencyRules, config: CleaningConfig
) -> list[tuple[str, Integers]]:
    """The places of the bars that go, by reason. The series is cut where they were.

    A forecast must make do with the bars that it has. Training can spare all that were filled in, and those
    that are sound but unlike a working market.
    """
    _, high, low, _ = judgement.bars.prices
    return [
        *judgement.left_out.items(),
        *judgement.filled.items(),
        ("absurd range", (high > config.max_range * low).nonzero()[0]),
        ("illiquid run", illiquid_runs(judgement.bars, rules).nonzero()[0]),
    ]


def _breaks(bars: Bars, step: int, rules: FrequencyRules, config: CleaningConfig) -> dict[str, Flags]:
    """By reason, whether the series is cut between each bar and the next."""
    open_, high, low, close, volume, _ = bars.candles
    without_volume = runs(volume == 0, rules.min_bars)
    close_only = runs(high == low, rules.min_bars)
    gaps = open_[1:] / close[:-1]
    return {
        "halt": bars.time[1:] - bars.time[:-1] > config.longest_gap(step),
        "price jump": (gaps > 1 + rules.max_jump) | (gaps < 1 - rules.max_jump),
        "volume starts or stops": without_volume[1:] != without_volume[:-1],
        "close-only history": close_only[1:] != close_only[:-1],
    }


def _nonzero(counts: dict[str, int]) -> dict[str, int]:
    return {reason: count for reason, count in counts.items() if count}
