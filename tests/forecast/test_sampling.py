import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from candlewick.forecast.decoding.sampling import Sampling
from candlewick_data.errors import CandlewickError

LOGITS = torch.tensor([0.7, 0.2, 0.05, 0.03, 0.02]).log()


@pytest.mark.parametrize(
    ("sampling", "survivors"),
    [
        (Sampling(), 5),
        (Sampling(top_k=4), 4),
        (Sampling(top_k=99), 5),
        (Sampling(top_k=4, top_p=0.5), 1),
        (Sampling(top_p=0.75), 2),
        (Sampling(top_k=2, top_p=0.75), 1),
        (Sampling(temperature=0.5, top_p=0.75), 1),
        (Sampling(temperature=1e-300), 1),
    ],
)
def test_truncations_combine(sampling, survivors):
    assert (sampling.weights(LOGITS) > 0).tolist() == [True] * survivors + [False] * (5 - survivors)


@given(st.integers(1, 7), st.integers(0, 99), st.floats(0.3, 2))
def test_draws_follow_the_probabilities(bits, seed, temperature):
    generator = torch.Generator().manual_seed(seed)
    logits = 2 * torch.randn(2**bits, generator=generator)
    grid = (torch.arange(100) + 0.5) / 100
    drawn = Sampling(temperature).draw(logits.expand(100**2, -1), torch.cartesian_prod(grid, grid))
    shares = drawn.bincount(minlength=2**bits) / len(drawn)
    np.testing.assert_allclose(shares, (logits / temperature).softmax(-1), atol=0.02)


@given(st.integers(0, 999))
def test_extreme_uniforms_draw_no_truncated_token(seed):
    logits = torch.randn(64, generator=torch.Generator().manual_seed(seed))
    ends = torch.tensor([0, 1 - 2**-24])
    drawn = Sampling(top_k=3).draw(logits.expand(4, -1), torch.cartesian_prod(ends, ends))
    assert set(drawn.tolist()) <= set(logits.topk(3).indices.tolist())


@pytest.mark.parametrize(
    "options",
    [{"temperature": -1}, {"temperature": float("nan")}, {"top_k": -1}, {"top_p": 0}, {"top_p": 1.5}],
)
def test_impossible_options_are_refused(options):
    with pytest.raises(CandlewickError, match=next(iter(options))):
        Sampling(**options)
