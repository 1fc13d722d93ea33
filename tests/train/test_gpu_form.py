"""Training in the form that a GPU gives it, as far as a CPU can run that."""

import gc
import weakref
from contextlib import nullcontext
from unittest import mock

import pytest
import torch
import torch.distributed as dist

from candlewick import export
from candlewick.train.config import STAGES
from candlewick.train.data import loader
from candlewick.train.data.windows import Batch, Windows
from candlewick.train.distributed.backends import Replicated
from candlewick.train.metrics.totals import Totals
from candlewick.train.models import build_predictor, build_tokenizer
from candlewick.train.optimizer import Optimizer
from candlewick.train.step.module import TrainingModule
from candlewick.train.step.objectives import PredictorObjective, TokenizerObjective
from candlewick.train.world import World
from candlewick_data.shards import Shards
from tests.train.support import DROPOUT, SMALL, as_on_a_gpu, assert_equal_to_rounding, metrics, planned, train

ACCUMULATED = [*SMALL, *DROPOUT, "micro_batch_size=2"]


def train_as_on_a_gpu(shards, run, overrides):
    with as_on_a_gpu():
        return train(shards, run, [*overrides, "loader.workers=2"])


@pytest.fixture(scope="module")
def plain(shards, tmp_path_factory):
    run = tmp_path_factory.mktemp("plain")
    train(shards, run, ACCUMULATED)
    return run


@pytest.mark.parametrize("strategy", ["ddp", "zero1", "zero2", "zero3"])
def test_the_gpus_form_gives_the_plain_result(two_ranks, shards, plain, tmp_path, strategy):
    two_ranks.call(train_as_on_a_gpu, shards, tmp_path, [*ACCUMULATED, f"strategy={strategy}"])
    assert_equal_to_rounding(tmp_path, plain)


def test_the_gpus_defaults_track_float32(two_ranks, shards, tmp_path):
    gentle = [*SMALL, "tokenizer.lr=1e-3", "predictor.lr=1e-3"]
    two_ranks.call(
        train_as_on_a_gpu, shards, tmp_path / "fast", [*gentle, "strategy=zero1", "precision=bf16"]
    )
    train(shards, tmp_path / "exact", [*gentle, "micro_batch_size=4"])
    for stage in STAGES:
        fast, exact = (
            [row["loss"] for row in metrics(tmp_path / run, stage, "train")] for run in ("fast", "exact")
        )
        assert fast != exact
        assert fast == pytest.approx(exact, abs=0.05)


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize(
    ("optimizer", "inputs"), [("muon", "levels"), ("adamw", "levels"), ("muon", "moves")]
)
def test_a_step_keeps_everything_on_its_device_and_reads_nothing_back(shards, stage, optimizer, inputs):
    """Tensors on the meta device have no values, and do not mix with those of the CPU."""
    config, world = (
        planned(shards, *ACCUMULATED, f"{stage}.optimizer={optimizer}", f"inputs={inputs}"),
        World(torch.device("meta")),
    )
    windows, tokenizer = Windows(Shards(shards), config, stage, "train"), build_tokenizer(config, None, None)
    objective = TokenizerObjective(tokenizer.to("meta"), move_weight=1)
    if stage == "predictor":
        objective = PredictorObjective(build_predictor(config, None, None).to("meta"), tokenizer, 0.5)
    totals, backend = Totals(windows, world), Replicated(world, False, 1)
    parameters = dict(objective.train().model.named_parameters())
    backend.strategy.optimizers = [Optimizer(parameters, config.stage(stage), backend, world, bf16=True)]
    backend.restore({p: {} for p in parameters.values()}, 0)
    batch = Batch._make(tensor.to("meta") for tensor in windows.batch(0, 0, 8))

    with mock.patch("torch.autocast", return_value=nullcontext()):  # which refuses the meta device
        outcome = objective(batch)
    (outcome.parts["loss"].sum() * batch.weight).backward()
    backend.clip_gradients()
    backend.strategy.optimizers[0].step()
    totals.add(batch, outcome)
    assert backend.gradient_norm().is_meta
    assert all(p.grad.is_meta for p in parameters.values())
    with pytest.raises(NotImplementedError, match="meta tensor"):
        totals.read()


