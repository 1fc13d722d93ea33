import numpy as np
import pandas as pd
import pytest

from candlewick import backtest, evaluate_models
from candlewick.evaluate.kronos import Kronos
from candlewick.model.covariates import Covariate
from candlewick_data.covariates import codes_of
from candlewick_data.errors import CandlewickError
from candlewick_data.prepare import prepare
from tests.support import eventful_walk, random_bundle, with_covariates

EVENT = Covariate("event", True, ("earnings", "none"))
STOCKS = {f"S{seed}": eventful_walk(400, seed) for seed in range(3)}
QUICK = {"context": 32, "horizon": 4, "paths": 2, "device": "cpu"}
STUDIES = {
    "evaluate": (evaluate_models, QUICK | {"windows": 6, "baselines": [], "diagnostics": False}),
    "backtest": (backtest, QUICK | {"since": "2020-01-17 10:00", "strategy": {"top": 1}, "random_runs": 2}),
}


def saved(folder, change=lambda candles: candles):
    table = pd.concat(change(candles).assign(symbol=symbol) for symbol, candles in STOCKS.items())
    table.to_parquet(folder / "stocks.parquet")
    return folder / "stocks.parquet"


@pytest.fixture
def received(monkeypatch):
    """The contexts that each model is given."""
    contexts, predict = {}, Kronos.predict

    def spy(self, inputs):
        contexts.setdefault(self.name, []).extend(inputs.contexts)
        return predict(self, inputs)

    monkeypatch.setattr(Kronos, "predict", spy)
    return contexts


@pytest.mark.parametrize("study", STUDIES)
def test_a_model_gets_its_own_covariates_and_no_past_only_value_after_its_origin(study, tmp_path, received):
    models = {
        "past": with_covariates(random_bundle(), Covariate("noise", False), EVENT),
        "known": with_covariates(random_bundle(), Covariate("noise", True)),
        "plain": random_bundle(),
    }
    run, settings = STUDIES[study]
    run(saved(tmp_path), models, tmp_path / "out", settings)
    assert len(received["past"]) >= 6
    for past, known, plain in zip(*map(received.get, models), strict=True):
        window = STOCKS[past.symbol].set_index("timestamp")[past.timestamps[0] :][:36]
        np.testing.assert_array_equal(past.covariates["noise"], window.noise[:32])
        assert past.covariates["noise"].base is None  # no view of an array that holds more
        np.testing.assert_array_equal(past.covariates["event"], codes_of(window.event))
        np.testing.assert_array_equal(known.covariates["noise"], window.noise)
        assert (list(known.covariates), plain.covariates) == (["noise"], {})


@pytest.mark.parametrize("study", STUDIES)
def test_saved_forecasts_are_reused_only_for_the_same_covariates(study, tmp_path, received):
    (run, settings), bundle = STUDIES[study], with_covariates(random_bundle(), EVENT)

    def forecasts_anew(data):
        received.clear()
        run(data, bundle, tmp_path / "out", settings)
        return bool(received)

    assert forecasts_anew(saved(tmp_path))
    assert not forecasts_anew(saved(tmp_path))
    assert forecasts_anew(data := saved(tmp_path, lambda candles: candles.assign(event="none")))
    bundle.predictor.projection.weight.data *= 2
    assert forecasts_anew(data)


@pytest.mark.parametrize("study", STUDIES)
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda candles: candles.drop(columns="event"), "no column for the covariate 'event'"),
        (lambda candles: candles.assign(event="split"), "never seen the category 'split'"),
    ],
)
def test_data_that_a_model_cannot_read_is_refused(study, tmp_path, change, message):
    run, settings = STUDIES[study]
    with pytest.raises(CandlewickError, match=message):
        run(saved(tmp_path, change), with_covariates(random_bundle(), EVENT), tmp_path / "out", settings)


def test_shards_without_the_covariate_are_refused(tmp_path):
    shards = prepare(saved(tmp_path), tmp_path / "shards").folder
    with pytest.raises(CandlewickError, match=r"lack the covariate 'event'.*read\.categorical=\[event\]"):
        evaluate_models(shards, with_covariates(random_bundle(), EVENT), tmp_path / "out")


@pytest.mark.parametrize("dropped", [[395], range(395, 400)], ids=["halt", "delisting"])
def test_a_backtest_does_not_let_known_future_rows_foretell_a_gap(tmp_path, dropped):
    data = saved(
        tmp_path, lambda candles: candles.drop(index=dropped) if candles is STOCKS["S1"] else candles
    )
    run, settings = STUDIES["backtest"]
    with pytest.raises(CandlewickError, match="S1 has no bar at"):
        run(data, with_covariates(random_bundle(), EVENT), tmp_path / "out", settings)
    assert run(
        data, with_covariates(random_bundle(), Covariate("noise", False)), tmp_path / "out", settings
    ).verdict


@pytest.mark.parametrize("known", [False, True])
def test_contexts_without_any_value_are_flagged(tmp_path, known):
    data = saved(tmp_path, lambda candles: candles.assign(noise=candles.noise[:100]))
    run, settings = STUDIES["evaluate"]
    results = run(
        data, with_covariates(random_bundle(), Covariate("noise", known)), tmp_path / "out", settings
    )
    assert "The covariate 'noise' has no value in 100% of the contexts." in results.warnings
