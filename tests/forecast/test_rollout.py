from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from torch.utils._python_dispatch import TorchDispatchMode

from candlewick.forecast.decoding import hardware
from candlewick.forecast.decoding.batch import Batch
from candlewick.forecast.decoding.cache import Cursor, KVCache
from candlewick.forecast.decoding.engine import Engine
from candlewick.forecast.decoding.rollout import Rollout
from candlewick.forecast.decoding.sampling import Sampling
from candlewick.forecast.forecaster import Forecaster
from candlewick.model.inputs.levels import calendar_fields
from candlewick.model.layers import causal_attention
from candlewick.windows.history import split_series
from tests.forecast.support import Replayer
from tests.support import PARITY, random_bundle, random_walk


def test_greedy_tokens_are_the_official_ones(bundle):
    expected = load_file(PARITY / "expected.safetensors")
    future = pd.read_csv(PARITY / "greedy_forecast.csv", parse_dates=["timestamp"]).timestamp.to_numpy()
    calendar = torch.from_numpy(calendar_fields(future[None]))
    rollout = Rollout(bundle.predictor, Sampling(temperature=0), calendar, torch.zeros(1, 1, 12, 2, 2))
    tokens = torch.stack([expected["coarse_ids"], expected["fine_ids"]])
    with torch.inference_mode():
        rollout.prefill(tokens, expected["calendar"], torch.tensor([48]), torch.float32)
        for drawn in range(1, 12):
            rollout.step(drawn)
    assert torch.equal(rollout.tokens[0, 0], expected["greedy_coarse_ids"])
    assert torch.equal(rollout.tokens[1, 0], expected["greedy_fine_ids"])


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_greedy_raw_forecast_is_the_official_one(bundle, precision):
    expected = pd.read_csv(PARITY / "greedy_forecast.csv", parse_dates=["timestamp"], index_col="timestamp")
    forecaster = Forecaster(bundle, precision=precision)
    forecast = forecaster.forecast(PARITY / "context.csv", 12, paths=2, temperature=0, raw=True)
    np.testing.assert_array_equal(forecast.timestamps, expected.index)
    np.testing.assert_allclose(forecast.paths, [expected, expected], rtol=1e-4)


@torch.inference_mode()
def from_scratch(bundle, context, calendar, uniforms):
    """One context's paths, rerunning every bar at every step, without a cache."""
    batch, (paths, horizon) = Batch.of([context]), uniforms.shape[:2]
    coarse, fine = bundle.tokenizer.encode(torch.from_numpy(batch.scores).expand(paths, -1, -1))
    calendar = torch.from_numpy(np.concatenate([batch.calendar[0], calendar])).expand(paths, -1, -1)
    for for_bar in torch.from_numpy(uniforms).unbind(1):
        hidden = bundle.predictor(coarse, fine, calendar[:, : coarse.size(1)])
        drawn = Sampling().draw(bundle.predictor.coarse_logits(hidden)[:, -1], for_bar[:, 0])
        coarse = torch.cat([coarse, drawn[:, None]], 1)
        drawn = Sampling().draw(bundle.predictor.fine_logits(hidden, coarse[:, 1:])[:, -1], for_bar[:, 1])
        fine = torch.cat([fine, drawn[:, None]], 1)
    bars = bundle.tokenizer.decode(coarse, fine)
    return bars[0, -horizon - 1], bars[:, -horizon:]


@given(rows=st.integers(1, 700), inputs=st.integers(1, 600), outputs=st.integers(1, 600))
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.03)])
def test_packed_weights_serve_any_number_of_rows(dtype, tolerance, rows, inputs, outputs):
    torch.manual_seed(rows)
    linear, x = torch.nn.Linear(inputs, outputs).requires_grad_(False), torch.randn(rows, 1, inputs)
    fast = hardware.FastLinear(linear, dtype)
    for some in (x, x[:1], x[::3]):
        torch.testing.assert_close(fast(some).float(), linear(some), atol=tolerance, rtol=tolerance / 8)


@pytest.mark.parametrize("horizon", [1, 2, 9])
@pytest.mark.parametrize("like_a_gpu", [False, True])
def test_cached_sampling_equals_recomputing(bundle, monkeypatch, horizon, like_a_gpu):
    engine = Engine(bundle.tokenizer, bundle.predictor, torch.float32)
    if like_a_gpu:
        engine.graphs = Replayer()
    else:
        monkeypatch.setattr(hardware, "PIECE", 2 * 40 * bundle.predictor.config.d_model)
    contexts = [split_series(random_walk(bars, seed=bars))[0] for bars in (40, 17, 33)]
    random = np.random.default_rng(0)
    calendar = random.integers(1, 7, (3, horizon, 5), np.int32)
    uniforms = random.random((3, 5, horizon, 2, 2), np.float32)

    last, paths = engine.sample(Batch.of(contexts), calendar, uniforms, Sampling())
    for index, context in enumerate(contexts):
        expected_last, expected = from_scratch(bundle, context, calendar[index], uniforms[index])
        np.testing.assert_allclose(paths[index], expected, atol=1e-4)
        np.testing.assert_allclose(last[index, 0], expected_last, atol=1e-4)


