"""Commands that use a trained model: forecast, generate, embed and calibrate."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from candlewick.imports import quick_imports
from candlewick_data.errors import CandlewickError

app = typer.Typer()
log = logging.getLogger(__name__)

Sources = Annotated[
    list[str],
    Argument(
        metavar="SOURCE... [KEY=VALUE]...",
        help="Files or folders of candles, then read.* or cleaning.* settings.",
    ),
]
Model = Annotated[str, Option(help="A bundle, a run, a Hub id or an official predictor folder.")]
Tokenizer = Annotated[str | None, Option(help="The tokenizer of an official predictor folder.")]
Symbols = Annotated[list[str] | None, Option("--symbol", help="Only this series. May be repeated.")]
Seed = Annotated[int | None, Option(min=0, help="Makes the paths repeatable.")]
Temperature = Annotated[float, Option(help="Below 1 narrows the paths; 0 is greedy.")]
TopK = Annotated[int, Option(help="Draw from this many of the likeliest tokens; 0 is all.")]
TopP = Annotated[float, Option(help="Draw from the likeliest tokens that hold this probability.")]
Exchange = Annotated[str | None, Option(help="Take holidays from this exchange, such as NYSE or XSHG.")]
Future = Annotated[
    Path | None, Option(help="Known-future covariates over the horizon: .csv, .xlsx or .parquet.")
]
Joint = Annotated[bool, Option("--joint/--independent", help="Make path k of every series one scenario.")]
Device = Annotated[str | None, Option(help="cpu, cuda, cuda:1 or mps. By default the fastest.")]
Precision = Annotated[str | None, Option(help="float32 or bfloat16. By default the faster.")]
Memory = Annotated[float | None, Option(help="Working memory of a batch.")]


@app.command()
def forecast(
    arguments: Sources,
    model: Model,
    horizon: Annotated[int, Option(min=1, help="Bars to forecast.")],
    paths: Annotated[
        int | None, Option(min=1, help="Paths for each series: 100, or 1,000 with --weights.")
    ] = None,
    seed: Seed = None,
    out: Annotated[Path | None, Option(help="Write quantiles of the close: .csv, .parquet or .json.")] = None,
    paths_out: Annotated[Path | None, Option(help="Write every path: .csv, .parquet or .json.")] = None,
    plot: Annotated[Path | None, Option(help="Draw the fan chart: .png, .svg or .pdf.")] = None,
    log_folder: Annotated[
        Path | None, Option("--log", metavar="DIR", help="Add the forecast to this log, for `score`.")
    ] = None,
    weights: Annotated[
        Path | None, Option(help="Print the risk of these symbols and weights: .csv, .xlsx or .parquet.")
    ] = None,
    levels: Annotated[
        list[float] | None,
        Option("--level", help="Of that risk, in place of 0.05 and 0.01. May be repeated."),
    ] = None,
    risk_plot: Annotated[Path | None, Option(help="Draw that risk: .png, .svg or .pdf.")] = None,
    joint: Joint = True,
    symbols: Symbols = None,
    exchange: Exchange = None,
    timestamps: Annotated[Path | None, Option(help="A text file of future timestamps, one a line.")] = None,
    future: Future = None,
    temperature: Temperature = 1.0,
    top_k: TopK = 0,
    top_p: TopP = 1.0,
    calibrated: Annotated[bool, Option("--calibrated/--uncalibrated", help="Apply the calibration.")] = True,
    raw: Annotated[
        bool, Option("--raw", help="Skip the judging of bars, anchoring, calibration and repair.")
    ] = False,
    tokenizer: Tokenizer = None,
    device: Device = None,
    precision: Precision = None,
    memory_gb: Memory = None,
) -> None:
    """Sample future paths, and write their quantiles, a fan chart and a portfolio's risk."""
    with quick_imports():
        from candlewick.cli.candle_arguments import CandleArguments
        from candlewick.forecast.forecaster import PATHS, Forecaster
        from candlewick.forecast.future import read_timestamps
        from candlewick.forecast.logbook import check_log
        from candlewick.forecast.portfolio import plan_levels
        from candlewick.forecast.weights import check_symbols, weights_of
        from candlewick.outputs import CHARTS, TABLES, check_outputs
        from candlewick_data.read.formats.files import find_sources

    given = CandleArguments.parse(arguments)
    outputs = [(out, TABLES), (paths_out, TABLES), (plot, CHARTS), (risk_plot, CHARTS)]
    check_outputs(outputs, [*given.sources, future, timestamps, weights])
    if log_folder:
        check_log(log_folder, given.sources)
    if weights:
        held = weights_of(weights, given.read)
        levels, paths = plan_levels(levels, paths)
    elif levels or risk_plot:
        raise CandlewickError("--level and --risk-plot are for a portfolio. Give its --weights too.")
    find_sources(given.sources)  # a wrong path is refused before a model is downloaded
    forecaster = Forecaster.load(
        model, tokenizer, device, precision=precision, memory_gb=memory_gb, cleaning=given.cleaning
    )
    histories = given.histories(symbols, forecaster.covariates)
    if weights:  # before the work of sampling
        check_symbols(held, [history.symbol for history in histories.series])
    result = forecaster.forecast(
        histories,
        horizon,
        paths or PATHS,
        seed,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        timestamps=read_timestamps(timestamps) if timestamps else None,
        exchange=exchange,
        future=future,
        read=given.read,
        calibrated=calibrated,
        raw=raw,
        joint=joint,
        log=log_folder,
    )
    print(result)
    if weights and levels:
        portfolio = result.portfolio(held)
        print(f"\n{portfolio.describe(levels)}")
        if risk_plot:
            log.info("Wrote %s", portfolio.save_plot(risk_plot, levels[0]))
    for file, write in ((out, result.save), (paths_out, result.save_paths), (plot, result.save_plot)):
        if file:
            log.info("Wrote %s", write(file))


