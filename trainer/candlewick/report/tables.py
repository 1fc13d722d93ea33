"""Results as tables of text, which the terminal and the page both show."""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from candlewick.evaluate.baselines import BASELINES
from candlewick.evaluate.results import ALL, BANDS, SIGNIFICANCE, STANDARD, TITLES, Board, Evaluation
from candlewick.evaluate.trading.backtest import Backtest
from candlewick.windows.baskets import PAIRS
from candlewick.windows.risk import RISK_LEVELS
from candlewick.windows.scores import ENDS
from candlewick.windows.significance import Estimate

FORMATS = {"coverage_80": ".1%", "direction": ".1%", "volatility_mae": ".3g"}
FACTS = {
    "mean_size": "Mean size",
    "tail_99": "99th percentile",
    "excess_kurtosis": "Excess kurtosis",
    "clustering": "Clustering",
}
DISTRIBUTION = ["crps", "pinball", "median_mae", "qlike", "coverage_80", "brier", "direction"]
RANKING = [key for key in TITLES if key.endswith("_ic")]
WHOLE_BARS = ["high_crps", "low_crps", "volume_crps"]
VOLATILITY = ["volatility_mae", "log_volatility_mae", "volatility_r2"]
RATIOS = ["crps", "pinball", "qlike", "log_volatility_mae", *WHOLE_BARS]
COVERAGE = [f"coverage_{band}_{end}" for end in ENDS for band in BANDS]
FORMATS |= dict.fromkeys(COVERAGE, ".1%")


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
        "Lower CRPS, pinball loss, MAE, QLIKE and Brier score are better. The first three are in units of "
        "the context's typical move. A coin has a Brier score of 0.250."
    )
    return Table("Leaderboard", "Model", _rows(results.leaderboard, DISTRIBUTION), note)


def ranking(results: Evaluation) -> Table:
    """Returns each model's correlations with the truth."""
    note = (
        "Price-series correlations run along the horizon, return correlations over all windows of an asset "
        "class and frequency, and the cross-sectional one over the assets that share an origin."
    )
    return Table("Correlations", "Model", _rows(results.leaderboard, RANKING), note)


def whole_bars(results: Evaluation) -> Table:
    """Returns each model's errors in the horizon's high and low, in volume and in volatility."""
    rows = _rows(results.leaderboard, [*WHOLE_BARS, *VOLATILITY])
    note = "The high and the low are those of the whole horizon. Series without volume have no score for it."
    return Table("Highs, lows, volume and volatility", "Model", rows, note)


def coverage(results: Evaluation) -> Table:
    """Returns how often each band held the close, at the first bar and at the last."""
    return Table("Coverage", "Model", _rows(results.leaderboard, COVERAGE))


def ratios(results: Evaluation) -> Iterator[Table]:
    """Yields each model's errors over those of the verdict's first opponent."""
    for against, by_model in list(results.relative.items())[:1]:
        board = {name: by_model[name][ALL] for name in results.leaderboard if name != against}
        yield Table(f"Errors over those of {against}", "Model", _rows(board, RATIOS), "Below 1 is better.")


def ratios_by_group(results: Evaluation) -> Iterator[Table]:
    """Yields the same for each group, in pinball loss and QLIKE."""
    if len(results.by_group) < 2:
        return
    for (against, by_model), key in product(list(results.relative.items())[:1], ("pinball", "qlike")):
        able = {name: parts for name, parts in by_model.items() if key in parts[ALL]}
        rows = {
            part: {"Windows": Cell(f"{count:,}")} | {name: cell(able[name][part].get(key)) for name in able}
            for part, count in results.window_counts.items()
        }
        if able:
            yield Table(f"{TITLES[key]} over that of {against}, by group", "Group", rows)


def risk(results: Evaluation) -> Iterator[Table]:
    """Yields the breaches of the value at risk, their size, and whether they come in runs."""
    breaches: dict[str, dict[str, Cell]] = {}
    shortfalls: dict[str, dict[str, Cell]] = {}
    repeats: dict[str, dict[str, Cell]] = {}
    for (name, scores), percent in product(results.leaderboard.items(), RISK_LEVELS):
        for end in ENDS:
            column = f"{percent}%, {end} bar"
            if rate := scores.get(f"breach_{percent}_{end}"):
                breaches.setdefault(name, {})[column] = _tested(rate)
            if ratio := scores.get(f"shortfall_ratio_{percent}_{end}"):
                shortfalls.setdefault(name, {})[column] = cell(ratio, ".2f")
        if repeat := scores.get(f"repeat_{percent}"):
            repeats.setdefault(name, {})[f"{percent}%"] = _tested(repeat)
    note = "The share of closes below that quantile. A star marks one that chance does not explain."
    yield Table("Breaches of the value at risk", "Model", breaches, note)
    note = "The losses beyond the value at risk, over the expected ones. Above 1, risk is understated."
    yield Table("Expected shortfall", "Model", shortfalls, note)
    note = "How often a breach at the first bar followed another. A star marks runs beyond chance."
    yield Table("Breaches in a row", "Model", repeats, note)


