"""The evaluation report: one page on the results that `evaluate` and `backtest` left in a folder."""

import base64
import io
import json
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from candlewick.charts.fan import Fan, fan_chart
from candlewick.charts.judgement import coverage_chart, equity_chart, reliability_chart
from candlewick.evaluate import walk_forward
from candlewick.evaluate.trading import backtest
from candlewick.report import tables
from candlewick.report.page import write_page
from candlewick_data.errors import CandlewickError


def write_report(folder: str | Path) -> Path:
    folder = Path(folder)
    files = folder / walk_forward.RESULTS, folder / backtest.RESULTS
    evaluation, trading = (read_results(file) if file.exists() else {} for file in files)
    if not (evaluation or trading):
        raise CandlewickError(f"{folder} holds no results. Run `candlewick evaluate` or `backtest` first.")
    charts = (_evaluation_charts(evaluation) if evaluation else {}) | (
        _trading_charts(trading) if trading else {}
    )
    return write_page(
        "evaluation.html",
        folder / "report.html",
        name=folder.resolve().name,
        evaluation=evaluation,
        trading=trading,
        tables=tables,
        pictures={name: _embedded(chart) for name, chart in charts.items()},
    )


def read_results(file: Path) -> dict[str, Any]:
    return dict(json.loads(file.read_bytes()))


def _evaluation_charts(results: tables.Json) -> dict[str, Figure]:
    charts = {"fans": fan_chart(list(map(_fan, results["fans"])))} if results["fans"] else {}
    if reliability := results["reliability"]:
        charts["reliability"] = reliability_chart(
            {name: np.array([each["levels"], each["share_below"]]) for name, each in reliability.items()},
            {name: np.array([each["chance_up"], each["share_up"]]) for name, each in reliability.items()},
        )
        coverage = {name: results["by_horizon"][name]["coverage_80"] for name in reliability}
        charts["coverage"] = coverage_chart(
            {name: np.array([bar["value"] for bar in bars]) for name, bars in coverage.items()}, level=0.8
        )
    return charts


def _trading_charts(results: tables.Json) -> dict[str, Figure]:
    models = results["models"]
    chart = equity_chart(
        np.array(results["timestamps"], "M8[s]"),
        {name: np.array(each["equity"]) for name, each in models.items()},
        {name: np.array(equity) for name, equity in results["benchmarks"].items()},
        np.array(next(iter(models.values()))["random_equity"]),
    )
    return {"equity": chart}


def _fan(fan: tables.Json) -> Fan:
    deciles = np.array(fan["deciles"])
    return Fan(
        title=fan["series"],
        note="",
        timestamps=np.array(fan["timestamps"], "M8[s]"),
        candles=np.array(fan["candles"]),
        closes=np.array(fan["paths"]),
        median=deciles[4],
        bands={0.4: deciles[[2, 6]], 0.8: deciles[[0, 8]]},
        truth=np.array(fan["truth"]),
    )


def _embedded(chart: Figure) -> str:
    """As a picture, so that no text in it can be markup."""
    with io.BytesIO() as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, with its own fonts
        with rc_context({"svg.fonttype": "none"}):
            chart.savefig(file, format="svg", metadata={"Date": None})
        # Control characters would make the whole picture invalid.
        picture = re.sub(rb"[\x00-\x08\x0b-\x1f]", b" ", file.getvalue())
    return f"data:image/svg+xml;base64,{base64.b64encode(picture).decode()}"