@torch.no_grad()
def test_a_step_never_reads_a_value_on_the_host(bundle):
    """Tensors on the meta device have no values, so a read, which would break a CUDA graph, raises."""
    zeros = partial(torch.zeros, dtype=torch.long, device="meta")
    predictor = hardware.with_fast_products(bundle.predictor.to("meta"), torch.bfloat16)
    rollout = Rollout(predictor, Sampling(0.7, 5, 0.9), zeros(2, 6, 5), zeros(2, 3, 6, 2, 2).float())
    rollout.prefill(zeros(2, 2, 20), zeros(2, 20, 5), zeros(2), torch.bfloat16)
    state = rollout.tokens, rollout.bar
    rollout.step(5)
    assert rollout.tokens is state[0]
    assert rollout.bar is state[1]


@pytest.mark.parametrize("horizon", [1, 2, 3, 4, 9])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_sampler_runs_on_another_device_and_needs_no_compiler(bundle, dtype, horizon):
    """Any tensor left on the CPU would raise. On a GPU, torch compiles a product of inner size 1."""

    class NoOuterProducts(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            assert function is not torch.ops.aten.bmm.default or arguments[0].size(-1) > 1
            return function(*arguments, **(options or {}))

    engine = Engine(bundle.tokenizer.to("meta"), bundle.predictor.to("meta"), dtype)
    engine.graphs = Replayer()
    batch = Batch.of([split_series(random_walk(bars))[0] for bars in (40, 33)])
    calendar, uniforms = np.ones((2, horizon, 5), np.int32), np.zeros((2, 3, horizon, 2, 2), np.float32)
    with (
        NoOuterProducts(),
        mock.patch("torch.autocast", return_value=nullcontext()),  # which refuses the meta device
        mock.patch.object(torch.Tensor, "numpy", lambda tensor, force: tensor),
    ):
        _, paths = engine.sample(batch, calendar, uniforms, Sampling())
        states = engine.embed(batch)
    assert paths.shape == (2, 3, horizon, 6)
    assert paths.dtype == states.dtype == torch.float32  # NumPy has no bfloat16


def test_attention_over_a_cache_does_not_round_its_scores():
    torch.manual_seed(0)
    query, key, value = (
        torch.randn(3, 1, 4, 41, 16) * torch.tensor([4, 4, 1]).view(3, 1, 1, 1, 1)
    ).bfloat16()
    cursor = Cursor(torch.tensor([40]), longest=40, paths=1, capacity=1)
    cache = KVCache(cursor, heads=4, width=64, dtype=torch.bfloat16)
    cache.store(slice(None), key[:, :, :40], value[:, :, :40])
    cursor.move(torch.tensor([0]), 1)
    cached = cache.extend(query[:, :, 40:], key[:, :, 40:], value[:, :, 40:])
    exact, fused = (
        causal_attention(*(x.to(dtype) for x in (query, key, value)))[:, :, 40:]
        for dtype in (torch.float64, torch.bfloat16)
    )
    assert (cached - exact).abs().mean() < 1.5 * (fused - exact).abs().mean()


def test_the_last_cuda_graph_is_freed_only_after_the_new_one_has_been_replayed():
    events = []

    class Graph:
        pool = capture_begin = capture_end = lambda *_, **__: None

        def replay(self):
            events.append("replayed")

        def __del__(self):
            events.append("freed")

    with mock.patch("torch.cuda", mock.MagicMock(CUDAGraph=Graph)):
        runner = hardware.GraphRunner("cuda")
        for _ in range(2):
            runner.repeat(lambda: None, times=3)
    assert events == ["replayed"] * 4 + ["freed"]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_bfloat16_keeps_the_distribution(device):
    bundle, candles = random_bundle(), random_walk(40)
    with torch.no_grad():  # a model with opinions, unlike the near-uniform random start
        bundle.predictor.coarse_logits.weight *= 3

    def closes(precision, seed, **options):
        forecaster = Forecaster(bundle, device, precision=precision)
        return forecaster.forecast(candles, 6, 1500, seed, **options).paths[..., 3]

    def distance(first, second):
        """The largest Kolmogorov-Smirnov distance over the horizon."""
        order = np.concatenate([first, second]).argsort(axis=0)
        return np.abs(np.where(order < 1500, 1, -1).cumsum(axis=0)).max() / 1500

    exact, rounded = closes("float32", 0), closes("bfloat16", 1)
    limit = 0.07  # exceeded by chance once in a thousand times at each bar
    assert distance(exact, rounded) < limit < distance(exact, closes("float32", 1, temperature=0.5))
    assert not np.array_equal(exact, closes("bfloat16", 0))


@pytest.mark.gpu
def test_cuda_graphs_change_nothing_and_hold_no_memory(bundle):
    graphed, eager = (Forecaster(replace(bundle), "cuda", precision="float32") for _ in range(2))
    eager.sampler(Sampling()).engine.graphs = None
    candles = random_walk(60)
    reserved = []
    for seed in range(30):
        paths = [each.forecast(candles, 12, 8, seed).paths for each in (graphed, eager)]
        np.testing.assert_allclose(*paths, rtol=1e-4)
        reserved.append(torch.cuda.memory_reserved())
    assert reserved[-1] <= reserved[9]
