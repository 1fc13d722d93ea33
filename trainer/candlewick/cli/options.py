"""Options that several commands share."""

import re
from pathlib import Path
from typing import Annotated

import typer

ConfigFile = Annotated[
    str | None, typer.Option("--config", metavar="FILE", help="A YAML file of settings, or a recipe's name.")
]
Overrides = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Settings that override the config.")
]


def split_overrides(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Tells sources from settings. Tickers such as GC=F have equals signs, so what exists is a source."""
    overrides = [text for text in arguments if re.match(r"[a-z_][\w.-]*=", text) and not Path(text).exists()]
    return [text for text in arguments if text not in overrides], overrides
