"""Whether bands still hold what they should: of late, and over the whole log."""

import math
from collections.abc import Mapping
from itertools import product

import numpy as np
import pandas as pd

from candlewick.evaluate.results import SIGNIFICANCE, STANDARD, CoverageOverTime, corrected
from candlewick.windows.breaches import breach_rate
from candlewick.windows.scores import ENDS, Scores
from candlewick.windows.significance import Estimate, Sample, time_blocks

BAND = 80
SCORE = f"coverage_{BAND}"
RECENT_SHARE = 0.25  # of the origins
MOST_POINTS = 20  # of the chart


def judge_drift(model: str, scores: Mapping[str, Scores], windows: pd.DataFrame) -> tuple[bool, str]:
    """Returns whether a model's coverage is off beyond chance, and a sentence that says so."""
    if SCORE not in scores[model].by_bar:
        return False, f"{model} has a single path, so it has no coverage to watch."
    origins = np.unique(windows["origin"])
    recent = windows[windows["origin"] >= origins[-math.ceil(len(origins) * RECENT_SHARE)]]
    spans = {
        f"since {pd.Timestamp(recent['first_bar'].min()):%Y-%m-%d}": recent,
        "over the whole log": windows,
    }
    ends = ENDS if windows["horizon"].max() > 1 else ["first"]
    tests = list(product(spans, ends))
    found = [_coverage(scores[model], spans[span], end) for span, end in tests]
    ps = np.array(corrected(found))
    # The most significant, or else the first that has an interval.
    drifted = bool((ps < SIGNIFICANCE).any())
    shown = int(np.nanargmin(ps) if drifted else np.isfinite(ps).argmax())
    span, end = tests[shown]
    held = found[shown]
    figures = f"its {BAND}% band held {held.value:.1%} of the closes at the {end} bar {span}"
    if math.isnan(held.p):
        return False, f"It is too early to tell whether the coverage of {model} has drifted: {figures}."
    figures += f" (95% interval {held.low:.1%} to {held.high:.1%}, corrected p = {ps[shown]:.2g})"
    if STANDARD in scores and SCORE in scores[STANDARD].by_bar:
        figures += f", and that of {STANDARD} {_coverage(scores[STANDARD], spans[span], end).value:.1%}"
    if not drifted:
        return False, f"The coverage of {model} shows no drift: {figures}."
    fault = "narrow" if held.value < BAND / 100 else "wide"
    return True, f"The coverage of {model} has drifted, and its bands are too {fault}: {figures}."


def coverage_over_time(scores: Mapping[str, Scores], windows: pd.DataFrame) -> CoverageOverTime | None:
    """Returns the coverage at the first bar in equal shares of the windows, if there are several origins."""
    origins = windows["origin"].to_numpy()
    blocks = time_blocks(origins, origins, MOST_POINTS)
    shares = {
        name: each.by_window[f"{SCORE}_first"].groupby(blocks).mean().tolist()
        for name, each in scores.items()
        if SCORE in each.by_bar
    }
    if not (shares and blocks.any()):
        return None
    ends = pd.to_datetime(windows["origin"].groupby(blocks).max())
    return CoverageOverTime([end.isoformat() for end in ends], shares)


def _coverage(scores: Scores, windows: pd.DataFrame, end: str) -> Estimate:
    """First bars do not overlap, so their blocks of time are short and show a change soonest."""
    sample = Sample.of_windows(windows.assign(reach=windows["origin"]) if end == "first" else windows)
    misses = 1 - scores.by_window.loc[windows.index, f"{SCORE}_{end}"].to_numpy()
    missed = breach_rate(misses, 1 - BAND / 100, misses, sample)
    return Estimate(1 - missed.value, 1 - missed.high, 1 - missed.low, missed.p)
