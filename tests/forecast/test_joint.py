"""Joint paths of real models."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp, spearmanr

from candlewick import Forecaster, prepare, pretrain
from candlewick.forecast.correction import Correction
from candlewick.forecast.decoding.sampling import Sampling
from candlewick.windows.history import CLOSE
from tests.forecast.support import Replayer, assert_valid, long_table
from tests.support import (
    correlated_walks,
    equal_correlations,
    random_bundle,
    random_moves_bundle,
    random_walk,
)

WALKS = correlated_walks(equal_correlations(3, 0.7), 1100)
MIRRORING = Correction(np.zeros(1), np.ones(1)).to_dict() | {"reach": [1.0]}


@pytest.fixture(scope="module")
def levels():
    return replace(random_bundle(), context=64)


@pytest.fixture(scope="module")
def moves():
    return random_moves_bundle()


@pytest.fixture(params=["levels", "moves"])
def either(request):
    return request.getfixturevalue(request.param)


def mean_correlation(returns):
    return spearmanr(returns.T).statistic[np.triu_indices(len(returns), 1)].mean()


@pytest.mark.parametrize("calibration", [None, MIRRORING], ids=["raw", "calibrated"])
def test_levels_have_the_known_correlation_and_the_very_paths_that_they_have_alone(levels, calibration):
    forecaster = Forecaster(replace(levels, calibration=calibration), "cpu")
    joint, alone = (forecaster.forecast(WALKS, 4, 512, 0, joint=each) for each in (True, False))
    for bars in (1, 4):
        found = np.corrcoef(joint.returns(bars))[np.triu_indices(3, 1)]
        assert found.mean() == pytest.approx(0.7, abs=0.05)
        assert abs(mean_correlation(alone.returns(bars))) < 0.08
    for ours, theirs in zip(joint.paths, alone.paths, strict=True):
        assert sorted(map(bytes, ours)) == sorted(map(bytes, theirs))


@pytest.mark.parametrize("calibration", [None, MIRRORING], ids=["raw", "calibrated"])
def test_moves_go_together_at_every_bar_and_keep_their_own_distribution(moves, calibration):
    """An untrained tokenizer orders its tokens badly. The slow test below has the true correlation."""
    forecaster = Forecaster(replace(moves, calibration=calibration), "cpu")
    joint, alone = (forecaster.forecast(WALKS, 3, 600, seed, joint=not seed) for seed in (0, 1))
    assert_valid(joint.paths)
    for steps in np.diff(np.log(joint.paths[..., CLOSE])).T:
        assert mean_correlation(steps.T) > 0.2
    if not calibration:  # its factors are measured on each set of paths
        for measure in (
            lambda each: each.returns(1),
            lambda each: each.returns(),
            lambda each: each.volatility(),
        ):
            assert ks_2samp(measure(joint), measure(alone), axis=1).pvalue.min() > 0.001


@pytest.mark.parametrize("sampling", [Sampling(), Sampling(0.5, top_k=5)])
def test_an_order_of_tokens_changes_no_chance(sampling):
    random = torch.Generator().manual_seed(0)
    logits, order = torch.randn(16, generator=random), torch.randperm(16, generator=random)
    uniforms = torch.arange(10_000)[:, None] / 10_000
    drawn = sampling.draw_in_order(logits.expand(10_000, -1), order.expand(10_000, -1), uniforms)
    chances = sampling.weights(logits)
    np.testing.assert_allclose(drawn.bincount(minlength=16) / 10_000, chances / chances.sum(), atol=2e-4)
    assert (order.argsort()[drawn].diff() >= 0).all()


def test_paths_depend_on_neither_batches_nor_the_order_names_or_units_of_series(either):
    whole = Forecaster(either, "cpu").forecast(WALKS, 3, 20, 0)
    others = {f"X{name}": WALKS[name].copy() for name in reversed(WALKS)}
    others["XS0"][["open", "high", "low", "close", "amount"]] *= 4
    split = Forecaster(either, "cpu", memory_gb=1e-4).forecast(others, 3, 20, 0)
    np.testing.assert_allclose(split.returns()[::-1], whole.returns(), atol=1e-4)


def test_a_series_with_an_origin_of_its_own_gets_the_paths_that_it_has_alone(either, caplog):
    forecaster = Forecaster(either, "cpu")
    hourly = random_walk(100, start=WALKS["S0"]["timestamp"].iloc[-4])
    for other, named in ((WALKS["S2"][:-5], "Stale beside"), (hourly, "Not joint with")):
        mixed = forecaster.forecast(WALKS | {"S2": other}, 3, 10, 0)
        np.testing.assert_allclose(mixed["S2"].paths, forecaster.forecast(other, 3, 10, 0).paths, rtol=1e-4)
        assert any(named in line and "S2" in line for line in caplog.messages)


def test_a_series_whose_last_close_is_lost_is_joint_over_the_horizon(moves):
    spoilt = WALKS["S0"].copy()
    spoilt.loc[spoilt.index[-1], "close"] = np.nan
    forecast = Forecaster(moves, "cpu").forecast(WALKS | {"S0": spoilt}, 3, 400, 0)
    steps = np.diff(np.log(forecast.paths[..., CLOSE]))
    assert spearmanr(steps[0, :, 0], steps[1, :, 0]).statistic > 0.2
    assert forecast.portfolio(dict.fromkeys(WALKS, 0.3)).paths.shape == (400, 3)


def test_one_path_greedy_paths_and_long_horizons_work(either):
    forecaster = Forecaster(either, "cpu")
    assert forecaster.generate(long_table(**WALKS), 70, seed=0)["symbol"].nunique() == 3
    greedy = [forecaster.forecast(WALKS, 2, 2, temperature=0, joint=each).paths for each in (True, False)]
    np.testing.assert_array_equal(*greedy)


def test_the_step_of_a_cuda_graph_follows_the_same_shocks(moves):
    forecaster = Forecaster(moves, "cpu")
    eager = forecaster.forecast(WALKS, 6, 4, 0).paths
    forecaster.sampler(Sampling()).engine.graphs = Replayer()
    np.testing.assert_allclose(forecaster.forecast(WALKS, 6, 4, 0).paths, eager, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("inputs", ["levels", "moves"])
def test_a_trained_model_has_the_known_correlation_at_the_first_bar_and_the_last(inputs, tmp_path):
    long_table(**correlated_walks(np.eye(20), 3000, seed=1)).to_parquet(tmp_path / "walks.parquet")
    prepare(tmp_path / "walks.parquet", tmp_path / "shards")
    steps = {"tokenizer": {"steps": 300}, "predictor": {"steps": 200}, "calibration": {"effort": 0.1}}
    settings = {"model": "tiny", "inputs": inputs, "window": 128, "devices": 1, "compile": False}
    pretrain(tmp_path / "shards", tmp_path / "run", settings | steps | {"accelerator": "cpu"})
    forecaster = Forecaster.load(tmp_path / "run", device="cpu")
    for known in (equal_correlations(4, 0.5), equal_correlations(4, 0.8), equal_correlations(2, -0.7)):
        forecast = forecaster.forecast(correlated_walks(known, 1100), 24, 2048, 0)
        for bars in (1, 24):
            errors = (np.corrcoef(forecast.returns(bars)) - known)[np.triu_indices(len(known), 1)]
            assert abs(errors.mean()) < 0.05
