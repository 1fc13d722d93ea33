"""The evaluation report: one page on the results that `evaluate` and `backtest` left in a folder."""

import base64
import io
import math
import re
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure
from numpy.typing import NDArray

from candlewick.charts.fan import Fan, fan_grid
from candlewick.charts.judgement import (
    Curves,
    Intervals,
    coverage_chart,
    equity_chart,
    interval_chart,
    quantile_chart,
    reliability_chart,
    time_chart,
)
from candlewick.evaluate import study
from candlewick.evaluate.records import load_json
from candlewick.evaluate.results import ALL, BANDS, TITLES, Board, Evaluation, SampleForecast
from candlewick.evaluate.store import check_not_a_run
from candlewick.evaluate.trading import backtest
from candlewick.evaluate.trading.backtest import Backtest
from candlewick.report import tables
from candlewick.report.page import write_page
from candlewick.windows.baskets import EQUAL_WEIGHT
from candlewick.windows.risk import RISK_LEVELS
from candlewick.windows.scores import ENDS
from candlewick_data.errors import CandlewickError

CHARTED_RATIOS = ("pinball", "qlike", "high_crps", "low_crps", "volume_crps")
SMOOTHED_SHARE = 0.1  # of the period, in each running mean of the RankIC


def write_report(
    folder: str | Path, evaluation: Evaluation | None = None, trading: Backtest | None = None
) -> Path:
    """Writes report.html in a folder of results. A study that is not passed is read from there, if it ran."""
    folder = Path(folder)
    check_not_a_run(folder)
    if evaluation is None and (folder / study.RESULTS).exists():
        evaluation = load_json(Evaluation, folder / study.RESULTS)
    if trading is None and (folder / backtest.RESULTS).exists():
        trading = load_json(Backtest, folder / backtest.RESULTS)
    if not (evaluation or trading):
        raise CandlewickError(f"{folder} holds no results. Run `candlewick evaluate` or `backtest` first.")
    charts = _evaluation_charts(evaluation) if evaluation else {}
    if trading:
        # The order of the models gives their colours, which must not change halfway down the page.
        models = dict.fromkeys([*(evaluation.leaderboard if evaluation else ()), *trading.models])
        charts |= _trading_charts(trading, list(models))
    return write_page(
        "evaluation.html",
        folder / "report.html",
        name=folder.resolve().name,
        evaluation=evaluation,
        trading=trading,
        tables=tables,
        pictures={name: _embedded(chart) for name, chart in charts.items()},
    )


def _evaluation_charts(results: Evaluation) -> dict[str, Figure]:
    models = list(results.leaderboard)
    charts = {}
    if ratios := _ratio_panels(results):
        charts["ratios"] = interval_chart(ratios, models)
    if breaches := _breach_panels(results.leaderboard):
        charts["breaches"] = interval_chart(breaches, models, percent=True)
    if results.joint and (breaches := _breach_panels(results.joint[EQUAL_WEIGHT].scores[ALL])):
        charts["baskets"] = interval_chart(breaches, models, percent=True)
    if reliability := results.reliability:
        charts["reliability"] = reliability_chart(
            {name: np.array([each.levels, each.share_below]) for name, each in reliability.items()},
            {name: np.array([each.chance_up, each.share_up]) for name, each in reliability.items()},
            models,
        )
        coverage = {band / 100: curves for band in BANDS if (curves := _curves(results, f"coverage_{band}"))}
        charts["coverage"] = coverage_chart(coverage, models)
    if over_time := results.coverage_over_time:
        times = np.array(over_time.timestamps, "M8[s]")
        shares = {name: 100 * np.array(each) for name, each in over_time.shares.items()}
        charts["drift"] = time_chart(times, shares, models, "% of closes inside the band", mark=80)
    fans: dict[str, list[Fan]] = {}
    for forecast in results.fans:
        fans.setdefault(forecast.model, []).append(_fan(forecast))
    if fans:
        charts["fans"] = fan_grid(fans)
    return charts


def _ratio_panels(results: Evaluation) -> dict[str, Intervals]:
    by_model = next(iter(results.relative.values()), {})
    # A single path is so far behind in these scores that it would squash the rest.
    board = {name: parts[ALL] for name, parts in by_model.items() if name != "last-price"}
    return {TITLES[key]: Intervals(found, 1) for key in CHARTED_RATIOS if (found := _figures(board, key))}


def _breach_panels(board: Board) -> dict[str, Intervals]:
    return {
        f"{percent}%, {end} bar": Intervals(found, percent / 100)
        for percent, end in product(RISK_LEVELS, ENDS)
        if (found := _figures(board, f"breach_{percent}_{end}"))
    }


def _figures(board: Board, key: str) -> dict[str, tuple[float, float, float]]:
    return {name: (row[key].value, row[key].low, row[key].high) for name, row in board.items() if key in row}


def _curves(results: Evaluation, key: str) -> Curves:
    return {
        name: np.array([bar.value for bar in by_score[key]])
        for name, by_score in results.by_horizon.items()
        if key in by_score
    }


def _trading_charts(results: Backtest, models: list[str]) -> dict[str, Figure]:
    times = np.array(results.timestamps, "M8[s]")
    charts = {"equity": _equity_chart(results, times, models)}
    long_short = {
        name: np.array(own.equity) for name, each in results.models.items() if (own := each.long_short)
    }
    if long_short:
        charts["long_short"] = time_chart(times, long_short, models, "what became of 1", mark=1)
    if rankings := results.rankings:
        returns = {
            name: np.array([(each.value, each.low, each.high) for each in found.quantile_returns]).T
            for name, found in rankings.items()
        }
        charts["quantiles"] = quantile_chart(returns, models)
        by_bar = pd.DataFrame({name: found.rank_ic_by_bar for name, found in rankings.items()})
        span = math.ceil(len(by_bar) * SMOOTHED_SHARE)
        means = by_bar.rolling(span, min_periods=1).mean()[span - 1 :]
        curves = {name: means[name].to_numpy() for name in rankings}
        charts["rank_ic"] = time_chart(times[means.index], curves, models, f"mean of {span:,} bars", mark=0)
    return charts


def _equity_chart(results: Backtest, times: NDArray[np.datetime64], models: list[str]) -> Figure:
    return equity_chart(
        times,
        {name: np.array(each.equity) for name, each in results.models.items()},
        models,
        {name: np.array(equity) for name, equity in results.benchmarks.items()},
        np.array(next(iter(results.models.values())).random_equity),
    )


def _fan(forecast: SampleForecast) -> Fan:
    deciles = np.array(forecast.deciles)
    return Fan(
        title=forecast.series,
        note="",
        timestamps=np.array(forecast.timestamps, "M8[s]"),
        candles=np.array(forecast.candles),
        closes=np.array(forecast.paths),
        median=deciles[4],
        bands={0.4: deciles[[2, 6]], 0.8: deciles[[0, 8]]},
        truth=np.array(forecast.truth),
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
