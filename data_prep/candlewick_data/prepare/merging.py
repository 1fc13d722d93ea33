"""The last step: splits the segments by date, and writes the index and the manifest."""

import os
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import xxhash

from candlewick_data.covariates import check_category_count
from candlewick_data.errors import CandlewickError, NoCleanBarsError
from candlewick_data.judge.misreading import refusal
from candlewick_data.mixture import Group
from candlewick_data.prepare.config import PrepareConfig
from candlewick_data.prepare.summary import Summary, misread_series, summarise_groups
from candlewick_data.prepare.writing import Outcome, Segment, Shard
from candlewick_data.shards import INDEX, MANIFEST, format_manifest
from candlewick_data.split import choose_dates, first_stamp, iso, landmarks_of
from candlewick_data.storage import writing
from candlewick_data.times.frequency import step_of


def merge(shards: Sequence[Shard], skipped: list[str], out: Path, config: PrepareConfig) -> Summary:
    """Splits the written segments by date, publishes the index and the manifest, and sums them up."""
    outcomes = [outcome for shard in shards for outcome in shard.outcomes]
    if not config.read.skip_unreadable and (misread := misread_series(outcomes)):
        raise refusal(misread)
    if not _real(shards):
        raise NoCleanBarsError(_why_nothing_is_left(outcomes, skipped, config))
    if (first := config.split.first()) is not None:
        shards = [_since(first, shard, out, config) for shard in shards]
    if not (real := _real(shards)):
        raise NoCleanBarsError(
            f"No series has enough clean bars from split.train_from ({config.split.train_from}) on. "
            "Set an earlier date."
        )
    times = np.array([outcome.landmarks for outcome in real])
    weights = np.repeat([float(_bars_of(outcome)) for outcome in real], times.shape[1])
    dates = choose_dates(times.ravel(), weights, config.split)

    written = [shard for shard in shards if shard.name]
    groups = sorted({outcome.group for shard in shards for outcome in shard.outcomes if outcome.segments})
    rows = list(_index_rows(written, {group: at for at, group in enumerate(groups)}, dates, out))
    index = {column: [row[column] for row in rows] for column in rows[0]}
    last_training = [time for time in index.pop("last_training_bar") if time is not None]
    if not last_training:
        raise CandlewickError(
            f"No bar is left for training before {iso(dates[0])}: the first is at {iso(int(times.min()))}. "
            "Set later dates in split.validation_from and split.test_from."
        )
    sizes = summarise_groups(groups, index, config.mixture)

    files = {str(shard.name): {"size": shard.size, "hash": shard.hash} for shard in written}
    facts: dict[str, Any] = {
        "validation_from": iso(dates[0]),
        "test_from": iso(dates[1]),
        "last_training_bar": iso(max(last_training)),
        "cleaning": asdict(config.cleaning),
        "mixture": asdict(config.mixture),
        "groups": [asdict(group) for group in groups],
    }
    if names := config.read.covariate_names:
        facts["covariates"] = [_covariate(name, real) for name in names]
    else:
        del index["covariates_offset"]
    if first is not None:
        facts["train_from"] = iso(first)
    publish(out, index, files, facts)
    summary = Summary(out, iso(dates[0]), iso(dates[1]), sizes, outcomes, skipped, len(written))
    summary.train_from = facts.get("train_from")
    return summary


def publish(out: Path, index: dict[str, Any], files: dict[str, Any], facts: dict[str, Any]) -> None:
    """Writes the index and then the manifest, without which a folder is not a finished set."""
    columns = {name: pa.array(column) for name, column in index.items()}
    columns |= {name: columns[name].cast(pa.timestamp("ns")) for name in ("first", "last")}
    columns["zone"] = columns["zone"].cast(pa.string())
    buffer = pa.BufferOutputStream()
    pyarrow.parquet.write_table(pa.table(columns), buffer, compression="zstd", row_group_size=1 << 16)
    parquet = buffer.getvalue().to_pybytes()
    files = files | {INDEX: {"size": len(parquet), "hash": xxhash.xxh3_128_hexdigest(parquet)}}
    contents = {out / INDEX: parquet, out / MANIFEST: format_manifest(facts | {"files": files})}
    if not all(path.exists() and path.read_bytes() == content for path, content in contents.items()):
        (out / MANIFEST).unlink(missing_ok=True)
        for path, content in contents.items():
            with writing(path) as file:
                file.write(content)


