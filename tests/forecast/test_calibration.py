import json
import re
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from candlewick import evaluate_models
from candlewick.forecast.baseline import baseline_moves
from candlewick.forecast.calibration import calibrate, calibrate_on_history, describe
from candlewick.forecast.calibration.evidence import Evidence
from candlewick.forecast.calibration.fitting import Direction, fit
from candlewick.forecast.correction import Correction
from candlewick.forecast.decoding.sampler import Sampler
from candlewick.forecast.forecaster import Forecaster
from candlewick.model.bundle import Bundle
from candlewick.train.metrics.comparison import CRPS, forecast_scores
from candlewick.windows.draw import draw_held_out
from candlewick.windows.history import History, split_series
from candlewick.windows.shards import ShardCorpus
from candlewick.windows.significance import Sample
from candlewick_data.errors import CandlewickError
from candlewick_data.prepare import PrepareConfig, prepare
from candlewick_data.shards import Shards
from candlewick_data.split import SplitConfig
from tests.evaluate.test_models import predict
from tests.forecast.support import assert_valid, covered
from tests.support import ROOT, random_bundle, random_walk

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
    return Evidence(contexts, times[:, 2:], np.zeros(count, int), sampled, truth, context=8)


def corrected(correction, windows):
    paths = np.repeat(1000 + windows.sampled[..., None], 6, axis=-1)
    for series, context in zip(paths, windows.histories, strict=True):
        correction.apply(series, context, seed=0)
    return paths[..., 3] - 1000


@pytest.mark.parametrize(("skill", "narrow"), [(0, 2), (0.5, 0.7), (1, 1)])
def test_a_known_fault_is_undone(skill, narrow):
    correction = fit(simulated(2000, 19, 0, skill=skill, narrow=narrow))
    np.testing.assert_allclose(correction.centre[2:], skill, atol=0.2)
    for paths in (19, 60):
        windows = simulated(1500, paths, 1, skill=skill, narrow=narrow)
        sampled = corrected(correction, windows)
        np.testing.assert_allclose(sampled.std(axis=1, ddof=1).mean(axis=0), np.arange(1, 9) ** 0.5, rtol=0.1)
        for level in (0.5, 0.8, 0.9):
            np.testing.assert_allclose(covered(sampled, windows.moves, level).mean(axis=0), level, atol=0.04)


@pytest.mark.parametrize(("count", "hours_apart"), [(1, 8), (500, 0)])
@pytest.mark.parametrize("narrow", [0.5, 3])
def test_little_evidence_gives_no_direction_and_the_width_of_the_baseline(count, hours_apart, narrow):
    windows = simulated(count, 19, 0, skill=1, narrow=narrow, hours_apart=hours_apart)
    correction = fit(windows)
    assert not correction.centre.any()
    windows = simulated(300, 60, 1, skill=1, narrow=narrow)
    sizes = np.abs(corrected(correction, windows)).mean(axis=(0, 1))
    np.testing.assert_allclose(sizes, np.arange(1, 9) ** 0.5, rtol=0.15)  # the contexts' step is 1


def test_corrected_paths_stay_independent_draws():
    windows = simulated(3000, 8, 0, skill=0, narrow=1)
    first_bars = corrected(Correction(np.zeros(1), np.ones(1)), windows)[..., 0]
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
    windows = simulated(1000, 19, 0, skill=0, narrow=1)
    misjudged = windows.sampled * np.random.default_rng(1).lognormal(0, 0.8, (1000, 1, 1))
    assert fit(replace(windows, sampled=misjudged)).blend.min() > 0.4


def test_short_contexts_get_the_width_that_they_need():
    windows = simulated(1200, 19, 0, skill=1, narrow=1)
    for index in range(0, 1200, 2):
        times = windows.histories[index].timestamps[-1] - np.arange(8)[::-1] * np.timedelta64(1, "h")
        windows.histories[index] = History(times, np.full((8, 6), [[999.0], [1000.0]] * 4))
    sampled = windows.sampled
    mean = sampled.mean(axis=1, keepdims=True)
    sampled[1::2] = (mean + (sampled - mean) / 1.6)[1::2]
    inside = covered(corrected(fit(windows), windows), windows.moves, 0.8)
    assert [inside[::2].mean(), inside[1::2].mean()] == pytest.approx([0.8, 0.8], abs=0.03)


