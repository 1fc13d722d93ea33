"""Commands on data: inspect and prepare."""

import logging
from enum import StrEnum
from typing import Annotated

import typer

from candlewick.cli.options import ConfigFile, split_overrides
from candlewick_data.errors import CandlewickError
lazy from candlewick_data.prepare import PrepareConfig

app = typer.Typer()
log = logging.getLogger(__name__)

SourcesAndOverrides = Annotated[
    list[str],
    typer.Argument(
        metavar="SOURCE... [KEY=VALUE]...",
        help="Files, folders or URLs of candles, then settings that override the config.",
    ),
]
Out = Annotated[str, typer.Option(metavar="SHARDS", help="The folder to write.")]


class Stage(StrEnum):
    """The stages of `prepare` that separate jobs can share."""

    READ = "read"
    REREAD = "reread"
    WRITE = "write"


@app.command()
def inspect(arguments: SourcesAndOverrides, config: ConfigFile = None) -> None:
    """Show how candles are read and what cleaning would drop, or check a folder of shards."""
    from candlewick_data.prepare.inspection import inspect, inspect_shards, is_prepared

    sources, settings = _parse(arguments, config)
    if len(sources) == 1 and is_prepared(sources[0]):
        typer.echo(inspect_shards(sources[0]))
        return
    inspection = inspect(sources, settings)
    if inspection.series:
        typer.echo(inspection)
    if inspection.unreadable and not settings.read.skip_unreadable:
        raise CandlewickError("\n".join(inspection.unreadable))
    for reason in inspection.unreadable:
        log.warning("Skipped. %s", reason)
    if not inspection.series:
        raise CandlewickError("The sources hold no bars.")


@app.command()
def prepare(arguments: SourcesAndOverrides, out: Out, config: ConfigFile = None) -> None:
    """Clean, split and shard candles for training."""
    from candlewick.report.data import write_data_report
    from candlewick_data.prepare import prepare

    sources, settings = _parse(arguments, config)
    summary = prepare(sources, out, settings)
    typer.echo(f"{summary}\nReport: {write_data_report(summary)}")


@app.command(hidden=True)
def prepare_stage(
    stage: Stage,
    arguments: SourcesAndOverrides,
    out: Out,
    config: ConfigFile = None,
    share: Annotated[tuple[int, int] | None, typer.Option(metavar="INDEX COUNT")] = None,
) -> None:
    """Run one job's share of a stage of `prepare`. Without --share, print how many tasks are left in it."""
    from candlewick_data.prepare.job import Job, Portion
    from candlewick_data.prepare.workspace import Workspace
    from candlewick_data.read.formats.files import find_sources

    sources, settings = _parse(arguments, config)
    job = Job(find_sources(sources), Workspace(out), settings)
    if share:
        job.run(stage, Portion(*share))
    else:
        typer.echo(len(job.tasks(stage)))


def _parse(arguments: list[str], config: str | None) -> tuple[list[str], PrepareConfig]:
    from candlewick_data.settings import build_settings, read_settings

    sources, overrides = split_overrides(arguments)
    return sources, build_settings(PrepareConfig, read_settings(config, overrides))
