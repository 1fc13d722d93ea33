"""The verdict and the main tables, for a terminal."""

import re
from collections.abc import Iterable, Sequence

import pandas as pd
import rich.box
import rich.table
from rich.console import Console
from rich.text import Text

from candlewick.evaluate.audit import Audit
from candlewick.evaluate.results import Evaluation
from candlewick.evaluate.trading.backtest import Backtest
from candlewick.report import tables


def show_evaluation(results: Evaluation) -> None:
    """Prints the leaderboard and the verdict."""
    _show([tables.leaderboard(results)], results.verdict, results.scope, results.warnings)


def show_backtest(results: Backtest) -> None:
    """Prints what each strategy earned, and the verdict."""
    further = (tables.long_short, tables.quantile_spreads, tables.signal_correlations, tables.rank_ic_by_year)
    shown = [*tables.strategies(results), *(table(results) for table in further)]
    _show([table for table in shown if table.rows], results.verdict, results.scope, results.warnings)


def show_periods(periods: pd.DataFrame) -> None:
    """Prints what became of each update of a walk-forward test."""
    rows = {
        each["start"]: {
            "Bars known": tables.Cell(f"{each['bars']:,}"),
            "Steps": tables.Cell(f"{each['steps']:,}"),
            "Outcome": tables.Cell(each["outcome"]),
        }
        for each in periods.to_dict("records")
    }
    _show([tables.Table("", "From", rows)], [], "Each update starts from the frozen model.")


def show_audit(audit: Audit) -> None:
    """Prints each check at each context length, and the verdict."""
    rows = dict[str, dict[str, tables.Cell]]()
    for finding in audit.findings:
        check = finding.check
        row = rows.setdefault(check.name, {"Limits": tables.Cell(f"{check.low:g} to {check.high:g}")})
        row[f"{finding.context} bars"] = tables.Cell(f"{finding.value:.2f} {finding.verdict}")
    scope = f"{audit.walks} driftless random walks at each context length."
    scope += " The shock is tried on a quarter of them, with the model's calibration if it has one."
    _show([tables.Table("", "Check", rows)], [audit.verdict], scope)


def _show(
    shown: Iterable[tables.Table], verdict: list[str], scope: str, warnings: Sequence[str] = ()
) -> None:
    console = Console(width=None if Console().is_terminal else 140)
    for warning in warnings:
        console.print(_plain(f"Warning: {warning}"), style="bold yellow", soft_wrap=True)
    console.print(_plain(scope), soft_wrap=True)
    for table in shown:
        grid = rich.table.Table(rich.table.Column(table.corner, overflow="fold"), box=rich.box.SIMPLE_HEAD)
        for column in table.columns:
            grid.add_column(_plain(column), justify="right")
        for name, row in table.rows.items():
            grid.add_row(_plain(name), *(row[key].text if key in row else "" for key in table.columns))
        console.print(grid)
    for sentence in verdict:
        console.print(_plain(sentence), soft_wrap=True)


def _plain(text: str) -> Text:
    """Neither markup nor escape codes in a name take effect."""
    return Text(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text))
