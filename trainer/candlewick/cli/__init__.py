"""The command line. Commands import their work when they run, so that `--help` is quick."""

import atexit
import gc
import logging
import os
import sys
from importlib import metadata
from typing import Annotated, NoReturn

import typer

from candlewick.cli import data, evaluate, forecast, train
from candlewick_data.errors import CandlewickError, Interrupted
from candlewick_data.progress import show_messages

app = typer.Typer(
    help="Pretrain, fine-tune and forecast with Kronos candlestick models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in (data.app, train.app, forecast.app, evaluate.app):
    app.add_typer(commands)


def _print_version(wanted: bool) -> None:
    if wanted:
        print("candlewick", metadata.version("candlewick"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    """Runs a command, and turns a user's mistake into one message."""
    show_messages()
    atexit.register(_skip_last_collection)
    try:
        app(prog_name="candlewick")
    except Interrupted as interruption:
        logging.getLogger(__name__).info("%s", interruption)
        sys.exit(os.EX_TEMPFAIL)  # slurm/pretrain.sh requeues on this status
    except (CandlewickError, OSError) as error:
        _fail(str(error))
    except MemoryError as error:
        _fail(f"The memory ran out. {error}\nAsk for fewer series, paths or bars at a time.")


def _skip_last_collection() -> None:
    """It takes a second. But without it, Triton would report each of its objects as a leak."""
    if "triton" not in sys.modules:
        gc.freeze()


def _fail(message: str) -> NoReturn:
    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
        from candlewick.train.distributed.launch import is_first_to_report

        if not is_first_to_report(message):
            sys.exit(1)
    sys.exit(f"Error: {message}")
