import signal
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

from candlewick import Forecaster, export
from candlewick.forecast.decoding.batch import Batch
from candlewick.model.bundle import Bundle
from candlewick.model.covariates import Covariate
from candlewick.train.data.windows import Windows
from candlewick.train.metrics.pictures import draw
from candlewick.train.models import build_predictor
from candlewick.train.plan.resolve import make_plan
from candlewick.train.run import Run
from candlewick.train.step.objectives import PredictorObjective
from candlewick.windows import scores
from candlewick.windows.history import CLOSE, History
from candlewick_data.errors import CandlewickError, Interrupted
from candlewick_data.shards import Shards
from tests.support import PARITY, eventful_walk, random_bundle, with_covariates
from tests.train.support import (
    ONE_CPU,
    QUICK,
    SMALL,
    STRATEGIES,
    assert_equal_to_rounding,
    assert_identical,
    checkpoints,
    make_shards,
    metrics,
    planned,
    settings,
    train,
)

NOISE, EVENT = Covariate("noise", False), Covariate("event", True, ("earnings", "none"))
READ = ["read.covariates=[noise]", "read.categorical=[event]"]
BOTH = ["covariates.past=[noise]", "covariates.known=[event]"]
PRETRAIN = [*SMALL, "micro_batch_size=4"]  # random draws follow the micro-batch
TUNE = [*QUICK, "predictor.steps=8", "validation.every_steps=4", "calibration.effort=0.01"]


@pytest.fixture(scope="module")
def eventful(tmp_path_factory):
    return make_shards(tmp_path_factory.mktemp("data"), {"A": eventful_walk(1500)}, *READ)


@pytest.fixture(scope="module")
def pretrained(eventful, tmp_path_factory):
    run = tmp_path_factory.mktemp("run")
    assert "Covariates: noise (past-only, numeric), event" in train(eventful, run, [*PRETRAIN, *BOTH])
    return run


def windows_of(folder, *overrides, split="train"):
    return Windows(Shards(folder), planned(folder, *SMALL, *BOTH, *overrides), "predictor", split)


def tuning_config(shards, start, *overrides):
    return make_plan(settings(*QUICK, *overrides), {}, Shards(shards), ONE_CPU, start).config


def objective():
    bundle = with_covariates(random_bundle(), NOISE, EVENT)
    return PredictorObjective(bundle.predictor, bundle.tokenizer)


@pytest.mark.parametrize("split", ["train", "validation"])
def test_editing_a_past_only_covariate_beyond_the_context_changes_no_loss(eventful, split):
    windows, model = windows_of(eventful, "batch_size=1", "covariates.dropout=0", split=split), objective()
    read = windows.shards.read_covariates

    def loss(step, name=None, since=0):
        def edited(*span):
            values = read(*span)
            if name:
                values[name][since:] = 1000
            return values

        windows.shards.read_covariates = edited
        return model(windows.batch(step, 0, 1)).parts["loss"].item()

    for step in range(10):
        context = windows.cuts(step).context[0]
        assert loss(step, "noise", context) == loss(step)
        assert loss(step, "noise", context - 1) != loss(step)
        assert loss(step, "event", context) != loss(step)


def test_training_and_forecasting_make_the_same_features(eventful):
    windows = windows_of(eventful, split="validation")
    cuts, batch = windows.cuts(0), windows.batch(0, 0, 8)
    for segment, start, context, trained in zip(*cuts[:3], batch.features, strict=True):
        time, bars = windows.shards.read(segment, start, start + context)
        history = History(
            time.view("M8[ns]"), bars, "", windows.shards.read_covariates(segment, start, start + 32)
        )
        np.testing.assert_array_equal(Batch.of([history], [NOISE, EVENT], 32 - context).features[0], trained)


def test_dropout_blanks_a_covariate_in_its_share_of_windows_however_a_step_is_divided(eventful):
    windows = windows_of(eventful, "batch_size=400", "covariates.dropout=0.25")
    features = windows.batch(3, 0, 400).features
    assert torch.equal(features, torch.cat([windows.batch(3, part, 100).features for part in range(4)]))
    noise, event = (~part.flatten(1).any(1) for part in features.split([2, 4], -1))
    shares = [each.float().mean().item() for each in (noise, event, noise & event)]
    assert shares == pytest.approx([0.25, 0.25, 0.0625], abs=0.05)


