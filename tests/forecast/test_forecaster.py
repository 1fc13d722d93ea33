import gc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from candlewick.forecast.decoding.batch import Batch
from candlewick.forecast.decoding.engine import Engine
from candlewick.forecast.forecaster import Forecaster
from candlewick.windows.history import split_series
from candlewick_data.bars import COLUMNS
from candlewick_data.errors import CandlewickError
from candlewick_data.read import read_candles
from tests.forecast.support import assert_valid, long_table
from tests.support import random_bundle, random_walk

CALIBRATION = {"centre": [0.5, 0.2], "width": [1.1, 2.5]}


@pytest.fixture
def calibrated(bundle):
    """With a short context, so that modest horizons pass its end."""
    return Forecaster(replace(bundle, context=48, calibration=CALIBRATION), "cpu", precision="float32")


def assert_same(first, second):
    np.testing.assert_allclose(first, second, rtol=1e-4, atol=1e-4 * np.abs(second).min())


@pytest.mark.parametrize("factor", [1e-8, 1e6])
def test_scale_does_not_matter(calibrated, factor):
    candles = random_walk(60)
    scaled = candles.assign(**{column: candles[column] * factor for column in COLUMNS})
    first, second = (calibrated.forecast(each, 20, 10, seed=0).paths for each in (candles, scaled))
    assert_same(second / factor, first)


def test_only_the_latest_bars_matter(forecaster):
    candles = random_walk(640)
    whole, cut = (forecaster.forecast(each, 4, 4, seed=0).paths for each in (candles, candles[-512:]))
    np.testing.assert_array_equal(whole, cut)


def test_newest_first_is_oldest_first(forecaster):
    candles = random_walk(50)
    first, second = (forecaster.forecast(each, 4, 4, seed=0) for each in (candles, candles[::-1]))
    np.testing.assert_array_equal(first.paths, second.paths)
    np.testing.assert_array_equal(first.timestamps, second.timestamps)


def test_a_full_window_goes_on_as_a_new_forecast(bundle):
    forecaster, candles = Forecaster(replace(bundle, context=48), precision="float32"), random_walk(60)
    whole = forecaster.forecast(candles, 100, 1, temperature=0)
    assert whole.paths.shape == (1, 100, 6)
    for done in (12, 24, 96):
        so_far = pd.concat([candles, whole.to_frame().drop(columns="path")[:done]])
        assert_same(forecaster.forecast(so_far, 100 - done, 1, temperature=0).paths, whole.paths[:, done:])


def test_work_is_linear_in_the_horizon(calibrated, monkeypatch):
    bars_run, sample = [], Engine.sample

    def counted(engine, batch, calendar, uniforms, sampling):
        bars_run[-1] += batch.lengths.sum() + uniforms[..., 0, 0].size
        return sample(engine, batch, calendar, uniforms, sampling)

    monkeypatch.setattr(Engine, "sample", counted)
    for horizon in (48, 96, 144):
        bars_run.append(0)
        calibrated.forecast(random_walk(60), horizon, 8)
    assert bars_run[2] - bars_run[1] == bars_run[1] - bars_run[0] > 0


@pytest.mark.parametrize("horizon", [5, 40])
def test_batch_and_memory_budget_do_not_matter(bundle, calibrated, horizon):
    series = {f"S{i}": random_walk(bars, i, price=10.0**i) for i, bars in enumerate([30, 60, 17, 34, 60])}
    together = calibrated.forecast(long_table(**series), horizon, 9, seed=3)
    small = replace(bundle, context=48, calibration=CALIBRATION)
    cramped = Forecaster(small, "cpu", precision="float32", memory_gb=2e-4)
    assert together.paths.shape == (5, 9, horizon, 6)
    assert_same(cramped.forecast(dict(reversed(series.items())), horizon, 9, 3).paths[::-1], together.paths)
    apart = calibrated.forecast(long_table(**series), horizon, 9, seed=3, joint=False)
    for symbol, candles in series.items():
        assert_same(calibrated.forecast(candles, horizon, 9, seed=3).paths, apart[symbol].paths)


