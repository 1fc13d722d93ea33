"""Which bars are later than a starting model's training, and which of the latest ones a run holds out."""

import numpy as np

from candlewick.model.bundle import Bundle
from candlewick_data.bars import Flags, Integers
from candlewick_data.mixture import Group
from candlewick_data.shards import Shards
from candlewick_data.times.dates import parse_date

# An update lists the latest bars a second time, under their exchange's name with this ending, to weight them.
RECENT = " (recent)"


def is_recent(group: Group) -> bool:
    """Whether the group is an update's second listing of bars."""
    return group.exchange.endswith(RECENT)


def real_segments(shards: Shards) -> Flags:
    """Marks the segments that are neither synthetic nor a second listing."""
    return np.array([not (group.synthetic or is_recent(group)) for group in shards.groups])[
        shards.segments.group
    ]


def first_new_bars(shards: Shards, start: Bundle) -> Integers:
    """Returns where each segment passes the model's last training bar in its market, or else in any market.

    If the model's dates are unknown, every real bar is new.
    """
    recorded = {
        Group(market["asset_class"], market["exchange"], market["frequency"]): market["last"]
        for market in start.provenance.get("markets", [])
    }
    dates = [recorded.get(group, start.last_training_date) for group in shards.groups]
    # A date is recorded to the second.
    after = [parse_date(date, "The last training date") + 10**9 if date else None for date in dates]
    firsts = shards.segments.bars.copy()
    for segment in np.flatnonzero(real_segments(shards)).tolist():
        time = after[shards.segments.group.item(segment)]
        firsts[segment] = 0 if time is None else shards.bars_before(segment, time)
    return firsts


def held_out_in_words(shards: Shards) -> str:
    """Says where training ends, and how many bars come after that."""
    real = real_segments(shards)
    segments = shards.segments
    trained, validated, every = (
        int(ends[real].sum()) for ends in (segments.validation_start, segments.test_start, segments.bars)
    )
    if trained == every:
        return f"Training runs through the last bar, {shards.last_training_bar}."
    tested = f", and {every - validated:,} for the test from {shards.test_from}" * (every > validated)
    return (
        f"Training ends at {shards.last_training_bar}. The latest {every - trained:,} bars are held out: "
        f"{validated - trained:,} for validation from {shards.validation_from}{tested}."
    )


def new_bars_in_words(shards: Shards, start: Bundle) -> str | None:
    """Says how many of the bars that are later than the model's training are trained on, if any are later."""
    if not start.last_training_date:
        return None
    firsts = first_new_bars(shards, start)
    later = (shards.segments.bars - firsts).sum()
    trained = (shards.segments.validation_start - firsts).clip(min=0).sum()
    if not later:
        return None
    bars = f"the {later:,} bars that are later than the starting model's training"
    if trained:
        return f"The run trains on {trained:,} of {bars}."
    return f"The run trains on none of {bars}, so any gain comes from older bars."
