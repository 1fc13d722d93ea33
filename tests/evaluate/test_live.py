"""`forecast --log` and `score`: what is kept, which forecasts are scored, and when coverage has drifted."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from candlewick import CandlewickError, Forecaster, prepare, score
from candlewick.cli import app
from candlewick.evaluate.baselines import Baseline
from candlewick.evaluate.live.drift import judge_drift
from candlewick.forecast.contexts import unjudged
from candlewick.forecast.logbook import append_to_log, read_log
from candlewick.forecast.sources import read_histories
from candlewick.windows.scores import Scores
from tests.evaluate.support import evaluate, write_markets
from tests.spoiling import PRICES, marked, scaled, split
from tests.support import random_bundle, random_moves_bundle, random_walk

QUICK = {"baselines": ["last-price"]}


def stocks(count=2, bars=120):
    return {f"S{seed}": random_walk(bars, seed, frequency="1D") for seed in range(count)}


def log_walks(folder, series, known, horizon=2, paths=40, width=1.0, model="ours"):
    """Logs paths with the true law of the test markets, but for `width`."""
    histories = read_histories({name: candles[:known] for name, candles in series.items()}).series
    steps = np.random.default_rng(known).normal(0, 0.01 * width, (len(series), paths, horizon, 1))
    bars = np.array([each.bars[-1, [3, 3, 3, 3, 4, 5]] for each in histories])[:, None, None]
    futures = np.array(
        [each.timestamps[-1] + np.arange(1, horizon + 1).astype("m8[D]") for each in histories]
    )
    judged = [unjudged(each, 64) for each in histories]
    append_to_log(folder, judged, futures, bars * np.exp(steps.cumsum(axis=2)), model, f"hash of {model}")


def run(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


@pytest.mark.parametrize("bundle", [random_bundle, random_moves_bundle])
def test_a_logged_forecast_scores_as_it_does_in_evaluate(bundle, tmp_path):
    model = replace(bundle(), context=32).save(tmp_path / "model")
    series = stocks(bars=64)
    data = write_markets(tmp_path / "data", series)
    forecaster = Forecaster.load(model)
    for known in (60, 61, 62):
        past = {name: candles[:known] for name, candles in series.items()}
        forecast = forecaster.forecast(past, 3, 20, seed=0, log=tmp_path / "log")
    last = pd.read_parquet(tmp_path / "log").iloc[-1]
    assert last[["model", "symbol", "origin"]].tolist() == [str(model), "S1", series["S1"]["timestamp"][61]]
    closes = last["last_close"] * (1 + np.stack(last["paths"]).T)
    np.testing.assert_allclose(closes, forecast["S1"].paths[..., 3], rtol=1e-6)

    settings = {"baselines": ["range"], "paths": 20, "context": 64}
    live = score(tmp_path / "log", data, tmp_path / "live", settings)
    studied = evaluate(data, [model], tmp_path / "study", **settings, since="2020-03-01", horizon=3)
    assert live.window_counts["all"] == 4
    assert "2 forecasts await their outcomes" in live.scope
    pd.testing.assert_frame_equal(live.to_frame(), studied.to_frame(), atol=1e-4)
    assert "were not live" in live.warnings[0]


def test_writers_at_once_lose_nothing_and_a_reader_sees_only_whole_files(tmp_path):
    series = stocks()
    log_walks(tmp_path, series, 50)

    def write_and_read(number):
        log_walks(tmp_path, series, 50, horizon=number + 1)
        return read_log(tmp_path)[1]

    with ThreadPoolExecutor(8) as pool:
        assert not any(pool.map(write_and_read, range(16)))
    assert sorted(pd.read_parquet(tmp_path)["horizon"][::2]) == sorted([2, *range(1, 17)])


def test_baselines_see_no_later_bar_and_forecast_only_what_is_new(tmp_path, monkeypatch):
    seen, predict = [], Baseline.predict

    def noted(self, inputs):
        seen.extend(map(len, inputs.contexts))
        return predict(self, inputs)

    monkeypatch.setattr(Baseline, "predict", noted)
    monkeypatch.setattr("candlewick.windows.windows.BATCH_WINDOWS", 4)
    series = stocks()
    for known in (50, 60, 70, 80):
        log_walks(tmp_path / "log", series, known)

    def scored(series):
        seen.clear()
        score(tmp_path / "log", write_markets(tmp_path / "data", series), tmp_path / "out", QUICK)
        return seen[::2]

    assert scored({name: candles[:75] for name, candles in series.items()}) == [50, 60, 70]
    assert scored(series) == [70, 80]
    assert len(list(tmp_path.glob("out/forecasts/*/*.parquet"))) == 2 * 2
    assert scored(series | {"S0": scaled(series["S0"], 65, "volume", 2)}) == [70, 80]


def test_adjusted_and_renamed_series_are_scored_and_every_other_forecast_is_accounted_for(tmp_path):
    series = stocks(7)
    log_walks(tmp_path / "log", series, 60)
    plain = score(tmp_path / "log", write_markets(tmp_path / "plain", series), tmp_path / "out", QUICK)
    changed = series | {"S0": scaled(series["S0"], slice(None), PRICES, 0.5), "RENAMED": series["S1"]}
    del changed["S1"]
    same = score(tmp_path / "log", write_markets(tmp_path / "same", changed), tmp_path / "out", QUICK)
    assert same.leaderboard["ours"]["crps"].value == pytest.approx(plain.leaderboard["ours"]["crps"].value)

    log_walks(tmp_path / "log", {"S0": series["S0"]}, 60, width=9)
    log_walks(tmp_path / "log", {"S0": series["S0"]}, 70, paths=1)
    log_walks(tmp_path / "log", {"S0": series["S0"]}, 119)
    (tmp_path / "log" / "forecast-cut.parquet").write_text("PAR1")
    del changed["S2"]
    changed["S3"] = series["S3"][:61]
    changed["S4"] = split(series["S4"], 61, 10)
    changed["S5"] = marked(series["S5"], 59, "close", series["S5"]["close"][59] * 1.005)
    results = score(tmp_path / "log", write_markets(tmp_path / "data", changed), tmp_path / "out", QUICK)
    reasons = ["not in the data", "since changed", "18 paths", "logged before", "stops within", "split"]
    assert list(results.left_out.windows.values()) == [1] * 6
    assert all(part in reason for part, reason in zip(reasons, results.left_out.windows, strict=True))
    assert (results.left_out.considered, results.window_counts["all"]) == (9, 3)
    assert "forecast-cut.parquet" in results.warnings[0]
    assert "S2 at 2020-02-29" in results.warnings[1]


def test_an_origin_is_found_in_a_repeated_hour_and_in_another_zone(tmp_path):
    times = pd.date_range("2020-10-29", periods=90, freq="h", tz="America/New_York")
    candles = random_walk(90).assign(timestamp=times)
    forecaster = Forecaster(random_moves_bundle())
    for known in (74, 75):  # both passes of 01:00
        forecaster.forecast(candles[:known], 1, 20, seed=0, log=tmp_path / "log")
    assert pd.read_parquet(tmp_path / "log")["origin"].nunique() == 1
    for zone in ("America/New_York", "UTC"):
        data = write_markets(tmp_path / zone, {"A": candles.assign(timestamp=times.tz_convert(zone))})
        assert score(tmp_path / "log", data, tmp_path / "out", QUICK).window_counts["all"] == 2


def test_a_log_is_one_track_record_unless_models_are_named(tmp_path):
    series = stocks()
    data = write_markets(tmp_path / "data", series)
    for model, origins, width in (("old", (50, 60), 1), ("range", (60, 70), 9)):
        for known in origins:
            log_walks(tmp_path / "log", series, known, horizon=known // 20, model=model, width=width)
    whole = score(tmp_path / "log", data, tmp_path / "out", QUICK)
    assert (whole.leaderboard.keys(), whole.window_counts["all"]) == ({"logged", "last-price"}, 6)
    assert "give --model for each: old, range" in whole.warnings[0]
    both = score(tmp_path / "log", data, tmp_path / "out", QUICK, models=["hash of old", "range"])
    assert both.window_counts["all"] == 2
    assert both.leaderboard["hash of old"]["crps"].value < both.leaderboard["./range"]["crps"].value
    chosen = score(tmp_path / "log", data, tmp_path / "out", QUICK | {"horizon": 3, "until": "2020-03-01"})
    assert chosen.window_counts["all"] == 2


def test_the_command_says_when_bands_have_become_too_narrow(tmp_path):
    series = stocks(4)
    data = write_markets(tmp_path / "data", series)
    command = ["score", tmp_path / "log", "--data", data, "--out", tmp_path / "out", "baselines=[range]"]
    for known in range(40, 85):
        log_walks(tmp_path / "log", series, known, model="<b>ours")
    calm = score(tmp_path / "log", data, tmp_path / "out", QUICK)
    assert not calm.drifted
    assert "shows no drift" in calm.verdict[-1]
    for known in range(85, 100):
        log_walks(tmp_path / "log", series, known, width=0.3, model="<b>ours")
    result = run(*command, "--fail-on-drift")
    assert result.exit_code == 3
    assert "has drifted, and its bands are too narrow" in result.stdout
    assert "since 2020-03-26" in result.stdout
    page = (tmp_path / "out" / "report.html").read_text()
    assert "Coverage over time" in page
    assert "<b>ours" not in page


def test_false_alarms_are_rare_even_where_series_move_together():
    random = np.random.default_rng(0)
    origins = np.arange(60).repeat(10)
    windows = pd.DataFrame({"origin": origins, "reach": origins + 5, "first_bar": origins + 1, "horizon": 5})
    windows = windows.assign(group="stock 1d", frequency="1d")

    def alarm(width):
        moves = (random.normal(size=(64, 1)) + random.normal(size=(64, 10))) / 2**0.5
        ends = {"first": moves[:60], "last": sum(moves[at : at + 60] for at in range(5)) / 5**0.5}
        held = {f"coverage_80_{end}": abs(each.ravel()) < 1.2816 * width for end, each in ends.items()}
        return judge_drift(
            "m", {"m": Scores({"coverage_80": None}, pd.DataFrame(held, dtype=float))}, windows
        )[0]

    assert sum(alarm(1) for _ in range(100)) <= 5
    assert sum(alarm(0.6) for _ in range(10)) == sum(alarm(2) for _ in range(10)) == 10


def test_bad_input_is_refused_before_anything_is_written(tmp_path):
    series = stocks(bars=300)
    data = write_markets(tmp_path / "data", series)
    log, out = tmp_path / "log", tmp_path / "out"
    log_walks(log, series, 299)
    prepare(data, tmp_path / "shards", {"workers": 1})
    forecast = ["forecast", data, "--model", "missing", "--horizon", 2, "--log"]
    for message, attempt in {
        "holds no logged forecast": lambda: score(data, data, out),
        "yet. 2 forecasts await": lambda: score(log, data, out),
        "no model 'theirs'. It has ours": lambda: score(log, data, out, models=["theirs"]),
        "no setting 'windows'": lambda: score(log, data, out, {"windows": 5}),
        "no baseline": lambda: score(log, data, out, {"baselines": ["none"]}),
        r"the horizons \[2\]": lambda: score(log, data, out, {"horizon": 5}),
        "mixed with the log": lambda: score(log, data, log / "results"),
        "Give the candle files": lambda: score(log, tmp_path / "shards", out),
        "mixed with the data": lambda: run(*forecast, data / "log"),
        "not a writable folder": lambda: run(*forecast, data / "S0.parquet"),
    }.items():
        with pytest.raises(CandlewickError, match=message):
            attempt()
    assert not out.exists()


def test_json_holds_every_digit_of_a_small_price(tmp_path):
    model = random_moves_bundle().save(tmp_path / "model")
    data = write_markets(tmp_path / "data", {"=A": random_walk(50, price=1e-9), "B": random_walk(50)})
    for name in ("out.json", "out.parquet"):
        run("forecast", data, "--model", model, "--horizon", 2, "--seed", 0, "--out", tmp_path / name)
    rows = json.loads((tmp_path / "out.json").read_text())
    assert (rows[0]["symbol"], rows[0]["timestamp"]) == ("=A", "2020-01-03T02:00:00")
    assert [row["q0.5"] for row in rows] == pd.read_parquet(tmp_path / "out.parquet")["q0.5"].tolist()
