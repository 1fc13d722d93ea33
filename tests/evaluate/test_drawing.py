"""Which windows are scored, and what the report says of the others."""

import json
import re

import numpy as np
import pandas as pd
import pytest

from candlewick import CandlewickError, evaluate_models, prepare, write_report
from candlewick.windows.series import BAD_TICK, ENDS, NO_PRICE, SPLIT
from candlewick.windows.shards import CUT
from candlewick_data.prepare import PrepareConfig
from candlewick_data.settings import build_settings, read_settings
from tests.evaluate.support import SMALL, Walker, evaluate, open_data, windows_of, write_markets
from tests.support import random_walk

PRICES = ["open", "high", "low", "close"]
EVENT, HORIZON = 280, SMALL["horizon"]


def stock(seed=0, days=300):
    return random_walk(days, seed, frequency="B")


def scaled(candles, rows, columns, factor):
    candles = candles.copy()
    candles.loc[rows, columns] *= factor
    return candles


def rescaled(candles, factor):
    return scaled(candles, slice(EVENT, None), PRICES, factor)


def frozen(candles):
    candles = candles.copy()
    candles.loc[EVENT : EVENT + 9, PRICES] = candles["close"][EVENT - 1]
    return scaled(candles, slice(EVENT, EVENT + 9), "volume", 0)


REAL = {
    "crash": lambda candles: rescaled(candles, 0.4),
    "halving on heavy volume": lambda candles: scaled(rescaled(candles, 0.5), EVENT, "volume", 30),
    "takeover": lambda candles: scaled(rescaled(candles, 3), EVENT, "volume", 30),
    "collapse within a bar": lambda candles: scaled(rescaled(candles, 0.1), EVENT, ["open", "high"], 10),
    "halt": lambda candles: candles.assign(
        timestamp=candles["timestamp"] + pd.to_timedelta(63 * (candles.index >= EVENT), "D")
    ),
    "halt filled with the last price": frozen,
}
FAULTS = {
    "split": (SPLIT, lambda candles: rescaled(candles, 1 / 7).assign(volume=0.0)),
    "odd split": (
        SPLIT,
        lambda candles: scaled(rescaled(candles, 1 / 2.4), slice(EVENT, None), "volume", 2.4),
    ),
    "reverse split": (
        SPLIT,
        lambda candles: scaled(rescaled(candles, 10), slice(EVENT, None), "volume", 0.1),
    ),
    "three for two": (SPLIT, lambda candles: rescaled(candles, 2 / 3)),
    "reused ticker": (SPLIT, lambda candles: scaled(rescaled(candles, 17.4), EVENT, "volume", 50)),
    "wrong close": (BAD_TICK, lambda candles: scaled(candles, EVENT, "close", 0.1)),
    "wrong unit": (BAD_TICK, lambda candles: scaled(candles, slice(EVENT, EVENT + 2), PRICES, 100)),
    "wrong last close": (BAD_TICK, lambda candles: scaled(candles, EVENT, "close", 100)[: EVENT + 1]),
    "zero close": (NO_PRICE, lambda candles: scaled(candles, EVENT, "close", 0)),
}


def before_the_event(candles):
    """Settings for every window with the event in its horizon, and for no other."""
    times = candles["timestamp"]
    return {"since": str(times[EVENT - HORIZON + 1]), "until": str(times.iloc[: EVENT + HORIZON].iloc[-1])}


