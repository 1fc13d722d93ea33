from copy import deepcopy
from dataclasses import replace

import pytest
import torch

from candlewick.model.bundle import Bundle
from candlewick.train.config import CalibrationConfig
from candlewick.train.metrics import comparison
from candlewick.train.metrics.comparison import COVERAGE, CRPS, FULL_CRPS, LOSS, Comparison
from candlewick.train.run import Run
from candlewick_data.shards import Shards


@pytest.fixture(scope="module")
def start(finished_run):
    return Bundle.load(finished_run / "model")


@pytest.fixture(scope="module")
def compare(start, shards, finished_run):
    config = Run(finished_run).record().settings
    config.validation.windows = 64
    return lambda after, **changes: Comparison.of(start, after, Shards(shards), replace(config, **changes))


def shaken(bundle, part, size):
    bundle, generator = deepcopy(bundle), torch.Generator().manual_seed(0)
    for weight in getattr(bundle, part).parameters():
        weight.data += size * torch.randn(weight.shape, generator=generator)
    return bundle


@pytest.mark.parametrize(
    "change",
    [{"calibration": CalibrationConfig(0.1)}, {"window": 24}, {"batch_size": 16, "seed": 5}],
    ids=str,
)
def test_no_setting_moves_the_forecast_windows(start, compare, change):
    tuned = shaken(start, "predictor", 0.01)
    usual, changed = (compare(tuned, **each).table.loc[[CRPS, COVERAGE]] for each in ({}, change))
    assert usual.equals(changed)


def test_a_model_does_not_differ_from_itself_whatever_its_context(start, compare):
    result = compare(replace(start, context=2 * start.context))
    assert (result.table[["difference", "low", "high"]] == 0).all(axis=None)
    assert not result.improved
    assert "within chance" in str(result)


def test_real_harm_is_beyond_chance(start, compare):
    result = compare(shaken(start, "predictor", 0.3))
    for _, row in result.table.loc[[LOSS, CRPS]].iterrows():
        assert 0 < row.low < row.difference < row.high
        assert row.difference == pytest.approx(row.after - row.before)
        assert f"{row.low:+.4f} to {row.high:+.4f}" in str(result)
    assert "within chance" not in str(result)


def test_a_large_model_with_new_tokens_is_judged_on_more_windows(start, compare, monkeypatch):
    monkeypatch.setattr(comparison, "PARAMETER_WINDOWS", 1)
    result = compare(shaken(start, "tokenizer", 0.01))
    assert result.judged_by == FULL_CRPS
    assert result.table["before"][CRPS] == compare(start).table["before"][CRPS]
    assert result.table.loc[LOSS, ["difference", "low", "high"]].isna().all()
