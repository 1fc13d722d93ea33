"""Portfolios and risk, on paths whose law is known."""

from dataclasses import replace

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm
from typer.testing import CliRunner

from candlewick import CandlewickError, Forecast
from candlewick.cli import app
from candlewick.forecast.weights import weights_of
from candlewick.windows.history import History
from tests.forecast.support import long_table
from tests.support import correlated_walks, equal_correlations, random_bundle

DAYS = np.arange("2024-01-01", "2024-03-01", dtype="M8[D]").astype("M8[ns]")
HOURS = DAYS[0] + np.arange(60) * np.timedelta64(1, "h")


def forecast_of(returns, symbols="AB", times=DAYS):
    """Of returns [series, paths, horizon] from a last close of 50."""
    paths = np.repeat(50 * (1 + np.asarray(returns, float))[..., None], 6, axis=-1)
    contexts = [History(times[:20], np.full((20, 6), 50.0), symbol) for symbol in symbols]
    return Forecast(paths, np.tile(times[20 : 20 + paths.shape[2]], (len(paths), 1)), contexts, joint=True)


@pytest.fixture(scope="module")
def gaussian():
    steps = np.random.default_rng(0).multivariate_normal([0, 0], equal_correlations(2, 0.5), (40_000, 4))
    return forecast_of(0.01 * steps.cumsum(axis=1).transpose(2, 0, 1))


@pytest.mark.parametrize("level", [0.01, 0.05, 0.99])
def test_risk_is_that_of_the_known_law(gaussian, level):
    tail = min(level, 1 - level)
    loss, mean_loss = -norm.ppf(tail), norm.pdf(norm.ppf(tail)) / tail
    np.testing.assert_allclose(gaussian.value_at_risk(level), [0.02 * loss] * 2, rtol=0.03)
    assert gaussian["A"].expected_shortfall(level, bars=1) == pytest.approx(0.01 * mean_loss, rel=0.03)

    portfolio = gaussian.portfolio({"A": 1, "B": -0.25})
    variance = 1 + 0.25**2 - 0.25
    assert portfolio.value_at_risk(level, 1) == pytest.approx(0.01 * variance**0.5 * loss, rel=0.03)
    assert portfolio.expected_shortfall(level) == pytest.approx(0.02 * variance**0.5 * mean_loss, rel=0.03)
    assert portfolio.quantiles([tail]).iloc[-1, 0] == pytest.approx(1 - portfolio.value_at_risk(level))
    shares = portfolio.risk_shares(level, bars=2)
    assert shares.to_dict() == pytest.approx({"A": 0.875 / variance, "B": -0.0625 / variance}, abs=0.02)
    assert shares.sum() == pytest.approx(1)


def test_holdings_are_kept_and_drawdown_counts_from_the_origin():
    portfolio = forecast_of([[[0.5, -0.1, 0.2], [-0.2, 0, 0]], [[0.5, 0, 0], [0, 0, 0]]]).portfolio(
        pd.Series({"B": -0.5, "A": 1})
    )
    np.testing.assert_allclose(portfolio.paths, [[1.25, 0.9, 1.2], [0.8, 1, 1]])
    np.testing.assert_allclose(portfolio.drawdown(), [0.28, 0.2])
    np.testing.assert_allclose(portfolio.drawdown(1), [0, 0.2])


def test_a_market_on_holiday_keeps_its_last_price():
    forecast = forecast_of([[[0.1, 0.2, 0.3, 0.4]], [[0.01, 0.02, 0.03, 0.04]]])
    forecast.timestamps[1] = DAYS[[21, 23, 24, 25]]
    portfolio = forecast.portfolio({"A": 1, "B": 1})
    np.testing.assert_array_equal(portfolio.timestamps, DAYS[20:24])
    np.testing.assert_allclose(portfolio.paths, [[1.1, 1.21, 1.31, 1.42]])


def test_holdings_in_two_zones_are_valued_in_utc():
    forecast = forecast_of(np.zeros((2, 1, 3)), times=HOURS)
    a, b = forecast.contexts
    ahead = np.timedelta64(9, "h")
    forecast.timestamps[0] += ahead
    contexts = [replace(a, timestamps=a.timestamps + ahead, zone="Asia/Tokyo"), replace(b, zone="UTC")]
    portfolio = replace(forecast, contexts=contexts).portfolio({"A": 1, "B": 1})
    np.testing.assert_array_equal(portfolio.timestamps, HOURS[20:23])


