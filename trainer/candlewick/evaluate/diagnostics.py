"""What only a Kronos model has: a tokenizer to judge, and whole candles to pass off as real."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy.stats import entropy, kurtosis
from torch import Tensor, nn

from candlewick.evaluate.kronos import Kronos
from candlewick.evaluate.records import load_json, save_json
from candlewick.forecast.decoding.batch import Batch
from candlewick.forecast.decoding.sampling import Sampling
from candlewick.model.config import LEVELS, MOVES
from candlewick.model.quantizer import to_tokens
from candlewick.model.tokenizer import Tokenizer
from candlewick.windows.history import CLOSE, HISTORY, PRICES
from candlewick.windows.scores import correlation, rank_correlation
from candlewick.windows.windows import Windows
from candlewick_data.bars import Floats
from candlewick_data.progress import quietly

TOKENIZED_WINDOWS = 256
MOST_SEQUENCES = 6000
FEWEST_SEQUENCES = 50
SHORTEST_SEQUENCE = 12
GENERATION = {LEVELS: Sampling(top_p=0.95), MOVES: Sampling()}  # the paper's is for levels
EPOCHS = 20
BATCH = 64
TRAINING_SHARE = 0.7


@dataclass
class Fidelity:
    """A tokenizer's `mae` and `mse` on normalised bars, and each codebook's share `used` and `perplexity`."""

    coarse: dict[str, float]
    full: dict[str, float]
    coarse_codes: dict[str, float]
    fine_codes: dict[str, float]


@dataclass
class Generation:
    """Generated sequences of one length beside the real ones, by `realism` and `stylised_facts`."""

    sequences: int
    bars: int
    discriminative_score: float
    train_on_synthetic_rank_ic: float
    train_on_real_rank_ic: float
    real: dict[str, float]
    generated: dict[str, float]


@dataclass
class Diagnostics:
    """What was found of one model's tokenizer and generated candles."""

    tokenizer: Fidelity
    generated: list[Generation]


def diagnose(model: Kronos, windows: Windows, folder: Path) -> Diagnostics:
    """Judges a model on these windows, unless the folder of its forecasts holds that result already."""
    path = folder / f"{windows.key}.json"
    if path.exists():
        return load_json(Diagnostics, path)
    sampler = model.forecaster.sampler(Sampling())
    contexts = [
        sampler.normalise(context)[0]
        for part in _thinned(windows, TOKENIZED_WINDOWS).by_horizon()
        for context in part.inputs().contexts
    ]
    generated = [
        _generation(model, _thinned(part, MOST_SEQUENCES))
        for part in windows.by_horizon()
        if len(part) >= FEWEST_SEQUENCES and part.table["horizon"].max() >= SHORTEST_SEQUENCE
    ]
    diagnostics = Diagnostics(fidelity(model.bundle.tokenizer, contexts), generated)
    save_json(diagnostics, path)
    return diagnostics


@torch.inference_mode()
def fidelity(tokenizer: Tokenizer, contexts: list[NDArray[np.float32]]) -> Fidelity:
    """Measures how well a tokenizer gives back normalised contexts, each [1, bars, d_in]."""
    config = tokenizer.config
    device = next(tokenizer.parameters()).device
    parts = []
    for context in contexts:
        bars = torch.from_numpy(context).to(device)
        latent, coarse, full, _ = tokenizer.eval()(bars)
        parts.append([each[0].cpu() for each in (latent, coarse - bars, full - bars)])
    latent, *errors = map(torch.cat, zip(*parts, strict=True))
    found = {
        name: {"mae": error.abs().mean().item(), "mse": error.square().mean().item()}
        for name, error in zip(("coarse", "full"), errors, strict=True)
    }
    codebooks = {"coarse_codes": config.s1_bits, "fine_codes": config.s2_bits}
    for (name, bits), tokens in zip(codebooks.items(), to_tokens(latent, config.s1_bits), strict=True):
        counts = np.bincount(tokens.numpy(), minlength=2**bits)
        found[name] = {"used": float((counts > 0).mean()), "perplexity": float(np.exp(entropy(counts)))}
    return Fidelity(**found)


