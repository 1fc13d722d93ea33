"""From the scores of windows to tables with intervals, and a verdict in words."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.stats.multitest import multipletests

from candlewick.evaluate.diagnostics import Diagnostics
from candlewick.windows.corpus import LeftOut
from candlewick.windows.quantiles import DECILES
from candlewick.windows.scores import FEWEST_PATHS_TO_HALVE, LOSSES, Scores
from candlewick.windows.significance import Estimate, Sample
from candlewick_data.bars import Floats

TITLES = {
    "crps": "CRPS",
    "pinball": "Pinball",
    "median_mae": "Median's MAE",
    "coverage_80": "80% band covers",
    "brier": "Brier",
    "direction": "Direction",
    "price_series_ic": "Price-series IC",
    "price_series_rank_ic": "Price-series RankIC",
    "return_ic": "Return IC",
    "return_rank_ic": "Return RankIC",
    "cross_sectional_rank_ic": "Cross-sectional RankIC",
    "volatility_mae": "Volatility MAE",
    "log_volatility_mae": "Log volatility MAE",
    "volatility_r2": "Volatility R²",
    "qlike": "QLIKE",
}
ERRORS = (*LOSSES, "qlike", "volatility_mae", "log_volatility_mae")
# What a coin scores, and what a band should cover. The other scores that are not errors are tested against 0.
NULLS = {"direction": 0.5, "brier": 0.25, "coverage_50": 0.5, "coverage_80": 0.8, "coverage_90": 0.9}
SIGNIFICANCE = 0.05
CHANCE_BINS = 10
FEWEST_IN_A_BIN = 20

Board = dict[str, dict[str, Estimate]]  # by model, then by score


@dataclass
class Comparison:
    """A paired test of one model against another. As text, it is a sentence of the verdict."""

    model: str
    against: str
    differences: dict[str, Estimate]  # the model's scores less the other's
    score: str  # the one that decides: CRPS, or the best that both models have
    change: Estimate  # of that score, as a share of the other's
    p: float = math.nan  # after Holm's correction for the number of comparisons
    # The change in the median's MAE, if just one of the two is a single path. Only that is a fair contest.
    median_change: Estimate | None = None
    changes: dict[str, Estimate] = field(default_factory=dict)  # as `change`, of each score that is an error
    changes_by_horizon: dict[str, list[Estimate]] = field(default_factory=dict)

    def __str__(self) -> str:
        if (median := self.median_change) is None:
            return self._finding
        interval = "" if math.isnan(median.p) else f" (95% interval {median.low:+.1%} to {median.high:+.1%})"
        return (
            f"{self._finding} Any sensible band beats a single path, so compare medians: "
            f"the MAE of the median differs by {median.value:+.1%}{interval}."
        )

    @property
    def _finding(self) -> str:
        change = self.change
        size = f"{TITLES[self.score]} {change.value:+.1%}"
        if math.isnan(self.p):
            return f"The period is too short to tell {self.model} from {self.against} ({size})."
        evidence = f"{size}, 95% interval {change.low:+.1%} to {change.high:+.1%}, corrected p = {self.p:.2g}"
        if self.p >= SIGNIFICANCE:
            why = ", given the number of comparisons" if change.p < SIGNIFICANCE else ""
            return f"The data cannot tell {self.model} from {self.against}{why} ({evidence})."
        return (
            f"{self.model} is {'better' if change.value < 0 else 'worse'} than {self.against} ({evidence})."
        )


@dataclass
class Reliability:
    """How often the close fell below each decile, and ended up when it was given a certain chance to."""

    levels: list[float]
    share_below: list[float]
    chance_up: list[float]
    share_up: list[float]


@dataclass
class SampleForecast:
    """The forecast of one window in prices, for a chart."""

    model: str
    series: str
    timestamps: list[str]  # of the candles, and then of the horizon
    candles: list[list[float]]
    paths: list[list[float]]
    deciles: list[list[float]]
    truth: list[float]


@dataclass
class Evaluation:
    """The results of `evaluate_models`, as evaluation.json holds them."""

    warnings: list[str]
    scope: str
    verdict: list[str]
    leaderboard: Board  # best first
    comparisons: list[Comparison]
    by_asset_class: dict[str, Board]
    by_frequency: dict[str, Board]
    by_horizon: dict[str, dict[str, list[Estimate]]]  # by model and score, for each bar
    reliability: dict[str, Reliability]
    diagnostics: dict[str, Diagnostics] = field(default_factory=dict)
    fans: list[SampleForecast] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    left_out: LeftOut = field(default_factory=LeftOut)

    def to_frame(self) -> pd.DataFrame:
        """Returns the leaderboard without its intervals."""
        rows = {
            name: {key: each.value for key, each in row.items()} for name, row in self.leaderboard.items()
        }
        return pd.DataFrame.from_dict(rows, orient="index").reindex(list(rows))


def summarise(
    scores: Mapping[str, Scores],
    windows: pd.DataFrame,
    contenders: list[str],
    warnings: list[str],
    left_out: LeftOut,
) -> Evaluation:
    """Averages the scores, and compares each of the `contenders` with every other model."""
    sample = Sample.of_windows(windows)
    board = _board(scores, windows)
    board = dict(sorted(board.items(), key=lambda row: row[1].get("pinball", Estimate(math.inf)).value))
    scores = {name: scores[name] for name in [*contenders, *board]}
    comparisons = _compare(scores, sample, contenders or list(scores))

    def boards_by(column: str) -> dict[str, Board]:
        return {str(part): _board(scores, rows) for part, rows in windows.groupby(column)}

    first, last = (pd.Timestamp(time) for time in (windows["first_bar"].min(), windows["last_bar"].max()))
    scope = (
        f"{len(windows):,} windows of {windows.groupby(['group', 'symbol']).ngroups:,} series, "
        f"from {first:%Y-%m-%d} to {last:%Y-%m-%d}. "
        f"They are worth about {sample.effective_blocks:.0f} independent periods."
    )
    if sample.too_short:
        scope += " That is too few for intervals: test on a longer period, or with a shorter horizon."
    scope += _omissions(left_out)
    by_horizon = {
        name: {key: [_estimate(key, bar, sample) for bar in values.T] for key, values in each.by_bar.items()}
        for name, each in scores.items()
    }
    reliability = {
        name: _reliability(each.by_window, sample)
        for name, each in scores.items()
        if "coverage_80" in each.by_bar
    }
    warnings = warnings + [
        f"{name} has just {each.paths} paths, so its pinball loss, MAE and coverage look worse than they "
        f"are. Give at least {FEWEST_PATHS_TO_HALVE} to judge those."
        for name, each in scores.items()
        if 1 < each.paths < FEWEST_PATHS_TO_HALVE
    ]
    verdict = list(map(str, comparisons))
    parts = boards_by("asset_class"), boards_by("frequency")
    return Evaluation(
        warnings, scope, verdict, board, comparisons, *parts, by_horizon, reliability, left_out=left_out
    )


def _board(scores: Mapping[str, Scores], windows: pd.DataFrame) -> Board:
    sample = Sample.of_windows(windows)
    return {name: _means(each.by_window.loc[windows.index], sample) for name, each in scores.items()}


def _means(by_window: pd.DataFrame, sample: Sample) -> dict[str, Estimate]:
    return {key: _estimate(key, by_window[key].to_numpy(), sample) for key in _defined(by_window)}


def _differences(by_window: pd.DataFrame, sample: Sample) -> dict[str, Estimate]:
    return {key: sample.mean(by_window[key].to_numpy()) for key in _defined(by_window)}


def _defined(by_window: pd.DataFrame) -> list[str]:
    return [key for key in TITLES if key in by_window and np.isfinite(by_window[key]).any()]


def _estimate(key: str, values: Floats, sample: Sample) -> Estimate:
    """Of one model's score. An error has no level of chance, so only a comparison gives it a p-value."""
    estimate = sample.mean(values, NULLS.get(key, 0.0))
    return replace(estimate, p=math.nan) if key in ERRORS else estimate


