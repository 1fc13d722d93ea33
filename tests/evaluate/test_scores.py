import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm, pearsonr, spearmanr

from candlewick.windows.prediction import Prediction
from candlewick.windows.quantiles import DECILES, quantiles, quantiles_of_sorted
from candlewick.windows.scores import crps, pooled, score
from candlewick.windows.significance import Sample
from candlewick.windows.windows import Truth


def truth_of(returns, typical=1.0):
    returns = np.asarray(returns, float)
    bars = np.repeat(1 + returns[..., None], 6, axis=-1)
    return Truth(bars, np.ones(len(returns)), np.full(len(returns), typical))


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(0, 0.01, shape).astype(np.float32)


def test_a_case_worked_on_paper():
    paths = np.array([[[-0.25, 0.25, 0.5]]], np.float32)
    row = score(Prediction(paths=paths), truth_of([[0.125]], typical=0.5)).by_window.iloc[0]
    mean_error, half_mean_gap = (0.375 + 0.125 + 0.375) / 3, (0.5 + 0.75 + 0.25) / 6
    assert row["crps"] == pytest.approx((mean_error - half_mean_gap) / 0.5, abs=1e-6)
    assert row["brier"] == pytest.approx((1 / 3) ** 2 - (2 / 9) / 2, abs=1e-6)
    assert row["median_mae"] == pytest.approx((0.25 - 0.125) / 0.5)
    assert (row["direction"], row["coverage_80"]) == (1, 1)


@given(st.integers(0, 99), st.integers(2, 60))
def test_crps_is_its_definition_and_deciles_are_those_of_forecasting(seed, count):
    paths, closes = normal(seed, 5, 3, count), normal(seed + 100, 5, 3)
    crps = score(Prediction(paths=paths), truth_of(closes)).by_bar["crps"] * np.sqrt([1, 2, 3])
    gaps = np.abs(paths[..., None] - paths[..., None, :]).sum(axis=(-1, -2)) / (count * (count - 1))
    np.testing.assert_allclose(crps, np.abs(paths - closes[..., None]).mean(-1) - gaps / 2, atol=1e-7)
    expected = np.moveaxis(quantiles(paths, DECILES, axis=-1), 0, -1)
    np.testing.assert_allclose(quantiles_of_sorted(np.sort(paths)), expected, atol=1e-7)


@pytest.mark.parametrize("count", [20, 100])
def test_a_perfect_model_scores_the_same_with_few_paths_as_with_exact_deciles(count):
    truth = truth_of(normal(0, 4000, 10))
    exact = np.broadcast_to(norm.ppf(DECILES, scale=0.01).astype(np.float32), (4000, 10, 9))
    stated = score(Prediction(deciles=exact), truth).by_window.mean()
    sampled = score(Prediction(paths=normal(1, 4000, 10, count)), truth).by_window.mean()
    # Uncorrected, the pinball loss would be higher by 1 / count.
    assert sampled["pinball"] == pytest.approx(stated["pinball"], rel=0.4 / count)
    assert sampled["median_mae"] == pytest.approx(stated["median_mae"], rel=0.4 / count)
    for scores in (stated, sampled):
        assert scores["brier"] == pytest.approx(0.25, abs=0.003)
        assert scores["coverage_80"] == pytest.approx(0.8, abs=0.01)
        assert scores["below_0.3"] == pytest.approx(0.3, abs=0.01)


@pytest.mark.parametrize(("shift", "chance"), [(0, 0.5), (0.25, 0.75), (-0.15, 0.35), (1, 0.95), (-1, 0.05)])
def test_the_chance_of_a_rise_is_read_from_deciles(shift, chance):
    deciles = (DECILES - 0.5 + shift).astype(np.float32)[None, None]
    assert score(Prediction(deciles=deciles), truth_of([[0.1]])).by_window["chance_up"][0] == pytest.approx(
        chance
    )


def test_the_last_price_is_a_coin_and_unchanged_closes_have_no_direction():
    scores = score(Prediction(paths=np.zeros((1, 2, 1), np.float32)), truth_of([[0.5, 0]])).by_bar
    np.testing.assert_equal([scores["brier"][0], scores["direction"][0]], [[0.25, np.nan], [0.5, np.nan]])
    assert scores["crps"][0, 0] == scores["pinball"][0, 0] == pytest.approx(0.5)


