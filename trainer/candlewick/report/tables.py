"""Results as tables of text, which the terminal and the page both show. They are read as JSON holds them."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from candlewick.evaluate.results import TITLES

Json = Mapping[str, Any]

FORMATS = {"coverage_80": ".1%", "direction": ".1%", "volatility_mae": ".3g"}
FACTS = {
    "mean_size": "Mean size",
    "tail_99": "99th percentile",
    "excess_kurtosis": "Excess kurtosis",
    "clustering": "Clustering",
}
DISTRIBUTION, RANKING = list(TITLES)[:6], list(TITLES)[6:]


class Cell(NamedTuple):
    text: str
    interval: str = ""


class Table(NamedTuple):
    title: str
    corner: str
    rows: dict[str, dict[str, Cell]]
    note: str = ""

    @property
    def columns(self) -> list[str]:
        """The order is that of the fullest row."""
        rows = sorted(self.rows.values(), key=len, reverse=True)
        return list(dict.fromkeys(column for row in rows for column in row))


def cell(figure: Any, style: str = ".3f") -> Cell:
    """From a number, or a mapping with its value and interval."""
    estimate = figure if isinstance(figure, Mapping) else {"value": figure}
    value, low, high = (estimate.get(key) for key in ("value", "low", "high"))
    if value is None:
        return Cell("")
    return Cell(format(value, style), "" if low is None else f"{low:{style}} to {high:{style}}")


def leaderboard(results: Json) -> Table:
    note = (
        "Lower CRPS, pinball loss, MAE and Brier score are better. The first three are in units of the "
        "context's typical move. A coin has a Brier score of 0.250."
    )
    return Table("Leaderboard", "Model", _rows(results["leaderboard"], DISTRIBUTION), note)


def ranking(results: Json) -> Table:
    note = (
        "Price-series correlations run along the horizon, return correlations over all windows of an asset "
        "class and frequency, and the cross-sectional one over the assets that share an origin."
    )
    return Table("Correlations and volatility", "Model", _rows(results["leaderboard"], RANKING), note)


def breakdowns(results: Json) -> Iterator[Table]:
    """Of pinball loss, which every model of prices has."""
    curves = {name: each["pinball"] for name, each in results["by_horizon"].items() if each}
    horizon = max(map(len, curves.values()), default=0)
    bars = sorted({1, horizon // 4, horizon // 2, horizon} & set(range(1, horizon + 1)))
    parts = {"Bars ahead": {str(bar): {name: curves[name][bar - 1] for name in curves} for bar in bars}}
    for kind, key in (("Asset class", "by_asset_class"), ("Frequency", "by_frequency")):
        parts[kind] = {
            part: {name: board[name].get("pinball") for name in curves}
            for part, board in results[key].items()
        }
    for kind, figures in parts.items():
        if curves and len(figures) > 1:
            rows = {part: {name: cell(row[name]) for name in row} for part, row in figures.items()}
            yield Table(f"Pinball loss by {kind.lower()}", kind, rows)


def diagnostics(results: Json) -> Iterator[Table]:
    tokenizers, candles, facts = (dict[str, dict[str, Cell]]() for _ in range(3))
    for name, found in results["diagnostics"].items():
        tokenizer = found["tokenizer"]
        tokenizers[name] = {
            f"{part.title()} MAE": cell(tokenizer[part]["mae"]) for part in ("coarse", "full")
        }
        for part in ("coarse", "fine"):
            tokenizers[name][f"{part.title()} codes used"] = cell(tokenizer[f"{part}_codes"]["used"], ".0%")
            tokenizers[name][f"{part.title()} perplexity"] = cell(
                tokenizer[f"{part}_codes"]["perplexity"], ".0f"
            )
        for each in found["generated"]:
            candles[f"{name}, {each['bars']} bars"] = {
                "Discriminative score": cell(each["discriminative_score"]),
                "RankIC, trained on synthetic": cell(each["train_on_synthetic_rank_ic"]),
                "RankIC, trained on real": cell(each["train_on_real_rank_ic"]),
            }
            for label, side in (("real", "real"), (name, "generated")):
                facts[f"{label}, {each['bars']} bars"] = {
                    title: cell(each[side][key], ".2f") for key, title in FACTS.items()
                }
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


def strategies(results: Json) -> Iterator[Table]:
    own, against = dict[str, dict[str, Cell]](), dict[str, dict[str, Cell]]()
    for name, each in results["models"].items():
        luck = each["random_signals"]
        own[name] = {
            "Total return": cell(each["total_return"], "+.1%"),
            "Drawdown": cell(each["drawdown"], ".1%"),
            "Turnover a year": cell(each["annual_turnover"], ".1f"),
            TITLES["cross_sectional_rank_ic"]: cell(each["cross_sectional_rank_ic"]),
            "Excess of random signals": cell(luck | {"value": luck["mean"]}, "+.1%"),
        }
        for benchmark, excess in each["against"].items():
            against[f"{name} over {benchmark}"] = {
                "Excess a year": cell(excess["annual_return"], "+.1%"),
                "Information ratio": cell(excess["information_ratio"], ".2f"),
                "Relative drawdown": cell(excess["drawdown"], ".1%"),
                "Best week's share of the gain": cell(excess["best_week_share"], ".0%"),
            }
    if against:
        yield Table("Excess return", "", against, "After costs, which benchmarks do not pay.")
    yield Table("Strategy", "Model", own, "Random signals run the same strategy, against the basket.")


def _rows(board: Json, keys: list[str]) -> dict[str, dict[str, Cell]]:
    rows = {
        name: {TITLES[key]: cell(scores[key], FORMATS.get(key, ".3f")) for key in keys if key in scores}
        for name, scores in board.items()
    }
    return {name: row for name, row in rows.items() if row}
