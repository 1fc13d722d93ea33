"""Writes segments as WebDataset samples, noting where their arrays lie."""

import io
import json
import os
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from candlewick_data.bars import Bars
from candlewick_data.times.zones import UTC

_BLOCK = 512  # a tar member is a header block, then its content padded to whole blocks
_importing = Lock()


class TarOfSegments:
    def __init__(self, path: Path) -> None:
        self._file, self._digest = path.open("wb", buffering=1 << 20), xxhash.xxh3_128()
        with _importing:
            self._tar = _tar_writer()(self, encoder=False, mtime=0, compress=False)
        self._offset = 0

    def add(self, key: str, bars: Bars, facts: dict[str, Any]) -> tuple[int, int, int, int]:
        """The offsets of the timestamps, the bars, any covariates (or 0), and the instants."""
        arrays = {"time.npy": bars.time.view("M8[ns]"), "bars.npy": bars.candles.T}
        if len(bars.covariates):
            arrays["covariates.npy"] = bars.covariates.T
        if bars.utc is not None and bars.zone != UTC:
            arrays["utc.npy"] = bars.utc.view("M8[ns]")
        members = {name: _npy(array) for name, array in arrays.items()} | {"json": json.dumps(facts).encode()}
        self._tar.write({"__key__": key} | members)
        ends = {}
        for name in sorted(members):  # the order that TarWriter uses
            ends[name] = self._offset + _BLOCK + len(members[name])
            self._offset = ends[name] + -ends[name] % _BLOCK
        offsets = {name: ends[name] - array.nbytes for name, array in arrays.items()}
        time = offsets["time.npy"]
        return time, offsets["bars.npy"], offsets.get("covariates.npy", 0), offsets.get("utc.npy", time)

    def write(self, data: bytes) -> None:
        """The stream that TarWriter writes to, hashed on its way to the disk."""
        self._digest.update(data)
        self._file.write(data)

    def close(self) -> str:
        """The file's hash."""
        self._tar.close()
        with self._file:
            self._file.flush()
            os.fsync(self._file.fileno())
        return self._digest.hexdigest()


def _npy(array: NDArray[Any]) -> bytes:
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
    )
    return b"".join([header.getvalue(), np.ascontiguousarray(array).view(np.uint8).data])


@cache
def _tar_writer() -> Callable[..., Any]:
    """webdataset imports torch if it can, which would cost each worker seconds and hundreds of megabytes."""
    hide_torch = "torch" not in sys.modules and "webdataset" not in sys.modules
    if hide_torch:
        sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        from webdataset import TarWriter
    finally:
        if hide_torch:  # whoever imports webdataset next gets the whole of it
            for name in ["torch", *(name for name in sys.modules if name.partition(".")[0] == "webdataset")]:
                del sys.modules[name]
    writer: Callable[..., Any] = TarWriter
    return writer
