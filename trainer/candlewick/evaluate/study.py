"""Forecasts the same windows with every model, and says which is better."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow

from candlewick.evaluate import loading
from candlewick.evaluate.baselines import BASELINES
from candlewick.evaluate.config import EvaluateConfig
from candlewick.evaluate.diagnostics import diagnose
from candlewick.evaluate.external import Table
from candlewick.evaluate.joint import summarise_joint
from candlewick.evaluate.kronos import Kronos
from candlewick.evaluate.model import Model
from candlewick.evaluate.records import save_json
from candlewick.evaluate.results import Evaluation, SampleForecast
from candlewick.evaluate.selection import select_windows
from candlewick.evaluate.store import Store, check_folder
from candlewick.evaluate.summary import summarise
from candlewick.outputs import save_parts
from candlewick.windows.baskets import joint_scores
from candlewick.windows.corpus import Corpus, LeftOut
from candlewick.windows.covariates import check_data, needed_in_context, reading
from candlewick.windows.files import read_corpus
from candlewick.windows.history import CLOSE, PRICES
from candlewick.windows.quantiles import quantiles_of_sorted
from candlewick.windows.scores import Scores, pooled, score
from candlewick.windows.shards import ShardCorpus
from candlewick.windows.windows import Inputs, Truth, Windows
from candlewick_data.errors import CandlewickError
from candlewick_data.progress import Progress
from candlewick_data.settings import build_settings
from candlewick_data.staging import holds_shards, open_shards
from candlewick_data.times.frequency import step_of

log = logging.getLogger(__name__)

RESULTS = "evaluation.json"
FANS = 3  # for each model
FAN_CANDLES = 72
FAN_PATHS = 5


def evaluate_models(
    data: str | Path | Sequence[str | Path],
    models: loading.Specs,
    out: str | Path,
    settings: Mapping[str, Any] | None = None,
) -> Evaluation:
    """Scores models and baselines on shards or candle files. Forecasts and results are saved in `out`."""
    settings = settings or {}
    config = build_settings(EvaluateConfig, settings)
    out = Path(out)
    specs = loading.named(models)
    loading.check_baselines(config, specs)
    if not (data and (specs or config.baselines)):
        raise CandlewickError("There is nothing to evaluate. Give data, and a model or a baseline.")
    sources = [data] if isinstance(data, str | Path) else list(data)
    check_folder(out, sources)
    wanted = [*config.baselines, config.against]
    baselines = {name: name for name in wanted if name and name not in specs}
    loaded = loading.load_models(specs | baselines, config)

    corpus = _open_corpus(sources, loaded, config, settings)
    config.cleaning = corpus.cleaning
    windows, left_out, remarks = select_windows(corpus, config)
    warnings = [
        *loading.training_warnings(loaded, int(windows.table["first_bar"].min()), corpus.intraday_zones()),
        *loading.rule_warnings(loaded),
        *remarks,
    ]
    for name in needed_in_context(loading.covariates_of(loaded)):
        if share := windows.share_without(name):
            warnings.append(f"The covariate '{name}' has no value in {share:.0%} of the contexts.")
    if config.export_windows:
        _export(list(windows.batches(config.paths)), out)
    for table in (model for model in loaded if isinstance(model, Table)):
        for part in windows.by_horizon():  # a gap is refused before any model runs
            table.look_up(part.table["window"].tolist(), part.table["horizon"].max())

    stores = [Store(out, model) for model in loaded]
    results, _ = judge_forecasts(stores, list(specs), windows, config, warnings, left_out)
    for store in stores:
        if config.diagnostics and isinstance(store.model, Kronos):
            log.info("Judging the tokenizer and the generated candles of %s", store.model.name)
            results.diagnostics[store.model.name] = diagnose(store.model, windows, store.folder)
    save_json(results, out / RESULTS)
    return results


def judge_forecasts(
    stores: Sequence[Store],
    contenders: Sequence[str],
    windows: Windows,
    config: EvaluateConfig,
    warnings: list[str],
    left_out: LeftOut,
) -> tuple[Evaluation, dict[str, Scores]]:
    """Forecasts the windows with the model of each store. Returns the results, and the scores behind them."""
    batches = list(windows.batches(config.paths))
    truths = [batch.truth() for batch in batches]
    scores = {}
    together = {}
    for store in stores:
        scores[store.model.name], by_origin = _scores(store, batches, truths, windows, config.seed)
        if by_origin:
            together[store.model.name] = pd.concat(by_origin)
    joint = summarise_joint(together, windows.table)
    rivals = [name for name in scores if name in BASELINES]
    results = summarise(scores, windows.table, contenders, rivals, config.against, warnings, left_out, joint)
    results.fans = [fan for store in stores for fan in _fans(store, batches, truths)]
    results.bars_given, results.bars_read = _history_used([store.model for store in stores], windows.table)
    results.settings = asdict(config)
    return results, scores


def _open_corpus(
    sources: list[str | Path], models: list[Model], config: EvaluateConfig, settings: Mapping[str, Any]
) -> Corpus:
    covariates = loading.covariates_of(models)
    corpus: Corpus
    if not holds_shards(sources):
        rules = loading.study_rules(models, settings)
        corpus = read_corpus(sources, reading(covariates, config.read), rules, loading.training_rules(models))
    elif settings.get("cleaning"):
        raise CandlewickError("Shards are cleaned already. Leave out `cleaning`, or give the candle files.")
    else:
        corpus = ShardCorpus(open_shards(sources[0]), "test")
    check_data(covariates, corpus.covariates)
    return corpus


def _scores(
    store: Store, batches: list[Windows], truths: list[Truth], windows: Windows, seed: int
) -> tuple[Scores, list[pd.DataFrame]]:
    """Those of each window, and those of each shared origin if the model has a distribution of paths."""
    parts = []
    by_origin = []
    with Progress(f"{store.model.name}: windows", len(windows)) as progress:
        for batch, truth in zip(batches, truths, strict=True):
            inputs = partial(batch.inputs, store.model.covariates)
            prediction = store.forecast(batch.key, inputs)
            parts.append(score(prediction, truth))
            if prediction.paths is not None:
                by_origin += joint_scores(prediction.paths, truth, batch.table, seed)
            progress.advance(len(batch))
    scores = Scores.join(parts)
    by_window = pooled(scores.by_window, windows.table)
    return Scores(scores.by_bar, by_window, scores.paths), by_origin


def _export(batches: list[Windows], out: Path) -> None:
    """The contexts, and the steps to forecast. Neither holds a window's outcome."""
    for name, frames in (("contexts", _context_frames), ("steps", _step_frames)):
        tables = (
            pyarrow.Table.from_pandas(pd.concat(frames(batch.inputs())), preserve_index=False)
            for batch in batches
        )
        log.info("Wrote %s", save_parts(tables, out / f"{name}.parquet"))


