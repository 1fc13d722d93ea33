from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from arch.univariate import GARCH, Normal, ZeroMean

from candlewick import CandlewickError, Forecaster
from candlewick.evaluate.baselines import BASELINES
from candlewick.evaluate.config import StudyConfig
from candlewick.evaluate.diagnostics import fidelity, realism, stylised_facts
from candlewick.evaluate.loading import load_model
from candlewick.forecast.decoding.batch import Batch
from candlewick.model.hub import locate
from tests.evaluate.support import evaluate, inputs_of
from tests.support import random_walk


def predict(spec, frames, horizon=6, **settings):
    name = spec if isinstance(spec, str) else "model"
    return load_model(name, spec, StudyConfig(**settings)).predict(inputs_of(frames, horizon))


def with_returns(returns):
    return random_walk(len(returns)).assign(close=100 * np.exp(np.cumsum(returns)))


def clustered(bars):
    process = ZeroMean(volatility=GARCH(), distribution=Normal(seed=0))
    return process.simulate([0.05, 0.15, 0.8], bars)["data"].to_numpy()


def test_kronos_is_judged_on_the_forecasts_that_users_get(bundle):
    bundle.calibration, candles = {"centre": [0.5], "width": [1.5]}, random_walk(300)
    expected = Forecaster(bundle).forecast(candles, horizon=6, paths=5, seed=0).paths[..., 3]
    paths = predict(bundle, [candles], paths=5).paths[0].T
    np.testing.assert_allclose(paths, expected / candles["close"].iloc[-1] - 1, atol=1e-7)


def test_the_random_walk_has_the_spread_of_the_context_and_none_of_its_drift():
    rising = with_returns(np.random.default_rng(0).normal(0.005, 0.01, 400))
    ends = np.log1p(predict("random-walk", [rising], horizon=16, paths=2000).paths[0, -1])
    assert ends.mean() == pytest.approx(0, abs=0.003)
    assert ends.std() == pytest.approx(0.04, rel=0.1)


def test_garch_and_har_expect_more_after_a_storm():
    storm, calm = (with_returns(0.01 * np.append(clustered(500), [size, -size] * 3)) for size in (3, 0.1))
    after_storm, after_calm = predict("garch", [storm, calm], paths=500).paths[:, 0].std(axis=1)
    assert after_storm > 2 * after_calm
    after_storm, after_calm = predict("har", [storm, calm]).variances[:, 0]
    assert after_storm > 2 * after_calm


@pytest.mark.parametrize("name", BASELINES)
def test_baselines_take_flat_short_and_tiny_series(name):
    unmoved = random_walk(40).assign(open=100.0, high=100.0, low=100.0, close=100.0)
    frames = [unmoved, random_walk(32), random_walk(32, price=1e-8)]
    (flat, usual, tiny), *_ = predict(name, frames, paths=10).parts.values()
    assert not flat.any()
    np.testing.assert_allclose(usual, tiny, rtol=0, atol=2e-5)  # the optimizer's tolerance


@pytest.mark.parametrize(
    "name",
    [
        "amazon/chronos-bolt-small",
        pytest.param("amazon/chronos-2", marks=pytest.mark.slow),
        pytest.param("google/timesfm-2.5-200m-pytorch", marks=pytest.mark.slow),
    ],
)
def test_a_peer_continues_a_wave_whatever_else_is_in_its_batch(name):
    try:
        locate(name)
    except CandlewickError:
        pytest.skip(f"the weights of {name} cannot be had from the Hub")
    wave = 100 + 10 * np.sin(np.arange(140) * np.pi / 6)
    frames = [random_walk(128).assign(close=wave[:128]), random_walk(200, price=1e-6)]
    model = load_model(name, name, StudyConfig())
    together, alone = (model.predict(inputs_of(batch, 12)).deciles for batch in (frames, frames[:1]))
    np.testing.assert_allclose(together[0, :, 4], wave[128:] / wave[127] - 1, atol=0.02)
    np.testing.assert_allclose(together[0], alone[0], atol=1e-4)
    assert -0.05 < together[1, 0, 0] < 0 < together[1, 0, -1] < 0.05


def test_timesfm_goes_to_the_chosen_device_on_a_machine_with_gpus(tmp_path):
    from timesfm.timesfm_2p5.timesfm_2p5_torch import TimesFM_2p5_200M_torch_module

    (tmp_path / "config.json").write_text('{"model_type": "timesfm"}')
    (tmp_path / "model.safetensors").touch()
    peer = load_model("peer", tmp_path, StudyConfig(device="cpu"))
    with (
        torch.device("meta"),
        mock.patch.multiple("torch.cuda", is_available=lambda: True, device_count=lambda: 8),
        mock.patch.object(TimesFM_2p5_200M_torch_module, "load_checkpoint"),
    ):
        assert (peer.network.model.device, peer.network.model.device_count) == (torch.device("cpu"), 1)


