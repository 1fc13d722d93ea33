"""The first pass: reads each file once, notes its pieces, and parks their rows on disk."""

import os
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import xxhash

from candlewick_data.bars import COLUMNS, Bars
from candlewick_data.errors import CandlewickError
from candlewick_data.prepare.workspace import RECIPE, Workspace, load_records, save_record
from candlewick_data.read.config import ReadConfig
from candlewick_data.read.files import SourceFile
from candlewick_data.read.parse import Origin, Piece, read_file
from candlewick_data.storage import hash_of


@dataclass(frozen=True, slots=True)
class ParkedPiece(Piece):
    digest: str
    offset: int
    rows_file: str

    def load(self) -> Bars:
        words = np.empty((1 + len(COLUMNS), self.rows), np.int64)
        descriptor = os.open(self.rows_file, os.O_RDONLY)
        try:
            os.preadv(descriptor, (words.data,), self.offset)
        finally:
            os.close(descriptor)
        if xxhash.xxh3_64_hexdigest(words.data) != self.digest:
            Path(self.rows_file).unlink(missing_ok=True)
            raise CandlewickError(f"The working file {self.rows_file} was damaged. Run the command again.")
        return Bars(words[0], words[1:].view(np.float64))


@dataclass
class Reading:
    """What one file held, or why it was skipped."""

    record: str
    pieces: list[ParkedPiece]
    error: str | None
    parked: bool  # rows are deleted once they are in shards


def read_batch(files: Sequence[SourceFile], workspace: Workspace, config: ReadConfig) -> None:
    name, signatures = uuid.uuid4().hex, file_signatures(files, config)
    record: dict[str, Any] = {}
    try:
        with (workspace.rows / name).open("wb", buffering=1 << 20) as parking:
            for file, signature in zip(files, signatures, strict=True):
                try:
                    record[signature] = _park(file, parking, config)
                except CandlewickError as error:
                    if not config.skip_unreadable:
                        raise CandlewickError(
                            f"{error}\nTo skip such files, set read.skip_unreadable=true."
                        ) from error
                    record[signature] = {"error": str(error), "origins": [], "pieces": []}
    except CandlewickError:
        _save(workspace, name, record)  # the files before the bad one need not be read again
        raise
    _save(workspace, name, record)


def load_readings(
    files: Sequence[SourceFile], workspace: Workspace, config: ReadConfig
) -> dict[str, Reading]:
    """By URL, for those of the files that were read as they now are."""
    urls = dict(zip(file_signatures(files, config), files, strict=True))
    readings: dict[str, Reading] = {}
    for name, record in load_records(workspace.reads):
        rows_file = workspace.rows / name
        parked = rows_file.exists() and rows_file.stat().st_size == record["size"]
        for signature, entry in record["files"].items():
            file = urls.get(signature)
            # An error may have been the network's, so it holds only until the job that met it is done.
            if file and (parked or (file.url not in readings and not entry["error"])):
                origins = [Origin(path, file.root, columns, zone) for path, columns, zone in entry["origins"]]
                pieces = [ParkedPiece(origins[at], *facts, str(rows_file)) for at, *facts in entry["pieces"]]  # type: ignore[call-arg]
                if config.skip_unreadable or not entry["error"]:
                    readings[file.url] = Reading(name, pieces, entry["error"], parked)
    return readings


def file_signatures(files: Sequence[SourceFile], config: ReadConfig) -> Iterator[str]:
    settings = hash_of(RECIPE, asdict(config) | {"skip_unreadable": None})
    return (hash_of(settings, file.url, file.version) for file in files)


def _park(file: SourceFile, parking: IO[bytes], config: ReadConfig) -> dict[str, Any]:
    origins: list[tuple[str, dict[str, str], str]] = []
    pieces = []
    for piece, bars in read_file(file, config):
        if (origin := (piece.origin.path, piece.origin.columns, piece.origin.zone)) not in origins[-1:]:
            origins.append(origin)
        digest, offset = xxhash.xxh3_64(), parking.tell()
        # Copying a long piece costs more than writing it by columns, and a short one less.
        for array in (bars.time, *(bars.values if len(bars) > 4096 else [bars.values])):
            digest.update(data := np.ascontiguousarray(array).data)
            parking.write(data)
        pieces.append((len(origins) - 1, *piece.fields()[1:], digest.hexdigest(), offset))
    return {"error": None, "origins": origins, "pieces": pieces}


def _save(workspace: Workspace, name: str, files: dict[str, Any]) -> None:
    save_record(workspace.reads, name, {"size": (workspace.rows / name).stat().st_size, "files": files})