def test_series_and_seeds_have_their_own_randomness(forecaster):
    table = long_table(A=random_walk(40, 1), B=random_walk(40, 2))
    returns = np.concatenate(
        [forecaster.forecast(table, 1, 400, seed, joint=False).returns() for seed in (0, 1, None)]
    )
    assert np.abs(np.corrcoef(returns) - np.eye(6)).max() < 0.25


def test_the_bundle_is_left_alone_and_its_mode_does_not_matter():
    bundle = random_bundle(ffn_dropout_p=0.5, attn_dropout_p=0.5)
    bundle.predictor.train(), bundle.tokenizer.train()
    before = {name: weight.clone() for name, weight in bundle.predictor.state_dict().items()}
    forecaster, candles = Forecaster(bundle), random_walk(30)
    random_state = torch.get_rng_state()
    first = forecaster.forecast(candles, 5, 4, seed=0).paths
    torch.testing.assert_close(bundle.predictor.state_dict(), before, rtol=0, atol=0)
    assert all(module.training for module in bundle.predictor.modules())
    assert all(weight.requires_grad for weight in bundle.predictor.parameters())
    assert torch.equal(torch.get_rng_state(), random_state)

    torch.nn.init.zeros_(bundle.predictor.coarse_logits.weight)
    with torch.autocast("cpu"):
        np.testing.assert_array_equal(forecaster.forecast(candles, 5, 4, seed=0).paths, first)


@settings(max_examples=15)
@given(seed=st.integers(0, 999), volatility=st.sampled_from([1e-6, 0.02, 0.8]), calibrated=st.booleans())
def test_every_bar_is_valid(seed, volatility, calibrated):
    bundle = replace(random_bundle(seed=seed), context=32, calibration=CALIBRATION)
    candles = random_walk(30, seed, volatility=volatility)
    candles["volume"] = np.where(np.arange(30) % 11, 1e-3, 1e7)
    assert_valid(Forecaster(bundle).forecast(candles, 20, 8, seed, calibrated=calibrated).paths)


def test_raw_output_is_neither_anchored_nor_repaired(forecaster):
    candles = random_walk(50)
    raw, usual = (forecaster.forecast(candles, 8, 20, 0, raw=raw).paths for raw in (True, False))
    error = candles.close.iloc[-1] - forecaster.decode(forecaster.encode(candles)).close.iloc[-1]
    assert abs(error) > 0.01
    np.testing.assert_allclose((usual - raw)[..., [0, 3]], error, atol=1e-4)
    assert (raw[..., 1] < raw[..., 3]).any()


def test_absent_volume_stays_absent_and_negative_prices_negative(calibrated):
    candles = random_walk(40)[["timestamp", "open", "high", "low", "close"]]
    assert not calibrated.forecast(candles, 20, 8).paths[..., 4:].any()
    spread = candles.assign(**{column: candles[column] - 500 for column in COLUMNS[:4]})
    assert (calibrated.forecast(spread, 5, 8).paths[..., :4] < 0).all()


def test_empty_rows_and_bad_volume_do_no_harm(forecaster):
    clean = random_walk(50)
    dirty = pd.concat([clean, clean[-3:]], ignore_index=True)
    dirty.loc[10, "close"], dirty.loc[11, "close"], dirty.loc[20, ["volume", "amount"]] = np.nan, np.inf, -1
    clean.loc[20, ["volume", "amount"]] = 0
    assert_same(*(forecaster.forecast(each, 3, 4, 0).paths for each in (dirty, clean.drop([10, 11]))))


