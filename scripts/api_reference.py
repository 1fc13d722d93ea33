"""Prints docs/api.md from the signatures and docstrings of the public names.

python scripts/api_reference.py > docs/api.md
"""

import inspect
from collections.abc import Iterator
from functools import cached_property
from pkgutil import resolve_name
from typing import Any

SECTIONS = {
    "Data": [
        "candlewick.read_candles",
        "candlewick.prepare",
        "candlewick_data.shards.Shards",
        "candlewick.report.data.write_data_report",
    ],
    "Training": [
        "candlewick.pretrain",
        "candlewick.finetune",
        "candlewick.update",
        "candlewick.export",
        "candlewick.compare",
    ],
    "Forecasting": [
        "candlewick.Forecaster",
        "candlewick.Forecast",
        "candlewick.Portfolio",
        "candlewick.model.bundle.Bundle",
        "candlewick.forecast.calibration.calibrate_on_history",
    ],
    "Judging a model": [
        "candlewick.evaluate_models",
        "candlewick.backtest",
        "candlewick.walk_forward",
        "candlewick.score",
        "candlewick.audit",
        "candlewick.write_report",
    ],
    "Scripts for the official code": ["candlewick.official.KronosPredictor"],
    "Errors": ["candlewick.CandlewickError"],
}
INTRODUCTION = """\
# API reference

These are the public names. Anything else may change between releases. A `settings` argument is a dict that
is nested like a config file, so `predictor.steps=500` is `{"predictor": {"steps": 500}}`.

`scripts/api_reference.py` writes this page from the docstrings."""


def call(name: str, function: Any) -> str:
    """Returns the name with its parameters and their defaults, but without their types."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return f"{name}{inspect.Signature(parameters)}"


def entries(path: str) -> Iterator[str]:
    """Yields the paragraphs on one name, and on the public members of a class."""
    module, _, name = path.rpartition(".")
    value = resolve_name(path)
    yield f"### {name}"
    is_exception = inspect.isclass(value) and issubclass(value, Exception)
    yield f"```text\nfrom {module} import {name}\n\n{name if is_exception else call(name, value)}\n```"
    yield inspect.cleandoc(value.__doc__)
    if not inspect.isclass(value):
        return
    if inspect.isfunction(value.__init__) and value.__init__.__doc__:
        yield inspect.cleandoc(value.__init__.__doc__)
    for member in (each for each in vars(value) if not each.startswith("_")):
        attribute = getattr(value, member)
        if isinstance(attribute, property | cached_property):
            yield f"**`{name}.{member}`**: {inspect.cleandoc(attribute.__doc__)}"
        elif inspect.isroutine(attribute):
            yield f"**`{call(f'{name}.{member}', attribute)}`**: {inspect.cleandoc(attribute.__doc__)}"


def page() -> str:
    """Returns the whole page. A public name without a docstring is an error."""
    paragraphs = [INTRODUCTION]
    for section, paths in SECTIONS.items():
        paragraphs += [f"## {section}", *(paragraph for path in paths for paragraph in entries(path))]
    return "\n\n".join(paragraphs) + "\n"


if __name__ == "__main__":
    print(page(), end="")
