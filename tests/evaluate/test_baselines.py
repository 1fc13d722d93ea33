import numpy as np
import pandas as pd
import pytest
from arch.univariate import GARCH, StudentsT, ZeroMean
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import kurtosis

from candlewick.evaluate.baselines import BASELINES, Baseline
from candlewick.evaluate.baselines.ranges import RangeModel, log_moves
from candlewick.evaluate.config import StudyConfig
from candlewick.windows.history import CLOSE, HIGH, LOW, OPEN, VOLUME, History
from candlewick.windows.windows import Inputs

HOUR = np.timedelta64(1, "h")


def market(sigmas, seed=0):
    """Hourly bars of a Brownian motion with these deviations, whose volume follows them."""
    random = np.random.default_rng(seed)
    steps = random.normal(size=(len(sigmas), 16)) * sigmas[:, None] / 4
    prices = 100 * np.exp(steps.cumsum()).reshape(steps.shape)
    prices = np.column_stack([np.append(100, prices[:-1, -1]), prices])
    volumes = 1e5 * sigmas * random.gamma(20, 1 / 20, len(sigmas))
    bars = [prices[:, 0], prices.max(axis=1), prices.min(axis=1), prices[:, -1], volumes, volumes * 100]
    times = pd.date_range("2024-01-01", periods=len(sigmas), freq="h").to_numpy("M8[ns]")
    return History(times, np.column_stack(bars))


def future_of(history, horizon):
    return history.timestamps[-1] + HOUR * np.arange(1, horizon + 1)


def predict(name, history, horizon=24, paths=2000):
    inputs = Inputs(["0"], [history], future_of(history, horizon)[None])
    return Baseline(name, StudyConfig(paths=paths)).predict(inputs)


def deviations(name, history, horizon=24):
    """Of each coming bar's log return."""
    prediction = predict(name, history, horizon)
    if prediction.paths is None:
        return np.sqrt(prediction.variances[0])
    return np.diff(np.log1p(prediction.paths[0]), axis=0, prepend=0).std(axis=1)


@pytest.mark.parametrize("name", ["range", "gjr-garch", "log-har"])
def test_a_steady_market_keeps_its_volatility_and_a_storm_fades(name):
    steady = np.full(1000, 0.01)
    assert deviations(name, market(steady)).mean() == pytest.approx(0.01, rel=0.12)
    spells = np.tile(np.repeat([0.005, 0.02], [151, 37]), 6)
    after_storm = deviations(name, market(spells), 6)
    after_calm = deviations(name, market(spells[:-60]), 6)
    assert 1.5 * after_calm.mean() < after_storm.mean() < 0.025


