"""Pretrain, fine-tune and forecast with Kronos, the foundation model for candlesticks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from candlewick_data.errors import CandlewickError as CandlewickError

# Imported on first use, so that `--help` does not wait for torch.
_HOMES = {
    "CandlewickError": "candlewick_data.errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'candlewick' has no attribute '{name}'")
    return getattr(import_module(_HOMES[name]), name)
