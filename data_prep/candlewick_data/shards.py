"""A prepared set of shards: WebDataset tars, an index of their segments, and a manifest."""

import json
import os
import re
from bisect import bisect_left
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet
from numpy.typing import NDArray

from candlewick_data.bars import COLUMNS, Floats, Integers
from candlewick_data.covariates import Held
from candlewick_data.errors import CandlewickError
from candlewick_data.mixture import Group, MixtureConfig
from candlewick_data.progress import Progress
from candlewick_data.split import iso
from candlewick_data.storage import hash_file, hash_of

FORMAT = "candlewick-shards"
VERSION = 2  # 1 recorded no zones
MANIFEST = "manifest.json"
INDEX = "index.parquet"
MAX_OPEN_FILES = 128
_REMEDY = "Copy it again, or run `candlewick prepare` again."


@dataclass(frozen=True)
class Segments:
    """The index, as parallel arrays. Validation bars run from `validation_start` to `test_start`."""

    group: Integers
    bars: Integers
    validation_start: Integers
    test_start: Integers
    shard: Integers
    time_offset: Integers
    bars_offset: Integers

    def __len__(self) -> int:
        return len(self.bars)


class Shards:
    """Random access to a folder of shards. It can be pickled or forked; each thread needs its own."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        if not (self.folder / MANIFEST).is_file():
            raise CandlewickError(
                f"{folder} is not a finished set of shards: it has no {MANIFEST}. "
                "Make shards from candle files with `candlewick prepare CANDLES --out SHARDS`. "
                "If that was stopped, run it again."
            )
        manifest = parse_manifest((self.folder / MANIFEST).read_bytes(), f"{folder}/{MANIFEST}")
        self.manifest = manifest
        self.version: int = manifest["version"]
        self.hashes: dict[str, str] = {name: file["hash"] for name, file in manifest["files"].items()}
        self.fingerprint = hash_of(self.hashes, manifest["groups"])
        self.validation_from: str = manifest["validation_from"]
        self.test_from: str = manifest["test_from"]
        self.last_training_bar: str = manifest["last_training_bar"]
        self.groups = [Group(**group) for group in manifest["groups"]]
        self.mixture = MixtureConfig(**manifest["mixture"])
        self.covariates: Held = {each["name"]: each["categories"] for each in manifest.get("covariates", [])}
        for name, file in manifest["files"].items():
            self._check_size(name, file["size"])
        self._check_hash(INDEX)
        self.segments = Segments(*_read_index(self.folder / INDEX, [each.name for each in fields(Segments)]))
        if self.covariates:
            (self._covariates_offset,) = _read_index(self.folder / INDEX, ["covariates_offset"])
        self._files = _OpenFiles([f"{self.folder.resolve()}/{name}" for name in self.hashes if name != INDEX])

    def read(self, segment: int, start: int, stop: int) -> tuple[Integers, Floats]:
        """Returns the wall times [bars] in nanoseconds, and the values [bars, 6], of part of a segment."""
        time = self._read(self.segments.time_offset, segment, start, stop, np.int64)
        return time, self._read(self.segments.bars_offset, segment, start, stop, np.float64, len(COLUMNS))

    def time_of(self, segment: int, bar: int) -> int:
        """Returns the wall time of one bar, in nanoseconds."""
        return int(self._read(self.segments.time_offset, segment, bar, bar + 1, np.int64)[0])

    def bars_before(self, segment: int, time: int) -> int:
        """Returns how many of a segment's bars are before a wall time in nanoseconds."""
        return bisect_left(range(self.segments.bars[segment]), time, key=partial(self.time_of, segment))

    def read_instants(self, segment: int, start: int, stop: int) -> Integers | None:
        """Returns nanoseconds in UTC [bars], which align series of any zones, or None without a zone."""
        if self.zones[segment] is None:
            return None
        return self._read(self._utc_offset, segment, start, stop, np.int64)

    def read_covariates(self, segment: int, start: int, stop: int) -> dict[str, Floats]:
        """Returns each covariate's values [bars]. A missing one is NaN, and a label is its code."""
        if not self.covariates:
            return {}
        values = self._read(self._covariates_offset, segment, start, stop, np.float64, len(self.covariates))
        return dict(zip(self.covariates, values.T, strict=True))

    def symbols(self) -> list[str]:
        """Returns the symbol of each segment."""
        return list(pyarrow.parquet.ParquetFile(self.folder / INDEX).read(["symbol"])["symbol"].to_pylist())

    @cached_property
    def zones(self) -> list[str | None]:
        """The zone of each segment's wall time, or None if its files gave none."""
        if self.version == 1:
            return [None] * len(self.segments)
        return list(pyarrow.parquet.ParquetFile(self.folder / INDEX).read(["zone"])["zone"].to_pylist())

    def last_validation_bar(self) -> str | None:
        """Returns the time of the latest real bar in the validation split."""
        segments = self.segments
        is_real = np.array([not group.synthetic for group in self.groups])[segments.group]
        validated = np.flatnonzero(is_real & (segments.test_start > segments.validation_start))
        stops = zip(validated.tolist(), segments.test_start[validated].tolist(), strict=True)
        times = [self.time_of(segment, stop - 1) for segment, stop in stops]
        return iso(max(times)) if times else None

    def verify(self) -> None:
        """Hashes every file that has been touched since it last passed."""
        notes = self.folder / ".verified"
        passed: set[str] = set()
        with suppress(OSError):
            passed = set(notes.read_text(errors="replace").split())
        stamps = {name: self._stamp(name) for name in self.hashes}
        pending = [name for name, stamp in stamps.items() if stamp not in passed]
        with Progress("Verifying shards", len(pending)) as progress:
            for name in pending:
                self._check_hash(name)
                progress.advance()
        if pending:
            with suppress(OSError):  # the folder may be read-only
                notes.write_text("\n".join(stamps.values()))

    @cached_property
    def _utc_offset(self) -> Integers:
        return _read_index(self.folder / INDEX, ["utc_offset"]).ravel()

    def _read(
        self, offsets: Integers, segment: int, start: int, stop: int, kind: type, *width: int
    ) -> NDArray[Any]:
        """Rows `start` to `stop` of one of a segment's arrays."""
        if not 0 <= start <= stop <= self.segments.bars.item(segment):
            raise IndexError(f"Bars {start} to {stop} are outside segment {segment}.")
        shard = self.segments.shard.item(segment)
        rows: NDArray[Any] = np.empty((stop - start, *width), kind)
        offset = offsets.item(segment) + start * rows.strides[0]
        if os.preadv(self._files[shard], (rows.data,), offset) != rows.nbytes:
            raise CandlewickError(f"{self._files.paths[shard]} was cut short while in use. {_REMEDY}")
        return rows

    def _stamp(self, name: str) -> str:
        status = self._check_size(name, self.manifest["files"][name]["size"])
        return hash_of(self.hashes[name], status.st_ino, status.st_mtime_ns, status.st_ctime_ns)

    def _check_size(self, name: str, expected: int) -> os.stat_result:
        try:
            status = (self.folder / name).stat()
        except FileNotFoundError as error:
            raise CandlewickError(f"{self.folder / name} is missing. {_REMEDY}") from error
        if status.st_size != expected:
            raise CandlewickError(
                f"{self.folder / name} has {status.st_size:,} bytes, not {expected:,}. {_REMEDY}"
            )
        return status

    def _check_hash(self, name: str) -> None:
        if hash_file(self.folder / name) != self.hashes[name]:
            raise CandlewickError(f"{self.folder / name} was altered after it was written. {_REMEDY}")


