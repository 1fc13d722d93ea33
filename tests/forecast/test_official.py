"""Scripts for the official code, with the import changed."""

import os
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from candlewick import CandlewickError, Forecaster
from candlewick.model.covariates import Covariate
from candlewick.official import Kronos, KronosPredictor, KronosTokenizer
from tests.support import PARITY, random_bundle, random_moves_bundle, random_walk, with_covariates

COLUMNS = ["open", "high", "low", "close", "volume", "amount"]


def load(folder, **options):
    return KronosPredictor(Kronos.from_pretrained(folder), KronosTokenizer.from_pretrained(folder), **options)


def arguments(bars=40, ahead=6, seed=0, columns=COLUMNS):
    candles = random_walk(bars + ahead, seed)
    return candles[columns][:bars], candles.timestamp[:bars], candles.timestamp[bars:], ahead


@pytest.fixture(scope="module")
def predictor():
    model = Kronos.from_pretrained(str(PARITY / "predictor")).to("cpu").eval()
    return KronosPredictor(model, KronosTokenizer.from_pretrained(PARITY / "tokenizer"), "cpu", 512)


@pytest.fixture(scope="module")
def of_moves(tmp_path_factory):
    return random_moves_bundle().save(tmp_path_factory.mktemp("moves") / "model")


def test_a_greedy_forecast_is_the_one_that_the_official_code_recorded(predictor):
    context = pd.read_csv(PARITY / "context.csv", parse_dates=["timestamp"])
    expected = pd.read_csv(PARITY / "greedy_forecast.csv", parse_dates=["timestamp"])
    forecast = predictor.predict(
        df=context, x_timestamp=context.timestamp, y_timestamp=expected.timestamp, pred_len=12, top_k=1
    )
    pd.testing.assert_frame_equal(forecast, expected.set_index("timestamp").astype("float32"), rtol=1e-4)


@pytest.mark.parametrize("columns", [COLUMNS, COLUMNS[:5], COLUMNS[:4], [*COLUMNS[:4], "amount"]])
def test_a_batch_equals_the_official_codes(predictor, columns, monkeypatch):
    if "CANDLEWICK_OFFICIAL" not in os.environ:
        pytest.skip("set CANDLEWICK_OFFICIAL to a checkout of the official code")
    monkeypatch.syspath_prepend(os.environ["CANDLEWICK_OFFICIAL"])
    official = pytest.importorskip("model")
    theirs = official.KronosPredictor(
        official.Kronos.from_pretrained(PARITY / "predictor"),
        official.KronosTokenizer.from_pretrained(PARITY / "tokenizer"),
        "cpu",
    )
    *lists, _ = zip(*(arguments(seed=seed, columns=columns) for seed in range(3)), strict=True)
    results = [each.predict_batch(*lists, 6, top_k=1, verbose=False) for each in (predictor, theirs)]
    for ours, expected in zip(*results, strict=True):
        pd.testing.assert_frame_equal(ours, expected, rtol=1e-4, atol=1e-4)


def test_missing_columns_are_filled_and_the_table_is_left_alone(predictor):
    table, *rest = arguments(columns=COLUMNS[:5])
    filled = table.assign(amount=table.volume * table[COLUMNS[:4]].mean(axis=1))
    pd.testing.assert_frame_equal(*(predictor.predict(each, *rest, top_k=1) for each in (table, filled)))
    assert list(table) == COLUMNS[:5]
    assert not predictor.predict(*arguments(columns=COLUMNS[:4]))[["volume", "amount"]].any(axis=None)


def test_torchs_seed_repeats_a_forecast(predictor):
    torch.manual_seed(3)
    first, second = (predictor.predict(*arguments()) for _ in range(2))
    torch.manual_seed(3)
    assert predictor.predict(*arguments()).equals(first)
    assert not second.equals(first)


def test_copies_of_a_table_get_paths_of_their_own_and_more_samples_are_averaged(predictor, of_moves):
    torch.manual_seed(0)
    copies = [[each] * 40 for each in arguments()[:3]]
    for model in (predictor, load(of_moves)):
        single, averaged = (
            [each.close.iloc[0] for each in model.predict_batch(*copies, 6, sample_count=count)]
            for count in (1, 16)
        )
        assert len(set(single)) > 30
        assert np.std(averaged) < np.std(single) / 2


def test_a_batch_keeps_its_order_whatever_the_lengths(predictor):
    series = [arguments(bars, seed=bars) for bars in (3, 60, 30)]
    *lists, _ = zip(*series, strict=True)
    for together, alone in zip(predictor.predict_batch(*lists, 6, top_k=1), series, strict=True):
        pd.testing.assert_frame_equal(together, predictor.predict(*alone, top_k=1), rtol=1e-4)


