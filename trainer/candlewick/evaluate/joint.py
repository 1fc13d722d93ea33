"""From the scores of shared origins to the results on baskets and pairs."""

from collections.abc import Mapping

import pandas as pd

from candlewick.evaluate.results import ALL, STANDARD, JointResults
from candlewick.evaluate.summary import Part, as_ratio, parts_by, relative, tails
from candlewick.windows.baskets import BASKETS, PAIRS, TAIL_LOSSES, VARIOGRAMS
from candlewick.windows.significance import Estimate

ERRORS = (*TAIL_LOSSES, *VARIOGRAMS)


def summarise_joint(
    scores: Mapping[str, pd.DataFrame], windows: pd.DataFrame
) -> tuple[dict[str, JointResults], dict[str, int]]:
    """Returns results by subject from each model's `joint_scores`, and the origins in each part."""
    if not scores:
        return {}, {}
    reach = windows.groupby(["group", "origin"])["reach"].transform("max")
    origins = windows.assign(reach=reach).loc[next(iter(scores.values()))["window"].unique()]
    parts = {ALL: Part.of(origins)} | parts_by(origins, "group")
    results = {}
    for subject in (*BASKETS, PAIRS):
        found = results[subject] = JointResults()
        for name, part in parts.items():
            given = {model: _rows(table, subject, part, shuffled=False) for model, table in scores.items()}
            found.scores[name] = {model: _means(rows, part) for model, rows in given.items()}
            found.over_independent[name] = {
                model: _ratios(rows, _rows(scores[model], subject, part, shuffled=True), part)
                for model, rows in given.items()
            }
            if (standard := given.pop(STANDARD, None)) is not None:
                found.over_range[name] = {
                    model: _ratios(rows, standard, part) for model, rows in given.items()
                }
    return results, {name: len(part.windows) for name, part in parts.items()}


def _rows(scores: pd.DataFrame, subject: str, part: Part, shuffled: bool) -> pd.DataFrame:
    rows = scores[(scores["subject"] == subject) & (scores["shuffled"] == shuffled)]
    return rows.set_index("window").loc[part.windows.index].dropna(axis=1, how="all")


def _means(rows: pd.DataFrame, part: Part) -> dict[str, Estimate]:
    errors = {key: part.sample.mean(rows[key].to_numpy()) for key in ERRORS if key in rows}
    untested = {key: Estimate(each.value, each.low, each.high) for key, each in errors.items()}
    return untested | tails(rows, part)


def _ratios(ours: pd.DataFrame, theirs: pd.DataFrame, part: Part) -> dict[str, Estimate]:
    return {
        key: as_ratio(relative(ours[key].to_numpy(), theirs[key].to_numpy(), part.sample))
        for key in ERRORS
        if key in ours and key in theirs
    }
