"""Which device and precision to work in, and why a GPU that is there cannot be used."""

import logging
import os
import re

import torch

from candlewick_data.errors import CandlewickError

log = logging.getLogger(__name__)

PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16}
PRECISION_VARIABLE = "CANDLEWICK_PRECISION"
# Its CUDA 12.6 build runs on drivers from 525 and on cards from before Turing, which PyPI's does not.
INSTALL_OLDER_BUILD = "pip install --force-reinstall torch --index-url https://download.pytorch.org/whl/cu126"


def gpu_fault() -> str | None:
    """Says why torch cannot use the GPUs that it sees, and what to install. None if it can, or sees none."""
    if not torch.cuda.device_count():
        return None
    build = f"torch {torch.__version__}, built for CUDA {torch.version.cuda},"
    if not torch.cuda.is_available():
        return (
            f"{build} sees a GPU but cannot start it. Most likely the driver is older than that: nvidia-smi "
            f"shows the newest CUDA that it supports. Update the driver, or install a build for that CUDA, "
            f"as in `{INSTALL_OLDER_BUILD}`."
        )
    # sm_86 is machine code for generation 8. compute_90 is source that any later card can compile too.
    targets = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    built_for = [(kind, (int(major), int(minor))) for kind, major, minor in targets]
    for index in range(torch.cuda.device_count() if built_for else 0):
        card = torch.cuda.get_device_capability(index)
        if not any(
            target <= card and (kind == "compute" or target[0] == card[0]) for kind, target in built_for
        ):
            too_old = all(card < target for _, target in built_for)
            remedy = f"Run `{INSTALL_OLDER_BUILD}`" if too_old else "Install a build for a later CUDA"
            return (
                f"{build} has no code for the {torch.cuda.get_device_name(index)} (sm_{card[0]}{card[1]}). "
                f"{remedy}, or hide that card with CUDA_VISIBLE_DEVICES."
            )
    return None


def choose_device(name: str | torch.device | None) -> torch.device:
    """The named device, or else the fastest that works."""
    if str(name).partition(":")[0] in ("None", "cuda") and (fault := gpu_fault()):
        if name:
            raise CandlewickError(fault)
        log.warning("%s Until then, this runs on the CPU.", fault)
        return torch.device("cpu")
    best = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    counts = {"cpu": 1, best.type: max(torch.accelerator.device_count(), 1)}
    kind, _, index = str(name or best).partition(":")
    if index not in ("", *map(str, range(counts.get(kind, 0)))) or kind not in counts:
        raise CandlewickError(f"This machine has no device '{name}'. Use {' or '.join(counts)}.")
    return torch.empty(0, device=name or best).device  # with its index


def choose_precision(name: str | None, native_bfloat16: bool) -> torch.dtype:
    """The named precision, or else the environment's, or else the faster one."""
    chosen = name or os.environ.get(PRECISION_VARIABLE) or ("bfloat16" if native_bfloat16 else "float32")
    if chosen not in PRECISIONS:
        source = "" if name else f" in {PRECISION_VARIABLE}"
        raise CandlewickError(f"Unknown precision '{chosen}'{source}. Use {' or '.join(PRECISIONS)}.")
    return PRECISIONS[chosen]


def has_native_bfloat16(device: torch.device) -> bool:
    """Whether it has instructions for bfloat16. Emulated, that is far slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
