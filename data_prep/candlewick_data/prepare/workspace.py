"""The output folder, and the records in it that let a job resume."""

import json
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from candlewick_data.errors import CandlewickError
from candlewick_data.read.formats.files import WORK_FOLDER
from candlewick_data.shards import MANIFEST, parse_manifest
from candlewick_data.storage import DRAFTS, writing

# Part of every signature. Raise it when reading or cleaning changes what they give.
RECIPE = 3


class Workspace:
    """The folder that `prepare` writes to. It must be new, empty, or one that `prepare` made."""

    def __init__(self, out: str | Path) -> None:
        if "://" in str(out):
            raise CandlewickError(
                f"Shards are written to a local folder, not to {out}. Upload them afterwards."
            )
        self.out = Path(out).resolve()
        self.work = self.out / WORK_FOLDER
        self.reads = self.work / "reads"  # what each file held
        self.rows = self.work / "rows"  # rows on their way from files to shards
        self.shards = self.work / "shards"  # what each shard holds
        if self.out.is_file():
            raise CandlewickError(f"{self.out} is a file. Give --out a new or empty folder.")
        if self.out.is_dir() and not self.work.is_dir():
            if (self.out / MANIFEST).is_file():
                parse_manifest((self.out / MANIFEST).read_bytes(), str(self.out / MANIFEST))
            elif any(not path.name.startswith(".") for path in self.out.iterdir()):
                raise CandlewickError(f"{self.out} holds other files. Give --out a new or empty folder.")
        for folder in (self.reads, self.rows, self.shards):
            folder.mkdir(parents=True, exist_ok=True)

    def sweep(self, reads: Collection[str], shards: Collection[str], tars: Collection[str | None]) -> None:
        """Removes what `prepare` wrote, but for these records and tars."""
        stale = [*self.rows.iterdir(), *self.work.glob(DRAFTS), *self.out.glob(DRAFTS)]
        stale += [path for path in self.out.glob(f"shard-{'[0-9a-f]' * 16}.tar") if path.name not in tars]
        stale += [path for path in self.reads.iterdir() if path.stem not in reads]
        stale += [path for path in self.shards.iterdir() if path.stem not in shards]
        for path in stale:
            path.unlink()


def save_record(folder: Path, name: str, record: Any) -> None:
    """Saves a record of finished work, whole or not at all."""
    with writing(folder / f"{name}.json") as file:
        file.write(json.dumps(record).encode())


def load_records(folder: Path) -> Iterator[tuple[str, Any]]:
    """Yields the name and content of each record that is whole."""
    for path in sorted(folder.glob("*.json")):
        try:
            yield path.stem, json.loads(path.read_bytes())
        except ValueError:
            path.unlink(missing_ok=True)  # its work is done again
