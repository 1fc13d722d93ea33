import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from candlewick import CandlewickError, backtest
from candlewick.evaluate.config import StrategyConfig
from candlewick.evaluate.trading.backtest import BASKET, INDEX
from candlewick.evaluate.trading.market import Market, index_returns
from candlewick.evaluate.trading.performance import Period, drawdown
from candlewick.evaluate.trading.signals import read_signals
from candlewick.evaluate.trading.strategy import simulate
from tests.evaluate.support import Walker
from tests.support import random_moves_bundle, random_walk

NAN = np.nan


def stocks(count=20, days=300):
    frames = [random_walk(days, seed, frequency="B").assign(symbol=f"S{seed:02}") for seed in range(count)]
    return pd.concat(frames, ignore_index=True)


def market_of(opens, closes=None, volumes=1.0):
    """From prices [days, stocks], with NaN for a missing bar."""
    opens = np.array(opens, float)
    days, symbols = pd.bdate_range("2024-01-01", periods=len(opens)), list("ABCDEFGH")[: opens.shape[1]]
    closes, volumes = (
        opens if closes is None else np.array(closes, float),
        np.broadcast_to(volumes, opens.shape),
    )
    columns = {
        "open": opens,
        "high": opens,
        "low": opens,
        "close": closes,
        "volume": volumes,
        "amount": volumes,
    }
    index = pd.MultiIndex.from_product([days, symbols], names=["timestamp", "symbol"])
    return Market.of(pd.DataFrame({k: v.ravel() for k, v in columns.items()}, index).dropna().reset_index())


def trade(market, signals, **rules):
    rules = StrategyConfig(**{"top": 1, "drop": 1, "hold": 1, "cost": 0} | rules)
    return simulate(market, np.array(signals, float), range(1, len(market.times)), rules)


def on_signals(candles, signal, out, index=None, **strategy):
    candles[["timestamp", "symbol"]].assign(signal=signal).to_parquet(out / "given.parquet")
    settings = {"strategy": {"top": 5, "drop": 2, "hold": 1} | strategy, "horizon": 1}
    return backtest(candles, {"given": out / "given.parquet"}, out, settings, index)


def test_a_case_worked_on_paper():
    opens = [[10, 20, 40], [10, 20, 40], [11, 21, 40], [12, 19, 42]]
    closes = [[10, 20, 40], [11, 20, 40], [12, 19, 41], [12, 18, 44]]
    # C leads from the second close on, but B, the worst, must be held for two days.
    signals = [[3, 2, 1], [2, 1, 3], [2, 1, 3], [0, 0, 0]]
    market = market_of(opens, closes)
    ledger = trade(market, signals, top=2, hold=2, cost=0.01)
    stake = 0.5 / 1.01
    a, b = stake / 10, stake / 20
    c = b * 19 * 0.99 / 1.01 / 42
    assert ledger.equity[:, 0] == pytest.approx([11 * a + 20 * b, 12 * a + 19 * b, 12 * a + 44 * c])
    np.testing.assert_allclose(ledger.trades, [[stake, stake, 0], [0, 0, 0], [0, -19 * b, 42 * c]])
    assert ledger.turnover[2, 0] == pytest.approx((19 * b + 42 * c) / 2 / (12 * a + 19 * b))
    assert market.basket(range(1, 3)) == pytest.approx([0.1 / 3, (1 / 11 - 1 / 20 + 1 / 40) / 3])


def test_the_statistics_of_a_case_worked_on_paper():
    times = np.array(["2024-01-04", "2024-01-05", "2024-01-08", "2024-01-09"], "M8[ns]")
    excess = Period(times, 100, 0).excess(np.array([0.03, 0.03, -0.01, -0.01]), np.zeros(4))
    assert excess.annual_return.value == pytest.approx(1)
    assert excess.information_ratio.value == pytest.approx(0.01 / 0.02 * 10)
    assert (excess.best_week_share, excess.drawdown) == pytest.approx((1.5, 1 - 0.99**2))
    assert drawdown(np.array([0.8, 0.9])) == pytest.approx(0.2)


@pytest.mark.parametrize(("price", "volume"), [(NAN, 1), (10, 0), (11, 1), (9, 1)])
def test_a_halted_or_locked_stock_is_neither_bought_nor_sold(price, volume):
    after = 10 if np.isnan(price) else price
    market = market_of(
        [[10, 10], [10, 10], [price, 10], [after, 10]], volumes=[[1], [1], [volume], [1]] | np.array([0, 1])
    )
    buying = trade(market, [[0, 1], [1, 0], [1, 0], [1, 0]], limit=0.095)
    selling = trade(market, [[1, 0], [0, 1], [0, 1], [0, 1]], limit=0.095)
    assert np.sign(buying.trades[:, 0]).tolist() == [0, 0, 1]
    assert np.sign(selling.trades[:, 0]).tolist() == [1, 0, -1]


