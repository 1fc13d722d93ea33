"""The YAML tables that ship with the package."""

from functools import cache
from typing import Any

import yaml

from candlewick_data.settings import CONFIGS


@cache
def table(name: str) -> Any:
    """Returns the content of configs/NAME.yaml."""
    return yaml.safe_load((CONFIGS / f"{name}.yaml").read_bytes())
