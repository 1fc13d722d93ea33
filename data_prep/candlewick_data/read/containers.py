"""Opens a file by its ending, through any compression."""

import bz2
import gzip
import io
import lzma
import posixpath
import zipfile
from collections.abc import Callable, Iterator
from typing import IO, Any

from candlewick_data.errors import CandlewickError
from candlewick_data.read.columnar import read_feather, read_parquet
from candlewick_data.read.config import ReadConfig
from candlewick_data.read.delimited import read_delimited
from candlewick_data.read.documents import read_json, read_json_lines, read_workbook
from candlewick_data.read.platforms import is_lean, read_lean
from candlewick_data.read.raw import RawTable

MAX_EXPANSION = 200
_FREE_BYTES = 16 << 20  # small files may expand further
_READERS: dict[str, Callable[[IO[bytes], ReadConfig], Iterator[RawTable]]] = {
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".txt": read_delimited,
    ".parquet": read_parquet,
    ".pq": read_parquet,
    ".feather": read_feather,
    ".arrow": read_feather,
    ".json": read_json,
    ".jsonl": read_json_lines,
    ".ndjson": read_json_lines,
    ".xlsx": read_workbook,
}
_DECOMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_NEVER_READ = {
    ".pkl": "pickles can run code and are never read",
    ".pickle": "pickles can run code and are never read",
    ".xls": "the old Excel format is not read",
}
ENDINGS = (*_READERS, *_DECOMPRESSORS, ".zip")


def holds_candles(path: str) -> bool:
    """Whether a file that is found in a folder or an archive should be read."""
    parts = path.lower().split("/")
    hidden = any(part.startswith((".", "~$", "__macosx")) for part in parts)
    return parts[-1].endswith(ENDINGS) and not hidden and not parts[-1].startswith(("readme", "licen"))


def read_container(stream: IO[bytes], path: str, config: ReadConfig) -> Iterator[tuple[str, RawTable]]:
    """The tables in a file, each with its path, which goes on into an archive of several files."""
    name, ending = posixpath.splitext(path)
    ending = ending.lower()
    if ending in _NEVER_READ:
        raise CandlewickError(f"{_NEVER_READ[ending]}. Save the candles as CSV or Parquet.")
    if ending == ".zip":
        yield from _read_zip(stream, path, config)
        return
    if ending in _DECOMPRESSORS:
        stream = io.BufferedReader(_Expansion(_DECOMPRESSORS[ending](stream), stream))
        ending = posixpath.splitext(name)[1].lower()
    if ending == ".xlsx":
        open_zip(stream)
    yield from ((path, table) for table in _READERS.get(ending, read_delimited)(stream, config))


def _read_zip(stream: IO[bytes], path: str, config: ReadConfig) -> Iterator[tuple[str, RawTable]]:
    archive = open_zip(stream)
    members = sorted(filter(holds_candles, archive.namelist()))
    # HistData packs a report on gaps beside each file.
    members = [name for name in members if not (name.endswith(".txt") and f"{name[:-4]}.csv" in members)]
    for member in members:
        if member.lower().endswith((".zip", *_DECOMPRESSORS)):
            raise CandlewickError(f"it holds another archive, {member}. Unpack the outer one first.")
        with archive.open(member) as inner:
            if is_lean(path, member):
                tables = read_lean(inner, path, member, config)
            else:
                tables = (table for _, table in read_container(inner, member, config))
            yield from ((f"{path}/{member}" if len(members) > 1 else path, table) for table in tables)


def open_zip(stream: IO[bytes]) -> zipfile.ZipFile:
    """A member is never read past the size that it declares, so the declared sizes bound the work."""
    packed = stream.seek(0, io.SEEK_END)
    archive = zipfile.ZipFile(stream)
    if any(member.flag_bits & 1 for member in archive.infolist()):
        raise CandlewickError("it needs a password. Unpack it first.")
    _check_expansion(packed, sum(member.file_size for member in archive.infolist()))
    return archive


def _check_expansion(packed: int, unpacked: int) -> None:
    if unpacked > MAX_EXPANSION * packed + _FREE_BYTES:
        raise CandlewickError(
            f"it expands to more than {MAX_EXPANSION} times its size. If it is sound, unpack it first."
        )


class _Expansion(io.RawIOBase):
    """A decompressed stream that stops once it has grown past the limit."""

    def __init__(self, unpacked: io.BufferedIOBase, packed: IO[bytes]) -> None:
        self._unpacked, self._packed = unpacked, packed

    def readinto(self, buffer: Any) -> int:
        count = self._unpacked.readinto(memoryview(buffer)[: 1 << 20])
        _check_expansion(self._packed.tell(), self._unpacked.tell())
        return count

    def seek(self, offset: int, whence: int = 0) -> int:
        while whence == io.SEEK_END and self.read(1 << 20):
            pass
        return self._unpacked.seek(offset, whence)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True
