"""Folders that appear whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """Yields an empty draft, which is synced to disk and takes the folder's place if the block succeeds."""
    folder = folder.resolve()
    draft, previous = (folder.with_name(f".{folder.name}.{suffix}") for suffix in ("draft", "previous"))
    for leftover in (draft, previous):
        shutil.rmtree(leftover, ignore_errors=True)
    draft.mkdir(parents=True)
    try:
        yield draft
        for path in [*draft.rglob("*"), draft]:
            _sync(path)
        if folder.exists():
            folder.rename(previous)
        draft.rename(folder)
        _sync(folder.parent)
        shutil.rmtree(previous, ignore_errors=True)
    except OSError as error:
        if error.errno and not error.filename:  # a full disk names no file
            error.filename = str(folder)
        raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
