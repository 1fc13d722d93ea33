"""Finds a model's files, on disk or on the Hugging Face Hub."""

import hashlib
import re
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from candlewick_data.errors import CandlewickError


class Released(NamedTuple):
    """What a released predictor needs: the Hub id of its tokenizer, and its context."""

    tokenizer: str
    context: int


RELEASED = {
    "NeoQuasar/Kronos-mini": Released("NeoQuasar/Kronos-Tokenizer-2k", 2048),
    "NeoQuasar/Kronos-small": Released("NeoQuasar/Kronos-Tokenizer-base", 512),
    "NeoQuasar/Kronos-base": Released("NeoQuasar/Kronos-Tokenizer-base", 512),
}
RELEASED_LAST_TRAINING_DATE = "2024-06-30"
# The SHA-256 of each released model.safetensors.
RELEASED_WEIGHTS = {
    "a7d5f37e2e9fbd9891f7d7d4f72574512dd1f704fee14223e0a8cd0fbf54197c": "NeoQuasar/Kronos-mini",
    "b082dfcbd8e8c142a725c8bbb99781802f38fec81210e13479effb32b3c3e020": "NeoQuasar/Kronos-small",
    "abff193acab6db1a0368e9773e75799d11403b6d054ee6d5f0a11aeabc5f4b83": "NeoQuasar/Kronos-base",
    "b97ec46b3b72160509e289183eaf7bdf5f0dac5bb9b49522f6d46638a99a8717": "NeoQuasar/Kronos-Tokenizer-2k",
    "59d85f6af76a2c3b8240ea06cb21db4213b4eeca053f246b23e29cf832fc6bee": "NeoQuasar/Kronos-Tokenizer-base",
}


def released_name(weights: Path) -> str | None:
    """The Hub id of the released model that this file is a copy of, wherever it lies."""
    with weights.open("rb") as file:
        return RELEASED_WEIGHTS.get(hashlib.file_digest(file, "sha256").hexdigest())


def hub_id(model: str | Path) -> str | None:
    """Returns the repository that `owner/name` or `owner/name@revision` names, or None for a folder."""
    named = re.fullmatch(r"(\w[\w.-]*/\w[\w.-]*)(@\w[\w./-]*)?", str(model))
    if isinstance(model, Path) or not named or Path(model).is_dir():
        return None
    mistyped_folder = Path(named[1]).parent.is_dir() and named[1] not in RELEASED
    return None if mistyped_folder else named[1]


def public_name(model: str | Path) -> str:
    """Returns a Hub id as it is, and of a folder no more than it takes to tell which model it is."""
    if hub_id(model):
        return str(model)
    folder = Path(model).expanduser().resolve()
    weights = folder / "model.safetensors"
    if weights.is_file() and (released := released_name(weights)):
        return released
    return f"{folder.parent.name}/{folder.name}" if folder.name in ("model", "predictor") else folder.name


def locate(model: str | Path, **hub_options: Any) -> Path:
    """Returns the folder itself, or the downloaded copy of a Hub id. Options go to `snapshot_download`."""
    path = Path(model).expanduser()
    if path.is_dir():
        return path
    if not (repository := hub_id(model)):
        raise CandlewickError(
            f"No model folder at {model}. Give a bundle, or a Hub id such as {min(RELEASED)}."
        )

    from huggingface_hub import snapshot_download  # slow to import

    revision = hub_options.pop("revision", None) or str(model).partition("@")[2] or None
    download = partial(
        snapshot_download,
        repository,
        revision=revision,
        allow_patterns=["*.json", "*.safetensors"],
        **hub_options,
    )
    try:
        return Path(download())
    # A proxy's refusal is an error of the Hub's HTTP library, which differs between its versions.
    except Exception as error:
        with suppress(OSError, ValueError):
            return Path(download(local_files_only=True))
        wanted = f"{repository} --revision {revision}" if revision else repository
        raise CandlewickError(
            f"'{model}' is not a folder, and its config.json and model.safetensors could not be had from the "
            f"Hugging Face Hub ({type(error).__name__}). Check the name and the network, or run "
            f"`hf download {wanted} --local-dir DIR` on a connected machine and pass that folder."
        ) from error
