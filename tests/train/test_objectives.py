import pytest
import torch
from safetensors.torch import load_file

from candlewick.model.bundle import Bundle
from candlewick.train.data.windows import Batch
from candlewick.train.plan.cost import activation_bytes, parameter_count
from candlewick.train.step.objectives import PredictorObjective, TokenizerObjective
from tests.support import PARITY, random_bundle
from tests.train.support import planned

DROPOUT = {"ffn_dropout_p": 0.2, "resid_dropout_p": 0.2, "attn_dropout_p": 0.2}


def batch_of(bars, context=0):
    count, window, _ = bars.shape
    scored = (torch.arange(window) >= context).expand(count, -1)
    calendar = torch.ones(count, window, 5, dtype=torch.int32)
    return Batch(bars, calendar, scored, torch.full((count,), window), torch.zeros(count), 1 / scored.sum())


def objective_of(stage, bundle, **options):
    if stage == "tokenizer":
        return TokenizerObjective(bundle.tokenizer, **options).train()
    return PredictorObjective(bundle.predictor, bundle.tokenizer, sampled_coarse=1.0, **options).train()


def loss_of(objective, batch):
    return objective(batch).parts["loss"].sum() * batch.weight


def test_the_tokenizer_loss_and_its_gradient_match_the_official_ones():
    expected, tokenizer = load_file(PARITY / "expected.safetensors"), Bundle.load(PARITY).tokenizer
    loss = loss_of(TokenizerObjective(tokenizer), batch_of(expected["x"]))
    loss.backward()
    torch.testing.assert_close(loss, expected["tokenizer_loss"], atol=1e-4, rtol=0)
    torch.testing.assert_close(tokenizer.embed.weight.grad, expected["embed_weight_grad"], atol=1e-4, rtol=0)


@pytest.mark.parametrize(("columns", "error"), [(slice(0, 4), 0), (slice(4, 6), 0), (1, 0.1), (3, 0.3)])
def test_the_loss_on_moves_ignores_volume_and_an_error_that_anchoring_removes(columns, error):
    tokenizer, bars = random_bundle().tokenizer, torch.randn(2, 20, 6)
    decoded, batch = bars.clone(), batch_of(bars, context=1)
    decoded[..., columns] += 0.4
    tokenizer.head.register_forward_hook(lambda *_: decoded.repeat(2, 1, 1))
    plain, weighted = (TokenizerObjective(tokenizer, weight) for weight in (0, 3))
    assert weighted(batch).parts["mae_moves"].sum() * batch.weight == pytest.approx(error, abs=1e-5)
    assert (loss_of(weighted, batch) - loss_of(plain, batch)).item() == pytest.approx(3 * error, abs=1e-5)


def test_the_predictor_loss_is_the_mean_cross_entropy_of_the_bars_after_the_context():
    expected, bundle = load_file(PARITY / "expected.safetensors"), Bundle.load(PARITY)
    batch = batch_of(expected["x"], context=30)._replace(conditions=expected["calendar"])
    entropies = [
        torch.nn.functional.cross_entropy(expected[f"{kind}_logits"][0, 29:], expected[f"{kind}_ids"][0, 30:])
        for kind in ("coarse", "fine")
    ]
    objective = PredictorObjective(bundle.predictor, bundle.tokenizer, sampled_coarse=1.0).eval()
    assert loss_of(objective, batch).item() == pytest.approx(sum(entropies).item() / 2, abs=1e-4)


@pytest.mark.parametrize("training", [True, False])
def test_tokens_and_logits_do_not_see_later_bars(training):
    bundle, bars = random_bundle(**DROPOUT), torch.randn(3, 40, 6)
    objective = objective_of("predictor", bundle).train(training)
    logits = []
    for head in (bundle.predictor.coarse_logits, bundle.predictor.fine_head):
        head.register_forward_hook(lambda _, __, output: logits.append(output.view(3, 39, -1)))
    outcomes = []
    for version in (bars, torch.cat([bars[:, :25], -bars[:, 25:]], 1)):
        torch.manual_seed(0)
        outcomes.append(objective(batch_of(version, context=1)))
    before, after = outcomes
    assert torch.equal(before.coarse[:, :25], after.coarse[:, :25])
    assert torch.equal(before.fine[:, :25], after.fine[:, :25])
    assert torch.equal(logits[0][:, :25], logits[2][:, :25])
    # In validation the fine head at 24 is given bar 25's true coarse token, as it should be.
    assert torch.equal(logits[1][:, : 24 + training], logits[3][:, : 24 + training])
    assert not torch.equal(logits[0][:, 25:], logits[2][:, 25:])


