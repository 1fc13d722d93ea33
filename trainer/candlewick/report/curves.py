"""A run's metrics as curves, for its own report and for a comparison of runs."""

from dataclasses import dataclass
from typing import Any

from candlewick.charts.lines import Line

Row = dict[str, Any]

# Metrics of training steps, by the title of their chart.
TRAINING_CHARTS = {
    "Learning rate": "lr",
    "Gradient norm": "gradient_norm",
    "Bars a second": "bars_per_second",
}


@dataclass(frozen=True)
class RunLog:
    """What a run has recorded."""

    name: str
    settings: dict[str, Any]  # by dotted key
    rows: list[Row]  # of its metrics file

    def select(self, stage: str, split: str) -> list[Row]:
        """Returns the rows of a stage and a split."""
        return [row for row in self.rows if (row["stage"], row["split"]) == (stage, split)]

    def line(self, stage: str, split: str, key: str, name: str = "", **look: Any) -> Line:
        """Returns a metric against the step."""
        rows = [row for row in self.select(stage, split) if key in row]
        return Line(name, [row["step"] for row in rows], [row[key] for row in rows], **look)

    def score_key(self, stage: str) -> str:
        """Returns the metric that picks the stage's best checkpoint."""
        if stage == "predictor":
            return "loss"
        return "mae_moves" if self.settings["tokenizer.move_weight"] else "mse_full"

    def best(self, stage: str) -> Row | None:
        """Returns the stage's best validation, which may be the one before its first step."""
        key = self.score_key(stage)
        scored = [row for row in self.select(stage, "validation") if key in row]
        return min(scored, key=lambda row: row[key], default=None)

    def steps(self, stage: str) -> int:
        """Returns how many steps the stage has logged."""
        return int(max((row["step"] for row in self.select(stage, "train")), default=0))

    def seconds(self, stage: str) -> float:
        """Returns the time in the stage's steps, without validation and checkpoints."""
        return float(sum(row.get("seconds", 0) for row in self.select(stage, "train")))
