"""A stop signal only sets a flag. Ranks act on it together, at the end of an optimizer step."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)


@contextmanager
def on_stop_signal(action: Callable[[], object]) -> Iterator[None]:
    # Python lets only the main thread handle signals.
    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, lambda *_: action()) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def ignore_stop_signals(_worker: int) -> None:
    """Slurm and terminals signal loader workers too. One that died would take the checkpoint with it."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
