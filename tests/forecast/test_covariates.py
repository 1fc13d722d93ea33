from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
import torch
from typer.testing import CliRunner

from candlewick.cli.forecast import app
from candlewick.forecast import calibration
from candlewick.forecast.decoding.batch import Batch
from candlewick.forecast.decoding.sampler import Sampler
from candlewick.forecast.forecaster import Forecaster
from candlewick.forecast.sources import read_histories
from candlewick.model.covariates import Covariate
from candlewick.model.inputs.levels import calendar_fields
from candlewick_data.covariates import codes_of
from candlewick_data.errors import CandlewickError
from tests.forecast.support import long_table
from tests.support import eventful_walk, with_covariates

NOISE, EVENT = Covariate("noise", False), Covariate("event", True, ("earnings", "none"))
MARKET = eventful_walk(200)
PAST, FUTURE = MARKET[:40], MARKET[["timestamp", "event"]][40:]


@pytest.fixture
def tuned(bundle):
    return with_covariates(deepcopy(bundle), NOISE, EVENT)


@pytest.fixture
def reader(tuned):
    return Forecaster(tuned, "cpu", precision="float32")


def paths_of(forecaster, candles=PAST, future=FUTURE, horizon=8):
    return forecaster.forecast(candles, horizon, 6, seed=0, future=future).paths


def flipped(table, row):
    table = table.copy()
    table.loc[row, "event"] = "none" if table.loc[row, "event"] == "earnings" else "earnings"
    return table


def test_untrained_or_missing_covariates_give_the_forecast_of_the_plain_model(
    bundle, forecaster, reader, caplog
):
    expected = paths_of(forecaster, future=None)
    bundle.predictor.set_covariates([NOISE, EVENT])
    np.testing.assert_array_equal(paths_of(Forecaster(bundle, "cpu", precision="float32")), expected)
    assert not np.allclose(paths_of(reader), expected)
    assert "no value" not in caplog.text
    blank = PAST.assign(noise=np.nan, event=None), FUTURE.assign(event=None)
    np.testing.assert_array_equal(paths_of(reader, *blank), expected)
    assert "has no value of 'noise'" in caplog.text


@pytest.mark.parametrize("bar", [0, 5, 30, 67])
def test_a_known_value_first_changes_its_own_bar_even_past_the_window(tuned, bar):
    tuned.context = 32
    reader = Forecaster(tuned, "cpu", precision="float32")
    before, after = (
        paths_of(reader, future=each, horizon=70) for each in (FUTURE, flipped(FUTURE, 40 + bar))
    )
    assert (before != after).any(axis=(0, 2)).argmax() == bar
    assert (before != after).any()


def test_past_only_values_count_in_the_context_and_never_after_it(tuned):
    tuned.context = 32
    reader = Forecaster(tuned, "cpu", precision="float32")
    expected = paths_of(reader, horizon=40)
    np.testing.assert_array_equal(paths_of(reader, future=MARKET.assign(noise=9.0), horizon=40), expected)
    assert not np.allclose(paths_of(reader, PAST.assign(noise=-PAST.noise), horizon=40), expected)


@torch.no_grad()
def test_cached_steps_read_the_features_that_one_whole_pass_does(tuned, reader):
    (history,) = read_histories(MARKET[:48], tuned.covariates).series
    context = history.where(np.arange(48) < 40)
    context.covariates["event"] = history.covariates["event"]
    batch = Batch.of([context], tuned.covariates, horizon=8)
    calendar = torch.from_numpy(calendar_fields(history.timestamps[None]))
    coarse, fine = tuned.tokenizer.encode(torch.from_numpy(batch.scores))
    for length in range(40, 48):
        features = torch.from_numpy(batch.features[:, :length])
        hidden = tuned.predictor(coarse, fine, calendar[:, :length], features=features)
        coarse = torch.cat([coarse, tuned.predictor.coarse_logits(hidden)[:, -1:].argmax(-1)], 1)
        fine = torch.cat([fine, tuned.predictor.fine_logits(hidden, coarse[:, 1:])[:, -1:].argmax(-1)], 1)
    expected = batch.scale.restore(tuned.tokenizer.decode(coarse, fine).numpy())[0, 40:]
    greedy = reader.forecast(PAST, 8, 1, temperature=0, raw=True, future=FUTURE)
    np.testing.assert_allclose(greedy.paths[0], expected, rtol=1e-4)


