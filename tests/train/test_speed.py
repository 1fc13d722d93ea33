"""What makes training fast must be in effect, and must not change results."""

import json
import os
import signal
import threading
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch._dynamo.utils import counters
from torch._inductor.utils import fresh_cache

from candlewick.train.checkpoints import Checkpoint, Checkpoints
from candlewick.train.config import STAGES
from candlewick.train.data.windows import Windows
from candlewick.train.models import build_predictor, build_tokenizer
from candlewick.train.step.compilation import pays_to_compile
from candlewick.train.step.module import TrainingModule
from candlewick.train.step.objectives import PredictorObjective, TokenizerObjective
from candlewick.train.world import World
from candlewick_data.errors import Interrupted
from candlewick_data.shards import Shards
from tests.support import candlewick
from tests.train.support import (
    DROPOUT,
    ONE_CPU,
    SMALL,
    STRATEGIES,
    assert_identical,
    metrics,
    planned,
    train,
)

# If the arithmetic changes on purpose, store the curves that the failing test prints.
CURVES = json.loads((Path(__file__).parent / "loss_curves.json").read_text())
SCHEDULE = ("lr=3e-3", "beta1=0.9", "weight_decay=0.01")
EVERY_BAR = mock.patch("candlewick.train.step.objectives._worth_scoring", return_value=...)  # as on a GPU


def curves(run, split="train"):
    return {stage: [round(row["loss"], 5) for row in metrics(run, stage, split)] for stage in STAGES}


def assert_tracks(ours, theirs, tolerance):
    for stage in STAGES:
        assert ours[stage] == pytest.approx(theirs[stage], abs=tolerance), json.dumps(ours)


@pytest.mark.parametrize("optimizer", ["muon", "adamw"])
def test_the_loss_follows_the_stored_curve(shards, tmp_path, optimizer):
    settings = [f"{stage}.{each}" for stage in STAGES for each in (f"optimizer={optimizer}", *SCHEDULE)]
    train(
        shards, tmp_path, [*SMALL, *settings, "mirror=0", "predictor.hide_dates=false", "predictor.steps=12"]
    )
    # Another processor rounds otherwise, which may flip a token.
    assert_tracks(curves(tmp_path), CURVES[optimizer], tolerance=0.01)


def objective_and_windows(shards, stage):
    config = planned(shards, *SMALL, *DROPOUT)
    tokenizer, windows = build_tokenizer(config, None, None), Windows(Shards(shards), config, stage, "train")
    if stage == "tokenizer":
        return TokenizerObjective(tokenizer).train(), windows
    return PredictorObjective(build_predictor(config, None, None), tokenizer, 0.5).train(), windows


def test_skipping_the_heads_on_unscored_bars_changes_no_loss_or_gradient(shards):
    objective, windows = objective_and_windows(shards, "predictor")
    batch = windows.batch(0, 0, 8)

    def losses_and_gradients():
        torch.manual_seed(0)
        parts = objective(batch).parts
        return parts, torch.autograd.grad(parts["loss"].mean(), list(objective.parameters()))

    with EVERY_BAR:
        expected = losses_and_gradients()
    assert 0 < batch.scored.float().mean() < 0.5
    torch.testing.assert_close(losses_and_gradients(), expected)


def test_training_goes_on_while_a_checkpoint_is_written(shards, tmp_path):
    save, training_step, stepped, waits = (
        Checkpoints.save,
        TrainingModule.training_step,
        threading.Event(),
        [],
    )

    def noted_step(self, batch, batch_idx):
        if (self.stage, self.state.step) == ("predictor", 6):
            stepped.set()
        return training_step(self, batch, batch_idx)

    def slow_save(self, state, *tensors):
        if (self.stage, state.step) == ("predictor", 4):
            waits.append(stepped.wait(60))
        save(self, state, *tensors)

    with (
        mock.patch.object(TrainingModule, "training_step", noted_step),
        mock.patch.object(Checkpoints, "save", slow_save),
    ):
        train(shards, tmp_path / "slow", SMALL)
    assert waits == [True]
    train(shards, tmp_path / "quick", SMALL)
    slow, quick = (
        Checkpoint.open(tmp_path / name / "checkpoints/predictor-00000004") for name in ("slow", "quick")
    )
    assert slow.hashes == quick.hashes  # of the tensors
    assert replace(slow.state, seconds=0) == replace(quick.state, seconds=0)
    assert_identical(tmp_path / "slow", tmp_path / "quick")
    assert 0 < metrics(tmp_path / "quick", "predictor", "summary")[0]["paused_share"] < 1


@pytest.mark.parametrize(
    ("size", "steps", "pays"),
    [("mini", 3000, False), ("small", 500, False), ("small", 20_000, True), ("large", 500, True)],
)
def test_only_a_long_stage_is_compiled_on_a_gpu(shards, size, steps, pays):
    config = planned(shards, f"model={size}", "window=512", "batch_size=64", f"predictor.steps={steps}")
    config.micro_batch_size = 64
    with mock.patch("candlewick.train.step.compilation.peak_flops", return_value=989e12):
        assert pays_to_compile(config, "predictor", World(torch.device("cuda"))) == pays


