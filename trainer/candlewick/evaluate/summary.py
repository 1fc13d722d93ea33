"""From the scores of windows to means with intervals, and to paired comparisons."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, product
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from candlewick.evaluate.results import (
    ALL,
    ERRORS,
    NULLS,
    PACES,
    STANDARD,
    TITLES,
    Board,
    Comparison,
    Evaluation,
    JointResults,
    Reliability,
    corrected,
)
from candlewick.evaluate.verdict import choose_contests, verdict
from candlewick.windows.breaches import breach_rate, repeat_rate
from candlewick.windows.corpus import LeftOut
from candlewick.windows.quantiles import DECILES
from candlewick.windows.risk import COMMON_LEVEL, RISK_LEVELS
from candlewick.windows.scores import ENDS, FEWEST_PATHS_TO_HALVE, Scores
from candlewick.windows.significance import Estimate, Sample, intraday_windows
from candlewick_data.bars import Floats

CHANCE_BINS = 10
FEWEST_IN_A_BIN = 20


class Part(NamedTuple):
    """Some rows of the table of windows, in blocks of time of their own."""

    windows: pd.DataFrame
    sample: Sample

    @classmethod
    def of(cls, windows: pd.DataFrame) -> Self:
        """Takes the rows with their labels in the whole table."""
        return cls(windows, Sample.of_windows(windows))

    def rows_of(self, scores: Scores) -> pd.DataFrame:
        """Returns a model's scores of these windows."""
        return scores.by_window.loc[self.windows.index]


def summarise(
    scores: Mapping[str, Scores],
    windows: pd.DataFrame,
    contenders: Sequence[str],
    baselines: Sequence[str],
    against: str | None,
    warnings: list[str],
    left_out: LeftOut,
    joint: tuple[dict[str, JointResults], dict[str, int]] | None = None,
) -> Evaluation:
    """Averages the scores, compares each of the `contenders` with every other model, and gives a verdict."""
    whole = Part.of(windows)
    groups = parts_by(windows, "group")
    paces = _paces(windows)
    parts = {ALL: whole} | paces | groups
    board = _board(scores, whole)
    board = dict(sorted(board.items(), key=lambda row: row[1].get("pinball", Estimate(math.inf)).value))
    scores = {name: scores[name] for name in [*contenders, *board]}
    contests = choose_contests(board, contenders, baselines, against)
    opponents = dict.fromkeys([*(contest.against for contest in contests), against, STANDARD])

    def boards(divided: Mapping[str, Part]) -> dict[str, Board]:
        return {name: _board(scores, part) for name, part in divided.items()}

    results = Evaluation(
        warnings=[*warnings, *_path_warnings(scores)],
        scope=_scope(whole, paces) + _omissions(left_out),
        verdict=[],
        leaderboard=board,
        comparisons=_compare(scores, whole.sample, contenders or list(scores)),
        by_asset_class=boards(parts_by(windows, "asset_class")),
        by_frequency=boards(parts_by(windows, "frequency")),
        by_horizon={name: _by_horizon(each, whole.sample) for name, each in scores.items()},
        reliability={
            name: _reliability(each.by_window, whole.sample)
            for name, each in scores.items()
            if "coverage_80" in each.by_bar
        },
        left_out=left_out,
        by_group=boards(groups),
        window_counts={name: len(part.windows) for name, part in parts.items()},
        relative={name: _ratios_to(name, scores, parts) for name in opponents if name in scores},
    )
    results.joint, results.origin_counts = joint or ({}, {})
    results.verdict = verdict(results, contests)
    return results


def parts_by(windows: pd.DataFrame, column: str) -> dict[str, Part]:
    """Returns the windows that have each value of a column."""
    return {str(name): Part.of(rows) for name, rows in windows.groupby(column)}


