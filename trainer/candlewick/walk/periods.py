"""The update for each period. Each starts from the same model, so any number of jobs can share them."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from candlewick.evaluate.records import load_json, save_json
from candlewick.model.bundle import Bundle
from candlewick.model.official import weights_hash
from candlewick.train.config import MACHINE_KEYS
from candlewick.train.replay import TooFewNewBarsError
from candlewick.train.run import Run
from candlewick.train.update import update
from candlewick.walk.candles import Candles
from candlewick_data.errors import CandlewickError, Interrupted, NoCleanBarsError
from candlewick_data.folders import names_in
from candlewick_data.settings import flatten
from candlewick_data.split import iso
from candlewick_data.storage import hash_of

log = logging.getLogger(__name__)

MARK = ".candlewick-periods"
RECORD = "period.json"
UPDATED, NO_GAIN, TOO_FEW = "updated", "training did not help", "too few new bars"
# These may differ between the jobs of one walk.
FREE_KEYS = {*MACHINE_KEYS, "workers", "wandb", "checkpoint", "log_every_steps"}


@dataclass
class Period:
    """What became of one period's update. Unless it was updated, the starting model serves."""

    start: str
    bars: int  # that were known at its start
    outcome: str
    steps: int
    model: str | None  # the folder of the updated bundle, within that of the walk
    made_from: str  # a hash of those bars, the starting model and the settings


@dataclass(frozen=True)
class Periods:
    """The periods of a walk, with their runs in `folder`."""

    folder: Path
    starts: list[int]
    candles: Candles
    start: Bundle
    source: dict[str, Any]  # the model, tokenizer and replay, as `update` takes them
    settings: dict[str, Any]

    def check(self) -> None:
        """Refuses a folder of other files, or of periods that were trained in another way."""
        if names_in(self.folder) and not (self.folder / MARK).exists():
            raise CandlewickError(f"{self.folder} is not from a walk-forward test. Choose another --out.")
        for time in self.starts:
            if (period := self.finished(time)) and period.made_from != self._made_from(time):
                raise CandlewickError(
                    f"The model, the settings of its updates or the candles before {period.start} have "
                    f"changed since {self._run(time).folder} was trained. Resume it as it was, or choose a "
                    "new --out."
                )

    def finished(self, time: int) -> Period | None:
        """Returns the record of the period that starts then, once its update is done."""
        record = self._run(time).folder / RECORD
        return load_json(Period, record) if record.exists() else None

    def train(self, wait: bool) -> list[Period] | None:
        """Trains the periods that no other job holds. Without `wait`, returns None if any is still held."""
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / MARK).touch()
        for waiting in (False, True) if wait else (False,):
            for time in self.starts:
                with claimed(self.folder / f".{iso(time)}.lock", waiting) as ours:
                    if ours and not self.finished(time):
                        self._train(time)
        self.check()  # other jobs may have had other settings
        done = [period for period in map(self.finished, self.starts) if period]
        return done if len(done) == len(self.starts) else None

    def _train(self, time: int) -> None:
        log.info("Period %d of %d, from %s.", self.starts.index(time) + 1, len(self.starts), iso(time))
        run = self._run(time)
        known = self.candles.before(time)
        outcome = self._update(known, run) if known.series else TOO_FEW
        updated = outcome == UPDATED
        steps = run.record().settings.predictor.steps if updated else 0
        model = run.model.relative_to(self.folder.parent).as_posix() if updated else None
        save_json(
            Period(iso(time), known.count, outcome, steps, model, self._made_from(time)), run.folder / RECORD
        )

    def _update(self, known: Candles, run: Run) -> str:
        files = run.folder / "candles"
        known.write(files)
        try:
            update(
                data=files,
                out=run.folder,
                settings=self.settings | {"read": known.read_settings},
                **self.source,
            )
        except TooFewNewBarsError:
            log.info("There are too few new bars to learn from, so the starting model serves.")
            shutil.rmtree(run.shards)
            return TOO_FEW
        except NoCleanBarsError as error:
            log.warning("The starting model serves from %s. %s", run.folder.name, error)
            shutil.rmtree(run.shards, ignore_errors=True)
            return TOO_FEW
        except Interrupted:
            raise
        except CandlewickError as error:
            raise CandlewickError(f"In the update on the bars before {run.folder.name}: {error}") from error
        finally:
            shutil.rmtree(files)
        same = weights_hash(Bundle.load(run.model).predictor) == weights_hash(self.start.predictor)
        return NO_GAIN if same else UPDATED

    def _run(self, time: int) -> Run:
        return Run(self.folder / iso(time))

    def _made_from(self, time: int) -> str:
        settings = {key: value for key, value in flatten(self.settings) if key.split(".")[0] not in FREE_KEYS}
        return hash_of(
            self.candles.before(time).fingerprint(),
            [weights_hash(self.start.tokenizer), weights_hash(self.start.predictor)],
            [sorted(settings.items()), str(self.source["replay"])],
        )


@contextmanager
def claimed(lock: Path, wait: bool) -> Iterator[bool]:
    """Yields whether this process holds the lock. It ends with the process, however that ends."""
    claim = FileLock(lock)
    with ExitStack() as held:
        with suppress(Timeout):
            held.enter_context(claim.acquire(blocking=False))
        if wait and not claim.is_locked:
            log.info("Waiting for the job that holds %s.", lock)
            held.enter_context(claim.acquire())
        yield claim.is_locked
