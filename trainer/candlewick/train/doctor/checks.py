"""`candlewick doctor`: proves that a machine, or a set of ranks, trains and forecasts as a plain CPU does."""

import socket
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import metadata
from pathlib import Path

import torch

from candlewick.model.bundle import Bundle
from candlewick.train.config import MACHINE_KEYS, STAGES, TrainConfig
from candlewick.train.distributed.launch import launch
from candlewick.train.distributed.placement import why_no_gpu_is_visible
from candlewick.train.doctor import trial
from candlewick.train.pipeline import pretrain
from candlewick.train.plan.cost import peak_flops
from candlewick.train.plan.machine import suits_compiling
from candlewick.train.plan.resolve import machine_settings
from candlewick.train.run import Run
from candlewick.train.step.compilation import compiler_fault
from candlewick.train.world import World
from candlewick_data.errors import CandlewickError, Interrupted, some_of
from candlewick_data.progress import quietly
from candlewick_data.settings import Settings, check_keys

SECONDS_TO_MEET = 60
ADJUSTABLE = {*MACHINE_KEYS, "model", "batch_size", "window"}
DRIVER = Path("/proc/driver/nvidia/version")


def doctor(folder: str | Path = ".", settings: Settings | None = None) -> None:
    """Prints the result of each check, and raises if any failed. It leaves nothing in `folder`."""
    settings = settings or {}
    check_keys(settings, TrainConfig)
    if fixed := sorted(settings.keys() - ADJUSTABLE):
        raise CandlewickError(
            f"The doctor takes the machine's settings, model, batch_size and window, but not '{fixed[0]}'."
        )
    if not Path(folder).is_dir():
        raise CandlewickError(f"{folder} is not a folder. Give --dir one that every node can write to.")
    launch(partial(_examine, Path(folder).resolve(), settings), machine_settings(settings), SECONDS_TO_MEET)


class _Findings:
    def __init__(self, world: World) -> None:
        self.world, self.failed = world, list[str]()

    def report(self, check: str, found: str, fault: str | None = None) -> None:
        """All ranks call this together. The check fails if any of them has a fault."""
        faults = list(filter(None, self.world.gather(fault)))
        if faults:
            self.failed.append(check.lower())
        if self.world.is_leader:
            print(
                f"{'FAIL' if faults else 'ok':4}  {check:9}  {found}",
                *faults[:1],
                sep="\n" + " " * 17,
                flush=True,
            )


def _examine(folder: Path, settings: Settings, world: World) -> None:
    findings = _Findings(world)
    _check_hardware(findings, wants_cpu=machine_settings(settings).accelerator == "cpu")
    compiles = _check_compiler(findings, settings)
    with ExitStack() as cleanup, quietly():
        work = world.on_leader(lambda: _make_folder(folder, cleanup))
        if blind := sorted(set(filter(None, world.gather(None if work.exists() else socket.gethostname())))):
            raise CandlewickError(
                f"{folder} is not shared with {some_of(blind)}, and every node must see a run's folder. "
                "Give --dir one on a shared file system."
            )
        fast, plain = Run(work / "fast"), Run(work / "plain")
        with _explaining_crashes():
            pretrain(work / "shards", fast.folder, trial.training_settings(settings, world, compiles))
            world.on_leader(lambda: trial.train_plainly(fast, plain))
            for stage in STAGES:
                findings.report(
                    stage.title(), *world.on_leader(partial(trial.compare_losses, fast, plain, stage))
                )
            findings.report("Forecast", *trial.compare_forecasts(Bundle.load(fast.model), world.device))
    if findings.failed:
        raise CandlewickError(f"These checks failed: {', '.join(findings.failed)}. The remedies are above.")
    if world.is_leader:
        print("All checks passed.")


def _check_hardware(findings: _Findings, wants_cpu: bool) -> None:
    """`launch` has refused a driver that does not work, and ranks that cannot reach each other."""
    world = findings.world
    findings.report(
        "Software",
        ", ".join(f"{name} {metadata.version(name)}" for name in ("candlewick", "torch", "lightning")),
    )
    if world.device.type == "cuda":
        card = torch.cuda.get_device_properties(world.device)
        rates = world.gather(peak_flops(world.device, bf16=False) / 1e12)
        found = f"{card.name}, {card.total_memory / 1e9:.0f} GB, CUDA {torch.version.cuda}"
        findings.report("Device", f"{found}; the slowest multiplies float32 at {min(rates):.0f} TFLOP/s")
    else:
        fault = None
        if DRIVER.exists() and not wants_cpu:
            fault = (
                f"{socket.gethostname()} has an NVIDIA driver, but torch finds no GPU. "
                f"{why_no_gpu_is_visible()} To check the CPU instead, set accelerator=cpu."
            )
        findings.report("Device", f"CPU, threads for each rank: {torch.get_num_threads()}", fault)
    if world.control is not None:
        nodes = sum(world.gather(world.local_rank == 0))
        findings.report("Ranks", f"{world.size} reach each other, on {nodes} node{'s' * (nodes > 1)}")


def _check_compiler(findings: _Findings, settings: Settings) -> bool:
    """Returns whether the steps will be compiled."""
    world, machine = findings.world, machine_settings(settings)
    if machine.compile is False or (machine.compile is None and not suits_compiling(machine, world)):
        return False
    fault = compiler_fault(world.device)
    findings.report("Compiler", "torch.compile of a trivial function", fault)
    return "compiler" not in findings.failed


def _make_folder(folder: Path, cleanup: ExitStack) -> Path:
    try:
        scratch = tempfile.TemporaryDirectory(prefix=".candlewick-doctor-", dir=folder)
    except OSError as error:
        raise CandlewickError(f"Cannot write in {folder} ({error.strerror}). Give another --dir.") from error
    work = Path(cleanup.enter_context(scratch))
    trial.write_shards(work / "shards")
    return work


@contextmanager
def _explaining_crashes() -> Iterator[None]:
    try:
        yield
    except Interrupted:
        raise CandlewickError("The doctor was stopped before it had finished.") from None
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0]
        raise CandlewickError(
            f"The fast path crashed on {socket.gethostname()} ({cause}). {trial.NARROW_IT_DOWN}"
        ) from error
