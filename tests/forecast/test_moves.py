import json
from contextlib import nullcontext
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch

from candlewick import CandlewickError, Forecaster
from candlewick.evaluate.config import BacktestConfig
from candlewick.evaluate.kronos import Kronos
from candlewick.forecast.decoding.engine import Engine
from candlewick.forecast.decoding.moves import wall_times
from candlewick.forecast.decoding.moves_rollout import MovesRollout, Outlook
from candlewick.forecast.decoding.sampling import Sampling
from candlewick.forecast.decoding.tether import Tether
from candlewick.model.bundle import Bundle
from candlewick.model.covariates import Covariate
from candlewick.model.inputs.averages import BEARINGS
from candlewick.model.inputs.moves import CONDITIONS, Moves, Stretch
from candlewick.model.inputs.timetable import TIMETABLE
from candlewick.windows.cut import cut
from candlewick.windows.history import CLOSE, split_series
from candlewick_data.times.frequency import HOUR
from tests.forecast.support import Replayer, assert_valid
from tests.support import eventful_walk, random_bundle, random_moves_bundle, random_walk, with_covariates

PRICES = ["open", "high", "low", "close"]


@pytest.fixture
def forecaster():
    return Forecaster(random_moves_bundle(), "cpu", precision="float32")


@pytest.fixture
def rollouts(monkeypatch):
    finished, finish = [], Engine.finish
    monkeypatch.setattr(Engine, "finish", lambda self, each: finished.append(each) or finish(self, each))
    return finished


def next_hours(histories, horizon):
    return np.array(
        [each.timestamps[-1] + np.arange(1, horizon + 1) * np.timedelta64(1, "h") for each in histories]
    )


def test_a_path_is_read_as_training_would_read_its_bars(forecaster, rollouts, monkeypatch):
    prefill = MovesRollout.prefill

    def with_every_bar_in_the_mean(self, *arguments):
        self.intake.fill_(1)
        prefill(self, *arguments)

    monkeypatch.setattr(MovesRollout, "prefill", with_every_bar_in_the_mean)
    (history,) = split_series(random_walk(24 * 392, start="2024-01-01"))  # a week starts next
    futures = next_hours([history], 12)
    ((path,),) = forecaster.sample([history], futures, 1, seed=0)
    (rollout,) = rollouts
    assert isinstance(rollout, MovesRollout)
    stretch = Stretch.of(
        wall_times(history.timestamps, futures[0]), np.vstack([history.bars, path]), HOUR, 12
    )
    conditions = Moves.of([stretch], 12).conditions
    torch.testing.assert_close(rollout.conditions, conditions, atol=1e-3, rtol=0)
    assert conditions[..., :BEARINGS].std(1).max() > 0.2


def test_the_caches_give_the_tokens_of_a_plain_pass(forecaster, rollouts):
    bundle = random_moves_bundle()
    (history,) = split_series(random_walk(300))
    forecaster.forecast(random_walk(300), 10, 1, temperature=0)
    (rollout,) = rollouts
    times = wall_times(history.timestamps, next_hours([history], 1)[0])
    moves = Moves.of([Stretch.of(times, history.bars, HOUR, 54)], 54)
    coarse, fine = torch.cat([torch.stack(bundle.tokenizer.encode(moves.values)), rollout.tokens], 2)
    hidden = bundle.predictor(coarse, fine, torch.cat([moves.conditions, rollout.conditions], 1))
    assert torch.equal(bundle.predictor.coarse_logits(hidden).argmax(-1)[:, 53:-1], coarse[:, 54:])


@pytest.mark.parametrize("bars", [16, 40, 3000])
@pytest.mark.parametrize("horizon", [1, 150])
def test_bars_are_valid_without_any_repair(forecaster, bars, horizon):
    assert_valid(forecaster.forecast(random_walk(bars), horizon, 6, seed=0, raw=True).paths)


@pytest.mark.parametrize("horizon", [8, 100])
def test_a_series_gets_the_same_paths_in_any_batch_and_any_memory(forecaster, horizon):
    series = {"A": random_walk(900), "B": random_walk(30, 1), "C": random_walk(700, 2, frequency="B")}
    together = forecaster.forecast(series, horizon, 5, seed=0)
    cramped = Forecaster(random_moves_bundle(), "cpu", precision="float32", memory_gb=1e-4)
    for row, candles in enumerate(series.values()):
        alone = cramped.forecast(candles, horizon, 5, seed=0)
        np.testing.assert_allclose(alone.paths, together.paths[row], rtol=2e-3)


