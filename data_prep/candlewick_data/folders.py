"""Folders that appear whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_SCRATCH = (".draft", ".previous")


@contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """Yields an empty draft, which is synced to disk and takes the folder's place if the block succeeds."""
    folder = folder.resolve()
    movable = not os.path.ismount(folder)
    draft, previous = (
        folder.with_name(f".{folder.name}{suffix}") if movable else folder / suffix for suffix in _SCRATCH
    )
    for leftover in (draft, previous):
        shutil.rmtree(leftover, ignore_errors=True)
    draft.mkdir(parents=True)
    try:
        yield draft
        for path in [*draft.rglob("*"), draft]:
            _sync(path)
        if movable:
            _swap(folder, draft, previous)
        else:
            _swap_contents(folder, draft, previous)
        shutil.rmtree(previous, ignore_errors=True)
    except OSError as error:
        if error.errno and not error.filename:  # a full disk names no file
            error.filename = str(folder)
        raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def names_in(folder: Path) -> set[str]:
    """Returns the names in a folder, apart from what a fresh disk or a killed `replacing` leaves in it."""
    names = {path.name for path in folder.iterdir()} if folder.exists() else set()
    return names - {"lost+found", *_SCRATCH}


def _swap(folder: Path, draft: Path, previous: Path) -> None:
    if folder.exists():
        folder.rename(previous)
    draft.rename(folder)
    _sync(folder.parent)


def _swap_contents(folder: Path, draft: Path, previous: Path) -> None:
    """Folders leave first and arrive last, so that a bundle that is half moved lacks a model."""
    previous.mkdir()
    for path in sorted((folder / name for name in names_in(folder)), key=Path.is_file):
        path.rename(previous / path.name)
    for path in sorted(draft.iterdir(), key=Path.is_dir):
        path.rename(folder / path.name)
    _sync(folder)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
