"""The whole pipeline in small, on the real daily candles that the `arch` package ships."""

import logging
from pathlib import Path

from arch.data import nasdaq, sp500

from candlewick.evaluate.study import evaluate_models
from candlewick.evaluate.trading.backtest import backtest
from candlewick.forecast.forecaster import Forecaster
from candlewick.report.evaluation import write_report
from candlewick.train.export import export
from candlewick.train.pipeline import pretrain
from candlewick_data.prepare import prepare
from candlewick_data.read import read_candles
from candlewick_data.settings import read_settings

log = logging.getLogger(__name__)

HORIZON = 24
EVALUATION = {"windows": 200, "paths": 50}
BACKTEST = {"strategy": {"top": 1, "drop": 1}}  # holds whichever of the two indices has the better forecast


def run_demo(out: Path) -> Path:
    """Prepares, trains, forecasts and evaluates in `out`, and returns the path of the report."""
    daily = out / "candles" / "index" / "us" / "1d"
    daily.mkdir(parents=True, exist_ok=True)
    sp500.load().to_csv(daily / "SP500.csv")
    nasdaq.load().to_csv(daily / "NASDAQ.csv")

    summary = prepare([out / "candles"], out / "shards")
    log.info("\n1. Prepare\n%s", summary)
    log.info("\n2. Pretrain")
    pretrain(out / "shards", out / "run", read_settings("demo"))
    log.info("\n3. Export")
    model = export(out / "run", out / "model")

    log.info("\n4. Forecast the last %d days, which training has not seen", HORIZON)
    candles = read_candles(daily / "SP500.csv")
    history = candles[:-HORIZON]
    truth = candles[-HORIZON:]
    forecast = Forecaster.load(model).forecast(
        {"S&P 500": history}, HORIZON, 200, seed=0, timestamps=truth["timestamp"]
    )
    log.info("The quantiles are in %s", forecast.save(out / "forecast.csv"))
    log.info("The chart is at %s", forecast.save_plot(out / "forecast.png", truth).resolve())

    log.info("\n5. Evaluate and backtest on the test split")
    models = {"demo": model}
    results = out / "results"
    scores = evaluate_models(out / "shards", models, results, EVALUATION)
    trading = backtest(out / "candles", models, results, BACKTEST | {"since": summary.test_from})
    log.info("%s", "\n".join([*scores.verdict, *trading.verdict]))
    return write_report(results, scores, trading)
