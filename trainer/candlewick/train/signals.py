"""A stop signal only sets a flag. Ranks act on it together, at the end of an optimizer step."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)


@dataclass
class Stop:
    """Whether a signal has asked this process to stop."""

    # Not an Event: a second signal can interrupt the first one's handler, and would deadlock on its lock.
    requested: bool = False


@contextmanager
def catching_stop_signals(pass_on: Callable[[], None] = lambda: None) -> Iterator[Stop]:
    """Yields a flag that a stop signal sets, in place of ending the process."""
    stop = Stop()

    def handle(*_: object) -> None:
        stop.requested = True
        pass_on()

    # Python lets only the main thread handle signals.
    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextmanager
def blocking_stop_signals() -> Iterator[None]:
    """Keeps stop signals from the processes that start inside. This thread gets its own afterwards."""
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)
