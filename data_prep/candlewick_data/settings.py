"""Typed settings, merged from YAML files and `key=value` overrides."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException

from candlewick_data.errors import CandlewickError

Schema = TypeVar("Schema")

_PACKAGE = Path(__file__).parent
# A wheel carries the configs inside this package; a checkout keeps them at its root.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parents[1] / "configs"


def read_settings(file: str | Path | None = None, overrides: Sequence[str] = ()) -> dict[str, Any]:
    """The settings of a YAML file, or of the shipped recipe of that name, with overrides on top."""
    for override in overrides:
        if "=" not in override:
            raise CandlewickError(f"'{override}' is not a setting. Write settings as key=value.")
    try:
        given = OmegaConf.create() if file is None else OmegaConf.load(_find(file))
        if not isinstance(given, DictConfig):
            raise CandlewickError(f"{file} must hold `key: value` lines, not a list.")
        merged = OmegaConf.merge(given, OmegaConf.from_dotlist(list(overrides)))
        return cast(dict[str, Any], OmegaConf.to_container(merged, resolve=True))
    except (yaml.YAMLError, OmegaConfBaseException, UnicodeDecodeError, OSError) as error:
        raise CandlewickError(f"Cannot read the settings: {error}") from error


def build_settings(schema: type[Schema], *layers: Mapping[str, Any]) -> Schema:
    """An instance of a dataclass, with each layer of settings checked and laid over its defaults."""
    defaults = OmegaConf.structured(schema)
    try:
        return cast(Schema, OmegaConf.to_object(OmegaConf.merge(defaults, *map(dict, layers))))
    except (ConfigKeyError, ConfigAttributeError) as error:
        key = str(error.full_key)
        raise CandlewickError(
            f"Unknown setting '{key}'. Did you mean '{_nearest(key, defaults)}'?"
        ) from error
    except OmegaConfBaseException as error:
        reason = str(error).splitlines()[0]
        raise CandlewickError(f"Bad value for '{error.full_key or 'a section'}': {reason}") from error


def flatten(settings: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested settings as (dotted key, value) pairs."""
    for key, value in settings.items():
        if isinstance(value, Mapping) and value:
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _find(file: str | Path) -> Path:
    recipes = {path.stem: path for path in sorted((CONFIGS / "recipes").glob("*.yaml"))}
    if Path(file).is_file():
        return Path(file)
    if str(file) in recipes:
        return recipes[str(file)]
    raise CandlewickError(f"No config file at {file}. Give a YAML file or a recipe: {', '.join(recipes)}.")


def _nearest(key: str, defaults: DictConfig) -> str:
    keys = [name for name, _ in flatten(cast(dict[str, Any], OmegaConf.to_container(defaults)))]
    sections = {name.rpartition(".")[0] for name in keys if "." in name}
    misplaced = [name for name in keys if name.endswith(f".{key}")]
    return difflib.get_close_matches(key, misplaced or [*keys, *sections], n=1, cutoff=0)[0]