def _context_frames(inputs: Inputs) -> Iterator[pd.DataFrame]:
    for window, context in zip(inputs.ids, inputs.contexts, strict=True):
        yield context.to_frame().assign(window=window)


def _step_frames(inputs: Inputs) -> Iterator[pd.DataFrame]:
    for window, future in zip(inputs.ids, inputs.futures, strict=True):
        yield pd.DataFrame({"window": window, "step": np.arange(len(future)) + 1, "timestamp": future})


def _history_used(
    models: list[Model], table: pd.DataFrame
) -> tuple[dict[str, int], dict[str, dict[str, int]]]:
    """By frequency, the bars of the median history, and how many of those each model read."""
    given = {}
    read: dict[str, dict[str, int]] = {model.name: {} for model in models}
    for frequency in sorted(set(table["frequency"]), key=step_of):
        rows = table[table["frequency"] == frequency]
        given[frequency] = int((rows["first"] - rows["start"]).median())
        for model in models:
            read[model.name][frequency] = model.bars_read(given[frequency], int(rows["horizon"].max()))
    return given, read


def _fans(store: Store, batches: list[Windows], truths: list[Truth]) -> list[SampleForecast]:
    """Forecasts of one model, for evenly spaced windows: none is picked for how it turned out."""
    places = [(number, row) for number, batch in enumerate(batches) for row in range(len(batch))]
    fans = []
    for at in np.unique(((np.arange(FANS) + 0.5) / FANS * len(places)).astype(int)):
        number, row = places[at]
        batch = batches[number]
        truth = truths[number]
        prediction = store.saved(batch.key)
        paths = None if prediction.paths is None else prediction.paths[row]
        if prediction.mean is None or not prediction.mean.any():  # no prices, or just the last one
            return []
        deciles = prediction.parts["deciles"][row] if paths is None else quantiles_of_sorted(np.sort(paths))
        inputs = batch[row : row + 1].inputs()
        context = inputs.contexts[0].last(FAN_CANDLES)
        last = truth.last_closes[row]
        fan = SampleForecast(
            model=store.model.name,
            series=f"{context.symbol}, {batch.table['frequency'].iloc[row]}",
            timestamps=np.datetime_as_string(np.append(context.timestamps, inputs.futures), "s").tolist(),
            candles=context.bars[:, PRICES].tolist(),
            paths=[] if paths is None else (last + last * paths.T[:FAN_PATHS]).tolist(),
            deciles=(last + last * deciles.T).tolist(),
            truth=truth.bars[row, :, CLOSE].tolist(),
        )
        fans.append(fan)
    return fans
