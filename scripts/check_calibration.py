"""Measures a model's bands and its chance of "up" on the test split, with and without its calibration.

    python scripts/check_calibration.py MODEL SHARDS [--windows N] [--paths N] [--by-group]

Each asset class and frequency has equal weight. The horizon is 24 bars.
"""

import argparse

import pandas as pd

from candlewick.forecast.forecaster import Forecaster
from candlewick.windows.draw import draw_held_out
from candlewick.windows.prediction import Prediction
from candlewick.windows.scores import Scores, score
from candlewick.windows.shards import ShardCorpus
from candlewick_data.shards import Shards

SHOWN = ["coverage_50", "coverage_80", "coverage_90", "brier", "crps"]


def by_group(scores: Scores, groups: pd.Series) -> pd.DataFrame:
    """The mean scores of each group, at the first and the last bar."""
    by_bar = {
        bar: pd.DataFrame({name: scores.by_bar[name][:, bar - 1] for name in SHOWN}, groups)
        for bar in (1, scores.by_bar["crps"].shape[1])
    }
    return pd.concat(by_bar, names=["bar", "group"]).groupby(["bar", "group"]).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("shards", type=Shards)
    parser.add_argument("--windows", type=int, default=4800)
    parser.add_argument("--paths", type=int, default=32)
    parser.add_argument("--by-group", action="store_true")
    options = parser.parse_args()

    forecaster = Forecaster.load(options.model)
    windows = draw_held_out(ShardCorpus(options.shards, "test"), options.windows, forecaster.context)
    if not windows or forecaster.correction is None:
        parser.error("This needs a calibrated model, and shards with a test split.")
    inputs = windows.inputs(forecaster.covariates)
    tables = {}
    for name, calibrated in (("uncalibrated", False), ("calibrated", True)):
        paths = forecaster.sample(inputs.contexts, inputs.futures, options.paths, 0, calibrated=calibrated)
        scores = score(Prediction.of_candles(paths, inputs), windows.truth())
        tables[name] = by_group(scores, windows.table["group"])
    table = pd.concat(tables, names=["paths"])

    print(f"{len(windows):,} windows from {windows.table['group'].nunique()} groups, {options.paths} paths")
    print(table.groupby(["paths", "bar"], sort=False).mean().round(4).to_string())
    if options.by_group:
        print(table.loc["calibrated"].round(3).to_string())


if __name__ == "__main__":
    main()
