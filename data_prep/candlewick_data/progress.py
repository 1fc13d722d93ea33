"""Progress of long work: a bar on a terminal, plain lines in a log file."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Self

import rich.progress
from rich.console import Console

log = logging.getLogger(__name__)

SECONDS_BETWEEN_LINES = 10.0
PACKAGES = ("candlewick", "candlewick_data")


def show_messages() -> None:
    """Prints candlewick's messages and progress on standard error, as the command line does."""
    for package in PACKAGES:
        logger = logging.getLogger(package)
        logger.setLevel(logging.INFO)
        logger.handlers = [_Messages()]
        logger.propagate = False


@contextmanager
def showing_progress() -> Iterator[None]:
    """Shows messages and progress during a call from Python, unless the program has set their level."""
    loggers = [logging.getLogger(package) for package in PACKAGES]
    handler = _Messages()
    if any(logger.level for logger in loggers):
        loggers = []
    for logger in loggers:
        logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))
        if not logger.hasHandlers():
            logger.addHandler(handler)
    try:
        yield
    finally:
        for logger in loggers:
            logger.setLevel(logging.NOTSET)
            logger.removeHandler(handler)


@contextmanager
def quietly() -> Iterator[None]:
    """Hides the messages and progress of a part of the work, which would bury those of the whole."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        # Looked up each time: a progress bar swaps the stream to keep lines above itself.
        print(prefix + record.getMessage(), file=sys.stderr, flush=True)


class Progress:
    """A context manager that counts towards `total`. It is silent unless INFO messages are shown."""

    def __init__(self, label: str, total: int, done: int = 0) -> None:
        self.label = label
        self.total = total
        self.done = done
        self._first: tuple[float, int] | None = None  # the time and the count after the first advance
        self._last_line = time.monotonic()
        console = Console(stderr=True)
        self._bar = rich.progress.Progress(
            rich.progress.BarColumn(bar_width=20),
            rich.progress.TextColumn("{task.description}", markup=False),
            console=console,
            transient=True,
            disable=not (console.is_terminal and log.isEnabledFor(logging.INFO)),
        )
        self._task = self._bar.add_task(label, total=total, completed=done)

    def __enter__(self) -> Self:
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def advance(self, count: int = 1, note: str = "") -> None:
        """Counts finished work, and shows the time that is left."""
        self.done += count
        now = time.monotonic()
        # The pace leaves out the first piece of work, which may hold a minute of compilation.
        since, done_before = self._first = self._first or (now, self.done)
        line = f"{self.label} {self.done:,}/{self.total:,}"
        if self.done > done_before:
            pace = (now - since) / (self.done - done_before)
            line += f", {timedelta(seconds=round(pace * (self.total - self.done)))} left"
        line = f"{line}  {note}".rstrip()
        self._bar.update(self._task, total=self.total, completed=self.done, description=line)
        if self._bar.disable and now - self._last_line >= SECONDS_BETWEEN_LINES:
            self._last_line = now
            log.info(line)
