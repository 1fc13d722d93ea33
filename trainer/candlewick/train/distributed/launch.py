"""Joins the ranks that torchrun or srun started, or starts one for each device."""

import atexit
import logging
import os
import signal
import socket
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from multiprocessing.connection import Connection, Pipe
from typing import cast

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch.multiprocessing.spawn import ProcessException, ProcessExitedException, start_processes

from candlewick.train.config import MachineConfig
from candlewick.train.distributed.placement import (
    check_a_gpu_for_each_rank,
    check_gpus,
    expected_world,
    is_launched,
)
from candlewick.train.signals import catching_stop_signals
from candlewick.train.world import World
from candlewick_data.errors import CandlewickError, Interrupted
from candlewick_data.progress import show_messages

log = logging.getLogger(__name__)

# The other ranks wait this long at most while rank 0 prepares or checks data.
LEADER_PATIENCE = timedelta(hours=6)
STORE_PATIENCE = timedelta(seconds=2)
# Once a spawned rank has failed, the others have this long before SIGTERM, and again before SIGKILL.
GRACE_SECONDS = 15


def launch(work: Callable[[World], None], machine: MachineConfig, meet_within: float | None = None) -> None:
    """Calls `work` once in each rank. Ranks that have not met after `meet_within` seconds end at once."""
    check_gpus(machine)
    world = expected_world(machine)
    check_a_gpu_for_each_rank(world)
    if is_launched():
        with _joined(world, meet_within) as joined:
            work(joined)
    elif world.size == 1 and machine.strategy == "auto" and not machine.offload:
        work(world)
    else:
        _spawn(partial(launch, work, machine, meet_within), world.size)


def is_first_to_report(message: str) -> bool:
    """Whether no other rank of this torchrun has had the same error. The count is in torchrun's own store."""
    try:
        address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        store = dist.TCPStore(*address, timeout=STORE_PATIENCE)  # type: ignore[attr-defined]
        return store.add(f"candlewick/{message}", 1) == 1
    except RuntimeError:  # the first node has gone
        return True


@contextmanager
def _joined(world: World, meet_within: float | None) -> Iterator[World]:
    if dist.is_torchelastic_launched():
        # torchrun gives ranks their own sessions. They would outlive its `kill -9` and keep the run locked.
        mp._prctl_pr_set_pdeathsig(signal.SIGKILL)  # type: ignore[attr-defined]
    if not world.is_leader:
        logging.disable(logging.WARNING)
    if world.device.type == "cuda":
        torch.cuda.set_device(world.device)
    with _meeting(world, meet_within):
        if not dist.is_initialized():
            if world.size > world.local_size:
                log.info("Waiting for %d ranks to meet at %s.", world.size, os.environ.get("MASTER_ADDR"))
            dist.init_process_group("nccl" if world.device.type == "cuda" else "gloo")
            atexit.register(dist.destroy_process_group)  # not sooner: a script may train twice
        control = weakref.ref(
            cast(dist.ProcessGroup, dist.new_group(backend="gloo", timeout=LEADER_PATIENCE))
        )
        # NCCL connects at its first message, so a fault shows here and not after the data's checks.
        dist.all_reduce(present := torch.ones(1, device=world.device))
        present.item()
        dist.barrier(control())  # or a rank that fails at once could hang up on one that is still connecting
    try:
        yield replace(world, control=control)
    finally:
        # A Gloo thread that is still freeing the last message when Python exits aborts the process.
        dist.destroy_process_group(control())


@contextmanager
def _meeting(world: World, seconds: float | None) -> Iterator[None]:
    """Explains a failure to connect. A connection that hangs cannot be interrupted, so the process ends."""
    address = f"{os.environ.get('MASTER_ADDR')}:{os.environ.get('MASTER_PORT')}"

    def explained(cause: str) -> str:
        return (
            f"Rank {world.rank} of {world.size}, on {socket.gethostname()}, cannot reach the others "
            f"({cause}). Check that all have started, and that every node can connect to {address}, which "
            "MASTER_ADDR and MASTER_PORT change. Set GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME to the "
            "interface between the nodes. NCCL_DEBUG=INFO shows what GPUs try."
        )

    def give_up() -> None:
        print("Error:", explained(f"no answer in {seconds:g} s"), file=sys.stderr, flush=True)
        os._exit(1)

    alarm = threading.Timer(seconds or 0, give_up)
    if seconds:
        alarm.start()
    try:
        yield
    except (RuntimeError, ValueError) as error:
        raise CandlewickError(explained(str(error).strip().rstrip("."))) from error
    finally:
        alarm.cancel()


def _spawn(join: Callable[[], None], size: int) -> None:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    # A queue's locks are tracked by a helper process, which dies noisily of SIGUSR1.
    errors, reports = zip(*(Pipe(duplex=False) for _ in range(size)), strict=True)
    arguments = (join, size, port, reports, log.isEnabledFor(logging.INFO))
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
    join: Callable[[], None],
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
        join()
    except (CandlewickError, OSError) as error:
        reports[rank].send(error)
        raise SystemExit(1) from None
    except KeyboardInterrupt:
        raise SystemExit(128 + signal.SIGINT) from None  # torch would report success
