"""Saves results as JSON, and reads them back as the dataclasses that they were."""

import json
import math
from dataclasses import asdict, is_dataclass
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

from candlewick_data.errors import CandlewickError
from candlewick_data.storage import writing


def save_json(results: Any, path: Path) -> None:
    """Writes a dataclass. What cannot be estimated is null, as JSON has no NaN."""
    plain = json.loads(json.dumps(asdict(results)), parse_constant=lambda _: None)
    path.parent.mkdir(parents=True, exist_ok=True)
    with writing(path) as file:
        file.write(json.dumps(plain, indent=1).encode())


def load_json[Results](kind: type[Results], path: Path) -> Results:
    """Reads what `save_json` wrote. A field that an earlier release lacked takes its default."""
    try:
        results: Results = _typed(kind, json.loads(path.read_bytes()))
    except (ValueError, TypeError, AttributeError) as error:
        raise CandlewickError(f"{path} is damaged. Delete it, and run its command again.") from error
    return results


def _typed(kind: Any, value: Any) -> Any:
    if value is None:
        return math.nan if kind is float else None
    if isinstance(kind, type) and is_dataclass(kind):
        hints = get_type_hints(kind)
        return kind(**{name: _typed(hints[name], each) for name, each in value.items() if name in hints})
    if get_origin(kind) is UnionType:
        return _typed(get_args(kind)[0], value)
    if get_origin(kind) is list:
        return [_typed(get_args(kind)[0], each) for each in value]
    if get_origin(kind) is dict:
        return {key: _typed(get_args(kind)[1], each) for key, each in value.items()}
    return value
