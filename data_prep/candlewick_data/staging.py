"""Copies shards from a URL or a slow shared disk to a node's own."""

import shutil
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from candlewick_data.errors import CandlewickError
from candlewick_data.progress import Progress
from candlewick_data.read.formats.files import file_system
from candlewick_data.shards import INDEX, MANIFEST, Shards, parse_manifest
from candlewick_data.storage import DRAFTS, draft_in, hash_file, writing

_COPIES_AT_ONCE = 8


def holds_shards(sources: Sequence[str | Path]) -> bool:
    """Returns whether the sources are one finished set of shards, rather than candles."""
    system, path = file_system(str(sources[0]))
    return len(sources) == 1 and all(system.isfile(f"{path}/{name}") for name in (MANIFEST, INDEX))


def open_shards(source: str | Path, local_dir: str | Path | None = None, verify: bool = True) -> Shards:
    """Opens shards in place, or from a copy under `local_dir`. Shards at a URL are always copied."""
    if local_dir or "://" in str(source):
        source = stage_shards(source, local_dir or Path(tempfile.gettempdir()) / "candlewick-shards")
    shards = Shards(source)
    if verify:
        shards.verify()
    return shards


def stage_shards(source: str | Path, local_dir: str | Path) -> Path:
    """Returns the folder of a verified copy under `local_dir`. The first caller copies, and others wait."""
    system, remote = file_system(str(source))
    try:
        text = system.cat_file(f"{remote}/{MANIFEST}")
    except Exception as error:  # each remote file system has errors of its own
        raise CandlewickError(
            f"Cannot read {source}/{MANIFEST}, which finished shards have: {error}"
        ) from error
    manifest = parse_manifest(text, f"{source}/{MANIFEST}")
    folder = Path(local_dir) / f"shards-{manifest['hash'][:16]}"
    folder.mkdir(parents=True, exist_ok=True)

    def copy(name: str) -> None:
        draft = draft_in(folder)
        try:
            system.get_file(f"{remote}/{name}", str(draft))
        except Exception as error:
            raise CandlewickError(f"Cannot copy {source}/{name}: {error}") from error
        if hash_file(draft) != manifest["files"][name]["hash"]:
            raise CandlewickError(f"{source}/{name} is truncated or altered. Upload or prepare it again.")
        draft.replace(folder / name)

    with FileLock(folder / ".lock"):
        with suppress(CandlewickError):  # an unfinished or damaged copy is mended below
            Shards(folder).verify()
            return folder
        for draft in folder.glob(DRAFTS):
            draft.unlink()
        missing = {name: file for name, file in manifest["files"].items() if not _has(folder / name, file)}
        needed = sum(file["size"] for file in missing.values())
        free = shutil.disk_usage(folder).free
        if needed > free:
            raise CandlewickError(
                f"The shards need {needed / 1e9:.1f} GB, and {local_dir} has {free / 1e9:.1f} free. "
                "Choose a larger disk."
            )
        with (
            Progress("Copying shards", len(missing)) as progress,
            ThreadPoolExecutor(_COPIES_AT_ONCE) as pool,
        ):
            for _ in pool.map(copy, missing):
                progress.advance()
        with writing(folder / MANIFEST) as file:
            file.write(text)
    return folder


def _has(path: Path, file: dict[str, Any]) -> bool:
    return path.exists() and bool(hash_file(path) == file["hash"])
