"""Every strategy, on two real CPU ranks, against one process."""

import os
import time
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist

from candlewick import CandlewickError
from candlewick.train.config import MachineConfig
from candlewick.train.distributed.launch import launch
from tests.support import candlewick
from tests.train.support import DROPOUT, SMALL, STRATEGIES, assert_equal_to_rounding, metrics, train, wait_for

# Two micro-batches for each of two ranks, and a limit that every gradient exceeds.
ACCUMULATED = [*SMALL, *DROPOUT, "micro_batch_size=2", "tokenizer.clip=0.05", "predictor.clip=0.05"]


@pytest.fixture(scope="module")
def single(shards, tmp_path_factory):
    run = tmp_path_factory.mktemp("single")
    train(shards, run, ACCUMULATED)
    return run


@pytest.mark.parametrize(
    "machine",
    [
        *([f"strategy={strategy}"] for strategy in STRATEGIES),
        ["offload=true", "activation_checkpointing=true"],
        ["strategy=zero3", "offload=true", "activation_checkpointing=true"],
    ],
    ids=" ".join,
)
def test_two_ranks_give_the_single_process_result(two_ranks, shards, single, tmp_path, machine):
    two_ranks.train(shards, tmp_path, [*ACCUMULATED, *machine])
    assert_equal_to_rounding(tmp_path, single)
    for stage in ("tokenizer", "predictor"):
        # Adam and clipping would both hide a gradient of the wrong scale, but its norm shows it.
        for split, name in (("train", "gradient_norm"), ("train", "loss"), ("validation", "loss")):
            ours, theirs = ([row[name] for row in metrics(run, stage, split)] for run in (tmp_path, single))
            assert ours == pytest.approx(theirs, rel=1e-3)
        assert min(row["gradient_norm"] for row in metrics(single, stage, "train")) > 0.05


def test_the_predictor_loss_does_not_depend_on_how_a_batch_is_divided(shards, finished_run, tmp_path):
    tuning = [
        "window=32",
        "batch_size=8",
        "predictor.steps=2",
        "predictor.sampled_coarse=0",
        "calibration.effort=0.03",
    ]
    norms = []
    for size in (8, 1):
        train(
            shards, tmp_path / str(size), [*tuning, f"micro_batch_size={size}"], model=finished_run / "model"
        )
        norms.append(metrics(tmp_path / str(size), "predictor", "train")[0]["gradient_norm"])
    assert norms[0] == pytest.approx(norms[1], rel=1e-4)


BF16_STEP = [*SMALL, "precision=bf16", "tokenizer.steps=1", "predictor.steps=1"]


@pytest.mark.parametrize("optimizer", ["muon", "adamw"])
def test_bf16_under_zero_2_is_autocast_as_under_ddp(two_ranks, shards, tmp_path, optimizer):
    short = [*BF16_STEP, f"tokenizer.optimizer={optimizer}", f"predictor.optimizer={optimizer}"]
    for each in ("ddp", "zero2"):
        two_ranks.train(shards, tmp_path / each, [*short, f"strategy={each}"])
    assert_equal_to_rounding(tmp_path / "zero2", tmp_path / "ddp")


def train_with_the_linear_layer_of_zero_3(shards, run, overrides):
    os.environ["DS_ACCELERATOR"] = "cpu"
    from deepspeed.runtime.zero.linear import zero3_linear_wrap

    with mock.patch("torch.nn.functional.linear", zero3_linear_wrap):
        train(shards, run, overrides)


def test_bf16_under_zero_3_is_autocast_as_under_ddp(two_ranks, shards, tmp_path):
    """Its hooks add up gradients in another order. Whether bfloat16 magnifies that last bit, and so changes
    the trained weights and their tokens, is chance. The forward pass must be the same to the bit."""
    for each in ("ddp", "zero3"):
        overrides = [*BF16_STEP, "tokenizer.lr=0", f"strategy={each}"]
        two_ranks.call(train_with_the_linear_layer_of_zero_3, shards, tmp_path / each, overrides)
    for stage in ("tokenizer", "predictor"):
        (ours,), (theirs,) = (metrics(tmp_path / each, stage, "train") for each in ("zero3", "ddp"))
        assert ours["loss"] == theirs["loss"]
        assert ours["gradient_norm"] == pytest.approx(theirs["gradient_norm"], rel=1e-4)


