"""The verdict: each model against the best baseline, or against one that is named, in a few sentences."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

from candlewick.evaluate.results import (
    ALL,
    PACES,
    SIGNIFICANCE,
    STANDARD,
    TITLES,
    Board,
    Evaluation,
    corrected,
    finding,
    median_note,
)
from candlewick.windows.baskets import EQUAL_WEIGHT
from candlewick.windows.risk import RISK_LEVELS, fewest_paths
from candlewick.windows.scores import ENDS
from candlewick.windows.significance import Estimate

SMALL_GROUP = 100  # windows. A group with no more than these gets no verdict of its own
# Prices and volatility are each judged by the first of these scores that both sides have.
SUBJECTS = (("crps", "pinball"), ("qlike",))


class Contest(NamedTuple):
    """One model against another, on one score."""

    model: str
    against: str
    score: str


def choose_contests(
    board: Board, models: Sequence[str], baselines: Sequence[str], against: str | None
) -> list[Contest]:
    """Returns what the verdict is about. The `board` lists everyone, best first."""
    ranked = [name for name in board if name in models]
    if against:
        judged = [name for name in models if name != against] or [name for name in board if name != against]
        return [each for name in judged for each in _against_best(board, name, [against])]
    if not (ranked and baselines):
        return list(_against_best(board, next(iter(board)), list(board)))
    contests = [each for name in models for each in _against_best(board, name, baselines)]
    between_models = _against_best(board, ranked[0], [name for name in ranked if name not in baselines])
    return [*contests, *between_models]


def verdict(results: Evaluation, contests: Sequence[Contest]) -> list[str]:
    """Returns the sentences, model by model."""
    changes = [_change(results, contest, ALL) for contest in contests]
    headlines = {}
    decided = {}
    for contest, change, p in zip(contests, changes, corrected(changes), strict=True):
        headlines[contest] = finding(*contest, change, p) + _single_path_note(results, contest)
        if p < SIGNIFICANCE:
            decided[contest] = _side(change)
    sentences = []
    for model in dict.fromkeys(contest.model for contest in contests):
        own = [contest for contest in contests if contest.model == model]
        sentences += [headlines[contest] for contest in own]
        sentences += _parts(results, own, decided)
        sentences += _value_at_risk(results.leaderboard, model, own[0].against)
        if results.joint and model in (board := results.joint[EQUAL_WEIGHT].scores[ALL]):
            sentences += _value_at_risk(board, model, STANDARD, f"{EQUAL_WEIGHT} baskets")
    return sentences


def _against_best(board: Board, model: str, rivals: Sequence[str]) -> Iterator[Contest]:
    for scores in SUBJECTS:
        for score in scores:
            able = {name: board[name][score].value for name in rivals if score in board[name]}
            able.pop(model, None)
            if able and score in board[model]:
                yield Contest(model, min(able, key=able.__getitem__), score)
                break


def _change(results: Evaluation, contest: Contest, part: str) -> Estimate:
    ratios = results.relative[contest.against][contest.model][part]
    return ratios.get(contest.score, Estimate(math.nan)).shifted(-1)


def _single_path_note(results: Evaluation, contest: Contest) -> str:
    pairs = (each for each in results.comparisons if {each.model, each.against} == set(contest[:2]))
    if contest.score == "qlike" or not any(each.median_change for each in pairs):
        return ""
    return median_note(_change(results, contest._replace(score="median_mae"), ALL))


def _parts(results: Evaluation, contests: Sequence[Contest], decided: Mapping[Contest, str]) -> Iterator[str]:
    """What daily or intraday bars show beyond the overall finding, and the groups where a model is worse."""
    counts = results.window_counts
    large = [group for group in results.by_group if SMALL_GROUP < counts[group] < counts[ALL]]
    found: dict[tuple[Contest, str], list[str]] = {}
    for parts in ([pace for pace in PACES if pace in counts], large):
        tests = list(product(contests, parts))
        changes = [_change(results, contest, part) for contest, part in tests]
        for (contest, part), change, p in zip(tests, changes, corrected(changes), strict=True):
            side = _side(change)
            is_news = side != decided.get(contest) if part in PACES else side == "worse"
            if p < SIGNIFICANCE and is_news:
                found.setdefault((contest, side), []).append(f"{part} ({change.value:+.1%})")
    for ((model, against, score), side), places in found.items():
        yield f"In {TITLES[score]}, {model} is {side} than {against} beyond chance on {', '.join(places)}."


def _side(change: Estimate) -> str:
    return "better" if change.value < 0 else "worse"


def _value_at_risk(board: Board, model: str, against: str, held: str = "windows") -> Iterator[str]:
    """At the rarest level that the model's paths reach."""
    percent = next((each for each in RISK_LEVELS if f"breach_{each}_first" in board[model]), None)
    if percent is None:
        return
    keys = [f"breach_{percent}_{end}" for end in ENDS]
    rates = [board[model][key] for key in keys]
    sentence = (
        f"The {percent}% value at risk of {model} is breached in {rates[0].value:.1%} of the {held} at "
        f"the first bar, and in {rates[1].value:.1%} at the last"
    )
    if against != model and keys[0] in board.get(against, {}):
        sentence += f" ({against}: {' and '.join(f'{board[against][key].value:.1%}' for key in keys)})"
    faults = [
        f"too {'often' if rate.value > percent / 100 else 'seldom'} at the {end} bar"
        for end, rate, p in zip(ENDS, rates, corrected(rates), strict=True)
        if p < SIGNIFICANCE
    ]
    if not math.isnan(rates[0].p):
        sentence += f". That is {' and '.join(faults) or 'within chance'}"
    if percent != (rarest := RISK_LEVELS[0]):
        sentence += f". Judging the {rarest}% level needs {fewest_paths(rarest)} paths"
    yield f"{sentence}."
