"""Finds the files of local and remote sources."""

import glob
import logging
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fsspec
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from candlewick_data.errors import CandlewickError, some_of
from candlewick_data.read.formats.containers import ENDINGS, UNREAD_ENDINGS, holds_candles
from candlewick_data.read.formats.platforms import QLIB_CLOSE, qlib_files

log = logging.getLogger(__name__)

WORK_FOLDER = ".prepare"  # marks a folder of shards, which is no source
_DAY = re.compile(
    r"(?<!\d)(?:(?:19|20)\d\d[-_.]?[01]\d[-_.]?[0-3]\d|[0-3]\d[-.]?[0-3]\d[-.]?(?:19|20)\d\d)(?!\d)"
)
_VERSION_KEYS = ("size", "mtime", "created", "ETag", "etag", "LastModified", "updated")
_JOINED_BYTES = 64 << 20
_JOINED_FILES = 250


@dataclass(frozen=True, slots=True)
class FileGroup:
    """What is read in one go: a file, or a run of small files whose names differ only in a day."""

    urls: list[str]
    root: str  # the folder or file that the user named
    size: int
    version: list[str]  # changes when a file does

    @property
    def url(self) -> str:
        """The first file, which stands for the group."""
        return self.urls[0]


def without_day(path: str) -> str:
    """Returns a path without any date of a day in it."""
    return _DAY.sub("", path)


def file_system(url: str) -> tuple[AbstractFileSystem, str]:
    """Returns the fsspec file system of a path or URL, and the path within it."""
    if "://" not in url:
        return LocalFileSystem(), Path(os.path.abspath(Path(url).expanduser())).as_posix()  # noqa: PTH100
    try:
        system, path = fsspec.core.url_to_fs(url)
    except (ImportError, ValueError) as error:
        raise CandlewickError(f"Cannot open {url}: {error}") from error
    return system, path


def find_sources(sources: str | Path | Sequence[str | Path]) -> list[FileGroup]:
    """Returns the files of candles among files, folders and patterns, in order of name."""
    found: dict[str, FileGroup] = {}
    for source in map(str, [sources] if isinstance(sources, str | Path) else sources):
        try:
            files = list(_files_of(source))
        except CandlewickError:
            raise
        except Exception as error:  # each remote file system has errors of its own
            raise CandlewickError(f"Cannot list {source}: {error}") from error
        if not files:
            raise CandlewickError(f"{source} holds no candles. Files must end in {', '.join(ENDINGS)}.")
        found |= {file.url: file for file in files}
    return list(_join_days(sorted(found.values(), key=lambda file: (without_day(file.url), file.url))))


def warn_of_empty(urls: Sequence[str]) -> None:
    """Names the files without bars. One may be a holiday's, but so looks a download that failed."""
    if urls:
        log.warning("No bars were found in %s.", some_of(urls))


def _join_days(files: list[FileGroup]) -> Iterator[FileGroup]:
    """A file a day may hold one bar of each symbol, which is too little to keep track of on its own."""
    if not files:
        raise CandlewickError("Name a file or a folder of candles.")
    run, *others = files
    for file in others:
        has_room = run.size + file.size <= _JOINED_BYTES and len(run.urls) < _JOINED_FILES
        if has_room and without_day(file.url) == without_day(run.url):
            run = FileGroup(run.urls + file.urls, run.root, run.size + file.size, run.version + file.version)
        else:
            yield run
            run = file
    yield run


def _files_of(source: str) -> Iterator[FileGroup]:
    system, path = file_system(source)
    path = path.rstrip("/")
    local = isinstance(system, LocalFileSystem)
    starts = [path] if system.exists(path) else system.glob(path) if glob.has_magic(path) else []
    if not starts:
        raise CandlewickError(f"There is no file or folder at {source}.")
    for start in starts:
        if system.isfile(start):
            listing = {start: system.info(start)}
            chosen = [start]
        else:
            listing = dict(walk(start)) if local else system.find(start, detail=True)
            chosen = _candle_files(start, list(listing))
            if unread := [name for name in listing if name.lower().endswith(UNREAD_ENDINGS)]:
                log.warning("Left out %s: unpack such files, or save them as CSV.", some_of(unread))
        for name in chosen:
            parts = [listing[part] for part in (name, *qlib_files(name)) if part in listing]
            url, root = (name, start) if local else map(system.unstrip_protocol, (name, start))
            version = [str(part[key]) for part in parts for key in _VERSION_KEYS if key in part]
            yield FileGroup([url], root, sum(part["size"] or 0 for part in parts), version)


def walk(folder: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields the files under a folder. Unlike fsspec it follows links, and it enters each folder once."""
    seen = set()
    for parent, folders, names in os.walk(folder, onerror=_raise, followlinks=True):
        if (real := os.path.realpath(parent)) in seen or WORK_FOLDER in folders:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in names:
            if holds_candles(name) or name.lower().endswith((".bin", *UNREAD_ENDINGS)):
                status = Path(parent, name).stat()
                facts = {"size": status.st_size, "mtime": status.st_mtime, "created": status.st_ctime}
                yield f"{parent}/{name}", facts


def _raise(error: OSError) -> None:
    raise error


def _candle_files(folder: str, paths: list[str]) -> list[str]:
    qlib = {path: match["root"] + "/" for path in paths if (match := QLIB_CLOSE.fullmatch(path))}
    roots = tuple(set(qlib.values()))
    others = [path for path in paths if holds_candles(path[len(folder) :]) and not path.startswith(roots)]
    return [*qlib, *others]
