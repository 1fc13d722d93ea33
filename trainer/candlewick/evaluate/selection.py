"""Draws the windows that the settings ask for, and says why a group has none."""

from collections.abc import Iterable, Iterator

from candlewick.evaluate.config import EvaluateConfig
from candlewick.windows.corpus import SHORTEST_CONTEXT, Corpus, Group, LeftOut
from candlewick.windows.draw import draw_windows
from candlewick.windows.windows import Windows
from candlewick_data.errors import CandlewickError
from candlewick_data.split import iso

NONE_SCORABLE = (
    "Every window that was drawn lacks a clean context or an outcome that can be scored. "
    "`candlewick inspect` shows what cuts a series."
)


def select_windows(corpus: Corpus, config: EvaluateConfig) -> tuple[Windows, LeftOut, list[str]]:
    """Returns the windows of a study, an account of those that were left out, and warnings."""
    spans = {group: config.span(group.frequency) for group in _wanted_groups(corpus, config)}
    since, until = config.period
    windows, left_out, too_short = draw_windows(
        corpus,
        spans,
        config.windows,
        config.assets,
        config.seed,
        since if config.since else None,
        until if config.until else None,
    )
    left_out.groups = {str(group): _why_too_short(corpus, group, config) for group in too_short}
    scored = set(windows.table.get("group", ()))
    for group in map(str, spans):
        if group not in scored:
            left_out.groups.setdefault(group, NONE_SCORABLE)
    omitted = [f"The {group} series are left out. {why}" for group, why in left_out.groups.items()]
    if not windows:
        raise CandlewickError("\n".join(["There is no window to score.", *omitted]))
    warnings = [*omitted, *_unmatched(spans, config), *corpus.warnings(windows.table, left_out)]
    return windows, left_out, warnings


def _wanted_groups(corpus: Corpus, config: EvaluateConfig) -> list[Group]:
    held = sorted(corpus.groups)
    wanted = [
        group
        for group in held
        if (not config.classes or group.asset_class in config.classes)
        and (not config.frequencies or group.frequency in config.frequencies)
    ]
    if not wanted:
        raise CandlewickError(
            "No series is of the `classes` and `frequencies` that are set. "
            f"The data has {', '.join(map(str, held))}."
        )
    return wanted


def _unmatched(groups: Iterable[Group], config: EvaluateConfig) -> Iterator[str]:
    found = {label for group in groups for label in group}
    if missing := [label for label in (*config.classes, *config.frequencies) if label not in found]:
        yield f"No {' or '.join(missing)} series was found to score."


def _why_too_short(corpus: Corpus, group: Group, config: EvaluateConfig) -> str:
    """With the settings that would give the group some windows."""
    horizon = config.span(group.frequency).horizon
    end = f"to {config.until}" if config.until else "on"
    period = f"from {config.since or corpus.held_out_from} {end}"
    why = f"None has a context and a horizon of {horizon} bars {period}."
    longest = max(corpus.groups[group], key=lambda segment: corpus.lengths[segment])
    bars = corpus.lengths[longest]
    if bars <= SHORTEST_CONTEXT:
        return (
            f"{why} The longest has {bars} bars, and a context needs {SHORTEST_CONTEXT}. Give more history."
        )
    settings = ["until=null"] if config.until else []
    if bars - SHORTEST_CONTEXT < horizon:
        horizon = (bars - SHORTEST_CONTEXT + 1) // 2
        key = f"spans.{group.frequency}.horizon" if group.frequency in config.spans else "horizon"
        settings.append(f"{key}={horizon}")
    first = max(min(bars * 9 // 10, bars - 2 * horizon), SHORTEST_CONTEXT)
    settings.append(f"since={iso(corpus.time_at(longest, first))}")
    return f"{why} Set an earlier `since` or a shorter horizon, as with: {' '.join(settings)}"