def test_a_series_without_volume_gets_none(forecaster):
    paths = forecaster.forecast(random_walk(300).drop(columns=["volume", "amount"]), 20, 8, seed=0).paths
    assert_valid(paths)
    assert not paths[..., 4:].any()
    assert paths[:, -1, CLOSE].std() > 0


def test_a_spread_moves_by_differences_and_may_cross_zero(forecaster):
    candles = random_walk(300)
    shifted = [candles.assign(**(candles[PRICES] - candles.close.iloc[-1] - by)) for by in (0.01, 2)]
    near, far = (forecaster.forecast(each, 20, 30, seed=0).paths for each in shifted)
    np.testing.assert_allclose(near[..., :4] + 0.01, far[..., :4] + 2, atol=1e-3)
    assert (near[..., 1] >= near[..., [0, 3]].max(-1)).all()
    assert (near[..., 2] <= near[..., [0, 3]].min(-1)).all()
    assert near[..., CLOSE].min() < 0 < near[..., CLOSE].max()


def test_weeks_of_history_set_the_seasons_of_a_forecast(forecaster):
    busy = pd.date_range("2020-01-01", periods=24 * 30, freq="h").hour == 14
    candles = random_walk(24 * 30, volatility=np.append(0, np.repeat(np.where(busy, 0.02, 0.002), 4)))
    forecast = forecaster.forecast(candles, 24, 200, seed=0)
    sizes = np.median(np.log(forecast.paths[..., 1] / forecast.paths[..., 2]), axis=0)
    assert sizes[14] > 4 * sizes[[13, 15]].max()


def test_known_covariates_act_from_their_bar_on_even_past_the_window():
    bundle = with_covariates(random_moves_bundle(), Covariate("event", True, ("earnings", "none")))
    forecaster = Forecaster(bundle, "cpu", precision="float32")
    candles = eventful_walk(400)
    future = candles[300:][["timestamp", "event"]].assign(event="none")
    changed = future.assign(event=np.where(np.arange(100) >= 70, "earnings", "none"))
    ours, theirs = (
        forecaster.forecast(candles[:300], 100, 40, 0, future=each).paths for each in (future, changed)
    )
    np.testing.assert_array_equal(ours[:, :70], theirs[:, :70])
    assert (ours[:, 70] != theirs[:, 70]).any()


def test_embeddings_and_tokens_are_those_of_the_latest_window(forecaster):
    candles = random_walk(500)
    states = forecaster.embed({"A": candles, "B": candles[:-1], "C": candles[:20]})
    np.testing.assert_allclose(states[0], forecaster.embed(candles), atol=1e-5)
    assert not np.allclose(states[0], states[1], atol=0.01)
    tokens, earlier = forecaster.encode(candles), forecaster.encode(candles[:-10])
    np.testing.assert_array_equal(tokens.coarse[:-10], earlier.coarse[10:])
    assert forecaster.decode(tokens).timestamp.tolist() == candles.timestamp[-64:].tolist()
    with pytest.raises(CandlewickError, match="64 bars"):
        forecaster.decode(
            tokens._replace(coarse=tokens.coarse[1:], fine=tokens.fine[1:], timestamps=tokens.timestamps[1:])
        )


def test_there_is_no_warning_of_a_missing_calibration(forecaster, caplog):
    forecaster.forecast(random_walk(100), 4, 4)
    assert "calibration" not in caplog.text


def test_a_bundle_says_that_it_needs_moves_and_hides_its_architecture_from_the_official_classes(
    tmp_path, forecaster
):
    random_moves_bundle().save(tmp_path / "moves")
    assert json.loads((tmp_path / "moves/candlewick.json").read_text())["requires"] == ["moves"]
    for part in ("tokenizer", "predictor"):
        assert "d_model" not in json.loads((tmp_path / "moves" / part / "config.json").read_text())
    loaded = Forecaster.load(tmp_path / "moves", device="cpu", precision="float32")
    np.testing.assert_array_equal(
        *(each.forecast(random_walk(99), 5, 3, 0).paths for each in (loaded, forecaster))
    )

    random_bundle().save(tmp_path / "levels")
    assert "inputs" not in json.loads((tmp_path / "levels/predictor/config.json").read_text())
    with pytest.raises(CandlewickError, match="reads levels, but the predictor reads moves"):
        Bundle.load(tmp_path / "moves", tmp_path / "levels/tokenizer")


def consecutive(candles, origins):
    (series,) = split_series(candles)
    return [cut(series, known, 1000) for known in origins]


