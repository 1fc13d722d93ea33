"""Shows how sources are understood and what cleaning would drop, without writing shards."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from candlewick_data.clean import Ledger, clean
from candlewick_data.prepare.config import PrepareConfig
from candlewick_data.prepare.job import Job
from candlewick_data.prepare.planning import parts_of, span_of
from candlewick_data.prepare.reading import ParkedPiece
from candlewick_data.prepare.summary import format_ledger, format_table, summarise_groups
from candlewick_data.prepare.workspace import Workspace
from candlewick_data.progress import Progress
from candlewick_data.read.config import ROLES
from candlewick_data.read.formats.files import WORK_FOLDER, find_sources, warn_of_empty
from candlewick_data.read.series.naming import Series
from candlewick_data.settings import Settings
from candlewick_data.shards import INDEX, MANIFEST, Shards
from candlewick_data.split import iso

_MOST_SHOWN = 20


@dataclass
class Inspection:
    """What `inspect` found. Its text is the report that the command prints."""

    series: list[Series[ParkedPiece]]
    ledgers: list[Ledger]  # one for each series
    unreadable: list[str]
    timezone: str | None = None

    def __str__(self) -> str:
        return "\n\n".join([*self._layouts(), self._series(), format_ledger(sum(self.ledgers, Ledger()))])

    def _layouts(self) -> list[str]:
        origins = {piece.origin.path: piece.origin for series in self.series for piece in series.pieces}
        texts: Counter[str] = Counter()
        examples: dict[str, str] = {}
        for path, origin in origins.items():
            absent = {"volume": "none, so 0", "amount": "none, so volume × mean price"}
            names = absent | {role: repr(name) for role, name in origin.columns.items()}
            rows = [[f"  {role}", names[role]] for role in dict.fromkeys([*ROLES, *names]) if role in names]
            text = format_table([*rows, ["  time zone", self.timezone or origin.zone]], left=2)
            texts[text] += 1
            examples.setdefault(text, path)
        return [
            f"Columns of {examples[text]}{f' and {files - 1:,} more' if files > 1 else ''}\n{text}"
            for text, files in texts.most_common(_MOST_SHOWN)
        ]

    def _series(self) -> str:
        """Those that lose the most come first."""
        pairs = sorted(
            zip(self.series, self.ledgers, strict=True), key=lambda pair: pair[1].kept - pair[1].rows
        )
        rows = [
            [
                series.symbol if series.symbol.isprintable() else repr(series.symbol),
                series.asset_class,
                series.exchange,
                series.frequency,
                *map(iso, span_of(series, self.timezone)),
                f"{ledger.rows:,}",
                f"{ledger.kept:,}",
            ]
            for series, ledger in pairs[:_MOST_SHOWN]
        ]
        header = ["Symbol", "Class", "Exchange", "Frequency", "First", "Last", "Rows", "Kept"]
        table = format_table([header, *rows], left=6)
        if more := len(pairs) - len(rows):
            table += f"\nand {more:,} more series, which lose no more rows"
        return table


def inspect(
    sources: str | Path | Sequence[str | Path], settings: Settings | PrepareConfig | None = None
) -> Inspection:
    """Reads and cleans candles without writing shards. It goes on past unreadable files, and lists them."""
    config = PrepareConfig.of(settings)
    config = replace(config, read=replace(config.read, skip_unreadable=True))
    listed = find_sources(sources)
    with TemporaryDirectory() as scratch:
        job = Job(listed, Workspace(scratch), config)
        job.run("read")
        warn_of_empty(job.empty())
        found = job.series()
        unreadable = job.skipped()
        ledgers = []
        with Progress("Cleaning", len(found)) as progress:
            for series in found:
                parts = (clean(part.load(config), series.step, config.cleaning) for part in parts_of(series))
                ledgers.append(sum((part.ledger for part in parts), Ledger()))
                unreadable += ledgers[-1].explain_misreadings(series.symbol)
                progress.advance()
        return Inspection(found, ledgers, unreadable, config.read.timezone)


def is_prepared(source: str) -> bool:
    """Returns whether `prepare` wrote this folder, even if it did not finish."""
    return Path(source, WORK_FOLDER).is_dir() or all(
        Path(source, name).is_file() for name in (MANIFEST, INDEX)
    )


def inspect_shards(folder: str | Path) -> str:
    """Verifies shards, and lists their groups."""
    shards = Shards(folder)
    shards.verify()
    rows = [["Class", "Exchange", "Frequency", "Training", "Validation", "Test", "Weighted"]]
    for row in summarise_groups(shards.groups, vars(shards.segments), shards.mixture):
        rows.append([*astuple(row.group)[:3], *row.counts(), f"{row.share:.1%}"])
    table = format_table(rows, left=3)
    dates = f"Validation from {shards.validation_from}, test from {shards.test_from}."
    covariates = "".join(
        f"Covariate {each['name']}: {len(each['categories']) if each['categories'] else 'numeric'}"
        f"{' categories' * bool(each['categories'])}, on {each['observed']:,} bars.\n"
        for each in shards.manifest.get("covariates", [])
    )
    return f"{table}\n\n{covariates}{dates} Every file is intact."
