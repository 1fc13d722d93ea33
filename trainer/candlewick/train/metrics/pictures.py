"""What a checkpoint makes of a validation window, as figures for wandb."""

from matplotlib.figure import Figure

from candlewick.charts.reconstruction import reconstruction_chart
from candlewick.forecast.result import Forecast
from candlewick.train.data.windows import Windows
from candlewick.train.metrics.samples import reconstruct, sample_fans
from candlewick.train.models import assemble, build_tokenizer
from candlewick.train.run import Run


def draw(run: Run, windows: Windows, step: int) -> dict[str, Figure]:
    """Draws a tokenizer's reconstruction or a predictor's forecast, from the checkpoint at this step."""
    checkpoint = run.checkpoints(windows.stage).at(step)
    if windows.stage == "tokenizer":
        tokenizer = build_tokenizer(windows.config, None, checkpoint)
        return {"reconstruction": reconstruction_chart(*reconstruct(tokenizer, windows))}
    ((context, paths, truth),) = sample_fans(assemble(run, windows.config, checkpoint), windows, count=1)
    return {"forecast": Forecast(paths, truth.timestamps, [context]).plot(truth.to_frame())}
