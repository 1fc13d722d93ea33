"""`compare`: reads several runs, finished or not, and sets them side by side."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

from candlewick.model.official import WEIGHTS, read_notes
from candlewick.outputs import check_output
from candlewick.report.curves import RunLog
from candlewick.report.runs import RunComparison, write_comparison
from candlewick.train.run import Run
from candlewick_data.errors import CandlewickError
from candlewick_data.settings import flatten

# These choose the validation windows.
VALIDATION_KEYS = ("window", "min_context", "batch_size", "validation.windows")


def compare(runs: Sequence[str | Path], out: str | Path | None = None) -> RunComparison:
    """Returns the best `scores` of training runs, the `settings` that differ, and any `warnings`.

    `out` names an HTML page, which also overlays their curves.
    """
    if isinstance(runs, str | Path) or len(folders := dict.fromkeys(Path(run).resolve() for run in runs)) < 2:
        raise CandlewickError("Give two runs or more to compare. Each run has its own report.html.")
    page = check_output(out, [".html"]) if out else None
    given = list(map(Run, folders))
    # An update has only its trial until that is over, and for good if training did not help.
    opened = [run.trial if run.trial.has_begun and not run.has_begun else run for run in given]
    reports = [run.report for run in (*given, *opened)]
    if page and page.resolve() in reports:
        raise CandlewickError(f"{page} is the report of one of the runs. Choose another name.")
    logs = [_log(run, name) for run, name in zip(opened, _names(list(folders)), strict=True)]
    comparison = RunComparison.of(logs, list(_warnings(opened, logs)))
    if page:
        page.parent.mkdir(parents=True, exist_ok=True)
        write_comparison(page, logs, comparison)
    return comparison


def _log(run: Run, name: str) -> RunLog:
    record = run.record()
    inputs = {
        "data": record.fingerprint[:12],
        "starting model": record.start_hash and record.start_hash[-12:],
    }
    return RunLog(name, inputs | dict(flatten(asdict(record.settings))), run.rows())


def _names(folders: Sequence[Path]) -> list[str]:
    """As few of the last parts of each path as tell them all apart."""
    parts = 1
    while len({folder.parts[-parts:] for folder in folders}) < len(folders):
        parts += 1
    return [str(Path(*folder.parts[-parts:])) for folder in folders]


def _warnings(runs: Sequence[Run], logs: Sequence[RunLog]) -> Iterator[str]:
    frozen = [run.tokenizer / WEIGHTS for run in runs if run.tokenizer.exists()]
    if len({read_notes(file).get("hash") for file in frozen}) > 1:
        yield (
            "The runs have different tokenizers, so their predictors' losses cannot be compared. "
            "Compare their forecasts, with candlewick evaluate."
        )
    if keys := [key for key in ("data", *VALIDATION_KEYS) if len({each.settings[key] for each in logs}) > 1]:
        yield f"The runs differ in {', '.join(keys)}, so they were validated on different windows."
