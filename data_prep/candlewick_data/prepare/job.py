"""The stages of preparation. Each is a list of independent tasks, less those that are already done."""

import os
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from dataclasses import dataclass
from functools import cached_property, partial

import joblib

from candlewick_data.errors import CandlewickError
from candlewick_data.mixture import check_names
from candlewick_data.prepare.config import PrepareConfig
from candlewick_data.prepare.merging import merge
from candlewick_data.prepare.planning import Part, plan_shards
from candlewick_data.prepare.reading import ParkedPiece, load_readings, read_batch
from candlewick_data.prepare.summary import Summary
from candlewick_data.prepare.workspace import Workspace
from candlewick_data.prepare.writing import Earlier, load_shards, write_shard
from candlewick_data.progress import Progress
from candlewick_data.read.formats.files import FileGroup, warn_of_empty
from candlewick_data.read.series.naming import Series, gather_series

STAGES = {"read": "Reading files", "reread": "Reading older files", "write": "Writing shards"}
_BATCH_BYTES = 32 << 20
_FILE_COST = 256 << 10  # in bytes: what opening a file and finding its layout is worth
_WORTH_PROCESSES = 500  # files or series


@dataclass(frozen=True)
class Portion:
    """One of several jobs that divide a stage between them."""

    index: int = 0
    count: int = 1

    def of[T](self, items: Sequence[T]) -> Sequence[T]:
        """Returns this job's items. Give it all, not the pending ones, which other jobs are changing."""
        return items[self.index :: self.count]


WHOLE = Portion()


@dataclass(frozen=True)
class Task:
    """A piece of work for one worker."""

    run: Callable[[], None]
    items: int  # the files that it reads, or the series that it cleans


class Job:
    """One run of `prepare`, which picks up whatever work its workspace already holds."""

    def __init__(self, sources: Sequence[FileGroup], workspace: Workspace, config: PrepareConfig) -> None:
        self.sources = sources
        self.workspace = workspace
        self.config = config
        self.readings = load_readings(sources, workspace, config.read)
        self._shards = load_shards(workspace)
        self._done = dict.fromkeys(STAGES, 0)

    def tasks(self, stage: str, portion: Portion = WHOLE) -> list[Task]:
        """Returns a stage's work: `read` takes new and changed files, and `reread` others of their series."""
        if stage == "write":
            return self._writes(portion)
        wanted = self._unread() if stage == "read" else self._to_read_again()
        batches = _batches([source for source in portion.of(self.sources) if source.url in wanted])
        read = partial(read_batch, workspace=self.workspace, config=self.config.read)
        return [Task(partial(read, batch), sum(len(source.urls) for source in batch)) for batch in batches]

    def run(self, stage: str, portion: Portion = WHOLE) -> None:
        """Does this portion of a stage's work, in parallel."""
        if not (tasks := self.tasks(stage, portion)):
            return
        _run_in_parallel(STAGES[stage], tasks, self.config.workers or joblib.cpu_count())
        self._done[stage] = sum(task.items for task in tasks)
        if stage == "write":
            self._shards = load_shards(self.workspace)
        else:
            self.readings = load_readings(self.sources, self.workspace, self.config.read)
            vars(self).pop("plan", None)

    def merge(self) -> Summary:
        """Finishes the set of shards, and removes the working files."""
        warn_of_empty(self.empty())
        shards = [self._shards[signature] for signature in self.plan]
        summary = merge(shards, self.skipped(), self.workspace.out, self.config)
        summary.files_read = self._done["read"] + self._done["reread"]
        summary.series_cleaned = self._done["write"]
        reads = {reading.record for reading in self.readings.values()}
        self.workspace.sweep(reads, self.plan, {shard.name for shard in shards})
        return summary

    def skipped(self) -> list[str]:
        """Returns why each skipped file could not be read."""
        return sorted(reason for reading in self.readings.values() for reason in reading.skipped)

    def empty(self) -> list[str]:
        """Returns the files that held no bars."""
        held = {url for url, reading in self.readings.items() if reading.pieces or reading.skipped}
        return [url for source in self.sources if source.url not in held for url in source.urls]

    def series(self) -> list[Series[ParkedPiece]]:
        """Returns the series of all files, which must have been read."""
        if unread := self._unread():
            raise CandlewickError(f"{min(unread)} came or changed while the job ran. Run the command again.")
        pieces = (piece for source in self.sources for piece in self.readings[source.url].pieces)
        return gather_series(pieces, self.config.read)

    @cached_property
    def plan(self) -> dict[str, list[Part]]:
        """The parts of each shard, by its signature."""
        plan = plan_shards(self.series(), self.config)
        if groups := {group for parts in plan.values() for part in parts for group in part.groups}:
            check_names(groups, self.config.mixture)
        return plan

    def _unread(self) -> set[str]:
        return {source.url for source in self.sources} - self.readings.keys()

    def _to_read_again(self) -> set[str]:
        earlier = self._earlier()
        stale = (part for parts in self.plan.values() for part in parts if part.signature not in earlier)
        paths = {piece.origin.path for part in stale for piece in part.pieces}
        return {
            url
            for url, reading in self.readings.items()
            if not reading.parked and any(piece.origin.path in paths for piece in reading.pieces)
        }

    def _writes(self, portion: Portion) -> list[Task]:
        earlier = self._earlier()
        tasks = []
        largest_first = sorted(self.plan.items(), key=lambda shard: -sum(part.rows for part in shard[1]))
        for signature, parts in portion.of(largest_first):
            if signature not in self._shards:
                copied = {key: earlier[key] for key in earlier.keys() & {part.signature for part in parts}}
                write = partial(write_shard, signature, parts, copied, self.workspace, self.config)
                tasks.append(Task(write, len(parts) - len(copied)))
        return tasks

    def _earlier(self) -> Earlier:
        earlier: Earlier = {}
        for shard in self._shards.values():
            held: Earlier = {}
            for outcome in shard.outcomes:
                held.setdefault(outcome.part, (shard.name, []))[1].append(outcome)
            earlier |= held
        return earlier


def _run_in_parallel(label: str, tasks: Sequence[Task], workers: int) -> None:
    # NumPy and Arrow let a few threads work side by side, and threads start at once.
    processes = sum(task.items for task in tasks) >= _WORTH_PROCESSES or min(workers, len(tasks)) > 8
    parallel = joblib.Parallel(
        workers if len(tasks) > 1 else 1,
        backend="loky" if processes else "threading",
        return_as="generator_unordered",
        batch_size=1,
        **({"initializer": _exit_with, "initargs": (os.getpid(),)} if processes else {}),
    )
    with Progress(label, len(tasks)) as progress, warnings.catch_warnings():
        # joblib takes a worker's import of torch for a leak, and replaces that worker. No task is lost.
        warnings.filterwarnings("ignore", "A worker stopped while some jobs")
        try:
            for _ in parallel(joblib.delayed(task.run)() for task in tasks):
                progress.advance()
        except BrokenExecutor as error:
            raise CandlewickError(
                "A worker was killed, perhaps for lack of memory. "
                "Run the command again with fewer workers, such as workers=2, and it will resume."
            ) from error


def _exit_with(parent: int) -> None:
    """Ends a worker once its job has gone, however that ended, so that it writes no more."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _batches(sources: Sequence[FileGroup]) -> Iterator[list[FileGroup]]:
    batch: list[FileGroup] = []
    size = 0
    for source in sources:
        batch.append(source)
        size += source.size + _FILE_COST * len(source.urls)
        if size >= _BATCH_BYTES or source is sources[-1]:
            yield batch
            batch = []
            size = 0
