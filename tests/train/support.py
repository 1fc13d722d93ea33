"""Small runs, the ranks that carry them out, and faults to inject into them."""

import json
import logging
import os
import resource
import socket
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, nullcontext
from multiprocessing import get_context
from unittest import mock

import torch
from safetensors.torch import load_file

from candlewick import finetune, pretrain
from candlewick.train.plan.resolve import make_plan
from candlewick.train.world import World
from candlewick_data.prepare import PrepareConfig, prepare
from candlewick_data.settings import build_settings, read_settings
from candlewick_data.shards import Shards
from tests.support import random_walk

ONE_CPU = World(torch.device("cpu"))
STRATEGIES = ["ddp", "zero1", "zero2", "zero3"]
QUICK = [
    "accelerator=cpu",
    "window=32",
    "batch_size=8",
    "validation.windows=8",
    "calibration.effort=0",
    "log_every_steps=2",
]
SMALL = [
    *QUICK,
    *("model=tiny", "tokenizer.steps=6", "predictor.steps=8", "validation.every_steps=4"),
    *("tokenizer.warmup_steps=2", "predictor.warmup_steps=2"),
]
DROPOUT = [
    f"{stage}.architecture.{kind}_dropout_p=0.1"
    for stage in ("tokenizer", "predictor")
    for kind in ("ffn", "resid", "attn")
] + ["predictor.architecture.token_dropout_p=0.1"]


def settings(*overrides):
    return read_settings(overrides=overrides)


def make_shards(folder, series, *overrides):
    """`series` maps paths such as "stock/us/1d/A" to candles."""
    for name, candles in series.items():
        file = folder / "candles" / f"{name}.parquet"
        file.parent.mkdir(parents=True, exist_ok=True)
        candles.to_parquet(file)
    prepare([folder / "candles"], folder / "shards", build_settings(PrepareConfig, settings(*overrides)))
    return folder / "shards"


def two_markets(seed=0):
    return {
        "stock/us/1h/A": random_walk(3000, seed),
        "stock/us/1h/B": random_walk(3000, seed + 1),
        "crypto/binance/1h/C": random_walk(3000, seed + 2),
    }


def metrics(run, stage, split):
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [row for row in rows if (row["stage"], row["split"]) == (stage, split)]


def checkpoints(run, stage):
    return sorted((run / "checkpoints").glob(f"{stage}-*"))


def final_state(run):
    """The frozen tokenizer, and the weights and moments of each stage's last checkpoint."""
    files = [run / "tokenizer" / "model.safetensors", run / "model" / "predictor" / "model.safetensors"]
    for stage in ("tokenizer", "predictor"):
        files += sorted(checkpoints(run, stage)[-1].glob("*.safetensors"))
    return [load_file(file) for file in files]


def assert_identical(run, other):
    torch.testing.assert_close(final_state(run), final_state(other), rtol=0, atol=0)


def assert_equal_to_rounding(run, other):
    for ours, theirs in zip(final_state(run), final_state(other), strict=True):
        assert ours.keys() == theirs.keys()
        ours, theirs = (
            torch.cat([each[name].flatten().double() for name in each]) for each in (ours, theirs)
        )
        assert (ours - theirs).norm() < 1e-4 * theirs.norm()


@contextmanager
def as_on_a_gpu():
    """Gives a CPU the step that a GPU runs: heads on every bar, fused attention and overlapped ZeRO."""
    os.environ["DS_ACCELERATOR"] = "cpu"
    from candlewick.train.distributed import zero

    strategy = zero._AnyDeviceStrategy

    def overlapping(config, **options):
        config["zero_optimization"]["overlap_comm"] = True
        return strategy(config=config, **options)

    with (
        mock.patch("candlewick.train.step.objectives._worth_scoring", return_value=...),
        mock.patch("candlewick.model.layers.attends_by_products", return_value=False),
        mock.patch.object(zero, "_AnyDeviceStrategy", overlapping),
    ):
        yield


def train(data, out, overrides, fault=None, model=None):
    """Trains in this process, and returns the messages."""
    messages = []
    handler = logging.Handler()
    handler.emit = lambda record: messages.append(record.getMessage())
    logger = logging.getLogger("candlewick")
    with (
        mock.patch.object(logger, "handlers", [handler]),
        # ZeRO-3 replaces this for good, with one that rounds otherwise. Later tests must not inherit that.
        mock.patch("torch.nn.functional.linear", torch.nn.functional.linear),
        _injected(*fault) if fault else nullcontext(),
    ):
        logger.setLevel(logging.INFO)
        try:
            if model:
                finetune(model, data, out, settings(*overrides))
            else:
                pretrain(data, out, settings(*overrides))
        finally:
            logger.setLevel(logging.NOTSET)
    return "\n".join(messages)


@contextmanager
def _injected(kind, stage, steps, *details):
    """Makes something go wrong in those steps, on one rank alone."""
    from candlewick.train.step.module import TrainingModule

    training_step, limits = TrainingModule.training_step, resource.getrlimit(resource.RLIMIT_FSIZE)

    def faulty_step(self, batch, batch_idx):
        due = self.stage == stage and self.state.step in steps
        last_rank = self.global_rank == self.trainer.world_size - 1
        if due and kind == "full disk":
            resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
        # Several ranks read their vote a step after they cast it, so their signal must come a step sooner.
        stops_at = self.state.step + (self.trainer.world_size > 1)
        if self.stage == stage and stops_at in steps and last_rank and kind == "signal":
            os.kill(os.getpid(), *details)
        if due and last_rank and kind == "infinite loss":
            batch = batch._replace(weight=batch.weight * torch.inf)
        outputs = training_step(self, batch, batch_idx)
        if due and last_rank and kind == "nan gradient":
            outputs["loss"].register_hook(lambda gradient: gradient * torch.nan)
        return outputs

    with mock.patch.object(TrainingModule, "training_step", faulty_step):
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)


class Ranks:
    """Processes that stay joined as the ranks of one world, since starting them takes seconds."""

    def __init__(self, size):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        self.pools = [
            ProcessPoolExecutor(1, get_context("spawn"), _become_rank, (rank, size, port))
            for rank in range(size)
        ]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for pool in self.pools:
            pool.shutdown()

    def call(self, function, *arguments, **options):
        """Every rank's result. If one raises, all must raise the same."""
        futures = [pool.submit(function, *arguments, **options) for pool in self.pools]
        errors = [future.exception(timeout=240) for future in futures]
        assert len({repr(error) for error in errors}) == 1, errors
        return [future.result() for future in futures]

    def train(self, *arguments, **options):
        return self.call(train, *arguments, **options)[0]


def _become_rank(rank, size, port):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(size), LOCAL_WORLD_SIZE=str(size))
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), GLOO_SOCKET_IFNAME="lo")
    torch.set_num_threads(1)


def planned(shards, *overrides, world=ONE_CPU):
    return make_plan(settings(*overrides), {}, Shards(shards), world, None).config


def wait_for(condition, seconds=240, every=0.02):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(every)
