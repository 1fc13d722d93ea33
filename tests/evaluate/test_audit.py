from unittest import mock

import numpy as np
import pytest

from candlewick import CandlewickError, audit, finetune, pretrain
from candlewick.evaluate.audit import COVERAGE, DRIFT, INVALID, JUMP, PULL, SHOCK, Audit, Finding, examine
from candlewick.forecast.calibration import calibrate_on_history
from candlewick.forecast.decoding.sampler import Sampler
from candlewick.model.inputs.levels import Scale
from candlewick_data.settings import read_settings
from tests.support import random_walk
from tests.train.support import make_shards

STEPS = np.arange(1, 25)
ON_CPU = ["accelerator=cpu", "devices=1", "calibration.effort=0.1", "validation.windows=64"]


def failures(bend=lambda moves, z_score: moves, invalid=0.0):
    """Of a perfect forecaster whose log returns were bent."""
    random = np.random.default_rng(0)
    closes = 100 * np.exp(random.normal(0, 0.01, (200, 48)).cumsum(axis=1))
    z_score = (closes[:, -1] - closes.mean(axis=1)) / closes.std(axis=1)
    moves = bend(random.normal(0, 0.01, (200, 32, 24)).cumsum(axis=-1), z_score[:, None, None])
    paths = np.repeat((closes[:, -1, None, None] * np.exp(moves))[..., None], 6, axis=-1)
    paths[random.random(moves.shape) < invalid, 1] *= 0.99
    return Audit(200, list(examine(closes, paths, paths))).failed


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ({}, []),
        ({"bend": lambda moves, z_score: moves - 0.0005 * z_score * STEPS}, [PULL]),
        ({"bend": lambda moves, _: moves + 0.001 * STEPS}, [DRIFT]),
        ({"bend": lambda moves, _: moves / 2}, [COVERAGE]),
        ({"bend": lambda moves, _: moves * 2}, [COVERAGE]),
        ({"bend": lambda moves, _: moves + 0.01}, [JUMP]),
        ({"invalid": 0.5}, [INVALID]),
    ],
)
def test_each_check_finds_its_own_fault_and_no_other(fault, expected):
    assert failures(**fault) == expected


def test_a_value_just_past_a_limit_is_borderline():
    assert [Finding(PULL, 48, value, 0.1).verdict for value in (-0.39, 0.45, -0.55)] == [
        "pass",
        "borderline",
        "fail",
    ]


def rebounding(_, contexts, futures, paths, seed):
    """A perfect forecaster of the audit's walks, except that it expects a crash to be undone."""
    before, last = np.array([context.bars[-2:, 3] for context in contexts]).T[..., None, None]
    steps = np.random.default_rng(seed).normal(0, 0.01, (len(contexts), paths, futures.shape[1]))
    closes = last * np.exp(steps.cumsum(axis=-1) + 0.008 * STEPS * (last < 0.9 * before))
    return np.repeat(closes[..., None], 6, axis=-1)


def test_a_model_that_sees_less_risk_after_a_shock_fails_until_it_is_calibrated(bundle, monkeypatch):
    monkeypatch.setattr(Sampler, "sample", rebounding)
    result = audit(bundle, walks=64)
    assert result.failed == [SHOCK]
    assert "candlewick calibrate" in result.verdict
    assert "repair" not in result.verdict
    bundle.calibration = calibrate_on_history(bundle, random_walk(3000), 0.3, since="2020-01-10")
    assert not audit(bundle, walks=64).failed


def test_too_few_walks_are_refused(bundle):
    with pytest.raises(CandlewickError, match="from 16"):
        audit(bundle, walks=2)


@pytest.fixture(scope="module")
def walks(tmp_path_factory):
    series = {f"stock/us/1h/S{seed}": random_walk(4000, seed) for seed in range(100)}
    return make_shards(tmp_path_factory.mktemp("walks"), series)


def pretrained(shards, out, tokenizer_steps, predictor_steps):
    steps = [f"tokenizer.steps={tokenizer_steps}", f"predictor.steps={predictor_steps}"]
    pretrain(shards, out, read_settings(overrides=[*ON_CPU, "model=tiny", "window=128", *steps]))
    return out / "model"


def pulls(result):
    print(*(f"{f.check.name} {f.context}: {f.value:.2f} {f.verdict}" for f in result.findings), sep="\n")
    return np.array([finding.value for finding in result.findings if finding.check == PULL])


@pytest.mark.slow
def test_a_model_scaled_by_its_whole_window_fails_and_the_recipe_repairs_it(walks, tmp_path):
    def whole_window(bars, context):
        return Scale.of(bars, np.full_like(context, bars.shape[1]))

    with mock.patch("candlewick.train.data.levels.Scale", mock.Mock(of=whole_window)):
        leaky = pretrained(walks, tmp_path / "leaky", 300, 400)
    result = audit(leaky, walks=64)
    assert (pulls(result) < -0.8).all()
    assert PULL in result.failed

    tuning = read_settings("repair", ON_CPU)
    finetune(leaky, walks, tmp_path / "repaired", tuning)
    result = audit(tmp_path / "repaired", walks=150)
    assert (np.abs(pulls(result)) < 0.4).all()
    assert not result.failed


@pytest.mark.slow
def test_our_recipe_passes(walks, tmp_path):
    result = audit(pretrained(walks, tmp_path, 1300, 2500), walks=200)  # the steps that two cores pick
    assert (np.abs(pulls(result)) < 0.4).all()
    assert not result.failed