def test_a_level_that_the_paths_cannot_support_is_refused():
    forecast = forecast_of(np.random.default_rng(0).normal(0, 0.01, (2, 100, 2)))
    portfolio = forecast.portfolio({"A": 1, "B": 1})
    assert portfolio.value_at_risk(0.01) > 0
    assert "5.00%" in str(portfolio)
    for each in (forecast, portfolio):
        with pytest.raises(CandlewickError, match=r"0\.1% value at risk needs 999 paths"):
            each.value_at_risk(0.001)
        with pytest.raises(CandlewickError, match="1% expected shortfall needs 499 paths"):
            each.expected_shortfall(0.99)
        with pytest.raises(CandlewickError, match="between 0 and 1"):
            each.value_at_risk(5)
        with pytest.raises(CandlewickError, match="between 1 and the horizon"):
            each.value_at_risk(bars=3)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"A": 1, "B": 1, "Z": 1}, "name Z, but no such series is among A, B"),
        ({"A": 1}, "lack B"),
        ({"A": 1, "B": np.nan}, "weight of B"),
        ({"A": 1, "B": "half"}, "weight of B"),
        ({"A": 0, "B": 0}, "holds nothing"),
        (pd.Series([1, 1, 1], list("ABA")), "name A more than once"),
        ([0.5, 0.5], "this list"),
    ],
)
def test_bad_weights_are_named(gaussian, weights, message):
    with pytest.raises(CandlewickError, match=message):
        gaussian.portfolio(weights)


def test_greedy_paths_are_refused_as_they_show_no_risk():
    greedy = forecast_of(np.full((2, 100, 1), 0.01))
    for measure in (
        greedy.value_at_risk,
        greedy.expected_shortfall,
        lambda: greedy.portfolio({"A": 1, "B": 1}),
    ):
        with pytest.raises(CandlewickError, match="All the paths are the same"):
            measure()


def test_a_series_without_a_symbol_is_told_how_to_get_one():
    with pytest.raises(CandlewickError, match="has no symbol"):
        forecast_of([[[0.1], [-0.1]]], symbols=[""]).portfolio({"A": 1})


def test_holdings_that_cannot_be_summed_are_named(caplog):
    forecast = forecast_of(np.zeros((3, 1, 2)), "ABC")
    *others, last = forecast.contexts
    equal = dict.fromkeys("ABC", 1)
    for odd, message in (
        (replace(last, timestamps=DAYS[1:21]), r"C \(1d bars to 2024-01-21 00:00:00\), A, B \(1d"),
        (replace(last, timestamps=HOURS[:20]), r"C \(1h bars"),
        (replace(last, bars=-last.bars), "last close of C"),
    ):
        spoilt = replace(forecast, contexts=[*others, odd])
        with pytest.raises(CandlewickError, match=message):
            spoilt.portfolio(equal)
        assert list(spoilt.portfolio(equal | {"C": 0}).weights) == ["A", "B"]
    with pytest.raises(CandlewickError, match=r"D is held, but was not forecast\. Too short"):
        replace(forecast, skipped={"D": "Too short."}).portfolio(equal | {"D": 1})
    assert not caplog.messages
    replace(forecast, joint=False).portfolio(equal)
    assert "independent" in caplog.text


def test_the_chart_keeps_symbols_as_text_and_sums_up_small_holdings(tmp_path):
    symbols = [r"$\x{$", *(f"S{number}" for number in range(14))]
    returns = np.random.default_rng(0).normal(0, 0.01, (15, 200, 1))
    portfolio = forecast_of(returns, symbols).portfolio(dict.fromkeys(symbols, 0.05) | {symbols[0]: 1})
    names = [label.get_text() for label in portfolio.plot().axes[2].get_yticklabels()]
    assert (names[0], names[-1]) == (symbols[0], "3 more")
    assert portfolio.save_plot(tmp_path / "risk.svg").stat().st_size


WEIGHTS = {"000001": 0.6, "NA": -0.125, "Nestlé": 0.0}
FILES = {
    "clean": "symbol,weight\n000001,0.6\nNA,-0.125\nNestlé,0\n".encode(),
    "no header": "000001,0.6\nNA,-0.125\nNestlé,0".encode(),
    "BOM": "Ticker,Weight\r\n000001,0.6\r\nNA,-0.125\r\nNestlé,0\r\n,\r\n".encode("utf-8-sig"),
    "German": "sep=;\nWertpapier;Gewicht\n000001;60 %\nNA;-12,5 %\nNestlé;0\n".encode("cp1252"),
    "decimal commas": '000001,"0,6"\nNA,"-0,125"\nNestlé,0\n'.encode(),
    "UTF-16": "symbol\tweight\n000001\t60%\nNA\t−12.5%\nNestlé\t0%\n".encode("utf-16"),
    "a fund's list": "June\n\nName,Weight (%),Ticker\nP,60,000001\nN,-12.5,NA\nS,0,Nestlé\n".encode(),
    "spaces": "symbol  weight\n000001  .6\nNA      -.125\nNestlé  0\n".encode(),
    "pandas": pd.Series(WEIGHTS, name="weight").to_csv().encode(),
    "pandas without a name": pd.Series(WEIGHTS).to_csv().encode(),
    "pandas with more columns": pd.DataFrame({"sector": "food", "weight": WEIGHTS}).to_csv().encode(),
    "a margin and a total": ",000001,60%\n,NA,(12.5%)\n,Nestlé,0%\n,Total,47.5%\n".encode(),
    "title and footer": "Fund,Weights\nsymbol,weight\n000001,.6\nNA,-.125\nNestlé,0\nNo advice\n".encode(),
    "sides": "Symbol,Side,% of Portfolio\n000001,Long,60\nNA,Short,-12.5\nNestlé,Short,0\n".encode(),
}