@pytest.mark.parametrize(
    ("size", "steps", "threads", "pays"),
    [
        ("tiny", 2500, 2, False),
        ("tiny", 20_000, 2, True),
        ("tiny", 20_000, 16, False),
        ("mini", 2500, 2, True),
    ],
)
def test_only_a_long_stage_is_compiled_on_a_cpu(shards, size, steps, threads, pays):
    config = planned(shards, f"model={size}", "window=256", "batch_size=16", f"predictor.steps={steps}")
    with mock.patch("torch.get_num_threads", return_value=threads):
        assert pays_to_compile(config, "predictor", ONE_CPU) == pays


@pytest.mark.parametrize(
    ("instructions", "variable", "precision"),
    [(True, "", "bf16"), (False, "", "fp32"), (True, "float32", "fp32"), (False, "bfloat16", "bf16")],
)
def test_a_cpu_uses_bf16_where_it_has_the_instructions(
    shards, monkeypatch, instructions, variable, precision
):
    monkeypatch.setenv("CANDLEWICK_PRECISION", variable)
    with mock.patch("torch.cpu.get_capabilities", return_value={"avx512_bf16": instructions}):
        assert planned(shards).precision == precision
        assert planned(shards, "precision=fp32").precision == "fp32"


@pytest.mark.slow
def test_without_a_compiler_a_stage_goes_on_uncompiled(shards, tmp_path):
    env = os.environ | {"CXX": "absent-compiler", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}
    result = candlewick(
        "pretrain", "--data", shards, "--out", tmp_path / "run", *SMALL, "compile=true", env=env
    )
    assert result.stderr.count("Install g++") == 2
    assert "Traceback" not in result.stderr
    train(shards, tmp_path / "plain", SMALL)
    assert_tracks(curves(tmp_path / "run"), curves(tmp_path / "plain"), tolerance=1e-3)


def train_with_a_broken_compiler_on_rank_1(shards, run):
    fault = "No gcc here." if os.environ["RANK"] == "1" else None
    with (
        mock.patch("candlewick.train.step.compilation.compiler_fault", return_value=fault),
        mock.patch("torch.compile", side_effect=AssertionError("compiled")),
    ):
        return train(shards, run, [*SMALL, "compile=true"])


@pytest.mark.slow
def test_no_rank_compiles_if_one_cannot(two_ranks, shards, tmp_path):
    assert "No gcc here." in two_ranks.call(train_with_a_broken_compiler_on_rank_1, shards, tmp_path)[0]


def test_bf16_tracks_float32(shards, tmp_path):
    for precision in ("fp32", "bf16"):
        train(shards, tmp_path / precision, [*SMALL, f"precision={precision}"])
    exact, fast = curves(tmp_path / "fp32"), curves(tmp_path / "bf16")
    assert fast != exact
    assert_tracks(fast, exact, tolerance=0.15)


@pytest.mark.slow
def test_each_stage_compiles_once_and_a_job_on_another_node_reuses_it(shards, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    overrides = [*SMALL, "predictor.sampled_coarse=0"]
    monkeypatch.setattr(
        "candlewick.train.step.compilation.compiler_fault", lambda _: None
    )  # a graph of its own
    train(shards, tmp_path / "plain", overrides)
    for node, hits in (("first", 0), ("second", 2)):
        torch.compiler.reset()
        counters.clear()
        with fresh_cache():
            train(shards, tmp_path / node, [*overrides, "compile=true"])
        assert counters["stats"]["unique_graphs"] == 2
        assert counters["aot_autograd"]["autograd_cache_hit"] == hits, counters
        assert_tracks(curves(tmp_path / node), curves(tmp_path / "plain"), tolerance=0.01)


@pytest.mark.slow
def test_a_compiled_run_on_several_threads_resumes_bit_identically(shards, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    overrides = [*SMALL, *DROPOUT, "compile=true", "precision=bf16", "window=128", "batch_size=16"]
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        train(shards, tmp_path / "unbroken", overrides)
        with pytest.raises(Interrupted):
            train(shards, tmp_path / "run", overrides, ("signal", "predictor", [3], signal.SIGTERM))
        assert "Compiling the predictor" in train(shards, tmp_path / "run", overrides)
    finally:
        torch.set_num_threads(threads)
    assert_identical(tmp_path / "run", tmp_path / "unbroken")


@pytest.mark.gpu
@pytest.mark.parametrize("machine", [*(f"strategy={each}" for each in ("auto", *STRATEGIES)), "offload=true"])
@pytest.mark.parametrize("micro_batch_size", [64, 32])
def test_the_fast_gpu_path_tracks_float32(shards, tmp_path, monkeypatch, machine, micro_batch_size):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    overrides = [*SMALL, "tokenizer.steps=60", "predictor.steps=60", "log_every_steps=10", "devices=1"]
    overrides += ["accelerator=cuda", "model=mini", "batch_size=64", f"micro_batch_size={micro_batch_size}"]
    train(shards, tmp_path / "exact", [*overrides, "precision=fp32", "compile=false"])
    train(
        shards,
        tmp_path / "fast",
        [*overrides, machine, "precision=bf16", f"compile={'zero3' not in machine}"],
    )
    assert_tracks(curves(tmp_path / "fast"), curves(tmp_path / "exact"), tolerance=0.2)