def _omissions(left_out: LeftOut) -> str:
    if not (count := sum(left_out.windows.values())):
        return ""
    reasons = "; ".join(f"{windows:,} for {reason}" for reason, windows in left_out.windows.items())
    return (
        f" Of {left_out.considered:,} windows considered, {count:,} ({count / left_out.considered:.1%}) "
        f"could not be scored: {reasons}."
    )


def _compare(scores: Mapping[str, Scores], sample: Sample, contenders: list[str]) -> list[Comparison]:
    comparisons = list(_pairs(scores, sample, contenders))
    if tested := [each for each in comparisons if not math.isnan(each.change.p)]:
        corrected = multipletests([each.change.p for each in tested], method="holm")[1]
        for comparison, p in zip(tested, corrected.tolist(), strict=True):
            comparison.p = p
    return comparisons


def _pairs(scores: Mapping[str, Scores], sample: Sample, contenders: list[str]) -> Iterator[Comparison]:
    for model, against in combinations(scores, 2):
        if model not in contenders:
            continue
        ours, theirs = scores[model], scores[against]
        differences = _differences(ours.by_window - theirs.by_window, sample)
        if key := next((key for key in ("crps", "pinball", "volatility_mae") if key in differences), None):
            changes = {
                name: _relative(ours.by_window[name].to_numpy(), theirs.by_window[name].to_numpy(), sample)
                for name in ERRORS
                if name in differences
            }
            by_horizon: dict[str, list[Estimate]] = {
                name: [
                    _relative(*bar, sample)
                    for bar in zip(ours.by_bar[name].T, theirs.by_bar[name].T, strict=True)
                ]
                for name in ("crps", "pinball")
                if name in differences
            }
            median = changes.get("median_mae") if (ours.paths == 1) != (theirs.paths == 1) else None
            yield Comparison(
                model, against, differences, key, changes[key], math.nan, median, changes, by_horizon
            )


def _relative(ours: Floats, theirs: Floats, sample: Sample) -> Estimate:
    gap = sample.mean(ours - theirs)
    base = sample.mean(theirs).value or math.nan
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