@pytest.mark.parametrize("name", ["range", "log-har"])
def test_busy_hours_and_quiet_weekends_are_foreseen(name):
    hours = np.arange(24 * 54)  # from a Monday to the end of a Friday
    sigmas = np.where(hours % 24 == 14, 0.03, 0.01) * np.where(hours // 24 % 7 >= 5, 0.4, 1)
    monday_and_saturday = deviations(name, market(sigmas), 72).reshape(3, 24)[[2, 0]]
    usual = np.delete(monday_and_saturday, 14, axis=1).mean(axis=1)
    np.testing.assert_allclose(monday_and_saturday[:, 14] / usual, 3, rtol=0.2)
    assert usual[1] / usual[0] == pytest.approx(0.4, abs=0.12)


def test_the_range_model_forecasts_a_volume_that_was_recorded_only_of_late():
    history = market(np.full(1000, 0.01))
    closes = predict("range", history).paths
    history.bars[:700, VOLUME:] = 0
    prediction = predict("range", history)
    assert prediction.volumes.min() > 0
    assert np.median(prediction.volumes[0, 0]) * history.typical_volume == pytest.approx(1000, rel=0.2)
    np.testing.assert_array_equal(prediction.paths, closes)


def test_the_range_model_foresees_the_volume_of_a_busy_hour_and_has_no_drift():
    history = market(np.where(np.arange(24 * 50) % 24 == 14, 0.03, 0.01))
    history.bars[:, :4] *= np.exp(0.004 * np.arange(len(history)))[:, None]
    prediction = predict("range", history)
    volumes = prediction.volumes[0].mean(axis=1) * history.typical_volume
    np.testing.assert_allclose(volumes[[13, 14]], [1000, 3000], rtol=0.12)
    assert np.log1p(prediction.paths[0, -1]).mean() == pytest.approx(0, abs=0.005)


@given(st.integers(0, 999), st.integers(16, 200), st.floats(0, 0.95), st.booleans())
def test_the_range_model_gives_valid_bars(seed, length, idle_share, has_volume):
    random = np.random.default_rng(seed)
    history = market(0.01 * random.lognormal(size=length) * (random.random(length) >= idle_share), seed)
    history.bars[:, VOLUME:] *= has_volume
    model = RangeModel.of(history, future_of(history, 30))
    bars = model.simulate(*model.draw(10, random))
    assert np.isfinite(bars).all()
    assert (bars[..., HIGH] >= bars[..., [OPEN, CLOSE]].max(axis=-1)).all()
    assert (bars[..., LOW] <= bars[..., [OPEN, CLOSE]].min(axis=-1)).all()
    assert bars[..., LOW].min() > 0
    assert bars[..., VOLUME:].min() >= 0
    assert has_volume or not bars[..., VOLUME:].any()


def test_the_same_places_replay_the_same_bars_and_a_sign_turns_them_over():
    history = market(np.full(300, 0.01))
    model = RangeModel.of(history, future_of(history, 5))
    places = np.tile([7, 250, 31, 7, 299], (2, 1))
    upright, turned = model.simulate(places, np.array([[1] * 5, [-1] * 5]))
    last = history.bars[-1, CLOSE]
    np.testing.assert_allclose(upright[:, :4] / last, last / turned[:, [OPEN, LOW, HIGH, CLOSE]])
    replayed = log_moves(history.followed_by(future_of(history, 5), upright))[-5:]
    past = log_moves(history)[places[0]]
    shapes = [moves / np.abs(moves).sum(axis=1, keepdims=True) for moves in (replayed, past)]
    np.testing.assert_allclose(*shapes, atol=1e-9)


def test_one_wild_bar_long_ago_does_not_set_the_variance():
    sigmas = np.full(1000, 0.002)
    sigmas[100] = 0.6
    assert np.sqrt(np.square(deviations("range", market(sigmas))).mean()) < 0.004


def test_gjr_garch_has_fat_tails_and_fears_a_fall_more_than_a_rise():
    process = ZeroMean(volatility=GARCH(o=1), distribution=StudentsT(seed=0))
    returns = 0.01 * process.simulate([0.05, 0.01, 0.2, 0.84, 5], 2000)["data"].to_numpy()
    steps = []
    for shock in (-0.06, 0.06):
        history = market(np.full(2001, 0.01))
        history.bars[:, CLOSE] = 100 * np.exp(np.append(returns, shock).cumsum())
        steps.append(np.log1p(predict("gjr-garch", history, 1, 10_000).paths[0, 0]))
    assert steps[0].std() > 1.5 * steps[1].std()
    assert kurtosis(steps[0]) > 1


@pytest.mark.parametrize("name", BASELINES)
def test_a_baseline_uses_the_bars_that_it_says_and_no_others(name):
    def forecast(edited=None):
        history = market(np.full(2100, 0.01))
        if edited is not None:
            history.bars[edited, :4] *= 1.05
        return next(iter(predict(name, history, 3, 20).parts.values()))

    unread = 2100 - Baseline(name, StudyConfig()).bars_read(2100, 3)
    np.testing.assert_array_equal(forecast(slice(unread)), forecast())
    assert name == "last-price" or (forecast(slice(unread + 5, unread + 9)) != forecast()).any()
