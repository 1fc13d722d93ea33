"""A forecast reads only the bars that the judge trusts, and says which it did not."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from candlewick.forecast.calibration import calibrate_on_history
from candlewick.forecast.correction import Correction
from candlewick.forecast.decoding.engine import Engine
from candlewick.forecast.forecaster import Forecaster
from candlewick.model.bundle import Bundle
from candlewick.model.covariates import Covariate
from candlewick.outputs import save_table
from candlewick_data.errors import CandlewickError
from candlewick_data.judge.rules import CleaningConfig
from candlewick_data.read import read_candles
from tests.forecast.support import assert_valid, long_table
from tests.spoiling import PRICES, crashed, enclosed, halted, marked, scaled, split, with_adjusted_close
from tests.support import ROOT, candlewick, eventful_walk, random_bundle, random_walk, with_covariates

BARS, HORIZON = 130, 8
LAST = BARS - 1
# What a calibration keeps without evidence: no view on direction, and the baseline's width.
CALIBRATION = Correction(np.zeros(1), np.ones(1), blend=1.0, reach=0.0).to_dict()


@pytest.fixture
def bundle(bundle):
    return replace(bundle, context=96, calibration=CALIBRATION)


def stock(seed=0, bars=BARS, **options):
    """Without an amount, so that the reader makes one from any spoilt price."""
    return random_walk(bars, seed, frequency="B", **options).drop(columns="amount")


def outlook(forecaster, candles):
    """The forecast, the last bar's mean close, and the mean distance of the paths from that."""
    forecast = forecaster.forecast(candles, HORIZON, 32, seed=0)
    closes = forecast.paths[:, -1, 3]
    return forecast, closes.mean(), np.abs(closes - closes.mean()).mean()


def assert_near(forecaster, spoilt, sound):
    forecast, centre, width = outlook(forecaster, spoilt)
    expected, expected_centre, expected_width = outlook(forecaster, sound)
    assert abs(centre - expected_centre) < 1.5 * expected_width
    assert 0.7 < width / expected_width < 1.4
    np.testing.assert_array_equal(forecast.timestamps, expected.timestamps)
    return forecast


def named(table):
    return list(zip(table["timestamp"], table["reason"], strict=True))


@pytest.mark.parametrize(
    ("at", "spoil", "reason"),
    [
        (120, lambda bars, at: scaled(bars, at, "close", 0.1), "bad tick"),
        (110, lambda bars, at: enclosed(scaled(bars, at, "close", 100)), "bad tick"),
        (LAST, lambda bars, at: enclosed(scaled(bars, at, "close", 100)), "bad tick"),
        (LAST, lambda bars, at: enclosed(scaled(bars, at, "close", 2)), "bad tick"),
        (120, lambda bars, at: marked(bars, at, PRICES, -1), "zero or negative price"),
        (120, lambda bars, at: marked(bars, at, "close", np.nan), "missing or infinite price"),
    ],
)
def test_a_bad_bar_is_left_out_and_named(forecaster, at, spoil, reason, caplog):
    sound = stock()
    forecast = assert_near(forecaster, spoil(sound, at), sound)
    assert named(forecast.left_out) == [(sound.timestamp[at], reason)]
    assert f"Left out 1 bar ({reason}): {sound.timestamp[at]}" in caplog.text
    np.testing.assert_array_equal(forecaster.embed(spoil(sound, at)), forecaster.embed(sound.drop(at)))


