"""Every command and public call that runs a model, in float32 and in bfloat16, whatever the processor."""

import json
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
import typer.main
from typer.testing import CliRunner

import candlewick
from candlewick import Forecaster
from candlewick.cli import app
from candlewick.model.layers import Attention
from candlewick_data.settings import read_settings
from tests.forecast.support import assert_valid, long_table
from tests.support import eventful_walk, random_walk

TRAINING = "window=32 batch_size=4 predictor.steps=2 validation.windows=4 calibration.effort=0.02"
COMMANDS = {
    "pretrain": f"--data shards --out again tokenizer.steps=2 {TRAINING}",
    "finetune": f"--model run --data events.csv --out tuned tokenizer.steps=1 covariates.known=[event] "
    f"read.categorical=[event] lora.rank=2 {TRAINING}",
    "update": f"--model run --data candles.csv --out updated {TRAINING}",
    "export": "run --out first --checkpoint 1",
    "forecast": "candles.csv --model run --horizon 40 --paths 4 --out q.csv --plot fan.png --log log",
    "generate": "candles.csv --model run --bars 5 --out synthetic.csv",
    "embed": "candles.csv --model run --out states.parquet --since 2021-08-01",
    "calibrate": "candles.csv --model run --out calibrated --horizon 3 --effort 0.02",
    "evaluate": "--data shards --model run --out scores windows=8 paths=8 horizon=3 baselines=[random-walk]",
    "backtest": "--data candles.csv --model run --out trades since=2021-08-15 strategy.top=1 strategy.drop=1",
    "audit": "--model run --walks 16 --out audit.json",
}
WITHOUT_A_MODEL = {
    "inspect",
    "prepare",
    "prepare-stage",
    "read_candles",
    "write_report",
    "compare",
    "score",
    "CandlewickError",
}
# These take longer. tests/train/test_doctor.py and the slow tests below run them in bfloat16 too.
ELSEWHERE = {"doctor", "demo", "walk-forward"}
FORECASTER_CALLS = {
    "load",
    "forecast",
    "generate",
    "embed",
    "embeddings",
    "save_embeddings",
    "encode",
    "decode",
    "sample",
    "sampler",
    "bars_read",
}


@pytest.fixture(scope="module", params=["float32 levels", "bfloat16 levels", "bfloat16 moves"])
def precision(request, tmp_path_factory):
    """Forces the precision, in a folder with candles, shards and a run that was trained in it."""
    name, inputs = request.param.split()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CANDLEWICK_PRECISION", name)
        patch.chdir(tmp_path_factory.mktemp(name))
        series = {symbol: random_walk(600, seed, frequency="1D") for seed, symbol in enumerate("ABC")}
        long_table(**series).to_csv("candles.csv", index=False)
        eventful_walk(900).to_csv("events.csv", index=False)
        candlewick.prepare("candles.csv", "shards")
        run(
            f"pretrain --data shards --out run inputs={inputs} tokenizer.steps=2 "
            f"checkpoint.every_steps=1 {TRAINING}"
        )
        yield getattr(torch, name)


@pytest.fixture
def in_that_precision(precision):
    """Fails the test unless attention ran, and ran in bfloat16 exactly if that was forced."""
    seen, forward = set(), Attention.forward

    def noted(self, *arguments):
        output = forward(self, *arguments)
        seen.add(output.dtype)
        return output

    with mock.patch.object(Attention, "forward", noted):
        yield
    assert seen
    assert (torch.bfloat16 in seen) == (precision == torch.bfloat16)


def run(command):
    return CliRunner().invoke(app, command.split(), catch_exceptions=False)


def test_nothing_public_is_left_out():
    commands = set(typer.main.get_command(app).commands)
    assert commands - WITHOUT_A_MODEL - ELSEWHERE == COMMANDS.keys()
    # Each command is a thin wrapper of the call of its name.
    assert set(candlewick.__all__) - WITHOUT_A_MODEL - {name.replace("-", "_") for name in commands} == {
        "Forecaster",
        "Forecast",
        "Portfolio",
        "evaluate_models",
    }
    assert {name for name in vars(Forecaster) if not name.startswith("_")} == FORECASTER_CALLS


@pytest.mark.usefixtures("in_that_precision")
@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_runs(command):
    result = run(f"{command} {COMMANDS[command]}")
    if command == "audit":  # an untrained model may well fail it
        assert json.loads(Path("audit.json").read_text())["findings"]
    else:
        assert result.exit_code == 0, result.output


@pytest.mark.usefixtures("in_that_precision")
def test_the_forecasters_calls_agree_with_float32():
    forced, exact = Forecaster.load("run"), Forecaster.load("run", precision="float32")
    candles = random_walk(60)

    forecast = forced.forecast(candles, 4, 50, seed=0)
    assert forecast.calibrated
    assert_valid(forecast.paths)
    assert np.isfinite(forecast.quantiles().to_numpy()).all()
    assert_valid(forced.generate(candles, 4, seed=0).iloc[:, 2:].to_numpy())

    for series in (candles, {"A": candles, "B": random_walk(20)}):
        states = forced.embed(series)
        assert states.dtype == np.float32
        assert np.linalg.norm(states - exact.embed(series)) < 0.02 * np.linalg.norm(states)

    states, exact_states = (each.embeddings(candles).iloc[:, 2:].to_numpy() for each in (forced, exact))
    assert np.linalg.norm(states - exact_states) < 0.02 * np.linalg.norm(states)

    tokens = forced.encode(candles)
    np.testing.assert_array_equal(tokens[:2], exact.encode(candles)[:2])
    pd.testing.assert_frame_equal(forced.decode(tokens), exact.decode(tokens))


@pytest.mark.slow
@pytest.mark.usefixtures("in_that_precision")
def test_the_demo_runs():
    def shortened(name):
        steps = {"steps": 4}
        return read_settings(name) | {"tokenizer": steps, "predictor": steps, "calibration": {"effort": 0.02}}

    with mock.patch.multiple(
        "candlewick.demo",
        read_settings=shortened,
        EVALUATION={"windows": 8, "paths": 8},
        BACKTEST={"strategy": {"top": 1, "drop": 1}, "paths": 1},
    ):
        assert "report.html" in run("demo --out demo").stdout


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["bfloat16 moves"], indirect=True)
@pytest.mark.usefixtures("in_that_precision")
def test_a_walk_runs():
    random_walk(900, frequency="1D").to_csv("longer.csv", index=False)
    training = " ".join(f"update.{each}" for each in TRAINING.split())
    scoring = "since=2022-01-01 windows=8 paths=8 horizon=3 baselines=[last-price]"
    printed = run(f"walk-forward --model run --data longer.csv --every 1y --out walk {scoring} {training}")
    assert "retrained" in printed.stdout
    assert Path("walk/periods/2022-01-01/trial/run.json").exists()
