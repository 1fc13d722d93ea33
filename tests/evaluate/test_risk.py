import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest, norm

from candlewick.windows.breaches import breach_rate, repeat_rate
from candlewick.windows.prediction import Prediction
from candlewick.windows.risk import qlike, tail_scores
from candlewick.windows.scores import score
from candlewick.windows.significance import Sample
from candlewick.windows.windows import Truth
from tests.evaluate.support import inputs_of
from tests.support import random_walk


def test_qlike_is_its_definition_and_a_forecast_of_no_variance_is_not_excused():
    losses = qlike(np.array([[1.0], [1], [4], [1], [0]]), np.array([1.0, 2, 2, 0, 1]), np.ones(5))
    expected = [0, 1 - np.log(2), np.log(2) - 0.5, np.nan, 999 - np.log(1000)]
    np.testing.assert_allclose(losses, expected, atol=1e-12)


@given(st.integers(0, 99), st.floats(1e-8, 1e3))
def test_qlike_has_no_unit(seed, unit):
    variances = np.random.default_rng(seed).lognormal(size=(5, 11))
    plain, scaled = (qlike(each[:, 1:], each[:, 0], each[:, 0]) for each in (variances, unit * variances))
    np.testing.assert_allclose(plain, scaled, atol=1e-9)


def test_few_paths_score_about_the_qlike_of_the_stated_variance():
    variances = np.random.default_rng(0).gamma(2, 0.5, (200_000, 21))
    paths, true = variances[:, 1:], variances[:, 0]
    typical = np.ones(len(true))
    stated = qlike(typical[:, None], true, typical).mean()
    assert qlike(paths.mean(axis=1, keepdims=True), true, typical).mean() > 1.04 * stated
    assert qlike(paths, true, typical).mean() == pytest.approx(stated, rel=0.01)


@pytest.mark.parametrize(("count", "percent"), [(19, 5), (48, 5), (99, 1), (100, 1), (150, 1)])
def test_a_perfect_model_is_breached_at_its_level_and_loses_its_shortfall(count, percent):
    draws = np.random.default_rng(0).standard_t(5, (100_000, count + 1)).astype(np.float32)
    scores = tail_scores(np.sort(draws[:, 1:]), draws[:, 0], np.ones(len(draws)), "last")
    means = {name: values.mean() for name, values in scores.items()}
    assert means[f"breach_{percent}_last"] == pytest.approx(percent / 100, rel=0.1)
    assert means[f"tail_loss_{percent}_last"] == pytest.approx(means[f"shortfall_{percent}_last"], rel=0.1)


def test_shortfall_is_that_of_a_normal_law_and_levels_beyond_the_paths_are_left_out():
    def scores(count):
        ordered = norm.ppf(np.arange(1, count + 1) / (count + 1))[None]
        return tail_scores(ordered, np.zeros(1), np.full(1, 2.0), "first")

    assert scores(9999)["shortfall_5_first"] == pytest.approx(norm.pdf(norm.ppf(0.05)) / 0.05 / 2, rel=0.005)
    assert "breach_1_first" in scores(99)
    assert not any("_1_" in name for name in scores(98))
    assert not any("_5_" in name for name in scores(18))


def test_highs_lows_and_volume_are_scored_in_their_units():
    frames = [random_walk(40).assign(close=100.0, volume=volume) for volume in (50.0, 0.0)]
    paths = np.array([[[100, 103, 99, 100, 50, 0], [100, 101, 96, 100, 150, 0]]] * 2, float)
    true = np.array([[[100, 101, 95, 100, 50, 0], [100, 106, 99, 100, 50, 0]]] * 2, float)
    truth = Truth(true, np.full(2, 100.0), np.full(2, 0.01), np.array([50, np.nan]))
    scores = score(Prediction.of_candles(paths[:, None], inputs_of(frames, 2)), truth).by_window
    np.testing.assert_allclose(scores[["high_crps", "low_crps"]], np.array([[3, 1]] * 2) / 2**0.5, rtol=1e-5)
    np.testing.assert_allclose(scores["volume_crps"], [np.log(2) / 2, np.nan], rtol=1e-5)