def test_one_wild_episode_does_not_speak_for_its_group():
    windows = simulated(2000, 19, 0, skill=1, narrow=1)
    windows.groups[:1000], windows.futures[:1000] = 1, windows.futures[0]
    windows.histories[:1000] = [windows.histories[0]] * 1000
    windows.moves[:1000] *= 5
    assert fit(windows).width.max() < 1.3


def test_windows_score_only_validation_bars_with_equal_weight(shards):
    table = draw_held_out(ShardCorpus(shards, "validation"), 400, 64).table
    assert table["first_bar"].min() >= pd.Timestamp(VALIDATION).value
    assert table["last_bar"].max() < pd.Timestamp(TEST).value
    weights = pd.Series(Sample.of_windows(table).weights)
    assert weights.groupby(table["group"]).sum().tolist() == pytest.approx([0.5, 0.5])


def test_calibration_is_fitted_on_long_histories_and_on_short_ones(model, shards, monkeypatch):
    histories, sample = [], Sampler.sample
    monkeypatch.setattr(Sampler, "sample", lambda *given: histories.extend(given[1]) or sample(*given))
    calibrate(model, shards, 0.3, horizon=16)
    assert min(history.timestamps[0] for history in histories) < VALIDATION
    assert {len(history) for history in histories if len(history) < 100} == set(range(32, 49))
    assert max(map(len, histories)) == 1024


def test_calibration_the_table_after_tuning_and_evaluate_report_the_same_crps(model, tmp_path):
    """With a context this short, calibration has no shorter one to try, so the windows are the same."""
    model = replace(model, context=40)
    random_walk(7000).to_parquet(tmp_path / "A.parquet")
    split = SplitConfig(str(VALIDATION), str(TEST))
    shards = Shards(prepare(tmp_path / "A.parquet", tmp_path / "shards", PrepareConfig(split=split)).folder)

    def evaluated(paths):
        period = {
            "since": str(VALIDATION),
            "until": str(TEST - np.timedelta64(1, "D")),
            "windows": 60,
            "assets": 1,
        }
        settings = period | {"paths": paths, "baselines": [], "diagnostics": False}
        results = evaluate_models(shards.folder, {"k": model}, tmp_path / "out", settings)
        return results.leaderboard["k"]["crps"]

    assert calibrate(model, shards, 0.05)["crps"] == round(evaluated(paths=19).value, 4)
    values, sample = forecast_scores(model, shards, 60)[CRPS]
    assert sample.mean(values).value == evaluated(paths=9).value
    assert sample.mean(values).high == evaluated(paths=9).high


def test_the_baseline_reads_further_back_than_the_model(model):
    calibration = Correction(np.zeros(1), np.ones(1), blend=1.0, reach=0.0).to_dict()
    model = replace(model, calibration=calibration)
    volatility = np.append(np.full(4 * 500 + 1, 0.02), np.full(4 * 100, 0.005))
    candles = random_walk(600, volatility=volatility)

    def width(bars):
        closes = Forecaster(model).forecast(candles[-bars:], 24, 50, seed=0).paths[:, -1, 3]
        return np.abs(closes - closes.mean()).mean()

    assert width(512) > 1.3 * width(100)
    assert width(600) == pytest.approx(width(512))
    evaluated = predict(model, [candles[-512:]], horizon=24, paths=50).paths[0, -1] * candles.close[599]
    assert np.abs(evaluated - evaluated.mean()).mean() == pytest.approx(width(512), rel=1e-4)


