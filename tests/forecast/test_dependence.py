"""The shocks of joint series, from histories whose dependence is known."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import kstest

from candlewick.forecast.future import future_of
from candlewick.forecast.joint.scenarios import Scenarios
from candlewick.windows.alignment import Origin
from candlewick.windows.history import History
from tests.support import equal_correlations

BARS = 1024
PATHS = 4000


def history_of(returns, frequency="1D", end="2024-06-07", zone=None):
    closes = 100 * np.exp(0.01 * np.cumsum(returns))
    timestamps = pd.date_range(end=end, periods=len(closes), freq=frequency).to_numpy("M8[ns]")
    return History(timestamps, np.repeat(closes[:, None], 6, axis=1), zone=zone)


def normals(correlations, bars=BARS, seed=0):
    """With just these correlations if there are enough bars, so that the tests see no sampling error."""
    noise = np.random.default_rng(seed).normal(size=(len(correlations), bars))
    if bars > len(noise):
        noise = np.linalg.solve(np.linalg.cholesky(np.cov(noise)), noise)
    return np.linalg.cholesky(correlations) @ noise


def shocks_of(histories, horizon=4, paths=PATHS, futures=None):
    """[series, paths, horizon]"""
    assert len(set(map(Origin.of, histories))) == 1
    futures = future_of(histories, horizon, None, None) if futures is None else futures
    return np.stack(Scenarios(histories, futures, histories[0].step, 0).shocks(paths, 1))[..., 0]


def correlation(a, b):
    return np.corrcoef(a, b)[0, 1]


def test_shocks_have_the_known_correlations_at_every_bar():
    known = np.array([[1, 0.8, -0.6], [0.8, 1, -0.4], [-0.6, -0.4, 1]])
    sums = shocks_of(list(map(history_of, normals(known))), 24).cumsum(axis=-1)
    for bar in range(24):
        np.testing.assert_allclose(np.corrcoef(sums[..., bar]), known, atol=0.05)


def test_the_shocks_of_each_series_are_plain_noise_even_with_fat_tails_and_duplicates():
    returns = normals(equal_correlations(3, 0.7)) / np.sqrt(np.random.default_rng(1).chisquare(3, BARS))
    for own in shocks_of(list(map(history_of, [*returns, returns[0]]))):
        assert kstest(own.ravel(), "norm").pvalue > 0.001
        for measure in (own, np.abs(own)):
            np.testing.assert_allclose(np.corrcoef(measure.T), np.eye(4), atol=0.06)


def test_crashes_come_together_if_they_did_before():
    def crashes_together(returns):
        crashed = shocks_of(list(map(history_of, returns)), 16) < -2.326
        return (crashed[0] & crashed[1]).sum() / crashed[0].sum()

    calm = normals(equal_correlations(4, 0.3))
    assert crashes_together(calm) < 0.09  # 0.056 for a Gaussian
    assert crashes_together(calm / np.sqrt(np.random.default_rng(1).chisquare(4, BARS))) > 0.12


def test_a_recent_change_of_correlation_is_followed():
    returns = np.hstack([normals(np.eye(2), 800), normals(equal_correlations(2, 0.8), 224, seed=1)])
    assert correlation(*shocks_of(list(map(history_of, returns)))[..., 0]) > 0.65


def test_a_new_listing_keeps_its_correlation_with_old_series():
    returns = normals(equal_correlations(3, 0.8))
    shocks = shocks_of(list(map(history_of, [returns[0], returns[1], returns[2, -40:]])))
    np.testing.assert_allclose(np.corrcoef(shocks[..., 0]), equal_correlations(3, 0.8), atol=0.12)


def test_with_more_series_than_bars_no_basket_looks_safer_than_it_is():
    returns = normals(equal_correlations(200, 0.4), 60)
    shocks = shocks_of(list(map(history_of, returns)), 1, 2000)[..., 0]
    assert shocks.mean(axis=0).var() == pytest.approx(returns.mean(axis=0).var() / returns.var(), rel=0.15)
    # This basket never moved in the past, though its true variance is 0.6.
    never_moved = np.linalg.svd(returns / returns.std(axis=1, keepdims=True))[0][:, -1]
    assert (never_moved @ shocks).var() > 0.03


def test_a_close_hedge_among_unrelated_series_stays_one():
    known = np.eye(30)
    known[0, 1] = known[1, 0] = 0.98
    found = np.corrcoef(shocks_of(list(map(history_of, normals(known))), 1)[..., 0])
    assert found[0, 1] > 0.95
    assert np.abs(found[2:, 2:] - known[2:, 2:]).max() < 0.08


def test_a_market_that_closes_earlier_catches_up_over_the_horizon():
    hours = normals(equal_correlations(2, 0.8), 4 * BARS + 3)
    late, early = (own.reshape(BARS, 4).sum(axis=1) / 2 for own in (hours[0, 3:], hours[1, :-3]))
    sums = shocks_of([history_of(late), history_of(early)], 24).cumsum(axis=-1)
    assert correlation(*sums[..., 0]) == pytest.approx(0.2, abs=0.08)
    assert correlation(*sums[..., -1]) == pytest.approx(0.775, abs=0.08)


def test_zones_are_aligned_by_their_instants():
    a, b = normals(equal_correlations(2, 0.8))
    london = history_of(a, "1h", "2024-06-07 15:00", "Europe/London")
    tokyo = history_of(b, "1h", "2024-06-07 23:00", "Asia/Tokyo")
    assert correlation(*shocks_of([london, tokyo])[..., 0]) == pytest.approx(0.8, abs=0.05)
    assert Origin.of(replace(tokyo, timestamps=london.timestamps)) != Origin.of(london)


def test_a_bar_after_a_weekend_takes_in_what_an_open_market_went_through():
    always, other = map(history_of, normals(equal_correlations(2, 0.8)))
    weekdays = other.where(np.is_busday(other.timestamps.astype("M8[D]")))
    crypto, stock = shocks_of([always, weekdays])  # from a Friday
    assert correlation(crypto[:, :3].sum(axis=1), stock[:, 0]) == pytest.approx(0.8, abs=0.04)
    assert correlation(crypto[:, 3], stock[:, 1]) == pytest.approx(0.8, abs=0.04)
    assert abs(correlation(crypto[:, 1], stock[:, 1])) < 0.05
    np.testing.assert_allclose(stock.std(axis=0), 1, atol=0.04)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (("1h", "2024-06-07 15:00"), ("1h", "2024-06-07 15:30")),
        (("W-MON", "2024-06-03"), ("W-FRI", "2024-06-07")),
        (("MS", "2024-05-01"), ("ME", "2024-05-31")),
    ],
)
def test_bars_line_up_however_they_are_stamped(one, other):
    a, b = normals(equal_correlations(2, 0.8), 600)
    shocks = shocks_of([history_of(a, *one), history_of(b, *other)])
    assert correlation(*shocks[..., -1]) == pytest.approx(0.8, abs=0.06)


def test_series_without_a_shared_or_moving_past_still_get_shocks():
    a, b = map(history_of, normals(np.eye(2), 64))
    apart = b.where((np.arange(64) < 20) | (np.arange(64) == 63))
    futures = future_of([a] * 3, 2, None, None)
    shocks = shocks_of([a.last(30), apart, history_of(np.zeros(30))], futures=futures)
    np.testing.assert_allclose(shocks.std(axis=1), 1, atol=0.05)
