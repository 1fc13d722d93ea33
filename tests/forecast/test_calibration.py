import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from candlewick.forecast.calibration import calibrate, calibrate_on_history, fit
from candlewick.forecast.correction import Correction
from candlewick.forecast.forecaster import Forecaster
from candlewick.forecast.history import History, split_series
from candlewick.forecast.holdout import covered, fair_crps, score
from candlewick.forecast.windows import Holdout, Windows
from candlewick_data.errors import CandlewickError
from candlewick_data.prepare import PrepareConfig, prepare
from candlewick_data.shards import Shards
from candlewick_data.split import SplitConfig
from tests.forecast.support import assert_valid
from tests.support import random_bundle, random_walk

VALIDATION, TEST = np.datetime64("2020-06-01"), np.datetime64("2020-09-01")


def make_shards(folder, edit=lambda candles: candles, split=(VALIDATION, TEST)):
    for name, bars, frequency in (("crypto/x/1h/A", 7000, "1h"), ("stock/y/1d/B", 400, "1D")):
        file = folder / "source" / f"{name}.parquet"
        file.parent.mkdir(parents=True)
        edit(random_walk(bars, bars, frequency=frequency)).to_parquet(file)
    prepare(
        folder / "source", folder / "shards", PrepareConfig(split=SplitConfig(*map(str, split)), workers=1)
    )
    return Shards(folder / "shards")


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    return make_shards(tmp_path_factory.mktemp("calibration"))


@pytest.fixture
def model():
    return replace(random_bundle(), context=64)


def simulated(count, paths, seed, *, skill, narrow, hours_apart=8):
    """Random walks with a drift, and forecasts that overstate that drift and understate the noise."""
    random, bars = np.random.default_rng(seed), np.arange(1, 9)
    drift = random.normal(0, 0.4, (count, 1)) * bars
    truth = skill * drift + random.normal(size=(count, 8)).cumsum(-1)
    sampled = drift[:, None] + random.normal(size=(count, paths, 8)).cumsum(-1) / narrow
    times = (hours_apart * np.arange(count)[:, None] + np.arange(-1, 9)).astype("M8[h]") + np.timedelta64(
        1, "D"
    )
    contexts = [History(row[:2], np.full((2, 6), [[999.0], [1000.0]])) for row in times]
    return sampled, Windows(contexts, times[:, 2:], truth, np.full(count, "walk"))


def corrected(correction, sampled, windows):
    paths = np.repeat(1000 + sampled[..., None], 6, axis=-1)
    for series, context in zip(paths, windows.contexts, strict=True):
        correction.apply(series, context, seed=0)
    return paths[..., 3] - 1000


@pytest.mark.parametrize(("skill", "narrow"), [(0, 2), (0.5, 0.7), (1, 1)])
def test_a_known_fault_is_undone(skill, narrow):
    correction = fit(*simulated(2000, 19, 0, skill=skill, narrow=narrow))
    np.testing.assert_allclose(correction.centre[2:], skill, atol=0.2)
    for paths in (19, 60):
        sampled, windows = simulated(1500, paths, 1, skill=skill, narrow=narrow)
        sampled = corrected(correction, sampled, windows)
        np.testing.assert_allclose(sampled.std(axis=1, ddof=1).mean(axis=0), np.arange(1, 9) ** 0.5, rtol=0.1)
        for level in (0.5, 0.8, 0.9):
            np.testing.assert_allclose(covered(sampled, windows.moves, level).mean(axis=0), level, atol=0.04)


@pytest.mark.parametrize(("count", "hours_apart"), [(1, 8), (500, 0)])
def test_little_evidence_changes_little(count, hours_apart):
    correction = fit(*simulated(count, 19, 0, skill=0, narrow=2, hours_apart=hours_apart))
    assert correction.centre.min() > 0.85
    np.testing.assert_allclose(correction.width, 1, atol=0.25)


def test_corrected_paths_stay_independent_draws():
    sampled, windows = simulated(3000, 8, 0, skill=0, narrow=1)
    first_bars = corrected(Correction(np.zeros(1), np.ones(1)), sampled, windows)[..., 0]
    np.testing.assert_allclose(np.cov(first_bars.T), np.eye(8), atol=0.08)


def test_correction_keeps_bars_whole_and_holds_past_its_horizon():
    context = split_series(random_walk(30))[0]
    last = context.bars[-1, 3]
    before = np.stack([split_series(random_walk(9, seed, price=last))[0].bars for seed in range(20)])
    after = before.copy()
    Correction(np.array([1.0, 2.0]), np.array([1.0, 2.0])).apply(after, context, seed=0)
    assert_valid(after)
    np.testing.assert_allclose(after[..., 3].std(axis=0) / before[..., 3].std(axis=0), [1] + [2] * 8)
    np.testing.assert_allclose(after[:, 1:, 0], after[:, :-1, 3])
    np.testing.assert_array_equal(after[..., 4:], before[..., 4:])