@pytest.mark.parametrize("name", FILES)
def test_text_files_give_the_same_weights(name, tmp_path):
    (tmp_path / "weights.csv").write_bytes(FILES[name])
    assert weights_of(tmp_path / "weights.csv") == WEIGHTS


def test_workbooks_and_parquet_give_the_same_weights(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    for row in [("Symbol", "Weight %"), *WEIGHTS.items()]:
        sheet.append(row)
        sheet.cell(sheet.max_row, 2).number_format = "0.0%"
    book.save(tmp_path / "weights.xlsx")
    pd.Series(WEIGHTS, name="weight").rename_axis("symbol").to_frame().to_parquet(
        tmp_path / "weights.parquet"
    )
    assert weights_of(tmp_path / "weights.xlsx") == weights_of(tmp_path / "weights.parquet") == WEIGHTS
    assert weights_of(tmp_path / "weights.xlsx", {"decimal": "comma"}) == WEIGHTS  # set for the candles


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("symbol,weight\nA,60\nB,40", "sum to 100, so it is unclear"),
        ("symbol,weight %\nA,0.6\nB,0.4", "sum to 1, so it is unclear"),
        ("symbol,weight\nA,60%\nB,0.4", "only some weights have a percent sign"),
        ("symbol,weight\nA,0,6\nB,0,4", "row of A has more than 2 cells"),
        ("symbol,weight\nA,0.6\nB,lots", "for B, the weight 'lots' is not a number"),
        ("symbol,weight\nA,0.6\nB,", "weight of B is missing"),
        ("symbol,weight\nA,0.6\n,0.4", "0.4 has no symbol"),
        ("symbol,old weight,new weight\nA,0.6,1", "several columns of weights"),
        ("symbol,side,weight\nA,Long,0.6\nB,Short,0.4", "marks B as short"),
        ("symbol,shares\nA,6", "headed symbol and weight"),
        ("", "headed symbol and weight"),
    ],
)
def test_a_file_that_could_be_misread_is_refused(text, message, tmp_path):
    (tmp_path / "weights.csv").write_text(text)
    with pytest.raises(CandlewickError, match=message):
        weights_of(tmp_path / "weights.csv")


@given(st.binary(max_size=4), st.integers(0, 40), st.sampled_from(["csv", "xlsx", "parquet"]))
def test_a_damaged_file_gives_weights_or_a_clear_error(tmp_path_factory, damage, at, ending):
    file = tmp_path_factory.getbasetemp() / f"damaged.{ending}"
    file.write_bytes(FILES["clean"][:at] + damage + FILES["clean"][at:])
    try:
        weights = weights_of(file)
    except CandlewickError:
        return
    assert np.isfinite(list(weights.values())).all()


def test_the_command_prints_the_risk_from_enough_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    replace(random_bundle(), context=32).save("model")
    long_table(**correlated_walks(equal_correlations(2, 0.5), 100)).to_csv("candles.csv", index=False)
    (tmp_path / "weights.csv").write_text("symbol;weight\nS0;60%\nS1;-40%\n")

    def run(options):
        command = f"forecast candles.csv --model model --horizon 2 --seed 0 {options}"
        return CliRunner().invoke(app, command.split(), catch_exceptions=False).output

    printed = run("--weights weights.csv --risk-plot risk.png")
    assert "1000 paths of 2 bars), 60% long, 40% short" in printed
    assert all(word in printed for word in ("value_at_risk", "expected_shortfall", "drawdown", "risk_share"))
    assert (tmp_path / "risk.png").exists()
    assert " 1.00% " in printed
    assert " 1.00% " not in run("--weights weights.csv --paths 100")
    for options, message in (
        ("--weights weights.csv --paths 100 --level 0.01", "needs 499 paths"),
        ("--weights weights.csv --symbol S0", "name S1"),
        ("--weights weights.csv --out weights.csv", "also a source"),
        ("--weights absent.csv", "Cannot read the weights in absent.csv"),
        ("--level 0.01", "Give its --weights"),
    ):
        with pytest.raises(CandlewickError, match=message):
            run(options)
