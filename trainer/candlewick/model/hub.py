"""Finds a model's files, on disk or on the Hugging Face Hub."""

import re
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from candlewick_data.errors import CandlewickError


class Released(NamedTuple):
    tokenizer: str
    context: int
    last_training_date: str = "2024-06-30"


RELEASED = {
    "NeoQuasar/Kronos-mini": Released("NeoQuasar/Kronos-Tokenizer-2k", 2048),
    "NeoQuasar/Kronos-small": Released("NeoQuasar/Kronos-Tokenizer-base", 512),
    "NeoQuasar/Kronos-base": Released("NeoQuasar/Kronos-Tokenizer-base", 512),
}


def locate(model: str | Path) -> Path:
    """The folder itself, or the downloaded copy of a Hub id."""
    path = Path(model).expanduser()
    if path.is_dir():
        return path
    mistyped_folder = isinstance(model, Path) or (path.parent.is_dir() and model not in RELEASED)
    if mistyped_folder or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", str(model)):
        raise CandlewickError(
            f"No model folder at {model}. Give a bundle, or a Hub id such as {min(RELEASED)}."
        )

    from huggingface_hub import snapshot_download  # slow to import

    download = partial(snapshot_download, str(model), allow_patterns=["*.json", "*.safetensors"])
    try:
        return Path(download())
    # A proxy's refusal is an error of the Hub's HTTP library, which differs between its versions.
    except Exception as error:
        with suppress(OSError, ValueError):
            return Path(download(local_files_only=True))
        raise CandlewickError(
            f"'{model}' is not a folder, and its config.json and model.safetensors could not be had from the "
            f"Hugging Face Hub ({type(error).__name__}). Check the name and the network, or run "
            f"`hf download {model} --local-dir DIR` on a connected machine and pass that folder."
        ) from error