@pytest.mark.parametrize("generation", [2, 3])
def test_a_chronos_with_group_attention_never_sees_a_later_window(tmp_path, generation):
    from chronos import Chronos2Model, Chronos3Config, Chronos3Model
    from chronos.chronos2.config import Chronos2CoreConfig

    patches = dict.fromkeys(("input_patch_size", "input_patch_stride", "output_patch_size"), 8)
    forecasting = patches | {
        "use_reg_token": True,
        "context_length": 64,
        "quantiles": [step / 10 for step in range(1, 10)],
    }
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 2, "num_heads": 2}
    settings = sizes | {
        "chronos_config": forecasting,
        "chronos_pipeline_class": f"Chronos{generation}Pipeline",
    }
    model = (
        Chronos2Model(Chronos2CoreConfig(**settings))
        if generation == 2
        else Chronos3Model(Chronos3Config(**settings))
    )
    torch.manual_seed(0)
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    model.save_pretrained(tmp_path)

    candles = random_walk(60)
    edited = pd.concat([candles[:40], random_walk(60, seed=1)[40:]])
    before, after = (predict(tmp_path, [each[:40], each[20:]]).deciles for each in (candles, edited))
    np.testing.assert_allclose(before[0], after[0], atol=1e-6)
    assert np.abs(before[1] - after[1]).max() > 1e-3


def test_a_chronos_t5_folder_gives_seeded_paths(tmp_path):
    from transformers import T5Config, T5ForConditionalGeneration

    tokens = {
        "n_tokens": 64,
        "n_special_tokens": 2,
        "pad_token_id": 0,
        "eos_token_id": 1,
        "use_eos_token": True,
    }
    bins = {
        "tokenizer_class": "MeanScaleUniformBins",
        "tokenizer_kwargs": {"low_limit": 0.5, "high_limit": 1.5},
    }
    lengths = {"model_type": "seq2seq", "context_length": 64, "prediction_length": 8}
    sampling = {"num_samples": 2, "temperature": 1.0, "top_k": 50, "top_p": 1.0}
    config = T5Config(
        vocab_size=64, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2, decoder_start_token_id=0
    )
    config.chronos_config = tokens | bins | lengths | sampling
    T5ForConditionalGeneration(config).save_pretrained(tmp_path)
    first, second = (predict(tmp_path, [random_walk(40)], paths=7).paths for _ in range(2))
    assert first.shape == (1, 6, 7)
    assert load_model("peer", tmp_path, StudyConfig()).bars_read(1024, 6) == 64
    assert 0 < np.abs(first).max() < 0.7
    np.testing.assert_array_equal(first, second)


def test_tokenizer_errors_leave_out_padding_and_a_collapsed_codebook_shows(bundle):
    contexts = inputs_of([random_walk(100), random_walk(40, 1)], 1).contexts
    bars = [torch.from_numpy(Batch.of([context]).scores) for context in contexts]
    errors = torch.cat([bundle.tokenizer(each).full - each for each in bars], dim=1)
    assert fidelity(bundle.tokenizer, [each.numpy() for each in bars]).full["mae"] == pytest.approx(
        errors.abs().mean().item()
    )
    torch.nn.init.zeros_(bundle.tokenizer.to_latent.weight)
    assert fidelity(bundle.tokenizer, [each.numpy() for each in bars]).fine_codes == {
        "used": 1 / 256,
        "perplexity": 1,
    }


def test_realism_tells_good_imitations_from_bad():
    random = np.random.default_rng(0)
    slopes = random.normal(0, 0.2, (2, 200, 1, 1))
    real, alike = slopes * np.arange(12)[:, None] + random.normal(0, 0.05, (2, 200, 12, 6))
    good, bad = realism(real, alike, 0), realism(real, random.normal(3, 1, real.shape), 0)
    assert bad["discriminative_score"] < 0.1 < 0.35 < good["discriminative_score"]
    assert good["train_on_synthetic_rank_ic"] > max(bad["train_on_synthetic_rank_ic"] + 0.2, 0.5)


def test_tails_and_clustering_are_found_only_where_they_are():
    plain = stylised_facts(np.random.default_rng(0).normal(size=(200, 50)))
    wild = stylised_facts(clustered(10_000).reshape(200, 50))
    assert abs(plain["clustering"]) < 0.03 < 0.1 < wild["clustering"]
    assert abs(plain["excess_kurtosis"]) < 0.2 < 1 < wild["excess_kurtosis"]


@pytest.mark.slow
def test_garch_beats_the_last_price_on_real_candles(real_candles, tmp_path):
    data = real_candles / "corpus" / "forex" / "dukascopy"
    results = evaluate(data, ["garch"], tmp_path, windows=300, context=512, paths=100)
    assert results.verdict[0].startswith("garch is better than last-price")
    assert results.leaderboard["garch"]["coverage_80"].value == pytest.approx(0.8, abs=0.06)
