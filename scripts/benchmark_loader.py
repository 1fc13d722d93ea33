"""Times the training loader on one core: its start on a simulated index of 12 billion bars, then its rate."""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import torch

from candlewick.train.data.windows import Windows
from candlewick.train.plan.resolve import make_plan
from candlewick.train.world import World
from candlewick_data.shards import Shards

BATCH, STEPS = 64, 500
SETTINGS = {"model": "small", "window": 512, "batch_size": BATCH}


def start(folder):
    """From a folder to the first batch."""
    shards = Shards(folder)
    config = make_plan(SETTINGS, {}, shards, World(torch.device("cpu")), None).config
    windows = Windows(shards, config, "predictor", "train")
    windows.batch(0, 0, BATCH)
    return windows


def main(folder):
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        simulated = Path(scratch) / "shards"
        subprocess.run(
            [sys.executable, Path(__file__).with_name("simulated_shards.py"), simulated], check=True
        )
        before, began = psutil.Process().memory_info().rss, time.perf_counter()
        segments = start(simulated).shards.segments
        seconds, peak = time.perf_counter() - began, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        print(
            f"{segments.bars.sum():,} bars in {len(segments):,} segments: first batch after {seconds:.2f} s, "
            f"with a peak of {(peak - before) / 1e6:.0f} MB over the {before / 1e6:.0f} MB of imports"
        )
    windows = start(folder)
    for number, name in enumerate(("at first", "once the files are cached")):
        began = time.perf_counter()
        for step in range(number * STEPS, (number + 1) * STEPS):
            windows.batch(step, 0, BATCH)
        print(f"{STEPS * BATCH / (time.perf_counter() - began):,.0f} windows of 512 bars a second {name}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shards", type=Path)
    main(parser.parse_args().shards)
