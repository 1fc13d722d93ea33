"""`score`, top to bottom: from a log and the latest candles to the results that `evaluate` gives."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from candlewick.evaluate import loading
from candlewick.evaluate.baselines import BASELINES, Baseline
from candlewick.evaluate.config import EvaluateConfig
from candlewick.evaluate.live.drift import coverage_over_time, judge_drift
from candlewick.evaluate.live.logged import Logged, log_warnings, one_for_each_window, with_tracks, without
from candlewick.evaluate.live.outcomes import NOT_FOUND, is_awaited, is_revised, located, windows_of
from candlewick.evaluate.records import save_json
from candlewick.evaluate.results import Evaluation
from candlewick.evaluate.store import Store, check_folder
from candlewick.evaluate.study import RESULTS, judge_forecasts
from candlewick.forecast.logbook import read_log
from candlewick.windows.corpus import LeftOut
from candlewick.windows.files import read_corpus
from candlewick_data.errors import CandlewickError, some_of
from candlewick_data.judge.rules import CleaningConfig
from candlewick_data.prepare.inspection import is_prepared
from candlewick_data.settings import Settings, build_settings

SETTINGS = (
    "since",
    "until",
    "horizon",
    "baselines",
    "against",
    "context",
    "paths",
    "seed",
    "cleaning",
    "read",
)
# Every forecast is scored, and gjr-garch would take nine tenths of the time.
DEFAULTS = {"baselines": ["range", "log-har", "last-price"]}
NO_ORIGIN = "an origin that is not in the data"
REVISED = "a last close that has since changed, as that of an unfinished bar does"


def score(
    log: str | Path,
    data: str | Path | Sequence[str | Path],
    out: str | Path,
    settings: Settings | None = None,
    *,
    models: Sequence[str] = (),
) -> Evaluation:
    """Scores the logged forecasts whose outcomes are in the candle files, beside the baselines.

    The log is one track record, unless `models` names some of its models to compare. The results are those of
    `evaluate_models`, and their `drifted` lists each model whose coverage is off beyond chance.
    """
    settings = settings or {}
    config = build_settings(EvaluateConfig, DEFAULTS, settings)
    if other := [key for key in settings if key not in SETTINGS]:
        raise CandlewickError(f"score has no setting '{other[0]}'. It takes {', '.join(SETTINGS)}.")
    log = Path(log).expanduser()
    out = Path(out)
    sources = [data] if isinstance(data, str | Path) else list(data)
    if any(is_prepared(str(source)) for source in sources):
        raise CandlewickError(
            "Shards lack the crashes and halts that cleaning cuts at. Give the candle files."
        )
    if out.resolve().is_relative_to(log.resolve()):
        raise CandlewickError(f"{out} would be mixed with the log in {log}. Choose a place outside it.")
    check_folder(out, sources, create=False)
    entries, warnings = read_log(log)
    entries = with_tracks(
        _wanted(entries, config, "horizon" in settings), [models] if isinstance(models, str) else models
    )
    tracks = entries["track"].unique().tolist()
    loading.check_baselines(config, tracks)

    corpus = read_corpus(sources, config.read, config.cleaning, CleaningConfig())
    entries = located(entries, corpus)
    lost = entries["segment"] == NOT_FOUND
    if lost.any():
        warnings.append(_not_found(entries[lost]))
    awaited = ~lost & is_awaited(entries, corpus)
    left_out = LeftOut(considered=int((~awaited).sum()))
    entries = without(entries[~awaited], lost[~awaited], NO_ORIGIN, left_out)
    entries = without(entries, is_revised(entries, corpus), REVISED, left_out)
    warnings += log_warnings(entries)
    entries = one_for_each_window(entries, len(tracks), left_out)
    windows, entries = windows_of(entries, corpus, config, left_out)
    waiting = f"{awaited.sum():,} forecasts await their outcomes."
    if not windows:
        reasons = [f"{count:,} are left out for {reason}." for reason, count in left_out.windows.items()]
        raise CandlewickError(" ".join(["There is no forecast to score yet.", waiting, *reasons, *warnings]))
    warnings += corpus.warnings(windows.table, left_out)

    check_folder(out, sources)
    baselines = dict.fromkeys(name for name in [*config.baselines, config.against] if name in BASELINES)
    stores = [
        *(Store(out, Logged(name, log, entries[entries["track"] == name])) for name in tracks),
        *(Store(out, Baseline(name, config)) for name in baselines),
    ]
    results, scores = judge_forecasts(stores, tracks, windows, config, warnings, left_out)
    for store in stores:  # or a daily run would fill the disk
        store.keep_only({batch.key for batch in windows.batches(config.paths)})
    for name in tracks:
        del results.bars_read[name]
        drifted, sentence = judge_drift(name, scores, windows.table)
        results.verdict.append(sentence)
        if drifted:
            results.drifted.append(name)
    results.coverage_over_time = coverage_over_time(scores, windows.table)
    results.scope += f" The forecasts are those of {some_of(entries['model'].unique().tolist())}. {waiting}"
    save_json(results, out / RESULTS)
    return results


def _wanted(entries: pd.DataFrame, config: EvaluateConfig, one_horizon: bool) -> pd.DataFrame:
    since, until = config.period
    wanted = entries["origin"].astype("int64").between(since, until, inclusive="left")
    if one_horizon:
        wanted &= entries["horizon"] == config.horizon
    if not wanted.any():
        raise CandlewickError(
            f"No forecast fits `since`, `until` and `horizon`. The log has origins from "
            f"{entries['origin'].min()} to {entries['origin'].max()}, and the horizons "
            f"{sorted(set(entries['horizon'].tolist()))}."
        )
    return entries[wanted]


def _not_found(entries: pd.DataFrame) -> str:
    first = entries.iloc[0]
    return (
        f"The data lacks the origins of {len(entries):,} forecasts, such as the {first['frequency']} bar of "
        f"{first['symbol'] or 'an unnamed series'} at {first['origin']}. Check its symbols, its time "
        "zone, and that it is up to date."
    )