def test_a_stock_whose_data_ends_is_ranked_and_held_until_then(tmp_path):
    def prefers_the_doomed(candles, timestamps):
        return np.full(len(timestamps), candles["close"].iloc[-1] * (1 + (candles["symbol"][0] == "S01")))

    candles = stocks(3, 50)
    days = candles["timestamp"].unique()
    candles = candles[(candles["symbol"] != "S01") | (candles["timestamp"] <= days[39])]
    backtest(candles, {"m": prefers_the_doomed}, tmp_path, {"context": 32, "strategy": {"top": 1}})
    signals = pd.read_parquet(tmp_path / "signals" / "m.parquet").query("symbol == 'S01'")
    assert signals["timestamp"].tolist() == list(days[31:40])
    trades = pd.read_csv(tmp_path / "trades" / "m.csv", parse_dates=["timestamp"]).query("symbol == 'S01'")
    assert trades["timestamp"].tolist() == [days[32], days[40]]
    assert trades["price"].iloc[1] == pytest.approx(candles.query("symbol == 'S01'")["close"].iloc[-1])


def test_equal_forecast_gains_are_equal_signals_whatever_the_volatility(tmp_path):
    def one_percent(candles, timestamps):
        noise = candles["close"].std() * np.array([[-1.0], [1.0]])
        return 1.01 * candles["close"].iloc[-1] + noise + np.zeros(len(timestamps))

    calm, wild = random_walk(40, volatility=0.002), random_walk(40, volatility=0.02, price=7)
    candles = pd.concat([calm.assign(symbol="calm"), wild.assign(symbol="wild")])
    backtest(candles, {"m": one_percent}, tmp_path, {"context": 32, "strategy": {"top": 1}})
    np.testing.assert_allclose(pd.read_parquet(tmp_path / "signals" / "m.parquet")["signal"], 0.01, rtol=1e-4)


def test_an_oracle_wins_and_one_that_is_a_day_late_does_not(tmp_path):
    candles = stocks()
    today = candles["close"] / candles["open"] - 1
    results = on_signals(
        candles, today.groupby(candles["symbol"]).shift(-1), tmp_path, index=random_walk(300, frequency="B")
    )
    oracle = results.models["given"]
    assert results.verdict[0].startswith("given beat the equal-weight basket")
    assert oracle.against[INDEX].annual_return.low > 0.5
    assert oracle.cross_sectional_rank_ic.value == pytest.approx(1)
    assert oracle.random_signals.p == 1 / 51
    late = on_signals(candles, today, tmp_path, cost=0)
    assert late.verdict[0].startswith("The data cannot tell")


def test_random_signals_lose_about_their_costs(tmp_path):
    candles = stocks(days=500)
    random = on_signals(candles, np.random.default_rng(0).random(len(candles)), tmp_path).models["given"]
    costs, excess = 2 * random.annual_turnover * 0.0015, random.against[BASKET].annual_return
    assert random.random_signals.mean == pytest.approx(-costs, rel=0.1)
    assert excess.low < -costs < excess.high < 0


@given(st.integers(0, 999), st.integers(1, 5), st.integers(0, 3), st.integers(1, 4))
def test_the_rules_always_hold(seed, top, drop, hold):
    random = np.random.default_rng(seed)
    prices = 10 * np.exp(random.normal(0, 0.05, (25, 8)).cumsum(axis=0))
    prices[1:-1][random.random((23, 8)) < 0.1] = NAN
    signals = np.where(random.random(prices.shape) < 0.1, NAN, random.random(prices.shape))
    market = market_of(prices)
    ledger = trade(market, signals, top=top, drop=drop, hold=hold, cost=0.01, limit=0.095)
    sides = np.sign(ledger.trades)
    assert np.isin(sides.cumsum(axis=0), [0, 1]).all()
    assert sides.cumsum(axis=0).sum(axis=1).max() <= top
    assert (sides < 0).sum(axis=1).max() <= drop
    assert not sides[np.isnan(prices[1:]) | (np.abs(market.gaps[1:]) > 0.095)].any()
    for days in map(np.flatnonzero, sides.T):
        assert (np.diff(days)[::2] >= hold).all()
    cash = 1 - (ledger.trades + 0.01 * np.abs(ledger.trades)).sum(axis=1).cumsum()
    assert cash.min() > -1e-12


@pytest.mark.parametrize("inputs", ["levels", "moves"])
def test_editing_the_future_changes_no_earlier_signal_or_trade(bundle, tmp_path, inputs):
    bundle = bundle if inputs == "levels" else random_moves_bundle()
    candles = stocks(4, 60)
    cut = candles["timestamp"].unique()[45]
    edited = candles.copy()
    edited.loc[edited["timestamp"] > cut, ["open", "high", "low", "close"]] *= 1.05
    settings = {"context": 32, "horizon": 3, "paths": 2, "strategy": {"top": 2, "hold": 1}}
    runs = []
    for data in (candles, edited):  # into one folder, whose saved forecasts must not be reused
        results = backtest(data, {"k": bundle}, tmp_path, settings)
        signals = pd.read_parquet(tmp_path / "signals" / "k.parquet").set_index("timestamp")["signal"]
        runs.append((results.models["k"].equity[:14], signals[:cut].tolist(), signals.iloc[-1]))
    assert runs[0][:2] == runs[1][:2]
    assert runs[0][2] != runs[1][2]


