from dataclasses import replace
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from candlewick import CandlewickError, Forecaster, read_candles
from candlewick.cli import app
from candlewick.forecast import sources
from tests.forecast.support import assert_valid, long_table
from tests.support import candlewick, random_bundle, random_walk


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    replace(random_bundle(), context=64).save("model")
    long_table(A=random_walk(150, 1), B=random_walk(90, 2)).to_csv("candles.csv", index=False)
    (tmp_path / "future.txt").write_text("timestamp\n2020-01-04 18:30\n2020-01-04 19:30\n")
    (tmp_path / "empty").mkdir()
    return tmp_path


def run(command):
    return CliRunner().invoke(app, command.split(), catch_exceptions=False)


def test_forecast_writes_what_python_gives(folder):
    options = "--horizon 5 --paths 9 --seed 1 --out q.csv --paths-out paths.parquet --plot fan.png"
    printed = candlewick("forecast", "candles.csv", "--model", "model", *options.split())
    expected = Forecaster.load("model").forecast("candles.csv", 5, 9, seed=1)
    np.testing.assert_allclose(pd.read_csv("q.csv")["q0.9"], expected.quantiles()[0.9], rtol=1e-5)
    np.testing.assert_allclose(pd.read_parquet("paths.parquet").close, expected.to_frame().close, rtol=1e-5)
    assert (folder / "fan.png").read_bytes().startswith(b"\x89PNG")
    assert "2 series, 9 paths of 5 bars" in printed.stdout
    assert printed.stderr.count("no calibration") == 1


def test_forecast_takes_a_symbol_and_timestamps():
    run("forecast candles.csv --model model --horizon 2 --symbol B --timestamps future.txt --out q.csv")
    table = pd.read_csv("q.csv")
    assert table.symbol.tolist() == ["B", "B"]
    assert table.timestamp.tolist() == ["2020-01-04 18:30:00", "2020-01-04 19:30:00"]


@pytest.mark.parametrize("options", ["", "--symbol A --symbol B"])
def test_a_command_reads_its_candles_once(options):
    with mock.patch.object(sources, "read_candles", wraps=read_candles) as reader:
        run(f"forecast candles.csv --model model --horizon 2 {options}")
    assert reader.call_count == 1


def test_the_setting_that_a_reading_error_names_is_taken():
    clean = random_walk(150, 1)
    clean.rename(columns={"close": "finish"}).to_csv("odd.csv", index=False)
    for command in (
        "forecast --horizon 2 --seed 0 --out q.csv",
        "generate --bars 2 --out synthetic.csv",
        "calibrate --horizon 2 --effort .02 --out new",
    ):
        with pytest.raises(CandlewickError, match=r"read\.columns\.close=NAME"):
            run(f"{command} --model model odd.csv")
        assert run(f"{command} --model model odd.csv read.columns.close=finish read.symbol=X").exit_code == 0
    forecaster, table = Forecaster.load("model"), pd.read_csv("q.csv")
    expected = forecaster.forecast(clean, 2, seed=0)
    assert set(pd.read_csv("synthetic.csv").symbol) == {"X-synthetic-0"}
    np.testing.assert_allclose(table["q0.9"], expected.quantiles()[0.9], rtol=1e-5)
    in_python = forecaster.forecast("odd.csv", 2, seed=0, read={"columns": {"close": "finish"}})
    np.testing.assert_allclose(in_python.paths, expected.paths, rtol=1e-5)
    odd = "odd.csv", {"columns": {"close": "finish"}}
    np.testing.assert_allclose(forecaster.embed(*odd), forecaster.embed(clean), rtol=1e-5)
    np.testing.assert_array_equal(forecaster.encode(*odd).coarse, forecaster.encode(clean).coarse)


def test_generate_writes_candles():
    run("generate candles.csv --model model --bars 70 --count 2 --out synthetic.csv")
    candles = read_candles("synthetic.csv")
    assert candles.groupby("symbol").size().tolist() == [70] * 4
    assert_valid(candles.iloc[:, 2:].to_numpy())


def test_generate_names_a_lone_series_after_its_file():
    random_walk(30).to_csv("AAPL.csv", index=False)
    run("generate AAPL.csv --model model --bars 1 --out synthetic.csv")
    assert pd.read_csv("synthetic.csv").symbol.tolist() == ["AAPL-synthetic-0"]


def test_calibrate_writes_a_calibrated_bundle():
    assert (
        "Bar 4: keeps" in run("calibrate candles.csv --model model --out new --horizon 4 --effort .02").stdout
    )
    assert Forecaster.load("new").forecast("candles.csv", 6, 2).calibrated


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("forecast candles.csv --model empty --horizon 2", "config.json is missing"),
        ("forecast candles.csv --model empty --horizon 2 --out q.txt", ".csv or .parquet"),
        ("forecast candles.csv --model empty --horizon 2 --out candles.csv", "also a source"),
        ("forecast candles.csv --model empty --horizon 2 --plot candles.csv/fan.png", "not a writable"),
        (
            "forecast candles.csv --model model --horizon 2 --symbol C",
            "no series 'C'. Its symbols include A, B",
        ),
        ("forecast nowhere.csv --model empty --horizon 2", "nowhere.csv"),
        ("forecast candles.csv --model model --horizon 5 --timestamps future.txt", "3 missing"),
        ("forecast candles.csv --model model --horizon 1 --timestamps 2021-01-04", "Give a text file"),
        ("forecast candles.csv read.dayfirst=1 --model empty --horizon 2", "Did you mean 'read.day_first'"),
        ("forecast candles.csv paths=5 --model empty --horizon 2", "'paths=5' is neither a file nor a read"),
        ("calibrate read.day_first=true --model model --out new", "Name a file or a folder"),
        ("calibrate candles.csv --model model --out .", "holds other files"),
        ("calibrate candles.csv --model model --out future.txt", "is a file"),
        ("calibrate candles.csv --model model --out new --since never", "Cannot read the date"),
        ("calibrate candles.csv --model model --out new --effort 0", "must be above 0"),
    ],
)
def test_mistakes_are_refused_before_the_work(command, message):
    with pytest.raises(CandlewickError, match=message):
        run(command)


def test_every_vendor_file_forecasts(real_candles):
    forecaster = Forecaster.load("model")
    for name, facts in pd.read_json(real_candles / "formats" / "expected.json").items():
        if facts["bars"] >= 16:
            for forecast in forecaster.forecast(real_candles / "formats" / name, 3, 2):
                assert_valid(forecast.paths)
                assert forecast.timestamps[0] > forecast.contexts[0].timestamps[-1]