def _paces(windows: pd.DataFrame) -> dict[str, Part]:
    """The daily windows and the intraday ones, if there are both."""
    intraday = intraday_windows(windows)
    if intraday.all() or not intraday.any():
        return {}
    return dict(zip(PACES, (Part.of(windows[~intraday]), Part.of(windows[intraday])), strict=True))


def _board(scores: Mapping[str, Scores], part: Part) -> Board:
    board = {}
    for name, each in scores.items():
        rows = part.rows_of(each)
        means = {key: _estimate(key, rows[key].to_numpy(), part.sample) for key in _defined(rows)}
        board[name] = means | tails(rows, part)
    return board


def _by_horizon(scores: Scores, sample: Sample) -> dict[str, list[Estimate]]:
    return {key: [_estimate(key, bar, sample) for bar in values.T] for key, values in scores.by_bar.items()}


def _defined(by_window: pd.DataFrame) -> list[str]:
    return [key for key in TITLES if key in by_window and np.isfinite(by_window[key].to_numpy()).any()]


def _estimate(key: str, values: Floats, sample: Sample) -> Estimate:
    """Of one model's score. An error has no level of chance, so only a comparison gives it a p-value."""
    estimate = sample.mean(values, NULLS.get(key, 0.0))
    return replace(estimate, p=math.nan) if key in ERRORS else estimate


def tails(rows: pd.DataFrame, part: Part) -> dict[str, Estimate]:
    """Returns the tests of the value at risk and the expected shortfall, at the levels that paths reach."""
    found = {}
    for percent, end in product(RISK_LEVELS, ENDS):
        place = f"{percent}_{end}"
        if f"breach_{place}" not in rows or rows[f"breach_{place}"].isna().any():
            continue
        breaches = rows[f"breach_{place}"].to_numpy()
        common = rows[f"breach_{COMMON_LEVEL}_{end}"].to_numpy()
        found[f"breach_{place}"] = breach_rate(breaches, percent / 100, common, part.sample)
        losses, shortfalls = rows[[f"tail_loss_{place}", f"shortfall_{place}"]].to_numpy().T
        ratio = relative(losses, shortfalls, part.sample).shifted(1)
        # Losses in a tail are too skewed for a p-value that holds its size, so the breaches carry the test.
        found[f"shortfall_ratio_{place}"] = Estimate(ratio.value)
        if end == "first":  # later bars of neighbouring windows overlap, so their breaches must come in runs
            found[f"repeat_{percent}"] = repeat_rate(breaches, part.windows)
    return {key: each for key, each in found.items() if math.isfinite(each.value)}


def _scope(whole: Part, paces: Mapping[str, Part]) -> str:
    windows = whole.windows
    first = pd.Timestamp(windows["first_bar"].min())
    last = pd.Timestamp(windows["last_bar"].max())
    worth = f"{whole.sample.effective_blocks:.0f} independent periods"
    if paces:
        daily, intraday = (part.sample.effective_blocks for part in paces.values())
        worth = f"{daily:.0f} independent periods of daily bars, and {intraday:.0f} of intraday bars"
    scope = (
        f"{len(windows):,} windows of {windows.groupby(['group', 'symbol']).ngroups:,} series, "
        f"from {first:%Y-%m-%d} to {last:%Y-%m-%d}. They are worth about {worth}."
    )
    if whole.sample.too_short:
        scope += " That is too few for overall intervals: test on a longer period, or with a shorter horizon."
    return scope


def _omissions(left_out: LeftOut) -> str:
    if not (count := sum(left_out.windows.values())):
        return ""
    reasons = "; ".join(f"{windows:,} for {reason}" for reason, windows in left_out.windows.items())
    return (
        f" Of {left_out.considered:,} windows considered, {count:,} ({count / left_out.considered:.1%}) "
        f"could not be scored: {reasons}."
    )