def test_saved_signals_give_the_same_backtest_and_training_dates_are_respected(tmp_path):
    candles, walker, settings = stocks(4, 70), Walker(version=1), {"context": 32, "strategy": {"top": 2}}
    walker.last_training_date = "2020-03-10"
    first = backtest(candles, {"m": walker}, tmp_path, settings)
    assert (first.timestamps[0][:10], first.warnings) == ("2020-03-11", [])
    walker.calls = []
    both = backtest(candles, {"m": walker, "saved": tmp_path / "signals" / "m.parquet"}, tmp_path, settings)
    assert not walker.calls
    assert both.models["saved"].equity == first.models["m"].equity
    assert (
        "overlap"
        in backtest(candles, {"m": walker}, tmp_path, settings | {"since": "2020-03-01"}).warnings[0]
    )


def test_an_unadjusted_split_is_pointed_out(tmp_path):
    candles = stocks(6, 20)
    candles.loc[10:19, ["open", "high", "low", "close"]] /= 2
    assert "S00 on 2020-01-15" in on_signals(candles, 0.0, tmp_path).warnings[0]


def test_signals_that_cannot_be_checked_or_choose_nothing_are_flagged(tmp_path):
    candles = stocks(8, 20)
    noise = pd.Series(np.random.default_rng(0).random(len(candles)))
    (unknown,) = on_signals(candles, noise, tmp_path).warnings
    assert "training dates are unknown" in unknown
    assert "chooses nothing on 19 of 19 bars" in on_signals(candles, 0.0, tmp_path).warnings[1]
    _, left_out, idle = on_signals(candles, noise.where(candles["symbol"] < "S05"), tmp_path).warnings
    assert "no signal for 3 of the stocks in the basket, such as S05" in left_out
    assert "chooses nothing" in idle


def test_na_is_a_missing_signal_but_a_real_symbol(tmp_path):
    candles = stocks(2, 3).replace({"symbol": {"S00": "NA", "S01": "001"}})
    candles.assign(signal=[1, NAN, 3, 4, 5, 6]).to_csv(tmp_path / "signals.csv", na_rep="NA")
    market = Market.of(candles)
    signals = pd.DataFrame(read_signals(tmp_path / "signals.csv", market), columns=market.symbols)
    np.testing.assert_array_equal(signals[["NA", "001"]].T, [[1, NAN, 3], [4, 5, 6]])


@pytest.mark.parametrize("price", [0, NAN, np.inf])
def test_the_index_keeps_its_level_over_a_bad_price(price):
    index = random_walk(5).assign(open=10.0, high=22.0, low=10.0, close=[10, 11, price, 22, 22])
    assert index_returns(index, index["timestamp"].to_numpy()) == pytest.approx([0, 0.1, 0, 1, 0])


def test_the_index_is_read_in_the_zone_of_the_stocks(tmp_path):
    def in_utc(candles, name):
        candles.assign(timestamp=candles["timestamp"].dt.tz_localize("UTC")).to_csv(
            tmp_path / name, index=False
        )
        return tmp_path / name

    data, index = in_utc(stocks(3, 40), "stocks.csv"), in_utc(random_walk(40, frequency="B"), "index.csv")
    settings = {"context": 32, "strategy": {"top": 1}, "read": {"timezone": "Asia/Tokyo"}}
    assert len(backtest(data, "last-price", tmp_path / "out", settings, index).benchmarks[INDEX]) == 8


def test_mistakes_are_named(shards, candles, tmp_path):
    few, small = stocks(3, 100), {"strategy": {"top": 1}}
    few.assign(symbol="X" + few["symbol"], signal=1).to_csv(tmp_path / "others.csv")
    for data, model, settings, index, message in [
        (shards, "last-price", small, None, "cleaning looks ahead"),
        (candles, "last-price", small, None, "mixes 1h and 1d"),
        (random_walk(100), "last-price", small, None, "just one"),
        (few, "last-price", {}, None, "smaller strategy.top"),
        (few, "last-price", small | {"context": 100}, None, "no period to trade"),
        (few, "har", small, None, "forecasts no prices"),
        (few, "last-price", small, random_walk(5), "index must have bars"),
        (few, tmp_path / "others.csv", small, None, "No row of"),
    ]:
        with pytest.raises(CandlewickError, match=message):
            backtest(data, model, tmp_path, settings, index)


def test_a_stock_that_resumes_at_its_limit_after_a_long_halt_is_locked():
    prices = ["open", "high", "low", "close"]
    resumed = random_walk(200, frequency="B")
    resumed.loc[50:149, [*prices, "volume"]] = [resumed["close"][49]] * 4 + [0]
    resumed.loc[150, prices] = 0.9 * resumed["close"][49]
    other = random_walk(200, 1, frequency="B")
    market = Market.of(pd.concat([resumed.assign(symbol="A"), other.assign(symbol="B")]))
    assert np.argwhere(market.locked).tolist() == [[150, 0]]
