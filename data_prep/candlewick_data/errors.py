class CandlewickError(Exception):
    """A problem that the user can fix. The message names the cause and the remedy."""


class Interrupted(CandlewickError):  # noqa: N818
    """A signal stopped the work, and the same command carries on from where it was saved."""
