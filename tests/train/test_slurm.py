"""slurm/pretrain.sh on a real cluster of two nodes."""

import subprocess
from functools import partial

import pytest

from tests.support import ROOT
from tests.train.support import DROPOUT, SMALL, assert_identical, checkpoints, wait_for

pytestmark = pytest.mark.slow

JOB = [
    *SMALL,
    *DROPOUT,
    "strategy=zero2",
    "compile=false",
    "tokenizer.steps=150",
    "predictor.steps=150",
    "validation.every_steps=20",
]


class Job:
    def __init__(self, env, shards, run, *overrides, options=()):
        self.env, self.log = env | {"OMP_NUM_THREADS": "1"}, run.with_suffix(".log")
        script = [ROOT / "slurm" / "pretrain.sh", "--data", shards, "--out", run, *JOB, *overrides]
        self.id = self.ask("sbatch", "--parsable", "--nodes=2", f"--output={self.log}", *options, *script)

    def ask(self, *command):
        return subprocess.check_output(command, env=self.env, text=True).strip()

    def field(self, name):
        return self.ask("squeue", "--noheader", "--states=all", f"--jobs={self.id}", f"--Format={name}")

    def wait_until(self, condition):
        wait_for(lambda: condition() or self.has_ended(), seconds=400, every=0.3)
        assert condition(), f"{self.field('State')}\n{self.log.read_text()}"

    def has_ended(self):
        return self.field("State") in ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT")

    def is_training(self, attempt):
        attempts = self.log.read_text().split("Global batch")[1:] if self.log.exists() else []
        return len(attempts) > attempt and "validation mse_full" in attempts[attempt]

    def outcome(self):
        self.wait_until(self.has_ended)
        return self.field("State"), int(self.field("RestartCnt"))


def test_a_job_requeues_itself_through_both_stages_and_ends_as_an_unbroken_one(
    slurm, shards, two_ranks, tmp_path
):
    run = tmp_path / "run"
    job = Job(slurm, shards, run)
    job.wait_until(lambda: checkpoints(run, "tokenizer"))
    job.ask("scancel", "--batch", "--signal=USR1", job.id)  # as Slurm warns of the time limit
    job.wait_until(lambda: checkpoints(run, "predictor"))
    job.ask("scancel", "--signal=TERM", job.id)  # as pre-emption's grace time begins
    assert job.outcome() == ("COMPLETED", 2), job.log.read_text()
    log = job.log.read_text()
    for expected in (
        "saved at tokenizer step",
        "saved at predictor step",
        "= 2 cpu ranks",
        "The bundle is in",
    ):
        assert expected in log
    two_ranks.train(shards, tmp_path / "unbroken", JOB)
    assert_identical(run, tmp_path / "unbroken")


def test_the_time_limit_and_a_forced_requeue_each_save_and_resume_but_a_cancel_is_final(
    slurm, shards, tmp_path
):
    run = tmp_path / "run"
    job = Job(slurm, shards, run, "tokenizer.steps=1000000", options=["--time=60"])
    job.wait_until(partial(job.is_training, 0))
    job.ask("scontrol", "update", f"JobId={job.id}", "TimeLimit=5")
    job.wait_until(lambda: job.field("State") == "PENDING")
    job.ask("scontrol", "update", f"JobId={job.id}", "TimeLimit=60")
    job.wait_until(partial(job.is_training, 1))
    job.ask("scontrol", "requeue", job.id)
    job.wait_until(partial(job.is_training, 2))
    job.ask("scancel", job.id)
    assert job.outcome() == ("CANCELLED", 2), job.log.read_text()
    assert job.log.read_text().count("Stopped and saved") == 3


def test_a_mistake_fails_the_job_without_a_requeue(slurm, shards, tmp_path):
    job = Job(slurm, shards, tmp_path / "run", "predictor.stpes=1")
    assert job.outcome() == ("FAILED", 0)
    assert "Did you mean 'predictor.steps'" in job.log.read_text()