@pytest.mark.parametrize("columns", [["close"], ["low", "close"], list(COLUMNS)])
def test_a_close_of_zero_is_a_missing_one(calibrated, columns):
    clean, later = random_walk(70), pd.date_range("2020-01-03 22:00", periods=5, freq="h")
    dirty = clean.copy()
    dirty.loc[[50, 68], columns] = 0
    first, second = (
        calibrated.forecast(each, 5, 8, 0, timestamps=later).paths for each in (dirty, clean.drop([50, 68]))
    )
    assert_valid(first)
    np.testing.assert_array_equal(first, second)


def test_a_lone_series_keeps_its_name(forecaster, tmp_path):
    table = long_table(AAPL=random_walk(30))
    assert forecaster.forecast(table, 1, 2, timestamps={"AAPL": ["2020-01-02 06:00"]})["AAPL"].paths.ndim == 3
    random_walk(30).to_csv(tmp_path / "0700.HK.csv", index=False)
    assert forecaster.generate(tmp_path / "0700.HK.csv", 1).symbol.tolist() == ["0700.HK-synthetic-0"]
    assert forecaster.forecast(tmp_path.glob("*.csv"), 1, 2).symbols == ["0700.HK"]


def test_numbers_serve_as_symbols_and_offsets_may_change(forecaster):
    later = {700: ["2021-03-12 09:30-05:00", "2021-03-15 09:30-04:00"]}
    candles = random_walk(30, start="2021-01-29 09:30", frequency="B")
    forecast = forecaster.forecast({700: candles}, 2, 2, timestamps=later)[700]
    assert pd.DatetimeIndex(forecast.timestamps).strftime("%d %H:%M").tolist() == ["12 09:30", "15 09:30"]


@pytest.mark.parametrize(("ratio", "at"), [(2, 47), (4, 27)])
def test_a_split_is_adjusted_for(forecaster, caplog, ratio, at):
    adjusted = random_walk(50)
    unadjusted = adjusted.copy()
    unadjusted.loc[: at - 1, list(COLUMNS[:4])] *= ratio
    assert_same(*(forecaster.forecast(each, 3, 4, 0).paths for each in (unadjusted, adjusted)))
    assert caplog.text.count(f"jumps by {1 / ratio - 1:.0%} at {adjusted.timestamp[at]}") == 1


def test_given_timestamps_are_used(forecaster):
    candles = random_walk(30, start="2021-02-03", frequency="1D")
    later = pd.date_range("2021-03-05 07:00", periods=6, freq="1D", tz="Asia/Tokyo")
    forecast = forecaster.forecast(candles, 5, 4, 0, timestamps=later)
    np.testing.assert_array_equal(forecast.timestamps, later[:5].tz_localize(None))
    assert not np.allclose(forecast.paths, forecaster.forecast(candles, 5, 4, 0).paths)
    both = forecaster.forecast({"A": candles, "B": candles}, 5, 4, 0, timestamps={"A": later[1:], "B": later})
    np.testing.assert_array_equal(both["B"].timestamps, forecast.timestamps)
    assert both["A"].timestamps[0] == forecast.timestamps[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"timestamps": pd.date_range("2021-01-01", periods=2)}, "3 missing"),
        ({"timestamps": pd.date_range("2019-01-01", periods=5)}, "after the last bar"),
        ({"timestamps": ["soon"] * 5}, "Cannot read the future timestamps"),
        ({"timestamps": range(5)}, "numbers"),
        ({"horizon": 0}, "horizon must be"),
        ({"horizon": 2.5}, "horizon must be"),
        ({"paths": 0}, "paths must be"),
        ({"seed": -1}, "seed must be"),
        ({"paths": 10**9}, "Ask for fewer"),
        ({"exchange": "NYSEE"}, "Did you mean 'NYSE'"),
        ({"candles": {"A": random_walk(30), "B": random_walk(5)}}, "of B has 5 bars"),
        ({"candles": {}}, "no candles"),
        ({"candles": None}, "from this NoneType"),
        ({"candles": [random_walk(30)] * 2}, "mapping from symbols"),
        ({"candles": {"A": random_walk(30), "B": random_walk(30)[:0]}}, "^B: "),
        ({"timestamps": ["01/02/2021", "13/02/2021"], "horizon": 2}, "dates like 2025-01-31"),
        ({"exchange": "binance"}, "such as NYSE"),
        ({"top_k": 2.5}, "top_k must be"),
        ({"top_p": None}, "top_p must be"),
    ],
)
def test_bad_requests_are_refused(forecaster, options, message):
    with pytest.raises(CandlewickError, match=message):
        forecaster.forecast(**{"candles": random_walk(30), "horizon": 5} | options)


