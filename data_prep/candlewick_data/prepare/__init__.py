"""From files of candles to shards for training."""

import logging
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from candlewick_data.errors import CandlewickError
from candlewick_data.prepare.config import PrepareConfig
from candlewick_data.prepare.job import STAGES, Job
from candlewick_data.prepare.summary import Summary
from candlewick_data.prepare.workspace import Workspace
from candlewick_data.read.formats.files import find_sources
from candlewick_data.settings import Settings

__all__ = ["PrepareConfig", "Summary", "prepare", "write_shards"]

log = logging.getLogger(__name__)


def prepare(
    sources: str | Path | Sequence[str | Path],
    out: str | Path,
    settings: Settings | PrepareConfig | None = None,
    *,
    config: PrepareConfig | None = None,
) -> Summary:
    """Reads, cleans, splits and shards candles. Run again, it does only new or unfinished work.

    `settings` is nested like a config file. A `PrepareConfig` may take its place, by position or as `config`.
    """
    if settings and config:
        raise CandlewickError("Give prepare either settings or a config, not both.")
    summary = write_shards(sources, out, config or PrepareConfig.of(settings))
    for warning in summary.warnings():
        log.warning(warning)
    return summary


def write_shards(
    sources: str | Path | Sequence[str | Path], out: str | Path, config: PrepareConfig
) -> Summary:
    """Does the work of `prepare`, and leaves its warnings in the summary."""
    found = find_sources(sources)
    workspace = Workspace(out)
    with FileLock(workspace.work / "lock"):  # a second caller waits, then finds the work done
        job = Job(found, workspace, config)
        for stage in STAGES:
            job.run(stage)
        return job.merge()
