"""Helpers shared by the tests."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from candlewick.model.bundle import Bundle
from candlewick.model.config import PredictorConfig, TokenizerConfig
from candlewick.model.predictor import Predictor
from candlewick.model.tokenizer import Tokenizer
from candlewick_data.settings import CONFIGS, read_settings

ROOT = Path(__file__).parents[1]
PARITY = ROOT / "tests" / "parity"


def random_walk(bars, seed=0, start="2020-01-01", frequency="1h", price=100.0, volatility=0.01):
    """Valid candles of a driftless random walk."""
    rng = np.random.default_rng(seed)
    ticks = price * np.exp(np.cumsum(rng.normal(0, volatility / 2, bars * 4 + 1)))
    return candles_of(ticks, rng, start, frequency)


def candles_of(ticks, rng, start, frequency):
    """Candles of four steps each, with random volumes."""
    within = np.lib.stride_tricks.sliding_window_view(ticks, 5)[::4]
    bars = len(within)
    volume = rng.lognormal(8, 0.5, bars)
    return pd.DataFrame(
        {
            "timestamp": pd.date_range(start, periods=bars, freq=frequency),
            "open": within[:, 0],
            "high": within.max(axis=1),
            "low": within.min(axis=1),
            "close": within[:, -1],
            "volume": volume,
            "amount": volume * within.mean(axis=1),
        }
    )


def equal_correlations(series, correlation):
    return np.full((series, series), correlation) + (1 - correlation) * np.eye(series)


def correlated_walks(correlations, bars, seed=0, frequency="1D", freedom=None):
    """Candles of S0, S1 and so on, whose returns are Gaussian, or Student's t with this `freedom`."""
    rng = np.random.default_rng(seed)
    steps = rng.normal(0, 0.005, (4 * bars, len(correlations))) @ np.linalg.cholesky(correlations).T
    if freedom:
        steps /= np.sqrt(rng.chisquare(freedom, bars) / freedom).repeat(4)[:, None]
    ticks = 100 * np.exp(np.insert(steps, 0, 0, axis=0).cumsum(axis=0))
    return {f"S{number}": candles_of(own, rng, "2020-01-01", frequency) for number, own in enumerate(ticks.T)}


def candlewick(*arguments, check=True, **options):
    """Runs the command line in a new process."""
    command = [sys.executable, "-m", "candlewick", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def random_bundle(size="tiny", seed=0, **changes):
    """An untrained model of a preset size, with `changes` to both architectures."""
    preset = read_settings(CONFIGS / "models" / f"{size}.yaml")
    torch.manual_seed(seed)
    tokenizer = Tokenizer(TokenizerConfig(**preset["tokenizer"]["architecture"] | changes))
    predictor = Predictor(PredictorConfig(**preset["predictor"]["architecture"] | changes))
    return Bundle(tokenizer.eval(), predictor.eval(), preset["window"])


def random_moves_bundle(seed=0, window=64, size="tiny"):
    """An untrained model that reads moves."""
    layers = read_settings(CONFIGS / "models" / f"{size}.yaml"), read_settings(CONFIGS / "moves.yaml")

    def architecture(stage):
        return layers[0][stage]["architecture"] | layers[1][stage]["architecture"]

    torch.manual_seed(seed)
    tokenizer = Tokenizer(TokenizerConfig(**architecture("tokenizer")))
    predictor = Predictor(PredictorConfig(**architecture("predictor")))
    return Bundle(tokenizer.eval(), predictor.eval(), window)


def eventful_walk(bars, seed=0):
    """A random walk whose volatility triples where `event` is "earnings". `noise` tells nothing."""
    rng = np.random.default_rng([seed, 1])
    event = rng.random(bars) < 0.15
    candles = random_walk(bars, seed, volatility=np.append(0, np.repeat(np.where(event, 0.03, 0.01), 4)))
    noise = np.where(rng.random(bars) < 0.1, np.nan, rng.normal(size=bars))
    return candles.assign(event=np.where(event, "earnings", "none"), noise=noise)


def with_covariates(bundle, *covariates):
    """The bundle, reading these with random weights."""
    bundle.predictor.set_covariates(covariates)
    weight = bundle.predictor.projection.weight
    torch.nn.init.normal_(weight, std=0.3, generator=torch.Generator().manual_seed(0))
    return bundle
