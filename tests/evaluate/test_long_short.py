"""The long-short strategy, quantile returns, the IC over time and the Sharpe ratio."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import pearsonr, spearmanr

from candlewick import backtest, write_report
from candlewick.evaluate.config import BacktestConfig, LongShortConfig, StrategyConfig
from candlewick.evaluate.trading.backtest import BASKET
from candlewick.evaluate.trading.long_short import simulate_long_short
from candlewick.evaluate.trading.market import Market
from candlewick.evaluate.trading.ranking import judge_ranking
from candlewick.report.terminal import show_backtest
from tests.evaluate.test_backtest import NAN, market_of, on_signals, stocks


def trade(market, signals, cost=0.0, **rules):
    rules = LongShortConfig(**{"quantiles": 2, "every": 1, "borrow": 0} | rules)
    config = BacktestConfig(strategy=StrategyConfig(cost=cost), long_short=rules)
    return simulate_long_short(market, np.array(signals, float), range(1, len(market.times)), config, 100)


@pytest.fixture(scope="module")
def market():
    return Market.of(stocks(10, 280))


def test_a_case_worked_on_paper():
    opens = [[10, 20, 40], [10, 20, 40], [11, 21, 38], [12, 20, 36]]
    closes = [[10, 20, 40], [11, 20, 38], [12, 19, 36], [12, 22, 36]]
    signals = [[3, 2, 1], [1, 2, 3], [1, 3, 2], [0, 0, 0]]  # the second row is not acted on
    ledger = trade(market_of(opens, closes), signals, cost=0.01, quantiles=3, every=2, borrow=0.1)
    first = 1 - 0.02 + 0.1 + 0.05 - 0.001 * 0.95
    second = first + 0.1 + 0.05 - 0.001 * 0.9
    trades = [-second - 1.2, second, 0.9]
    third = second - 0.01 * np.abs(trades).sum() + 0.1 * second - 0.001 * second
    assert ledger.equity[:, 0] == pytest.approx([first, second, third])
    np.testing.assert_allclose(ledger.trades, [[1, 0, -1], [0, 0, 0], trades])


def test_a_halted_holding_stays_and_counts_towards_its_side():
    prices = [[10] * 4, [10] * 4, [NAN, 10, 10, 10], [10] * 4]
    ledger = trade(market_of(prices), [[4, 3, 2, 1], [1, 2, 3, 4], [1, 2, 3, 4], [0] * 4])
    held = [[0.5, 0.5, -0.5, -0.5], [0.5, -1, 0.25, 0.25], [-0.5, -0.5, 0.5, 0.5]]
    np.testing.assert_allclose(ledger.trades.cumsum(axis=0), held)


def test_a_short_stock_whose_data_ends_is_bought_back_at_its_last_close():
    market = market_of([[10, 10], [10, 10], [10, NAN]], [[10, 10], [10, 9], [10, NAN]])
    ledger = trade(market, [[1, 0]] * 3, every=5)
    np.testing.assert_allclose(ledger.trades, [[1, -1], [0, 0.9]])
    assert ledger.equity[-1, 0] == pytest.approx(1.1)


def test_trading_ends_when_the_capital_is_lost():
    closes = np.array([[10, 10], [10, 14], [10, 19], [10, 25], [10, 20], [10, 15]])
    ledger = trade(market_of(np.vstack([closes[:1], closes[:-1]]), closes), [[1, 0]] * 6, every=9)
    assert ledger.equity[:, 0] == pytest.approx([0.6, 0.1, 0, 0, 0])
    assert ledger.returns[:, 0] == pytest.approx([-0.4, -5 / 6, -1, 0, 0])


@given(st.integers(0, 1000), st.integers(2, 6), st.integers(1, 9))
def test_it_is_neutral_and_reads_no_later_signal(market, seed, quantiles, every):
    signals = np.random.default_rng(seed).integers(0, 8, market.opens.shape).astype(float)
    ledger = trade(market, signals, quantiles=quantiles, every=every)
    assert ledger.trades[0].clip(min=0).sum() == pytest.approx(1)
    assert ledger.trades[0].sum() == pytest.approx(0)
    signals[100:] *= -1
    edited = trade(market, signals, quantiles=quantiles, every=every)
    np.testing.assert_array_equal(ledger.equity[:100], edited.equity[:100])
    assert ledger.equity[-1] != edited.equity[-1]


def test_the_ranking_agrees_with_scipy_and_pandas(market):
    signals = np.random.default_rng(0).normal(size=market.opens.shape)
    signals[50, 4:] = NAN
    found = judge_ranking(signals, market, range(1, 280), horizon=3, count=5)
    rows = []
    for bar in sorted({*range(1, 278)} - {51}):
        signal, gain = signals[bar - 1], market.closes[bar + 2] / market.opens[bar] - 1
        quantiles = pd.Series(gain - gain.mean()).groupby(pd.qcut(signal, 5, labels=False)).mean()
        correlations = {"ic": pearsonr(signal, gain)[0], "rank_ic": spearmanr(signal, gain)[0]}
        rows.append({"year": str(market.times[bar])[:4], **correlations, **quantiles})
    table = pd.DataFrame(rows)
    assert np.isnan(found.rank_ic_by_bar[50])
    assert np.delete(found.rank_ic_by_bar, 50) == pytest.approx(table["rank_ic"].to_numpy())
    assert found.ic.value == pytest.approx(table["ic"].mean())
    assert found.rank_ic_ratio == pytest.approx(table["rank_ic"].mean() / table["rank_ic"].std(ddof=0))
    assert [each.value for each in found.quantile_returns] == pytest.approx(
        [table[q].mean() for q in range(5)]
    )
    assert found.spread.value == pytest.approx((table[4] - table[0]).mean())
    by_year = {year: each.value for year, each in found.rank_ic_by_year.items()}
    assert by_year == pytest.approx(table.groupby("year")["rank_ic"].mean().to_dict())


def test_equal_signals_rank_nothing_and_take_no_side(market):
    signals = np.full(market.opens.shape, 0.1)
    found = judge_ranking(signals, market, range(1, 280), horizon=3, count=5)
    assert (found.ic.value, found.spread.value) == (0, 0)
    assert not trade(market, signals).trades.any()
    assert judge_ranking(signals, market, range(1, 3), horizon=3, count=5) is None


def test_foresight_shows_in_the_results_the_terminal_and_the_report(tmp_path, capsys):
    candles = stocks(10, 120)
    results = on_signals(candles, (candles["close"] / candles["open"]).shift(-1), tmp_path)
    own = results.models["given"]
    assert own.long_short.sharpe.low > 5
    assert np.all(np.diff([each.value for each in own.ranking.quantile_returns]) > 0)
    assert any(line.startswith("Long and short, given gained") for line in results.verdict)
    bars_a_year = 119 / ((candles["timestamp"].max() - candles["timestamp"].min()).days / 365.25)
    for sharpe, equity in (
        (own.sharpe, own.equity),
        (own.long_short.sharpe, own.long_short.equity),
        (results.benchmark_sharpes[BASKET], results.benchmarks[BASKET]),
    ):
        returns = np.diff([1, *equity]) / [1, *equity[:-1]]
        assert sharpe.value == pytest.approx(returns.mean() / returns.std() * bars_a_year**0.5)
    trades = pd.read_csv(tmp_path / "trades" / "long-short" / "given.csv")
    assert sorted(trades["side"][:4]) == ["buy", "buy", "sell", "sell"]

    show_backtest(results)
    page = write_report(tmp_path).read_text()
    assert page.count("<img") == 4
    for text in (capsys.readouterr().out, page):
        shown = f"{own.long_short.sharpe.value:.2f}", "Spread", "RankIC in", "over its deviation"
        assert all(each in text for each in shown)

    earlier = json.loads((tmp_path / "backtest.json").read_text())  # as the first release wrote it
    del earlier["benchmark_sharpes"]
    for key in ("sharpe", "long_short", "ranking"):
        del earlier["models"]["given"][key]
    (tmp_path / "backtest.json").write_text(json.dumps(earlier))
    assert write_report(tmp_path).read_text().count("<img") == 1


def test_a_models_name_stays_text_as_the_head_of_a_column(tmp_path, capsys):
    candles = stocks(6, 30)
    candles[["timestamp", "symbol"]].assign(signal=candles["volume"]).to_parquet(tmp_path / "given.parquet")
    show_backtest(backtest(candles, {"[/b]": tmp_path / "given.parquet"}, tmp_path, {"strategy": {"top": 2}}))
    assert "[/b]" in capsys.readouterr().out.split("RankIC in")[1].splitlines()[0]
