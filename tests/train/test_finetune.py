import os
import re
import shutil
import signal
import subprocess
import sys
from unittest import mock

import pytest
import torch

from candlewick import CandlewickError, Forecaster, export, finetune
from candlewick.model.bundle import Bundle
from candlewick.model.official import weights_hash
from candlewick_data.errors import Interrupted
from candlewick_data.settings import read_settings
from tests.support import PARITY, random_walk
from tests.train.support import QUICK, SMALL, metrics, settings, train

TUNING = [
    *QUICK,
    "predictor.steps=20",
    "validation.every_steps=5",
    "predictor.lr=1e-3",
    "calibration.effort=0.03",
]


@pytest.fixture(scope="module")
def model(shards, tmp_path_factory):
    """Trained gently, so that tuning on the same shards has something to gain."""
    run = tmp_path_factory.mktemp("start")
    gently = [f"{stage}.{each}" for stage in ("tokenizer", "predictor") for each in ("steps=40", "lr=2e-3")]
    train(shards, run, [*SMALL, *gently, "validation.every_steps=40"])
    return run / "model"


def hashes(folder):
    bundle = Bundle.load(folder)
    return weights_hash(bundle.tokenizer), weights_hash(bundle.predictor)


def test_one_csv_of_2500_bars_in_and_one_bundle_out_under_torchrun(tmp_path):
    random_walk(2500).to_csv(tmp_path / "prices.csv", index=False)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    command = [*torchrun, "--nproc-per-node", "2", "-m", "candlewick", "finetune", "--data", "prices.csv"]
    command += ["--model", PARITY / "predictor", "--tokenizer", PARITY / "tokenizer", "--out", "run"]
    command += ["predictor.steps=10", "batch_size=4", "calibration.effort=0.1"]
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("Predictor loss") == 1
    (tokenizer, predictor), start = hashes(tmp_path / "run" / "model"), hashes(PARITY)
    assert (tokenizer == start[0], predictor == start[1]) == (True, False)
    assert Forecaster.load(tmp_path / "run" / "model").forecast(tmp_path / "prices.csv", 3).calibrated


def test_a_file_that_is_too_short_is_refused_with_the_bars_needed(model, tmp_path):
    random_walk(60).to_csv(tmp_path / "prices.csv", index=False)
    with pytest.raises(CandlewickError, match="256"):
        finetune(model, tmp_path / "prices.csv", tmp_path / "run")


def test_the_table_starts_from_the_score_at_step_zero_and_ends_with_the_best(shards, model, tmp_path):
    messages = train(shards, tmp_path, TUNING, model=model)
    losses = [row["loss"] for row in metrics(tmp_path, "predictor", "validation")]
    row = next(line for line in messages.splitlines() if line.startswith("Predictor loss"))
    assert list(map(float, row.split()[2:4])) == pytest.approx([losses[0], min(losses)], abs=1e-4)
    assert min(losses) < losses[0]


@pytest.mark.parametrize("extra", [[], ["tokenizer.steps=5", "tokenizer.lr=1"], ["lora.rank=2"]], ids=str)
def test_harmful_tuning_stops_early_and_leaves_the_starting_weights(shards, model, tmp_path, extra):
    messages = train(
        shards, tmp_path, [*TUNING, "predictor.steps=500", "predictor.lr=1", *extra], model=model
    )
    assert metrics(tmp_path, "predictor", "validation")[-1]["step"] == 15
    assert "the bundle holds the starting weights" in messages
    assert hashes(tmp_path / "model") == hashes(model)
    before, after = re.findall(r"[\d.]+", Bundle.load(tmp_path / "model").facts["Predictor loss"])
    assert float(after) > float(before) + 0.1
    assert "validation loss" not in train(shards, tmp_path, [], model=model)


def test_a_tuned_tokenizer_is_reported_and_the_predictor_follows_it(shards, model, tmp_path):
    messages = train(shards, tmp_path, [*TUNING, "tokenizer.steps=30", "tokenizer.lr=2e-3"], model=model)
    assert "Tuning the tokenizer changed" in messages
    assert "changed 0.0%" not in messages
    assert "not comparable" in messages
    last = Bundle.load(export(tmp_path, tmp_path / "last", "last"))
    assert weights_hash(last.tokenizer) != hashes(model)[0]
    after = float(last.facts["Predictor loss"].split()[-2])
    assert after == pytest.approx(metrics(tmp_path, "predictor", "validation")[-1]["loss"], abs=1e-4)


