"""What a model must beat. Each is fitted afresh on the context of every window."""

from collections.abc import Callable

import arch
import numpy as np
from arch.univariate import GARCH, HARX, ConstantVariance, ZeroMean
from arch.univariate.volatility import VolatilityProcess

from candlewick.evaluate.config import StudyConfig
from candlewick.evaluate.model import Model
from candlewick.windows.history import CLOSE, History
from candlewick.windows.prediction import Prediction
from candlewick.windows.windows import Inputs
from candlewick_data.bars import Floats
from candlewick_data.storage import hash_of

# For returns of unit variance: where the search starts, and what stands if it fails.
TYPICAL_GARCH = np.array([0.05, 0.08, 0.87])
HAR_LAGS = (1, 5, 22)


class Baseline(Model):
    """One of `BASELINES`, by name."""

    pretrained = False

    def __init__(self, name: str, config: StudyConfig) -> None:
        self.name = name
        self.config = config
        self.fingerprint = hash_of(name, config.paths, config.seed, arch.__version__)

    def predict(self, inputs: Inputs) -> Prediction:
        return BASELINES[self.name](inputs, self.config)


def last_price(inputs: Inputs, _: StudyConfig) -> Prediction:
    """Forecasts no change."""
    return Prediction(paths=np.zeros((*inputs.futures.shape, 1), np.float32))


def random_walk(inputs: Inputs, config: StudyConfig) -> Prediction:
    """Draws steps from the context's own log returns, less their mean."""
    return _bootstrapped(inputs, config, ConstantVariance())


def garch(inputs: Inputs, config: StudyConfig) -> Prediction:
    """Simulates a GARCH(1,1) without drift."""
    return _bootstrapped(inputs, config, GARCH())


def har(inputs: Inputs, _: StudyConfig) -> Prediction:
    """Regresses a bar's squared return on the means of the last 1, 5 and 22."""
    variances = np.zeros(inputs.futures.shape, np.float32)
    for row, context in enumerate(inputs.contexts):
        returns, deviation = _standard_returns(context)
        if returns.any():
            squares = returns**2
            lags = [lag for lag in HAR_LAGS if 4 * lag <= len(returns)]
            fitted = HARX(squares, lags=lags, rescale=False).fit(disp="off")
            ahead = fitted.forecast(horizon=inputs.horizon).mean.to_numpy()[-1]
            variances[row] = ahead.clip(0, squares.max()) * deviation**2  # least squares knows no bounds
    return Prediction(variances=variances)


BASELINES: dict[str, Callable[[Inputs, StudyConfig], Prediction]] = {
    "garch": garch,
    "random-walk": random_walk,
    "last-price": last_price,
    "har": har,
}


def _bootstrapped(inputs: Inputs, config: StudyConfig, volatility: VolatilityProcess) -> Prediction:
    steps = np.array([_simulate(context, inputs.horizon, config, volatility) for context in inputs.contexts])
    return Prediction(paths=np.expm1(steps.cumsum(axis=-1)).swapaxes(1, 2).astype(np.float32, order="C"))


def _simulate(context: History, horizon: int, config: StudyConfig, volatility: VolatilityProcess) -> Floats:
    """Driftless log returns [paths, horizon], whose shocks are drawn from the fit's own residuals."""
    returns, deviation = _standard_returns(context)
    if not returns.any():
        return np.zeros((config.paths, horizon))
    model = ZeroMean(returns, volatility=volatility, rescale=False)
    start = TYPICAL_GARCH if isinstance(volatility, GARCH) else np.ones(1)
    fitted = model.fit(disp="off", show_warning=False, starting_values=start)
    settled = model.fix(start) if fitted.convergence_flag else fitted
    random = context.random(config.seed)
    shocks = np.asarray(settled.std_resid)
    shocks = (shocks - shocks.mean()) / shocks.std()
    # arch's own bootstrap refuses fewer than 100 bars, and keeps the residuals' drift.
    forecast = settled.forecast(
        horizon=horizon,
        method="simulation",
        simulations=config.paths,
        rng=lambda size: random.choice(shocks, size),
    )
    return np.asarray(forecast.simulations.values)[-1] * deviation  # type: ignore[no-any-return]


def _standard_returns(context: History) -> tuple[Floats, float]:
    """Log returns of unit variance, or zeros if they do not vary, and their deviation."""
    returns = np.diff(np.log(context.bars[:, CLOSE]))
    deviation = float(returns.std())
    return returns / deviation if deviation > 1e-12 else np.zeros_like(returns), deviation
