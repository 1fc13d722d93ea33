"""Real launches, killed from outside at seeded random moments."""

import os
import random
import re
import signal
import subprocess
import sys
import time

import pytest

from candlewick_data.errors import Interrupted
from tests.train.support import DROPOUT, SMALL, Ranks, assert_identical, wait_for

pytestmark = pytest.mark.slow

KILLS = 20
# Saving at every step puts many of the kills inside a save.
LONG = [*SMALL, *DROPOUT, "tokenizer.steps=70", "predictor.steps=150", "checkpoint.every_steps=1"]
TORCHRUN = [
    "-m",
    "torch.distributed.run",
    "--standalone",
    "--local-addr",
    "127.0.0.1",
    "--nproc-per-node",
    "2",
]
TORCHRUN += ["--signals-to-handle", "SIGTERM,SIGINT,SIGUSR1"]


def start(launcher, shards, run, overrides):
    command = [
        sys.executable,
        *launcher,
        "-m",
        "candlewick",
        "pretrain",
        "--data",
        shards,
        "--out",
        run,
        *overrides,
    ]
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    with run.with_suffix(".log").open("a") as log:
        return subprocess.Popen(command, env=env, stdout=log, stderr=log, start_new_session=True)


def saved_steps(run):
    """Over both stages."""
    names = [path.name.split("-") for path in (run / "checkpoints").glob("[tp]*")]
    return max((int(step) + 70 * (stage == "predictor") for stage, step in names), default=0)


@pytest.mark.parametrize(
    ("launcher", "machine"),
    [(TORCHRUN, ["strategy=ddp"]), ([], ["strategy=zero2", "devices=2"])],
    ids=["ddp under torchrun", "zero2 on its own ranks"],
)
def test_random_kills_leave_the_weights_bit_identical(shards, tmp_path, launcher, machine):
    chance, run = random.Random(len(launcher)), tmp_path / "killed"
    signals = [signal.SIGKILL] * (KILLS - 6) + [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1] * 2
    chance.shuffle(signals)
    for number in signals:
        target = saved_steps(run) + chance.randint(1, 9)
        job = start(launcher, shards, run, [*LONG, *machine, "loader.workers=1"])
        try:
            wait_for(lambda job=job, target=target: saved_steps(run) >= target or job.poll() is not None)
            time.sleep(chance.uniform(0, 0.1))
            if chance.random() < 0.3:
                wait_for(lambda: any((run / "checkpoints").glob(".*.draft")), every=0.0005)
            assert job.poll() is None, run.with_suffix(".log").read_text()
        finally:
            os.killpg(job.pid, number)
        assert job.wait(120) != 0
    for folder in (run, tmp_path / "unbroken"):
        status = start(launcher, shards, folder, [*LONG, *machine]).wait(600)
        assert status == 0, folder.with_suffix(".log").read_text()[-2000:]
    assert_identical(run, tmp_path / "unbroken")
    log = run.with_suffix(".log").read_text()
    assert log.count("Stopped and saved") == 6
    assert "damaged" not in log
    assert launcher or not re.search("Traceback|Terminating|Warning", log)  # torchrun adds its own


@pytest.mark.parametrize("strategy", ["ddp", "zero2", "zero3"])
def test_three_ranks_resume_bit_identically(shards, tmp_path, strategy):
    overrides = [*SMALL, *DROPOUT, "batch_size=6", f"strategy={strategy}"]
    with Ranks(3) as ranks:
        ranks.train(shards, tmp_path / "unbroken", overrides)
        for stage in ("tokenizer", "predictor"):
            with pytest.raises(Interrupted):
                ranks.train(shards, tmp_path / "run", overrides, ("signal", stage, [2], signal.SIGTERM))
        ranks.train(shards, tmp_path / "run", overrides)
    assert_identical(tmp_path / "run", tmp_path / "unbroken")