def _path_warnings(scores: Mapping[str, Scores]) -> Iterator[str]:
    for name, each in scores.items():
        if 1 < each.paths < FEWEST_PATHS_TO_HALVE:
            yield (
                f"{name} has just {each.paths} paths, so its pinball loss, MAE and coverage look worse than "
                f"they are. Give at least {FEWEST_PATHS_TO_HALVE} to judge those."
            )


def _compare(scores: Mapping[str, Scores], sample: Sample, contenders: Sequence[str]) -> list[Comparison]:
    comparisons = list(_pairs(scores, sample, contenders))
    for comparison, p in zip(comparisons, corrected([each.change for each in comparisons]), strict=True):
        comparison.p = p
    return comparisons


def _pairs(scores: Mapping[str, Scores], sample: Sample, contenders: Sequence[str]) -> Iterator[Comparison]:
    for model, against in combinations(scores, 2):
        if model not in contenders:
            continue
        ours = scores[model]
        theirs = scores[against]
        gaps = ours.by_window - theirs.by_window
        differences = {key: sample.mean(gaps[key].to_numpy()) for key in _defined(gaps)}
        if key := next((key for key in ("crps", "pinball", "qlike") if key in differences), None):
            changes = _changes(ours.by_window, theirs.by_window, sample)
            by_horizon: dict[str, list[Estimate]] = {
                name: [
                    relative(*bar, sample)
                    for bar in zip(ours.by_bar[name].T, theirs.by_bar[name].T, strict=True)
                ]
                for name in ("crps", "pinball")
                if name in differences
            }
            median = changes.get("median_mae") if (ours.paths == 1) != (theirs.paths == 1) else None
            yield Comparison(
                model, against, differences, key, changes[key], math.nan, median, changes, by_horizon
            )


def _ratios_to(against: str, scores: Mapping[str, Scores], parts: Mapping[str, Part]) -> dict[str, Board]:
    """By model, part and score."""
    ratios: dict[str, Board] = {model: {} for model in scores if model != against}
    for name, part in parts.items():
        theirs = part.rows_of(scores[against])
        for model, by_part in ratios.items():
            changes = _changes(part.rows_of(scores[model]), theirs, part.sample)
            by_part[name] = {key: as_ratio(change) for key, change in changes.items()}
    return ratios


def as_ratio(change: Estimate) -> Estimate:
    """Turns a relative change into a ratio, which is never below 0."""
    ratio = change.shifted(1)
    return replace(ratio, low=0.0) if ratio.low < 0 <= ratio.value else ratio


def _changes(ours: pd.DataFrame, theirs: pd.DataFrame, sample: Sample) -> dict[str, Estimate]:
    """Of each error that both have."""
    changes = {}
    for key in ERRORS:
        if key in ours and key in theirs:
            pair = ours[key].to_numpy(), theirs[key].to_numpy()
            if np.isfinite(np.subtract(*pair)).any():
                changes[key] = relative(*pair, sample)
    return changes


def relative(ours: Floats, theirs: Floats, sample: Sample) -> Estimate:
    """Returns the difference as a share of `theirs`, on the windows where both are defined."""
    gaps = ours - theirs
    gap = sample.mean(gaps)
    base = sample.mean(np.where(np.isfinite(gaps), theirs, np.nan)).value
    base = base if base > 0 else math.nan
    return Estimate(gap.value / base, gap.low / base, gap.high / base, gap.p)


def _reliability(by_window: pd.DataFrame, sample: Sample) -> Reliability:
    moved = by_window[by_window["true_return"] != 0]
    chances = pd.DataFrame({"chance": moved["chance_up"], "up": moved["true_return"] > 0})
    bins = chances.groupby(np.floor(CHANCE_BINS * chances["chance"] + 0.5))
    means = bins.mean()[bins.size() >= FEWEST_IN_A_BIN]
    return Reliability(
        levels=DECILES.tolist(),
        share_below=[float(sample.weights @ by_window[f"below_{level:g}"]) for level in DECILES],
        chance_up=means["chance"].tolist(),
        share_up=means["up"].tolist(),
    )
