"""Pretrain, fine-tune and forecast with Kronos, the foundation model for candlesticks."""

# Lazily, so that `--help` does not wait for torch.
lazy from candlewick.evaluate.audit import audit
lazy from candlewick.evaluate.live.scoring import score
lazy from candlewick.evaluate.study import evaluate_models
lazy from candlewick.evaluate.trading.backtest import backtest
lazy from candlewick.forecast.forecaster import Forecaster
lazy from candlewick.forecast.portfolio import Portfolio
lazy from candlewick.forecast.result import Forecast
lazy from candlewick.report.evaluation import write_report
lazy from candlewick.train.compare import compare
lazy from candlewick.train.export import export
lazy from candlewick.train.pipeline import finetune, pretrain
lazy from candlewick.train.update import update
lazy from candlewick.walk.study import walk_forward
lazy from candlewick_data.errors import CandlewickError
lazy from candlewick_data.prepare import prepare
lazy from candlewick_data.read import read_candles

__all__ = [
    "CandlewickError",
    "Forecast",
    "Forecaster",
    "Portfolio",
    "audit",
    "backtest",
    "compare",
    "evaluate_models",
    "export",
    "finetune",
    "prepare",
    "pretrain",
    "read_candles",
    "score",
    "update",
    "walk_forward",
    "write_report",
]
