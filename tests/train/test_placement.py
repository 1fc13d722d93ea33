"""Which ranks and devices a process takes from its environment, and which it refuses."""

import logging
import os
from unittest import mock

import pytest
import torch

from candlewick import CandlewickError, pretrain
from candlewick.devices import choose_device, choose_precision, gpu_fault
from candlewick.train.config import MachineConfig
from candlewick.train.distributed import placement
from candlewick.train.distributed.launch import launch
from candlewick.train.distributed.placement import check_gpus, expected_world
from candlewick.train.plan.cost import peak_flops

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]
# The second rank on the second node, of nodes with 4 and 2 ranks.
SRUN = {
    "SLURM_JOB_ID": "7",
    "SLURM_STEP_NUM_TASKS": "6",
    "SLURM_PROCID": "5",
    "SLURM_LOCALID": "1",
    "SLURM_NODEID": "1",
    "SLURM_GTIDS": "4,5",
    "MASTER_ADDR": "127.0.0.1",
}


def gpus(count=1, starts=True, card=(9, 0), built_for=CUDA_13, name="NVIDIA H100 80GB HBM3"):
    return mock.patch.multiple(
        "torch.cuda",
        device_count=lambda: count,
        is_available=lambda: starts and count > 0,
        get_arch_list=lambda: built_for,
        get_device_capability=lambda *_: card,
        get_device_name=lambda *_: name,
    )


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        (SRUN, (5, 6, 1, 2)),
        (SRUN | {"RANK": "5", "LOCAL_RANK": "1", "WORLD_SIZE": "6"}, (5, 6, 1, 2)),
        (SRUN | {"RANK": "9", "LOCAL_RANK": "3", "WORLD_SIZE": "24", "LOCAL_WORLD_SIZE": "4"}, (9, 24, 3, 4)),
        ({"SLURM_STEP_NUM_TASKS": "1", "RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1"}, (0, 4, 0, 4)),
        (SRUN | {"SLURM_PTY_PORT": "1"}, (0, 4, 0, 4)),
    ],
    ids=["srun", "srun with enroot", "torchrun under srun", "one task with enroot", "a shell"],
)
def test_a_rank_finds_its_place_and_its_gpu(variables, expected):
    with mock.patch.dict(os.environ, variables), gpus(4):
        world = expected_world(MachineConfig())
    assert (world.rank, world.size, world.local_rank, world.local_size) == expected
    assert world.device == torch.device("cuda", world.local_rank)


@pytest.mark.parametrize(
    ("machine", "variables", "message"),
    [
        (gpus(starts=False), {}, "driver is older.*cu126"),
        (gpus(card=(7, 0), name="Tesla V100"), {}, r"no code for the Tesla V100 \(sm_70\).*cu126"),
        (gpus(card=(12, 0), built_for=["sm_60", "sm_90"]), {}, "a later CUDA"),
        (gpus(0), {"SLURM_JOB_GPUS": "0,1"}, "Slurm gave this job GPUs"),
        (gpus(0), {"SLURM_STEP_GPUS": "0"}, "Slurm gave this job GPUs"),
        (gpus(1), SRUN, "has 2 ranks and shows this one 1 GPUs"),
    ],
)
def test_gpus_that_cannot_be_used_are_refused_unless_cpus_are_asked_for(machine, variables, message):
    with machine, mock.patch.dict(os.environ, variables):
        with pytest.raises(CandlewickError, match=message):
            launch(lambda _: pytest.fail("it trained"), MachineConfig())
        check_gpus(MachineConfig(accelerator="cpu"))


@pytest.mark.parametrize(
    ("card", "built_for"),
    [((7, 5), CUDA_13), ((8, 9), CUDA_13), ((13, 0), CUDA_13), ((9, 0), ["sm_90a"]), ((9, 4), ["gfx942"])],
)
def test_a_card_that_the_build_serves_is_accepted(card, built_for):
    with gpus(card=card, built_for=built_for):
        assert gpu_fault() is None


def test_srun_with_fewer_tasks_than_gpus_is_told_so():
    with (
        mock.patch.dict(os.environ, SRUN | {"SLURM_LOCALID": "0"}),
        gpus(8),
        mock.patch.object(placement, "log") as log,
    ):
        placement.check_a_gpu_for_each_rank(expected_world(MachineConfig()))
    assert log.warning.call_args.args[1:3] == (2, 8)


def test_a_dry_run_refuses_a_driver_that_the_run_would_refuse(shards, tmp_path):
    with gpus(starts=False), pytest.raises(CandlewickError, match="driver is older"):
        pretrain(shards, tmp_path, dry_run=True)


def test_a_forecast_says_why_it_is_not_on_the_gpu(caplog):
    with gpus(starts=False), mock.patch.object(logging.getLogger("candlewick"), "propagate", True):
        assert choose_device(None).type == "cpu"
        with pytest.raises(CandlewickError, match="driver is older"):
            choose_device("cuda:0")
    assert "driver is older" in caplog.text


def test_a_mistake_in_the_precisions_variable_is_named(monkeypatch):
    monkeypatch.setenv("CANDLEWICK_PRECISION", "half")
    with pytest.raises(CandlewickError, match="'half' in CANDLEWICK_PRECISION"):
        choose_precision(None, True)


@pytest.mark.parametrize(
    ("name", "tflops"),
    [("NVIDIA A100-SXM4-80GB", 312), ("NVIDIA H100 PCIe", 756), ("NVIDIA RTX A1000", None)],
)
def test_only_a_known_card_takes_its_peak_from_the_data_sheet(name, tflops):
    with gpus(name=name), mock.patch("torch.ones") as timed:
        peak = peak_flops.__wrapped__(torch.device("cuda"), True)
    assert timed.called if tflops is None else peak == tflops * 1e12