@pytest.mark.parametrize("event", REAL)
def test_what_really_happened_is_scored(event, tmp_path):
    candles = REAL[event](stock())
    data, period = write_markets(tmp_path / "candles", {"S": candles}), before_the_event(candles)
    results = evaluate(data, [], tmp_path / "out", **period)
    assert results.scope.startswith(f"{HORIZON} windows")
    assert not results.left_out.windows
    closes = candles["close"].to_numpy()
    expected = [closes[first : first + HORIZON] for first in range(EVENT - HORIZON + 1, EVENT + 1)]
    np.testing.assert_array_equal(windows_of(data, **period).truth().bars[..., 3], expected)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_of_the_data_is_counted_and_not_scored(fault, tmp_path):
    reason, spoil = FAULTS[fault]
    candles = spoil(stock())
    data = write_markets(tmp_path / "candles", {"S": candles, "T": stock(1)[: len(candles)]})
    results = evaluate(data, [], tmp_path / "out", **before_the_event(candles))
    count = min(HORIZON, len(candles) - EVENT)
    assert (results.left_out.considered, results.left_out.windows) == (2 * count, {reason: count})
    assert f"(50.0%) could not be scored: {count} for {reason}" in results.scope
    assert results.leaderboard["last-price"]["crps"].value < 3


@pytest.mark.parametrize("event", ["crash", "takeover", "halt filled with the last price"])
def test_an_event_changes_no_window_whose_origin_is_before_it(event, tmp_path):
    tables = []
    for name, edit in (("calm", lambda candles: candles), ("eventful", REAL[event])):
        series = {f"S{seed}": edit(stock(seed)) if seed % 2 else stock(seed) for seed in range(6)}
        table = windows_of(write_markets(tmp_path / name, series), since="2020-11-01", assets=3).table
        tables.append(table.loc[table["first"] <= EVENT, ["symbol", "start", "first"]])
    assert (tables[0]["first"] > EVENT - HORIZON).any()
    pd.testing.assert_frame_equal(*tables)


def test_a_context_keeps_a_crash_and_a_scored_jump_is_pointed_out(tmp_path):
    candles = REAL["crash"](stock(days=340))
    data = write_markets(tmp_path / "candles", {"S": candles})
    settings = {"since": str(candles["timestamp"][EVENT]), "windows": 1000}
    results = evaluate(data, {"walker": (walker := Walker())}, tmp_path / "out", **settings)
    assert not results.left_out.windows
    for seen, _ in walker.calls:
        np.testing.assert_array_equal(
            seen["close"], candles.set_index("timestamp")["close"][seen["timestamp"]]
        )
    assert f"S on {candles['timestamp'][EVENT]:%Y-%m-%d}" in results.warnings[-1]


def test_the_weeks_after_a_shock_on_heavy_volume_are_scored(tmp_path):
    candles = REAL["halving on heavy volume"](stock())
    data = write_markets(tmp_path / "candles", {"S": candles})
    table = windows_of(data, since=str(candles["timestamp"][EVENT + 1])).table
    assert table["first"].tolist() == list(range(EVENT + 1, len(candles) - HORIZON + 1))
    assert (table["first"] - table["start"] == SMALL["context"]).all()


def test_a_delisting_is_counted_in_the_json_and_on_the_page(tmp_path):
    data = write_markets(tmp_path / "candles", {"gone": stock()[:EVENT], "stays": stock(1)})
    evaluate(data, [], tmp_path / "out", since="2021-01-01", windows=1000)
    assert json.loads((tmp_path / "out" / "evaluation.json").read_text())["left_out"]["windows"] == {ENDS: 4}
    assert f"4 for {ENDS}" in write_report(tmp_path / "out").read_text()


def test_a_long_halt_of_one_stock_leaves_the_others_their_intervals(tmp_path):
    series = {"halted": stock(days=400).drop(index=range(105, 390)), "other": stock(1, 400)}
    results = evaluate(
        write_markets(tmp_path / "data", series), [], tmp_path / "out", since="2020-05-20", windows=999
    )
    assert np.isfinite(results.leaderboard["last-price"]["crps"].low)


def test_shards_count_the_windows_that_run_into_a_cut(tmp_path):
    data = write_markets(tmp_path / "candles", {"crashes": REAL["crash"](stock()), "other": stock(1)})
    shards = prepare(data, tmp_path / "shards").folder
    results = evaluate(shards, [], tmp_path / "out", since="2021-01-01")
    assert results.left_out.windows == {CUT: HORIZON}
    assert "Give the candle files" in results.warnings[0]
    with pytest.raises(CandlewickError, match="Shards are cleaned already"):
        evaluate(shards, [], tmp_path / "out", cleaning={"halt_days": 3})


