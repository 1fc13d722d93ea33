"""The stages of preparation. Each is a list of independent tasks that skip what is already done."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import joblib

from candlewick_data.errors import CandlewickError
from candlewick_data.mixture import check_names
from candlewick_data.prepare.config import PrepareConfig
from candlewick_data.prepare.merging import merge
from candlewick_data.prepare.planning import Part, plan_shards
from candlewick_data.prepare.reading import load_readings, read_batch
from candlewick_data.prepare.summary import Summary
from candlewick_data.prepare.workspace import Workspace, load_records
from candlewick_data.prepare.writing import Earlier, load_shards, write_shard
from candlewick_data.progress import Progress
from candlewick_data.read.files import SourceFile
from candlewick_data.read.series import gather_series

T = TypeVar("T")

_BATCH_BYTES = 32 << 20
_FILE_COST = 256 << 10  # in bytes: what opening a file and finding its layout is worth
_WORTH_PROCESSES = 500  # files or series; fewer are done by threads before a process has started


@dataclass(frozen=True)
class Share:
    """One of several jobs that divide each stage between them."""

    index: int = 0
    count: int = 1

    def of(self, items: Sequence[T]) -> Sequence[T]:
        return items[self.index :: self.count]


class Job:
    def __init__(self, files: Sequence[SourceFile], workspace: Workspace, config: PrepareConfig) -> None:
        self.files, self.workspace, self.config = files, workspace, config
        self.files_read = self.series_cleaned = 0
        self._readings = load_readings(self.files, self.workspace, config.read)
        self._shards = load_shards(self.workspace)
        self._planned: dict[str, list[Part]] | None = None

    def read(self, share: Share) -> None:
        """Reads new and changed files."""
        self._read([file for file in share.of(self.files) if file.url not in self._readings])

    def reread(self, share: Share) -> None:
        """Reads the older files of series that have changed."""
        earlier = self._earlier()
        stale = [part for parts in self._plan().values() for part in parts if part.signature not in earlier]
        needed = {piece.origin.path for part in stale for piece in part.pieces}
        files = [(file, self._readings[file.url]) for file in share.of(self.files)]
        self._read(
            [
                file
                for file, reading in files
                if not reading.parked and any(p.origin.path in needed for p in reading.pieces)
            ]
        )

    def write(self, share: Share) -> None:
        earlier = self._earlier()
        pending = {
            name: parts for name, parts in share.of(list(self._plan().items())) if name not in self._shards
        }
        tasks = [
            partial(write_shard, name, parts, _subset(earlier, parts), self.workspace, self.config)
            for name, parts in sorted(pending.items(), key=lambda shard: -sum(part.rows for part in shard[1]))
        ]
        fresh = sum(part.signature not in earlier for parts in pending.values() for part in parts)
        self._run("Writing shards", tasks, fresh)
        self.series_cleaned += fresh
        self._shards = load_shards(self.workspace) if tasks else self._shards

    def merge(self) -> Summary:
        plan, workspace = self._plan(), self.workspace
        if missing := plan.keys() - self._shards.keys():
            raise CandlewickError(f"{len(missing):,} shards are not written yet. Run the command again.")
        shards = [self._shards[signature] for signature in plan]
        skipped = sorted(reading.error for reading in self._readings.values() if reading.error)
        summary = merge(shards, skipped, workspace.out, self.config)
        summary.files_read, summary.series_cleaned = self.files_read, self.series_cleaned

        ours = {record["name"] for _, record in load_records(workspace.shards, but=plan)}
        for name in ours - {shard.name for shard in shards} - {None}:
            (workspace.out / name).unlink(missing_ok=True)
        workspace.sweep({reading.record for reading in self._readings.values()}, plan)
        return summary

    def _read(self, files: Sequence[SourceFile]) -> None:
        if files:
            tasks = [
                partial(read_batch, batch, self.workspace, self.config.read) for batch in _batches(files)
            ]
            self._run("Reading files", tasks, len(files))
            self.files_read += len(files)
            self._readings, self._planned = load_readings(self.files, self.workspace, self.config.read), None

    def _plan(self) -> dict[str, list[Part]]:
        if self._planned is None:
            if unread := [file.url for file in self.files if file.url not in self._readings]:
                raise CandlewickError(
                    f"{unread[0]} came or changed while the job ran. Run the command again."
                )
            pieces = (piece for file in self.files for piece in self._readings[file.url].pieces)
            self._planned = plan_shards(gather_series(pieces, self.config.read), self.config)
            if not self.config.resample.to and self._planned:
                check_names(
                    {part.group for parts in self._planned.values() for part in parts}, self.config.mixture
                )
        return self._planned

    def _earlier(self) -> Earlier:
        earlier: Earlier = {}
        for shard in self._shards.values():
            for outcome in shard.outcomes:
                name, outcomes = earlier.setdefault(outcome.part, (shard.name, []))
                if name == shard.name and outcome.group not in [known.group for known in outcomes]:
                    outcomes.append(outcome)
        return earlier

    def _run(self, label: str, tasks: Sequence[Callable[[], None]], items: int) -> None:
        workers = self.config.workers or joblib.cpu_count()
        # NumPy and Arrow let threads share two cores well. More cores, or many small items, need processes.
        processes = items >= _WORTH_PROCESSES or min(workers, len(tasks)) > 4
        parallel = joblib.Parallel(
            workers if len(tasks) > 1 else 1,
            backend="loky" if processes else "threading",
            return_as="generator_unordered",
            batch_size=1,
        )
        with Progress(label, len(tasks)) as progress:
            for _ in parallel(joblib.delayed(task)() for task in tasks):
                progress.advance()


def _subset(earlier: Earlier, parts: Sequence[Part]) -> Earlier:
    return {part.signature: earlier[part.signature] for part in parts if part.signature in earlier}


def _batches(files: Sequence[SourceFile]) -> Iterator[list[SourceFile]]:
    batch: list[SourceFile] = []
    size = 0
    for file in files:
        batch.append(file)
        size += file.size + _FILE_COST
        if size >= _BATCH_BYTES or file is files[-1]:
            yield batch
            batch, size = [], 0