def test_top_k_takes_the_place_of_top_p(predictor):
    def seeded(**sampling):
        torch.manual_seed(0)
        return predictor.predict(*arguments(), **sampling)

    assert seeded(top_k=5, top_p=0.01).equals(seeded(top_k=5, top_p=1))
    assert not seeded(top_p=0.01).equals(seeded(top_p=1))
    assert seeded(top_k=None, top_p=None).equals(seeded(top_p=1))


def test_timestamps_are_read_as_wall_times_and_come_back_as_given(predictor):
    table, past, future, ahead = arguments()
    zoned = [pd.DatetimeIndex(each).tz_localize("Asia/Tokyo") for each in (past, future)]
    forecast = predictor.predict(table, *zoned, ahead, top_k=1)
    assert forecast.index.equals(zoned[1])
    np.testing.assert_array_equal(forecast, predictor.predict(table, past, future, ahead, top_k=1))


def test_a_model_of_moves_forecasts_as_forecaster_does_and_is_not_truncated(of_moves, caplog):
    table, past, future, ahead = arguments(bars=200)
    predictor = load(of_moves.parent)  # as a run's folder
    predictor.predict(table, past, future, ahead)
    assert not caplog.text
    expected = Forecaster.load(of_moves).forecast(table.assign(timestamp=past), ahead, 1, top_k=1, raw=True)
    np.testing.assert_allclose(
        predictor.predict(table, past, future, ahead, top_k=1), expected.paths[0], 1e-5
    )
    with pytest.raises(ValueError, match="timestamps that rise"):
        predictor.predict(table, past[::-1], future, ahead)


def test_a_model_reads_no_more_than_its_context_and_forecasts_past_it(tmp_path):
    bundle = with_covariates(replace(random_bundle(), context=32), Covariate("funding", False))
    predictor = load(bundle.save(tmp_path / "model"), max_context=512)
    table, past, future, ahead = arguments(bars=100, ahead=50)
    whole, latest = (predictor.predict(table[n:], past[n:], future, ahead, top_k=1) for n in (0, -32))
    pd.testing.assert_frame_equal(whole, latest)
    assert np.isfinite(whole).all(axis=None)


@pytest.mark.parametrize(
    ("place", "spoil", "message"),
    [
        (0, lambda table: table.to_numpy(), "must be a DataFrame"),
        (0, lambda table: table.drop(columns="low"), "open, high, low, close"),
        (
            0,
            lambda table: table.assign(volume=table.volume.where(table.index != 7)),
            "volume in row 7 is NaN",
        ),
        (1, lambda past: past[1:], "x_timestamp has 39 timestamps for 40 bars"),
        (1, lambda past: past.index, "x_timestamp must hold a datetime"),
        (2, lambda future: future[:2], "y_timestamp has 2 timestamps for 6 bars"),
        (3, lambda _: 0, "pred_len must be"),
    ],
)
def test_bad_arguments_are_value_errors_that_name_the_cause(predictor, place, spoil, message):
    given = list(arguments())
    given[place] = spoil(given[place])
    with pytest.raises(ValueError, match=message):
        predictor.predict(*given)


@pytest.mark.parametrize(("option", "message"), [({"T": -1}, "temperature"), ({"top_p": 1.5}, "top_p")])
def test_bad_sampling_is_a_value_error_too(predictor, option, message):
    with pytest.raises(ValueError, match=message):
        predictor.predict(*arguments(), **option)


def test_what_cannot_be_done_is_refused(predictor, tmp_path):
    with pytest.raises(ValueError, match="clip must be 5"):
        KronosPredictor(predictor.model, predictor.tokenizer, clip=3)
    with pytest.raises(ValueError, match="a Kronos and then"):
        KronosPredictor(predictor.tokenizer, predictor.model)
    with pytest.raises(CandlewickError, match="candlewick finetune"):
        predictor.model(torch.zeros(1, 4))
    one, other = (random_bundle(seed=seed).save(tmp_path / str(seed)) for seed in range(2))
    with pytest.raises(CandlewickError, match="another tokenizer"):
        KronosPredictor(Kronos.from_pretrained(one), KronosTokenizer.from_pretrained(other))


def test_the_hubs_options_are_passed_on(tmp_path):
    snapshot = tmp_path / "models--someone--tuned" / "snapshots" / ("b" * 40)
    shutil.copytree(PARITY / "predictor", snapshot)
    options = {"revision": "b" * 40, "cache_dir": tmp_path, "local_files_only": True}
    assert Kronos.from_pretrained("someone/tuned", **options).folder == snapshot
