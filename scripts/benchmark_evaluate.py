"""Times `evaluate_models` on saved forecasts, `backtest` with saved signals or a model, and `audit`."""

import argparse
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

from candlewick import audit, backtest, evaluate_models, prepare

sys.path.append(str(Path(__file__).parents[1]))
from candlewick.evaluate import loading
from candlewick.evaluate.model import Model
from candlewick.forecast.decoding.dense import DenseSampler
from candlewick.forecast.decoding.moves import MovesSampler
from candlewick.windows.prediction import Prediction
from candlewick.windows.windows import Windows
from tests.support import random_bundle, random_moves_bundle, random_walk


class Noise(Model):
    """Fills the folder of forecasts quickly."""

    name = fingerprint = "noise"

    def predict(self, inputs):
        steps = np.random.default_rng(0).standard_normal((*inputs.futures.shape, 100), np.float32)
        return Prediction(paths=0.01 * steps.cumsum(axis=1))


def scoring(folder, windows=100_000):
    series = [random_walk(800 + windows // 45, seed).assign(symbol=f"S{seed}") for seed in range(50)]
    pd.concat(series).to_parquet(folder / "candles.parquet")
    prepare(folder / "candles.parquet", folder / "shards")
    loading.load_model = lambda *_: Noise()
    Windows._futures = property(lambda self: np.zeros((len(self), 24), "M8[ns]"))
    settings = {"windows": int(windows), "assets": 50, "since": "2020-02-01", "baselines": []}
    work = partial(evaluate_models, folder / "shards", "noise", folder / "out", settings)
    print(work().scope)
    return work


def trading(folder, stocks=300, days=1260):
    series = [random_walk(days, seed, frequency="B").assign(symbol=f"S{seed}") for seed in range(stocks)]
    candles = pd.concat(series)
    candles.to_parquet(folder / "candles.parquet")
    signals = candles[["timestamp", "symbol"]].assign(signal=np.random.default_rng(0).random(len(candles)))
    signals.to_parquet(folder / "signals.parquet")
    print(f"{stocks} stocks over {days} days")
    return partial(backtest, folder / "candles.parquet", folder / "signals.parquet", folder / "out")


def signals(folder, size="tiny", stocks=20, days=250):
    """Backtests untrained models of one size, with and without one pass for many origins."""
    series = [
        random_walk(1024 + days, seed, frequency="B").assign(symbol=f"S{seed}") for seed in range(stocks)
    ]
    candles = pd.concat(series)
    settings = {"since": str(series[0]["timestamp"].iloc[-days].date()), "strategy": {"top": 5}}
    levels = random_bundle(size)
    moves = random_moves_bundle(window=levels.context, size=size)

    def timed(name, bundle, **changes):
        start = time.perf_counter()
        backtest(candles, {"model": bundle}, folder / name, settings | changes)
        print(f"{name}: {time.perf_counter() - start:.1f} s")

    print(f"{stocks} stocks over {days} days, with a context of {levels.context} bars")
    timed("levels from 90 bars", levels, context=90)
    timed("levels", levels)
    timed("moves", moves)
    with mock.patch.object(DenseSampler, "sample", MovesSampler.sample):
        timed("moves with a pass for each origin", moves)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["scoring", "backtest", "signals", "audit"])
    parser.add_argument("size", nargs="*", help="the windows; the stocks and days; or the model's size")
    options = parser.parse_args()
    task, size = options.task, options.size
    with tempfile.TemporaryDirectory() as scratch:
        if task == "signals":
            work = partial(signals, Path(scratch), *size[:1], *map(int, size[1:]))
        elif task == "audit":
            work = partial(audit, random_bundle(*size or ["mini"]))
        else:
            work = {"scoring": scoring, "backtest": trading}[task](Path(scratch), *map(int, size))
        start = time.perf_counter()
        work()
        print(f"{task}: {time.perf_counter() - start:.2f} s")