def parse_manifest(text: bytes, where: str) -> dict[str, Any]:
    """Returns a manifest's content, and refuses one that is damaged or too new."""
    try:
        manifest: dict[str, Any] = json.loads(text)
        ours = manifest["format"] == FORMAT
    except ValueError, KeyError, TypeError:
        ours = False
    if not ours:
        raise CandlewickError(f"{where} is damaged, or is not a manifest of shards. {_REMEDY}")
    if manifest.get("version") not in range(1, VERSION + 1):
        raise CandlewickError(
            f"{where} has format version {manifest.get('version')}, and this candlewick reads 1 to "
            f"{VERSION}. Upgrade candlewick, or prepare the shards again."
        )
    content = {key: value for key, value in manifest.items() if key != "hash"}
    if manifest.get("hash") != hash_of(content) or not all(
        name == INDEX or re.fullmatch(r"shard-\w+\.tar", name) for name in manifest["files"]
    ):
        raise CandlewickError(f"{where} was altered after it was written. {_REMEDY}")
    return manifest


def format_manifest(content: dict[str, Any]) -> bytes:
    """Returns the bytes of a manifest, with its format, version and hash."""
    content = {"format": FORMAT, "version": VERSION, "columns": list(COLUMNS)} | content
    return json.dumps(content | {"hash": hash_of(content)}, indent=1).encode()


def _read_index(path: Path, names: list[str]) -> Integers:
    """[names, segments], a batch at a time, so that the index is in memory only once."""
    file = pyarrow.parquet.ParquetFile(path, pre_buffer=False)
    columns = np.empty((len(names), file.metadata.num_rows), np.int64)
    start = 0
    for batch in file.iter_batches(8192, columns=names, use_threads=False):
        # to_numpy would import pandas.
        columns[:, start : start + len(batch)] = [np.from_dlpack(batch[name]) for name in names]
        start += len(batch)
    return columns


class _OpenFiles(dict[int, int]):
    """Descriptors by shard, opened on first use. Positioned reads share no state, so a fork is safe."""

    def __init__(self, paths: list[str]) -> None:
        self.paths = paths

    def __missing__(self, shard: int) -> int:
        if len(self) >= MAX_OPEN_FILES:
            os.close(self.pop(next(iter(self))))
        self[shard] = os.open(self.paths[shard], os.O_RDONLY)
        return self[shard]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.paths,)

    def __del__(self, close: Any = os.close) -> None:
        for descriptor in self.values():
            close(descriptor)
