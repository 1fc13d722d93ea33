"""The doctor passes a sound machine, and finds each kind of fault with its remedy."""

import os
import socket
import subprocess
import sys
from unittest import mock

import pytest
import torch

from candlewick import CandlewickError
from candlewick.forecast.decoding.cache import KVCache
from candlewick.forecast.decoding.rollout import Rollout
from candlewick.train.doctor.checks import doctor
from candlewick.train.optimizer import Optimizer, orthogonalise
from tests.support import candlewick
from tests.train.support import settings

QUICK = ["accelerator=cpu", "compile=false", "window=32"]


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_sound_machine_passes_and_nothing_is_left_behind(tmp_path, capsys, monkeypatch, precision):
    monkeypatch.setenv("CANDLEWICK_PRECISION", precision)
    doctor(tmp_path, settings(*QUICK))
    printed = capsys.readouterr().out
    assert printed.count("bars/s") == 2
    assert f"paths in {precision}" in printed
    assert printed.endswith("All checks passed.\n")
    assert not list(tmp_path.iterdir())


def test_a_fast_path_that_trains_wrongly_fails(tmp_path, capsys):
    def lost_in_bfloat16(matrices):
        return orthogonalise(matrices) * (matrices.dtype == torch.float32)

    with (
        mock.patch("candlewick.train.optimizer.orthogonalise", lost_in_bfloat16),
        pytest.raises(CandlewickError, match="failed: tokenizer, predictor"),
    ):
        doctor(tmp_path, settings(*QUICK, "precision=bf16"))
    assert "precision=fp32" in capsys.readouterr().out


@pytest.mark.parametrize("fault", ["attention is lost", "the graph replays nothing"])
def test_a_fast_path_that_forecasts_wrongly_fails(tmp_path, capsys, monkeypatch, fault):
    extend, step = KVCache.extend, Rollout.step

    def extend_to_zeros(self, query, key, value):
        is_the_predictors = query.dtype == torch.bfloat16 and query.size(2) == 1
        return extend(self, query, key, value) * (not is_the_predictors)

    def repeat_the_first_bar(self, span):
        step(self, span)
        if self.fine_cache.value.dtype == torch.bfloat16:
            self.tokens[:] = self.tokens[..., :1].clone()

    monkeypatch.setenv("CANDLEWICK_PRECISION", "bfloat16")
    if fault == "attention is lost":
        monkeypatch.setattr(KVCache, "extend", extend_to_zeros)
    else:
        monkeypatch.setattr(Rollout, "step", repeat_the_first_bar)
    with pytest.raises(CandlewickError, match=r"failed: forecast\."):
        doctor(tmp_path, settings(*QUICK))
    assert "CANDLEWICK_PRECISION=float32" in capsys.readouterr().out


def test_a_driver_whose_gpus_torch_cannot_see_fails(tmp_path, capsys):
    with (
        mock.patch("candlewick.train.doctor.checks.DRIVER", tmp_path),
        mock.patch("torch.cuda.device_count", return_value=0),
        mock.patch("torch.backends.cuda.is_built", return_value=True),
        pytest.raises(CandlewickError, match=r"failed: device\."),
    ):
        doctor(tmp_path, settings(*QUICK, "accelerator=auto"))
    assert "nvidia-smi" in capsys.readouterr().out


def test_a_crash_is_explained(tmp_path):
    with (
        mock.patch.object(
            Optimizer, "step", side_effect=RuntimeError("CUDA error: misaligned address\nMore")
        ),
        pytest.raises(CandlewickError, match=r"crashed on .*misaligned address\). Run the doctor again"),
    ):
        doctor(tmp_path, settings(*QUICK))
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_missing_compiler_fails_and_the_other_checks_go_on(tmp_path):
    env = os.environ | {"CXX": "absent-compiler", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}
    result = candlewick("doctor", "accelerator=cpu", "window=32", cwd=tmp_path, env=env, check=False)
    assert result.returncode == 1
    assert "Install g++" in result.stdout
    assert "ok    Forecast" in result.stdout
    assert "failed: compiler." in result.stderr


def examine_with_a_folder_that_rank_1_lacks(folder):
    exists = type(folder).exists
    with mock.patch.object(type(folder), "exists", lambda path: os.environ["RANK"] == "0" and exists(path)):
        doctor(folder, settings(*QUICK))


def test_a_folder_that_is_not_shared_fails(two_ranks, tmp_path):
    with pytest.raises(CandlewickError, match="is not shared with"):
        two_ranks.call(examine_with_a_folder_that_rank_1_lacks, tmp_path)


@pytest.mark.parametrize(
    ("variables", "cause"),
    [({}, "no answer in 2 s"), ({"WORLD_SIZE": "1", "GLOO_SOCKET_IFNAME": "absent0"}, "absent0")],
)
def test_ranks_that_cannot_meet_fail_soon(tmp_path, variables, cause):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    env = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "1"}
    env |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "CUDA_VISIBLE_DEVICES": "", **variables}
    code = "from candlewick.train.doctor import checks as d; d.SECONDS_TO_MEET = 2; d.doctor()"
    result = subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | env,
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == 1
    assert cause in result.stderr
    assert "Set GLOO_SOCKET_IFNAME" in result.stderr


@pytest.mark.parametrize(
    ("setting", "message"), [("predictor.steps=1", "but not 'predictor'"), ("batch_size=1", "too noisy")]
)
def test_settings_that_would_spoil_the_comparison_are_refused(tmp_path, setting, message):
    with pytest.raises(CandlewickError, match=message):
        doctor(tmp_path, settings(*QUICK, setting))


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["torchrun", "srun"])
def test_ranks_pass_together_and_report_once(request, tmp_path, launcher):
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    start = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    start += ["--nproc-per-node=2"]
    if launcher == "srun":
        env, start = request.getfixturevalue("slurm"), ["srun", "--nodes=2", sys.executable]
    command = [*start, "-m", "candlewick", "doctor", *QUICK, "strategy=zero1", "precision=bf16"]
    result = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("2 reach each other") == result.stdout.count("All checks passed") == 1
