import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

from candlewick.model.bundle import Bundle
from candlewick.model.inputs.levels import Scale, calendar_fields
from candlewick.model.quantizer import bsq_loss
from tests.support import PARITY

EXPECTED = load_file(PARITY / "expected.safetensors")


@pytest.fixture
def bundle():
    return Bundle.load(PARITY / "predictor", tokenizer=PARITY / "tokenizer")


def assert_matches(actual, name):
    torch.testing.assert_close(actual, EXPECTED[name], atol=1e-4, rtol=0)


def test_inputs():
    candles = pd.read_csv(PARITY / "context.csv", parse_dates=["timestamp"])
    bars = candles.drop(columns="timestamp").to_numpy()[None]
    assert_matches(torch.from_numpy(Scale.of(bars, [48]).normalise(bars)), "x")
    assert_matches(torch.from_numpy(calendar_fields(candles.timestamp.to_numpy()[None])).long(), "calendar")


def test_tokens_and_reconstructions(bundle):
    coarse, fine = bundle.tokenizer.encode(EXPECTED["x"])
    assert torch.equal(coarse, EXPECTED["coarse_ids"])
    assert torch.equal(fine, EXPECTED["fine_ids"])
    result = bundle.tokenizer(EXPECTED["x"])
    assert_matches(result.latent, "latent")
    assert_matches(result.coarse, "reconstruction_coarse")
    assert_matches(result.full, "reconstruction_all")
    assert_matches(bundle.tokenizer.decode(coarse, fine), "reconstruction_all")


def test_bsq_loss(bundle):
    terms = bsq_loss(EXPECTED["latent"], torch.full((1, 48), 1 / 48), bundle.tokenizer.config)
    assert_matches(sum(terms), "bsq_loss")


def test_logits(bundle):
    coarse, fine, calendar = (EXPECTED[name] for name in ("coarse_ids", "fine_ids", "calendar"))
    hidden = bundle.predictor(coarse[:, :-1], fine[:, :-1], calendar[:, :-1])
    assert_matches(bundle.predictor.coarse_logits(hidden), "coarse_logits")
    assert_matches(bundle.predictor.fine_logits(hidden, coarse[:, 1:]), "fine_logits")


@pytest.mark.parametrize("part", ["tokenizer", "predictor"])
def test_saving_gives_back_the_official_files(bundle, tmp_path, part):
    saved = bundle.save(tmp_path / "bundle") / part
    ours, official = (load_file(folder / "model.safetensors") for folder in (saved, PARITY / part))
    torch.testing.assert_close(ours, official, atol=0, rtol=0)
    assert (saved / "config.json").read_text().strip() == (PARITY / part / "config.json").read_text()
