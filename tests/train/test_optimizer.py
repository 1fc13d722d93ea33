from copy import deepcopy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from candlewick import CandlewickError
from candlewick.train.config import StageConfig
from candlewick.train.distributed.backends import Replicated
from candlewick.train.optimizer import Optimizer, fresh_state, orthogonalise
from tests.support import random_bundle
from tests.train.support import ONE_CPU, SMALL, Ranks, assert_equal_to_rounding, train


def optimizer_of(model):
    config = StageConfig(optimizer="muon", lr=0.01, weight_decay=0.1)
    optimizer = Optimizer(
        dict(model.named_parameters()), config, Replicated(ONE_CPU, False, 1), ONE_CPU, False
    )
    for group in optimizer.param_groups:
        optimizer.state.update({p: fresh_state(group, p, 0) for p in group["params"]})
    return optimizer


def give_gradients(model, seed, scale=1.0):
    generator = torch.Generator().manual_seed(seed)
    for parameter in model.parameters():
        parameter.grad = scale * torch.randn(parameter.shape, generator=generator)


@given(st.integers(2, 40), st.booleans(), st.integers(-8, 8), st.integers(0, 99))
def test_orthogonalising_keeps_the_directions_and_evens_out_their_sizes(rows, tall, exponent, seed):
    matrices = torch.randn(3, rows, 2 * rows + 4, generator=torch.Generator().manual_seed(seed))
    matrices = matrices.mT if tall else matrices
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    sizes = left.mT @ orthogonalise(matrices * 10.0**exponent) @ right.mT
    diagonal = sizes.diagonal(dim1=1, dim2=2)
    torch.testing.assert_close(sizes, diagonal.diag_embed(), atol=1e-3, rtol=0)
    assert 0.65 < diagonal.min() <= diagonal.max() < 1.25


def test_hidden_matrices_follow_torchs_muon_one_by_one_and_the_rest_its_adamw():
    model = random_bundle().predictor
    start, twin, ours = deepcopy(model), deepcopy(model), optimizer_of(model)
    pieces = {"qkv": 3, "kv": 2, "gate_up": 2, "out": 1, "down": 1, "query": 1}
    hidden, rest = {}, []
    for name, p in twin.named_parameters():
        if p.ndim == 2 and (count := pieces.get(name.split(".")[-2])):
            hidden[p] = p.detach().chunk(count)
        else:
            rest.append({"params": [p], "weight_decay": 0.1 * (p.ndim > 1)})
    matrices = [matrix for each in hidden.values() for matrix in each]
    muon = torch.optim.Muon(matrices, 0.01, weight_decay=0.1, momentum=0.9, adjust_lr_fn="match_rms_adamw")
    adamw = torch.optim.AdamW(rest, 0.01, (0.9, 0.95))
    for seed in range(4):
        give_gradients(model, seed)
        give_gradients(twin, seed)
        for whole, parts in hidden.items():
            for part, gradient in zip(parts, whole.grad.chunk(len(parts)), strict=True):
                part.grad = gradient
        for optimizer in (ours, muon, adamw):
            optimizer.step()
    for before, after, expected in zip(*(each.parameters() for each in (start, model, twin)), strict=True):
        tolerance = 0.04 if expected in hidden else 1e-4  # torch orthogonalises in bfloat16
        assert (after - expected).norm() < tolerance * (expected - before).norm()


def test_a_gradient_scale_clips_and_a_found_infinity_skips():
    plain, guarded = random_bundle().tokenizer, random_bundle().tokenizer
    for model, steps in ((plain, [(0, 1), (1, 1)]), (guarded, [(0, 1), (5, torch.nan), (1, 8)])):
        optimizer = optimizer_of(model)
        for seed, scale in steps:
            give_gradients(model, seed, scale)
            optimizer.grad_scale = torch.tensor(float(scale))
            optimizer.found_inf = optimizer.grad_scale.isnan().float()
            optimizer.step()
    torch.testing.assert_close(guarded.state_dict(), plain.state_dict(), rtol=0, atol=0)


def test_muon_is_refused_with_lora(shards, finished_run, tmp_path):
    with pytest.raises(CandlewickError, match=r"predictor\.optimizer=adamw"):
        train(shards, tmp_path, ["lora.rank=2", "predictor.optimizer=muon"], model=finished_run / "model")


@pytest.mark.slow
def test_ranks_that_do_not_divide_the_matrices_give_the_single_process_result(shards, tmp_path):
    overrides = [*SMALL, "batch_size=6", "micro_batch_size=2", "tokenizer.architecture.ff_dim=37"]
    train(shards, tmp_path / "single", overrides)
    with Ranks(3) as ranks:
        for strategy in ("ddp", "zero1", "zero3"):
            ranks.train(shards, tmp_path / strategy, [*overrides, f"strategy={strategy}"])
            assert_equal_to_rounding(tmp_path / strategy, tmp_path / "single")
