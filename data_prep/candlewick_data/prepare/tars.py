"""Writes segments as WebDataset samples, noting where their arrays lie."""

import io
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray
lazy from webdataset import TarWriter  # it imports torch, which only the workers that write should pay for

from candlewick_data.bars import Bars
from candlewick_data.times.zones import UTC

_BLOCK = 512  # a tar member is a header block, then its content padded to whole blocks


class TarOfSegments:
    """A shard that is being written."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("wb", buffering=1 << 20)
        self._digest = xxhash.xxh3_128()
        self._tar = TarWriter(self, encoder=False, mtime=0, compress=False)
        self._offset = 0

    def add(self, key: str, bars: Bars, facts: dict[str, Any]) -> tuple[int, int, int, int]:
        """Writes a segment, and returns the offsets of its times, bars, covariates (or 0) and instants."""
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
        """Takes the bytes that TarWriter writes, and hashes them on their way to the disk."""
        self._digest.update(data)
        self._file.write(data)

    def close(self) -> str:
        """Finishes the file, and returns its hash."""
        self._tar.close()
        with self._file:
            self._file.flush()
            os.fsync(self._file.fileno())
        return self._digest.hexdigest()


def _npy(array: NDArray[Any]) -> bytes:
    """The bytes that `np.save` would write, with fewer copies of the array."""
    array = np.ascontiguousarray(array)
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, np.lib.format.header_data_from_array_1_0(array))
    return b"".join([header.getvalue(), array.view(np.uint8).data])
