"""Times `Forecaster.forecast`, beside the official predictor if given a checkout of it.

    python scripts/benchmark_forecast.py [--official CHECKOUT] [--precision float32] [WORKLOAD...]

A workload is size:series:paths:context:horizon. Both sides load the same random weights, which take as
long as trained ones, and sample without truncation.
"""

import argparse
import logging
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd
import torch

from candlewick.forecast.forecaster import Forecaster

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support import random_bundle, random_walk

ON_CPU = ["small:1:20:400:24", "small:32:10:90:10"]
ON_GPU = ["small:32:10:400:24", "base:1:30:400:120"]


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()  # both sides return arrays on the host, so the device has finished
    return time.perf_counter() - start


def time_official(
    checkout: Path, model: Path, device: torch.device, series: list[pd.DataFrame], paths: int, horizon: int
) -> float:
    sys.path.insert(0, str(checkout))
    from model import Kronos, KronosPredictor, KronosTokenizer

    predictor = KronosPredictor(
        Kronos.from_pretrained(model / "predictor").eval(),
        KronosTokenizer.from_pretrained(model / "tokenizer").eval(),
        str(device),
    )

    def predict(bars: int) -> None:
        predictor.predict_batch(
            [candles.drop(columns="timestamp") for candles in series],
            [candles.timestamp for candles in series],
            [candles.timestamp[:bars] + pd.Timedelta(hours=len(candles)) for candles in series],
            bars,
            top_p=1.0,
            sample_count=paths,
            verbose=False,
        )

    predict(1)
    return seconds(partial(predict, horizon))


def run(workload: str, options: argparse.Namespace, folder: Path) -> str:
    size, *counts = workload.split(":")
    count, paths, context, horizon = map(int, counts)
    model = random_bundle(size).save(folder / size)
    series = [random_walk(context, seed) for seed in range(count)]
    candles = pd.concat(each.assign(symbol=f"S{index}") for index, each in enumerate(series))

    forecaster = Forecaster.load(model, device=options.device, precision=options.precision)
    forecast = partial(forecaster.forecast, candles, horizon, paths)
    first, *later = (seconds(forecast) for _ in range(options.repeats + 1))
    ours = statistics.median(later)
    row = f"{workload:22} {forecaster.device} {forecaster.dtype}  first {first:.3f} s  later {ours:.3f} s"
    if options.official:
        official = time_official(options.official, model, forecaster.device, series, paths, horizon)
        row += f"  official {official:.1f} s  {official / ours:.0f}× ({official / first:.0f}× at first)"
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=ON_GPU if torch.cuda.is_available() else ON_CPU)
    parser.add_argument("--official", type=Path, help="a checkout of github.com/shiyu-coder/Kronos")
    parser.add_argument("--device")
    parser.add_argument("--precision")
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()
    logging.getLogger("candlewick").setLevel(logging.ERROR)
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads")
    with tempfile.TemporaryDirectory() as folder:
        for workload in options.workloads:
            print(run(workload, options, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
