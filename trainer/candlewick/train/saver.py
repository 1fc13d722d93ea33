"""Writes checkpoints on rank 0, one at a time, while training goes on."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from copy import deepcopy

from candlewick.train.checkpoints import Checkpoints
from candlewick.train.stage import Stage
from candlewick.train.world import World


class Saver:
    """All ranks call `start` and `finish` together."""

    def __init__(self, stage: Stage, checkpoints: Checkpoints, world: World, writer: Executor) -> None:
        self.stage, self.checkpoints, self.world, self.writer = stage, checkpoints, world, writer
        self._writing: Future[None] | None = None
        self._afterwards: Callable[[], None] | None = None

    @property
    def awaits_finish(self) -> bool:
        """Only rank 0 can tell."""
        return self._writing is not None and self._writing.done()

    def start(self, afterwards: Callable[[], None]) -> None:
        """`afterwards` runs on rank 0, in the training thread, once the checkpoint is on disk."""
        self.finish()
        state, (weights, moments) = deepcopy(self.stage.state), self.stage.gather()

        def write() -> None:
            self.checkpoints.save(state, weights, moments)
            if not state.skipped_in_a_row:  # or the sound checkpoints could give way to broken ones
                self.checkpoints.prune(self.stage.config.checkpoint.keep)

        self._writing = self.writer.submit(write) if self.world.is_leader else None
        self._afterwards = afterwards

    def finish(self) -> None:
        """Waits for the write in progress. If it failed, every rank raises its error."""
        writing, afterwards = self._writing, self._afterwards
        self._writing = self._afterwards = None
        if afterwards:
            self.world.on_leader(lambda: writing and writing.result())
            self.world.on_leader(afterwards)
