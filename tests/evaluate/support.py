import numpy as np

from candlewick import evaluate_models
from candlewick.evaluate.config import EvaluateConfig, context_rules
from candlewick.evaluate.selection import select_windows
from candlewick.windows.files import read_corpus
from candlewick.windows.history import split_series
from candlewick.windows.shards import ShardCorpus
from candlewick.windows.windows import Inputs
from candlewick_data.clean import CleaningConfig
from candlewick_data.read import ReadConfig
from candlewick_data.shards import Shards
from candlewick_data.staging import holds_shards
from tests.support import random_walk

SMALL = {
    "windows": 60,
    "context": 48,
    "horizon": 4,
    "paths": 20,
    "baselines": ["last-price"],
    "diagnostics": False,
}


def markets():
    stocks = {f"stock/us/1d/S{seed}": random_walk(900, seed, frequency="B") for seed in range(6)}
    return stocks | {"crypto/binance/1h/C": random_walk(900, 9, start="2023-05-01")}


def write_markets(folder, series):
    for name, candles in series.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        candles.to_parquet(folder / f"{name}.parquet")
    return folder


def evaluate(data, models, out, **settings):
    return evaluate_models(data, models, out, SMALL | settings)


def open_data(folder):
    if holds_shards([folder]):
        return ShardCorpus(Shards(folder), "test")
    return read_corpus([folder], ReadConfig(), context_rules(), CleaningConfig())


def windows_of(folder, **settings):
    return select_windows(open_data(folder), EvaluateConfig(**SMALL | settings))[0]


def inputs_of(frames, horizon):
    contexts = [split_series(frame)[0] for frame in frames]
    steps = np.arange(1, horizon + 1) * np.timedelta64(1, "h")
    futures = np.array([context.timestamps[-1] + steps for context in contexts])
    return Inputs(list(map(str, range(len(frames)))), contexts, futures)


class Walker:
    """A model that knows the true law of the test markets, but for `width`, and notes what it is given."""

    def __init__(self, width=1.0, version=None, paths=20):
        self.width, self.version, self.paths, self.calls = width, version, paths, []

    def __call__(self, candles, timestamps):
        self.calls.append((candles, timestamps))
        random = np.random.default_rng(int(candles["volume"].iloc[-1] * 1000))
        steps = random.normal(0, 0.01 * self.width, (self.paths, len(timestamps)))
        return candles["close"].iloc[-1] * np.exp(steps.cumsum(axis=1))