def test_each_series_of_a_batch_gets_its_own_covariates(reader):
    other = eventful_walk(50, seed=1)
    future = long_table(B=other[33:], A=FUTURE).sample(frac=1, random_state=0)
    together = paths_of(reader, long_table(A=PAST, B=other[:33]), future)
    np.testing.assert_allclose(together, [paths_of(reader), paths_of(reader, other[:33], other)], rtol=1e-4)


def test_a_bar_without_a_price_takes_its_covariates_with_it(reader):
    zeroed = PAST.assign(close=PAST.close.where(PAST.index != 20, 0))
    options = {"timestamps": FUTURE.timestamp, "future": FUTURE, "seed": 0}
    np.testing.assert_array_equal(
        *(reader.forecast(each, 8, **options).paths for each in (zeroed, PAST.drop(20)))
    )


def test_an_embedding_reads_covariates(reader):
    assert not np.allclose(reader.embed(PAST), reader.embed(flipped(PAST, 39)))


@pytest.mark.parametrize(
    ("candles", "future", "message"),
    [
        (
            PAST.drop(columns="noise"),
            FUTURE,
            r"no column for the covariate 'noise'.* reads noise \(past-only",
        ),
        (PAST.assign(noise="high"), FUTURE, "row 1: the covariate noise 'high' is not a number"),
        (
            PAST.assign(event="Earnings"),
            FUTURE,
            "never seen the category 'Earnings' of 'event'. It knows ear",
        ),
        (PAST, None, "needs the future values of event.* 8 bars from 2020-01-02 16:00"),
        (PAST, FUTURE[["timestamp"]], "table of future values: there is no column for the covariate 'event'"),
        (PAST, FUTURE.drop(43), "no row for 2020-01-02 19:00"),
        (PAST, FUTURE[:0], "no row for 2020-01-02 16:00"),
        (PAST, FUTURE.assign(event="split"), "never seen the category 'split'"),
        (PAST, pd.concat([FUTURE, FUTURE[2:3]]), "several rows for 2020-01-02 18:00"),
        (PAST, "nowhere.csv", r"Cannot read nowhere\.csv"),
        ({"A": PAST, "B": PAST}, FUTURE.assign(ticker="A"), "no row for B at 2020-01-02 16:00"),
    ],
)
def test_missing_and_bad_covariates_are_refused(reader, candles, future, message):
    with pytest.raises(CandlewickError, match=message):
        paths_of(reader, candles, future)


def test_future_values_are_not_silently_ignored(forecaster):
    with pytest.raises(CandlewickError, match="reads no known-future covariate"):
        paths_of(forecaster)


