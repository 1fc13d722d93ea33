"""The one judge of a bar, for training, forecasts, calibration and studies.

It reads only the bars that it is given. Later bars can change a verdict, so whatever a model sees at an
origin must be judged from the bars up to that origin.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from candlewick_data.bars import Bars, Flags, Floats, Integers
from candlewick_data.judge import jumps, spreads, ticks
from candlewick_data.judge.rules import CleaningConfig, FrequencyRules

NOT_FINITE = "missing or infinite price"
NOT_POSITIVE = "zero or negative price"
BAD_TICK = "bad tick"
FROZEN = "frozen run"
BAD_VOLUME = "bad tick in the volume"
NOT_ENCLOSED = "high or low inside the bar"
NO_VOLUME = "negative or infinite volume"

Findings = dict[str, Integers]  # by reason, the places of the bars


@dataclass
class Judgement:
    """What the judge found in one series, and the bars as it mended them."""

    bars: Bars  # repaired and filled in, with those that are left out still in place
    left_out: Findings = field(default_factory=dict)  # the close is missing, wrong or stale
    filled: Findings = field(default_factory=dict)  # the close is sound, and another value was made up
    repaired: Findings = field(default_factory=dict)  # set right from the bar's own values
    splits: dict[int, float] = field(default_factory=dict)  # by place, the new scale over the old
    real_jumps: list[int] = field(default_factory=list)  # opens past the jump limit that are no splits

    def flags(self, *reasons: str) -> Flags:
        """Returns the bars that are left out for these reasons, or for any."""
        flags = np.zeros(len(self.bars), bool)
        for reason in self.left_out.keys() & (reasons or self.left_out.keys()):
            flags[self.left_out[reason]] = True
        return flags

    def scales(self) -> Floats:
        """Returns, for each bar, what splits have multiplied its prices by since the first."""
        ratios = np.ones(len(self.bars))
        ratios[list(self.splits)] = list(self.splits.values())
        return ratios.cumprod()


def judge(bars: Bars, step: int, config: CleaningConfig, *, spread: bool = False) -> Judgement:
    """Judges the bars of one series, oldest first. Those of a `spread` may be 0 or negative."""
    case = _Case(bars, config.rules(step), config.max_range, spread)
    with np.errstate(all="ignore"):
        case.check_volume()
        case.check_missing_prices()
        case.check_frozen_runs()
        case.check_moves()
        case.enclose()
    return case.judgement


def runs(flags: Flags, least: int, below: float = math.inf) -> Flags:
    """Returns the flags that are in a run of at least `least`, and fewer than `below`."""
    if np.count_nonzero(flags) < least:
        return np.zeros(len(flags), bool)
    padded = np.concatenate([[False], flags, [False]])
    edges = (padded[1:] != padded[:-1]).nonzero()[0]
    lengths = edges[1::2] - edges[::2]
    edges = edges[((lengths >= least) & (lengths < below)).repeat(2)]
    if not len(edges):
        return np.zeros(len(flags), bool)
    return np.repeat(np.arange(len(edges) + 1) % 2 == 1, np.diff(edges, prepend=0, append=len(flags)))


def illiquid_runs(bars: Bars, rules: FrequencyRules) -> Flags:
    """Returns which bars are in a run without volume that is too long."""
    # A long stretch of moving prices without volume is a market that reports none, not one that is idle.
    return runs(bars.values[4] == 0, rules.max_zero_volume + 1, below=min(rules.min_bars, len(bars)))


class _Case:
    """A judgement in the making. The bars are copied only once something must change."""

    def __init__(self, bars: Bars, rules: FrequencyRules, max_range: float, spread: bool) -> None:
        self.judgement = Judgement(bars)
        self.given = bars
        self.rules = rules
        self.max_range = max_range
        self.spread = spread
        _, high, low, _ = bars.prices
        self.floor = -np.inf if spread else 0
        self.impossible = ~(bars.enclosed() & (low > self.floor) & (high < np.inf))
        self.live = np.ones(len(bars), bool)

    def check_volume(self) -> None:
        traded = self.given.candles[4:]
        if traded.min(initial=0) >= 0 and traded.max(initial=0) < np.inf:
            return
        wrong = ~((traded >= 0) & (traded < np.inf))
        self._writable()[4:6][wrong | wrong[0]] = 0
        # An amount that was made from a missing or negative price is no fault of its own.
        priced = ((self.given.prices > 0) & (self.given.prices < np.inf)).all(axis=0)
        _note(self.judgement.repaired, NO_VOLUME, np.flatnonzero(wrong.any(axis=0) & priced))

    def check_missing_prices(self) -> None:
        """Vendors mark a missing price with 0 or -1. A bar with a close is worth filling in."""
        if not self.impossible.any():
            return
        at = self.impossible.nonzero()[0]
        prices = self.given.prices[:, at]
        not_finite = ~np.isfinite(prices)
        missing = not_finite | (prices <= self.floor)
        if not missing.any():
            return
        marked = missing.any(axis=0) & ~not_finite.any(axis=0)
        for reason, found in ((NOT_FINITE, not_finite.any(axis=0)), (NOT_POSITIVE, marked)):
            self._leave_out(reason, at[found & missing[3]])
            _note(self.judgement.filled, reason, at[found & ~missing[3]])
        if (partly := missing.any(axis=0) & ~missing[3]).any():
            rows = self.live.nonzero()[0]
            previous = self.given.values[3, rows[np.maximum(rows.searchsorted(at[partly]) - 1, 0)]]
            _fill(self._writable(), at[partly], missing[:3, partly], previous)

    def check_frozen_runs(self) -> None:
        """A halt that the vendor filled with the last price would make a market look calm."""
        close = self.given.values[3]
        unchanged = self.live.copy()
        unchanged[:1] = False
        unchanged[1:] &= close[1:] == close[:-1]
        if unchanged.any():
            idle = unchanged & illiquid_runs(self.judgement.bars, self.rules)
            self._leave_out(FROZEN, (runs(unchanged, self.rules.max_unchanged + 1) | idle).nonzero()[0])

    def check_moves(self) -> None:
        rows = self.live.nonzero()[0]
        if len(rows) < 2:
            return
        bars = self.judgement.bars if len(rows) == len(self.live) else self.judgement.bars[rows]
        if self.spread:
            self._leave_out(BAD_TICK, rows[spreads.far_from_neighbours(bars)])
            return
        max_jump = self.rules.max_jump
        wrong = list[int]()
        strays = list[int]()
        for at, usual_range in ticks.suspects(bars, self.impossible[self.live], max_jump):
            if wrong and at <= wrong[-1]:
                continue
            if count := ticks.wrong_closes(bars, at, usual_range, max_jump):
                bars = bars if wrong or strays else _copy(bars)
                # Later bars are measured from the last sound close.
                bars.prices[:, at : at + count] = bars.values[3, at - 1] if at else bars.values[0, count]
                wrong += range(at, at + count)
                continue
            if any(stray := ticks.stray_prices(bars, at, usual_range, max_jump, self.max_range)):
                bars = bars if wrong or strays else _copy(bars)
                _fill(bars.values, np.array([at]), np.array(stray)[:, None], bars.values[3, [max(at - 1, 0)]])
                self._writable()[:, rows[at]] = bars.values[:, at]
                strays.append(at)
            if jumps.is_jump(bars, at, max_jump):
                if jumps.is_split(bars, at, usual_range):
                    self.judgement.splits[int(rows[at])] = float(bars.values[0, at] / bars.values[3, at - 1])
                else:
                    self.judgement.real_jumps.append(int(rows[at]))
        if wrong:
            self._leave_out_bad_ticks(rows[wrong], rows)
        if strays:
            _note(self.judgement.filled, BAD_TICK, rows[strays])
        self._check_volume_spikes(bars, rows)

    def enclose(self) -> None:
        if not (odd := self.impossible & ~self.judgement.flags(NOT_FINITE, NOT_POSITIVE, BAD_TICK)).any():
            return
        at = odd.nonzero()[0]
        prices = self.judgement.bars.prices[:, at]
        highest = prices.max(axis=0)
        lowest = prices.min(axis=0)
        if (loose := (highest > prices[1]) | (lowest < prices[2])).any():
            self._writable()[1:3, at] = highest, lowest
            _note(self.judgement.repaired, NOT_ENCLOSED, at[loose])

    def _leave_out_bad_ticks(self, wrong: Integers, rows: Integers) -> None:
        """A frozen run that repeats a bad tick is as wrong as the tick."""
        frozen = self.judgement.left_out.pop(FROZEN, wrong[:0])
        repeats = np.isin(rows[rows.searchsorted(frozen) - 1], wrong)
        self._leave_out(FROZEN, frozen[~repeats])
        self._leave_out(BAD_TICK, np.union1d(wrong, frozen[repeats]))

    def _check_volume_spikes(self, bars: Bars, rows: Integers) -> None:
        if len(at := ticks.volume_spikes(bars)):
            at = at[self.live[rows[at]]]
            self._writable()[4:6, rows[at]] = bars.values[4:6, np.abs(at - 1)]
            _note(self.judgement.filled, BAD_VOLUME, rows[at])

    def _leave_out(self, reason: str, at: Integers) -> None:
        self.live[at] = False
        _note(self.judgement.left_out, reason, at)

    def _writable(self) -> Floats:
        if self.judgement.bars is self.given:
            self.judgement.bars = _copy(self.given)
        return self.judgement.bars.values


def _copy(bars: Bars) -> Bars:
    return replace(bars, values=bars.values.copy())


def _note(findings: Findings, reason: str, at: Integers) -> None:
    if len(at):
        findings[reason] = at


def _fill(values: Floats, at: Integers, wrong: Flags, previous_closes: Floats) -> None:
    """Replaces the wrong opens, highs and lows [3, bars] with the least that the other prices allow."""
    prices = values[:4, at]
    volume = values[4, at]
    amount = values[5, at]
    # An amount that the reader made from the prices shares their fault.
    derived = np.isclose(amount, volume * prices.mean(axis=0)) | ~np.isfinite(prices).all(axis=0)
    prices[:3][wrong] = np.nan
    prices[1:3] = np.nanmax(prices, axis=0), np.nanmin(prices, axis=0)
    prices[0] = np.where(wrong[0], previous_closes.clip(prices[2], prices[1]), prices[0])
    values[:4, at] = prices
    values[5, at] = np.where(derived, volume * prices.mean(axis=0), amount)
