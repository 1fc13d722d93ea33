"""The training report: one page on a run, as far as it has come."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from candlewick.charts.lines import COLOURS, Line, LineChart
from candlewick.forecast.correction import Correction
from candlewick.model.bundle import Bundle
from candlewick.report.curves import TRAINING_CHARTS, RunLog
from candlewick.report.page import write_page
from candlewick.windows.history import CLOSE, History
from candlewick_data.bars import Floats

INK = "#1c2430"
BLUE, ORANGE = COLOURS[:2]
SHOWN_BARS = 64
SHOWN_PATHS = 3


class Reconstruction(NamedTuple):
    """Normalised bars, and what their coarse tokens and both tokens give back. Each is [bars, columns]."""

    bars: NDArray[np.float32]
    coarse: NDArray[np.float32]
    full: NDArray[np.float32]
    columns: Sequence[str]


class SampleFan(NamedTuple):
    """Paths [paths, horizon, 6] after a history, and what happened."""

    context: History
    paths: Floats
    truth: History


@dataclass
class RunState:
    """What the page shows beside a run's metrics."""

    status: str
    live: bool = False
    failed: bool = False
    facts: Mapping[str, str] = field(default_factory=dict)
    reconstruction: Reconstruction | None = None
    fans: Sequence[SampleFan] = ()
    bundle: Bundle | None = None  # once the run has finished


class _Stage(NamedTuple):
    name: str
    summary: str
    charts: list[LineChart]


def write_run_report(path: Path, run: RunLog, state: RunState) -> Path:
    """Writes the page, whole or not at all."""
    bundle = state.bundle
    stages = dict.fromkeys(row["stage"] for row in run.rows)
    return write_page(
        "run.html",
        path,
        run=run,
        status=state.status,
        live=state.live,
        failed=state.failed,
        written=f"{datetime.now().astimezone():%Y-%m-%d %H:%M:%S %Z}",
        facts={**state.facts, **(bundle.facts if bundle else {})},
        stages=[_Stage(stage, _summary(run, stage), _stage_charts(run, stage)) for stage in stages],
        reconstructions=_reconstruction_charts(state.reconstruction) if state.reconstruction else [],
        fans=list(map(_fan_chart, state.fans)),
        bundle=bundle,
        calibration=_calibration_charts(bundle) if bundle else [],
    )


def _summary(run: RunLog, stage: str) -> str:
    text = (
        f"{run.steps(stage):,} of {run.settings[f'{stage}.steps']:,} steps, which took "
        f"{timedelta(seconds=round(run.seconds(stage)))}."
    )
    if best := run.best(stage):
        key = run.score_key(stage)
        first = run.select(stage, "validation")[0]
        text += f" Validation {key} began at {first[key]:.4f}, "
        text += f"and was best at step {best['step']:,}: {best[key]:.4f}."
        if stage == "predictor":
            text += f" Guessing by the tokens' frequencies gives {best['unigram_loss']:.4f}."
    return text


def _stage_charts(run: RunLog, stage: str) -> list[LineChart]:
    losses = [
        run.line(stage, "train", "loss", "training", width=1),
        run.line(stage, "validation", "loss", "validation", colour=ORANGE, width=2),
    ]
    score = run.score_key(stage)
    keys = sorted(
        {key for row in run.select(stage, "validation") for key in row if key.startswith(f"{score}/")}
    )
    by_class = [
        run.line(stage, "validation", key, key.partition("/")[2], colour=colour)
        for key, colour in zip(keys, cycle(COLOURS))
    ]
    codes = [
        run.line(stage, "train", f"{kind}_codes_used", kind, colour=colour)
        for kind, colour in (("coarse", BLUE), ("fine", ORANGE))
    ]
    return [
        LineChart("Loss", losses, settling=True),
        LineChart(f"Validation {score} by class", by_class, settling=True),
        LineChart("Share of each codebook in use", codes, from_zero=True),
        *(
            LineChart(title, [run.line(stage, "train", key)], from_zero=True)
            for title, key in TRAINING_CHARTS.items()
        ),
    ]


def _reconstruction_charts(shown: Reconstruction) -> list[LineChart]:
    bars, coarse, full = (each[-SHOWN_BARS:].T for each in (shown.bars, shown.coarse, shown.full))
    at = np.arange(bars.shape[1])
    return [
        LineChart(
            name.capitalize(),
            [
                Line("actual", at, bars[column], INK),
                Line("coarse tokens", at, coarse[column], ORANGE, width=1),
                Line("both tokens", at, full[column], BLUE, width=1),
            ],
            "bar",
        )
        for column, name in enumerate(shown.columns)
    ]


def _fan_chart(fan: SampleFan) -> LineChart:
    past = fan.context.bars[-SHOWN_BARS:, CLOSE]
    paths = np.insert(fan.paths[..., CLOSE], 0, past[-1], axis=1)
    ahead = np.arange(paths.shape[1])
    low, median, high = np.quantile(paths, [0.1, 0.5, 0.9], axis=0)
    lines = [
        Line("80% band", ahead, low, f"{BLUE}30", upper=high),
        *(Line("", ahead, path, f"{BLUE}80", width=0.6) for path in paths[:SHOWN_PATHS]),
        Line("median", ahead, median),
        Line(
            "actual",
            np.arange(1 - len(past), len(ahead)),
            np.append(past, fan.truth.bars[:, CLOSE]),
            INK,
            1.2,
        ),
    ]
    origin = pd.Timestamp(fan.context.timestamps[-1])
    return LineChart(fan.context.symbol, lines, f"bars after {origin:%Y-%m-%d %H:%M}".removesuffix(" 00:00"))


def _calibration_charts(bundle: Bundle) -> list[LineChart]:
    if not bundle.calibration:
        return []
    correction = Correction.read(bundle.calibration)
    bars = np.arange(len(correction.width)) + 1
    factors = {
        "Share of the mean move that is kept": correction.centre,
        "Share of the width from the baseline": correction.blend,
        "Factor on the width": correction.width,
    }
    return [
        LineChart(title, [Line("", bars, values)], "bar of the horizon", from_zero=True)
        for title, values in factors.items()
    ]
