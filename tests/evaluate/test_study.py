import json

import numpy as np
import pandas as pd
import pytest
import torch

from candlewick import CandlewickError
from candlewick.evaluate import store
from candlewick.evaluate.baselines import BASELINES
from candlewick.windows.quantiles import DECILES
from candlewick_data.settings import read_settings
from candlewick_data.shards import Shards
from tests.evaluate.support import Walker, evaluate, markets, windows_of, write_markets

FITTED = [name for name in BASELINES if name != "last-price"]


def saved_forecasts(out):
    files = sorted(out.glob("forecasts/*/*.parquet"))
    return {file.relative_to(out): file.stat().st_mtime_ns for file in files}


def test_editing_the_future_changes_no_window_and_no_forecast(candles, shards, bundle, tmp_path):
    settings = {"since": "2023-05-15", "baselines": FITTED, "windows": 20}
    cut, series = pd.Timestamp(windows_of(shards, **settings).table["origin"][10]), markets()
    for frame in series.values():
        later = frame["timestamp"] > cut
        frame.loc[later, frame.columns[1:]] *= np.exp(0.003 * np.arange(1, later.sum() + 1))[:, None]
    runs = []
    for name, data in (("before", candles), ("after", write_markets(tmp_path / "edited", series))):
        evaluate(data, {"kronos": bundle}, tmp_path / name, **settings)
        table = windows_of(data, **settings).table
        saved = map(pd.read_parquet, sorted((tmp_path / name).glob("forecasts/*/*.parquet")))
        forecasts = [np.hstack([np.stack(each[part]) for part in each.columns[1:]]) for each in saved]
        runs.append((table.drop(columns="window"), forecasts))

    (windows, before), (edited_windows, after) = runs
    pd.testing.assert_frame_equal(windows, edited_windows)
    known = (windows["origin"] <= cut.value).to_numpy()
    assert (windows["last_bar"][known] > cut.value).any()
    assert len(before) == 1 + len(FITTED)
    for ours, edited in zip(before, after, strict=True):
        np.testing.assert_array_equal(ours[known], edited[known])
        assert (ours[~known] != edited[~known]).any()


def test_a_function_gets_only_the_past_and_in_order(shards, tmp_path):
    evaluate(shards, {"walker": (walker := Walker())}, tmp_path)
    table = windows_of(shards).table
    assert [candles["timestamp"].max().value for candles, _ in walker.calls] == sorted(table["origin"])
    assert {len(candles) for candles, _ in walker.calls} == {48}
    assert table["first_bar"].min() >= pd.Timestamp(Shards(shards).test_from).value
    assert table.groupby("group").size().tolist() == [30, 30]


def test_future_timestamps_do_not_give_away_a_halt(tmp_path):
    halted = markets()["stock/us/1d/S0"].drop(index=[880, 881])
    data = write_markets(tmp_path / "candles", {"S": halted})
    evaluate(data, {"walker": (walker := Walker())}, tmp_path / "out", since=str(halted["timestamp"][878]))
    candles, timestamps = walker.calls[0]
    assert list(timestamps) == list(pd.bdate_range(candles["timestamp"].iloc[-1], periods=5)[1:])


def test_the_verdict_finds_a_real_difference_and_no_other(shards, tmp_path):
    models = {"right": Walker(), "twin": Walker(paths=21), "wide": Walker(width=4)}
    results = evaluate(shards, models, tmp_path, since="2021-01-01", classes=["stock"], windows=200)
    said = {(each.model, each.against): str(each) for each in results.comparisons}
    assert said["right", "twin"].startswith("The data cannot tell right from twin")
    assert said["right", "wide"].startswith("right is better than wide")
    assert said["wide", "last-price"].startswith("wide is worse than last-price")
    wide = next(each for each in results.comparisons if (each.model, each.against) == ("right", "wide"))
    for bar, change in enumerate(wide.changes_by_horizon["crps"]):
        ours, theirs = (results.by_horizon[name]["crps"][bar].value for name in ("right", "wide"))
        assert change.low < change.value == pytest.approx(ours / theirs - 1)
        assert change.high < 0
    assert wide.changes["log_volatility_mae"].high < 0
    assert list(results.to_frame().index[2:]) == ["last-price", "wide"]
    crps = results.leaderboard["right"]["crps"]
    assert crps.low < 0.5**0.5 < crps.high  # that of a normal law, in units of its mean absolute value
    saved = json.loads((tmp_path / "evaluation.json").read_text())
    assert saved["leaderboard"]["right"]["crps"]["value"] == crps.value


def test_beating_a_single_path_is_not_passed_off_as_skill(shards, tmp_path):
    models = {"band": Walker(paths=200), "few": Walker(paths=10)}
    results = evaluate(shards, models, tmp_path, since="2021-01-01", classes=["stock"], windows=200)
    bands, single, _ = results.comparisons
    assert str(single).startswith("band is better than last-price")
    assert "compare medians" in str(single)
    assert "compare medians" not in str(bands)
    assert single.change.high < -0.2 < single.median_change.low < 0 < single.median_change.high
    assert [each.split(",")[0] for each in results.warnings if "paths" in each] == ["few has just 10 paths"]