@pytest.mark.parametrize(
    "options", [{"device": "cuda:99"}, {"device": "abacus"}, {"precision": "int3"}, {"memory_gb": 0}]
)
def test_bad_hardware_is_refused(bundle, options):
    with pytest.raises(CandlewickError, match=str(next(iter(options.values())))):
        Forecaster(bundle, **options)


def test_a_model_without_calibration_says_so_once(forecaster, calibrated, caplog):
    for model in (forecaster, calibrated, forecaster):
        assert model.forecast(random_walk(30), 2, 2).calibrated == (model is calibrated)
    assert caplog.text.count("no calibration") == 1


def test_calls_leave_no_tensors_behind(forecaster):
    def live_tensors():
        return sum(type(thing) is torch.Tensor for thing in gc.get_objects())

    forecaster.forecast(random_walk(30), 3, 2)
    gc.collect()
    gc.disable()  # so that a cycle, which holds caches until the next collection, shows too
    try:
        before = live_tensors()
        for paths in range(2, 8):
            forecaster.forecast(random_walk(30), 3, paths)
        assert live_tensors() == before
    finally:
        gc.enable()


def test_embedding_is_the_last_hidden_state(bundle, forecaster):
    series = {"A": random_walk(40, 1), "B": random_walk(50, 2)}
    batch = Batch.of(split_series(series["A"]))
    tokens = bundle.tokenizer.encode(torch.from_numpy(batch.scores))
    expected = bundle.predictor(*tokens, torch.from_numpy(batch.calendar))[0, -1].detach()
    np.testing.assert_allclose(forecaster.embed(series)[0], expected, atol=1e-4)
    np.testing.assert_allclose(forecaster.embed(series["A"]), expected, atol=1e-4)


def test_tokens_decode_to_the_tokenizers_reconstruction(bundle, forecaster):
    candles = random_walk(40)
    batch, tokens = Batch.of(split_series(candles)), forecaster.encode(candles)
    expected = batch.scale.restore(bundle.tokenizer(torch.from_numpy(batch.scores)).full.detach().numpy())
    assert_same(forecaster.decode(tokens)[list(COLUMNS)], expected[0])
    with pytest.raises(CandlewickError, match="whole numbers from 0"):
        forecaster.decode(tokens._replace(fine=tokens.fine + 2**16))


def test_generated_candles_read_back(calibrated):
    table = calibrated.generate(long_table(A=random_walk(30, 1), B=random_walk(40, 2)), 50, count=2, seed=0)
    assert table.symbol.unique().tolist() == [f"{name}-synthetic-{i}" for name in "AB" for i in (0, 1)]
    assert_valid(table[list(COLUMNS)].to_numpy())
    np.testing.assert_array_equal(read_candles(table).close, table.close)


def test_given_timestamps_are_converted_to_the_zone_that_the_candles_are(forecaster):
    candles = random_walk(30).assign(timestamp=pd.date_range("2021-01-04", periods=30, freq="h", tz="UTC"))
    for later in (["2021-01-05T06:00:00Z"], pd.DatetimeIndex(["2021-01-05 06:00"], tz="UTC")):
        forecast = forecaster.forecast(candles, 1, 2, timestamps=later, read={"timezone": "Asia/Tokyo"})
        assert forecast.timestamps[0] == pd.Timestamp("2021-01-05 15:00")
