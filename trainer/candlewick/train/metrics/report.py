"""Keeps a run's report.html up to date, at a small share of the run's time."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from time import monotonic

from candlewick.model.bundle import Bundle
from candlewick.report.curves import RunLog
from candlewick.report.run import RunState, write_run_report
from candlewick.train.config import TrainConfig
from candlewick.train.data.windows import Windows
from candlewick.train.metrics.samples import reconstruct, sample_fans
from candlewick.train.models import assemble, build_tokenizer
from candlewick.train.run import Run
from candlewick_data.errors import Interrupted
from candlewick_data.progress import quietly
from candlewick_data.settings import flatten
from candlewick_data.shards import Shards

log = logging.getLogger(__name__)

FANS = 3
SECONDS_BETWEEN_REFRESHES = 20
MOST_OF_THE_TIME = 0.005  # for the page, and again for its samples


class _Chore:
    """Work that is due again once it would have taken a small enough share of the time."""

    def __init__(self) -> None:
        self._due_at = monotonic() + SECONDS_BETWEEN_REFRESHES

    @property
    def due(self) -> bool:
        return monotonic() >= self._due_at

    @contextmanager
    def done(self) -> Iterator[None]:
        """A failure must not cost the run."""
        began = monotonic()
        try:
            yield
        except Exception as error:
            log.warning("The run's report could not be brought up to date: %s", error)
        self._due_at = began + max(SECONDS_BETWEEN_REFRESHES, (monotonic() - began) / MOST_OF_THE_TIME)


class RunReport:
    """Writes the page of a run. Only rank 0 may call it."""

    def __init__(self, run: Run, config: TrainConfig, shards: Shards) -> None:
        self.run = run
        self.config = config
        self.shards = shards
        self._state = RunState("Training. This page reloads itself.", live=True)
        self._page = _Chore()
        self._samples = _Chore()

    def write(self) -> None:
        """Writes the page now."""
        with self._page.done():
            record = self.run.record()
            facts = {"Data": record.data, "Last training bar": record.last_training_date}
            if record.start_name:
                facts["Starting model"] = record.start_name
            if self.run.trial.report.exists():
                facts["Validation, samples"] = "In trial/report.html, as this run trains on every bar"
            settings = dict(flatten(asdict(self.config)))
            run = RunLog(self.run.folder.resolve().name, settings, self.run.rows())
            write_run_report(self.run.report, run, replace(self._state, facts=facts))

    def refresh(self) -> None:
        """Writes the page if that is due."""
        if self._page.due:
            self.write()

    def illustrate(self, windows: Windows, step: int) -> None:
        """Shows samples from the checkpoint at this step, if new ones are due."""
        if not self._samples.due:
            return
        with self._samples.done():
            checkpoint = self.run.checkpoints(windows.stage).at(step)
            if windows.stage == "tokenizer":
                tokenizer = build_tokenizer(self.config, None, checkpoint)
                self._state.reconstruction = reconstruct(tokenizer, windows)
            else:
                self._sample(assemble(self.run, self.config, checkpoint), "cpu")  # a GPU may be full
        self.write()

    @contextmanager
    def telling_the_end(self) -> Iterator[None]:
        """Shows the run's bundle after the block, or else why there is none."""
        try:
            yield
        except BaseException as error:
            self._stop(error)
            raise
        self._finish()

    def _stop(self, error: BaseException) -> None:
        failed = not isinstance(error, Interrupted | KeyboardInterrupt)
        status = f"Failed: {error}" if failed else "Stopped. The same command resumes it."
        self._state = replace(self._state, status=status, live=False, failed=failed)
        self.write()

    def _finish(self) -> None:
        self._state = RunState("Finished.")
        with self._samples.done():
            self._state.bundle = Bundle.load(self.run.model)
            self._sample(self._state.bundle, self.config.export_device)
        self.write()

    def _sample(self, bundle: Bundle, device: str | None) -> None:
        windows = Windows(self.shards, self.config, "tokenizer", "validation")
        if not windows.shares.any():  # an update's second run holds nothing out
            return
        self._state.reconstruction = reconstruct(bundle.tokenizer, windows)
        with quietly():
            self._state.fans = sample_fans(bundle, windows, FANS, device)