@app.command()
def generate(
    arguments: Sources,
    model: Model,
    bars: Annotated[int, Option(min=1, help="The length of each synthetic series.")],
    out: Annotated[Path, Option(help="Write the candles here: .csv, .parquet or .json.")],
    count: Annotated[int, Option(min=1, help="Synthetic series for each real one.")] = 1,
    seed: Seed = None,
    joint: Joint = True,
    symbols: Symbols = None,
    exchange: Exchange = None,
    future: Future = None,
    temperature: Temperature = 1.0,
    top_k: TopK = 0,
    top_p: TopP = 1.0,
    tokenizer: Tokenizer = None,
    device: Device = None,
    precision: Precision = None,
    memory_gb: Memory = None,
) -> None:
    """Write synthetic candles that continue real ones."""
    with quick_imports():
        from candlewick.cli.candle_arguments import CandleArguments
        from candlewick.forecast.forecaster import Forecaster
        from candlewick.outputs import TABLES, check_outputs, save_table
        from candlewick_data.read.formats.files import find_sources

    given = CandleArguments.parse(arguments)
    check_outputs([(out, TABLES)], [*given.sources, future])
    find_sources(given.sources)
    forecaster = Forecaster.load(
        model, tokenizer, device, precision=precision, memory_gb=memory_gb, cleaning=given.cleaning
    )
    table = forecaster.generate(
        given.histories(symbols, forecaster.covariates),
        bars,
        count,
        seed,
        exchange=exchange,
        future=future,
        read=given.read,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        joint=joint,
    )
    log.info("Wrote %s series of %s bars to %s", len(table) // bars, bars, save_table(table, out))


@app.command()
def embed(
    arguments: Sources,
    model: Model,
    out: Annotated[Path, Option(help="Write the table here: .parquet.")],
    since: Annotated[str | None, Option(help="Only for bars from this date. Earlier ones are read.")] = None,
    dense: Annotated[
        bool, Option("--dense/--one-by-one", help="With moves, run one pass for many bars.")
    ] = True,
    symbols: Symbols = None,
    tokenizer: Tokenizer = None,
    device: Device = None,
    precision: Precision = None,
    memory_gb: Memory = None,
) -> None:
    """Write the model's hidden state for every symbol and bar, each from the bars up to it."""
    with quick_imports():
        from candlewick.cli.candle_arguments import CandleArguments
        from candlewick.forecast.forecaster import Forecaster
        from candlewick.outputs import check_outputs
        from candlewick_data.read.formats.files import find_sources

    given = CandleArguments.parse(arguments)
    check_outputs([(out, [".parquet"])], given.sources)
    find_sources(given.sources)
    forecaster = Forecaster.load(
        model, tokenizer, device, precision=precision, memory_gb=memory_gb, cleaning=given.cleaning
    )
    histories = given.histories(symbols, forecaster.covariates)
    log.info("Wrote %s", forecaster.save_embeddings(histories, out, since, dense=dense))


@app.command()
def calibrate(
    arguments: Annotated[
        list[str],
        Argument(metavar="SOURCE... [KEY=VALUE]...|SHARDS", help="Candles, or prepared shards."),
    ],
    model: Model,
    out: Annotated[Path, Option(help="Write the calibrated bundle to this folder.")],
    since: Annotated[str | None, Option(help="Score bars from this date, not from training's end.")] = None,
    horizon: Annotated[int, Option(min=1, help="Bars to fit. Later ones take the last correction.")] = 24,
    effort: Annotated[float, Option(help="Scales the number of windows, and so the time.")] = 1.0,
    tokenizer: Tokenizer = None,
    device: Device = None,
) -> None:
    """Fit the centre and width of a model's forecasts to your own history."""
    from candlewick.cli.candle_arguments import CandleArguments
    from candlewick.forecast import calibration
    from candlewick.model.bundle import MANIFEST, Bundle, check_destination
    from candlewick.outputs import check_apart, check_writable
    from candlewick.windows.covariates import check_data
    from candlewick_data.staging import holds_shards, open_shards

    given = CandleArguments.parse(arguments)
    check_writable(out)
    check_destination(out)
    check_apart([out / MANIFEST], given.sources, out)
    bundle = Bundle.load(model, tokenizer)
    if not holds_shards(given.sources):
        fitted = calibration.calibrate_on_history(
            replace(bundle, cleaning=bundle.cleaning.changed(given.cleaning)),
            given.sources,
            effort,
            since=since,
            horizon=horizon,
            device=device,
            read=given.read,
        )
        print(calibration.describe(fitted))
    elif since or given.read or given.cleaning:
        raise CandlewickError(
            "Shards are calibrated on their validation split. Leave out --since and any settings."
        )
    else:
        shards = open_shards(given.sources[0])
        check_data(bundle.covariates, shards.covariates)
        fitted = calibration.calibrate(bundle, shards, effort, horizon=horizon, device=device) or {}
    if not fitted:
        raise CandlewickError("Nothing was written. Prepare the shards with a longer validation split.")
    bundle.calibration = fitted
    log.info("Wrote %s", bundle.save(out))
