"""Joins the ranks that torchrun or srun started, or starts one for each device."""

import atexit
import logging
import os
import signal
import socket
import subprocess
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from multiprocessing.connection import Connection, Pipe

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch.multiprocessing.spawn import ProcessException, ProcessExitedException, start_processes

from candlewick.train.config import MachineConfig
from candlewick.train.signals import catching_stop_signals
from candlewick.train.world import World
from candlewick_data.errors import CandlewickError, Interrupted
from candlewick_data.progress import show_messages

log = logging.getLogger(__name__)

# The other ranks wait this long at most while rank 0 prepares or checks data.
LEADER_PATIENCE = timedelta(hours=6)
# Once a spawned rank has failed, the others have this long before SIGTERM, and again before SIGKILL.
GRACE_SECONDS = 15


def launch(work: Callable[[World], None], machine: MachineConfig) -> None:
    """Calls `work` once in each rank."""
    if machine.accelerator == "cuda" and not torch.cuda.is_available():
        raise CandlewickError(
            "accelerator=cuda, but torch finds no GPU. Install a CUDA build, or leave it out."
        )
    world = expected_world(machine)
    if _launched():
        with _joined(world) as joined:
            work(joined)
    elif world.size == 1 and machine.strategy == "auto" and not machine.offload:
        work(world)
    else:
        _spawn(work, machine, world.size)


def expected_world(machine: MachineConfig) -> World:
    """This process's place among the ranks, without contacting any."""
    gpus = 0 if machine.accelerator == "cpu" else torch.cuda.device_count()
    gpus = gpus or int(machine.accelerator == "cuda")  # a dry run may plan for cards that are elsewhere
    rank = local_rank = 0
    size = local_size = machine.devices or gpus or 1
    if _launched():
        _adopt_slurm_ranks()
        rank, local_rank, size = (int(os.environ[name]) for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE"))
        local_size = int(os.environ.get("LOCAL_WORLD_SIZE", size))
    return World(torch.device("cuda", local_rank) if gpus else torch.device("cpu"), rank, size, local_size)


def _launched() -> bool:
    # The shell of `srun --pty` reports its step's tasks too, though it is the only one that runs anything.
    by_srun = int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1 and "SLURM_PTY_PORT" not in os.environ
    return by_srun or "LOCAL_RANK" in os.environ


def _adopt_slurm_ranks() -> None:
    """Restates srun's variables as torchrun's, which torch, Lightning and DeepSpeed all read."""
    env = os.environ
    if "LOCAL_RANK" not in env:
        env["RANK"], env["LOCAL_RANK"] = env["SLURM_PROCID"], env["SLURM_LOCALID"]
        env["WORLD_SIZE"], env["GROUP_RANK"] = env["SLURM_STEP_NUM_TASKS"], env["SLURM_NODEID"]
        env["LOCAL_WORLD_SIZE"] = str(int(env["WORLD_SIZE"]) // int(env["SLURM_STEP_NUM_NODES"]))
        if "MASTER_ADDR" not in env:
            first_node = _slurm("scontrol", "show", "hostnames", env["SLURM_STEP_NODELIST"])
            env["MASTER_ADDR"] = _slurm("sinfo", "--noheader", "--Node", "--format=%o", "--nodes", first_node)
        env.setdefault("MASTER_PORT", str(20_000 + int(env["SLURM_JOB_ID"]) % 10_000))


def _slurm(*command: str) -> str:
    """The first word of a Slurm command's answer."""
    return subprocess.check_output(command, text=True).split()[0]


@contextmanager
def _joined(world: World) -> Iterator[World]:
    if dist.is_torchelastic_launched():
        # torchrun gives ranks their own sessions. They would outlive its `kill -9` and keep the run locked.
        mp._prctl_pr_set_pdeathsig(signal.SIGKILL)  # type: ignore[attr-defined]
    if not world.is_leader:
        logging.disable(logging.WARNING)
    if world.device.type == "cuda":
        if world.local_size > torch.cuda.device_count():
            raise CandlewickError(
                f"{world.local_size} ranks were started on a node with {torch.cuda.device_count()} GPUs. "
                "Start one for each GPU, and let each see them all."
            )
        torch.cuda.set_device(world.device)
    if not dist.is_initialized():
        if world.size > world.local_size:
            log.info("Waiting for %d ranks to meet at %s.", world.size, os.environ.get("MASTER_ADDR"))
        dist.init_process_group("nccl" if world.device.type == "cuda" else "gloo")
        atexit.register(dist.destroy_process_group)  # not sooner: a script may train twice
    control = weakref.ref(dist.new_group(backend="gloo", timeout=LEADER_PATIENCE))
    try:
        dist.barrier(control())  # or a rank that fails at once could hang up on one that is still connecting
        yield replace(world, control=control)
    finally:
        # A Gloo thread that is still freeing the last message when Python exits aborts the process.
        dist.destroy_process_group(control())


def _spawn(work: Callable[[World], None], machine: MachineConfig, size: int) -> None:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    # A queue's locks are tracked by a helper process, which dies noisily of SIGUSR1.
    errors, reports = zip(*(Pipe(duplex=False) for _ in range(size)), strict=True)
    arguments = (work, machine, size, port, reports, log.isEnabledFor(logging.INFO))
    ranks = start_processes(_spawned_rank, arguments, size, join=False)

    def pass_on() -> None:
        for pid in ranks.pids():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)

    try:
        with catching_stop_signals(pass_on) as stop:
            while not ranks.join(grace_period=GRACE_SECONDS):
                pass
    except ProcessException as failure:
        # The first rank to exit may only have lost its connection to the one that knows the cause.
        for error in filter(Connection.poll, errors):
            raise error.recv() from None
        if not isinstance(failure, ProcessExitedException):
            raise
        if stop.requested:
            raise Interrupted("Stopped. Run the same command to resume.") from None
        raise CandlewickError(f"Training stopped: {failure}. Run the same command to resume.") from None


def _spawned_rank(
    rank: int,
    work: Callable[[World], None],
    machine: MachineConfig,
    size: int,
    port: int,
    reports: Sequence[Connection],
    verbose: bool,
) -> None:
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(size), LOCAL_WORLD_SIZE=str(size))
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    torch.set_num_threads(max(torch.get_num_threads() // size, 1))
    if verbose:
        show_messages()
    try:
        launch(work, machine)
    except (CandlewickError, OSError) as error:
        reports[rank].send(error)
        raise SystemExit(1) from None
    except KeyboardInterrupt:
        raise SystemExit(128 + signal.SIGINT) from None  # torch would report success
