"""The scores of series that share an origin."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from candlewick import write_report
from candlewick.evaluate.baselines.ranges import draw_dates
from candlewick.evaluate.records import load_json
from candlewick.evaluate.results import Evaluation
from candlewick.windows import windows
from candlewick.windows.baskets import joint_scores
from candlewick.windows.history import split_series
from candlewick.windows.windows import Truth
from tests.evaluate.support import evaluate, windows_of, write_markets
from tests.support import correlated_walks, equal_correlations, random_moves_bundle, random_walk

WALKS = correlated_walks(equal_correlations(5, 0.8), 900)
PERIOD = {"since": "2020-08-01", "context": 200, "baselines": ["range"]}


def write(folder, walks):
    return write_markets(folder, {f"stock/us/1d/{name}": candles for name, candles in walks.items()})


@pytest.fixture(scope="module")
def stocks(tmp_path_factory):
    return write(tmp_path_factory.mktemp("stocks"), WALKS)


def test_the_true_law_has_the_scores_that_theory_gives():
    origins, series, count = 3000, 4, 199
    draws = np.random.default_rng(0).multivariate_normal(
        np.zeros(series), equal_correlations(series, 0.6), (origins, 1 + count)
    )
    draws = 0.01 * draws.swapaxes(1, 2).reshape(origins * series, 1, -1)
    truth = Truth(np.repeat(1 + draws[..., :1], 6, axis=-1), np.ones(len(draws)), np.full(len(draws), 0.01))
    table = pd.DataFrame({"group": "g", "origin": np.arange(origins).repeat(series)})
    scores = pd.concat(joint_scores(draws[..., 1:].astype(np.float32), truth, table, 0))
    means = scores.groupby(["subject", "shuffled"]).mean()

    deviation = np.sqrt((1 + 3 * 0.6) / 4)
    joint, shuffled = (means.loc["equal-weight", each] for each in (False, True))
    assert joint["breach_5_first"] == pytest.approx(0.05, abs=0.012)
    assert joint["pinball_5_first"] == pytest.approx(2 * deviation * norm.pdf(norm.ppf(0.05)), rel=0.07)
    assert shuffled["breach_5_first"] == pytest.approx(norm.cdf(norm.ppf(0.05) / 2 / deviation), abs=0.02)
    assert means.loc[("long-short", False), "breach_5_last"] == pytest.approx(0.05, abs=0.008)
    assert means.loc[("long-short", True), "breach_5_last"] < 0.015
    # The variance of the root of a difference's size.
    expected = np.sqrt(0.8) * (np.sqrt(2 / np.pi) - 0.8222**2)
    assert means.loc[("pairs", False), "variogram_last"] == pytest.approx(expected, rel=0.04)
    assert means.loc[("pairs", True), "variogram_last"] > 1.2 * expected


def test_range_draws_the_same_dates_for_all_and_each_of_its_own_as_often():
    long = split_series(random_walk(101))[0]
    short = split_series(random_walk(101, seed=1))[0].last(51)
    (ours, our_signs), (theirs, their_signs) = draw_dates([long, short], 1000, 20, 0)
    shared = ours > 50
    np.testing.assert_array_equal(long.timestamps[ours[shared]], short.timestamps[theirs[shared]])
    np.testing.assert_array_equal(our_signs, their_signs)
    np.testing.assert_allclose(np.bincount(ours.ravel())[1:], np.full(100, 200), rtol=0.3)
    np.testing.assert_allclose(np.bincount(theirs.ravel())[1:], np.full(50, 400), rtol=0.2)


def test_joint_paths_keep_the_risk_of_a_basket_that_independent_ones_break(stocks, tmp_path):
    settings = PERIOD | {"windows": 1000, "paths": 99, "horizon": 2}
    joint = evaluate(stocks, [], tmp_path, **settings)
    apart = evaluate(stocks, [], tmp_path, **settings, joint=False)
    assert joint.origin_counts == {"all": 200, "stock 1d": 200}
    ours, theirs = (each.joint["equal-weight"].scores["all"]["range"] for each in (joint, apart))
    assert ours["breach_5_first"].p > 0.05 > theirs["breach_5_first"].p
    assert theirs["breach_5_first"].value > 0.15
    assert joint.joint["equal-weight"].over_independent["all"]["range"]["pinball_1_first"].value < 0.7
    assert joint.joint["pairs"].over_independent["all"]["range"]["variogram_last"].high < 1
    alone = [each.leaderboard["range"]["crps"].value for each in (joint, apart)]
    assert alone[0] == pytest.approx(alone[1], rel=0.02)


def test_with_a_horizon_of_one_bar_the_first_and_the_last_have_the_same_scores(stocks, tmp_path):
    results = evaluate(stocks, [], tmp_path, **PERIOD, horizon=1, windows=40)
    ratios = results.joint["equal-weight"].over_independent["all"]
    assert ratios["range"]["pinball_5_first"].value == ratios["range"]["pinball_5_last"].value


def test_the_results_reach_the_verdict_the_json_and_the_page(stocks, tmp_path):
    results = evaluate(stocks, {"<b>": random_moves_bundle()}, tmp_path, **PERIOD)
    assert "equal-weight baskets" in results.verdict[-1]
    ratio = results.joint["long-short"].over_range["all"]["<b>"]["pinball_5_last"]
    saved = load_json(Evaluation, tmp_path / "evaluation.json")
    assert saved.joint["long-short"].over_range["all"]["<b>"]["pinball_5_last"] == ratio
    page = write_report(tmp_path).read_text()
    assert "Variogram score over that of range" in page
    assert "<td><b>" not in page


def test_series_that_share_no_origin_have_no_joint_scores(stocks, tmp_path):
    assert not evaluate(stocks, [], tmp_path, **PERIOD, assets=1).joint


def saved_paths(out):
    tables = {}
    for folder in out.glob("forecasts/*"):
        table = pd.concat(map(pd.read_parquet, folder.glob("*.parquet")))
        tables[(folder / "model.txt").read_text()] = table.set_index("window")["paths"]
    return tables


def test_neither_later_bars_nor_batches_change_joint_paths(stocks, tmp_path, monkeypatch):
    def paths(data, name):
        settings = PERIOD | {"windows": 30}
        evaluate(data, {"moves": random_moves_bundle()}, tmp_path / name, **settings)
        table = windows_of(data, **settings).table
        found = [np.stack(each[table["window"]]) for _, each in sorted(saved_paths(tmp_path / name).items())]
        return np.array(found), table["first"].to_numpy()

    before, firsts = paths(stocks, "before")
    cut = np.median(firsts).astype(int)
    edited = {}
    for (name, candles), other in zip(
        WALKS.items(), correlated_walks(np.eye(5), 900, 1).values(), strict=True
    ):
        other[["open", "high", "low", "close"]] *= candles["open"][cut] / other["open"][cut]
        edited[name] = pd.concat([candles[:cut], other[cut:]])
    monkeypatch.setattr(windows, "BATCH_WINDOWS", 3)  # fewer than share an origin
    after, _ = paths(write(tmp_path / "edited", edited), "after")
    np.testing.assert_allclose(after[:, firsts <= cut], before[:, firsts <= cut], rtol=1e-3, atol=1e-5)
    assert not np.allclose(after[:, firsts > cut], before[:, firsts > cut], atol=1e-3)
