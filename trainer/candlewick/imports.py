"""Makes the import of large libraries quicker."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def quick_imports() -> Iterator[None]:
    """Pauses the garbage collector, which would spend a second on what torch or Lightning creates."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.unfreeze()  # the new objects are now in the oldest generation, without having been scanned
        if was_enabled:
            gc.enable()
