import re
from pathlib import Path
from typing import Annotated

import typer

from candlewick.cli.options import ConfigFile
from candlewick_data.errors import CandlewickError

app = typer.Typer()

SourcesAndOverrides = Annotated[
    list[str],
    typer.Argument(
        metavar="SOURCE... [KEY=VALUE]...",
        help="Files, folders or URLs of candles, then settings that override the config.",
    ),
]


@app.command()
def prepare(
    arguments: SourcesAndOverrides,
    out: Annotated[str, typer.Option(metavar="SHARDS", help="The folder to write.")],
    config: ConfigFile = None,
) -> None:
    """Clean, split and shard candles for training."""
    from candlewick_data.prepare import PrepareConfig, prepare
    from candlewick_data.settings import build_settings, read_settings

    sources, overrides = _divide(arguments)
    typer.echo(prepare(sources, out, build_settings(PrepareConfig, read_settings(config, overrides))))


def _divide(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Tickers such as GC=F put equals signs in paths, so whatever exists is a source."""
    overrides = [text for text in arguments if re.match(r"[a-z_][\w.-]*=", text) and not Path(text).exists()]
    sources = [text for text in arguments if text not in overrides]
    if not sources:
        raise CandlewickError("Name a file or a folder of candles.")
    return sources, overrides
