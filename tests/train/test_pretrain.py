import shutil
import signal

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from candlewick import CandlewickError, Forecaster, export, pretrain
from candlewick.model.bundle import Bundle
from candlewick.train.data.windows import Windows
from candlewick.train.metrics.validation import validate
from candlewick.train.step.objectives import PredictorObjective
from candlewick_data.errors import Interrupted
from candlewick_data.settings import read_settings
from candlewick_data.shards import Shards
from tests.support import candlewick, random_walk
from tests.train.support import (
    ONE_CPU,
    QUICK,
    SMALL,
    assert_identical,
    checkpoints,
    metrics,
    planned,
    train,
)


def test_both_validation_losses_fall(finished_run):
    first, *_, last = metrics(finished_run, "tokenizer", "validation")
    assert last["mse_full"] < min(first["mse_full"], last["data_variance"]) / 2
    first, *_, last = metrics(finished_run, "predictor", "validation")
    assert last["loss"] < first["loss"] - 1


def test_the_metrics_file_has_every_figure(finished_run):
    shared = {"loss", "lr", "gradient_norm", "bars_per_second", "mfu", "data_wait_share", "coarse_codes_used"}
    parts = {
        "tokenizer": {"mse_coarse", "mse_full", "mae_moves", "commitment", "entropy"},
        "predictor": {"coarse_loss", "fine_loss"},
    }
    for stage, names in parts.items():
        rows = metrics(finished_run, stage, "train")
        assert [row["step"] for row in rows] == list(range(2, 61, 2))
        assert all(row[name] for row in rows for name in shared | names)
    assert 0 < np.mean([row["clipped_share"] for row in rows]) < 0.05
    assert {"loss/stock", "loss/crypto"} < metrics(finished_run, "predictor", "validation")[-1].keys()


def test_the_predictor_was_trained_on_the_tokenizer_in_the_bundle(shards, finished_run):
    bundle = Bundle.load(finished_run / "model")
    best = min(metrics(finished_run, "tokenizer", "validation"), key=lambda row: row["mse_full"])
    trained = load_file(
        finished_run / "checkpoints" / f"tokenizer-{best['step']:08d}" / "weights.safetensors"
    )
    torch.testing.assert_close(bundle.tokenizer.state_dict(), trained, rtol=0, atol=0)
    windows = Windows(Shards(shards), planned(shards, *SMALL), "predictor", "validation")
    loss = validate(PredictorObjective(bundle.predictor, bundle.tokenizer), windows, ONE_CPU)["loss"]
    assert loss == pytest.approx(min(row["loss"] for row in metrics(finished_run, "predictor", "validation")))


def test_plain_python_trains_calibrates_exports_and_forecasts(shards, tmp_path):
    run, bundle = tmp_path / "run", tmp_path / "bundle"
    odd = [f"{stage}.architecture.s2_bits=4" for stage in ("tokenizer", "predictor")]
    command = ["pretrain", "--data", shards, "--out", run, *SMALL, *odd, "calibration.effort=0.1"]
    assert "The bundle is in" in candlewick(*command).stderr
    candlewick("export", run, "--out", bundle)
    assert Bundle.load(bundle).calibration
    assert Bundle.load(bundle).last_training_date == Shards(shards).last_training_bar
    assert np.isfinite(Forecaster.load(bundle).forecast(random_walk(50), horizon=4).paths).all()


def test_a_finished_run_does_no_more_work(shards, finished_run, tmp_path):
    run = shutil.copytree(finished_run, tmp_path / "run")
    assert "finished training already" in train(shards, run, [])
    with pytest.raises(CandlewickError, match=r"predictor\.lr=0\.016, not 0\.1"):
        train(shards, run, ["predictor.lr=0.1"])
    for name in ("metrics.jsonl", "model/predictor/model.safetensors"):
        assert (run / name).read_bytes() == (finished_run / name).read_bytes()


def test_the_tokenizer_may_get_more_steps_until_the_predictor_starts(shards, tmp_path):
    train(shards, tmp_path, SMALL)
    for folder in [tmp_path / "model", *checkpoints(tmp_path, "predictor")]:
        shutil.rmtree(folder)
    assert "Resuming the tokenizer from step 6" in train(shards, tmp_path, [*SMALL, "tokenizer.steps=20"])
    assert metrics(tmp_path, "tokenizer", "validation")[-1]["step"] == 20
    assert [row["step"] for row in metrics(tmp_path, "predictor", "validation")] == [0, 4, 8]