def test_files_have_the_test_split_of_their_shards(tmp_path):
    series = {"crashes": REAL["crash"](stock()), "short": stock(1, 90), "long": stock(2, 411)}
    data = write_markets(tmp_path / "candles", series)
    assert open_data(data).held_out_from == prepare(data, tmp_path / "shards").test_from


def advised(message):
    return re.findall(r"[\w.]+=\S+", message)


@pytest.mark.parametrize("prepared", [False, True])
def test_a_frequency_without_a_window_is_named_with_settings_that_score_it(tmp_path, prepared):
    series = {"old": stock(), "new": random_walk(3000, start="2024-01-01")}
    data = write_markets(tmp_path / "candles", series)
    data = prepare(data, tmp_path / "shards").folder if prepared else data
    results = evaluate(data, [], tmp_path / "out")
    (warning,) = results.warnings
    assert warning.startswith("The unknown 1d series are left out")
    assert (list(results.left_out.groups), list(results.by_frequency)) == (["unknown 1d"], ["1h"])
    again = evaluate(data, [], tmp_path / "out", **read_settings(None, advised(warning)))
    assert (again.warnings, list(again.by_frequency)) == ([], ["1d", "1h"])


def test_a_frequency_that_was_asked_for_and_is_absent_is_named(shards, tmp_path):
    assert evaluate(shards, [], tmp_path, frequencies=["1h", "4h"]).warnings == [
        "No 4h series was found to score."
    ]


@pytest.mark.parametrize(("bars", "frequency"), [(1000, "5min"), (500, "1min"), (100, "B")])
def test_one_page_from_an_api_is_scored_with_or_without_the_setting_that_prepare_advises(
    tmp_path, bars, frequency
):
    data = write_markets(tmp_path / "candles", {"page": random_walk(bars, frequency=frequency)})
    with pytest.raises(CandlewickError, match="min_bars") as refusal:
        prepare(data, tmp_path / "shards")
    lower = read_settings(None, [re.search(r"cleaning\.\S+min_bars", str(refusal.value))[0] + "=64"])
    shards = prepare(data, tmp_path / "shards", build_settings(PrepareConfig, lower)).folder
    for source, settings in ((data, {}), (data, lower), (shards, {})):
        results = evaluate(source, [], tmp_path / "out", **settings)
        assert int(results.scope.split()[0]) >= 5


@pytest.mark.parametrize(
    ("days", "settings"),
    [
        (100, []),
        (40, []),
        (33, []),
        (300, ["since=2030-01-01"]),
        (300, ["until=2020-01-20"]),
        (60, ["spans.1d.context=40", "spans.1d.horizon=50"]),
    ],
)
def test_the_settings_that_a_refusal_advises_work(tmp_path, days, settings):
    def run(overrides):
        return evaluate_models(data, [], tmp_path / "out", read_settings(None, overrides))

    data, settings = (
        write_markets(tmp_path / "data", {"S": stock(days=days)}),
        [*settings, "baselines=[last-price]"],
    )
    with pytest.raises(CandlewickError, match="no window to score") as refusal:
        run(settings)
    assert run(settings + advised(str(refusal.value))).leaderboard


def test_the_setting_that_an_overlap_warning_advises_ends_the_overlap(shards, tmp_path):
    walker = Walker()
    walker.last_training_date = "2023-05-20 05:00"
    warning = evaluate(shards, {"m": walker}, tmp_path, since="2023-05-10").warnings[0]
    results = evaluate(shards, {"m": walker}, tmp_path, **read_settings(None, advised(warning.rstrip("."))))
    assert not any("overlap" in each for each in results.warnings)
