import signal

import numpy as np
import pytest
import torch

from candlewick import CandlewickError, Forecaster
from candlewick.model.bundle import Bundle
from candlewick.model.inputs.changes import Basis
from candlewick.train.config import SIZES
from candlewick.train.data.moves import mirrored_in_runs
from candlewick.train.data.windows import Windows
from candlewick.train.models import build_predictor, build_tokenizer
from candlewick.train.plan.cost import parameter_count
from candlewick.windows.history import CLOSE, FEWEST_BARS
from candlewick_data.errors import Interrupted
from candlewick_data.shards import Shards
from tests.forecast.support import assert_valid
from tests.support import eventful_walk, random_walk
from tests.train.support import (
    QUICK,
    SMALL,
    STRATEGIES,
    assert_equal_to_rounding,
    assert_identical,
    make_shards,
    metrics,
    planned,
    train,
)

MOVES = [*SMALL, "inputs=moves", "precision=fp32", "micro_batch_size=4"]


@pytest.fixture(scope="module")
def single(shards, tmp_path_factory):
    run = tmp_path_factory.mktemp("single")
    train(shards, run, MOVES)
    return run


@pytest.mark.parametrize("size", SIZES)
def test_every_size_takes_moves_and_stays_the_papers_without(shards, size):
    levels, moves = planned(shards, f"model={size}"), planned(shards, f"model={size}", "inputs=moves")
    assert (levels.inputs, levels.predictor.sampled_coarse) == ("levels", 1)
    assert moves.predictor.architecture.d_model == levels.predictor.architecture.d_model
    with torch.device("meta"):
        for model in (build_tokenizer(moves, None, None), build_predictor(moves, None, None)):
            assert model.config.inputs == "moves"
            assert parameter_count(model.config) == sum(each.numel() for each in model.parameters())


@pytest.mark.parametrize(
    ("setting", "message"),
    [("inputs=returns", "levels, moves"), ("predictor.architecture.inputs=moves", "reads levels")],
)
def test_inputs_that_do_not_exist_or_do_not_agree_are_refused(shards, setting, message):
    with pytest.raises(CandlewickError, match=message):
        planned(shards, setting)


def test_every_bar_with_enough_history_is_scored(shards):
    windows = Windows(Shards(shards), planned(shards, *MOVES, "batch_size=256"), "predictor", "train")
    cuts, batch = windows.cuts(0), windows.batch(0, 0, 256)
    settled = cuts.start - cuts.history_start >= FEWEST_BARS
    assert 0.8 < settled.mean() < 1
    assert batch.scored[settled, 1:].all()
    assert not batch.scored[:, 0].any()
    assert not batch.scored[cuts.start == cuts.history_start, :FEWEST_BARS].any()


@pytest.mark.parametrize(("split", "first_edited"), [("train", "2020-03-01"), ("validation", "2020-04-01")])
def test_no_window_depends_on_a_later_split(tmp_path, split, first_edited):
    candles = random_walk(3000)
    edited = candles.copy()
    later = edited.timestamp >= first_edited
    edited.loc[later, ["open", "high", "low", "close", "volume"]] *= 1.05
    batches = []
    for name, each in (("ours", candles), ("theirs", edited)):
        dates = "split.validation_from=2020-03-01", "split.test_from=2020-04-01"
        shards = make_shards(tmp_path / name, {"stock/us/1h/A": each}, *dates)
        config = planned(shards, *MOVES, "batch_size=128")
        batches.append(Windows(Shards(shards), config, "predictor", split).batch(0, 0, 128))
    torch.testing.assert_close(*batches, rtol=0, atol=0)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_two_ranks_give_the_single_process_result(two_ranks, shards, single, tmp_path, strategy):
    two_ranks.train(shards, tmp_path, [*MOVES, f"strategy={strategy}"])
    assert_equal_to_rounding(tmp_path, single)


