"""The first pass: reads each file once, notes its pieces, and parks their rows on disk."""

import os
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from itertools import starmap
from pathlib import Path
from typing import IO, Any

import numpy as np
import xxhash

from candlewick_data.bars import Bars
from candlewick_data.errors import CandlewickError
from candlewick_data.prepare.workspace import RECIPE, Workspace, load_records, save_record
from candlewick_data.read.cells.chunks import Origin
from candlewick_data.read.config import ReadConfig
from candlewick_data.read.errors import SKIP_ADVICE, AbsentCovariateError, UnreadableError
from candlewick_data.read.formats.files import FileGroup
from candlewick_data.read.series.pieces import Piece, Pieces, read_source
from candlewick_data.storage import hash_of


@dataclass(frozen=True, slots=True)
class ParkedPiece(Piece):
    """A piece whose rows wait in a working file between the two passes."""

    columns: int
    zone: str | None
    utc: str  # `none` if the instants are unknown, `time` if they equal it, or `parked` after the values
    digest: str
    offset: int
    rows_file: str

    def load(self) -> Bars:
        """Returns its rows, checked against their hash."""
        words = np.empty((1 + self.columns + (self.utc == "parked"), self.rows), np.int64)
        descriptor = os.open(self.rows_file, os.O_RDONLY)
        try:
            os.preadv(descriptor, (words.data,), self.offset)
        finally:
            os.close(descriptor)
        if xxhash.xxh3_64_hexdigest(words.data) != self.digest:
            Path(self.rows_file).unlink(missing_ok=True)
            raise CandlewickError(f"The working file {self.rows_file} was damaged. Run the command again.")
        time = words[0]
        utc = {"none": None, "time": time, "parked": words[-1]}[self.utc]
        return Bars(time, words[1 : 1 + self.columns].view(np.float64), utc, self.zone)


@dataclass
class Reading:
    """What one source held."""

    record: str
    pieces: list[ParkedPiece]
    skipped: list[str]
    parked: bool  # rows are deleted once they are in shards


def read_batch(sources: Sequence[FileGroup], workspace: Workspace, config: ReadConfig) -> None:
    """Reads some files, parks their rows, and records what each held."""
    name = uuid.uuid4().hex
    entries = {}
    failure = None
    with (workspace.rows / name).open("wb", buffering=1 << 20) as parking:
        try:
            for source, signature in zip(sources, _signatures(sources, config), strict=True):
                entry, skipped = read_source(source, config, partial(_park, parking))
                entries[signature] = entry | {"skipped": skipped}
        except UnreadableError as error:
            failure = error  # the sources before it need not be read again
    save_record(workspace.reads, name, {"size": (workspace.rows / name).stat().st_size, "sources": entries})
    if failure:
        remedy = (
            "To take it as missing in such files, set read.fill_absent=true."
            if isinstance(failure.__cause__, AbsentCovariateError)
            else SKIP_ADVICE
        )
        raise CandlewickError(f"{failure}\n{remedy}") from failure


def load_readings(
    sources: Sequence[FileGroup], workspace: Workspace, config: ReadConfig
) -> dict[str, Reading]:
    """Returns by URL what each source held, if it has not changed since it was read."""
    current = dict(zip(_signatures(sources, config), sources, strict=True))
    readings: dict[str, Reading] = {}
    for name, record in load_records(workspace.reads):
        rows_file = workspace.rows / name
        parked = rows_file.exists() and rows_file.stat().st_size == record["size"]
        for signature, entry in record["sources"].items():
            # A skip holds only for the job that met it, as the fault may have been the network's.
            holds = not entry["skipped"] or (parked and config.skip_unreadable)
            if holds and (source := current.get(signature)) and (parked or source.url not in readings):
                pieces = _parked_pieces(entry, source.root, str(rows_file))
                readings[source.url] = Reading(name, pieces, entry["skipped"], parked)
    return readings


def _signatures(sources: Sequence[FileGroup], config: ReadConfig) -> Iterator[str]:
    settings = hash_of(RECIPE, asdict(config) | {"skip_unreadable": None})
    return (hash_of(settings, source.urls, source.version) for source in sources)


def _park(parking: IO[bytes], pieces: Pieces) -> dict[str, Any]:
    origins: list[tuple[str, dict[str, str], str]] = []
    notes = []
    for piece in pieces:
        bars = piece.bars
        if (origin := (piece.origin.path, piece.origin.columns, piece.origin.zone)) not in origins[-1:]:
            origins.append(origin)
        digest = xxhash.xxh3_64()
        offset = parking.tell()
        utc = "none" if bars.utc is None else "time" if bars.utc is bars.time else "parked"
        for column in (bars.time, *bars.values, *([bars.instants] if utc == "parked" else [])):
            digest.update(data := np.ascontiguousarray(column).data)
            parking.write(data)
        parked = len(bars.values), bars.zone, utc, digest.hexdigest(), offset
        facts = piece.symbol, piece.rows, piece.first, piece.last, piece.step, piece.labels
        notes.append((len(origins) - 1, *facts, *parked))
    return {"origins": origins, "pieces": notes}


def _parked_pieces(entry: dict[str, Any], root: str, rows_file: str) -> list[ParkedPiece]:
    origins = [Origin(path, root, columns, zone) for path, columns, zone in entry["origins"]]
    rows = ([origins[at], *fields, rows_file] for at, *fields in entry["pieces"])
    return list(starmap(ParkedPiece, rows))
