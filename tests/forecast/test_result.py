from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest

from candlewick import Forecaster
from candlewick.forecast.result import Forecast
from candlewick.windows.history import History
from candlewick_data.errors import CandlewickError
from tests.support import random_bundle, random_walk

HOURS = pd.date_range("2020-01-01", periods=6, freq="1h").to_numpy("datetime64[ns]")


def as_bars(closes):
    return np.asarray(closes, float)[..., None] + [0, 1, -1, 0, 0, 0]


@pytest.fixture
def one():
    paths = as_bars([[90, 110], [100, 120], [104, 95], [100, 100]])
    return Forecast(paths, HOURS[4:], [History(HOURS[:4], as_bars([97, 98, 99, 100]), "=1+$x^$")])


@pytest.fixture
def two(one):
    other = History(HOURS[:4], 2 * one.contexts[0].bars, "B")
    return Forecast(np.stack([one.paths, 2 * one.paths]), np.stack([HOURS[4:]] * 2), [*one.contexts, other])


def test_statistics(one):
    assert one.quantiles([0.2, 0.5, 0.8]).to_numpy().tolist() == [[90, 100, 104], [95, 105, 120]]
    assert one.quantiles(0.5, "high").to_numpy().tolist() == [[101], [106]]
    assert one.quantiles().columns[[0, 1, 10, -1]].tolist() == [0.01, 0.05, 0.5, 0.99]
    assert one.quantiles().shape == (2, 21)
    assert one.mean().close.tolist() == [98.5, 106.25]
    assert (one.probability_up(), one.probability_up(bars=1)) == (0.5, 0.25)
    assert [one.probability_touch(price) for price in (111, 112, 94, 100)] == [0.5, 0.25, 0.5, 1]
    assert one.probability_touch(111, bars=1) == 0
    np.testing.assert_allclose(one.returns(), [0.1, 0.2, -0.05, 0])
    assert one.volatility()[0] == pytest.approx(np.hypot(np.log(0.9), np.log(110 / 90)))


def test_several_series_give_what_each_gives(one, two):
    pd.testing.assert_frame_equal(two.quantiles().loc["B"], 2 * one.quantiles())
    pd.testing.assert_frame_equal(two.mean().loc["B"], two["B"].mean())
    np.testing.assert_allclose(two.volatility(), [one.volatility()] * 2)
    assert two.probability_touch([112, 188]).tolist() == [0.25, 0.5]
    assert two.probability_up().tolist() == [0.5, 0.5]
    assert two.to_frame().set_index(["symbol", "path", "timestamp"]).close["B", 2, HOURS[5]] == 190
    assert str(two).splitlines()[-1].split()[:5] == ["B", "2020-01-01", "05:00:00", "200", "212.5"]


def test_files_hold_the_forecast_and_no_formula(two, tmp_path):
    pd.testing.assert_frame_equal(pd.read_parquet(two.save(tmp_path / "new" / "q.parquet")), two.summary())
    table = pd.read_csv(two.save(tmp_path / "q.csv"))
    assert table.symbol.unique().tolist() == ["'=1+$x^$", "B"]
    assert table["q0.5"].tolist() == [100, 105, 200, 210]
    assert len(pd.read_csv(two.save_paths(tmp_path / "paths.csv"))) == 16
    assert {path.name for path in tmp_path.iterdir()} == {"new", "q.csv", "paths.csv"}


def test_chart_shows_the_truth_and_keeps_symbols_as_text(one, two, tmp_path):
    truth = random_walk(10)
    lines = {line.get_label(): line.get_ydata().tolist() for line in one.plot(truth).axes[0].lines[:2]}
    assert lines == {"median": [100, 100, 105], "what happened": [100, *truth.close[4:6]]}
    assert "=1+$x^$" in two.save_plot(tmp_path / "fan.svg").read_text()


@pytest.mark.parametrize(
    "shaped",
    [
        lambda truth: truth.set_index("timestamp").rename(columns=str.title),
        lambda truth: truth.assign(timestamp=truth.timestamp.dt.tz_localize("Asia/Tokyo")),
        lambda truth: truth[::-1],
    ],
)
def test_the_truth_is_read_like_any_candles(one, two, shaped):
    truth = random_walk(5)
    for axes in one.plot(shaped(truth)).axes[0], two.plot({"B": shaped(truth)}).axes[1]:
        assert axes.lines[1].get_ydata()[1:].tolist() == [truth.close[4]]


def test_a_forecast_holds_its_symbols(two):
    assert (len(two), "B" in two, "C" in two) == (2, True, False)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda forecast: forecast.quantiles([10, 90]), "between 0 and 1"),
        (lambda forecast: forecast.quantiles(column="vwap"), "Unknown column"),
        (lambda forecast: forecast.returns(bars=3), "between 1 and the horizon"),
        (lambda forecast: forecast.returns(bars=1.5), "whole number"),
        (lambda forecast: forecast.probability_touch([1, 2, 3]), "each of the 2 series"),
        (lambda forecast: forecast.probability_touch(np.nan), "Give one price"),
        (lambda forecast: forecast.plot({"B": random_walk(4)}), "no bars after the history"),
        (lambda forecast: forecast["C"], "No series 'C'"),
        (lambda forecast: forecast.save("forecast.docx"), ".csv or .parquet"),
        (lambda forecast: forecast.save_plot(f"{__file__}/fan.png"), "not a writable folder"),
    ],
)
def test_mistakes_are_named(two, mistake, message):
    with pytest.raises(CandlewickError, match=message):
        mistake(two)


def test_an_unnamed_truth_belongs_to_the_only_series_of_a_mapping():
    candles = random_walk(44)
    forecast = Forecaster(random_bundle()).forecast({"S&P 500": candles[:40]}, horizon=4, paths=2)
    assert forecast.plot(candles).axes[0].lines[1].get_ydata()[1:].tolist() == candles.close[40:].tolist()


def test_a_level_that_the_paths_cannot_resolve_is_refused_unless_it_is_a_default(one, tmp_path, caplog):
    forecast = replace(one, paths=np.random.default_rng(0).random((99, 2, 6)))
    forecast.quantiles([0, 0.01, 0.99, 1])
    forecast.quantiles()
    assert "q0.1" in str(one)
    assert not caplog.text
    for ask in (forecast.quantiles, forecast.summary, partial(forecast.save, tmp_path / "q.csv")):
        with pytest.raises(CandlewickError, match="paths=999"):
            ask([0.5, 0.999])
    assert one.summary().shape == (2, 24)
    assert "need 99 paths" in caplog.text
