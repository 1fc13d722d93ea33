"""Measures joint forecasts: their correlations, their cost, and the risk of baskets of real candles.

python scripts/benchmark_joint.py correlation MODEL
python scripts/benchmark_joint.py speed MODEL
python scripts/benchmark_joint.py baskets MODEL --data CANDLES --out DIR since=2019-01-01 windows=2000
"""

import argparse
import resource
import sys
import time
from pathlib import Path

import numpy as np

from candlewick import Forecaster, evaluate_models
from candlewick.forecast.sources import read_histories
from candlewick_data.settings import read_settings

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support import correlated_walks, equal_correlations

HORIZON = 24
BARS = (1, 2, 6, 12, 24)


def correlation(model: str) -> None:
    """Prints the mean correlation of paths, for walks with a known one."""
    forecaster = Forecaster.load(model)
    for paths, repeats in ((100, 16), (1000, 3)):
        for true in (0.0, 0.5, 0.8, 0.9, -0.7):
            found = []
            for seed in range(repeats):
                walks = correlated_walks(equal_correlations(2, true), 1100, seed)
                forecast = forecaster.forecast(walks, HORIZON, paths, seed)
                found.append([np.corrcoef(forecast.returns(bars))[0, 1] for bars in BARS])
            print(f"{paths} paths, true {true}, at bars {BARS}: {np.mean(found, axis=0).round(2)}")


def speed(model: str, counts: list[int]) -> None:
    """Prints the CPU time of independent and joint forecasts, and the peak memory after each."""
    forecaster = Forecaster.load(model)
    forecaster.forecast(correlated_walks(equal_correlations(2, 0.5), 100), HORIZON)  # imports
    for series in counts:
        histories = read_histories(correlated_walks(equal_correlations(series, 0.5), 1100))
        seconds: dict[bool, list[float]] = {False: [], True: []}
        peaks = {}
        for joint in [False, True] * max(min(200 // series, 7), 1):
            start = time.process_time()
            forecaster.forecast(histories, HORIZON, seed=0, joint=joint)
            seconds[joint].append(time.process_time() - start)
            peaks.setdefault(joint, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6)
        alone, together = (np.median(seconds[joint]) for joint in (False, True))
        print(
            f"{series} series: {alone:.2f} s independent, {together:.2f} s joint ({together / alone:.2f}x); "
            f"peak {peaks[False]:.2f} GB, then {peaks[True]:.2f} GB"
        )


def baskets(model: str, data: list[str], out: str, overrides: list[str]) -> None:
    """Prints the breaches of baskets, and their pinball loss beside independent paths and `range`."""
    settings = {"baselines": ["range"], "diagnostics": False} | read_settings(overrides=overrides)
    results = evaluate_models(data, {"model": model}, out, settings)
    print(results.scope, results.origin_counts["all"], "origins.")
    for subject, found in results.joint.items():
        rows = {
            "model": (found.scores["all"]["model"], "breach"),
            "range": (found.scores["all"]["range"], "breach"),
            "over independent": (found.over_independent["all"]["model"], ""),
            "over range": (found.over_range["all"]["model"], ""),
        }
        for name, (scores, kind) in rows.items():
            scale = 100 if kind else 1
            cells = [
                f"{key} {scale * each.value:.2f} (p {each.p:.2f})"
                for key, each in scores.items()
                if key.startswith(kind)
            ]
            if cells:
                print(f"{subject}, {name}: {', '.join(cells)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["correlation", "speed", "baskets"])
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
    else:
        baskets(options.model, options.data, options.out, options.overrides)
