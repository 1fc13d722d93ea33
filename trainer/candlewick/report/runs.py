"""Several runs side by side: their curves, their best scores and the settings that differ."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd

from candlewick.charts.lines import COLOURS, LineChart
from candlewick.report.curves import TRAINING_CHARTS, RunLog
from candlewick.report.page import write_page

FORMATS = {"validation loss": "{:.4f}", "at step": "{:,.0f}", "steps": "{:,.0f}", "minutes": "{:,.1f}"}


@dataclass(frozen=True)
class RunComparison:
    """What `compare` found. Its text is what the command prints."""

    scores: pd.DataFrame  # a row for each run, on its predictor
    settings: pd.DataFrame  # a row for each setting that differs, and a column for each run
    warnings: list[str]

    @classmethod
    def of(cls, runs: Sequence[RunLog], warnings: list[str]) -> Self:
        """Sets the runs side by side."""
        keys = dict.fromkeys(key for run in runs for key in run.settings)
        values = {key: [run.settings.get(key) for run in runs] for key in keys}
        differing = {key: row for key, row in values.items() if any(value != row[0] for value in row)}
        names = [run.name for run in runs]
        return cls(
            pd.DataFrame(list(map(_scores, runs)), names, list(FORMATS), float),
            pd.DataFrame(list(differing.values()), list(differing), names, object),
            warnings,
        )

    def shown_scores(self) -> pd.DataFrame:
        """Returns the scores as text."""
        columns = {name: self.scores[name].map(form.format, "ignore") for name, form in FORMATS.items()}
        return pd.DataFrame(columns).astype(object).fillna("")

    def __str__(self) -> str:
        differences = "No settings differ." if self.settings.empty else self.settings.to_string()
        return "\n\n".join([self.shown_scores().to_string(), differences, *self.warnings])


def write_comparison(path: Path, runs: Sequence[RunLog], comparison: RunComparison) -> Path:
    """Writes the page, whole or not at all."""
    begun = {row["stage"] for run in runs for row in run.rows}
    stages = {stage: _overlays(runs, stage) for stage in ("predictor", "tokenizer") if stage in begun}
    return write_page("runs.html", path, comparison=comparison, stages=stages)


def _scores(run: RunLog) -> list[Any]:
    best = run.best("predictor") or {}
    return [best.get("loss"), best.get("step"), run.steps("predictor"), run.seconds("predictor") / 60]


def _overlays(runs: Sequence[RunLog], stage: str) -> list[LineChart]:
    def overlay(title: str, split: str, key: str, from_zero: bool = False) -> LineChart:
        lines = [
            run.line(
                stage, split, key, run.name, colour=COLOURS[at % len(COLOURS)], dashed=at >= len(COLOURS)
            )
            for at, run in enumerate(runs)
        ]
        return LineChart(title, lines, from_zero=from_zero, settling=not from_zero)

    scores = sorted({run.score_key(stage) for run in runs})
    return [
        *(overlay(f"Validation {score}", "validation", score) for score in scores),
        overlay("Training loss", "train", "loss"),
        overlay("Share of the coarse codebook in use", "train", "coarse_codes_used", from_zero=True),
        *(overlay(title, "train", key, from_zero=True) for title, key in TRAINING_CHARTS.items()),
    ]