def test_scores_are_tested_against_chance(shards, tmp_path):
    def knows_the_future(candles, timestamps):
        closes = series[candles["symbol"][0]].set_index("timestamp")["close"]
        return closes[timestamps].to_numpy()

    series = {name.rpartition("/")[2]: candles for name, candles in markets().items()}
    models = {"coin": Walker(), "oracle": knows_the_future}
    results = evaluate(shards, models, tmp_path, since="2021-01-01", classes=["stock"], windows=200)
    for key, chance in {"direction": 0.5, "brier": 0.25, "coverage_80": 0.8}.items():
        for each in (results.leaderboard["coin"][key], *results.by_horizon["coin"][key]):
            assert (each.p > 0.05) == (each.low < chance < each.high)
    assert results.leaderboard["coin"]["direction"].p > 0.05
    assert results.by_frequency["1d"]["last-price"]["direction"].p == 1
    assert results.leaderboard["oracle"]["direction"].p < 1e-6
    assert np.isnan(results.leaderboard["coin"]["crps"].p)
    assert results.comparisons[0].differences["direction"].p < 1e-6


def test_a_short_period_gives_no_verdict(shards, tmp_path):
    results = evaluate(shards, {"wide": Walker(width=4)}, tmp_path, since="2023-06-01", classes=["stock"])
    assert results.verdict[0].startswith("The period is too short")
    assert "NaN" not in (tmp_path / "evaluation.json").read_text()


def test_overlap_with_training_or_calibration_is_flagged(shards, bundle, tmp_path):
    def warnings():
        return evaluate(shards, {"k": bundle}, tmp_path, since="2023-05-20", windows=4).warnings

    assert "training dates of k are unknown" in warnings()[0]
    bundle.last_training_date = "2023-05-19"
    assert not warnings()
    bundle.calibration = {"centre": [1], "width": [1], "last_bar": "2023-06-10 05:00:00"}
    assert "set since=2023-06-11" in warnings()[0]
    bundle.last_training_date, bundle.calibration = "2023-06-10", None
    assert "k was fitted on bars up to 2023-06-10" in warnings()[0]


def test_a_stopped_evaluation_resumes_and_a_new_model_reruns_no_other(shards, tmp_path, monkeypatch):
    class Stopping(Walker):
        def __call__(self, candles, timestamps):
            if len(self.calls) == self.limit:
                raise KeyboardInterrupt
            return super().__call__(candles, timestamps)

    monkeypatch.setattr("candlewick.windows.windows.BATCH_WINDOWS", 20)
    walker = Stopping(version=1)
    walker.limit = 45
    with pytest.raises(KeyboardInterrupt):
        evaluate(shards, {"a": walker}, tmp_path)
    walker.calls = []
    resumed = evaluate(shards, {"a": walker}, tmp_path)
    assert len(walker.calls) == 20
    before = saved_forecasts(tmp_path)
    again = evaluate(shards, {"b": Walker(), "a": walker}, tmp_path)
    assert before.items() < saved_forecasts(tmp_path).items()
    assert again.leaderboard["a"]["crps"].value == resumed.leaderboard["a"]["crps"].value
    assert again.leaderboard["a"]["crps"].value == again.leaderboard["b"]["crps"].value


@pytest.mark.parametrize(
    "change",
    ["weights", "calibration", {"seed": 1}, {"paths": 21}, {"context": 40}, {"kronos": {"top_p": 0.5}}],
)
def test_saved_forecasts_are_not_reused_after_a_change(shards, bundle, tmp_path, change):
    def crps(out, **settings):
        return evaluate(shards, {"k": bundle}, tmp_path / out, windows=4, **settings).to_frame()["crps"]["k"]

    before = crps("shared")
    if change == "weights":
        with torch.no_grad():
            bundle.tokenizer.head.weight *= 2
    elif change == "calibration":
        bundle.calibration = {"centre": [0], "width": [2]}
    settings = change if isinstance(change, dict) else {}
    assert crps("shared", **settings) == crps("fresh", **settings) != before


def test_saved_forecasts_are_not_reused_after_an_upgrade_at_any_depth(shards, tmp_path, monkeypatch):
    code = tmp_path / "package" / "forecast" / "decoding" / "sampler.py"
    code.parent.mkdir(parents=True)
    monkeypatch.setattr(store, "PACKAGES", [*store.PACKAGES, tmp_path / "package"])
    walker = Walker(version=1)
    for text, calls in (("old", 60), ("old", 60), ("new", 120)):
        code.write_text(text)
        evaluate(shards, {"a": walker}, tmp_path / "out")
        assert len(walker.calls) == calls
    assert [package.name for package in store.PACKAGES[:2]] == ["candlewick", "candlewick_data"]


