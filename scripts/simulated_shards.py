"""Writes a set of shards as large as the Kronos paper's corpus, in sparse files that take no disk space."""

import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np

from candlewick_data.mixture import Group, MixtureConfig
from candlewick_data.prepare.merging import publish


def write_simulated_shards(folder: Path, bars: int = 12 * 10**9, segments: int = 1_000_000) -> Path:
    """The index is real. Every bar reads as zeros, and the tars have no hashes, so `verify` would fail."""
    rng = np.random.default_rng(0)
    groups = [
        Group(asset_class, f"exchange{number}", frequency)
        for number, asset_class in enumerate(["stock"] * 41 + ["crypto", "etf", "forex", "futures"])
        for frequency in ("1min", "5min", "15min", "30min", "1h", "1d", "1w")
    ]
    lengths = rng.lognormal(0, 1.2, segments)
    lengths = np.ceil(lengths * bars / lengths.sum()).astype(np.int64)
    before = np.cumsum(lengths) - lengths
    _, firsts, shard = np.unique(before // 1_000_000, return_index=True, return_inverse=True)
    offsets = 56 * (before - before[firsts][shard])
    index = {
        "group": np.sort(rng.integers(len(groups), size=segments)),
        "symbol": np.char.add("S", (np.arange(segments) // 10).astype(str)),
        "bars": lengths,
        "first": np.zeros(segments, np.int64),
        "last": np.zeros(segments, np.int64),
        "validation_start": lengths * 8 // 10,
        "test_start": lengths * 9 // 10,
        "shard": shard,
        "bars_offset": offsets,
        "time_offset": offsets + 48 * lengths,
        "utc_offset": offsets + 48 * lengths,
        "zone": [None] * segments,
    }
    folder.mkdir(parents=True)
    files = {}
    for number, size in enumerate((56 * np.add.reduceat(lengths, firsts)).tolist()):
        files[name := f"shard-{number:016x}.tar"] = {"size": size, "hash": "0" * 32}
        with (folder / name).open("wb") as file:
            file.truncate(size)
    facts = {
        "validation_from": "2024-01-01",
        "test_from": "2024-07-01",
        "last_training_bar": "2023-12-31",
        "mixture": asdict(MixtureConfig()),
        "groups": [asdict(group) for group in groups],
    }
    publish(folder, index, files, facts)
    return folder


if __name__ == "__main__":
    write_simulated_shards(Path(sys.argv[1]))
