"""Where this process stands among the ranks, and on which device, as its launcher's variables tell it."""

import logging
import os
import subprocess

import torch

from candlewick.devices import gpu_fault
from candlewick.train.config import MachineConfig
from candlewick.train.world import World
from candlewick_data.errors import CandlewickError

log = logging.getLogger(__name__)


def expected_world(machine: MachineConfig) -> World:
    """Returns this process's place among the ranks, without contacting any."""
    gpus = 0 if machine.accelerator == "cpu" else torch.cuda.device_count()
    gpus = gpus or int(machine.accelerator == "cuda")  # a dry run may plan for cards that are elsewhere
    rank = local_rank = 0
    size = local_size = machine.devices or gpus or 1
    if is_launched():
        _adopt_slurm_ranks()
        rank, local_rank, size = (int(os.environ[name]) for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE"))
        local_size = int(os.environ.get("LOCAL_WORLD_SIZE", size))
    device = torch.device("cuda", local_rank) if gpus else torch.device("cpu")
    return World(device, rank, size, local_rank, local_size)


def check_gpus(machine: MachineConfig) -> None:
    """Refuses GPUs that torch cannot use, and refuses to train on CPUs where GPUs were meant."""
    if machine.accelerator == "cpu":
        return
    visible = torch.cuda.device_count()
    fault = gpu_fault()
    if not visible and machine.accelerator == "cuda":
        fault = f"accelerator=cuda, but torch finds no GPU. {why_no_gpu_is_visible()}"
    elif not visible and (os.environ.get("SLURM_JOB_GPUS") or os.environ.get("SLURM_STEP_GPUS")):
        fault = f"Slurm gave this job GPUs, but torch finds none. {why_no_gpu_is_visible()}"
    if fault:
        raise CandlewickError(f"{fault} To train on CPUs instead, set accelerator=cpu.")


def check_a_gpu_for_each_rank(world: World) -> None:
    """Refuses a node with more ranks than GPUs, and warns of GPUs that srun leaves idle."""
    visible = torch.cuda.device_count() if world.device.type == "cuda" else world.local_size
    if world.local_size > visible:
        raise CandlewickError(
            f"This node has {world.local_size} ranks and shows this one {visible} GPUs. Start one for "
            "each GPU, and let each see them all: give srun --gpus-per-node rather than --gpus-per-task."
        )
    if world.local_size < visible and world.local_rank == 0 and _is_srun_rank():
        log.warning(
            "Only %d of this node's %d GPUs have a rank. Give srun --ntasks-per-node=%d to use them all.",
            *(world.local_size, visible, visible),
        )


def is_launched() -> bool:
    """Whether torchrun, srun or the like started this process as one of the ranks."""
    env = os.environ
    # A container's hook may call a lone task rank 0 of 1, though it was given several GPUs.
    one_of_several = "LOCAL_RANK" in env and int(env.get("WORLD_SIZE", 1)) > 1
    return "LOCAL_WORLD_SIZE" in env or one_of_several or _is_srun_rank()


def _is_srun_rank() -> bool:
    # The shell of `srun --pty` reports its step's tasks too, though it is the only one that runs anything.
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1 and "SLURM_PTY_PORT" not in os.environ


def _adopt_slurm_ranks() -> None:
    """Restates srun's variables as torchrun's, which torch, Lightning and DeepSpeed all read.

    enroot's hook for PyTorch sets some of them, but not the number of ranks on the node.
    """
    env = os.environ
    if "LOCAL_WORLD_SIZE" in env or not _is_srun_rank():
        return
    env["RANK"], env["LOCAL_RANK"] = env["SLURM_PROCID"], env["SLURM_LOCALID"]
    env["WORLD_SIZE"], env["GROUP_RANK"] = env["SLURM_STEP_NUM_TASKS"], env["SLURM_NODEID"]
    env["LOCAL_WORLD_SIZE"] = str(len(env["SLURM_GTIDS"].split(",")))
    if "MASTER_ADDR" not in env:
        first_node = _slurm("scontrol", "show", "hostnames", env["SLURM_STEP_NODELIST"])
        env["MASTER_ADDR"] = _slurm("sinfo", "--noheader", "--Node", "--format=%o", "--nodes", first_node)
    env.setdefault("MASTER_PORT", str(20_000 + int(env["SLURM_JOB_ID"]) % 10_000))


def _slurm(*command: str) -> str:
    """The first word of a Slurm command's answer."""
    return subprocess.check_output(command, text=True).split()[0]


def why_no_gpu_is_visible() -> str:
    """Returns the likely cause and its remedy, for a message."""
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} is built without CUDA. Run `pip install --force-reinstall torch`."
    return (
        "Check that nvidia-smi lists them where this command runs, and that CUDA_VISIBLE_DEVICES does not "
        "hide them. srun and containers pass on only the GPUs that they are told to."
    )
