"""Studies align intraday bars by their instants, whatever clocks their files keep."""

import numpy as np
import pandas as pd
import pytest

from candlewick import CandlewickError, Forecaster, backtest, prepare, pretrain
from candlewick.forecast.calibration import calibrate_on_history
from candlewick.model.bundle import Bundle
from candlewick_data.settings import read_settings
from tests.evaluate.support import Walker, evaluate, windows_of, write_markets
from tests.support import random_walk

NEW_YORK = "America/New_York"
BARS = 400
TRADING = {"context": 32, "horizon": 2, "strategy": {"top": 1, "hold": 1}, "random_runs": 2}


def in_zone(zone, seed=0):
    """Hourly bars at the same instants in any zone. New York's clocks go back on 3 November."""
    candles = random_walk(BARS, seed, start="2024-10-20")
    return candles.assign(timestamp=candles["timestamp"].dt.tz_localize("UTC").dt.tz_convert(zone))


def market(folder, *zones):
    return write_markets(folder, {f"S{seed}": in_zone(zone, seed) for seed, zone in enumerate(zones)})


@pytest.mark.parametrize("zones", [[NEW_YORK] * 3, [NEW_YORK, "UTC", "Asia/Kolkata"]], ids=["one", "mixed"])
def test_a_backtest_earns_the_same_in_any_zones_and_from_its_saved_signals(tmp_path, zones):
    def run(data, model, index_zone):
        results = backtest(data, {"m": model}, tmp_path / "out", TRADING, in_zone(index_zone, 9))
        return [results.models["m"].equity, *results.benchmarks.values()]

    expected = run(market(tmp_path / "utc", "UTC", "UTC", "UTC"), Walker(), "UTC")
    assert len(expected[0]) == BARS - 32
    data = market(tmp_path / "zoned", *zones)
    np.testing.assert_allclose(run(data, Walker(), "Asia/Tokyo"), expected)
    pd.read_parquet(tmp_path / "out" / "signals" / "m.parquet").to_csv(tmp_path / "signals.csv")
    np.testing.assert_allclose(run(data, tmp_path / "signals.csv", "UTC"), expected)


def test_a_backtest_asks_for_the_zone_of_a_series_among_several_zones(tmp_path):
    data = write_markets(
        market(tmp_path / "data", NEW_YORK, "UTC"), {"N": random_walk(BARS, start="2024-10-20")}
    )
    with pytest.raises(CandlewickError, match=r"N gives none.*read\.timezone"):
        backtest(data, Walker(), tmp_path / "out", TRADING)


@pytest.mark.parametrize("prepared", [False, True])
def test_windows_share_their_origins_across_zones(tmp_path, prepared):
    data = market(tmp_path / "data", NEW_YORK, "UTC", "Asia/Tokyo")
    data = prepare(data, tmp_path / "shards").folder if prepared else data
    settings = {"since": "2024-11-01", "windows": 1000}
    assert not evaluate(data, [], tmp_path / "out", **settings).left_out.windows
    table = windows_of(data, **settings).table
    assert (table.groupby("origin")["first"].nunique() == 1).all()
    assert table.groupby("origin").size().max() == 3


@pytest.mark.parametrize("prepared", [False, True])
def test_a_window_has_the_zone_and_the_future_timestamps_of_a_forecast(bundle, tmp_path, prepared):
    data = market(tmp_path / "data", NEW_YORK)
    data = prepare(data, tmp_path / "shards").folder if prepared else data
    windows = windows_of(data, since="2024-11-02 23:00", until="2024-11-03 06:00")
    _, contexts, futures = windows.inputs()
    assert (np.diff(futures) == np.timedelta64(0, "s")).any()
    for first, context, future in zip(windows.table["first"], contexts, futures, strict=True):
        assert context.zone == NEW_YORK
        expected = Forecaster(bundle).forecast(in_zone(NEW_YORK)[:first], len(future), 1).timestamps
        np.testing.assert_array_equal(future, expected)


def test_bars_that_were_seen_in_another_zone_count_as_seen(bundle, tmp_path):
    def overlaps(zone, **settings):
        data = market(tmp_path / zone, zone)
        results = evaluate(data, {"k": bundle}, tmp_path / "out", windows=999, paths=2, **settings)
        return [warning for warning in results.warnings if "overlap flatters" in warning]

    bundle.last_training_date = "2024-10-25"
    bundle.calibration = calibrate_on_history(bundle, in_zone(NEW_YORK)[:357], horizon=2)
    assert bundle.calibration["last_bar"] == "2024-11-03 15:00:00"
    assert not overlaps(NEW_YORK, since="2024-11-03 16:00")
    (warning,) = overlaps("Asia/Tokyo", since="2024-11-04")
    assert not overlaps("Asia/Tokyo", **read_settings(None, [warning.rstrip(".").split()[-1]]))


def test_a_model_without_a_calibration_records_its_zones_too(tmp_path):
    shards = prepare(market(tmp_path / "new-york", NEW_YORK), tmp_path / "shards").folder
    steps = ["tokenizer.steps=1", "predictor.steps=1", "calibration.effort=0", "validation.windows=2"]
    settings = read_settings(None, [*steps, "accelerator=cpu", "window=32", "batch_size=2"])
    pretrain(shards, tmp_path / "run", settings)
    bundle = Bundle.load(tmp_path / "run")
    assert bundle.zones == [NEW_YORK]
    since = str(pd.Timestamp(bundle.last_validation_date) + pd.Timedelta(hours=1))
    tokyo = market(tmp_path / "tokyo", "Asia/Tokyo")
    results = evaluate(tokyo, {"k": bundle}, tmp_path / "out", since=since, windows=999, paths=2)
    assert "in another time zone" in results.warnings[0]