def test_a_model_that_blows_up_is_not_exported(shards, tmp_path):
    with pytest.raises(CandlewickError, match="diverged"):
        train(shards, tmp_path, [*SMALL, "tokenizer.lr=1e30"])
    with pytest.raises(CandlewickError, match="no predictor checkpoint"):
        export(tmp_path, tmp_path / "bundle")


def test_a_lower_rate_resumes_a_diverged_run_from_a_sound_checkpoint(shards, tmp_path):
    overrides = [*SMALL, "predictor.steps=40", "validation.every_steps=40", "checkpoint.every_steps=1"]
    with pytest.raises(Interrupted):
        train(shards, tmp_path, overrides, ("signal", "predictor", [4], signal.SIGTERM))
    with pytest.raises(CandlewickError, match="20 steps in a row"):
        train(shards, tmp_path, [*overrides, "predictor.lr=1e30"])
    assert "Resuming the predictor from step 5" in train(shards, tmp_path, [*overrides, "predictor.lr=1e-3"])
    assert metrics(tmp_path, "predictor", "train")[-1]["skipped_steps"] == 0


def test_a_short_stage_that_skips_every_step_stops_the_job(shards, tmp_path):
    with pytest.raises(CandlewickError, match="3 steps in a row"):
        train(shards, tmp_path, [*SMALL, "tokenizer.steps=3"], ("nan gradient", "tokenizer", range(4)))


@pytest.mark.parametrize("tidied", ["checkpoints/*/*", "checkpoints/*/optimizer.safetensors"])
def test_a_finished_model_is_not_replaced_once_its_checkpoints_are_gone(
    shards, finished_run, tmp_path, tidied
):
    run = shutil.copytree(finished_run, tmp_path / "run")
    for file in run.glob(tidied):
        file.unlink()
    with pytest.raises(CandlewickError, match="finished model but no whole checkpoint"):
        train(shards, run, [])
    shutil.rmtree(run / "checkpoints")
    with pytest.raises(CandlewickError, match="finished model but no whole checkpoint"):
        train(shards, run, SMALL)


BRIEFLY = [*QUICK, "precision=fp32", "compile=false", "tokenizer.steps=2", "predictor.steps=2"]


@pytest.mark.parametrize("recipe", ["forecaster-tiny", "forecaster-mini", "demo"])
def test_the_forecaster_recipes_read_moves(shards, tmp_path, recipe):
    assert Bundle.load(pretrain(shards, tmp_path, read_settings(recipe, BRIEFLY))).inputs == "moves"


def test_the_recipe_for_levels_gives_a_model_that_cannot_tell_dates(shards, tmp_path):
    calendar = Bundle.load(
        pretrain(shards, tmp_path, read_settings("levels-tiny", BRIEFLY))
    ).predictor.calendar
    constant = [field for field, table in calendar.items() if (table.weight == table.weight[0]).all()]
    assert constant == ["day", "month"]


def test_a_weight_on_moves_gives_a_tokenizer_that_keeps_them_better(shards, finished_run, tmp_path):
    train(shards, tmp_path, [*SMALL, "tokenizer.steps=60", "predictor.steps=1", "tokenizer.move_weight=5"])
    plain, weighted = (metrics(run, "tokenizer", "validation")[-1] for run in (finished_run, tmp_path))
    assert plain["step"] == weighted["step"]
    assert weighted["mae_moves"] < 0.9 * plain["mae_moves"]
    assert "mae_moves/stock" in weighted


def test_altered_shards_are_refused(shards, tmp_path):
    copy = shutil.copytree(shards, tmp_path / "shards")
    tar = min(copy.rglob("*.tar"))
    with tar.open("r+b") as file:
        file.seek(5000)
        file.write(b"altered")
    with pytest.raises(CandlewickError, match=tar.name):
        train(copy, tmp_path / "run", SMALL)


def test_training_copies_its_shards_from_a_url_to_a_local_disk(shards, tmp_path):
    for name, data in (("direct", shards), ("copied", f"file://{shards}")):
        train(
            data,
            tmp_path / name,
            [*SMALL, f"loader.local_copy={tmp_path / 'disk'}"] if name == "copied" else SMALL,
        )
    assert {tar.name for tar in (tmp_path / "disk").rglob("*.tar")} == {
        tar.name for tar in shards.glob("*.tar")
    }
    assert_identical(tmp_path / "copied", tmp_path / "direct")
