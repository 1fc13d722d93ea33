import json
import re
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.stats.multitest import multipletests

from candlewick import CandlewickError, backtest, write_report
from candlewick.evaluate.records import load_json
from candlewick.evaluate.results import Evaluation, corrected
from candlewick.windows.draw import draw_held_out
from candlewick.windows.history import history_bars
from candlewick.windows.shards import ShardCorpus
from candlewick.windows.significance import Estimate
from candlewick_data.shards import Shards
from candlewick_data.times.frequency import step_of
from tests.evaluate.support import Walker, evaluate, windows_of, write_markets
from tests.support import random_walk

LONG = {"since": "2021-01-01", "windows": 400, "paths": 100}


def careless(candles, timestamps):
    """Right about stocks, and far too sure of the coin."""
    return Walker(0.2 if candles["symbol"][0] == "C" else 1, paths=100)(candles, timestamps)


@pytest.fixture(scope="module")
def folder(shards, tmp_path_factory):
    out = tmp_path_factory.mktemp("verdict")
    models = {"right": Walker(paths=100), "careless": careless}
    evaluate(shards, models, out, baselines=["last-price", "range", "log-har"], **LONG)
    return out


@pytest.fixture
def results(folder):
    return load_json(Evaluation, folder / "evaluation.json")


def test_each_model_meets_the_best_baseline_and_its_faults_are_named(results):
    said = "\n".join(results.verdict)
    best = results.to_frame()["qlike"][["range", "log-har"]].idxmin()
    assert "range (CRPS" in results.verdict[0]
    assert f"{best} (QLIKE" in results.verdict[1]
    assert "last-price" not in said
    assert "right is better than careless (CRPS" in said
    assert "right is worse" not in said
    worse = next(line for line in results.verdict if line.startswith("In CRPS, careless is worse than range"))
    assert "crypto 1h" in worse
    assert "stock 1d" not in worse
    right, wrong = (line for line in results.verdict if re.match("The 1% value at risk.* windows", line))
    assert right.endswith("That is within chance.")
    assert "too often at the first bar" in wrong


def test_ratios_are_those_of_the_boards(results):
    ratios = results.ratios("range")
    for group, board in {"all": results.leaderboard, **results.by_group}.items():
        for key in ("crps", "crps_last", "qlike"):
            expected = board["careless"][key].value / board["range"][key].value
            assert ratios.loc[(group, key, "careless"), "ratio"] == pytest.approx(expected)
    assert ratios.loc[("crypto 1h", "qlike", "careless"), "low"] > 1
    assert ratios.loc[("stock 1d", "crps", "careless"), "windows"] == 200
    assert ratios.loc["intraday bars"].equals(ratios.loc["crypto 1h"])
    for end, bar in (("first", 0), ("last", -1)):
        curve = results.by_horizon["right"]["coverage_90"]
        assert results.leaderboard["right"][f"coverage_90_{end}"].value == pytest.approx(curve[bar].value)
    with pytest.raises(CandlewickError, match="no ratios to garch"):
        results.ratios("garch")


def test_every_model_with_bands_has_fans_of_the_same_windows(results):
    windows = {}
    for fan in results.fans:
        windows.setdefault(fan.model, []).append(fan.truth)
    assert list(windows) == ["right", "careless", "range"]
    assert windows["right"] == windows["careless"] == windows["range"]


@pytest.mark.parametrize("against", ["wide", "random-walk"])
def test_the_user_may_name_any_model_or_baseline_as_the_opponent(shards, tmp_path, against):
    results = evaluate(shards, {"wide": Walker(4), "right": Walker()}, tmp_path, against=against)
    headlines = [line for line in results.verdict if "(CRPS" in line or "(QLIKE" in line]
    assert len(headlines) == (2 if against == "wide" else 4)
    assert all(f" {against}" in line for line in headlines)
    assert results.ratios().equals(results.ratios(against))
    assert "breach_1_first" not in results.leaderboard["right"]
    assert results.verdict[-1].endswith("Judging the 1% level needs 99 paths.")


def test_intraday_bars_get_a_verdict_when_the_daily_period_is_too_short(shards, tmp_path):
    settings = {"since": "2023-05-20", "spans": {"1d": {"context": 48, "horizon": 12}}, "windows": 200}
    results = evaluate(shards, {"wide": Walker(6)}, tmp_path, baselines=["range"], **settings)
    assert results.verdict[0].startswith("The period is too short")
    assert "In CRPS, wide is worse than range beyond chance on intraday bars" in "".join(results.verdict)


def test_results_without_the_newer_fields_still_give_a_report(folder, tmp_path):
    saved = json.loads((folder / "evaluation.json").read_text())
    newer = ("by_group", "window_counts", "relative", "bars_given", "bars_read")
    (tmp_path / "evaluation.json").write_text(json.dumps({k: v for k, v in saved.items() if k not in newer}))
    page = write_report(tmp_path).read_text()
    assert "Leaderboard" in page
    assert "Bars of history" not in page
    assert "Bars of history" in write_report(folder).read_text()


def test_all_get_the_same_long_history_and_the_results_say_what_each_read(bundle, tmp_path):
    frequencies = ["1min", "5min", "1h", "1d"]
    assert [history_bars(step_of(each)) for each in frequencies] == [15_000, 8064, 1024, 1024]
    candles = random_walk(10_000, frequency="5min")
    data = write_markets(tmp_path / "candles", {"S": candles})
    models = {"walker": (walker := Walker()), "k": bundle}
    results = evaluate(data, models, tmp_path / "out", context=None, windows=3, baselines=["range", "garch"])
    assert {len(given) for given, _ in walker.calls} == {8064}
    assert results.bars_given == {"5min": 8064}
    read = {name: each["5min"] for name, each in results.bars_read.items()}
    assert read == {"walker": 8064, "k": bundle.context - 4, "range": 8064, "garch": 2048}
    units = [windows_of(data, context=bars, windows=3).truth().typical_returns for bars in (None, 512)]
    assert units[0].tolist() == units[1].tolist()


def test_held_out_windows_and_backtests_get_that_history_too(candles, shards, tmp_path):
    table = draw_held_out(ShardCorpus(Shards(shards), "validation"), 20, 64).table
    assert table["first"].max() > 512
    assert not table["start"].any()
    settings = {"since": "2023-06-01", "strategy": {"top": 1}}
    backtest(candles / "stock", {"walker": (walker := Walker())}, tmp_path, settings)
    assert min(len(given) for given, _ in walker.calls) > 800


@given(st.lists(st.floats(0, 1), min_size=1, max_size=6))
def test_holms_correction_is_that_of_statsmodels_and_passes_over_unknown_values(ps):
    unknown, *found = corrected([Estimate(0), *(Estimate(0, p=p) for p in ps)])
    assert np.isnan(unknown)
    with mock.patch("gc.collect"):  # which statsmodels calls, at a cost of seconds
        assert found == pytest.approx(multipletests(ps, method="holm")[1])
