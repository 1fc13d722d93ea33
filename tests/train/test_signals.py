"""Signals at the worst moments, and the processes that must neither die of them nor linger."""

import gc
import multiprocessing
import os
import signal
import sys
from contextlib import contextmanager
from unittest import mock

import pytest
from lightning.pytorch.strategies import Strategy

from candlewick.train.config import MachineConfig
from candlewick.train.distributed.launch import launch
from candlewick.train.signals import catching_stop_signals
from candlewick.train.step.module import TrainingModule
from candlewick_data.errors import CandlewickError, Interrupted
from tests.train.support import SMALL, train, wait_for

WITH_WORKERS = [*SMALL, "loader.workers=2"]


@contextmanager
def failing_if_stuck(seconds):
    previous = signal.signal(signal.SIGALRM, lambda *_: pytest.fail("deadlocked"))
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, previous)


def test_a_second_signal_may_interrupt_any_line_of_the_handler(shards, tmp_path):
    """A rank gets two at once: one from the terminal or Slurm, and one from its launcher."""
    training_step, interrupted_lines = TrainingModule.training_step, []

    def signal_again(frame, *_):
        interrupted_lines.append(frame.f_lineno)
        signal.raise_signal(signal.SIGTERM)
        return signal_again

    def signalled_step(self, batch, batch_idx):
        with failing_if_stuck(30):
            sys.settrace(signal_again)
            try:
                signal.raise_signal(signal.SIGTERM)
            finally:
                sys.settrace(None)
        return training_step(self, batch, batch_idx)

    with (
        mock.patch.object(TrainingModule, "training_step", signalled_step),
        pytest.raises(Interrupted, match="step 1"),
    ):
        train(shards, tmp_path, SMALL)
    assert interrupted_lines


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_loader_workers_outlive_a_signal_that_comes_as_they_start(shards, tmp_path, number):
    signalled = tmp_path / "signalled"

    def signal_the_worker(*_):
        signalled.touch()
        os.kill(os.getpid(), number)

    # torch calls this in a worker, after setting its own handlers and before `worker_init_fn`.
    with mock.patch("torch.utils.data._utils.worker._generate_state", side_effect=signal_the_worker):
        assert "The bundle is in" in train(shards, tmp_path / "run", WITH_WORKERS)
    assert signalled.exists()


def test_loader_workers_end_even_if_lightning_cannot_tear_down(shards, tmp_path):
    """As after a CUDA fault. Python would wait for them at exit, until the job's time limit."""
    before = set(multiprocessing.active_children())

    def failing_step(*_):
        raise RuntimeError("illegal memory access")

    with (
        mock.patch.object(TrainingModule, "training_step", failing_step),
        mock.patch.object(Strategy, "teardown", side_effect=RuntimeError("device lost")),
        pytest.raises(RuntimeError, match="device lost") as failure,
    ):
        train(shards, tmp_path, WITH_WORKERS)
    lingering = set(multiprocessing.active_children()) - before
    del failure  # its traceback holds the loader, as an uncaught error's does
    gc.collect()
    assert not lingering


def test_a_killed_loader_worker_gives_a_plain_error(shards, tmp_path):
    before = set(multiprocessing.active_children())

    def kill_the_worker(*_):
        (worker,) = set(multiprocessing.active_children()) - before
        worker.kill()
        wait_for(lambda: False, seconds=30)  # until torch notices

    with (
        mock.patch.object(TrainingModule, "training_step", kill_the_worker),
        pytest.raises(CandlewickError, match="A loader worker was killed"),
    ):
        train(shards, tmp_path, [*SMALL, "loader.workers=1"])


def finish_in_spite_of_a_signal(_):
    with catching_stop_signals() as stop:
        os.kill(os.getppid(), signal.SIGUSR1)
        wait_for(lambda: stop.requested)


def press_ctrl_c(_):
    raise KeyboardInterrupt


@pytest.mark.slow
def test_the_launcher_reports_what_its_ranks_did():
    one_rank = MachineConfig(accelerator="cpu", devices=1, strategy="ddp")
    launch(finish_in_spite_of_a_signal, one_rank)
    with pytest.raises(CandlewickError, match="exit code 130"):
        launch(press_ctrl_c, one_rank)
