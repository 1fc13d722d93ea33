"""What a checkpoint makes of a validation window, for wandb."""

import pandas as pd
import torch
from matplotlib.figure import Figure

from candlewick.charts.reconstruction import reconstruction_chart
from candlewick.forecast.covariates import visible
from candlewick.forecast.forecaster import Forecaster
from candlewick.forecast.history import History
from candlewick.forecast.result import Forecast
from candlewick.forecast.sampling import Sampling
from candlewick.model.bundle import Bundle
from candlewick.model.tokenizer import Tokenizer
from candlewick.train.data.windows import Windows
from candlewick.train.models import assemble, build_tokenizer
from candlewick.train.run import Run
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
    segment, start, length = (each[cuts.length.argmax()] for each in (cuts.segment, cuts.start, cuts.length))
    nanoseconds, bars = windows.shards.read(segment, start, start + length)
    timestamps, origin = nanoseconds.view("M8[ns]"), length - min(HORIZON, length // 4)
    values = visible(
        bundle.covariates, windows.shards.read_covariates(segment, start, start + length), origin
    )
    context, future = History(timestamps[:origin], bars[:origin], "", values), timestamps[origin:]
    (paths,) = Forecaster(bundle, "cpu").sampler(Sampling()).sample([context], future[None], PATHS, seed=0)
    truth = pd.DataFrame(bars[origin:], columns=list(COLUMNS)).assign(timestamp=future)
    return Forecast(paths, future, [context]).plot(truth)