def test_mirroring_removes_skew_with_the_mean_and_turns_bars_over():
    context = split_series(random_walk(30))[0]
    last = context.bars[-1, 3]
    closes = last + np.random.default_rng(0).exponential(size=(4000, 1, 1))
    paths = closes + np.array([0, 0.5, -0.1, 0, 0, 0])
    paths[..., 0] = last
    paths[..., 2] = last - 0.1
    Correction(np.zeros(1), np.ones(1)).apply(paths, context, seed=0)
    assert (paths[..., 3] > last).mean() == pytest.approx(0.5, abs=0.025)
    upper_wicks = paths[..., 1] - paths[..., [0, 3]].max(axis=-1)
    assert np.isclose(upper_wicks, 0.1).mean() == pytest.approx(0.5, abs=0.025)


def test_recent_volatility_is_used_when_the_model_misjudges_it():
    sampled, windows = simulated(1000, 19, 0, skill=0, narrow=1)
    misjudged = sampled * np.random.default_rng(1).lognormal(0, 0.8, (1000, 1, 1))
    assert fit(misjudged, windows).blend > 0.4


def test_short_contexts_get_the_width_that_they_need():
    sampled, windows = simulated(1200, 19, 0, skill=1, narrow=1)
    for index in range(0, 1200, 2):
        times = windows.contexts[index].timestamps[-1] - np.arange(8)[::-1] * np.timedelta64(1, "h")
        windows.contexts[index] = History(times, np.full((8, 6), [[999.0], [1000.0]] * 4))
    mean = sampled.mean(axis=1, keepdims=True)
    sampled[1::2] = (mean + (sampled - mean) / 1.6)[1::2]
    inside = covered(corrected(fit(sampled, windows), sampled, windows), windows.moves, 0.8)
    assert [inside[::2].mean(), inside[1::2].mean()] == pytest.approx([0.8, 0.8], abs=0.03)


def test_one_wild_episode_does_not_speak_for_its_group():
    sampled, windows = simulated(2000, 19, 0, skill=1, narrow=1)
    windows.groups[:1000], windows.futures[:1000] = "wild", windows.futures[0]
    windows.moves[:1000] *= 5
    assert fit(sampled, windows).width.max() < 1.3


def test_windows_score_only_validation_bars_with_equal_weight(shards):
    windows = Holdout.of_shards(shards).draw(400, 64)
    assert windows.futures.min() >= VALIDATION
    assert windows.futures.max() < TEST
    assert min(context.timestamps[0] for context in windows.contexts) < VALIDATION
    assert pd.Series(windows.weights).groupby(windows.groups).sum().tolist() == pytest.approx([0.5, 0.5])
    assert {len(context) for context in windows.contexts} == set(range(32, 49))


def test_test_bars_change_nothing(model, shards, tmp_path):
    def edit(candles):
        candles.loc[candles.timestamp >= TEST, ["open", "high", "low", "close"]] *= 1.05
        return candles

    edited = make_shards(tmp_path, edit)
    calibration = calibrate(model, shards, 0.02)
    assert calibration == json.loads(json.dumps(calibrate(model, edited, 0.02)))
    assert score(model, shards, 0.1) == score(model, edited, 0.1)


def test_calibration_brings_coverage_closer(model, shards):
    calibrated = Forecaster(replace(model, calibration=calibrate(model, shards, 0.1, horizon=8)))
    series = {str(seed): random_walk(56, seed) for seed in range(100)}
    truth = np.array([candles.close[48:] for candles in series.values()])

    def miss(**options):
        forecast = calibrated.forecast({key: each[:48] for key, each in series.items()}, 8, 19, 0, **options)
        return abs(covered(forecast.paths[..., 3], truth, 0.8).mean() - 0.8)

    assert miss() < miss(calibrated=False) / 2


def test_short_validation_shortens_the_horizon_and_none_gives_no_calibration(model, tmp_path, caplog):
    three_hours = make_shards(tmp_path, split=(VALIDATION, VALIDATION + np.timedelta64(180, "m")))
    assert len(calibrate(model, three_hours)["width"]) == 3
    three_hours.segments.test_start[:] = three_hours.segments.validation_start
    assert calibrate(model, three_hours) is None
    assert "too short to calibrate" in caplog.text


def test_own_history_is_scored_after_the_training_dates(model):
    model, candles = replace(model, last_training_date="2020-01-10 12:00"), random_walk(270)
    assert calibrate_on_history(model, candles)["first_bar"] == "2020-01-11 00:00:00"
    assert (
        calibrate_on_history(model, candles[:130], since="2020-01-05")["first_bar"] == "2020-01-05 00:00:00"
    )
    with pytest.raises(CandlewickError, match="too few clean bars from 2020-01-11"):
        calibrate_on_history(model, candles[:200])


def test_fair_crps_is_its_definition():
    random = np.random.default_rng(0)
    sampled, truth = random.normal(size=(3, 7, 2)), random.normal(size=(3, 2))
    gaps = np.abs(sampled[:, :, None] - sampled[:, None]).sum(axis=(1, 2)) / (7 * 6)
    np.testing.assert_allclose(fair_crps(sampled, truth), np.abs(sampled - truth[:, None]).mean(1) - gaps / 2)


@pytest.mark.parametrize(
    "damaged", [{"width": [1]}, {"centre": [1], "width": [0]}, {"centre": 1, "width": 1}]
)
def test_a_damaged_calibration_is_refused(model, damaged):
    with pytest.raises(CandlewickError, match="calibration is damaged"):
        Forecaster(replace(model, calibration=damaged))
