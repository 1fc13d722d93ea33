"""What a checkpoint makes of a validation window, for wandb."""

import pandas as pd
import torch
from matplotlib.figure import Figure

from candlewick.charts.reconstruction import reconstruction_chart
from candlewick.forecast.forecaster import Forecaster
from candlewick.model.bundle import Bundle
from candlewick.model.tokenizer import Tokenizer
from candlewick.train.models import assemble, build_tokenizer
from candlewick.train.run import Run
from candlewick.train.windows import Windows
from candlewick_data.bars import COLUMNS

HORIZON, PATHS = 24, 32


def draw(run: Run, windows: Windows, step: int) -> dict[str, Figure]:
    checkpoint = run.checkpoints(windows.stage).at(step)
    if windows.stage == "tokenizer":
        return {"reconstruction": _reconstruction(build_tokenizer(windows.config, None, checkpoint), windows)}
    return {"forecast": _forecast(assemble(run, windows.config, checkpoint), windows)}


@torch.no_grad()
def _reconstruction(tokenizer: Tokenizer, windows: Windows) -> Figure:
    batch = windows.batch(step=0, part=0, size=1)
    bars = batch.bars[:, : batch.length[0]]
    _, coarse, full = tokenizer.eval()(bars)
    return reconstruction_chart(bars[0].numpy(), coarse[0].numpy(), full[0].numpy())


def _forecast(bundle: Bundle, windows: Windows) -> Figure:
    cuts = windows.cuts(step=0)
    timestamps, bars = windows.read(cuts)
    longest = cuts.length.argmax()
    candles = pd.DataFrame(bars[longest], columns=list(COLUMNS)).assign(timestamp=timestamps[longest])
    candles = candles[: cuts.length[longest]]
    horizon = min(HORIZON, len(candles) // 4)
    history, truth = candles[:-horizon], candles[-horizon:]
    forecast = Forecaster(bundle, "cpu").forecast(
        history, horizon, PATHS, seed=0, timestamps=truth["timestamp"], calibrated=False
    )
    return forecast.plot(truth)
