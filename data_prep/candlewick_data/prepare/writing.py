"""The second pass: cleans series and writes them to shards."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self, TypedDict

import numpy as np

from candlewick_data.bars import COLUMNS, Bars, Floats
from candlewick_data.clean import Cleaned, Ledger, clean
from candlewick_data.covariates import labels_in
from candlewick_data.mixture import Group
from candlewick_data.prepare.config import PrepareConfig
from candlewick_data.prepare.planning import Part
from candlewick_data.prepare.tars import TarOfSegments
from candlewick_data.prepare.workspace import Workspace, load_records, save_record
from candlewick_data.resample import resample
from candlewick_data.split import landmarks_of
from candlewick_data.storage import draft_in, hash_file
from candlewick_data.times.frequency import step_of

_BARS_AROUND_A_CUT = 24
_YEARS = np.arange("1678", "2262", dtype="M8[Y]").astype("M8[ns]").view(np.int64)


class Segment(NamedTuple):
    """Where one stretch of clean bars lies in its shard."""

    bars: int
    first: int
    last: int
    time_offset: int
    bars_offset: int
    covariates_offset: int = 0
    utc_offset: int = 0
    zone: str | None = None

    def part(self, bars: range, time_at: Callable[[int], int], covariates: int) -> Self:
        """Returns where some of its bars lie. Every value takes 8 bytes."""
        skipped = 8 * bars.start
        return self._replace(
            bars=len(bars),
            first=time_at(bars[0]),
            last=time_at(bars[-1]),
            time_offset=self.time_offset + skipped,
            bars_offset=self.bars_offset + skipped * len(COLUMNS),
            covariates_offset=self.covariates_offset + skipped * covariates,
            utc_offset=self.utc_offset + skipped * bool(self.zone),
        )


class Cut(TypedDict):
    """The bars around a cut, for the report."""

    time: int
    at: int
    prices: list[list[float]]
    kept: list[bool]


@dataclass
class Outcome:
    """What became of one part at one frequency."""

    part: str
    group: Group
    symbol: str
    built: bool  # from finer bars
    ledger: Ledger
    longest: int
    years: dict[str, int]
    landmarks: list[int]  # evenly spread over its bars, to choose the split's dates from
    cuts: dict[str, Cut]  # a sample, by reason
    segments: list[Segment] = field(default_factory=list)
    observed: dict[str, int] = field(default_factory=dict)  # by covariate: the kept bars that have a value
    categories: dict[str, list[str]] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        """Returns its fields as JSON can hold them."""
        return vars(self) | {"group": vars(self.group), "ledger": vars(self.ledger)}

    @classmethod
    def from_json(cls, facts: dict[str, Any]) -> Self:
        """Returns the outcome that `to_json` described."""
        outcome = cls(**facts)
        outcome.group = Group(**facts["group"])
        outcome.ledger = Ledger(**facts["ledger"])
        outcome.segments = [Segment(*segment) for segment in facts["segments"]]
        return outcome


@dataclass
class Shard:
    """One written tar, and what became of the parts in it."""

    name: str | None  # None if cleaning left nothing to write
    size: int
    hash: str
    written: int  # the file's modification time
    outcomes: list[Outcome]


Earlier = dict[str, tuple[str | None, list[Outcome]]]  # by part: the shard that holds it, and its outcomes


def write_shard(
    signature: str, parts: Sequence[Part], earlier: Earlier, workspace: Workspace, config: PrepareConfig
) -> None:
    """Cleans parts and writes them to one tar. Those that an earlier shard holds are copied from it."""
    draft = draft_in(workspace.work)
    tar = TarOfSegments(draft)
    outcomes: list[Outcome] = []
    pictured: set[str] = set()
    try:
        for part in parts:
            if part.signature in earlier:
                results = _copy(workspace.out, *earlier[part.signature])
            else:
                results = _clean(part, config, pictured)
            for outcome, segments in results:
                facts = vars(outcome.group) | {"symbol": outcome.symbol}
                facts |= {"covariates": list(outcome.observed)} if outcome.observed else {}
                outcomes.append(replace(outcome, segments=[]))
                for number, bars in enumerate(segments):
                    key = f"{part.signature[:16]}-{outcome.group.frequency}-{number}"
                    span = bars.time.item(0), bars.time.item(-1)
                    offsets = tar.add(key, bars, facts | {"zone": bars.zone})
                    outcomes[-1].segments.append(Segment(len(bars), *span, *offsets, bars.zone))
    finally:
        digest = tar.close()
    name = f"shard-{digest[:16]}.tar" if any(outcome.segments for outcome in outcomes) else None
    status = draft.stat()
    if name:
        draft.replace(workspace.out / name)
    shard = Shard(name, status.st_size, digest, status.st_mtime_ns, outcomes)
    save_record(workspace.shards, signature, vars(shard) | {"outcomes": list(map(Outcome.to_json, outcomes))})


def load_shards(workspace: Workspace) -> dict[str, Shard]:
    """Returns the shards that were finished and are still sound, by signature."""
    shards = {}
    for signature, record in load_records(workspace.shards):
        shard = Shard(**record | {"outcomes": list(map(Outcome.from_json, record["outcomes"]))})
        if shard.name is None or _is_sound(workspace.out / shard.name, shard):
            shards[signature] = shard
    return shards


def _is_sound(path: Path, shard: Shard) -> bool:
    if not path.exists() or (status := path.stat()).st_size != shard.size:
        return False
    return status.st_mtime_ns == shard.written or hash_file(path) == shard.hash


Results = Iterator[tuple[Outcome, Iterator[Bars]]]


def _copy(folder: Path, name: str | None, outcomes: list[Outcome]) -> Results:
    path = folder / str(name)

    def table(rows: int, columns: int, offset: int) -> Floats:
        return np.fromfile(path, np.float64, rows * columns, offset=offset).reshape(rows, columns)

    def load(segment: Segment) -> Bars:
        values = table(segment.bars, len(COLUMNS), segment.bars_offset)
        if covariates := len(outcomes[0].observed):
            values = np.hstack([values, table(segment.bars, covariates, segment.covariates_offset)])
        time = np.fromfile(path, np.int64, segment.bars, offset=segment.time_offset)
        utc = np.fromfile(path, np.int64, segment.bars, offset=segment.utc_offset) if segment.zone else None
        return Bars(time, values.T, utc, segment.zone)

    return ((outcome, map(load, outcome.segments)) for outcome in outcomes)


def _clean(part: Part, config: PrepareConfig, pictured: set[str]) -> Results:
    rows = part.load(config)
    own_step = step_of(part.group.frequency)
    for group in part.groups:
        step = step_of(group.frequency)
        built = step != own_step
        bars = resample(rows, own_step, step, config.resample.stamped_at) if built else rows
        cleaned = clean(bars, step, config.cleaning)
        segments = cleaned.segments
        time = np.concatenate([np.zeros(0, np.int64), *(segment.time for segment in segments)])
        years = np.diff(np.searchsorted(time, _YEARS))
        reasons = [] if part.group.synthetic else sorted(cleaned.first_cuts.keys() - pictured)
        pictured.update(reasons)
        outcome = Outcome(
            part.signature,
            group,
            part.symbol,
            built,
            cleaned.ledger,
            cleaned.longest,
            years={str(1678 + at): int(years[at]) for at in np.flatnonzero(years)},
            landmarks=landmarks_of(time).tolist() if segments else [],
            cuts={reason: _picture(cleaned, cleaned.first_cuts[reason]) for reason in reasons},
        )
        for at, name in enumerate(config.read.covariate_names):
            values = np.concatenate([np.zeros(0), *(segment.covariates[at] for segment in segments)])
            outcome.observed[name] = int(np.count_nonzero(~np.isnan(values)))
            if name in config.read.categorical:
                labels = (label for piece in part.pieces for label in piece.labels)
                outcome.categories[name] = labels_in(values, labels)
        yield outcome, iter(segments)


def _picture(cleaned: Cleaned, cut: int) -> Cut:
    start = max(cut - _BARS_AROUND_A_CUT, 0)
    bars = cleaned.bars[start : cut + _BARS_AROUND_A_CUT]
    places = range(start, start + len(bars))
    kept = [any(first <= at < stop for first, stop in cleaned.spans) for at in places]
    return Cut(time=int(cleaned.bars.time[cut]), at=cut - start, prices=bars.prices.T.tolist(), kept=kept)
