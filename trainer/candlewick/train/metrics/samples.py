"""What a model makes of a few validation windows."""

import numpy as np
import torch

from candlewick.forecast.forecaster import Forecaster
from candlewick.model.bundle import Bundle
from candlewick.model.config import INPUT_COLUMNS
from candlewick.model.tokenizer import Tokenizer
from candlewick.report.run import Reconstruction, SampleFan
from candlewick.train.data.windows import Windows
from candlewick.windows.draw import HORIZON
from candlewick.windows.history import SHORTEST_HISTORY
from candlewick.windows.shards import ShardCorpus

PATHS = 32


@torch.no_grad()
def reconstruct(tokenizer: Tokenizer, windows: Windows) -> Reconstruction:
    """Encodes and decodes the first window."""
    batch = windows.batch(step=0, part=0, size=1)
    bars = batch.bars[:, : batch.length[0]]
    _, coarse, full, _ = tokenizer.eval()(bars)
    columns = INPUT_COLUMNS[tokenizer.config.inputs]
    return Reconstruction(bars[0].numpy(), coarse[0].numpy(), full[0].numpy(), columns)


def sample_fans(bundle: Bundle, windows: Windows, count: int, device: str | None = "cpu") -> list[SampleFan]:
    """Forecasts the last bars of the longest windows of the first batch."""
    cuts = windows.cuts(step=0)
    chosen = np.argsort(-cuts.length, kind="stable")[:count]
    horizon = min(HORIZON, max(int(cuts.length[chosen].min()) // 4, 1))
    corpus = ShardCorpus(windows.shards, "validation")
    contexts = []
    truths = []
    for segment, stop in zip(
        cuts.segment[chosen].tolist(), (cuts.start + cuts.length)[chosen].tolist(), strict=True
    ):
        length = max(windows.config.window, SHORTEST_HISTORY)
        contexts.append(corpus.context(segment, stop - horizon, length, bundle.covariates, horizon))
        truths.append(corpus.read(segment, stop - horizon, stop))
    futures = np.stack([truth.timestamps for truth in truths])
    paths = Forecaster(bundle, device).sample(contexts, futures, PATHS, 0)
    return list(map(SampleFan, contexts, paths, truths, strict=True))
