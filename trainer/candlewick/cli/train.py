"""Commands that train and export models."""

from pathlib import Path
from typing import Annotated

import typer

from candlewick.cli.options import ConfigFile, Overrides
from candlewick.imports import quick_imports

app = typer.Typer()

RunFolder = Annotated[
    Path, typer.Option(metavar="RUN", help="The run's folder. The same command resumes it.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Make the checks, print the plan and stop.")]
StartingModel = Annotated[str, typer.Option(help="A bundle, a Hub id or an official predictor folder.")]
ItsTokenizer = Annotated[str | None, typer.Option(help="The tokenizer of an official predictor folder.")]
Replay = Annotated[
    str | None, typer.Option(metavar="SHARDS", help="Older markets to keep. By default, those of its run.")
]
ShardsOrCandles = Annotated[
    list[str], typer.Option(metavar="SHARDS|SOURCE", help="Shards, or candle files. Repeatable.")
]


@app.command()
def pretrain(
    data: Annotated[str, typer.Option(metavar="SHARDS", help="A folder or URL that `prepare` wrote.")],
    out: RunFolder,
    overrides: Overrides = None,
    model: Annotated[str | None, typer.Option(help="A model to go on pretraining.")] = None,
    tokenizer: ItsTokenizer = None,
    config: ConfigFile = None,
    dry_run: DryRun = False,
) -> None:
    """Train a tokenizer and then a predictor from scratch, or go on pretraining a model."""
    with quick_imports():
        from candlewick.train.pipeline import pretrain
        from candlewick_data.settings import read_settings

    pretrain(data, out, read_settings(config, overrides or []), dry_run, model=model, tokenizer=tokenizer)


@app.command()
def finetune(
    model: StartingModel,
    data: ShardsOrCandles,
    out: RunFolder,
    overrides: Overrides = None,
    tokenizer: ItsTokenizer = None,
    config: ConfigFile = None,
    dry_run: DryRun = False,
) -> None:
    """Tune a model on your own candles."""
    with quick_imports():
        from candlewick.train.pipeline import finetune
        from candlewick_data.settings import read_settings

    finetune(model, data, out, read_settings(config, overrides or []), tokenizer, dry_run)


@app.command()
def update(
    model: StartingModel,
    data: ShardsOrCandles,
    out: RunFolder,
    overrides: Overrides = None,
    tokenizer: ItsTokenizer = None,
    replay: Replay = None,
    config: ConfigFile = None,
    dry_run: DryRun = False,
) -> None:
    """Continue a model through the last bar of your candles."""
    with quick_imports():
        from candlewick.train.update import update
        from candlewick_data.settings import read_settings

    settings = read_settings(config, overrides or [])
    update(model, data, out, settings, tokenizer=tokenizer, replay=replay, dry_run=dry_run)


@app.command()
def export(
    run: Annotated[Path, typer.Argument(help="A run's folder.")],
    out: Annotated[Path, typer.Option(metavar="MODEL", help="Where to write the bundle.")],
    checkpoint: Annotated[str, typer.Option(help="best, last or a predictor step.")] = "best",
    data: Annotated[
        str | None, typer.Option(metavar="SHARDS", help="The run's shards, if they have moved.")
    ] = None,
) -> None:
    """Write a run's checkpoint as a safetensors bundle."""
    with quick_imports():
        from candlewick.train.export import export

    export(run, out, checkpoint, data)


@app.command()
def compare(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="The folders of two runs or more.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The page to write.")] = Path("compare.html"),
) -> None:
    """Overlay the curves of runs, and list the settings that differ."""
    with quick_imports():
        from candlewick.train.compare import compare

    print(f"{compare(runs, out)}\n\nThe curves are in {out}")


@app.command()
def doctor(
    overrides: Overrides = None,
    folder: Annotated[
        Path, typer.Option("--dir", metavar="DIR", help="Where to work. Every node must see it.")
    ] = Path(),
) -> None:
    """Check that this machine, or these ranks, train and forecast correctly."""
    with quick_imports():
        from candlewick.train.doctor.checks import doctor
        from candlewick_data.settings import read_settings

    doctor(folder, read_settings(None, overrides or []))


@app.command()
def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to work.")] = Path("candlewick-demo"),
) -> None:
    """Prepare, pretrain, forecast and evaluate on real S&P 500 and NASDAQ candles, offline."""
    from candlewick.demo import run_demo

    print(f"The report is at {run_demo(out).resolve()}")
