"""The command line. Commands import their work when they run, so that `--help` is quick."""

import logging
import sys

import typer

from candlewick.cli import data, forecast, train
from candlewick_data.errors import CandlewickError

app = typer.Typer(
    help="Pretrain, fine-tune and forecast with Kronos candlestick models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in (data.app, train.app, forecast.app):
    app.add_typer(commands)


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        # Looked up each time: a progress bar swaps the stream to keep lines above itself.
        print(prefix + record.getMessage(), file=sys.stderr, flush=True)


def main() -> None:
    for package in ("candlewick", "candlewick_data"):
        logger = logging.getLogger(package)
        logger.setLevel(logging.INFO)
        logger.handlers, logger.propagate = [_Messages()], False
    try:
        app(prog_name="candlewick")
    except (CandlewickError, OSError) as error:
        sys.exit(f"Error: {error}")