@pytest.mark.parametrize("lora", [0, 4])
def test_fine_tuning_starts_at_exactly_the_starting_model(eventful, lora):
    start, batch = Bundle.load(PARITY), windows_of(eventful).batch(0, 0, 8)
    predictor = build_predictor(
        tuning_config(eventful, start, *BOTH, f"lora.rank={lora}"), start, None
    ).eval()
    inputs = *start.tokenizer.encode(batch.bars), batch.conditions
    hidden = predictor(*inputs, features=batch.features)
    assert torch.equal(hidden, start.predictor(*inputs))
    hidden.square().sum().backward()
    assert predictor.projection.weight.grad.any(0).all()


def test_a_step_with_covariates_traces_as_one_graph_and_only_once(eventful):
    torch.compiler.reset()
    windows, model = windows_of(eventful), objective()
    compiled = torch.compile(model.forward, fullgraph=True, dynamic=False, backend="eager")
    for step, stance in enumerate(("default", "fail_on_recompile")):
        batch = windows.batch(step, 0, 8)
        with torch.compiler.set_stance(stance):
            torch.testing.assert_close(compiled(batch).parts["loss"], model(batch).parts["loss"])


def test_a_pretrained_bundle_holds_the_projection_that_was_trained_at_its_own_rate(eventful, pretrained):
    bundle = Bundle.load(pretrained)
    assert bundle.covariates == (NOISE, EVENT)
    assert bundle.predictor.projection.weight.abs().max() > 0.1  # 8 steps at predictor.lr cannot reach this
    assert draw(Run(pretrained), windows_of(eventful, split="validation"), 8)["forecast"].axes


def test_a_run_resumes_exactly_and_only_with_its_own_covariates(eventful, pretrained, tmp_path):
    with pytest.raises(Interrupted):
        train(eventful, tmp_path, [*PRETRAIN, *BOTH], ("signal", "predictor", [2], signal.SIGTERM))
    with pytest.raises(CandlewickError, match=r"started with covariates\.past=\['noise'\], not \[\]"):
        train(eventful, tmp_path, [*SMALL, "covariates.past=[]"])
    train(eventful, tmp_path, PRETRAIN)
    assert_identical(tmp_path, pretrained)


@pytest.mark.slow
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_two_ranks_resume_to_the_single_process_result(two_ranks, eventful, pretrained, tmp_path, strategy):
    overrides = [*PRETRAIN, *BOTH, f"strategy={strategy}"]
    with pytest.raises(Interrupted):
        two_ranks.train(eventful, tmp_path, overrides, ("signal", "predictor", [2], signal.SIGTERM))
    two_ranks.train(eventful, tmp_path, overrides)
    assert_equal_to_rounding(tmp_path, pretrained)


def test_lora_on_raw_files_trains_the_projection_and_a_second_tuning_inherits_it(tmp_path):
    eventful_walk(1500).to_csv(first := tmp_path / "first.csv", index=False)
    overrides = [*TUNE, "covariates.known=[event]", "read.categorical=[event]", "lora.rank=2"]
    train(first, tmp_path / "lora", overrides, model=PARITY)
    tuned = Bundle.load(export(tmp_path / "lora", tmp_path / "last", "last"))
    trained = load_file(checkpoints(tmp_path / "lora", "predictor")[-1] / "weights.safetensors")
    assert (tuned.covariates, bool(tuned.calibration)) == ((EVENT,), True)
    assert trained["projection.weight"].all()
    assert torch.equal(tuned.predictor.projection.weight, trained["projection.weight"])

    eventful_walk(1500).replace("none", "quiet").to_csv(second := tmp_path / "second.csv", index=False)
    frozen = ["predictor.covariates_lr=0", "covariates.past=[noise]"]
    train(second, tmp_path / "again", [*TUNE, *frozen], model=tmp_path / "last")
    again = Bundle.load(export(tmp_path / "again", tmp_path / "again-last", "last"))
    assert again.covariates == (NOISE, replace(EVENT, categories=("earnings", "none", "quiet")))
    assert torch.equal(again.predictor.projection.weight[:, [2, 3, 5, 6]], trained["projection.weight"])


