"""Opens a file by its ending, through any compression."""

import bz2
import gzip
import io
import lzma
import posixpath
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import IO, Any

from candlewick_data.errors import CandlewickError
from candlewick_data.read.config import ReadConfig
from candlewick_data.read.formats.columnar import read_feather, read_parquet
from candlewick_data.read.formats.delimited import read_delimited
from candlewick_data.read.formats.documents import read_json, read_json_lines, read_workbook
from candlewick_data.read.formats.platforms import is_lean, read_lean
from candlewick_data.read.raw import RawTable

MAX_EXPANSION = 200
_FREE_BYTES = 16 << 20  # small files may expand further
_TEXT = {".csv": read_delimited, ".tsv": read_delimited, ".txt": read_delimited}
_JSON = {".json": read_json, ".jsonl": read_json_lines, ".ndjson": read_json_lines}
_ARROW = {".parquet": read_parquet, ".pq": read_parquet, ".feather": read_feather, ".arrow": read_feather}
_READERS = _TEXT | _ARROW | _JSON | {".xlsx": read_workbook}
_DECOMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
ENDINGS = (*_READERS, *_DECOMPRESSORS, ".zip")
UNREAD_ENDINGS = (".xls", ".ods", ".zst", ".7z", ".rar", ".tar", ".h5", ".pkl", ".pickle")


def holds_candles(path: str) -> bool:
    """Returns whether a file that is found in a folder or an archive should be read."""
    parts = path.lower().split("/")
    hidden = any(part.startswith((".", "~$", "__macosx")) for part in parts)
    return parts[-1].endswith(ENDINGS) and not hidden and not parts[-1].startswith(("readme", "licen"))


def read_container(stream: IO[bytes], path: str, config: ReadConfig) -> Iterator[RawTable]:
    """Yields the tables in a file, or in each file of an archive."""
    name, ending = posixpath.splitext(path.lower())
    if ending in UNREAD_ENDINGS:
        raise CandlewickError(f"{ending} is never read. Unpack it, or save the candles as CSV or Parquet.")
    if ending == ".zip":
        yield from _read_zip(stream, path, config)
        return
    if ending in _DECOMPRESSORS:
        stream = io.BufferedReader(_Expansion(_DECOMPRESSORS[ending](stream), stream))
        ending = posixpath.splitext(name)[1]
        if ending in (*_ARROW, ".xlsx"):  # their readers seek
            stream = io.BytesIO(stream.read())
    if ending == ".xlsx":
        _open_zip(stream)
    yield from _READERS.get(ending, read_delimited)(stream, config)


def _read_zip(stream: IO[bytes], path: str, config: ReadConfig) -> Iterator[RawTable]:
    archive = _open_zip(stream)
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
                tables = read_container(inner, member, config)
            yield from (replace(table, member=f"/{member}" if len(members) > 1 else "") for table in tables)


def _open_zip(stream: IO[bytes]) -> zipfile.ZipFile:
    """A member is never read past the size that it declares, so the declared sizes bound the work."""
    packed = stream.seek(0, io.SEEK_END)
    archive = zipfile.ZipFile(stream)
    if any(member.flag_bits & 1 for member in archive.infolist()):
        raise CandlewickError("it needs a password. Unpack it first.")
    _check_expansion(packed, sum(member.file_size for member in archive.infolist()))
    return archive


def _check_expansion(packed: int, unpacked: int) -> None:
    if unpacked > MAX_EXPANSION * packed + _FREE_BYTES:
        raise CandlewickError(f"it expands to more than {MAX_EXPANSION} times its size. Unpack it first.")


class _Expansion(io.RawIOBase):
    """A decompressed stream that stops once it has grown past the limit."""

    def __init__(self, unpacked: io.BufferedIOBase, packed: IO[bytes]) -> None:
        self._unpacked = unpacked
        self._packed = packed

    def readinto(self, buffer: Any) -> int:
        count = self._unpacked.readinto(memoryview(buffer)[: 1 << 20])
        _check_expansion(self._packed.tell(), self._unpacked.tell())
        return count

    def readable(self) -> bool:
        return True