def test_a_function_without_a_version_and_a_damaged_file_are_run_again(shards, tmp_path):
    plain, versioned = Walker(), Walker(version=1)
    for _ in range(2):
        evaluate(shards, {"plain": plain, "versioned": versioned}, tmp_path, baselines=[])
        for file in tmp_path.glob("forecasts/*/*.parquet"):
            content = bytearray(file.read_bytes())
            content[len(content) // 2] ^= 1
            file.write_bytes(content)
    assert len(plain.calls) == len(versioned.calls) == 120


def test_a_table_for_the_exported_windows_scores_as_its_function_does(shards, tmp_path):
    def deciles(candles, timestamps):
        closes = np.quantile(Walker()(candles, timestamps), DECILES, axis=0).T
        return pd.DataFrame(closes, columns=[f"q{level:g}" for level in DECILES])

    evaluate(shards, [], tmp_path, export_windows=True)
    contexts, steps = (pd.read_parquet(tmp_path / f"{name}.parquet") for name in ("contexts", "steps"))
    stated, sampled = [], []
    for window, candles in contexts.groupby("window"):
        ahead = steps[steps["window"] == window].reset_index(drop=True)
        assert candles["timestamp"].max() < ahead["timestamp"].min()
        stated.append(ahead.join(deciles(candles, ahead)))
        paths = ahead[["window", "step"]].join(pd.DataFrame(Walker()(candles, ahead).T))
        sampled.append(paths.melt(["window", "step"], var_name="path", value_name="close"))
    pd.concat(stated).to_csv(tmp_path / "deciles.csv")
    pd.concat(sampled).sample(frac=1, random_state=0).to_parquet(tmp_path / "paths.parquet")

    tables = {"deciles": tmp_path / "deciles.csv", "paths": tmp_path / "paths.parquet"}
    pinball = evaluate(shards, tables | {"f": deciles, "g": Walker()}, tmp_path).to_frame()["pinball"]
    assert pinball[["deciles", "paths"]].tolist() == pytest.approx(pinball[["f", "g"]].tolist())
    with pytest.raises(CandlewickError, match="no full forecast for step 1"):
        evaluate(shards, tables, tmp_path, context=40)
    pd.concat(sampled).assign(close=0.01).to_parquet(tables["paths"])
    with pytest.raises(CandlewickError, match="not returns"):
        evaluate(shards, tables, tmp_path)


def test_a_module_that_fails_to_import_is_named(shards, tmp_path, monkeypatch):
    (tmp_path / "unfinished.py").write_text("def forecast(:")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(CandlewickError, match=r"SyntaxError.*line 1"):
        evaluate(shards, "unfinished:forecast", tmp_path)


def test_the_papers_preset_gives_each_frequency_its_span(shards, bundle, tmp_path):
    preset = read_settings("paper-evaluation", ["spans.1h.horizon=6", "windows=10"])
    results = evaluate(shards, {"k": bundle, "walker": (walker := Walker())}, tmp_path, **preset)
    assert {(len(candles), len(timestamps)) for candles, timestamps in walker.calls} == {(80, 6), (40, 12)}
    assert len(results.by_horizon["k"]["crps"]) == 12
    assert results.by_frequency.keys() == {"1h", "1d"}


def test_shards_may_be_at_a_url_and_results_never_go_among_the_data(shards, tmp_path):
    assert evaluate(f"file://{shards}", [], tmp_path).scope.startswith("60 windows")
    with pytest.raises(CandlewickError, match="mixed with the data"):
        evaluate(shards, [], shards / "results")


@pytest.mark.parametrize(
    ("models", "settings", "message"),
    [
        ([], {"horizn": 3}, "Did you mean 'horizon'"),
        ([], {"paths": 10**9}, "paths must be between"),
        ([], {"since": "last May"}, "Cannot read the date"),
        ([], {"since": "2030-01-01"}, "Set an earlier `since`"),
        ([], {"classes": ["stocks"]}, "crypto 1h, stock 1d"),
        ([], {"baselines": ["arima"]}, "no baseline 'arima'"),
        ([], {"against": "arima"}, "against=arima names no model"),
        (["garch", "garch"], {}, "Two models are called"),
        ({"garch": Walker()}, {}, "name of a baseline"),
        (["no_such_module:f"], {}, "Cannot import"),
        (["missing.csv"], {}, "Cannot read the table"),
        (["/no/such/model"], {}, "No model folder"),
        ({"f": lambda *_: [1.0, 2.0]}, {}, "its shape is"),
        ({"f": lambda *_: np.full(4, np.nan)}, {}, "missing or infinite"),
        ({"f": lambda *_: np.full(4, 0.01)}, {}, "not returns"),
        ({"f": lambda candles: 1}, {}, "takes 1 positional argument.* and the timestamps"),
        ({"f": lambda candles, _: candles["Close"]}, {}, r"KeyError: 'Close', at line \d+ of .*test_study"),
        (["g=garch"], {}, "keeps its own name"),
    ],
)
def test_mistakes_are_named(shards, tmp_path, models, settings, message):
    with pytest.raises(CandlewickError, match=message):
        evaluate(shards, models, tmp_path, **settings)
