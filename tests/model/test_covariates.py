import json

import numpy as np
import pytest
import torch

from candlewick.model.bundle import Bundle
from candlewick.model.covariates import Covariate, feature_names, features
from candlewick.model.official import weights_hash
from candlewick_data.covariates import codes_of
from candlewick_data.errors import CandlewickError
from tests.support import random_bundle, with_covariates

PAST, KNOWN = Covariate("x", known=False), Covariate("x", known=True)
EVENT = Covariate("event", known=True, categories=("earnings", "none"))


def features_of(covariate, values, context):
    window = {covariate.name: np.array(values, float)}
    return features([covariate], [window], np.array([context]), len(values))[0].T


def test_numbers_are_standardised_on_the_observed_context():
    now, observed, ahead, observed_ahead = features_of(KNOWN, [10, np.nan, 14, 20, 1e300], context=3)
    np.testing.assert_allclose(now, [np.arcsinh(-1), 0, np.arcsinh(1), np.arcsinh(4), 5], rtol=1e-6)
    assert observed.tolist() == [1, 0, 1, 1, 1]
    assert (ahead.tolist(), observed_ahead.tolist()) == ([*now[1:], 0], [0, 1, 1, 1, 0])


def test_a_past_only_value_is_missing_beyond_the_context():
    np.testing.assert_allclose(
        features_of(PAST, [10, 14, 20], context=2), [np.arcsinh([-1, 1, 0]), [1, 1, 0]], rtol=1e-6
    )


@pytest.mark.parametrize(("usual", "raised"), [(0, 1), (0, 1e-9), (0.1, 7e8)])
def test_the_first_event_stands_out_from_a_flat_context_in_any_unit(usual, raised):
    scores = features_of(KNOWN, [usual] * 4 + [raised], context=3)[0]
    np.testing.assert_allclose(scores, [0, 0, 0, 0, np.arcsinh(5)], rtol=1e-6)


def test_a_position_reads_the_label_of_the_bar_that_it_predicts():
    values = [*codes_of(["none", "earnings"]), np.nan]
    assert features_of(EVENT, values, context=1).tolist() == [[0, 1, 0], [1, 0, 0], [1, 0, 0], [0, 0, 0]]


def test_more_covariates_and_categories_leave_the_learnt_weights_with_their_features():
    predictor = with_covariates(random_bundle(), EVENT).predictor
    learnt = dict(zip(feature_names([EVENT]), predictor.projection.weight.T, strict=True))
    predictor.set_covariates(more := [PAST, Covariate("event", True, ("dividend", "earnings", "none"))])
    for name, weights in zip(feature_names(more), predictor.projection.weight.T, strict=True):
        assert torch.equal(weights, learnt.pop(name, torch.zeros_like(weights)))
    assert not learnt


def test_a_bundle_keeps_covariates_beside_an_unchanged_predictor_folder(tmp_path):
    plain = random_bundle().save(tmp_path / "plain")
    bundle = with_covariates(random_bundle(), PAST, EVENT)
    bundle.save(tmp_path / "model")
    folder = bundle.save(tmp_path / "model")  # it replaces itself
    for file in (plain / "predictor").iterdir():
        assert file.read_bytes() == (folder / "predictor" / file.name).read_bytes()
    loaded = Bundle.load(folder)
    assert loaded.covariates == (PAST, EVENT)
    assert weights_hash(loaded.predictor) == weights_hash(bundle.predictor)
    assert weights_hash(loaded.predictor) != weights_hash(Bundle.load(plain).predictor)

    card = (folder / "README.md").read_text()
    assert "x (past-only, numeric), event (known-future, 2 categories)" in card
    assert "The official code cannot use the covariates" in card
    assert not any("covariate" in str(file.name) + file.read_text().lower() for file in plain.glob("*.*"))
    manifests = [json.loads((each / "candlewick.json").read_text()) for each in (plain, folder)]
    assert [manifest["requires"] for manifest in manifests] == [[], ["covariates"]]


def test_a_bundle_whose_projection_is_lost_or_of_another_model_is_refused(tmp_path):
    folder = with_covariates(random_bundle(), PAST).save(tmp_path / "model")
    other = with_covariates(random_bundle(), EVENT).save(tmp_path / "other")
    (other / "covariates.safetensors").replace(folder / "covariates.safetensors")
    with pytest.raises(CandlewickError, match=r"covariates\.safetensors does not fit"):
        Bundle.load(folder)
    with pytest.raises(CandlewickError, match=r"covariates\.safetensors is damaged"):
        Bundle.load(other)
