"""slurm/pretrain.sh with the usual sbatch options, on nodes with 4, 4 and 2 fake GPUs."""

import json
import subprocess
import sys
from collections import Counter

import pytest

from tests.support import ROOT
from tests.train.support import SMALL, metrics

pytestmark = pytest.mark.slow

# Stands in for `python`. It reports where a rank would train, if torch saw the GPUs that Slurm shows it.
RANK = """#!{python}
import json, os, sys
from collections import namedtuple
from types import SimpleNamespace
from unittest import mock

gpus = os.environ.get("CUDA_VISIBLE_DEVICES", "").replace(",", " ").split()
torch = mock.MagicMock(device=namedtuple("device", "type index", defaults=[None]))  # quick to import
torch.__version__ = "fake"
torch.cuda.device_count.return_value = len(gpus)
torch.cuda.get_arch_list.return_value = []
for name in ("torch", "torch.distributed", "candlewick.train.config"):
    sys.modules[name] = torch
from candlewick.train.distributed.placement import check_a_gpu_for_each_rank, check_gpus, expected_world

machine = SimpleNamespace(accelerator="auto", devices=None)
check_gpus(machine)
world = expected_world(machine)
check_a_gpu_for_each_rank(world)
kind, index = world.device
report = dict(vars(world), node=os.environ["SLURMD_NODENAME"], gpu=gpus[index] if kind == "cuda" else None)
report["threads"] = int(os.environ.get("OMP_NUM_THREADS", 0))
with open(f"rank-{{world.rank}}.json", "x") as file:
    json.dump(report, file)
"""
SHARED = "--oversubscribe --mem=1G"


def submit(env, folder, options, *arguments):
    command = ["sbatch", "--wait", "--output=log", "--time=30", *options.split(), ROOT / "slurm/pretrain.sh"]
    status = subprocess.run([*command, *arguments], cwd=folder, env=env, timeout=300).returncode
    return status, (folder / "log").read_text()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--nodelist=g1", [4]),
        ("--nodes=2 --exclude=g3", [4, 4]),
        ("--nodes=3", [4, 4, 2]),
        ("--nodes=2 --ntasks-per-node=2", [2, 2]),
        ("--gres=gpu:1", [1]),
        ("--nodes=2 --gres=gpu:fake:3", [3, 3]),
        ("--nodes=2 --gpus-per-node=1", [1, 1]),
        ("--nodes=2 --gpus-per-node=fake:4 --ntasks-per-node=1 --cpus-per-task=8", [4, 4]),
        ("--gpus-per-task=1", [1]),
        ("--ntasks=3 --gpus-per-task=1", [3]),
        ("--nodes=2 --ntasks-per-node=2 --gpus-per-task=1 --gpu-bind=single:1", [2, 2]),
        ("--gpus=3", [3]),
        ("--nodes=2 --gpus=8", [4, 4]),
        ("--nodes=2 --ntasks=8 --gpus-per-task=1", [4, 4]),
        ("--nodes=2 --gpus-per-node=2 --gpus-per-task=1", [2, 2]),
        ("--nodes=3 --ntasks-per-node=4", [4, 4, 2]),
        ("--gpus-per-node=4 --hint=nomultithread", [4]),
        ("--gpus=2 --ntasks-per-gpu=1", [2]),
        ("--nodes=2 --gpus=3", [2, 1]),
        (f"{SHARED} --gpus=2", [2]),
        (f"{SHARED} --nodes=2 --gres=gpu:2 --cpus-per-gpu=2", [2, 2]),
        (f"{SHARED} --nodes=2 --gpus=5 --exclude=g3", [4, 1]),
        (f"{SHARED} --nodes=2 --ntasks-per-node=3 --gpus-per-task=1 --cpus-per-task=2", [3, 3]),
    ],
)
def test_each_gpu_that_was_asked_for_gets_one_rank(slurm, tmp_path, options, expected):
    (tmp_path / "python").write_text(RANK.format(python=sys.executable))
    (tmp_path / "python").chmod(0o755)
    env = {name: value for name, value in slurm.items() if name != "OMP_NUM_THREADS"}
    status, log = submit(
        env | {"PATH": f"{tmp_path}:{slurm['PATH']}"}, tmp_path, f"--partition=gpu {options}"
    )
    assert status == 0, log
    if options in ("--gpus=3", "--nodelist=g1", f"{SHARED} --gpus=2"):
        assert ("leaves GPUs idle" in log) == (options == "--gpus=3")

    ranks = [json.loads(file.read_text()) for file in tmp_path.glob("rank-*.json")]
    on_node = Counter(rank["node"] for rank in ranks)
    assert sorted(on_node.values(), reverse=True) == expected, log
    assert options != "--gpus=3" or {rank["threads"] for rank in ranks} == {16 // 3}
    assert sorted(rank["rank"] for rank in ranks) == list(range(sum(expected)))
    assert len({(rank["node"], rank["gpu"]) for rank in ranks if rank["gpu"]}) == sum(expected)
    assert all((rank["size"], rank["local_size"]) == (len(ranks), on_node[rank["node"]]) for rank in ranks)


def test_a_job_with_gpus_trains_on_cpus_only_if_told_to_and_its_nodes_may_differ(slurm, shards, tmp_path):
    # The GPUs are fake, so any that this machine really has must stay hidden.
    (tmp_path / "python").write_text(f'#!/bin/bash\nCUDA_VISIBLE_DEVICES="" exec {sys.executable} "$@"\n')
    (tmp_path / "python").chmod(0o755)
    env = slurm | {"PATH": f"{tmp_path}:{slurm['PATH']}", "OMP_NUM_THREADS": "1"}
    job = "--partition=gpu --nodes=2 --gpus=3", "--data", shards, "--out", "run", *SMALL, "batch_size=6"

    status, log = submit(env, tmp_path, *job, "accelerator=auto")
    assert status == 1
    assert "Slurm gave this job GPUs, but torch finds none" in log
    assert not (tmp_path / "run").exists()

    status, log = submit(env, tmp_path, *job, "accelerator=cpu", "strategy=zero1")
    assert status == 0, log
    assert "= 3 cpu ranks" in log
    assert metrics(tmp_path / "run", "predictor", "train")[-1]["step"] == 8
