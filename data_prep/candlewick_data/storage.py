"""Hashes, and files that appear whole or not at all."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import xxhash

DRAFTS = f".{'[0-9a-f]' * 32}.draft"
_BLOCK_BYTES = 1 << 20


def hash_of(*facts: Any) -> str:
    """Returns a hash of anything that JSON can hold."""
    return xxhash.xxh3_128_hexdigest(json.dumps(facts, sort_keys=True).encode())


def hash_file(path: Path) -> str:
    """Returns the hash of a file's bytes."""
    digest = xxhash.xxh3_128()
    with path.open("rb", buffering=0) as file:
        while block := file.read(_BLOCK_BYTES):
            digest.update(block)
    return digest.hexdigest()


def draft_in(folder: Path) -> Path:
    """Returns a new hidden name in a folder, for a file that is still being written."""
    return folder / f".{uuid.uuid4().hex}.draft"


@contextmanager
def writing(path: Path) -> Iterator[IO[bytes]]:
    """Yields a draft, which takes the path's place if the block succeeds."""
    draft = draft_in(path.parent)
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        if error.errno and not error.filename:  # a full disk names no file
            error.filename = str(path)
        raise
    finally:
        draft.unlink(missing_ok=True)
