"""The results of an evaluation, and the names of its scores."""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from candlewick.evaluate.diagnostics import Diagnostics
from candlewick.windows.corpus import LeftOut
from candlewick.windows.scores import ENDS, LOSSES
from candlewick.windows.significance import Estimate
from candlewick_data.errors import CandlewickError

BANDS = (50, 80, 90)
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
    "high_crps": "CRPS of the high",
    "low_crps": "CRPS of the low",
    "volume_crps": "CRPS of volume",
}
TITLES |= {f"{key}_{end}": f"{TITLES[key]}, {end} bar" for key in ("crps", "pinball") for end in ENDS}
TITLES |= {f"coverage_{band}_{end}": f"{band}% band, {end} bar" for end in ENDS for band in BANDS}
ERRORS = (
    *LOSSES,
    *("crps_first", "crps_last", "pinball_first", "pinball_last"),
    *("qlike", "volatility_mae", "log_volatility_mae"),
    *("high_crps", "low_crps", "volume_crps"),
)
# What a coin scores, and what a band should cover. The other scores that are not errors are tested against 0.
NULLS = {"direction": 0.5, "brier": 0.25}
NULLS |= {f"coverage_{band}{end}": band / 100 for band in BANDS for end in ("", "_first", "_last")}
SIGNIFICANCE = 0.05
STANDARD = "range"  # every model's ratios to it are kept, even where another baseline is the best
# The parts of the windows that have ratios of their own, beside each group.
ALL = "all"
PACES = ("daily bars", "intraday bars")

Board = dict[str, dict[str, Estimate]]  # by model, then by score


@dataclass
class Comparison:
    """A paired test of one model against another. As text, it is a sentence."""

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
        sentence = finding(self.model, self.against, self.score, self.change, self.p)
        return sentence + (median_note(self.median_change) if self.median_change else "")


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
class JointResults:
    """How well paths of several series go together, for one kind of basket or for pairs. Each is by group."""

    scores: dict[str, Board] = field(default_factory=dict)
    over_range: dict[str, Board] = field(default_factory=dict)  # each model's errors over those of `range`
    over_independent: dict[str, Board] = field(default_factory=dict)  # and over its own with shuffled paths


@dataclass
class CoverageOverTime:
    """How often each model's 80% band held the first close, in one stretch of origins after another."""

    timestamps: list[str]  # the last origin of each
    shares: dict[str, list[float]]


@dataclass
class Evaluation:
    """The results of `evaluate_models` or `score`, as evaluation.json holds them."""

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
    by_group: dict[str, Board] = field(default_factory=dict)  # of asset class and frequency
    window_counts: dict[str, int] = field(default_factory=dict)  # of all, of each pace and of each group
    relative: dict[str, dict[str, Board]] = field(default_factory=dict)  # by opponent: what `ratios` returns
    # The median number of bars in a history, by frequency, and how many of those each model read.
    bars_given: dict[str, int] = field(default_factory=dict)
    bars_read: dict[str, dict[str, int]] = field(default_factory=dict)
    joint: dict[str, JointResults] = field(default_factory=dict)  # "equal-weight", "long-short" and "pairs"
    origin_counts: dict[str, int] = field(default_factory=dict)  # of those that several series share
    # Only `score` fills in these two.
    drifted: list[str] = field(default_factory=list)  # the models whose coverage is off beyond chance
    coverage_over_time: CoverageOverTime | None = None

    def to_frame(self) -> pd.DataFrame:
        """Returns the leaderboard without its intervals."""
        rows = {
            name: {key: each.value for key, each in row.items()} for name, row in self.leaderboard.items()
        }
        return pd.DataFrame.from_dict(rows, orient="index").reindex(list(rows))

    def ratios(self, against: str | None = None) -> pd.DataFrame:
        """Returns each model's errors over those of another, by default the verdict's first opponent.

        The rows are by `group` (with "all"), `score` and `model`. The columns are the `ratio`, the `low` and
        `high` ends of its 95% interval, its uncorrected `p`, and the group's `windows`.
        """
        against = against or next(iter(self.relative), "another model")
        if against not in self.relative:
            raise CandlewickError(
                f"These results hold no ratios to {against}. They have those to "
                f"{', '.join(self.relative) or 'none'}. Evaluate again, and name it in `against`."
            )
        rows = [
            (part, key, model, *astuple(ratio), self.window_counts[part])
            for model, by_part in self.relative[against].items()
            for part, by_score in by_part.items()
            for key, ratio in by_score.items()
        ]
        labels = ["group", "score", "model"]
        table = pd.DataFrame(rows, columns=[*labels, "ratio", "low", "high", "p", "windows"])
        return table.set_index(labels).sort_index()


def corrected(estimates: Sequence[Estimate]) -> list[float]:
    """Returns the p-values after Holm's correction. Those that are unknown stay so, and do not count."""
    values = np.array([each.p for each in estimates])
    # That of statsmodels collects garbage on each call, which takes seconds of a small study.
    order = values.argsort()[: np.isfinite(values).sum()]
    values[order] = np.maximum.accumulate(values[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return list(map(float, values))


def finding(model: str, against: str, score: str, change: Estimate, p: float) -> str:
    """Returns a sentence on the relative change of a score, whose corrected p-value is `p`."""
    size = f"{TITLES[score]} {change.value:+.1%}"
    if math.isnan(p):
        return f"The period is too short to tell {model} from {against} ({size})."
    evidence = f"{size}, 95% interval {change.low:+.1%} to {change.high:+.1%}, corrected p = {p:.2g}"
    if p >= SIGNIFICANCE:
        why = ", given the number of comparisons" if change.p < SIGNIFICANCE else ""
        return f"The data cannot tell {model} from {against}{why} ({evidence})."
    return f"{model} is {'better' if change.value < 0 else 'worse'} than {against} ({evidence})."


def median_note(change: Estimate) -> str:
    """Returns what must follow a finding, if just one of its two models is a single path."""
    interval = "" if math.isnan(change.p) else f" (95% interval {change.low:+.1%} to {change.high:+.1%})"
    return (
        " Any sensible band beats a single path, so compare medians: "
        f"the MAE of the median differs by {change.value:+.1%}{interval}."
    )
