"""Commands that judge models: evaluate, backtest, walk-forward, score and audit."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from candlewick.cli.forecast import Device, Model, Tokenizer
from candlewick.cli.options import ConfigFile, Overrides
from candlewick.cli.train import DryRun, ItsTokenizer, Replay, StartingModel
from candlewick.imports import quick_imports

app = typer.Typer()

DRIFTED = 3  # an exit status that no error has

Out = Annotated[Path, Option(metavar="DIR", help="Where to write. The same command resumes there.")]
Index = Annotated[str | None, Option(metavar="SOURCE", help="The candles of a benchmark.")]
Models = Annotated[
    list[str],
    Option(
        "--model",
        metavar="[NAME=]MODEL",
        help="A bundle, a Hub id, a baseline, module:function or a saved table. Repeatable.",
    ),
]


@app.command()
def evaluate(
    data: Annotated[list[str], Option(metavar="SOURCE|SHARDS", help="Candles or shards. Repeatable.")],
    out: Out,
    models: Models = [],  # noqa: B006
    overrides: Overrides = None,
    config: ConfigFile = None,
) -> None:
    """Score models against baselines on the same windows, and write a report."""
    from candlewick.evaluate.study import evaluate_models
    from candlewick.report.evaluation import write_report
    from candlewick.report.terminal import show_evaluation
    from candlewick_data.settings import read_settings

    results = evaluate_models(data, models, out, read_settings(config, overrides or []))
    show_evaluation(results)
    print(f"Report: {write_report(out, evaluation=results)}")


@app.command()
def backtest(
    data: Annotated[list[str], Option(metavar="SOURCE", help="Candles of many stocks. Repeatable.")],
    models: Models,
    out: Out,
    overrides: Overrides = None,
    index: Index = None,
    config: ConfigFile = None,
) -> None:
    """Hold the stocks with the best forecasts, alone and against the worst, and judge their ranking."""
    from candlewick.evaluate.trading.backtest import backtest
    from candlewick.report.evaluation import write_report
    from candlewick.report.terminal import show_backtest
    from candlewick_data.settings import read_settings

    results = backtest(data, models, out, read_settings(config, overrides or []), index)
    show_backtest(results)
    print(f"Report: {write_report(out, trading=results)}")


@app.command()
def walk_forward(
    model: StartingModel,
    data: Annotated[list[str], Option(metavar="SOURCE", help="Candles. Repeatable.")],
    every: Annotated[str, Option(metavar="LENGTH", help="How often to retrain: 10d, 2w, 6mo or 1y, say.")],
    out: Out,
    overrides: Overrides = None,
    tokenizer: ItsTokenizer = None,
    replay: Replay = None,
    index: Index = None,
    config: ConfigFile = None,
    wait: Annotated[
        bool, Option(help="Wait for periods that other jobs hold, or leave those to finish.")
    ] = True,
    dry_run: DryRun = False,
) -> None:
    """Update a model for each period on what was known then, and judge it beside the frozen model."""
    with quick_imports():
        from candlewick.report.terminal import show_backtest, show_evaluation, show_periods
        from candlewick.walk.study import Walk
        from candlewick_data.settings import read_settings

    walk = Walk.plan(
        model, data, every, out, read_settings(config, overrides or []), tokenizer, replay, index
    )
    if dry_run:
        print(walk)
    elif results := walk.run(wait):
        show_periods(results.periods)
        show_evaluation(results.evaluation)
        if results.backtest:
            show_backtest(results.backtest)
        print(f"Report: {results.report}")
    else:
        print("Other jobs hold the rest of the work, and the last of them writes the report.")


@app.command()
def score(
    log: Annotated[Path, typer.Argument(metavar="DIR", help="The --log of `forecast`.")],
    data: Annotated[list[str], Option(metavar="SOURCE", help="Candles up to the present. Repeatable.")],
    out: Out,
    overrides: Overrides = None,
    models: Annotated[
        list[str] | None,
        Option("--model", metavar="NAME", help="Only this logged model. Repeat it to compare several."),
    ] = None,
    config: ConfigFile = None,
    fail_on_drift: Annotated[
        bool, Option("--fail-on-drift", help=f"Exit with status {DRIFTED} if coverage has drifted.")
    ] = False,
) -> None:
    """Score the logged forecasts whose outcomes are known, and say if their coverage has drifted."""
    from candlewick.evaluate.live.scoring import score
    from candlewick.report.evaluation import write_report
    from candlewick.report.terminal import show_evaluation
    from candlewick_data.settings import read_settings

    results = score(log, data, out, read_settings(config, overrides or []), models=models or ())
    show_evaluation(results)
    print(f"Report: {write_report(out, evaluation=results)}")
    if fail_on_drift and results.drifted:
        raise typer.Exit(DRIFTED)


@app.command()
def audit(
    model: Model,
    walks: Annotated[int | None, Option(help="At each context length. By default by model size.")] = None,
    seed: Annotated[int, Option(help="Picks the walks and the paths.")] = 0,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write the findings as .json.")] = None,
    tokenizer: Tokenizer = None,
    device: Device = None,
) -> None:
    """Check a model on random walks, with no data. The exit status is 1 if it fails."""
    from candlewick.evaluate.audit import audit
    from candlewick.evaluate.records import save_json
    from candlewick.outputs import check_outputs
    from candlewick.report.terminal import show_audit

    check_outputs([(out, [".json"])], [model, tokenizer])
    result = audit(model, tokenizer, walks=walks, seed=seed, device=device)
    show_audit(result)
    if out:
        save_json(result, out.expanduser())
    raise typer.Exit(1 if result.failed else 0)
