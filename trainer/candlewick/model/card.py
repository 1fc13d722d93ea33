"""A bundle's README.md: metadata for the Hugging Face Hub, and how the model was made."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypedDict

import yaml

from candlewick.model.config import LEVELS, MOVES
from candlewick.model.covariates import Covariate
from candlewick_data.settings import flatten

TASK = "time-series-forecasting"
OFFICIAL = {
    LEVELS: "The official Kronos classes load `tokenizer/` and `predictor/`, without the calibration.",
    MOVES: "It reads moves and not price levels, so the official Kronos classes refuse it.",
}
CAVEAT = " The official code cannot use the covariates, and forecasts as if all their values were missing."
CREDIT = (
    'The architecture is from Shi et al., "Kronos: A Foundation Model for the Language of Financial Markets" '
    "(arXiv 2508.02739)."
)


class Market(TypedDict):
    """The training bars of one class, exchange and frequency."""

    asset_class: str
    exchange: str
    frequency: str
    symbols: int
    bars: int
    first: str
    last: str


class Provenance(TypedDict, total=False):
    """What the latest run did to a model. It names no path on the machine that trained it."""

    command: str
    base_model: str  # the model that the run started from
    hub_base_model: str  # the nearest ancestor that came from the Hub
    markets: list[Market]
    settings: dict[str, Any]
    scores: dict[str, float]  # on validation bars


def model_card(
    facts: Mapping[str, str], provenance: Provenance, inputs: str, covariates: Sequence[Covariate]
) -> str:
    """Returns the card in Markdown. Names and labels from a user's data stay text in it."""
    parts = [
        f"---\n{yaml.safe_dump(_hub_metadata(provenance, inputs), sort_keys=False)}---",
        "# Kronos candlestick model",
        "\n".join(f"- {_text(name)}: {_text(value)}" for name, value in facts.items()),
        "Judge the model only on bars after the last one that it has seen.",
        "## Use",
        _example(covariates),
        OFFICIAL[inputs] + (CAVEAT if covariates and inputs == LEVELS else ""),
    ]
    if scores := provenance.get("scores"):
        parts += [
            "## Scores",
            _table(
                ["On validation bars", "Score"], ([name, f"{value:.4f}"] for name, value in scores.items())
            ),
            "Those bars also guided the training, so the scores flatter the model a little. "
            "`candlewick evaluate` sets it beside baselines on later bars.",
        ]
    if markets := provenance.get("markets"):
        headings = ["Class", "Exchange", "Frequency", "Symbols", "Bars", "First", "Last"]
        parts += ["## Training data", _table(headings, (market.values() for market in markets))]
    if settings := provenance.get("settings"):
        rows = ([key, json.dumps(value, ensure_ascii=False)] for key, value in flatten(settings))
        parts += ["## Settings", _table(["Setting", "Value"], rows)]
    return "\n\n".join([*parts, CREDIT]) + "\n"


def _hub_metadata(provenance: Provenance, inputs: str) -> dict[str, Any]:
    metadata: dict[str, Any] = {
        "library_name": "candlewick",
        "pipeline_tag": TASK,
        "tags": ["kronos", "candlesticks", "finance", inputs],
    }
    if base := provenance.get("hub_base_model"):
        metadata |= {"base_model": base, "base_model_relation": "finetune"}
    if scores := provenance.get("scores"):
        result = {
            "task": {"type": TASK},
            "dataset": {"type": "candles", "name": "The run's own candles", "split": "validation"},
            "metrics": [
                {"type": re.sub(r"\W+", "_", name.lower()), "name": name, "value": value}
                for name, value in scores.items()
            ],
        }
        metadata["model-index"] = [{"name": "Kronos candlestick model", "results": [result]}]
    return metadata


def _example(covariates: Sequence[Covariate]) -> str:
    future = ', future="future.csv"' if any(each.known for each in covariates) else ""
    return (
        "```python\nfrom candlewick import Forecaster\n\n"
        f'forecast = Forecaster.load("path/to/this/folder").forecast("candles.csv", horizon=24{future})\n```'
    )


def _table(headings: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(map(_text, line))} |" for line in lines)


def _text(value: object) -> str:
    """Escapes what Markdown or HTML would act on. An underscore within a word does nothing."""
    line = f"{value:,}" if isinstance(value, int) else " ".join(str(value).split())
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", r"\\\g<0>", line)
