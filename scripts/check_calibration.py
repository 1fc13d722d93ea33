"""Measures a model's bands and its chance of "up" on the test split, with and without its calibration.

    python scripts/check_calibration.py MODEL SHARDS [--windows N] [--paths N] [--by-group]

Each asset class and frequency has equal weight. The horizon is 24 bars, after the longest context that fits.
"""

import argparse
from dataclasses import replace

import numpy as np
import pandas as pd

from candlewick.forecast.forecaster import Forecaster
from candlewick.forecast.history import CLOSE
from candlewick.forecast.holdout import covered, fair_crps
from candlewick.forecast.result import BANDS
from candlewick.forecast.sampling import Sampling
from candlewick.forecast.windows import Holdout, Windows
from candlewick_data.bars import Floats
from candlewick_data.shards import Shards


def scores(paths: Floats, windows: Windows) -> pd.DataFrame:
    """The mean scores of each group, at the first and the last bar."""
    last_closes = np.array([context.bars[-1, CLOSE] for context in windows.contexts])
    sampled, truth = paths[..., CLOSE] - last_closes[:, None, None], windows.moves
    up = (sampled > 0).mean(axis=1)
    brier = (up - (truth > 0)) ** 2 - up * (1 - up) / (sampled.shape[1] - 1)
    columns = {f"{level:.0%} band": covered(sampled, truth, level) for level in BANDS} | {
        "Brier": np.where(truth == 0, np.nan, brier),
        "CRPS": fair_crps(sampled, truth) / windows.typical_moves,
    }
    by_bar = {
        bar: pd.DataFrame({name: values[:, bar - 1] for name, values in columns.items()}, windows.groups)
        for bar in (1, truth.shape[1])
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

    forecaster, segments = Forecaster.load(options.model), options.shards.segments
    test = replace(Holdout.of_shards(options.shards), first=segments.test_start, stop=segments.bars)
    windows = test.draw(options.windows, forecaster.context, mixed=False)
    if windows is None or forecaster.correction is None:
        parser.error("This needs a calibrated model, and shards with a test split.")
    paths = forecaster.sampler(Sampling()).sample(windows.contexts, windows.futures, options.paths, seed=0)
    uncalibrated = scores(paths, windows)
    for series, context in zip(paths, windows.contexts, strict=True):
        forecaster.correction.apply(series, context, seed=0)
    table = pd.concat({"uncalibrated": uncalibrated, "calibrated": scores(paths, windows)}, names=["paths"])

    print(f"{len(paths):,} windows from {len(set(windows.groups))} groups, {options.paths} paths")
    print(table.groupby(["paths", "bar"], sort=False).mean().round(4).to_string())
    if options.by_group:
        print(table.loc["calibrated"].round(3).to_string())


if __name__ == "__main__":
    main()
