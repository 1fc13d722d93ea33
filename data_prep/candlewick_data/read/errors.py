"""The errors that the reader's callers tell apart."""

from candlewick_data.errors import CandlewickError

SKIP_ADVICE = "To skip such files, set read.skip_unreadable=true."


class UnreadableError(CandlewickError):
    """Says why one file cannot be read, so that it can be skipped."""

    def __init__(self, path: str, problem: str) -> None:
        super().__init__(path, problem)
        self.path = path
        self.problem = problem

    def __str__(self) -> str:
        return f"Cannot read {self.path}: {self.problem}"


class AbsentCovariateError(CandlewickError):
    """Says that a table lacks a covariate's column. Callers add the remedy that fits their command."""