def test_test_bars_change_nothing(model, shards, tmp_path):
    def edit(candles):
        candles.loc[candles.timestamp >= TEST, ["open", "high", "low", "close"]] *= 1.05
        return candles

    edited = make_shards(tmp_path, edit)
    calibration = calibrate(model, shards, 0.02)
    assert calibration == json.loads(json.dumps(calibrate(model, edited, 0.02)))
    np.testing.assert_equal(*(forecast_scores(model, each, 50)[CRPS].values for each in (shards, edited)))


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


def test_the_last_week_of_training_is_not_scored(model):
    candles = random_walk(100, frequency="W-MON")
    model = replace(model, last_training_date=str(candles.timestamp[90]))
    assert calibrate_on_history(model, candles, horizon=2)["first_bar"] == str(candles.timestamp[91])


@pytest.mark.parametrize(
    "damaged",
    [
        {"width": [1]},
        {"centre": [1], "width": [0]},
        {"centre": 1, "width": 1},
        {"version": 2, "centre": [1], "width": [1]},
        {"version": "two"},
    ],
)
def test_a_damaged_calibration_is_refused(model, damaged):
    with pytest.raises(CandlewickError, match="calibration is damaged"):
        Forecaster(replace(model, calibration=damaged))


def test_a_calibration_from_a_later_release_is_refused_and_can_be_fitted_again(model, shards):
    later = replace(model, calibration={"version": 3})
    with pytest.raises(CandlewickError, match="later release"):
        Forecaster(later)
    assert calibrate(later, shards, 0.01, horizon=2)


@pytest.mark.parametrize("horizon", [1, 4])
def test_a_calibration_reads_back_but_not_in_a_release_without_versions(model, shards, horizon):
    stored = json.loads(json.dumps(calibrate(model, shards, 0.02, horizon=horizon), allow_nan=False))
    assert Correction.read(stored).to_dict().items() <= stored.items()
    with pytest.raises(TypeError):  # which such a release reports as a damaged calibration
        float(stored["blend"])


def test_an_old_calibration_keeps_its_widths_and_loses_its_view(caplog):
    bundle = Bundle.load(ROOT / "tests" / "released" / "0.1.0" / "bundle")
    forecaster = Forecaster(bundle)
    assert min(bundle.calibration["centre"]) > 0.98
    assert "That view is left out" in caplog.text
    assert forecaster.correction.width.tolist() == bundle.calibration["width"]
    np.testing.assert_allclose(chances_of_a_rise(forecaster), 0.5, atol=0.09)


def chances_of_a_rise(forecaster):
    series = {str(seed): random_walk(60, 100 + seed) for seed in range(6)}
    closes = forecaster.forecast(series, 6, 500, seed=0).paths[..., 3]
    last = np.array([candles.close.iloc[-1] for candles in series.values()])
    return (closes > last[:, None, None]).mean(axis=1)


@pytest.mark.parametrize("seed", range(3))
def test_a_random_walk_gives_no_view_on_direction(model, seed):
    """An untrained model is sure that prices return to the context's mean."""
    calibration = calibrate_on_history(model, random_walk(1500, seed), 0.1, since="2020-02-26", horizon=6)
    chances = chances_of_a_rise(Forecaster(replace(model, calibration=calibration)))
    np.testing.assert_allclose(chances, 0.5, atol=0.09)


def market(bars, seed, reversal=0.0):
    """Every window of 8 assets that mostly move as one, and paths that bet on a return to the mean."""
    random, horizon = np.random.default_rng(seed), np.arange(1, 13)
    shocks = 0.9 * random.normal(size=bars + 44) + 0.44 * random.normal(size=(8, bars + 44))
    closes = 1000 + lfilter([1], [1, reversal - 1], shocks)
    times = np.arange(bars + 44).astype("M8[h]")
    contexts, futures, moves, views = [], [], [], []
    for series, origin in product(closes, range(32, 32 + bars, 2)):
        past = series[origin - 32 : origin]
        contexts.append(History(times[origin - 32 : origin], np.repeat(past[:, None], 6, axis=1)))
        futures.append(times[origin : origin + 12])
        moves.append(series[origin : origin + 12] - past[-1])
        views.append((past.mean() - past[-1]) * (1 - 0.7**horizon))
    sampled = np.array(views)[:, None] + random.normal(size=(len(views), 19, 12)).cumsum(-1)
    return Evidence(contexts, np.array(futures), np.zeros(len(views), int), sampled, np.array(moves), 32)


