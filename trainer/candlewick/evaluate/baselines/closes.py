"""Baselines that read closes alone, and are fitted by `arch`."""

from typing import Any

import numpy as np
from arch.univariate import GARCH, HARX, ConstantVariance, StudentsT, ZeroMean

from candlewick.windows.history import CLOSE, History
from candlewick_data.bars import Floats

# For returns of unit variance: where the search starts, and what stands if it fails.
TYPICAL_GARCH = np.array([0.05, 0.08, 0.87])
TYPICAL_GJR = np.array([0.05, 0.06, 0.04, 0.87, 6.0])  # with the asymmetry, and the degrees of freedom
HAR_LAGS = (1, 5, 22)


def random_walk(history: History, horizon: int, paths: int, random: np.random.Generator) -> Floats:
    """Returns log returns [paths, horizon] that are drawn from the history's own, less their mean."""
    returns, deviation = _standard_returns(history)
    if not returns.any():
        return np.zeros((paths, horizon))
    model = ZeroMean(returns, volatility=ConstantVariance(), rescale=False)
    return deviation * _bootstrapped(_fitted(model, np.ones(1)), horizon, paths, random)


def garch(history: History, horizon: int, paths: int, random: np.random.Generator) -> Floats:
    """Returns log returns [paths, horizon] of a GARCH(1,1) without drift."""
    returns, deviation = _standard_returns(history)
    if not returns.any():
        return np.zeros((paths, horizon))
    model = ZeroMean(returns, volatility=GARCH(), rescale=False)
    return deviation * _bootstrapped(_fitted(model, TYPICAL_GARCH), horizon, paths, random)


def gjr_garch(history: History, horizon: int, paths: int, random: np.random.Generator) -> Floats:
    """Returns log returns [paths, horizon] of a GJR-GARCH(1,1,1) without drift, with Student's t shocks."""
    returns, deviation = _standard_returns(history)
    if not returns.any():
        return np.zeros((paths, horizon))
    model = ZeroMean(returns, volatility=GARCH(o=1), distribution=StudentsT(seed=random), rescale=False)
    forecast = _fitted(model, TYPICAL_GJR).forecast(horizon=horizon, method="simulation", simulations=paths)
    return np.asarray(deviation * np.asarray(forecast.simulations.values)[-1])


def har_variances(history: History, horizon: int) -> Floats:
    """Returns variances [horizon], from a regression of squared returns on their recent means."""
    returns, deviation = _standard_returns(history)
    if not returns.any():
        return np.zeros(horizon)
    squares = returns**2
    lags = [lag for lag in HAR_LAGS if 4 * lag <= len(returns)]
    fitted = HARX(squares, lags=lags, rescale=False).fit(disp="off")
    ahead = fitted.forecast(horizon=horizon).mean.to_numpy()[-1]
    return np.asarray(ahead.clip(0, squares.max()) * deviation**2)  # least squares knows no bounds


def _fitted(model: ZeroMean, start: Floats) -> Any:
    fitted = model.fit(disp="off", show_warning=False, starting_values=start)
    return model.fix(start) if fitted.convergence_flag else fitted


def _bootstrapped(fitted: Any, horizon: int, paths: int, random: np.random.Generator) -> Floats:
    """Driftless returns [paths, horizon], whose shocks are drawn from the fit's own residuals."""
    shocks = np.asarray(fitted.std_resid)
    shocks = (shocks - shocks.mean()) / shocks.std()
    # arch's own bootstrap refuses fewer than 100 bars, and keeps the residuals' drift.
    forecast = fitted.forecast(
        horizon=horizon,
        method="simulation",
        simulations=paths,
        rng=lambda size: random.choice(shocks, size),
    )
    return np.asarray(forecast.simulations.values[-1])


def _standard_returns(history: History) -> tuple[Floats, float]:
    """Log returns of unit variance, or zeros if they do not vary, and their deviation."""
    returns = np.diff(np.log(history.bars[:, CLOSE]))
    deviation = float(returns.std())
    if deviation <= 1e-12:
        return np.zeros_like(returns), deviation
    # Rounded, or noise from the unit of the prices would steer a search where the likelihood is flat.
    return np.round(returns / deviation, 7), deviation
