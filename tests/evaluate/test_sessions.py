"""A backtest trades by session, and only where a trade could have been made."""

import json

import numpy as np
import pandas as pd
import pytest

from candlewick import CandlewickError, backtest, write_report
from candlewick.evaluate.trading.backtest import INDEX
from candlewick.report.terminal import show_backtest
from tests.evaluate.support import Walker
from tests.support import random_walk

PRICES = ["open", "high", "low", "close"]
HOUR = pd.Timedelta(hours=1)


def stocks(frequency="B", bars=60, count=6):
    frames = [
        random_walk(bars, seed, "2020-02-03", frequency).assign(symbol=f"S{seed}") for seed in range(count)
    ]
    return pd.concat(frames, ignore_index=True)


def restamped(candles, symbols, restamp):
    times = candles["timestamp"]
    return candles.assign(timestamp=times.mask(candles["symbol"].isin(symbols), restamp(times)))


def on_signals(candles, out, signal=None, settings=None, index=None):
    if signal is None:
        signal = np.random.default_rng(0).random(len(candles))
    candles[["timestamp", "symbol"]].assign(signal=signal).to_parquet(out / "given.parquet")
    settings = {"strategy": {"top": 2, "hold": 1}, "random_runs": 2} | (settings or {})
    return backtest(candles, {"m": out / "given.parquet"}, out / "out", settings, index)


def trades(out):
    return pd.read_csv(out / "out" / "trades" / "m.csv", parse_dates=["timestamp"])


def new_york_in_utc(times):
    return times.dt.tz_localize("America/New_York").dt.tz_convert(None)


@pytest.mark.parametrize("symbols", [["S0"], ["S0", "S2", "S4"], ["S0", "S1", "S2", "S3", "S4"]])
@pytest.mark.parametrize(
    ("frequency", "restamp"),
    [
        ("B", new_york_in_utc),
        ("B", lambda times: times + 16 * HOUR),  # at the close
        ("B", lambda times: times - 8 * HOUR),  # midnight in Shanghai, in UTC
        ("W-MON", lambda times: times + 4 * 24 * HOUR),
        ("MS", lambda times: times + pd.offsets.MonthEnd()),
        ("5min", lambda times: times + pd.Timedelta(seconds=1)),
    ],
)
def test_how_a_vendor_stamps_a_session_changes_no_result(tmp_path, frequency, restamp, symbols):
    candles = stocks(frequency, bars=39)
    expected = on_signals(candles, tmp_path)
    results = on_signals(restamped(candles, symbols, restamp), tmp_path)
    assert len(trades(tmp_path)) > 20
    assert results.models["m"].equity == expected.models["m"].equity
    assert results.benchmarks == expected.benchmarks


def test_a_model_and_an_index_are_aligned_by_session_too(tmp_path):
    candles, index = stocks(), random_walk(60, 9, "2020-02-03", "B")
    settings = {"context": 32, "strategy": {"top": 2}, "random_runs": 2}
    expected = backtest(candles, {"m": Walker()}, tmp_path, settings, index)
    late_index = index.assign(timestamp=new_york_in_utc(index["timestamp"]))
    results = backtest(
        restamped(candles, ["S1"], new_york_in_utc), {"m": Walker()}, tmp_path, settings, late_index
    )
    assert results.verdict == expected.verdict
    assert results.benchmarks[INDEX] == expected.benchmarks[INDEX]


@pytest.mark.parametrize(
    ("frequency", "shift", "message"),
    [
        ("1h", HOUR / 2, "S0 and S1 overlap in part|S1 and S0 overlap"),
        ("W-MON", -24 * HOUR, "may end one week"),
    ],
)
def test_bars_that_cannot_be_aligned_are_refused(tmp_path, frequency, shift, message):
    with pytest.raises(CandlewickError, match=message):
        on_signals(restamped(stocks(frequency), ["S0"], lambda times: times + shift), tmp_path)