def test_one_pass_gives_each_origin_the_forecast_of_its_own_bars(forecaster, rollouts):
    histories = consecutive(random_walk(400), range(300, 320)) + consecutive(
        random_walk(400, 1), range(50, 66)
    )
    futures = next_hours(histories, 6)
    dense = forecaster.sample(histories, futures, 1, 0, Sampling(temperature=0), dense=True)
    assert len(rollouts) == 1
    for index, later in ((0, 0), (7, 7), (19, 19), (20, 0), (35, 15)):
        alone = Forecaster(random_moves_bundle(window=29 + later + 6), "cpu", precision="float32")
        expected = alone.sample([histories[index]], futures[[index]], 1, 0, Sampling(temperature=0))
        np.testing.assert_allclose(dense[index], expected[0], rtol=1e-3)


@pytest.mark.parametrize("edit", ["prices", "halt", "revision"])
def test_in_one_pass_no_origin_learns_of_a_later_one(forecaster, edit):
    candles = random_walk(400)
    edited = candles.copy()
    if edit == "halt":
        edited.loc[310:, "timestamp"] += pd.Timedelta(days=3)
    else:
        edited.loc[310 if edit == "prices" else 305 :, PRICES] *= 1.3
    original = consecutive(candles, range(300, 320))
    changed = original[:11] + consecutive(edited, range(311, 320))
    ours, theirs = (
        forecaster.sample(each, next_hours(each, 6), 4, 0, dense=True) for each in (original, changed)
    )
    np.testing.assert_allclose(ours[:11], theirs[:11], rtol=1e-4)
    assert not np.allclose(ours[11:], theirs[11:], rtol=1e-3)


def test_the_step_that_a_gpu_replays_gives_the_same_paths(forecaster):
    eager = forecaster.forecast(random_walk(200), 80, 4, seed=0).paths
    forecaster.sampler(Sampling()).engine.graphs = Replayer()
    np.testing.assert_allclose(forecaster.forecast(random_walk(200), 80, 4, seed=0).paths, eager, rtol=1e-3)


@torch.no_grad()
def test_a_step_stays_on_its_device_and_keeps_its_tensors(monkeypatch):
    """The meta device has no values to read back, and a CUDA graph replays only what is done in place."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # which refuses the meta device
    bundle, zeros = random_moves_bundle(), partial(torch.zeros, device="meta")
    outlook = Outlook(zeros(8, 7, 2), zeros(5, 2, 6), zeros(2, 6, TIMETABLE))
    models = bundle.predictor.to("meta"), bundle.tokenizer.to("meta")
    rollout = MovesRollout(*models, Sampling(), outlook, zeros(2, 3, 6, 5, 2), Tether(zeros(8, 7, 6)))
    rollout.prefill(zeros(2, 2, 20).long(), zeros(2, 20, CONDITIONS), zeros(2, 1).long(), torch.float32)
    before = vars(rollout) | vars(rollout.tether)
    rollout.step(5)
    assert all(each is before[name] for name, each in (vars(rollout) | vars(rollout.tether)).items())


def pulled(sizes):
    """The ranges of a path whose bars would have these sizes, after a history of bars of size 1."""
    tether = Tether(torch.ones(8, 7, 1))
    return np.array([tether.pull(torch.tensor([[0], [0], [0], [size], [1.0]]))[3].item() for size in sizes])


def test_a_short_storm_is_not_held_back_but_a_lasting_one_is():
    np.testing.assert_allclose(pulled([3.0] * 24), 3)
    assert pulled([10.0] * 2000)[-1] < 2.5
    assert pulled([0.3] * 2000)[-1] > 0.5


def test_biased_sampling_gets_a_warning_and_is_not_the_default_of_a_backtest(forecaster, caplog):
    forecaster.forecast(random_walk(100), 2, 2, temperature=0.6)
    assert "direction" in caplog.text
    assert Kronos("moves", random_moves_bundle(), BacktestConfig()).sampling == Sampling()
    assert Kronos("levels", random_bundle(), BacktestConfig()).sampling == Sampling(0.6, 0, 0.9)


@pytest.mark.parametrize("share", [0.01, 0])
def test_volume_that_fell_for_good_does_not_come_back(forecaster, share):
    candles = random_walk(1000, frequency="B")
    usual = np.median(forecaster.forecast(candles, 300, 4, seed=0).paths[..., 4])
    candles.loc[600:, ["volume", "amount"]] *= share
    assert np.median(forecaster.forecast(candles, 300, 4, seed=0).paths[..., 4]) < 0.05 * usual


def test_decoded_bars_do_not_drift_from_the_real_ones_even_after_a_crash(forecaster):
    candles = random_walk(500, volatility=0.001)
    candles.loc[450:, PRICES] *= 0.7
    decoded = forecaster.decode(forecaster.encode(candles))
    np.testing.assert_allclose(decoded.close[-5:], candles.close[-5:], rtol=0.03)
