"""What `prepare` kept and dropped, and how training will sample it."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from candlewick_data.clean import Ledger
from candlewick_data.mixture import Group, MixtureConfig, group_shares
from candlewick_data.prepare.writing import Outcome


@dataclass
class _Splits:
    training: int
    validation: int
    test: int
    share: float  # of training windows

    @property
    def bars(self) -> int:
        return self.training + self.validation + self.test

    def counts(self) -> list[str]:
        return [f"{bars:,}" for bars in (self.training, self.validation, self.test)]


@dataclass
class GroupSummary(_Splits):
    """The bars of one group in each split."""

    group: Group


def summarise_groups(
    groups: Sequence[Group], index: Mapping[str, Any], mixture: MixtureConfig
) -> list[GroupSummary]:
    """Returns each group's bars by split, and its share of training windows."""
    ends = [np.bincount(index["group"], index[end]) for end in ("validation_start", "test_start", "bars")]
    sizes = np.diff(ends, axis=0, prepend=0).astype(int)
    shares = group_shares(groups, sizes[0], mixture)
    return list(map(GroupSummary, *sizes.tolist(), shares.tolist(), groups, strict=True))


def misread_series(outcomes: Sequence[Outcome]) -> list[str]:
    """Returns why each misread series was dropped whole."""
    return sorted({text for each in outcomes for text in each.ledger.explain_misreadings(each.symbol)})


@dataclass
class Subtotal(_Splits):
    """The bars in each split of all groups that share a name, such as their asset class."""

    name: str
    natural_share: float  # of training bars


@dataclass
class Summary:
    """What `prepare` kept, dropped and wrote. Its text is the report that the command prints."""

    folder: Path
    validation_from: str
    test_from: str
    groups: list[GroupSummary]
    outcomes: list[Outcome] = field(repr=False)
    skipped: list[str]  # why each skipped file could not be read
    shards: int
    train_from: str | None = None
    # The work that this run did, as opposed to what it found done.
    files_read: int = 0
    series_cleaned: int = 0

    @property
    def ledger(self) -> Ledger:
        """What became of the rows of all series."""
        return sum((outcome.ledger for outcome in self.outcomes), Ledger())

    @property
    def years(self) -> dict[int, int]:
        """Real bars by year."""
        years: Counter[str] = Counter()
        for outcome in self.outcomes:
            years.update({} if outcome.group.synthetic else outcome.years)
        return {int(year): bars for year, bars in sorted(years.items())}

    def totals(self, name_of: Callable[[Group], str] = lambda group: group.asset_class) -> list[Subtotal]:
        """Returns the bars by asset class, or by any other name of a group, largest first."""
        training = sum(row.training for row in self.groups)
        totals: dict[str, Subtotal] = {}
        for row in self.groups:
            total = totals.setdefault(name_of(row.group), Subtotal(0, 0, 0, 0, name_of(row.group), 0))
            total.training += row.training
            total.validation += row.validation
            total.test += row.test
            total.natural_share += row.training / training
            total.share += row.share
        return sorted(totals.values(), key=lambda total: -total.bars)

    @property
    def too_early(self) -> int:
        """The clean bars that `split.train_from` leaves out."""
        return self.ledger.kept - sum(group.bars for group in self.groups)

    def skips(self) -> list[str]:
        """Returns a message for each file or series that was skipped."""
        return [f"Skipped. {reason}" for reason in (*self.skipped, *misread_series(self.outcomes))]

    def warnings(self) -> Iterator[str]:
        """Yields a message for each thing that was skipped, and for each class that a split lacks."""
        yield from self.skips()
        for total in self.totals():
            lacking = [split for split in ("training", "validation", "test") if not getattr(total, split)]
            if lacking and total.name != "synthetic":
                yield f"The class '{total.name}' has no {' or '.join(lacking)} bars."

    def __str__(self) -> str:
        classes = [[t.name, *t.counts(), f"{t.natural_share:.1%}", f"{t.share:.1%}"] for t in self.totals()]
        made = {
            "built from finer bars": sum(o.ledger.rows for o in self.outcomes if o.built),
            "synthetic": sum(o.ledger.rows for o in self.outcomes if o.group.synthetic),
        }
        segments = sum(len(outcome.segments) for outcome in self.outcomes)
        dates = f"Validation from {self.validation_from}, test from {self.test_from}."
        if self.train_from:
            dates += (
                f"\nTraining from {self.train_from}, which leaves out {self.too_early:,} of the kept bars."
            )
        return "\n\n".join(
            [
                format_ledger(self.ledger, made),
                format_table([["Class", "Training", "Validation", "Test", "Share", "Weighted"], *classes]),
                f"{dates}\nSegments: {segments:,}. Shards: {self.shards:,}, in {self.folder}",
            ]
        )


def format_ledger(ledger: Ledger, made: dict[str, int] | None = None) -> str:
    """Returns a ledger as a table. `made` counts the rows that came from no file, by kind."""
    counts = {
        "Rows in": ledger.rows,
        **{f"  of which {kind}": rows for kind, rows in (made or {}).items() if rows},
        "Kept": ledger.kept,
        **{f"Dropped: {reason}": rows for reason, rows in Counter(ledger.dropped).most_common()},
        **{f"Repaired: {reason}": rows for reason, rows in Counter(ledger.repaired).most_common()},
    }
    rows = [[name, f"{count:,}", f"{count / max(ledger.rows, 1):.2%}"] for name, count in counts.items()]
    return format_table(
        rows + [[f"Cuts: {reason}", f"{n:,}", ""] for reason, n in Counter(ledger.cuts).most_common()]
    )


def format_table(rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """Returns rows as columns of text, of which the first `left` are aligned to the left."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(f"{cell:{'<' if at < left else '>'}{widths[at]}}" for at, cell in enumerate(row)).rstrip()
        for row in rows
    )