def tokenizer_weights_alive_at_each_fork(shards, run, strategy):
    weights, alive = [], []
    start, data_loader = TrainingModule.on_fit_start, loader.DataLoader

    def noted_start(self):
        weights.extend(map(weakref.ref, self.parameters()))
        start(self)

    def noted_loader(*arguments, **options):
        alive.append(sum(weight() is not None for weight in weights))
        return data_loader(*arguments, **options)

    gc.disable()  # or a chance collection could hide the fault
    try:
        with (
            mock.patch.object(TrainingModule, "on_fit_start", noted_start),
            mock.patch.object(loader, "DataLoader", noted_loader),
        ):
            train_as_on_a_gpu(shards, run, [*SMALL, f"strategy={strategy}"])
    finally:
        gc.enable()
    return alive if weights else None


@pytest.mark.parametrize("strategy", ["ddp", "zero1", "zero2", "zero3"])
def test_the_first_stage_is_freed_before_the_second_forks_its_workers(two_ranks, shards, tmp_path, strategy):
    assert two_ranks.call(tokenizer_weights_alive_at_each_fork, shards, tmp_path, strategy) == [[0, 0]] * 2


def test_a_step_on_a_gpu_seeds_the_cpus_generator_too(shards, tmp_path):
    seeds, training_step = [], TrainingModule.training_step

    def step_on_a_gpu(self, batch, batch_idx):
        with mock.patch.object(torch.Tensor, "is_cuda", True), mock.patch("torch.cuda.manual_seed") as on_gpu:
            outputs = training_step(self, batch, batch_idx)
        seeds.append((on_gpu.call_args.args[0], torch.initial_seed()))
        return outputs

    with mock.patch.object(TrainingModule, "training_step", step_on_a_gpu):
        train(shards, tmp_path, SMALL)
    assert len(set(seeds)) == 6 + 8
    assert all(on_gpu == on_cpu for on_gpu, on_cpu in seeds)


def steps_until_each_vote_was_read(shards, run):
    steps, waits, start_vote, training_step = [], [], World.start_vote, TrainingModule.training_step

    def counted_step(self, *arguments):
        steps.append(None)
        return training_step(self, *arguments)

    def watched_vote(self, wishes):
        cast_at, result = len(steps), start_vote(self, wishes)
        return lambda: waits.append(len(steps) - cast_at) or result()

    with (
        mock.patch.object(World, "start_vote", watched_vote),
        mock.patch.object(TrainingModule, "training_step", counted_step),
        mock.patch.object(dist, "broadcast", wraps=dist.broadcast) as broadcast,
    ):
        train(shards, run, SMALL)
    return waits, broadcast.call_count


def test_ranks_do_not_wait_for_each_other_between_steps(two_ranks, shards, tmp_path):
    (waits, broadcasts), _ = two_ranks.call(steps_until_each_vote_was_read, shards, tmp_path)
    assert waits == [1] * (6 + 8)
    assert broadcasts == 0  # Lightning's own, which would ask in every step whether a SIGTERM has come


def test_a_run_on_the_cpu_is_compared_and_calibrated_there(shards, finished_run, tmp_path):
    tuning = ["accelerator=cpu", "window=32", "predictor.steps=1", "calibration.effort=0.03"]
    with mock.patch("candlewick.devices.gpu_fault", side_effect=AssertionError("looked for a GPU")):
        messages = train(shards, tmp_path / "run", tuning, model=finished_run / "model")
        export(tmp_path / "run", tmp_path / "last", "last")
    assert "Calibrating" in messages
    assert "CRPS of the close" in messages