@pytest.mark.parametrize("bars", [40, 300])
def test_overlapping_windows_of_correlated_assets_do_not_pass_luck_for_skill(bars):
    kept = [Direction.of(market(bars, seed)).centre.max() for seed in range(40)]
    assert np.count_nonzero(kept) <= 2


@pytest.fixture(scope="module")
def reverting():
    return market(1500, 0, reversal=0.3)


@pytest.fixture(scope="module")
def trusting(reverting):
    return fit(reverting)


def test_a_real_view_is_kept_in_such_a_market(reverting, trusting):
    views = reverting.sampled.mean(axis=1)
    best = (views * reverting.moves).sum(axis=0) / (views**2).sum(axis=0)
    assert best.min() > 0.5
    np.testing.assert_allclose(trusting.centre, best, rtol=0.25)


def test_calibration_says_how_much_it_kept_and_why(model, shards, caplog):
    caplog.set_level("INFO", "candlewick")
    calibrate(model, shards, 0.05, horizon=4)
    assert re.search(r"Bar 4: keeps 0% .*% of it came true, and chance alone could give \d+%", caplog.text)
    assert re.search(r"unrelated outcomes, the baseline sets \d+% of its width", caplog.text)
    assert "too short to tell" in describe(calibrate_on_history(model, random_walk(100), since="2020-01-04"))


@pytest.mark.parametrize("shock", [-0.2, -0.1, 0.25])
def test_risk_grows_after_a_shock_even_if_a_trusted_model_expects_a_calm_rebound(trusting, shock):
    calm = split_series(random_walk(100, volatility=0.005))[0]
    shocked = replace(calm, bars=calm.bars.copy())
    shocked.bars[-1, [2 if shock < 0 else 1, 3]] = calm.bars[-1, 0] * (1 + shock)
    noise = np.random.default_rng(0).normal(0, 0.005, (1000, 24)).cumsum(-1)

    def risk(context, returns):
        """Of a further move the same way."""
        last = context.bars[-1, 3]
        moves, _ = trusting.correct(returns * last, context, seed=0)
        return np.quantile(np.sign(shock) * moves[:, -1] / last, 0.95)

    rebound = -shock * np.linspace(0.1, 0.8, 24)
    assert risk(shocked, rebound + noise / 2) > risk(calm, noise)


@pytest.mark.slow
def test_a_short_calm_validation_leaves_a_band_as_good_as_that_of_garch(model):
    """Validation has three days, which are half as volatile as the markets that follow."""
    candles = random_walk(160, 0, volatility=np.append(np.full(361, 0.01), np.full(280, 0.005)))
    calibration = calibrate_on_history(model, candles, since="2020-01-04 18:00")
    series = [random_walk(72, seed) for seed in range(1, 201)]
    contexts = [each[:48] for each in series]
    truth = np.array([[each.close[71] / each.close[47] - 1] for each in series])

    def miss(model):
        ends = predict(model, contexts, horizon=24, paths=19).paths[:, -1, :, None]
        return abs(covered(ends, truth, 0.8).mean() - 0.8)

    assert miss(replace(model, calibration=calibration)) < miss("garch") + 0.03


def test_the_baseline_has_the_size_of_a_random_walk_and_widens_with_its_ranges():
    contexts = [split_series(random_walk(200, seed))[0] for seed in range(50)]
    sizes = [baseline_moves(context, 100) / context.bars[-1, 3] for context in contexts]
    np.testing.assert_allclose(np.mean(sizes, axis=0), 0.008 * np.arange(1, 101) ** 0.5, rtol=0.05)
    wild = replace(contexts[0], bars=contexts[0].bars.copy())
    wild.bars[-3:, 1] *= 1.1
    assert (baseline_moves(wild, 24) > 1.5 * baseline_moves(contexts[0], 24)).all()