@pytest.mark.parametrize("seed", range(60))
def test_one_spoilt_bar_barely_moves_a_forecast(forecaster, seed):
    random = np.random.default_rng(seed)
    sound = stock(seed, price=10 ** random.uniform(0, 4), volatility=random.uniform(0.004, 0.02))
    at = [LAST, LAST - 1, int(random.integers(40, LAST))][seed % 3]
    columns = [["open"], ["high"], ["low"], ["close"], ["volume"], PRICES][seed // 3 % 6]
    if random.random() < 0.4:
        spoilt = marked(sound, at, columns, random.choice([0, -1, -9999, np.nan, np.inf]))
    else:
        # In the last bar, a possible price within a factor of 4 is a real move for all that anyone knows.
        factors = [0.001, 0.01, 0.1, 10, 100, 1e6, *([] if at == LAST else [0.5, 2])]
        spoilt = scaled(sound, at, columns, random.choice(factors))
        spoilt = enclosed(spoilt) if random.random() < 0.5 else spoilt
    could_be_a_split = columns == PRICES and round(spoilt.close[LAST] / sound.close[LAST], 6) in (0.1, 10)
    if not np.isfinite(spoilt[PRICES].loc[at]).any():  # an empty row is no bar
        sound = sound.drop(at)
    if could_be_a_split:
        with pytest.raises(CandlewickError, match="a bad tick or a split"):
            outlook(forecaster, spoilt)
    else:
        assert_valid(assert_near(forecaster, spoilt, sound).paths)


@pytest.mark.parametrize(
    ("count", "spoil", "other"),
    [
        (1, lambda bars, at: scaled(bars, at, PRICES, 16), "a split"),
        (2, lambda bars, at: scaled(bars, at, PRICES, 10), "a split"),
        (8, lambda bars, at: scaled(bars, at, PRICES, 0.01), "a split"),
        (3, lambda bars, at: scaled(scaled(bars, at, PRICES, 1000), at, "volume", 100), "a split"),
        (1, lambda bars, at: enclosed(scaled(bars, at, "close", 0.5)), "a real move"),
        (1, lambda bars, at: enclosed(scaled(bars, at, "close", 1.5)), "a real move"),
    ],
)
def test_an_ending_that_cannot_be_judged_is_refused_until_its_rows_are_removed(
    forecaster, count, spoil, other
):
    candles = spoil(stock(volatility=0.001), slice(BARS - count, None))
    with pytest.raises(
        CandlewickError, match=f"at {candles.timestamp[BARS - count]}, .* a bad tick or {other}"
    ):
        forecaster.forecast(candles, 2)
    assert forecaster.forecast(candles[:-count], 2).last_close == candles.close[LAST - count]


def test_a_leap_that_is_believed_on_ordinary_volume_is_named(forecaster, caplog):
    candles = enclosed(scaled(stock(), LAST, "close", 0.7))
    assert forecaster.forecast(candles, 2).last_close == candles.close[LAST]
    assert f"at {candles.timestamp[LAST]}, and the bars cannot tell" in caplog.text


def test_generated_candles_keep_their_zone_through_the_end_of_summer_time(forecaster, tmp_path):
    candles = random_walk(100, start="2024-10-29 20:00Z")
    generated = forecaster.generate(candles, 12, count=2, read={"timezone": "America/New_York"})
    assert generated["timestamp"].value_counts().max() == 4
    assert len(read_candles(save_table(generated, tmp_path / "generated.parquet"))) == 24


def test_a_gap_that_fades_is_no_split(forecaster):
    candles = scaled(scaled(stock(), LAST, ["open", "high"], 3.9), LAST, ["low", "close"], 1.5)
    forecast, centre, width = outlook(forecaster, scaled(candles, LAST, "volume", 1000))
    assert forecast.repaired.empty
    assert abs(centre - candles.close[LAST]) < width
    np.testing.assert_array_equal(forecast.contexts[0].bars[:, :4], candles[PRICES][-88:])


@pytest.mark.parametrize("factor", [0.8, 0.5])
def test_risk_grows_after_a_crash_in_the_last_bar(forecaster, factor):
    forecast, centre, width = outlook(forecaster, crashed(stock(), LAST, factor))
    _, calm_centre, calm_width = outlook(forecaster, stock())
    assert not forecast.notes
    assert width / centre > 1.5 * calm_width / calm_centre


def test_a_split_is_named(forecaster):
    forecast = forecaster.forecast(split(stock(), 100, 2), 1, 8)
    assert named(forecast.repaired) == [(stock().timestamp[100], "split: jumps by -50%")]


@pytest.mark.parametrize("mark", [0, -1, np.nan])
@pytest.mark.parametrize("columns", [["open"], ["open", "high", "low"]])
def test_the_last_real_close_is_the_start_though_other_prices_are_missing(forecaster, columns, mark):
    sound = stock()
    forecast = assert_near(forecaster, marked(sound, slice(BARS - 10, None), columns, mark), sound)
    assert forecast.last_close == sound.close[LAST]
    assert forecast.repaired["timestamp"].tolist() == sound.timestamp[-10:].tolist()


def test_paths_pass_through_last_bars_that_have_no_close(forecaster):
    sound = stock()
    spoilt = marked(sound, slice(BARS - 10, None), PRICES, 0)
    both = forecaster.forecast({"A": spoilt, "B": sound}, 3, 8, seed=0, joint=False)
    assert both["A"].timestamps[0] > sound.timestamp[LAST]
    assert len(both["A"].left_out) == 10
    assert both["B"].left_out.empty
    np.testing.assert_allclose(both["B"].paths, forecaster.forecast(sound, 3, 8, seed=0).paths, rtol=1e-4)
    short = forecaster.forecast(sound[80:-10], 13, 8, seed=0).paths[:, 10:]
    np.testing.assert_array_equal(forecaster.forecast(spoilt[80:], 3, 8, seed=0).paths, short)
    with pytest.raises(CandlewickError, match="ends with 100 bars that have no usable close"):
        forecaster.forecast(marked(sound, slice(30, None), PRICES, 0), 3)


def test_known_covariates_stay_in_step_through_a_lost_bar():
    forecaster = Forecaster(
        with_covariates(random_bundle(), Covariate("noise", True, ())), precision="float32"
    )
    candles = eventful_walk(44)
    spoilt = forecaster.forecast(marked(candles[:41], 40, "close", 0), 3, 4, 0, future=candles[41:])
    sound = forecaster.forecast(candles[:40], 4, 4, 0, future=candles[40:])
    np.testing.assert_array_equal(spoilt.paths, sound.paths[:, 1:])


def test_a_filled_halt_is_left_out_and_older_bars_take_its_place(forecaster):
    candles = halted(stock(bars=400), 120, 389)
    options = {"seed": 0, "timestamps": pd.bdate_range(candles.timestamp[399], periods=HORIZON + 1)[1:]}
    filled, without = (
        forecaster.forecast(each, HORIZON, 8, **options) for each in (candles, candles.drop(range(120, 390)))
    )
    np.testing.assert_array_equal(filled.paths, without.paths)
    assert filled.left_out["reason"].tolist() == ["frozen run"] * 270


def test_a_series_with_no_moves_or_too_few_is_refused(forecaster):
    with pytest.raises(CandlewickError, match="has no moves"):
        forecaster.forecast(marked(stock(), slice(None), PRICES, 15.86), 3)
    with pytest.raises(CandlewickError, match=r"has 11 bars.*119 \(frozen run\)"):
        forecaster.generate(halted(stock(), 1, 119), 3)


def test_spreads_and_series_without_volume_or_with_closes_alone_are_judged_too(forecaster):
    candles = stock()
    spread = candles.assign(**{name: candles[name] - candles.close[100] for name in PRICES})
    closes = candles.assign(**dict.fromkeys(PRICES, candles.close), volume=0.0)
    for sound, wrong in ((spread, -999), (candles.drop(columns="volume"), 1e4), (closes, 1e4)):
        assert not forecaster.forecast(sound, 1, 8).notes
        forecast = assert_near(forecaster, marked(sound, 120, PRICES, wrong), sound)
        assert named(forecast.left_out) == [(sound.timestamp[120], "bad tick")]


@pytest.mark.parametrize("header", ["close", "Adj Close"])
def test_a_misread_series_is_refused(bundle, forecaster, header):
    candles = with_adjusted_close(stock()).rename(columns={"close": header})
    for use in (lambda: forecaster.forecast(candles, 3), lambda: calibrate_on_history(bundle, candles)):
        with pytest.raises(CandlewickError, match="closes outside their bars"):
            use()


def test_a_long_series_that_is_misread_only_of_late_is_refused(forecaster):
    candles = scaled(stock(bars=2000), slice(1900, None), "close", 0.9)
    with pytest.raises(CandlewickError, match="closes outside their bars"):
        forecaster.forecast(candles, 3)
    context = forecaster.forecast(candles, 3, 8, read={"closes_only": True}).contexts[0]
    assert not np.ptp(context.bars[:, :4], axis=1).any()


def test_the_command_names_bars_and_takes_the_setting_that_a_refusal_advises(bundle, forecaster, tmp_path):
    candles = marked(with_adjusted_close(stock()), 120, PRICES, -1)
    candles.to_csv(tmp_path / "S.csv", index=False)
    with pytest.raises(CandlewickError) as refusal:
        forecaster.forecast(candles, 3)
    setting = re.search(r"read\.\S+=true", str(refusal.value))[0]
    model = bundle.save(tmp_path / "model")
    result = candlewick("forecast", tmp_path / "S.csv", setting, "--model", model, "--horizon", 2)
    assert f"Left out 1 bar (zero or negative price): S {candles.timestamp[120]}" in result.stderr


def test_a_stale_series_is_named(forecaster, caplog):
    hours = random_walk(100)
    days = random_walk(40, start="2019-11-26", frequency="D")  # up to the day before
    forecast = forecaster.forecast(long_table(A=hours, B=hours[:-30], C=hours, D=days, E=days[:20]), 1, 8)
    assert forecast.stale == {"B": hours.timestamp[69], "E": days.timestamp[19]}
    assert (list(forecast["B"].stale), forecast["A"].stale) == (["B"], {})
    assert f"B (last sound bar {hours.timestamp[69]})" in caplog.text


def test_series_in_different_zones_are_stale_by_their_instants(forecaster):
    def in_zone(zone, bars=100):
        candles = random_walk(100)[:bars]
        return candles.assign(timestamp=candles.timestamp.dt.tz_localize("UTC").dt.tz_convert(zone))

    same = {"A": in_zone("America/New_York"), "B": in_zone("Asia/Tokyo")}
    assert not forecaster.forecast(same, 1, 8).stale
    behind = forecaster.forecast(same | {"B": in_zone("Asia/Tokyo", 91)}, 1, 8)
    assert behind.stale == {"B": in_zone("Asia/Tokyo").timestamp[90].tz_localize(None)}


def test_series_that_cannot_be_forecast_are_listed_and_stop_no_other(forecaster, caplog):
    flat = marked(stock(), slice(None), PRICES, 1.0)
    forecast = forecaster.forecast(long_table(short=stock()[:5], sound=stock(), flat=flat), 2, 8)
    assert (forecast.symbols, forecast.paths.shape) == (["sound"], (1, 8, 2, 6))
    assert sorted(forecast.skipped) == ["flat", "short"]
    assert "Not forecast: " in caplog.text
    with pytest.raises(CandlewickError, match="has no moves"):
        forecast["flat"]


@pytest.mark.parametrize("bias", [(-3.0, 1.0), (0.0, 4.0), (0.0, 0.2)], ids=["sinks", "swells", "fades"])
def test_generated_prices_stay_positive_and_keep_moving_whatever_the_models_bias(bundle, monkeypatch, bias):
    random = np.random.default_rng(0)

    def sample(self, batch, calendar, uniforms, sampling):
        last = batch.scores[np.arange(len(batch.lengths)), batch.lengths - 1][:, None]
        size = np.abs(np.diff(batch.scores[..., 3])).mean(axis=1)[:, None, None, None]
        steps = random.normal(*bias, (*uniforms.shape[:3], 1)) * size
        return last, last[:, None] + steps.cumsum(axis=2) * [1, 1, 1, 1, 0, 0]

    monkeypatch.setattr(Engine, "sample", sample)
    candles = stock(volatility=0.05)
    paths = Forecaster(replace(bundle, context=32)).forecast(candles, 4000, 2, calibrated=False).paths
    assert_valid(paths)
    steps = np.abs(np.diff(paths[..., 3]))[:, -500:].mean() / candles.close[-24:].diff().abs().mean()
    assert steps < 100
    assert bias[0] or bias[1] > 1 or steps > 0.01


def test_a_bundle_keeps_its_rules_and_forecasts_and_calibration_use_them(bundle, tmp_path):
    rules = CleaningConfig().changed({"frequencies": {"1d": {"max_jump": 0.9, "max_unchanged": 50}}})
    loaded = Bundle.load(replace(bundle, cleaning=rules).save(tmp_path / "model"))
    assert loaded.cleaning == rules
    candles = split(stock(), 100, 2)
    assert Forecaster(bundle).forecast(candles, 1, 8).notes
    assert not Forecaster(loaded).forecast(candles, 1, 8).notes
    short = split(stock(bars=100), 50, 2)
    assert calibrate_on_history(loaded, short, 0.02, horizon=2)["windows"]
    with pytest.raises(CandlewickError, match="too few clean bars"):
        calibrate_on_history(bundle, short, 0.02, horizon=2)


def test_a_bundle_from_before_rules_were_recorded_has_the_defaults():
    assert Bundle.load(ROOT / "tests" / "released" / "0.1.0" / "bundle").cleaning == CleaningConfig()