def test_independent_breaches_get_about_the_binomial_test():
    origins = np.arange(2000)
    sample = Sample.of(origins, origins + 1)
    common = (origins % 10 == 0).astype(float)
    rate = breach_rate((origins % 50 == 0).astype(float), 0.01, common, sample)
    assert rate.value == pytest.approx(0.02)
    assert (rate.low, rate.high) == pytest.approx(binomtest(40, 2000).proportion_ci(), rel=0.04)
    assert rate.p < 0.001
    assert breach_rate(np.zeros(2000), 0.01, common, sample).p < 0.001
    few = sample.where(origins % 20 == 0)
    assert breach_rate(np.zeros(100), 0.01, common[:100], few).p > 0.5


@pytest.mark.parametrize("level", [0.01, 0.05])
def test_the_test_of_breaches_holds_its_size_when_windows_overlap_and_assets_move_together(level):
    random = np.random.default_rng(0)
    origins = np.repeat(np.sort(random.choice(2000, 400, replace=False)), 5)
    assets = np.tile(np.arange(5), 400)
    sample = Sample.of(origins, origins + 24)
    rejected = []
    for _ in range(300):
        walks = (0.8 * random.normal(size=2024) + 0.6 * random.normal(size=(5, 2024))).cumsum(axis=1)
        ranks = norm.cdf((walks[assets, origins + 24] - walks[assets, origins]) / 24**0.5)
        common = (ranks < 0.1).astype(float)
        right, narrow = (breach_rate(1.0 * (ranks < k * level), level, common, sample) for k in (1, 4))
        naive = binomtest(int((ranks < level).sum()), len(ranks), level)
        rejected.append(np.array([right.p, narrow.p, naive.pvalue]) < 0.05)
    size, power, naive_size = np.mean(rejected, axis=0)
    assert size < 0.06
    assert power > 0.8
    assert naive_size > 0.3


def test_runs_of_breaches_are_found_only_among_neighbouring_origins():
    firsts = np.arange(1000)
    windows = pd.DataFrame({"segment": 0, "first": firsts, "origin": firsts})
    runs = repeat_rate(1.0 * (firsts % 100 < 5), windows)
    assert runs.value == pytest.approx(0.8)
    assert runs.p < 1e-9
    scattered = 1.0 * (np.random.default_rng(0).random(1000) < 0.05)
    alone = repeat_rate(scattered, windows)
    assert alone.p > 0.05
    twins = pd.concat([windows.assign(segment=segment) for segment in range(5)])
    np.testing.assert_equal(vars(repeat_rate(np.tile(scattered, 5), twins)), vars(alone))
    assert np.isnan(repeat_rate(scattered, windows.assign(first=2 * firsts)).value)


def mixed_windows(days, random):
    """Times are in hours. Both kinds of window span 24 bars."""
    daily = np.sort(random.choice(np.arange(0, 24 * (days - 24), 24), 300))
    hourly = np.sort(random.integers(24 * (days - 1), size=300))
    frequencies = np.repeat(["1d", "1h"], 300)
    times = {"origin": np.append(daily, hourly), "reach": np.append(daily + 576, hourly + 24)}
    return pd.DataFrame(times | {"group": frequencies, "frequency": frequencies})


@pytest.mark.parametrize("days", [150, 365, 1500])
def test_daily_and_intraday_blocks_hold_the_size_when_both_follow_one_market(days):
    random = np.random.default_rng(0)
    table = mixed_windows(days, random)
    sample = Sample.of_windows(table)
    rejected = []
    for _ in range(1500):
        walk = random.normal(size=24 * days + 1).cumsum()
        per_hour = (walk[table["reach"]] - walk[table["origin"]]) / (table["reach"] - table["origin"])
        rejected.append(sample.mean(per_hour.to_numpy()).p < 0.05)
    assert 0.02 < np.mean(rejected) < 0.075


def test_daily_windows_do_not_blunt_a_difference_on_intraday_ones():
    random = np.random.default_rng(0)
    table = mixed_windows(150, random)
    apart = Sample.of_windows(table)
    joint = Sample(apart.blocks, apart.groups, apart.sizes)
    found = []
    for _ in range(300):
        gaps = random.normal(0.1, np.repeat([0.05, 1.3], 300))
        found.append([apart.mean(gaps).p < 0.05, joint.mean(gaps).p < 0.05])
    assert np.mean(found, axis=0) @ [1, -1] > 0.25
    hourly_only = np.where(table["frequency"] == "1h", gaps, np.nan)
    alone = Sample.of_windows(table[300:]).mean(gaps[300:])
    assert apart.mean(hourly_only).p == pytest.approx(alone.p)