def _real(shards: Sequence[Shard]) -> list[Outcome]:
    return [each for shard in shards for each in shard.outcomes if each.segments and not each.group.synthetic]


def _bars_of(outcome: Outcome) -> int:
    return sum(segment.bars for segment in outcome.segments)


def _since(first: int, shard: Shard, out: Path, config: PrepareConfig) -> Shard:
    """Without the real bars before a time. The tar stays as it is, so another date costs no cleaning."""
    if not shard.name:
        return shard
    with (out / shard.name).open("rb", buffering=0) as tar:
        outcomes = [
            each if each.group.synthetic else _outcome_since(first, each, tar.fileno(), config)
            for each in shard.outcomes
        ]
    return replace(shard, outcomes=outcomes)


def _outcome_since(first: int, outcome: Outcome, tar: int, config: PrepareConfig) -> Outcome:
    fewest = config.cleaning.rules(step_of(outcome.group.frequency)).min_bars
    segments = []
    for segment in outcome.segments:
        time_at = partial(_time_at, tar, segment)
        kept = range(bisect_left(range(segment.bars), first, key=time_at), segment.bars)
        if kept and (len(kept) >= fewest or not kept.start):
            segments.append(segment.part(kept, time_at, len(outcome.observed)))
    times = [os.pread(tar, 8 * segment.bars, segment.time_offset) for segment in segments]
    landmarks = landmarks_of(np.frombuffer(b"".join(times), np.int64)).tolist() if segments else []
    return replace(outcome, segments=segments, landmarks=landmarks)


def _covariate(name: str, outcomes: Sequence[Outcome]) -> dict[str, Any]:
    if not (observed := sum(outcome.observed[name] for outcome in outcomes)):
        raise CandlewickError(
            f"No bar has a value of the covariate '{name}'. Check its name, and that its values are on "
            "rows that have prices."
        )
    categories = sorted({label for outcome in outcomes for label in outcome.categories.get(name, ())})
    check_category_count(name, len(categories))
    return {"name": name, "categories": categories or None, "observed": observed}


def _index_rows(
    shards: Sequence[Shard], groups: dict[Group, int], dates: tuple[int, int], out: Path
) -> Iterator[dict[str, Any]]:
    for number, shard in enumerate(shards):
        with (out / str(shard.name)).open("rb", buffering=0) as tar:
            for outcome in shard.outcomes:
                stamps = [first_stamp(date, step_of(outcome.group.frequency)) for date in dates]
                for segment in outcome.segments:
                    time_at = partial(_time_at, tar.fileno(), segment)
                    is_real = not outcome.group.synthetic
                    validation, test = (
                        bisect_left(range(segment.bars), stamp, key=time_at)
                        if is_real and segment.last >= stamp
                        else segment.bars
                        for stamp in stamps
                    )
                    yield segment._asdict() | {
                        "group": groups[outcome.group],
                        "symbol": outcome.symbol,
                        "shard": number,
                        "validation_start": validation,
                        "test_start": test,
                        "last_training_bar": time_at(validation - 1) if validation and is_real else None,
                    }


def _time_at(tar: int, segment: Segment, bar: int) -> int:
    return int.from_bytes(os.pread(tar, 8, segment.time_offset + 8 * bar), "little", signed=True)


def _why_nothing_is_left(outcomes: Sequence[Outcome], skipped: list[str], config: PrepareConfig) -> str:
    real = [outcome for outcome in outcomes if not outcome.group.synthetic]
    if not real:
        return "\n".join(["The sources hold no bars.", *skipped[:10]])
    best = max(real, key=lambda outcome: outcome.longest)
    row = config.cleaning.nearest(step_of(best.group.frequency))
    return (
        f"Cleaning left nothing. A segment of {best.group.frequency} bars needs "
        f"{config.cleaning.frequencies[row].min_bars:,} in a row, and the longest, in {best.symbol}, has "
        f"{best.longest:,}. Give more history, or lower cleaning.frequencies.{row}.min_bars. "
        "`candlewick inspect` shows what cuts a series."
    )