def realism(real: Floats, generated: Floats, seed: int) -> dict[str, float]:
    """Scores how alike normalised sequences [pairs, bars, 6] are. The latest pairs are the test."""
    pairs = torch.tensor(np.stack([real, generated], axis=1)).float()
    cut = int(TRAINING_SHARE * len(real))
    labels = torch.tensor([1.0, 0.0]).repeat(len(pairs), 1)[..., None]
    early, late = (pairs[part].flatten(0, 1) for part in (slice(cut), slice(cut, None)))
    critic = _trained(early, labels[:cut].flatten(0, 1), 1, 32, F.binary_cross_entropy_with_logits, seed)
    mistakes = (critic(late) > 0) != labels[cut:].flatten(0, 1)

    known = real.shape[1] - max(real.shape[1] // 6, 3)

    def rank_ic_after_training_on(sequences: Tensor) -> float:
        moves = sequences[:, known:, PRICES] - sequences[:, known - 1, None, PRICES]
        forecast = _trained(sequences[:, :known], moves.flatten(1), 2, 64, F.mse_loss, seed)
        truth = real[cut:, known:, PRICES]
        return float(
            rank_correlation(forecast(pairs[cut:, 0, :known]).numpy().reshape(truth.shape), truth).mean()
        )

    return {
        "discriminative_score": mistakes.float().mean().item(),
        "train_on_synthetic_rank_ic": rank_ic_after_training_on(pairs[:cut, 1]),
        "train_on_real_rank_ic": rank_ic_after_training_on(pairs[:cut, 0]),
    }


def stylised_facts(returns: Floats) -> dict[str, float]:
    """Measures the tails and clustering of returns [sequences, bars], in units of a typical one."""
    sizes = np.abs(returns)
    return {
        "mean_size": float(sizes.mean()),
        "tail_99": float(np.quantile(sizes, 0.99)),
        "excess_kurtosis": float(kurtosis(returns, axis=None)),
        "clustering": correlation(sizes[:, 1:].reshape(1, -1), sizes[:, :-1].reshape(1, -1)).item(),
    }


def _generation(model: Kronos, windows: Windows) -> Generation:
    """One uncalibrated path for each window, beside what really followed."""
    normalised = []
    returns = []
    for batch in windows.batches(paths=1):
        inputs = batch.inputs(model.covariates)
        truth = batch.truth()
        with quietly():
            sampled = model.forecaster.sample(
                inputs.contexts,
                inputs.futures,
                1,
                model.seed,
                GENERATION[model.bundle.inputs],
                calibrated=False,
            )
        bars = np.stack([truth.bars, sampled[:, 0]])
        normalised.append(Batch.of([each.last(HISTORY) for each in inputs.contexts]).scale.normalise(bars))
        steps = np.diff(np.log(bars[..., CLOSE])) / truth.typical_returns[:, None]
        returns.append(steps[:, np.isfinite(truth.typical_returns)])
    real, generated = np.concatenate(normalised, axis=1)
    real_returns, generated_returns = np.concatenate(returns, axis=1)
    return Generation(
        sequences=len(real),
        bars=real.shape[1],
        **realism(real, generated, model.seed),
        real=stylised_facts(real_returns),
        generated=stylised_facts(generated_returns),
    )


def _trained(
    inputs: Tensor, targets: Tensor, layers: int, units: int, loss: Callable[..., Tensor], seed: int
) -> Callable[[Tensor], Tensor]:
    """An LSTM with a linear head on its last state."""
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(seed)
        lstm = nn.LSTM(inputs.size(-1), units, layers, batch_first=True)
        head = nn.Linear(units, targets.size(-1))

        def network(sequences: Tensor) -> Tensor:
            return torch.as_tensor(head(lstm(sequences)[0][:, -1]))

        optimizer = torch.optim.Adam([*lstm.parameters(), *head.parameters()])
        for _ in range(EPOCHS):
            for rows in torch.randperm(len(inputs)).split(BATCH):
                optimizer.zero_grad()
                loss(network(inputs[rows]), targets[rows]).backward()
                optimizer.step()
    return torch.no_grad()(network)


def _thinned(windows: Windows, most: int) -> Windows:
    return windows[np.linspace(0, len(windows) - 1, min(most, len(windows))).astype(int)]
