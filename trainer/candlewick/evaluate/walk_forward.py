"""Forecasts the same windows with every model, and says which is better."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from candlewick.evaluate.baselines import BASELINES
from candlewick.evaluate.candles import CandleFiles
from candlewick.evaluate.config import EvaluateConfig
from candlewick.evaluate.diagnostics import diagnose
from candlewick.evaluate.drawing import draw_windows
from candlewick.evaluate.external import Table, frame_of
from candlewick.evaluate.kronos import Kronos
from candlewick.evaluate.lineup import (
    Specs,
    covariates_of,
    named,
    open_model,
    rule_warnings,
    study_rules,
    training_rules,
    training_warnings,
)
from candlewick.evaluate.results import Evaluation, summarise
from candlewick.evaluate.scores import Scores, pooled, quantiles_of, score
from candlewick.evaluate.store import Store, check_folder, save_json
from candlewick.evaluate.windows import Data, Truth, Windows
from candlewick.forecast.covariates import check_data, needed_in_context, reading
from candlewick.forecast.files import save_table
from candlewick.forecast.history import CLOSE, PRICES
from candlewick_data.clean import CleaningConfig
from candlewick_data.errors import CandlewickError
from candlewick_data.progress import Progress
from candlewick_data.settings import build_settings
from candlewick_data.staging import holds_shards, open_shards

log = logging.getLogger(__name__)

RESULTS = "evaluation.json"
FANS, FAN_CANDLES, FAN_PATHS = 4, 72, 5


def evaluate_models(
    data: str | Path | Sequence[str | Path],
    models: Specs,
    out: str | Path,
    settings: Mapping[str, Any] | None = None,
) -> Evaluation:
    """Scores models and baselines on shards or candle files. Forecasts and results are saved in `out`."""
    config, out, specs = build_settings(EvaluateConfig, settings or {}), Path(out), named(models)
    if unknown := [name for name in config.baselines if name not in BASELINES]:
        raise CandlewickError(f"There is no baseline '{unknown[0]}'. Use {', '.join(BASELINES)}.")
    if not (data and (specs or config.baselines)):
        raise CandlewickError("There is nothing to evaluate. Give data, and a model or a baseline.")
    sources = [data] if isinstance(data, str | Path) else list(data)
    check_folder(out, sources)
    baselines = {name: name for name in config.baselines if name not in specs}
    lineup = [open_model(name, spec, config) for name, spec in (specs | baselines).items()]

    covariates = covariates_of(lineup)
    bars: Data
    if holds_shards(sources):
        if (settings or {}).get("cleaning"):
            raise CandlewickError(
                "Shards are cleaned already. Leave out `cleaning`, or give the candle files."
            )
        bars = open_shards(sources[0])
        config.cleaning = CleaningConfig.recorded_in(bars.manifest)
    else:
        config.cleaning = study_rules(lineup, settings)
        bars = CandleFiles(sources, reading(covariates, config.read), config.cleaning, training_rules(lineup))
    check_data(covariates, bars.covariates)
    windows, left_out, remarks = draw_windows(bars, config)
    warnings = (
        training_warnings(lineup, int(windows.table["first_bar"].min())) + rule_warnings(lineup) + remarks
    )
    for name in needed_in_context(covariates):
        if share := windows.share_without(name):
            warnings.append(f"The covariate '{name}' has no value in {share:.0%} of the contexts.")
    batches = list(windows.batches(config.paths))
    if config.export_windows:
        _export(batches, out)
    for table in (model for model in lineup if isinstance(model, Table)):
        for part in windows.by_horizon():  # a gap is refused before any model runs
            table.look_up(part.table["window"].tolist(), part.table["horizon"].max())

    stores, truths = [Store(out, model) for model in lineup], [batch.truth() for batch in batches]
    scores = {store.model.name: _scores(store, batches, truths, windows) for store in stores}
    results = summarise(scores, windows.table, list(specs), warnings, left_out)
    results.fans, results.settings = _fans(stores[0], batches, truths), asdict(config)
    for store in stores:
        if config.diagnostics and isinstance(store.model, Kronos):
            log.info("Judging the tokenizer and the generated candles of %s", store.model.name)
            results.diagnostics[store.model.name] = diagnose(store.model, windows, store.folder)
    save_json(results, out / RESULTS)
    return results


def _scores(store: Store, batches: list[Windows], truths: list[Truth], windows: Windows) -> Scores:
    parts = []
    with Progress(f"{store.model.name}: windows", len(windows)) as progress:
        for batch, truth in zip(batches, truths, strict=True):
            inputs = partial(batch.inputs, store.model.covariates)
            parts.append(score(store.forecast(batch.key, inputs), truth))
            progress.advance(len(batch))
    scores = Scores.join(parts)
    return Scores(scores.by_bar, pooled(scores.by_window, windows.table), scores.paths)


def _export(batches: list[Windows], out: Path) -> None:
    """The contexts, and the steps to forecast. Neither holds a window's outcome."""
    contexts, steps = [], []
    for inputs in map(Windows.inputs, batches):
        for window, context, future in zip(*inputs, strict=True):
            contexts.append(frame_of(context).assign(window=window))
            steps.append(
                pd.DataFrame({"window": window, "step": np.arange(len(future)) + 1, "timestamp": future})
            )
    for name, frames in (("contexts", contexts), ("steps", steps)):
        log.info("Wrote %s", save_table(pd.concat(frames), out / f"{name}.parquet"))


def _fans(store: Store, batches: list[Windows], truths: list[Truth]) -> list[dict[str, Any]]:
    """Forecasts of the first model, for evenly spaced windows: none is picked for how it turned out."""
    places = [(number, row) for number, batch in enumerate(batches) for row in range(len(batch))]
    fans = []
    for at in np.unique(((np.arange(FANS) + 0.5) / FANS * len(places)).astype(int)):
        number, row = places[at]
        batch, truth = batches[number], truths[number]
        prediction = store.saved(batch.key)
        paths = None if prediction.paths is None else prediction.paths[row]
        if paths is None and prediction.deciles is None:
            continue
        deciles = prediction.parts["deciles"][row] if paths is None else quantiles_of(np.sort(paths))
        _, (context,), (future,) = batch[row : row + 1].inputs()
        context, last = context.last(FAN_CANDLES), truth.last_closes[row]
        fans.append(
            {
                "model": store.model.name,
                "series": f"{context.symbol}, {batch.table['frequency'].iloc[row]}",
                "timestamps": np.datetime_as_string(np.append(context.timestamps, future), "s").tolist(),
                "candles": context.bars[:, PRICES].tolist(),
                "paths": [] if paths is None else (last + last * paths.T[:FAN_PATHS]).tolist(),
                "deciles": (last + last * deciles.T).tolist(),
                "truth": truth.bars[row, :, CLOSE].tolist(),
            }
        )
    return fans
