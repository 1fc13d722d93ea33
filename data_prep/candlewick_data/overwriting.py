"""Whether an output would replace a source of candles, or be read as one."""

import glob
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from fsspec.utils import glob_translate

from candlewick_data.read.formats.containers import holds_candles
from candlewick_data.read.formats.files import file_system, walk


def would_read(source: str | Path, files: Sequence[Path]) -> Path | None:
    """Returns the first of these local files that reading the source takes in, now or once it is written."""
    if not files or "://" in str(source).removeprefix("file://"):
        return None
    system, path = file_system(str(source))
    is_pattern = not system.exists(path) and glob.has_magic(path)
    pattern = re.compile(glob_translate(path.rstrip("/"))) if is_pattern else None
    known, folders = _real_paths(map(Path, system.glob(path) if pattern else [path]))
    for file in files:
        written = Path(file_system(str(file))[1])
        real = written.resolve()
        if real in known or (pattern and any(pattern.match(str(each)) for each in (written, real))):
            return file
        # A pattern may also match a folder that only this file's writing will make.
        matched = {each.resolve() for each in written.parents if pattern and pattern.match(str(each))}
        for folder in (folders | matched).intersection(real.parents):
            if holds_candles(real.relative_to(folder).as_posix()):
                return file
    return None


def _real_paths(starts: Iterable[Path]) -> tuple[set[Path], set[Path]]:
    """The files at or under these paths, and the folders that were searched. Links may lead anywhere."""
    files = set[Path]()
    folders = set[Path]()
    for start in starts:
        listed = [Path(name) for name, _ in walk(str(start))] if start.is_dir() else [start]
        files.update(map(Path.resolve, listed))
        folders.update(map(Path.resolve, {start, *(each.parent for each in listed if each != start)}))
    return files, folders
