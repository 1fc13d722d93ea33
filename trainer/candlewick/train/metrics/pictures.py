"""What a checkpoint makes of a validation window, for wandb."""

import torch
from matplotlib.figure import Figure

from candlewick.charts.reconstruction import reconstruction_chart
from candlewick.forecast.forecaster import Forecaster
from candlewick.forecast.result import Forecast
from candlewick.model.bundle import Bundle
from candlewick.model.config import INPUT_COLUMNS
from candlewick.model.tokenizer import Tokenizer
from candlewick.train.data.windows import Windows
from candlewick.train.models import assemble, build_tokenizer
from candlewick.train.run import Run
from candlewick.windows.draw import HORIZON
from candlewick.windows.history import SHORTEST_HISTORY
from candlewick.windows.shards import ShardCorpus

PATHS = 32


def draw(run: Run, windows: Windows, step: int) -> dict[str, Figure]:
    """Draws a tokenizer's reconstruction or a predictor's forecast, from the checkpoint at this step."""
    checkpoint = run.checkpoints(windows.stage).at(step)
    if windows.stage == "tokenizer":
        return {"reconstruction": _reconstruction(build_tokenizer(windows.config, None, checkpoint), windows)}
    return {"forecast": _forecast(assemble(run, windows.config, checkpoint), windows)}


@torch.no_grad()
def _reconstruction(tokenizer: Tokenizer, windows: Windows) -> Figure:
    batch = windows.batch(step=0, part=0, size=1)
    bars = batch.bars[:, : batch.length[0]]
    _, coarse, full, _ = tokenizer.eval()(bars)
    return reconstruction_chart(
        bars[0].numpy(), coarse[0].numpy(), full[0].numpy(), INPUT_COLUMNS[tokenizer.config.inputs]
    )


def _forecast(bundle: Bundle, windows: Windows) -> Figure:
    cuts = windows.cuts(step=0)
    longest = cuts.length.argmax()
    segment = int(cuts.segment[longest])
    length = int(cuts.length[longest])
    horizon = min(HORIZON, length // 4)
    first = int(cuts.start[longest]) + length - horizon
    corpus = ShardCorpus(windows.shards, "validation")
    context = corpus.context(
        segment, first, max(length - horizon, SHORTEST_HISTORY), bundle.covariates, horizon
    )
    truth = corpus.read(segment, first, first + horizon)
    (paths,) = Forecaster(bundle, "cpu").sample([context], truth.timestamps[None], PATHS, 0, calibrated=False)
    return Forecast(paths, truth.timestamps, [context]).plot(truth.to_frame())
