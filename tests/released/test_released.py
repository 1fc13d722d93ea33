"""Each folder here was written by that release. Every later one must open it whole, so never edit them."""

import shutil
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

from candlewick import Forecaster
from candlewick_data.bars import COLUMNS
from candlewick_data.covariates import codes_of
from candlewick_data.errors import Interrupted
from candlewick_data.shards import Shards
from tests.support import eventful_walk, random_walk
from tests.train.support import metrics, train


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*.*.*/")), ids=lambda folder: folder.name)
def release(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "release")


def test_its_shards_read(release):
    shards, candles = Shards(release / "shards"), random_walk(300, frequency="1D")
    shards.verify()
    timestamps, bars = shards.read(0, 0, 300)
    np.testing.assert_array_equal(timestamps.view("datetime64[ns]"), candles.timestamp)
    np.testing.assert_allclose(bars, candles[list(COLUMNS)], rtol=1e-12)


def test_shards_of_version_1_have_no_zones(tmp_path):
    shards = Shards(shutil.copytree(Path(__file__).parent / "0.1.0" / "shards", tmp_path / "shards"))
    assert (shards.version, shards.zones, shards.read_instants(0, 0, 300)) == (1, [None], None)


def test_a_stopped_tuning_of_candle_files_resumes_on_its_shards(release):
    tuning = ["accelerator=cpu", "predictor.steps=4", "validation.every_steps=2", "calibration.effort=0"]
    stop = ("signal", "predictor", [1], signal.SIGTERM)
    with pytest.raises(Interrupted):
        train(release / "shards", release / "tuned", tuning, stop, release / "bundle")
    random_walk(300, frequency="1D").to_csv(release / "candles.csv")
    messages = train(release / "candles.csv", release / "tuned", tuning, model=release / "bundle")
    assert "no record of its candles" in messages
    assert "Resuming the predictor" in messages


def test_its_stopped_run_resumes(release):
    messages = train(release / "shards", release / "run", ["accelerator=cpu"])
    assert "Resuming the predictor from step 4" in messages
    assert [row["step"] for row in metrics(release / "run", "predictor", "validation")] == [0, 4, 8]


def test_its_shards_with_covariates_read(release):
    shards, candles = Shards(release / "covariates" / "shards"), eventful_walk(400)
    shards.verify()
    values = shards.read_covariates(0, 0, 400)
    assert shards.covariates == {"event": ["earnings", "none"], "noise": None}
    np.testing.assert_allclose(values["noise"], candles.noise, rtol=1e-12)
    np.testing.assert_array_equal(values["event"] == codes_of(["earnings"]), candles.event == "earnings")


def test_its_stopped_run_with_muon_and_covariates_ends_as_it_did(release):
    folder = release / "covariates"
    assert "Resuming the predictor from step 4" in train(
        folder / "shards", folder / "run", ["accelerator=cpu"]
    )
    finished = load_file(folder / "run" / "checkpoints" / "predictor-00000008" / "weights.safetensors")
    expected = load_file(folder / "finished.safetensors")
    ours, theirs = (torch.cat([each[name].flatten() for name in expected]) for each in (finished, expected))
    assert (ours - theirs).norm() < 2e-3 * theirs.norm()


def test_its_bundle_with_covariates_forecasts_as_it_did(release):
    folder, candles = release / "covariates", eventful_walk(24)
    forecaster, future = Forecaster.load(folder / "bundle"), candles[20:][["timestamp", "event"]]
    greedy = forecaster.forecast(candles[:20], horizon=4, paths=1, temperature=0, raw=True, future=future)
    np.testing.assert_allclose(greedy.paths[0], pd.read_csv(folder / "greedy.csv")[list(COLUMNS)], rtol=1e-4)
    assert forecaster.forecast(candles[:20], horizon=4, future=future).calibrated


def test_its_bundle_forecasts_as_it_did(release):
    forecaster, history = Forecaster.load(release / "bundle"), random_walk(20)
    greedy = forecaster.forecast(history, horizon=4, paths=1, temperature=0, raw=True)
    np.testing.assert_allclose(greedy.paths[0], pd.read_csv(release / "greedy.csv")[list(COLUMNS)], rtol=1e-4)
    assert forecaster.forecast(history, horizon=4).calibrated