def test_the_three_correlations_and_volatility_match_their_definitions():
    closes = normal(0, 24, 8)
    forecast = closes + normal(1, 24, 8)
    windows = pd.DataFrame({"group": "g", "origin": np.arange(24) // 6})
    means = pooled(score(Prediction(paths=forecast[..., None]), truth_of(closes)).by_window, windows).mean()
    ends = forecast[:, -1], closes[:, -1]
    true, guessed = (np.square(np.diff(np.log1p(side))).sum(axis=1) for side in (closes, forecast))
    expected = {
        "price_series_ic": pearsonr(forecast, closes, axis=1).statistic.mean(),
        "price_series_rank_ic": np.mean([spearmanr(*pair)[0] for pair in zip(forecast, closes, strict=True)]),
        "return_ic": pearsonr(*ends)[0],
        "return_rank_ic": spearmanr(*ends)[0],
        "cross_sectional_rank_ic": np.mean(
            [spearmanr(day)[0] for day in np.transpose(ends).reshape(4, 6, 2)]
        ),
        "volatility_mae": np.abs(true - guessed).mean(),
        "volatility_r2": 1 - np.square(true - guessed).mean() / true.var(),
    }
    assert means[list(expected)].to_dict() == pytest.approx(expected, rel=1e-4)


def test_intervals_hold_when_horizons_overlap_and_assets_move_together():
    random, origins = np.random.default_rng(0), np.repeat(np.arange(400), 10)
    sample, misses, naive_misses = Sample.of(origins, origins + 24, np.zeros_like(origins)), 0, 0
    for _ in range(2000):
        shared = np.convolve(random.normal(size=423), np.ones(24), "valid")
        values = shared[origins] + random.normal(size=len(origins))
        misses += sample.mean(values).p < 0.05
        naive_misses += abs(values.mean()) > 1.96 * values.std() / len(values) ** 0.5
    assert 0.03 < misses / 2000 < 0.07
    assert naive_misses / 2000 > 0.7
    assert sample.mean(values + 8).p < 0.05


@given(st.lists(st.tuples(st.integers(0, 300), st.integers(1, 40)), min_size=1, max_size=80))
def test_only_windows_of_neighbouring_blocks_overlap(spans):
    origins, lengths = np.array(spans).T
    blocks = Sample.of(origins, origins + lengths, np.zeros_like(origins)).blocks
    overlap = (origins[:, None] <= origins) & (origins < (origins + lengths)[:, None])
    assert (np.abs(blocks[:, None] - blocks)[overlap] <= 1).all()


def test_groups_weigh_the_same_and_a_short_period_has_no_interval():
    origins = np.arange(4)
    estimate = Sample.of(origins, origins + 24, np.array([0, 0, 0, 1])).mean(np.array([1, 1, np.nan, 3.0]))
    assert estimate.value == 2
    assert np.isnan([estimate.low, estimate.p]).all()


def test_log_volatility_is_judged_by_the_median_path_and_flat_outcomes_are_left_out():
    steps = np.array([0, 1, -1, 1]) * 0.01
    paths = np.expm1(np.stack([steps.cumsum() * size for size in (1, 2, 50)], -1)).astype(np.float32)
    truth = truth_of([np.expm1(steps.cumsum() * 6), np.zeros(4)])
    errors = score(Prediction(paths=np.stack([paths, paths])), truth).by_window["log_volatility_mae"]
    np.testing.assert_allclose(errors, [np.log(3), np.nan], rtol=1e-4)


@pytest.mark.parametrize("level", [50, 80, 90])
def test_the_bands_of_a_perfect_model_cover_their_levels(level):
    scores = score(Prediction(paths=normal(1, 2000, 5, 39)), truth_of(normal(0, 2000, 5)))
    assert scores.by_bar[f"coverage_{level}"].mean() == pytest.approx(level / 100, abs=0.015)


def test_windows_at_one_time_are_one_period_and_give_no_interval():
    apart = np.arange(40) * 4
    assert Sample.of(apart, apart + 4).effective_blocks == pytest.approx(40)
    together = Sample.of(np.zeros(40, int), np.full(40, 4))
    assert together.effective_blocks == pytest.approx(1)
    assert np.isnan(together.mean(np.arange(40.0)).low)


@pytest.mark.parametrize("bars", [200, 2000])
def test_an_interval_holds_the_truth_for_scattered_windows_of_unequal_weight(bars):
    random, inside = np.random.default_rng(0), []
    for _ in range(400):
        walks = (random.normal(size=bars + 24) + 0.5 * random.normal(size=(5, bars + 24))).cumsum(axis=1)
        assets, starts = random.integers(5, size=300), random.integers(bars, size=300)
        moves = walks[assets, starts + 24] - walks[assets, starts]
        estimate = Sample.of(starts, starts + 24, sizes=assets + 1.0).mean(moves)
        assert estimate.value == pytest.approx(np.average(moves, weights=assets + 1))
        inside.append(estimate.low < 0 < estimate.high)
    assert 0.92 < np.mean(inside) < 0.99


def test_one_wild_path_leaves_the_crps_exact():
    """By the definition, the mean distance to the outcome less half that between paths."""
    ordered = np.array([[-0.02, 0.0, 0.01, 1e12]], np.float32)
    assert crps(ordered, np.float32([0.02])) == pytest.approx(0.07 / 4 - (0.06 + 0.07) / 12, 1e-4)
