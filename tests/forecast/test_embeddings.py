"""Embeddings for every bar: they are those of `embed`, and no later bar changes them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from candlewick import CandlewickError, Forecaster
from candlewick.cli import app
from candlewick.forecast.runs import runs_of
from candlewick.model.covariates import Covariate
from candlewick.model.predictor import Predictor
from candlewick.windows.cut import judge_and_cut
from candlewick.windows.history import split_series
from candlewick_data.judge.rules import CleaningConfig
from candlewick_data.times.frequency import DAY
from tests.forecast.support import long_table
from tests.spoiling import PRICES, crashed, enclosed, halted, marked, scaled, split, with_adjusted_close
from tests.support import eventful_walk, random_bundle, random_moves_bundle, random_walk, with_covariates

FAULTS = {
    "split": lambda candles, at: split(candles, at, 2),
    "odd split": lambda candles, at: split(candles, at, 2.5),
    "crash": lambda candles, at: crashed(candles, at, 0.5),
    "halt": lambda candles, at: halted(candles, at, at + 7),
    "short halt": lambda candles, at: halted(candles, at, at + 1),
    "bad ticks": lambda candles, at: scaled(candles, slice(at, at + 2), PRICES, 1.9),
    "other units": lambda candles, at: scaled(candles, slice(at, None), PRICES, 1e5),
    "wick": lambda candles, at: enclosed(scaled(candles, at, "high", 1.6)),
    "no close": lambda candles, at: marked(candles, at, "close", np.nan),
    "zero low": lambda candles, at: marked(candles, at, "low", 0),
    "volume spike": lambda candles, at: scaled(candles, at, ["volume", "amount"], 1000),
    "volume begins": lambda candles, at: marked(candles, slice(at), ["volume", "amount"], 0),
}
BUNDLES = {
    "levels": lambda: replace(random_bundle(), context=32),
    "moves": lambda: random_moves_bundle(window=32),
}


def stock(bars=120, seed=0):
    """Weekdays, with a holiday now and then."""
    days = pd.bdate_range("2020-01-01", periods=2 * bars).delete(slice(23, None, 17))
    return random_walk(bars, seed).assign(timestamp=days[:bars])


def states(table):
    return table.iloc[:, 2:].to_numpy()


def assert_those_of_embed(forecaster, table, candles, rows):
    alone = forecaster.embed({str(row): candles[: row + 1] for row in rows})
    np.testing.assert_allclose(states(table)[np.array(rows) - 15], alone, atol=2e-4)


@settings(max_examples=25)
@given(st.lists(st.tuples(st.sampled_from(list(FAULTS)), st.integers(5, 110)), min_size=1, max_size=3))
def test_runs_hold_what_the_judge_gives_after_each_bar(faults):
    candles = stock()
    for fault, at in faults:
        candles = FAULTS[fault](candles, at)
    (series,) = split_series(candles)
    rules = CleaningConfig()
    found = {
        row: run.history.bars[:length]
        for run in runs_of(series, 0, 32, rules, seasonal=True)
        for row, length in zip(run.rows, run.lengths, strict=True)
    }
    judged = {row: judge_and_cut(series, row + 1, 1024, DAY, rules, spreads=True)[0] for row in range(120)}
    np.testing.assert_equal(found, {row: each.bars for row, each in judged.items() if len(each) >= 16})


@pytest.mark.parametrize("inputs", BUNDLES)
def test_one_by_one_each_row_is_what_embed_gives(inputs):
    forecaster = Forecaster(BUNDLES[inputs]())
    candles = halted(split(stock(70), 30, 2), 50, 56)
    table = forecaster.embeddings({"A": candles}, dense=False)
    assert table["timestamp"].tolist() == candles["timestamp"][15:].tolist()
    assert table.columns.tolist() == ["symbol", "timestamp", *(f"e{n}" for n in range(64))]
    assert_those_of_embed(forecaster, table, candles, [15, 22, 29, 30, 45, 52, 55, 57, 69])


def test_covariates_are_read_as_embed_reads_them():
    covariates = Covariate("noise", known=False), Covariate("event", True, ("earnings", "none"))
    forecaster = Forecaster(with_covariates(BUNDLES["moves"](), *covariates))
    candles = eventful_walk(50)
    assert_those_of_embed(forecaster, forecaster.embeddings(candles), candles, [15, 31, 49])


@pytest.mark.parametrize("candles", [stock(100), random_walk(110).drop([30, 31, 70])[:100]], ids=["1d", "1h"])
def test_one_pass_gives_what_embed_does_while_the_context_holds_every_bar(candles):
    forecaster = Forecaster(random_moves_bundle(window=100))
    assert_those_of_embed(forecaster, forecaster.embeddings(candles), candles, range(15, 100))


def test_a_later_pass_starts_with_half_the_context_and_reads_few_bars_twice(monkeypatch):
    candles = stock(300)
    read, forward = [], Predictor.forward

    def counted(self, coarse, *further):
        read.append(coarse.numel())
        return forward(self, coarse, *further)

    with monkeypatch.context() as patch:
        patch.setattr(Predictor, "forward", counted)
        table = Forecaster(random_moves_bundle(window=64)).embeddings(candles)
    assert sum(read) < 2.5 * len(candles)
    for row, attended in {64: 32, 80: 48, 96: 64, 97: 32, 299: 36}.items():
        assert_those_of_embed(Forecaster(random_moves_bundle(window=attended)), table, candles, [row])


@pytest.mark.parametrize("inputs", BUNDLES)
def test_editing_the_future_changes_no_earlier_row(inputs):
    """In hindsight, these futures make the last known bars a split, bad ticks or the start of a halt."""
    forecaster = Forecaster(BUNDLES[inputs]())
    known = 50
    plain = stock(62)
    later = slice(known, None)
    jumped = scaled(plain, slice(known - 2, None), PRICES, 0.5)
    pasts_and_futures = [
        [jumped, scaled(jumped, later, PRICES, 2)],
        [halted(plain, known - 1, known - 1), halted(plain, known - 1, known + 5)],
        [plain, plain.drop(range(known, known + 3)), scaled(plain, later, PRICES, -1)],
        [marked(plain, slice(known), "volume", 0), marked(plain, slice(None), "volume", 0)],
    ]
    for versions in pasts_and_futures:
        unedited = forecaster.embeddings(versions[0][:known], "2020-02-20")
        tables = [forecaster.embeddings(candles, "2020-02-20") for candles in versions]
        for table in tables:
            pd.testing.assert_frame_equal(table[: len(unedited)], unedited, atol=1e-4)
        assert not np.allclose(states(tables[0])[-1], states(tables[1])[-1], atol=1e-2)


def test_the_command_writes_that_table_and_refuses_bad_input(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    BUNDLES["moves"]().save("model")
    long_table(A=stock(60), B=stock(40, 1), SHORT=stock(10)).to_csv("candles.csv", index=False)
    with_adjusted_close(stock()).to_parquet("misread.parquet")

    def run(options):
        return CliRunner().invoke(app, f"embed --model model {options}".split(), catch_exceptions=False)

    run("candles.csv --out states.parquet --since 2020-02-03")
    table = pd.read_parquet("states.parquet")
    assert table.groupby("symbol").size().to_dict() == {"A": 37, "B": 17}
    assert "no embedding: SHORT" in caplog.text
    pd.testing.assert_frame_equal(table, Forecaster.load("model").embeddings("candles.csv", "2020-02-03"))
    since = pd.Timestamp("2020-02-03")
    pd.testing.assert_frame_equal(table, Forecaster.load("model").embeddings("candles.csv", since))
    for options, message in {
        "candles.csv --out states.csv": "End its name with .parquet",
        ". --out states.parquet": "also a source",
        "candles.csv --out states.parquet --since 2030-01-01": "No series has a bar from 2030-01-01 on",
        "candles.csv --out states.parquet --since soon": "soon",
        "misread.parquet --out states.parquet": "closes outside",
    }.items():
        with pytest.raises(CandlewickError, match=message):
            run(options)
    pd.testing.assert_frame_equal(pd.read_parquet("states.parquet"), table)
