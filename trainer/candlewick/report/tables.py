"""Results as tables of text, which the terminal and the page both show."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from candlewick.evaluate.results import TITLES, Board, Evaluation
from candlewick.evaluate.trading.backtest import Backtest
from candlewick.windows.significance import Estimate

FORMATS = {"coverage_80": ".1%", "direction": ".1%", "volatility_mae": ".3g"}
FACTS = {
    "mean_size": "Mean size",
    "tail_99": "99th percentile",
    "excess_kurtosis": "Excess kurtosis",
    "clustering": "Clustering",
}
DISTRIBUTION = list(TITLES)[:6]
RANKING = list(TITLES)[6:]


class Cell(NamedTuple):
    """A figure and its interval, as text."""

    text: str
    interval: str = ""


class Table(NamedTuple):
    """Cells by row and column. `corner` heads the column of the rows' names."""

    title: str
    corner: str
    rows: dict[str, dict[str, Cell]]
    note: str = ""

    @property
    def columns(self) -> list[str]:
        """The names of the columns, in the order of the fullest row."""
        rows = sorted(self.rows.values(), key=len, reverse=True)
        return list(dict.fromkeys(column for row in rows for column in row))


def cell(figure: Estimate | float | None, style: str = ".3f") -> Cell:
    """Formats a number or an estimate. What is unknown is left blank."""
    if not isinstance(figure, Estimate):
        figure = Estimate(math.nan if figure is None else figure)
    if not math.isfinite(figure.value):
        return Cell("")
    interval = f"{figure.low:{style}} to {figure.high:{style}}" if math.isfinite(figure.low) else ""
    return Cell(format(figure.value, style), interval)


def leaderboard(results: Evaluation) -> Table:
    """Returns the scores of each model's distribution of the close."""
    note = (
        "Lower CRPS, pinball loss, MAE and Brier score are better. The first three are in units of the "
        "context's typical move. A coin has a Brier score of 0.250."
    )
    return Table("Leaderboard", "Model", _rows(results.leaderboard, DISTRIBUTION), note)


def ranking(results: Evaluation) -> Table:
    """Returns each model's correlations with the truth, and its errors in volatility."""
    note = (
        "Price-series correlations run along the horizon, return correlations over all windows of an asset "
        "class and frequency, and the cross-sectional one over the assets that share an origin."
    )
    return Table("Correlations and volatility", "Model", _rows(results.leaderboard, RANKING), note)


def breakdowns(results: Evaluation) -> Iterator[Table]:
    """Yields the pinball loss, which every model of prices has, by horizon, asset class and frequency."""
    curves = {name: each["pinball"] for name, each in results.by_horizon.items() if each}
    horizon = max(map(len, curves.values()), default=0)
    bars = sorted({1, horizon // 4, horizon // 2, horizon} & set(range(1, horizon + 1)))
    parts = {"Bars ahead": {str(bar): {name: cell(curves[name][bar - 1]) for name in curves} for bar in bars}}
    for kind, boards in (("Asset class", results.by_asset_class), ("Frequency", results.by_frequency)):
        parts[kind] = {
            part: {name: cell(board[name].get("pinball")) for name in curves}
            for part, board in boards.items()
        }
    for kind, rows in parts.items():
        if curves and len(rows) > 1:
            yield Table(f"Pinball loss by {kind.lower()}", kind, rows)


def diagnostics(results: Evaluation) -> Iterator[Table]:
    """Yields the tables of tokenizers and generated candles."""
    tokenizers = {}
    candles = {}
    facts = {}
    for name, found in results.diagnostics.items():
        tokenizer = found.tokenizer
        tokenizers[name] = {
            "Coarse MAE": cell(tokenizer.coarse["mae"]),
            "Full MAE": cell(tokenizer.full["mae"]),
            "Coarse codes used": cell(tokenizer.coarse_codes["used"], ".0%"),
            "Coarse perplexity": cell(tokenizer.coarse_codes["perplexity"], ".0f"),
            "Fine codes used": cell(tokenizer.fine_codes["used"], ".0%"),
            "Fine perplexity": cell(tokenizer.fine_codes["perplexity"], ".0f"),
        }
        for each in found.generated:
            candles[f"{name}, {each.bars} bars"] = {
                "Discriminative score": cell(each.discriminative_score),
                "RankIC, trained on synthetic": cell(each.train_on_synthetic_rank_ic),
                "RankIC, trained on real": cell(each.train_on_real_rank_ic),
            }
            for label, side in (("real", each.real), (name, each.generated)):
                row = {title: cell(side[key], ".2f") for key, title in FACTS.items()}
                facts[f"{label}, {each.bars} bars"] = row
    tables = [
        Table("Tokenizer", "Model", tokenizers, "Errors are on z-scored bars."),
        Table(
            "Generated candles",
            "Model",
            candles,
            "A discriminative score of 0.5 means that an LSTM cannot tell them from real ones.",
        ),
        Table(
            "Tails and volatility clustering",
            "Candles",
            facts,
            "Returns are in units of the context's mean size. Clustering is the autocorrelation of sizes.",
        ),
    ]
    return (table for table in tables if table.rows)


def strategies(results: Backtest) -> Iterator[Table]:
    """Yields what each strategy earned over its benchmarks, and on its own."""
    own = {}
    against = {}
    for name, each in results.models.items():
        luck = each.random_signals
        own[name] = {
            "Total return": cell(each.total_return, "+.1%"),
            "Drawdown": cell(each.drawdown, ".1%"),
            "Turnover a year": cell(each.annual_turnover, ".1f"),
            TITLES["cross_sectional_rank_ic"]: cell(each.cross_sectional_rank_ic),
            "Excess of random signals": cell(Estimate(luck.mean, luck.low, luck.high), "+.1%"),
        }
        for benchmark, excess in each.against.items():
            against[f"{name} over {benchmark}"] = {
                "Excess a year": cell(excess.annual_return, "+.1%"),
                "Information ratio": cell(excess.information_ratio, ".2f"),
                "Relative drawdown": cell(excess.drawdown, ".1%"),
                "Best week's share of the gain": cell(excess.best_week_share, ".0%"),
            }
    if against:
        yield Table("Excess return", "", against, "After costs, which benchmarks do not pay.")
    yield Table("Strategy", "Model", own, "Random signals run the same strategy, against the basket.")


def _rows(board: Board, keys: list[str]) -> dict[str, dict[str, Cell]]:
    rows = {
        name: {TITLES[key]: cell(scores[key], FORMATS.get(key, ".3f")) for key in keys if key in scores}
        for name, scores in board.items()
    }
    return {name: row for name, row in rows.items() if row}
