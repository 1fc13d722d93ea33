"""Measures joint forecasts: their correlations, their cost, and the risk of baskets of real candles.

python scripts/benchmark_joint.py correlation MODEL
python scripts/benchmark_joint.py speed MODEL --series 50 --series 2000
python scripts/benchmark_joint.py batches MODEL
python scripts/benchmark_joint.py baskets MODEL --data CANDLES --out DIR since=2019-01-01 assets=10
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np

from candlewick import Forecaster, evaluate_models
from candlewick.forecast.sources import Histories, read_histories
from candlewick.windows.significance import Estimate
from candlewick_data.settings import read_settings

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support import correlated_walks, equal_correlations

HORIZON = 24
BARS = (1, 2, 6, 12, 24)
PROCESS = Path("/proc/self")


def correlation(model: str) -> None:
    """Prints the mean correlation of paths and its standard error, for walks with a known one."""
    forecaster = Forecaster.load(model)
    for paths, repeats in ((100, 24), (1000, 6)):
        for true in (0.0, 0.5, 0.8, 0.9, -0.7):
            found = []
            for seed in range(repeats):
                forecast = forecaster.forecast(_walks(2, true, seed), HORIZON, paths, seed)
                found.append([np.corrcoef(forecast.returns(bars))[0, 1] for bars in BARS])
            mean = np.mean(found, axis=0).round(3)
            error = np.std(found, axis=0, ddof=1).max() / np.sqrt(repeats)
            print(f"{paths} paths, true {true}, at bars {BARS}: {mean}, standard error up to {error:.3f}")


def speed(model: str, counts: list[int]) -> None:
    """Prints the CPU time of independent and joint forecasts, and the most memory that each adds."""
    forecaster = Forecaster.load(model)
    forecaster.forecast(_walks(2), HORIZON)  # imports
    for series in counts:
        histories = _walks(series)
        seconds: dict[bool, list[float]] = {False: [], True: []}
        peaks = {False: 0.0, True: 0.0}
        before = _memory_gb("VmRSS")
        for joint in [False, True] * max(min(150 // series, 9), 1):
            (PROCESS / "clear_refs").write_text("5")  # forgets the peak so far
            start = time.process_time()
            size = forecaster.forecast(histories, HORIZON, seed=0, joint=joint).paths.nbytes / 1e9
            seconds[joint].append(time.process_time() - start)
            peaks[joint] = max(peaks[joint], _memory_gb("VmHWM") - before - size)
        alone, together = (np.median(seconds[joint]) for joint in (False, True))
        print(
            f"{series} series: {alone:.2f} s independent, {together:.2f} s joint ({together / alone:.2f}x); "
            f"{peaks[False]:.2f} and {peaks[True]:.2f} GB beside {size:.2f} GB of paths"
        )


def batches(model: str) -> None:
    """Prints how far the returns of joint paths differ between large batches and small ones."""
    histories = _walks(100)
    whole, split = (
        Forecaster.load(model, memory_gb=budget).forecast(histories, HORIZON, seed=0).returns()
        for budget in (0.5, 0.02)
    )
    differences = np.abs(whole - split) / whole.std()
    changed = (differences > 0.01).sum()
    print(f"{changed} of {whole.size} paths differ by 1% of their spread. The most: {differences.max():.1e}")


def baskets(model: str, data: list[str], out: str, overrides: list[str]) -> None:
    """Prints the breaches of baskets in percent, and their errors beside independent paths and `range`."""
    settings = {"baselines": ["range"], "diagnostics": False} | read_settings(overrides=overrides)
    results = evaluate_models(data, {"model": model}, out, settings)
    print(results.scope, results.origin_counts["all"], "origins.")
    for subject, found in results.joint.items():
        for name, scores in found.scores["all"].items():
            _print(f"{subject}, {name}", {key: scores[key] for key in scores if "breach" in key}, scale=100)
        for name, scores in found.over_independent["all"].items():
            _print(f"{subject}, {name} over independent", scores)
        _print(f"{subject}, model over range", found.over_range["all"]["model"])


def _print(title: str, scores: dict[str, Estimate], scale: int = 1) -> None:
    for key, each in scores.items():
        interval = f"{scale * each.low:.2f} to {scale * each.high:.2f}"
        print(f"{title}, {key}: {scale * each.value:.2f} ({interval}, p {each.p:.3f})")


def _walks(series: int, true: float = 0.5, seed: int = 0) -> Histories:
    return read_histories(correlated_walks(equal_correlations(series, true), 1100, seed))


def _memory_gb(field: str) -> float:
    status = (PROCESS / "status").read_text().split()
    return int(status[status.index(f"{field}:") + 1]) * 1024 / 1e9


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["correlation", "speed", "batches", "baskets"])
    parser.add_argument("model")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--series", type=int, action="append")
    parser.add_argument("--data", action="append")
    parser.add_argument("--out")
    options = parser.parse_intermixed_args()
    if options.part == "correlation":
        correlation(options.model)
    elif options.part == "speed":
        speed(options.model, options.series or [2, 5, 50, 2000])
    elif options.part == "batches":
        batches(options.model)
    else:
        baskets(options.model, options.data, options.out, options.overrides)
