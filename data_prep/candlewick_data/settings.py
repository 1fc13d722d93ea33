"""Typed settings, merged from YAML files and `key=value` overrides."""

import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any, cast, get_type_hints

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from candlewick_data.errors import CandlewickError

Settings = Mapping[str, Any]  # nested like a config file

_PACKAGE = Path(__file__).parent
# A wheel carries the configs inside this package; a checkout keeps them at its root.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parents[1] / "configs"
# YAML would take the ticker 0700 for an octal number, and ON for true.
_TICKER = re.compile(r"^(read\.symbol=)(?!null$)([\w.]+)$")
# What other training tools call our settings. Spelling alone would suggest something else.
_OTHER_NAMES = {
    **dict.fromkeys(("epochs", "max_epochs", "num_epochs", "max_steps", "iterations"), "steps"),
    **dict.fromkeys(("gpus", "num_gpus"), "devices"),
    "learning_rate": "lr",
    "num_workers": "workers",
}


def read_settings(file: str | Path | None = None, overrides: Sequence[str] = ()) -> dict[str, Any]:
    """Returns the settings of a YAML file, or of the shipped recipe of that name, with overrides on top."""
    for override in overrides:
        if "=" not in override:
            raise CandlewickError(f"'{override}' is not a setting. Write settings as key=value.")
    try:
        given = OmegaConf.create() if file is None else OmegaConf.load(_find(file))
        if not isinstance(given, DictConfig):
            raise CandlewickError(f"{file} must hold `key: value` lines, not a list.")
        quoted = [_TICKER.sub(r"\1'\2'", override) for override in overrides]
        merged = _merged(given, OmegaConf.from_dotlist(quoted))
        return cast(dict[str, Any], OmegaConf.to_container(merged, resolve=True))
    except (yaml.YAMLError, OmegaConfBaseException, UnicodeDecodeError, OSError) as error:
        raise CandlewickError(f"Cannot read the settings: {error}") from error


def build_settings[Schema](schema: type[Schema], *layers: Mapping[str, Any]) -> Schema:
    """Returns an instance of a dataclass, with each layer of settings checked and laid over its defaults."""
    for layer in layers:
        check_keys(layer, schema)
    try:
        return cast(Schema, OmegaConf.to_object(_merged(OmegaConf.structured(schema), *layers)))
    except OmegaConfBaseException as error:
        reason = str(error).splitlines()[0]
        raise CandlewickError(f"Bad value for '{error.full_key or 'a section'}': {reason}") from error


def check_keys(settings: Mapping[str, Any], *schemas: type, prefix: str = "") -> None:
    """Refuses a key that none of the dataclasses has, and names the nearest that one does."""
    leaves = [key for schema in schemas for key in _keys(schema, prefix)]
    for key, value in flatten(settings, prefix):
        if any(f"{key}.".startswith(f"{leaf}.") for leaf in leaves):
            continue
        inside = [leaf for leaf in leaves if leaf.startswith(f"{key}.")]
        if inside and value != {}:
            raise CandlewickError(f"'{key}' is a section. Set a key inside it, such as '{inside[0]}'.")
        if not inside:
            name = key.rpartition(".")[2]
            meant = "." + _OTHER_NAMES.get(name, name)
            misplaced = [leaf for leaf in leaves if f".{leaf}".endswith(meant)]
            nearest = "' or '".join(
                difflib.get_close_matches(key, misplaced or leaves, 2 if misplaced else 1, 0)
            )
            raise CandlewickError(f"Unknown setting '{key}'. Did you mean '{nearest}'?")


def flatten(settings: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields nested settings as (dotted key, value) pairs."""
    for key, value in settings.items():
        if isinstance(value, Mapping) and value:
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _merged(*layers: Any) -> Any:
    try:
        return OmegaConf.merge(*layers)
    except TypeError as error:
        raise CandlewickError(
            "Bad value: a list where names belong, or the reverse. Write key=[a,b] or key.name=value."
        ) from error


def _find(file: str | Path) -> Path:
    recipes = {path.stem: path for path in sorted((CONFIGS / "recipes").glob("*.yaml"))}
    if Path(file).is_file():
        return Path(file)
    if str(file) in recipes:
        return recipes[str(file)]
    raise CandlewickError(f"No config file at {file}. Give a YAML file or a recipe: {', '.join(recipes)}.")


def _keys(schema: type, prefix: str = "") -> Iterator[str]:
    for name, kind in get_type_hints(schema).items():
        if is_dataclass(kind):
            yield from _keys(cast(type, kind), f"{prefix}{name}.")
        else:
            yield prefix + name
