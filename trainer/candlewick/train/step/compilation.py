"""Compiles an objective where that pays, and keeps the result for the next job."""

import logging
import os
import socket
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from candlewick.train.config import StageName, TrainConfig
from candlewick.train.data.loader import MicroBatches
from candlewick.train.data.windows import Batch
from candlewick.train.plan.cost import flops_per_bar, hidden_values_per_bar, peak_flops
from candlewick.train.step.objectives import Objective, Outcome
from candlewick.train.world import World
from candlewick_data.storage import hash_of, writing

log = logging.getLogger(__name__)

# Rules of thumb. Uncompiled, a GPU's micro-batch is bound by this share of the card's peak or by the host.
PLAIN_MFU, PLAIN_HOST_SECONDS = 0.15, 0.015
# Compiling is taken to halve that, and to cost a minute and a half.
BREAK_EVEN_SECONDS = 180
# A CPU's thread saves about 20 ns for each hidden value that passes a block, and compiling costs 40 s.
BREAK_EVEN_VALUES = 2e9
# torch would not cache the trace of a graph that calls these, though their arguments are part of its key.
CACHEABLE = {f"torch.amp.autocast_mode._{edge}_autocast": "" for edge in ("enter", "exit")}


class Compilation:
    """Offers the objective as `forward`, compiled if that is wanted and possible."""

    def __init__(self, objective: Objective, batches: MicroBatches, world: World) -> None:
        config, stage = batches.windows.config, batches.windows.stage
        self.forward: Callable[[Batch], Outcome] = objective
        self._file: Path | None = None
        self._wanted = config.compile if config.stage(stage).steps > 1 else False
        if self._wanted is None:
            # Ranks that chose differently would reduce gradients in other orders.
            self._wanted = world.on_leader(lambda: pays_to_compile(config, stage, world))
        if self._wanted and (faults := list(filter(None, world.gather(compiler_fault(world.device))))):
            log.warning("%s Until then the %s trains uncompiled, which is slower.", faults[0], stage)
            self._wanted = False
        if not self._wanted:
            return

        log.info("Compiling the %s's step.", stage)
        file = _cache_file(config, stage, world)
        if file.is_file():
            torch.compiler.load_cache_artifacts(file.read_bytes())
        self._file = file if world.rank == world.local_rank else None  # every node compiles the same
        # A replayed graph overwrites its last gradients, so it cannot accumulate them.
        graphed = world.device.type == "cuda" and batches.accumulation == 1 and config.zero_stage < 3
        options: dict[str, Any] = {
            "triton.cudagraphs": graphed,
            "fallback_random": world.device.type == "cpu",  # the generated code for it is slow there
            "unsafe_marked_cacheable_functions": CACHEABLE,
        }
        compiled = torch.compile(objective.forward, dynamic=False, options=options)

        def forward(batch: Batch) -> Outcome:
            torch.compiler.cudagraph_mark_step_begin()
            # On a CPU, the heads' shapes follow the number of scored bars.
            with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
                return compiled(batch)

        self.forward = forward

    def save_cache(self) -> None:
        """Saves what has been compiled. torch's own cache is on the node's disk, which a requeue loses."""
        if self._file and (artifacts := torch.compiler.save_cache_artifacts()):
            try:
                self._file.parent.mkdir(parents=True, exist_ok=True)
                with writing(self._file) as file:
                    file.write(artifacts[0])
            except OSError as error:
                log.warning("The next job will have to compile again: %s", error)

    def release(self) -> None:
        """Frees the compiled code, whose CUDA graphs would hold memory through the next stage."""
        if self._wanted:
            torch.compiler.reset()


def pays_to_compile(config: TrainConfig, stage: StageName, world: World) -> bool:
    """Whether the whole stage is long enough, so that a resumed run chooses as its start did."""
    windows = config.stage(stage).steps * config.batch_size / world.size
    if world.device.type == "cpu":
        values = windows * config.window * hidden_values_per_bar(config, stage)
        return values / torch.get_num_threads() > BREAK_EVEN_VALUES
    peak = peak_flops(world.device, config.precision == "bf16")
    on_card = windows * config.window * flops_per_bar(config, stage) / (PLAIN_MFU * peak)
    on_host = windows / (config.micro_batch_size or 1) * PLAIN_HOST_SECONDS
    return max(on_card, on_host) > BREAK_EVEN_SECONDS


def compiler_fault(device: torch.device) -> str | None:
    """Compiles and runs a trivial function. Says what went wrong and what to install, or returns None."""
    try:
        torch.compile(lambda x: x + 1, dynamic=False)(torch.zeros(8, device=device)).sum().item()
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        compiler = "gcc" if device.type == "cuda" else "g++"
        return (
            f"torch cannot compile on {socket.gethostname()} ({cause}). Install {compiler} and Python's "
            "headers (Debian's build-essential and python3-dev), or load a module that has them."
        )
    return None


def _cache_file(config: TrainConfig, stage: StageName, world: World) -> Path:
    """Not in the run's folder: this is code, and a run from a stranger must be safe to resume."""
    models = [asdict(config.tokenizer.architecture), asdict(config.predictor.architecture)]
    shapes = [config.micro_batch_size, config.window, config.precision, config.lora.rank, config.strategy]
    name = hash_of([torch.__version__, str(world.device), models, shapes])[:16]
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "candlewick" / f"{stage}-{name}"
