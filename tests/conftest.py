import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
os.environ["WANDB_MODE"] = "offline"
os.environ["CANDLEWICK_PRECISION"] = "float32"  # or results would depend on the processor


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session")
def real_candles():
    """The folder of third-party candles, with corpus/, extra/ and formats/."""
    folder = os.environ.get("CANDLEWICK_CANDLES")
    if not folder:
        pytest.skip("set CANDLEWICK_CANDLES to a folder of real candles")
    return Path(folder)


@pytest.fixture(scope="module")
def slurm():
    """The environment for Slurm commands on the real cluster of scripts/local-slurm.sh."""
    if missing := [name for name in ("sbatch", "slurmctld", "slurmd", "munged") if not shutil.which(name)]:
        pytest.skip(f"Slurm is not installed: no {', '.join(missing)}")
    start = [
        Path(__file__).parents[1] / "scripts" / "local-slurm.sh",
        "bash",
        "-c",
        'echo "$SLURM_CONF"; read',
    ]
    one_at_a_time = FileLock(Path(tempfile.gettempdir()) / "candlewick-slurm.lock")  # its ports are fixed
    with (
        one_at_a_time,
        subprocess.Popen(start, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as cluster,
    ):
        cluster.stdout.readline()
        yield os.environ | {
            "SLURM_CONF": cluster.stdout.readline().strip(),
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "GLOO_SOCKET_IFNAME": "lo",
        }
        cluster.communicate("\n")