def test_the_commands_read_covariates_from_files(tuned, reader, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tuned.save("model")
    PAST.to_csv("past.csv", index=False)
    FUTURE.rename(columns={"timestamp": "Date"}).to_csv("future.csv", index=False, sep=";")
    shared = "past.csv --model model --future future.csv --seed 0 --device cpu --precision float32"
    for command in ("forecast --horizon 8 --paths 6 --paths-out", "generate --bars 8 --count 6 --out"):
        CliRunner().invoke(app, f"{command} paths.parquet {shared}", catch_exceptions=False)
        closes = pd.read_parquet("paths.parquet")["close"]
        np.testing.assert_allclose(closes, paths_of(reader)[..., 3].ravel(), rtol=1e-6)
        (tmp_path / "paths.parquet").unlink()


def test_settings_on_how_cells_are_written_hold_for_the_future_file(tuned, reader, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tuned.save("model")
    PAST.rename(columns={"close": "finish"}).to_csv("past.csv", index=False)
    FUTURE[:8].to_csv("future.csv", index=False, date_format="%d/%m/%Y %H:%M")
    command = "forecast past.csv read.columns.close=finish --model model --future future.csv --horizon 8 "
    command += "--paths 6 --seed 0 --device cpu --precision float32 --paths-out paths.parquet"
    with pytest.raises(CandlewickError, match=r"future\.csv.*read\.day_first"):
        CliRunner().invoke(app, command, catch_exceptions=False)
    CliRunner().invoke(app, f"{command} read.day_first=true", catch_exceptions=False)
    expected = paths_of(reader)[..., 3].ravel()
    np.testing.assert_allclose(pd.read_parquet("paths.parquet")["close"], expected, rtol=1e-6)


def test_calibration_gives_each_window_its_own_covariates(tuned, monkeypatch):
    market, calls, sample = MARKET.set_index("timestamp"), [], Sampler.sample
    monkeypatch.setattr(
        Sampler, "sample", lambda *given, **more: calls.append(given) or sample(*given, **more)
    )
    calibration.calibrate_on_history(tuned, MARKET, 0.005, since="2020-01-03", horizon=4, device="cpu")
    ((_, contexts, futures, _, _),) = calls
    for context, future in zip(contexts, futures, strict=True):
        np.testing.assert_array_equal(context.covariates["noise"], market.noise[context.timestamps])
        events = market.event[np.append(context.timestamps, future)]
        np.testing.assert_array_equal(context.covariates["event"], codes_of(events))


def test_another_symbols_future_is_refused_for_a_lone_series(reader):
    with pytest.raises(CandlewickError, match=r"no row for AAA.*only BBB"):
        paths_of(reader, PAST.assign(symbol="AAA"), FUTURE.assign(symbol="BBB"))


@pytest.mark.parametrize(
    "saved",
    [
        (FUTURE.to_csv(index=False) + ",\n,\n").encode(),
        ("Event,\nExported in März,\n\n" + FUTURE.to_csv(index=False)).encode("cp1252"),
        ("sep=;\r\n" + FUTURE.to_csv(index=False, sep=";", lineterminator="\r\n")).encode("utf-8-sig"),
        ("Calendar,Event\n" + 2 * FUTURE[:0].to_csv(index=False) + FUTURE.to_csv(index=False)).encode(),
        (FUTURE.to_csv(index=False) + "Source: the exchange,\n").encode(),
        FUTURE[::-1].to_csv(index=False, sep="\t").encode("utf-16"),
    ],
    ids=["empty rows", "titles", "separator named", "repeated headers", "footer", "unicode text"],
)
def test_a_future_file_is_read_as_spreadsheets_save_it(reader, tmp_path, saved):
    (tmp_path / "future.csv").write_bytes(saved)
    np.testing.assert_array_equal(paths_of(reader, future=tmp_path / "future.csv"), paths_of(reader))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("f.csv", "timestamp,event\n2020-01-02 16:00,1,25\n", "line 2 has more cells than the header"),
        ("f.csv", "Title\n\ndate,event\n2020-01-02,none\n,none\n", "line 5: there are values but no time"),
        ("f.csv", "Title\ndate,evnet\n2020-01-02,none\n", "Did you mean 'evnet'"),
        ("f.csv", "when?,event\n2020-01-02,none\n", "Call that column timestamp"),
        ("f.csv", "timestamp,event\n", "no row for 2020-01-02 16:00"),
        ("f.csv", "timestamp,event,\n2020-01-02 16:00,1,25\n", "line 2 has more cells than the header"),
        ("f.csv", "date,event\n03/02/2026,none\n", r"read\.day_first="),
        ("f.csv", "", "no column for the covariate 'event'"),
        ("f.xlsx", "", r"f\.xlsx.*not a zip file"),
    ],
)
def test_a_bad_future_file_is_refused_with_its_cause(reader, tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(CandlewickError, match=message):
        paths_of(reader, future=tmp_path / name)