@pytest.mark.parametrize(
    ("inherited", "overrides", "message"),
    [
        ([], ["covariates.past=[nose]"], "lack the covariate 'nose'. They hold event, noise"),
        ([], ["covariates.past=[noise]", "covariates.known=[noise]"], "cannot be both"),
        ([], ["covariates.dropout=2"], "between 0 and 1"),
        ([NOISE], ["covariates.known=[noise]"], "cannot be both.* as any starting model has it"),
        ([Covariate("funding", False)], [], "lack the covariate 'funding'"),
        ([Covariate("event", True)], [], "'event' as numbers, but the data holds it as labels"),
    ],
)
def test_bad_settings_are_refused_before_training(eventful, inherited, overrides, message):
    start = random_bundle()
    start.predictor.set_covariates(inherited)
    with pytest.raises(CandlewickError, match=message):
        tuning_config(eventful, start, *overrides)


@pytest.mark.slow
def test_a_known_event_widens_the_fan_and_noise_does_no_harm(tmp_path):

    shards = make_shards(tmp_path, {f"S{seed}": eventful_walk(4000, seed) for seed in range(12)}, *READ)
    shared = [
        *("accelerator=cpu", "window=32", "batch_size=32", "calibration.effort=0.01"),
        *("validation.windows=256", "validation.every_steps=1000"),
        *("predictor.optimizer=muon", "predictor.lr=0.005", "predictor.steps=220"),
    ]
    train(
        shards, tmp_path / "start", [*shared, "model=tiny", "tokenizer.steps=150", "tokenizer.optimizer=muon"]
    )

    horizon, series = 4, 500
    unseen = pd.concat(eventful_walk(32, 1000 + seed).assign(symbol=f"{seed:03}") for seed in range(series))
    past, future = unseen[unseen.index < 32 - horizon], unseen[unseen.index >= 32 - horizon]
    closes = np.log(unseen.close.to_numpy()).reshape(series, -1)[:, -horizon - 1 :]
    on_event = (future.event == "earnings").to_numpy().reshape(series, horizon)
    table, crps = {}, {}
    for name, known in {"none": "[]", "event": "[event]", "noise": "[noise]"}.items():
        train(shards, tmp_path / name, [*shared, f"covariates.known={known}"], model=tmp_path / "start")
        forecaster = Forecaster.load(tmp_path / name, device="cpu", precision="float32")
        assert [each.name for each in forecaster.covariates] == [name][: name != "none"]
        given = future if forecaster.covariates else None
        paths = forecaster.forecast(past, horizon, 32, seed=0, future=given, calibrated=False).paths
        returns = np.diff(np.log(paths[..., CLOSE]), prepend=closes[:, None, :1].repeat(32, 1))
        width, crps[name] = (
            returns.std(1, ddof=1),
            scores.crps(np.sort(returns.swapaxes(1, 2)), np.diff(closes)),
        )
        table[name] = {
            "width on events": width[on_event].mean(),
            "width elsewhere": width[~on_event].mean(),
            "loss": metrics(tmp_path / name, "predictor", "validation")[-1]["loss"],
            "crps": crps[name].mean() / crps["none"].mean(),
            "margin": 1.96 * (crps[name] - crps["none"]).mean(1).std() / series**0.5 / crps["none"].mean(),
        }
    print(pd.DataFrame(table).T.round(4))

    none, event, noise = table.values()
    assert none["width on events"] < 1.1 * none["width elsewhere"]
    assert event["width on events"] > 1.4 * event["width elsewhere"]
    assert event["loss"] < none["loss"] - 0.03
    assert event["crps"] + event["margin"] < 0.99
    assert noise["loss"] < none["loss"] + 0.01
    assert noise["crps"] < 1.01


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([*BOTH, "mirror=0.5"], "Set mirror=0"),
        (["covariates.past=[noise]", "covariates.known=[Noise]"], "both"),
    ],
)
def test_settings_that_would_mislead_the_model_are_refused(eventful, overrides, message):
    with pytest.raises(CandlewickError, match=message):
        planned(eventful, *SMALL, *overrides)


def test_a_covariate_that_starts_after_the_training_split_is_refused(tmp_path):
    candles = eventful_walk(1500)
    candles.loc[:1400, "noise"] = np.nan
    with pytest.raises(CandlewickError, match="'noise' has no value before"):
        planned(make_shards(tmp_path, {"A": candles}, *READ), *SMALL, *BOTH)
