"""Pretrain, fine-tune and forecast with Kronos, the foundation model for candlesticks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from candlewick.evaluate.audit import audit as audit
    from candlewick.evaluate.trading.backtest import backtest as backtest
    from candlewick.evaluate.walk_forward import evaluate_models as evaluate_models
    from candlewick.forecast.forecaster import Forecaster as Forecaster
    from candlewick.forecast.portfolio import Portfolio as Portfolio
    from candlewick.forecast.result import Forecast as Forecast
    from candlewick.report.evaluation import write_report as write_report
    from candlewick.train.compare import compare as compare
    from candlewick.train.export import export as export
    from candlewick.train.pipeline import finetune as finetune
    from candlewick.train.pipeline import pretrain as pretrain
    from candlewick.train.update import update as update
    from candlewick.walk.study import walk_forward as walk_forward
    from candlewick_data.errors import CandlewickError as CandlewickError
    from candlewick_data.prepare import prepare as prepare
    from candlewick_data.read import read_candles as read_candles

# Imported on first use, so that `--help` does not wait for torch.
_HOMES = {
    "Forecaster": "candlewick.forecast.forecaster",
    "Forecast": "candlewick.forecast.result",
    "Portfolio": "candlewick.forecast.portfolio",
    "prepare": "candlewick_data.prepare",
    "read_candles": "candlewick_data.read",
    "pretrain": "candlewick.train.pipeline",
    "finetune": "candlewick.train.pipeline",
    "update": "candlewick.train.update",
    "export": "candlewick.train.export",
    "compare": "candlewick.train.compare",
    "evaluate_models": "candlewick.evaluate.walk_forward",
    "backtest": "candlewick.evaluate.trading.backtest",
    "walk_forward": "candlewick.walk.study",
    "audit": "candlewick.evaluate.audit",
    "write_report": "candlewick.report.evaluation",
    "CandlewickError": "candlewick_data.errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'candlewick' has no attribute '{name}'")
    return getattr(import_module(_HOMES[name]), name)
