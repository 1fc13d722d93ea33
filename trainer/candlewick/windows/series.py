"""Whole series in memory as a corpus. Contexts are judged by their past, and outcomes with hindsight."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from candlewick.model.covariates import Covariate
from candlewick.windows.corpus import NO_CONTEXT, SHORTEST_CONTEXT, Corpus, Group, LeftOut
from candlewick.windows.cut import judge_and_cut
from candlewick.windows.history import History
from candlewick_data import judge
from candlewick_data.bars import Flags, Floats, Integers
from candlewick_data.covariates import Held
from candlewick_data.judge.rules import CleaningConfig
from candlewick_data.split import iso

ENDS = "a series that stops within the horizon"
NO_PRICE = "a missing, zero or negative close in the horizon"
BAD_TICK = "a bad tick in the horizon"
SPLIT = "an unadjusted split in the horizon"


@dataclass
class SeriesCorpus(Corpus):
    """Series as their files have them, each of which is one segment."""

    series: list[History]
    steps: list[int]  # the length of a bar in each
    kinds: list[Group]
    cleaning: CleaningConfig
    held_out_stamps: list[int]  # in each, the earliest that a scored bar may have
    held_out_from: str = ""
    covariates: Held = field(default_factory=dict)
    fingerprint: str = ""
    skipped: list[str] = field(default_factory=list)  # why each misread series is not among them

    def __post_init__(self) -> None:
        self.symbols = [history.symbol for history in self.series]
        self.zones = [history.zone for history in self.series]
        self.lengths = [len(history) for history in self.series]
        self.groups = {}
        for segment, group in enumerate(self.kinds):
            self.groups.setdefault(group, []).append(segment)
        self._instants = [history.clock(step) for history, step in zip(self.series, self.steps, strict=True)]
        self._judgements: dict[int, judge.Judgement] = {}

    def read(self, segment: int, start: int, stop: int) -> History:
        whole = self.series[segment]
        rows = slice(start, stop)
        covariates = {name: values[rows] for name, values in whole.covariates.items()}
        return History(whole.timestamps[rows], whole.bars[rows], whole.symbol, covariates, whole.zone)

    def times(self, segment: int, start: int, stop: int) -> Integers:
        return self.series[segment].timestamps[start:stop].view(np.int64)

    def instants(self, segment: int, start: int, stop: int) -> Integers:
        return self._instants[segment][start:stop]

    def held_out(self, segment: int) -> range:
        return range(self.bars_before(segment, self.held_out_stamps[segment]), self.lengths[segment])

    def context(
        self, segment: int, first: int, length: int, covariates: Sequence[Covariate] = (), horizon: int = 0
    ) -> History:
        step = self.steps[segment]
        return judge_and_cut(self.series[segment], first, length, step, self.cleaning, covariates, horizon)[0]

    def outcome(self, segment: int, first: int, horizon: int) -> Floats:
        return self._hindsight(segment).bars[first : first + horizon].candles.T

    def choose(
        self, candidates: pd.DataFrame, context: int, horizon: int, assets: int, left_out: LeftOut
    ) -> pd.DataFrame:
        """Takes the first series with a sound past, and only then leaves out what cannot be scored."""
        taken = Counter[int]()
        chosen = np.zeros(len(candidates), bool)
        for row, (segment, first, origin) in enumerate(candidates[["segment", "first", "origin"]].to_numpy()):
            if taken[origin] == assets:
                continue
            left_out.considered += 1
            if self._has_context(segment, first, context):
                chosen[row] = True
                taken[origin] += 1
            else:
                left_out.count(NO_CONTEXT, 1)
        return self._with_outcomes(candidates[chosen], horizon, left_out)

    def warnings(self, table: pd.DataFrame, left_out: LeftOut) -> Iterator[str]:
        yield from (f"Skipped. {reason}" for reason in self.skipped)
        jumps = []
        for segment, first, horizon in table[["segment", "first", "horizon"]].to_numpy().tolist():
            if within := [at for at in self._hindsight(segment).real_jumps if first <= at < first + horizon]:
                jumps.append(f"{self.symbols[segment]} on {iso(self.time_at(segment, within[0]))}")
        if jumps:
            yield (
                f"{len(jumps):,} of the windows hold an open far from the close before, as for {jumps[0]}. "
                "The bars show no sign of a split or a bad tick, so these moves are scored."
            )

    def _has_context(self, segment: int, first: int, length: int) -> bool:
        """Whether the bar before `first` is sound, and enough others are."""
        step = self.steps[segment]
        fewest = max(self.cleaning.rules(step).min_bars, SHORTEST_CONTEXT)
        _, sound = judge_and_cut(self.series[segment], first, max(length, fewest), step, self.cleaning)
        return bool(len(sound.rows) >= fewest and sound.rows[-1] == first - 1)

    def _with_outcomes(self, table: pd.DataFrame, horizon: int, left_out: LeftOut) -> pd.DataFrame:
        segments = table["segment"].to_numpy()
        firsts = table["first"].to_numpy()
        scorable = firsts + horizon <= table["stop"].to_numpy()
        left_out.count(ENDS, int((~scorable).sum()))
        for segment in np.unique(segments[scorable]).tolist():
            faults = _faults(self._hindsight(segment))
            for row in np.flatnonzero(scorable & (segments == segment)):
                ahead = slice(firsts[row], firsts[row] + horizon)
                if reasons := [reason for reason, flags in faults.items() if flags[ahead].any()]:
                    left_out.count(reasons[0], 1)
                    scorable[row] = False
        return table[scorable]

    def _hindsight(self, segment: int) -> judge.Judgement:
        """The whole series judged at once. That is for outcomes, and never for what a model sees."""
        if segment not in self._judgements:
            bars = self.series[segment].as_bars()
            self._judgements[segment] = judge.judge(bars, self.steps[segment], self.cleaning)
        return self._judgements[segment]


def _faults(judgement: judge.Judgement) -> dict[str, Flags]:
    """By reason, the bars whose move from the close before cannot be scored."""
    bad_ticks = judgement.flags(judge.BAD_TICK)
    # A close that looked sound at the origin may prove wrong, and then the move back from it is not real.
    bad_ticks[1:] |= bad_ticks[:-1].copy()
    splits = np.zeros(len(judgement.bars), bool)
    splits[list(judgement.splits)] = True
    no_price = judgement.flags(judge.NOT_FINITE, judge.NOT_POSITIVE)
    return {NO_PRICE: no_price, BAD_TICK: bad_ticks, SPLIT: splits}
