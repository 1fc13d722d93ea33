import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from candlewick import CandlewickError
from candlewick.model import layers
from candlewick.model.inputs.levels import Scale, calendar_fields
from candlewick.model.quantizer import quantize, to_code, to_tokens
from tests.support import random_bundle, random_walk


def parameters(model):
    return sum(p.numel() for p in model.parameters())


@pytest.mark.parametrize(
    ("size", "count"),
    [("mini", 4_108_032), ("small", 24_741_376), ("base", 102_310_592), ("large", 499_246_976)],
)
def test_presets_have_the_published_parameter_counts(size, count):
    with torch.device("meta"):
        bundle = random_bundle(size)
    assert parameters(bundle.predictor) == count
    assert parameters(bundle.tokenizer) == 3_958_042


def test_each_fused_matrix_starts_as_it_would_alone():
    block = random_bundle("mini").predictor.trunk[0]
    assert block.attention.qkv.weight.std().item() == pytest.approx((2 / (256 + 256)) ** 0.5, rel=0.02)
    assert block.ffn.gate_up.weight.std().item() == pytest.approx((2 / (256 + 512)) ** 0.5, rel=0.02)


@given(st.integers(1, 16), st.integers(1, 16), st.integers(0, 999))
def test_tokens_round_trip_for_any_bit_counts(coarse_bits, fine_bits, seed):
    latent = torch.randn(3, 9, coarse_bits + fine_bits, generator=torch.Generator().manual_seed(seed))
    coarse, fine = to_tokens(latent, coarse_bits)
    assert coarse.max() < 2**coarse_bits
    assert fine.max() < 2**fine_bits
    assert torch.equal(to_code(coarse, fine, coarse_bits, fine_bits), quantize(latent))


def test_a_tokenizer_with_unequal_bit_counts_decodes_its_own_tokens():
    tokenizer = random_bundle(s1_bits=6, s2_bits=4).tokenizer
    bars = torch.randn(2, 30, 6)
    torch.testing.assert_close(tokenizer.decode(*tokenizer.encode(bars)), tokenizer(bars).full)


@pytest.mark.parametrize("change", [{"d_model": 66}, {"s1_bits": 40}, {"s1_bits": 7}, {"ffn_dropout_p": 1.5}])
def test_an_impossible_architecture_is_refused(change):
    with pytest.raises(CandlewickError, match=next(iter(change))):
        random_bundle(**change)


@given(st.integers(0, 999), st.integers(2, 80), st.sampled_from([1e-8, 1e-3, 1e6]))
def test_normalising_ignores_scale_and_later_bars(seed, context, factor):
    bars = random_walk(80, seed).drop(columns="timestamp").to_numpy()
    other = bars * factor
    other[context:] *= 3
    ours, theirs = (Scale.of(values, context).normalise(values)[:context] for values in (bars, other))
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_a_flat_window_is_zero_and_small_ticks_are_not():
    flat = np.full((513, 6), 113_818.87)
    assert not Scale.of(flat, 411).normalise(flat).any()
    ticks = 100_000 + 0.01 * (np.arange(512) % 2)[:, None] * np.ones(6)
    scale = Scale.of(ticks, 512)
    np.testing.assert_allclose(np.abs(scale.normalise(ticks)), 1, atol=1e-6)
    np.testing.assert_allclose(scale.restore(scale.normalise(ticks)), ticks, atol=1e-7, rtol=0)


@given(st.lists(st.datetimes(pd.Timestamp("1900"), pd.Timestamp("2100")), min_size=1))
def test_calendar_fields_agree_with_pandas(moments):
    index = pd.DatetimeIndex(moments)
    expected = np.stack([index.minute, index.hour, index.day_of_week, index.day, index.month], -1)
    np.testing.assert_array_equal(calendar_fields(index.to_numpy()), expected)


@pytest.mark.parametrize("share", [0.01, 0.2, 0.9])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_dropout_zeroes_its_share_independently_and_keeps_the_mean(share, dtype):
    torch.manual_seed(0)
    dropped = layers.dropout(torch.ones(999, 401, dtype=dtype), share)
    zero = (dropped == 0).flatten().float()
    assert dropped.dtype == dtype
    assert zero.mean() == pytest.approx(share, abs=0.002)
    assert dropped.float().mean() == pytest.approx(1, abs=0.02)
    for lag in range(1, 5):  # neighbours are cut from one draw
        assert torch.corrcoef(torch.stack([zero[lag:], zero[:-lag]]))[0, 1].abs() < 0.006


def test_attention_by_products_has_the_outputs_and_gradients_of_the_fused_kernel():
    torch.manual_seed(0)
    inputs, upstream = torch.randn(3, 2, 4, 50, 16).bfloat16(), torch.randn(2, 4, 50, 16)
    results = []
    for dtype in (torch.float32, torch.bfloat16):
        parts = inputs.to(dtype).requires_grad_()
        mixed = layers.causal_attention(*parts).float()
        results.append([mixed, torch.autograd.grad(mixed, parts, upstream)[0].float()])
    assert layers.attends_by_products(torch.bfloat16, 50)
    for exact, rounded in zip(*results, strict=True):
        assert (rounded - exact).norm() < 0.01 * exact.norm()