@pytest.mark.parametrize("stage", ["tokenizer", "predictor"])
def test_a_resumed_run_ends_as_an_unbroken_one(shards, single, tmp_path, stage):
    with pytest.raises(Interrupted):
        train(shards, tmp_path, MOVES, fault=("signal", stage, [2], signal.SIGTERM))
    with pytest.raises(CandlewickError, match="inputs=moves"):
        train(shards, tmp_path, [*MOVES, "inputs=levels"])
    train(shards, tmp_path, [each for each in MOVES if each != "inputs=moves"])
    assert_identical(tmp_path, single)


def test_a_short_run_forecasts_a_random_walk_at_its_true_width(moves_run):
    first, *_, last = metrics(moves_run, "tokenizer", "validation")
    assert last["mse_full"] < 0.2 * first["mse_full"]
    forecaster = Forecaster.load(moves_run)
    assert forecaster.correction is None
    for volatility in (0.0001, 0.03):
        walks = {str(seed): random_walk(500, seed, volatility=volatility) for seed in range(8)}
        closes = forecaster.forecast(walks, 16, 50, seed=0).paths[..., CLOSE]
        assert np.diff(np.log(closes)).std() == pytest.approx(volatility, rel=0.25)


def test_long_paths_keep_the_volatility_of_their_history(moves_run):
    closes = Forecaster.load(moves_run).forecast(random_walk(500), 1000, 8, seed=0).paths[..., CLOSE]
    ratios = np.diff(np.log(closes[:, -300:])).std(axis=1) / 0.01
    assert 1 / 3 < ratios.min() < ratios.max() < 3


@pytest.mark.parametrize("method", ["lora.rank=0", "lora.rank=4", "tokenizer.steps=4"])
def test_fine_tuning_follows_its_start_and_takes_covariates(moves_run, tmp_path, method):
    eventful_walk(3000).to_csv(tmp_path / "prices.csv", index=False)
    overrides = [each for each in QUICK if "calibration" not in each]
    overrides += [
        method,
        "predictor.steps=80",
        "predictor.lr=1e-3",
        "covariates.known=[event]",
        "read.categorical=[event]",
        "validation.windows=64",
    ]
    train(tmp_path / "prices.csv", tmp_path / "run", overrides, model=moves_run / "model")
    tuned = Bundle.load(tmp_path / "run")
    assert (tuned.inputs, tuned.calibration) == ("moves", None)

    candles = eventful_walk(301, seed=5)
    widths = []
    for event in ("none", "earnings"):
        future = candles[300:][["timestamp"]].assign(event=event)
        widths.append(
            np.abs(
                np.log(
                    Forecaster(tuned).forecast(candles[:300], 1, 500, 0, future=future).paths[:, 0, CLOSE]
                    / candles.close[299]
                )
            ).mean()
        )
    assert widths[1] > 1.3 * widths[0]


def test_fine_tuning_cannot_change_the_inputs(shards, moves_run, tmp_path):
    with pytest.raises(CandlewickError, match="inputs comes from the starting model"):
        train(shards, tmp_path, [*QUICK, "inputs=levels"], model=moves_run / "model")


def test_mirroring_keeps_the_size_of_each_bar_and_removes_the_drift():
    candles = random_walk(4000)
    candles[["open", "high", "low", "close"]] *= np.exp(0.004 * np.arange(4000))[:, None]
    bars = candles.drop(columns="timestamp").to_numpy()
    basis = Basis.of(bars)
    mirrored = basis.bars(mirrored_in_runs(basis.changes(bars), np.random.default_rng(0)))
    assert_valid(mirrored)
    ours, theirs = (np.diff(np.log(each[:, CLOSE])) for each in (bars, mirrored))
    np.testing.assert_allclose(np.abs(ours), np.abs(theirs), atol=1e-12)
    np.testing.assert_allclose(bars[:, 1] / bars[:, 2], mirrored[:, 1] / mirrored[:, 2])
    assert abs(theirs.mean()) < 0.2 * ours.mean()