@pytest.mark.parametrize("strategy", ["ddp", "zero2", "zero3"])
@pytest.mark.slow
def test_lora_resumes_and_is_merged_into_a_plain_bundle(two_ranks, shards, model, tmp_path, strategy):
    overrides = [
        *TUNING,
        "lora.rank=2",
        "predictor.lr=5e-3",
        "activation_checkpointing=true",
        f"strategy={strategy}",
    ]
    with pytest.raises(Interrupted):
        two_ranks.train(shards, tmp_path, overrides, ("signal", "predictor", [6], signal.SIGTERM), model)
    two_ranks.train(shards, tmp_path, overrides, model=model)
    start, tuned = Bundle.load(model).predictor, Bundle.load(tmp_path / "model")
    assert torch.equal(tuned.predictor.fusion.weight, start.fusion.weight)
    change = tuned.predictor.trunk[0].ffn.down.weight - start.trunk[0].ffn.down.weight
    assert torch.linalg.matrix_rank(change, rtol=1e-3) == 2
    best = min(row["loss"] for row in metrics(tmp_path, "predictor", "validation"))
    assert float(tuned.facts["Predictor loss"].split()[-2]) == pytest.approx(best, abs=1e-4)


@pytest.mark.slow
def test_the_long_context_recipe_lengthens_the_context(shards, model, tmp_path):
    short = [
        "tokenizer.steps=1",
        "predictor.steps=2",
        "batch_size=2",
        "validation.windows=2",
        "calibration.effort=0.05",
    ]
    finetune(model, shards, tmp_path, read_settings("long-context", short))
    assert metrics(tmp_path, "predictor", "train")[0]["bars"] == 2 * 2 * 2048
    assert Bundle.load(export(tmp_path, tmp_path / "last", "last")).context == 2048


def test_the_architecture_and_the_starting_model_cannot_change(shards, model, tmp_path):
    for override in ("model=small", "predictor.architecture.n_layers=9"):
        with pytest.raises(CandlewickError, match="comes from the starting model"):
            finetune(model, shards, tmp_path, settings(override))
    train(
        shards,
        tmp_path,
        [*TUNING, "predictor.steps=2", "predictor.architecture.ffn_dropout_p=0.3"],
        model=model,
    )
    with pytest.raises(CandlewickError, match="another starting model"):
        finetune(PARITY, shards, tmp_path)


def test_a_file_that_has_grown_is_refused_and_the_run_keeps_its_shards(model, tmp_path):
    file, run, short = tmp_path / "prices.csv", tmp_path / "run", [*TUNING, "predictor.steps=2"]
    random_walk(2600)[:2500].to_csv(file, index=False)
    train(file, run, short, model=model)
    assert "from step 2" in train(file, run, ["predictor.steps=3"], model=model)
    random_walk(2600).to_csv(file, index=False)
    with pytest.raises(CandlewickError, match=f"Resume it with --data {run / 'shards'}"):
        train(file, run, [], model=model)
    assert "from step 3" in train(run / "shards", run, ["predictor.steps=4"], model=model)


def test_lora_without_peft_is_refused_before_training(shards, model, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "peft", None)
    with pytest.raises(CandlewickError, match="pip install peft"):
        finetune(model, shards, tmp_path, settings("lora.rank=2"), dry_run=True)


def test_a_dry_run_on_raw_files_writes_nothing(model, tmp_path, capsys):
    random_walk(2500).to_csv(tmp_path / "prices.csv", index=False)
    finetune(
        model, tmp_path / "prices.csv", tmp_path / "run", settings("split.test_from=2020-04-10"), dry_run=True
    )
    plan = capsys.readouterr().out
    assert "frozen" in plan
    assert 5 < float(re.search(r"^all .* (\S+)$", plan, re.MULTILINE)[1]) < 30  # passes
    assert [path.name for path in tmp_path.iterdir()] == ["prices.csv"]


def test_under_torchrun_an_error_is_printed_once(tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    command = [*torchrun, "--nproc-per-node", "3", "--monitor-interval", "3", "-m", "candlewick", "finetune"]
    command += ["--model", "absent", "--data", "prices.csv", "--out", "run", "accelerator=cpu"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode
    assert result.stderr.count("Error: No model folder at absent") == 1


def test_a_tuning_of_candle_files_resumes_without_preparing_them_again(model, tmp_path):
    candles, run = tmp_path / "first" / "prices.csv", tmp_path / "run"
    candles.parent.mkdir()
    random_walk(2500).to_csv(candles, index=False)
    with pytest.raises(Interrupted):
        train(candles, run, TUNING, ("signal", "predictor", [1], signal.SIGTERM), model)
    moved = shutil.copytree(candles.parent, tmp_path / "second") / "prices.csv"
    random_walk(2501).to_csv(candles, index=False)

    with mock.patch("candlewick.train.data.sources.prepare", side_effect=AssertionError("prepared again")):
        for data, extra in ((candles, []), (moved, ["split.test_from=2020-04-10"])):
            with pytest.raises(CandlewickError, match=f"have changed.*--data {run / 'shards'}"):
                train(data, run, [*TUNING, *extra], model=model)
        assert "Resuming the predictor" in train(moved, run, [*TUNING, "workers=1"], model=model)
        assert "finished training already" in train(run / "shards", run, TUNING, model=model)
