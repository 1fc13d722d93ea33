"""Studies give a model the bars that a forecast would read, judged by the past alone."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from candlewick import CandlewickError, Forecaster, backtest, prepare
from candlewick.evaluate.trading.market import Market
from candlewick.windows.series import BAD_TICK, SPLIT
from candlewick_data.judge.rules import CleaningConfig
from tests.data.candles import settings
from tests.evaluate.support import SMALL, evaluate, windows_of, write_markets
from tests.forecast.support import long_table
from tests.spoiling import PRICES, enclosed, halted, marked, scaled, split, with_adjusted_close
from tests.support import random_walk

EVENT = 280


def stock(seed=0):
    return random_walk(300, seed, frequency="B").assign(volume=1e5)


def since(candles, at):
    return {"since": str(candles["timestamp"][at]), "windows": 1000}


def test_a_context_is_the_one_that_a_forecast_reads(bundle, tmp_path):
    candles = halted(split(scaled(marked(stock(), 250, "open", 0), 260, "close", 10), 270, 3), 274, 279)
    windows = windows_of(write_markets(tmp_path, {"S": candles}), **since(candles, 271))
    forecaster = Forecaster(replace(bundle, context=SMALL["context"] + 1))
    assert windows.table["first"].tolist() == [271, 272, 273, 274, 275, *range(281, 297)]
    for first, context in zip(windows.table["first"], windows.inputs().contexts, strict=True):
        expected = forecaster.forecast(candles[:first], 1, 1).contexts[0]
        np.testing.assert_array_equal(context.bars, expected.bars)
        assert context.bars[:, :4].max() < 1.5 * context.bars[:, :4].min()


def test_a_later_bar_that_exposes_a_bad_tick_changes_no_context_or_signal_before_it(tmp_path):
    """Both series leap in the same bar. Only the next shows that one leap was real."""
    tick = enclosed(scaled(stock(), EVENT, "close", 1.25))
    real = scaled(tick, slice(EVENT + 1, None), PRICES, 1.25)
    contexts = [
        Market.of(long_table(A=candles, B=stock(1))).context(0, EVENT + 1, 50).bars
        for candles in (tick, real)
    ]
    np.testing.assert_array_equal(*contexts)
    assert contexts[0][-1, 3] == tick["close"][EVENT]

    period = since(tick, EVENT + 1)
    results = [
        evaluate(write_markets(tmp_path / name, {"S": candles}), [], tmp_path / f"{name}-out", **period)
        for name, candles in (("tick", tick), ("real", real))
    ]
    assert results[0].left_out.considered == results[1].left_out.considered
    assert [each.left_out.windows for each in results] == [{BAD_TICK: 1}, {}]


def test_a_study_of_files_takes_the_models_rules_under_any_settings(bundle, tmp_path):
    candles = split(stock(), EVENT, 2)
    data, period = write_markets(tmp_path / "candles", {"S": candles}), since(candles, EVENT)
    lax = replace(bundle, cleaning=CleaningConfig().changed({"frequencies": {"1d": {"max_jump": 0.9}}}))
    strict = {"frequencies": {"1d": {"max_jump": 0.3}}}
    results = evaluate(data, {"lax": lax, "usual": bundle}, tmp_path / "out", **period)
    assert not results.left_out.windows
    assert any("usual was trained with other cleaning rules than lax" in each for each in results.warnings)
    assert evaluate(data, {"lax": lax}, tmp_path / "out", cleaning=strict, **period).left_out.windows == {
        SPLIT: 1
    }


def test_a_study_of_shards_takes_their_rules(tmp_path):
    data = write_markets(tmp_path / "candles", {"S": stock()})
    shards = prepare(data, tmp_path / "shards", settings("cleaning.frequencies.1d.min_bars=50")).folder
    assert windows_of(shards, **since(stock(), 1)).table["first"].min() == 50 - SMALL["horizon"]


def test_studies_refuse_a_misread_series_or_skip_it_and_say_so(tmp_path):
    series = {"A": stock(), "B": stock(1), "ADJUSTED": with_adjusted_close(stock(2))}
    data = write_markets(tmp_path / "candles", series)
    trading = {"strategy": {"top": 1}, "random_runs": 1, "since": "2021-02-01"}
    for study in (
        lambda more: evaluate(data, [], tmp_path / "out", **more),
        lambda more: backtest(data, "last-price", tmp_path / "out", trading | more),
    ):
        with pytest.raises(CandlewickError, match=r"(?s)ADJUSTED.* too many closes.*read.skip_unreadable"):
            study({})
        assert any("ADJUSTED" in each for each in study({"read": {"skip_unreadable": True}}).warnings)
        assert not any("ADJUSTED" in each for each in study({"read": {"closes_only": True}}).warnings)


def test_a_backtest_gains_nothing_from_a_split_or_a_bad_tick_and_loses_in_a_crash(tmp_path):
    def run(name, candles):
        table = long_table(A=candles, B=stock(1))
        signals = table[["timestamp", "symbol"]].assign(signal=(table["symbol"] == "A") * 1.0)
        signals.to_csv(tmp_path / "signals.csv", index=False)
        options = {"strategy": {"top": 1}, "random_runs": 1, "since": str(candles["timestamp"][260])}
        return backtest(table, {"held": tmp_path / "signals.csv"}, tmp_path / name, options)

    sound = run("sound", stock())
    spoilt = run("spoilt", scaled(split(split(stock(), 100, 4), EVENT, 2), 270, PRICES, 100))
    crash = run("crash", scaled(scaled(stock(), slice(EVENT, None), PRICES, 0.5), EVENT, "volume", 30))
    equities = [each.models["held"].equity for each in (sound, spoilt, crash)]
    np.testing.assert_allclose(equities[1], equities[0], rtol=0.03)
    assert equities[2][-1] == pytest.approx(equities[0][-1] / 2)
    assert [each.split(",")[0] for each in spoilt.warnings[:2]] == ["Unadjusted splits", "Bad ticks"]
    price = pd.read_csv(tmp_path / "spoilt" / "trades" / "held.csv")["price"][0]
    assert price == pytest.approx(stock()["open"][260] / 4)