@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_the_fine_head_gets_that_share_of_coarse_tokens_from_the_models_own_distribution(share):
    bundle = random_bundle()
    with torch.no_grad():
        bundle.predictor.coarse_logits.weight.zero_()
        bundle.predictor.coarse_logits.bias.fill_(-99)[[0, 255]] = torch.tensor([0.25, 0.75]).log()
    seen = []
    bundle.predictor.coarse_embedding.register_forward_hook(lambda _, tokens, __: seen.append(tokens[0]))
    objective = PredictorObjective(bundle.predictor, bundle.tokenizer, share).train()
    true = objective(batch_of(torch.randn(32, 200, 6))).coarse.roll(-1, 1)
    usable = (true != 0) & (true != 255)
    given = seen[-1][usable]
    assert (given == true[usable]).float().mean() == pytest.approx(1 - share, abs=0.02)
    assert (given == 255).float().mean() == pytest.approx(0.75 * share, abs=0.02)


@pytest.mark.parametrize("stage", ["tokenizer", "predictor"])
def test_padding_changes_no_loss(stage):
    objective, batch = objective_of(stage, random_bundle()).eval(), batch_of(torch.randn(2, 30, 6), context=5)
    padded = batch_of(torch.cat([batch.bars, 5 * torch.randn(2, 9, 6)], 1), context=5)
    padded = padded._replace(scored=padded.scored & (torch.arange(39) < 30))
    torch.testing.assert_close(objective(padded).parts, objective(batch).parts)


@pytest.mark.parametrize("stage", ["tokenizer", "predictor"])
def test_training_works_after_validation_in_inference_mode(stage):
    objective, batch = objective_of(stage, random_bundle()), batch_of(torch.randn(2, 30, 6), context=5)
    with torch.inference_mode():
        objective(batch)
    loss_of(objective, batch).backward()
    assert all(p.grad is not None and p.grad.isfinite().all() for p in objective.parameters())


@pytest.mark.parametrize("stage", ["tokenizer", "predictor"])
@pytest.mark.parametrize("bf16", [False, True])
def test_a_training_step_traces_as_one_graph_and_only_once(stage, bf16):
    torch.compiler.reset()
    objective = objective_of(stage, random_bundle(**DROPOUT), bf16=bf16)
    compiled = torch.compile(objective.forward, fullgraph=True, dynamic=False, backend="aot_eager")
    for stance in ("default", "fail_on_recompile"):
        batch, losses = batch_of(torch.randn(2, 16, 6), context=5), []
        for forward in (compiled, objective):
            torch.manual_seed(0)
            with torch.compiler.set_stance(stance):
                losses.append(loss_of(forward, batch))
            losses[-1].backward()
        torch.testing.assert_close(*losses, rtol=0.02 if bf16 else 1e-5, atol=0)


def kept_for_backward(forward, batch):
    """By the address of their storage."""
    kept = {}

    def note(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        forward(batch)
    return kept


@pytest.mark.slow
def test_the_compiled_small_predictor_keeps_under_5_gb_at_64_windows_of_512_bars(monkeypatch):
    torch.compiler.reset()
    bundle = random_bundle("small", attn_dropout_p=0)  # only a GPU's fused attention has dropout
    objective = objective_of("predictor", bundle, bf16=True)
    compiled = torch.compile(objective.forward, dynamic=False, backend="aot_eager_decomp_partition")
    monkeypatch.setattr("candlewick.model.layers.attends_by_products", lambda *_: False)  # as on a GPU
    kept = kept_for_backward(compiled, batch_of(torch.randn(1, 37, 6), context=5)).values()
    activations = sum(each.untyped_storage().nbytes() for each in kept if 37 in each.shape) / 37 * 64 * 512
    weights = 14 * parameter_count(bundle.predictor.config)  # with two moments and a bfloat16 copy
    print(f"{activations / 1e9:.2f} GB of activations, {weights / 1e9:.2f} GB of weights")
    assert 3e9 < activations + weights < 5e9


@pytest.mark.parametrize("stage", ["tokenizer", "predictor"])
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_the_memory_estimate_is_near_what_backward_keeps(shards, stage, precision):
    config = planned(shards, "model=mini", "window=256", f"precision={precision}")
    objective = objective_of(stage, random_bundle("mini"), bf16=precision == "bf16")
    kept = kept_for_backward(objective, batch_of(torch.randn(2, 256, 6), context=5))
    weights = {p.untyped_storage().data_ptr() for p in objective.parameters()}
    measured = sum(each.untyped_storage().nbytes() for at, each in kept.items() if at not in weights)
    if precision == "bf16":  # the casts of the weights are estimated apart
        measured -= 2 * parameter_count(objective.model.config)
    assert 2 * activation_bytes(config, stage) == pytest.approx(measured, rel=0.25)
    assert parameter_count(objective.model.config) == sum(p.numel() for p in objective.parameters())
