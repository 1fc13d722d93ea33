"""What a model must beat. Each is fitted afresh on the history of every window."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import arch
import numpy as np

from candlewick.evaluate.baselines import closes
from candlewick.evaluate.baselines.log_har import log_har_variances
from candlewick.evaluate.baselines.ranges import RangeModel, draw_dates
from candlewick.evaluate.config import StudyConfig
from candlewick.evaluate.model import Model
from candlewick.windows.alignment import Origin, cohorts
from candlewick.windows.history import History
from candlewick.windows.prediction import Prediction
from candlewick.windows.windows import Inputs
from candlewick_data.bars import Floats, Integers
from candlewick_data.storage import hash_of

FITTED_BARS = 2048  # a likelihood over more takes longer, and describes an older market
WILDEST_LOG_RETURN = 10.0  # a fit with fat tails can run away, and no price may be infinite

Simulation = Callable[[History, int, int, np.random.Generator], Floats]


class Method(NamedTuple):
    """How a baseline forecasts, and the most bars that it reads."""

    predict: Callable[[Inputs, StudyConfig], Prediction]
    most_bars: int | None = None


class Baseline(Model):
    """One of `BASELINES`, by name."""

    pretrained = False

    def __init__(self, name: str, config: StudyConfig) -> None:
        self.name = name
        self.method = BASELINES[name]
        self.config = config
        self.fingerprint = hash_of(name, config.paths, config.seed, config.samples_jointly, arch.__version__)

    def bars_read(self, available: int, horizon: int) -> int:
        return min(available, self.method.most_bars or available)

    def predict(self, inputs: Inputs) -> Prediction:
        contexts = [each.last(self.bars_read(len(each), inputs.horizon)) for each in inputs.contexts]
        return self.method.predict(inputs._replace(contexts=contexts), self.config)


def _range(inputs: Inputs, config: StudyConfig) -> Prediction:
    contexts = inputs.contexts
    shared: dict[int, tuple[Integers, Integers]] = {}
    for members in cohorts(map(Origin.of, contexts)) if config.samples_jointly else ():
        if len(members) > 1:
            together = [contexts[index] for index in members]
            shared |= dict(
                zip(members, draw_dates(together, config.paths, inputs.horizon, config.seed), strict=True)
            )
    paths = []
    for index, (context, future) in enumerate(zip(contexts, inputs.futures, strict=True)):
        model = RangeModel.of(context, future)
        places, signs = shared.get(index) or model.draw(config.paths, context.random(config.seed))
        paths.append(model.simulate(places, signs))
    return Prediction.of_candles(np.array(paths), inputs)


def _simulated(simulate: Simulation, inputs: Inputs, config: StudyConfig) -> Prediction:
    steps = [
        simulate(context, inputs.horizon, config.paths, context.random(config.seed))
        for context in inputs.contexts
    ]
    log_returns = np.cumsum(steps, axis=-1).clip(-WILDEST_LOG_RETURN, WILDEST_LOG_RETURN)
    return Prediction(paths=np.expm1(log_returns).swapaxes(1, 2).astype(np.float32, order="C"))


def _log_har(inputs: Inputs, _: StudyConfig) -> Prediction:
    variances = list(map(log_har_variances, inputs.contexts, inputs.futures, strict=True))
    return Prediction(variances=np.array(variances, np.float32))


def _har(inputs: Inputs, _: StudyConfig) -> Prediction:
    variances = [closes.har_variances(context, inputs.horizon) for context in inputs.contexts]
    return Prediction(variances=np.array(variances, np.float32))


def _last_price(inputs: Inputs, _: StudyConfig) -> Prediction:
    return Prediction(paths=np.zeros((*inputs.futures.shape, 1), np.float32))


BASELINES = {
    "range": Method(_range),
    "gjr-garch": Method(partial(_simulated, closes.gjr_garch), FITTED_BARS),
    "log-har": Method(_log_har),
    "garch": Method(partial(_simulated, closes.garch), FITTED_BARS),
    "random-walk": Method(partial(_simulated, closes.random_walk), FITTED_BARS),
    "last-price": Method(_last_price, 1),
    "har": Method(_har, FITTED_BARS),
}