def joint(results: Evaluation) -> Iterator[Table]:
    """Yields the breaches and the errors of baskets, and the errors of pairs, overall and for each group."""
    parts = list(results.origin_counts) if len(results.origin_counts) > 2 else [ALL]

    def rows(boards: dict[str, Board], columns: dict[str, str]) -> dict[str, dict[str, Cell]]:
        found = {
            model if part == ALL else f"{model} on {part}": {
                title: _tested(scores[key]) if key.startswith("breach") else cell(scores[key])
                for key, title in columns.items()
                if key in scores
            }
            for part in parts
            for model, scores in boards.get(part, {}).items()
            if part == ALL or model == STANDARD or model not in BASELINES
        }
        return {name: row for name, row in found.items() if row}

    places = {f"{percent}_{end}": f"{percent}%, {end} bar" for percent, end in product(RISK_LEVELS, ENDS)}
    for subject, found in results.joint.items():
        if subject == PAIRS:
            name = "Variogram score"
            errors = {f"variogram_{end}": f"{end.capitalize()} bar" for end in ENDS}
        else:
            name = f"Tail pinball loss of {subject} baskets"
            errors = {f"pinball_{place}": title for place, title in places.items()}
            note = (
                f"At {results.origin_counts[ALL]:,} origins that several series share. Path k of each "
                "is taken as one scenario, also for a model that samples them independently."
            )
            breaches = rows(found.scores, {f"breach_{place}": title for place, title in places.items()})
            yield Table(f"Breaches for {subject} baskets", "Model", breaches, note)
        yield Table(
            f"{name} over that of {STANDARD}", "Model", rows(found.over_range, errors), "Below 1 is better."
        )
        note = "The same model's paths, shuffled within each series."
        yield Table(
            f"{name} over that of independent paths", "Model", rows(found.over_independent, errors), note
        )


def history(results: Evaluation) -> Table:
    """Returns the bars that every model was given, and how many of them each read."""
    rows = {
        frequency: {"Given": Cell(f"{given:,}")}
        | {name: Cell(f"{read[frequency]:,}") for name, read in results.bars_read.items()}
        for frequency, given in results.bars_given.items()
    }
    note = "Every model is given the same bars, and reads the latest that it can use. These are medians."
    return Table("Bars of history", "Frequency", rows, note)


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
            "Sharpe ratio": cell(each.sharpe, ".2f"),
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
    for name, sharpe in results.benchmark_sharpes.items():
        gain = results.benchmarks[name][-1] - 1
        own[name] = {"Total return": cell(gain, "+.1%"), "Sharpe ratio": cell(sharpe, ".2f")}
    if against:
        yield Table("Excess return", "", against, "After costs, which benchmarks do not pay.")
    yield Table("Strategy", "Model", own, "Random signals run the same strategy, against the basket.")


def long_short(results: Backtest) -> Table:
    """Returns what each model's long-short strategy earned."""
    rows = {
        name: {
            "Long-short a year": cell(earned.annual_return, "+.1%"),
            "Sharpe ratio": cell(earned.sharpe, ".2f"),
            "Total return": cell(earned.total_return, "+.1%"),
            "Drawdown": cell(earned.drawdown, ".1%"),
            "Turnover a year": cell(earned.annual_turnover, ".1f"),
            "Beta": cell(earned.beta, ".2f"),
        }
        for name, each in results.models.items()
        if (earned := each.long_short)
    }
    note = "The capital in the highest quantile, and as much short in the lowest, after costs and borrowing."
    return Table("Long-short", "Model", rows, note)


def quantile_spreads(results: Backtest) -> Table:
    """Returns what each quantile of the signals went on to earn."""
    rows = {
        name: {
            **{f"Q{n}": cell(each, "+.2%") for n, each in enumerate(found.quantile_returns, start=1)},
            "Spread": cell(found.spread, "+.2%"),
        }
        for name, found in results.rankings.items()
    }
    note = "Returns within the horizon over those of all stocks, before costs. Q1 has the lowest signals."
    return Table("Quantiles of the signals", "Model", rows, note)


def signal_correlations(results: Backtest) -> Table:
    """Returns the correlation of each model's signals with the returns that followed."""
    rows = {
        name: {
            "IC": cell(found.ic),
            "RankIC": cell(found.rank_ic),
            "RankIC over its deviation": cell(found.rank_ic_ratio, ".2f"),
        }
        for name, found in results.rankings.items()
    }
    return Table("Correlations of the signals", "Model", rows, "Across stocks, as a mean over the bars.")


def rank_ic_by_year(results: Backtest) -> Table:
    """Returns each model's mean RankIC in each calendar year."""
    rows: dict[str, dict[str, Cell]] = {}
    for name, found in results.rankings.items():
        for year, estimate in found.rank_ic_by_year.items():
            rows.setdefault(year, {})[name] = cell(estimate)
    return Table("RankIC by year", "RankIC in", dict(sorted(rows.items())), "The mean over each year's bars.")


def _tested(share: Estimate) -> Cell:
    text, interval = cell(share, ".1%")
    return Cell(text + "*" * (share.p < SIGNIFICANCE), interval)


def _rows(board: Board, keys: list[str]) -> dict[str, dict[str, Cell]]:
    rows = {
        name: {TITLES[key]: cell(scores[key], FORMATS.get(key, ".3f")) for key in keys if key in scores}
        for name, scores in board.items()
    }
    return {name: row for name, row in rows.items() if row}