def watched_training(shards, run, overrides):
    """The windows that this rank got in each step, and its weights at the end of each stage."""
    from candlewick.train.step.module import TrainingModule

    seen, weights, training_step = [], [], TrainingModule.training_step

    def watched_step(self, batch, batch_idx):
        seen.extend((self.stage, self.state.step, window.numpy().tobytes()) for window in batch.bars)
        return training_step(self, batch, batch_idx)

    def keep_weights(self):
        weights.append(torch.cat([p.detach().flatten() for p in self.parameters()]).tolist())

    with mock.patch.multiple(TrainingModule, training_step=watched_step, on_train_end=keep_weights):
        train(shards, run, overrides)
    return seen, weights


@pytest.mark.parametrize("strategy", ["ddp", "zero2"])
def test_ranks_with_loader_workers_share_out_each_step_and_agree(two_ranks, shards, tmp_path, strategy):
    overrides = [*SMALL, "micro_batch_size=2", f"strategy={strategy}", "loader.workers=2"]
    (first, weights), (second, other_weights) = two_ranks.call(
        watched_training, shards, tmp_path / "two", overrides
    )
    assert len(weights) == 2
    assert weights == other_weights
    assert len({*first, *second}) == len(first) + len(second) == 8 * (6 + 8)
    alone, _ = watched_training(shards, tmp_path / "one", SMALL)
    assert {*first, *second} == set(alone)


def test_a_batch_that_the_ranks_cannot_share_is_refused_by_all(two_ranks, shards, tmp_path):
    with pytest.raises(CandlewickError, match="multiple of 2"):
        two_ranks.train(shards, tmp_path, [*SMALL, "batch_size=7"])


@pytest.mark.slow
def test_the_command_starts_its_own_ranks(shards, single, tmp_path):
    candlewick("pretrain", "--data", shards, "--out", tmp_path, *ACCUMULATED, "strategy=zero1", "devices=2")
    assert_equal_to_rounding(tmp_path, single)
    refused = candlewick("pretrain", "--data", shards, "--out", tmp_path, "seed=1", "devices=2", check=False)
    assert refused.returncode == 1
    assert refused.stderr.count("seed=0, not 1") == 1
    assert "Traceback" not in refused.stderr


def thread_ids():
    """Not names, which threads give themselves only once they run."""
    return {task.name for task in Path("/proc/self/task").iterdir()}


def launch_and_see_its_threads_end():
    launch(lambda _: None, MachineConfig())  # the default group's threads stay
    before, kept = thread_ids(), []
    # The world is kept, as Lightning's reference cycles keep it.
    launch(lambda world: kept.append((world, thread_ids() - before)), MachineConfig())
    ((_, started),) = kept
    wait_for(lambda: not started & thread_ids(), seconds=10)  # a joined thread is listed a moment longer
    return started


def test_the_threads_that_ranks_agree_through_end_with_the_work(two_ranks):
    """One that outlived it could abort the process as Python exits, and fail a finished run."""
    assert all(two_ranks.call(launch_and_see_its_threads_end))


def when_it_joined_and_began():
    new_group, moments = dist.new_group, []

    def join_slowly(**options):
        group = new_group(**options)
        time.sleep(0.5 * dist.get_rank())
        moments.append(time.monotonic())
        return group

    with mock.patch.object(dist, "new_group", join_slowly):
        launch(lambda _: moments.append(time.monotonic()), MachineConfig())
    return moments


def test_no_rank_begins_before_all_have_joined(two_ranks):
    """One that failed at once would hang up on the others, whose errors would then hide the cause."""
    joined, began = zip(*two_ranks.call(when_it_joined_and_began), strict=True)
    assert max(joined) < min(began)