def test_without_a_trade_there_is_no_verdict(tmp_path, capsys):
    candles = stocks()
    candles.loc[candles["timestamp"] > candles["timestamp"][0], "volume"] = 0
    results = on_signals(candles, tmp_path)
    (verdict,) = results.verdict
    assert verdict.startswith("m made no trade, so there is no verdict")
    assert json.loads((tmp_path / "out" / "backtest.json").read_text())["models"]["m"]["against"] == {}
    show_backtest(results)
    assert "Excess a year" not in capsys.readouterr().out + write_report(tmp_path / "out").read_text()


def with_gap(move, locked):
    """S0 opens `move` away on bar 10. Returns the candles, and that bar's time."""
    candles = stocks(bars=20)
    candles.loc[10:19, PRICES] *= 1 + move
    if locked:
        candles.loc[10, PRICES] = candles["open"][10]
    return candles, candles["timestamp"][10]


def trades_at_the_gap(candles, day, out, side, **strategy):
    """Whether S0 is traded, when the signals call for that on the day."""
    turned = candles["timestamp"] >= day - pd.offsets.BDay()
    signal = np.where(
        candles["symbol"] == "S0", np.where(turned == (side == "buy"), 9, -9), candles.index % 2
    )
    on_signals(candles, out, signal, {"strategy": {"top": 2, "hold": 1} | strategy})
    return day in trades(out).query("symbol == 'S0' and side == @side")["timestamp"].tolist()


@pytest.mark.parametrize("size", [0.02, 0.05, 0.1, 0.2])
@pytest.mark.parametrize(("side", "sign"), [("buy", 1), ("sell", -1)])
def test_a_locked_bar_is_not_traded_whatever_its_limit_and_a_free_one_is(tmp_path, size, side, sign):
    assert not trades_at_the_gap(*with_gap(sign * size, locked=True), tmp_path, side)
    assert trades_at_the_gap(*with_gap(sign * size, locked=False), tmp_path, side)


def test_a_limit_that_is_set_also_stops_trades_at_such_an_open(tmp_path):
    assert not trades_at_the_gap(*with_gap(0.1, locked=False), tmp_path, "buy", limit=0.095)


@pytest.mark.parametrize("bars_of_closes", [100, 70])
def test_a_history_of_closes_alone_is_not_taken_for_locked(tmp_path, bars_of_closes):
    candles = stocks(bars=100)
    early = candles.index % 100 < bars_of_closes
    for price in PRICES:
        candles.loc[early, price] = candles["close"]
    on_signals(candles, tmp_path)
    assert trades(tmp_path)["timestamp"].min() == candles["timestamp"][1]


def test_the_setting_that_the_reader_advises_for_an_index_works(tmp_path):
    candles = stocks(bars=8)
    random_walk(8, 9, "2020-02-03", "B").to_csv(tmp_path / "index.csv", index=False, date_format="%d/%m/%Y")
    with pytest.raises(CandlewickError, match=r"read\.day_first=true"):
        on_signals(candles, tmp_path, index=tmp_path / "index.csv")
    results = on_signals(
        candles, tmp_path, settings={"read": {"day_first": True}}, index=tmp_path / "index.csv"
    )
    assert len(results.benchmarks[INDEX]) == 7


@pytest.mark.parametrize(
    ("settings", "advice", "remedy"),
    [
        ({"strategy": {"top": 6}}, "smaller strategy.top", {"strategy": {"top": 5}}),
        ({"context": 90}, "shorter `context`", {"context": 50}),
        ({"since": "2021-01-01"}, "earlier `since`", {"since": "2020-04-01"}),
        ({}, "set `since` and `until`", {"until": "2020-04-09"}),
    ],
)
def test_the_settings_that_a_refusal_advises_work(tmp_path, settings, advice, remedy):
    index = random_walk(50, 9, "2020-02-03", "B") if "until" in remedy else None
    settings = {"context": 32, "strategy": {"top": 2}, "random_runs": 2} | settings
    with pytest.raises(CandlewickError, match=advice):
        backtest(stocks(), "last-price", tmp_path, settings, index)
    assert backtest(stocks(), "last-price", tmp_path, settings | remedy, index).verdict
