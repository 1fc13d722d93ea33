"""The errors that users see."""

from collections.abc import Sequence

MOST_NAMED = 5


class CandlewickError(Exception):
    """A problem that the user can fix. The message names the cause and the remedy."""


class NoCleanBarsError(CandlewickError):
    """The candles were read, but cleaning and the splits leave none to train on."""


class Interrupted(CandlewickError):  # noqa: N818
    """A signal stopped the work, and the same command carries on from where it was saved."""


def some_of(names: Sequence[str]) -> str:
    """Returns a list that is short enough for a message."""
    more = len(names) - MOST_NAMED
    return ", ".join(names[:MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")
