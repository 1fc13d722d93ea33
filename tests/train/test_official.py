"""Our exports in the official classes. CANDLEWICK_OFFICIAL names a checkout of shiyu-coder/Kronos."""

import os

import pytest
import torch

from candlewick.model.bundle import Bundle
from candlewick.model.inputs.levels import Scale, calendar_fields
from tests.support import random_walk

CONTEXT, HORIZON = 20, 12


@pytest.fixture
def official(monkeypatch):
    if "CANDLEWICK_OFFICIAL" not in os.environ:
        pytest.skip("set CANDLEWICK_OFFICIAL to a checkout of the official code")
    monkeypatch.syspath_prepend(os.environ["CANDLEWICK_OFFICIAL"])
    return pytest.importorskip("model")


@torch.no_grad()
def test_an_export_loads_strictly_and_gives_the_same_greedy_tokens(official, finished_run):
    folder = finished_run / "model"
    ours = Bundle.load(folder)
    tokenizer = official.KronosTokenizer.from_pretrained(folder / "tokenizer", strict=True).eval()
    predictor = official.Kronos.from_pretrained(folder / "predictor", strict=True).eval()

    for seed in range(8):
        candles = random_walk(CONTEXT + HORIZON, seed)
        raw = candles.drop(columns="timestamp").to_numpy()[None, :CONTEXT]
        bars = torch.from_numpy(Scale.of(raw, [CONTEXT]).normalise(raw))
        calendar = torch.from_numpy(calendar_fields(candles.timestamp.to_numpy()[None]))
        coarse, fine = tokenizer.encode(bars, half=True)
        torch.testing.assert_close((coarse, fine), ours.tokenizer.encode(bars))
        for length in range(CONTEXT, CONTEXT + HORIZON):
            logits, context = predictor.decode_s1(coarse, fine, calendar[:, :length].float())
            next_coarse = logits[:, -1:].argmax(-1)
            next_fine = predictor.decode_s2(context, next_coarse)[:, -1:].argmax(-1)
            coarse, fine = torch.cat([coarse, next_coarse], 1), torch.cat([fine, next_fine], 1)

        hidden = ours.predictor(coarse[:, :-1], fine[:, :-1], calendar[:, :-1])
        our_coarse = ours.predictor.coarse_logits(hidden).argmax(-1)[:, -HORIZON:]
        our_fine = ours.predictor.fine_logits(hidden, coarse[:, 1:]).argmax(-1)[:, -HORIZON:]
        torch.testing.assert_close((our_coarse, our_fine), (coarse[:, CONTEXT:], fine[:, CONTEXT:]))


def test_the_official_classes_refuse_a_model_of_moves(official, moves_run):
    for kind, part in ((official.KronosTokenizer, "tokenizer"), (official.Kronos, "predictor")):
        with pytest.raises(TypeError, match=r"missing .* required"):
            kind.from_pretrained(moves_run / "model" / part)
