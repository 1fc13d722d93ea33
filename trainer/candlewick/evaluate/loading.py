"""From what `--model` names to models, and what a reader must be told about their training dates."""

import logging
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from candlewick.evaluate.baselines import BASELINES, Baseline
from candlewick.evaluate.config import EvaluateConfig, StudyConfig, moment_after
from candlewick.evaluate.external import Function, Table, import_function
from candlewick.evaluate.kronos import Kronos
from candlewick.evaluate.model import Model
from candlewick.evaluate.peers import peer_kind
from candlewick.evaluate.retrained import Retrained, Succession
from candlewick.model.bundle import Bundle
from candlewick.model.covariates import Covariate
from candlewick.model.hub import locate
from candlewick.model.official import read_json
from candlewick.windows.corpus import SHORTEST_CONTEXT
from candlewick_data.errors import CandlewickError
from candlewick_data.judge.rules import CleaningConfig
from candlewick_data.split import iso
from candlewick_data.times.frequency import DAY
from candlewick_data.times.zones import convert

log = logging.getLogger(__name__)

Spec = str | Path | Bundle | Succession | Callable[..., Any]
Specs = Spec | Sequence[Spec] | Mapping[str, Spec]


def named(specs: Specs) -> dict[str, Spec]:
    """Names each model by a mapping's key, by `NAME=MODEL`, or else after itself."""
    if isinstance(specs, Mapping):
        return dict(specs)
    found: dict[str, Spec] = {}
    for spec in specs if isinstance(specs, Sequence) and not isinstance(specs, str) else [specs]:
        name = str(spec) if isinstance(spec, str | Path) else getattr(spec, "__name__", "kronos")
        if isinstance(spec, str) and "=" in spec and not Path(spec).exists():
            name, _, spec = spec.partition("=")
        if name in found:
            raise CandlewickError(f"Two models are called '{name}'. Name them apart, as NAME=MODEL.")
        found[name] = spec
    return found


def check_baselines(config: EvaluateConfig, models: Iterable[str]) -> None:
    """Refuses a baseline, or an opponent for the verdict, that does not exist."""
    if unknown := [name for name in config.baselines if name not in BASELINES]:
        raise CandlewickError(f"There is no baseline '{unknown[0]}'. Use {', '.join(BASELINES)}.")
    if config.against and config.against not in (known := [*models, *BASELINES]):
        raise CandlewickError(f"against={config.against} names no model. Use one of {', '.join(known)}.")


def load_models(specs: Mapping[str, Spec], config: StudyConfig) -> list[Model]:
    """Loads each of the named models."""
    return [load_model(name, spec, config) for name, spec in specs.items()]


def load_model(name: str, spec: Spec, config: StudyConfig) -> Model:
    """Loads a baseline, a bundle, a function, a table or a peer, whichever `spec` is."""
    if name in BASELINES:
        if spec != name:
            raise CandlewickError(f"'{name}' is the name of a baseline. Call your model something else.")
        return Baseline(name, config)
    if isinstance(spec, str) and spec in BASELINES and not Path(spec).exists():
        raise CandlewickError(f"A baseline keeps its own name. Give '{spec}' alone.")
    if isinstance(spec, Bundle):
        return Kronos(name, spec, config)
    if isinstance(spec, Succession):
        return Retrained(name, spec, config)
    if callable(spec):
        return Function(name, spec, config)
    if is_table(spec):
        return Table(name, Path(spec))
    if re.fullmatch(r"[\w.]+:[\w.]+", str(spec)):
        return Function(name, import_function(str(spec)), config)
    folder = locate(spec)
    alone = (folder / "config.json").is_file()
    if alone and (peer := peer_kind(read_json(folder / "config.json"))):
        return peer(name, folder, config)
    return Kronos(name, Bundle.load(spec, config.kronos.tokenizer if alone else None), config)


def covariates_of(models: Iterable[Model]) -> list[Covariate]:
    """Returns the covariates that any of the models reads."""
    return [covariate for model in models for covariate in model.covariates]


def training_rules(models: Iterable[Model]) -> CleaningConfig:
    """Returns the cleaning rules of the first model that records any, or else the defaults."""
    return next((model.cleaning for model in models if model.cleaning), CleaningConfig())


def study_rules(models: Iterable[Model], settings: Mapping[str, Any] | None) -> CleaningConfig:
    """Returns what candle files are judged by: the recorded rules, under the `cleaning` settings."""
    recorded = training_rules(models).with_min_bars(SHORTEST_CONTEXT)
    return recorded.changed((settings or {}).get("cleaning"))


def rule_warnings(models: Iterable[Model]) -> list[str]:
    """Names the models that were trained with other cleaning rules than the first."""
    rules = {m.name: m.cleaning.with_min_bars(SHORTEST_CONTEXT) for m in models if m.cleaning}
    first = next(iter(rules), "")
    return [
        f"{name} was trained with other cleaning rules than {first}. All models read the same bars here."
        for name in rules
        if rules[name] != rules[first]
    ]


def is_table(spec: Spec) -> bool:
    """Whether a model is given as a file of forecasts or signals."""
    return isinstance(spec, str | Path) and Path(spec).suffix.lower() in (".csv", ".parquet")


def training_warnings(models: Iterable[Model], first_bar: int, zones: Collection[str]) -> list[str]:
    """Names the models that saw bars of a test, then those that cannot be checked.

    `first_bar` is a wall time, and `zones` are those of the test's intraday series.
    """
    warnings = []
    unknown = []
    for model in models:
        if model.fitted_until and (seen := seen_before(model.fitted_until, model.zones, zones)) > first_bar:
            next_day = iso(((seen - 1) // DAY + 1) * DAY)
            where = "" if seen == moment_after(model.fitted_until) else " in another time zone"
            warnings.append(
                f"{model.name} was fitted on bars up to {model.fitted_until}{where}, and this test starts on "
                f"{iso(first_bar)}. The overlap flatters it. For a fair test, give data that runs past "
                f"those bars, and set since={next_day}."
            )
            log.warning(warnings[-1])  # before the work, as well as above its results
        if model.has_unknown_past or (model.pretrained and not model.fitted_until):
            unknown.append(model.name)
    if unknown:
        warnings.append(f"The training dates of {', '.join(unknown)} are unknown, and may overlap this test.")
    return warnings


def seen_before(fitted_until: str, own_zones: Collection[str], zones: Collection[str]) -> int:
    """Returns the first wall time that a model has not seen, in whichever zone of the test that is latest."""
    end = np.array([moment_after(fitted_until)])
    others = [convert(end, own, zone) for own in own_zones for zone in zones if zone not in own_zones]
    return int(np.max([end, *others]))
