"""Shards that copy no bars: an index of parts of other shards' segments, and links to their tars."""

import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow.parquet

from candlewick_data.folders import replacing
from candlewick_data.mixture import Group
from candlewick_data.prepare.merging import publish
from candlewick_data.prepare.writing import Segment
from candlewick_data.shards import INDEX, Shards
from candlewick_data.split import iso


class Excerpt(NamedTuple):
    """Bars of a segment that train from `start`, and validate from `validation_start` to `stop`."""

    shards: Shards
    segment: int
    group: Group
    start: int
    validation_start: int
    stop: int

    def time(self, bar: int) -> int:
        """Returns the time of a bar of the segment."""
        return self.shards.time_of(self.segment, bar)


def write_view(folder: Path, excerpts: Sequence[Excerpt], facts: dict[str, Any]) -> None:
    """Writes the view whole or not at all. `facts` go into the manifest, beside those of the excerpts."""
    groups = {group: number for number, group in enumerate(sorted({each.group for each in excerpts}))}
    indexes = {shards: _index_of(shards) for shards in {each.shards for each in excerpts}}
    tars = {shards: [name for name in shards.hashes if name != INDEX] for shards in indexes}
    linked: dict[str, tuple[int, Shards]] = {}  # tars are named for their bytes, so names never clash
    rows = []
    for each in excerpts:
        row = indexes[each.shards][each.segment]
        number, _ = linked.setdefault(tars[each.shards][row["shard"]], (len(linked), each.shards))
        whole = Segment(**{key: row[key] for key in Segment._fields if key in row})
        part = whole.part(range(each.start, each.stop), each.time, len(each.shards.covariates))
        rows.append(
            part._asdict()
            | {
                "group": groups[each.group],
                "symbol": row["symbol"],
                "shard": number,
                "validation_start": each.validation_start - each.start,
                "test_start": part.bars,
            }
        )
    trained = (each for each in excerpts if each.validation_start > each.start and not each.group.synthetic)
    facts = facts | {
        "groups": list(map(asdict, groups)),
        "last_training_bar": iso(max(each.time(each.validation_start - 1) for each in trained)),
    }
    with replacing(folder) as draft:
        for name, (_, shards) in linked.items():
            (draft / name).symlink_to(_link_target((shards.folder / name).resolve(), folder.resolve()))
        files = {name: shards.manifest["files"][name] for name, (_, shards) in linked.items()}
        publish(draft, {column: [row[column] for row in rows] for column in rows[0]}, files, facts)


def _index_of(shards: Shards) -> list[dict[str, Any]]:
    return list(pyarrow.parquet.ParquetFile(shards.folder / INDEX).read().to_pylist())


def _link_target(tar: Path, view: Path) -> str:
    """Relative where the tar's folder is beside the view, so that the two can be moved together."""
    return os.path.relpath(tar, view) if tar.parent.parent == view.parent else str(tar)
