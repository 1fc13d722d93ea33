"""The time budget and the dry run's estimate, on clocks that the tests turn."""

import os
import signal
from itertools import count
from unittest import mock

import pytest

from candlewick import CandlewickError, pretrain
from candlewick.train import pace
from candlewick.train.config import STAGES, seconds_in
from candlewick.train.plan.resolve import make_plan
from candlewick.train.plan.timing import Pace
from candlewick.train.run import Run
from candlewick_data.errors import Interrupted
from candlewick_data.shards import Shards
from tests.train.support import ONE_CPU, QUICK, SMALL, assert_identical, metrics, settings, train

LONG = [*SMALL, "tokenizer.steps=1000", "predictor.steps=1000", "validation.every_steps=100"]


def train_at_a_second_a_step(*arguments):
    """The budget reads its clock once a step. Every rank but the first has one that is far too fast."""
    clock = count(0, 1 + 50 * int(os.environ.get("RANK", 0)))
    with mock.patch("candlewick.train.callbacks.budget.monotonic", clock.__next__):
        return train(*arguments)


def last_steps(run):
    return [metrics(run, stage, "validation")[-1]["step"] for stage in STAGES]


@pytest.mark.parametrize(
    ("text", "seconds"), [("45s", 45), ("20min", 1200), ("1h30m", 5400), ("0.5d", 43_200)]
)
def test_a_budget_is_a_number_and_a_unit(text, seconds):
    assert seconds_in(text) == seconds


@pytest.mark.parametrize("text", ["7200", "2 hours", "0h", "-1h", "2mo", ""])
def test_any_other_budget_is_refused(text):
    with pytest.raises(CandlewickError, match="max_time must be"):
        seconds_in(text)


def test_a_budget_without_a_unit_is_refused_by_the_plan(shards):
    with pytest.raises(CandlewickError, match="max_time must be"):
        make_plan(settings("max_time=7200"), {}, Shards(shards), ONE_CPU, None)


def test_the_steps_that_are_picked_fit_the_budget_and_the_data(shards):
    def picked(*overrides):
        timed = Pace({"tokenizer": 0.5, "predictor": 2.0}, timed=True)
        config = make_plan(settings(*QUICK, *overrides), {}, Shards(shards), ONE_CPU, None, timed).config
        return config.tokenizer.steps, config.predictor.steps, config.predictor.warmup_steps

    assert picked("max_time=200s") == (108, 63, 3)
    assert picked("max_time=200s", "tokenizer.steps=8") == (8, 88, 4)
    assert picked("max_time=30d") == picked()


def test_a_slow_run_ends_its_schedule_in_time_even_across_a_resume(shards, tmp_path):
    overrides = [*LONG, "max_time=20s"]
    with pytest.raises(Interrupted):
        train_at_a_second_a_step(shards, tmp_path, overrides, ("signal", "predictor", [6], signal.SIGTERM))
    assert "ended the predictor's schedule" in train_at_a_second_a_step(shards, tmp_path, ["accelerator=cpu"])
    assert last_steps(tmp_path) == [5, 13]  # 18 of the 20 seconds
    rates = [row["lr"] for row in metrics(tmp_path, "predictor", "train")]
    assert rates == sorted(rates, reverse=True)
    assert rates[-1] < 0.05 * Run(tmp_path).record().settings.predictor.lr

    assert "finished training already" in train_at_a_second_a_step(shards, tmp_path, overrides)
    train_at_a_second_a_step(shards, tmp_path, [*LONG, "max_time=25s"])
    assert last_steps(tmp_path) == [5, 17]


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["ddp", "zero2"])
def test_ranks_whose_clocks_differ_end_at_the_same_step(two_ranks, shards, tmp_path, strategy):
    overrides = [*LONG, "inputs=moves", "max_time=12s", f"strategy={strategy}", "micro_batch_size=2"]
    two_ranks.call(train_at_a_second_a_step, shards, tmp_path, overrides)
    assert last_steps(tmp_path) == [3, 7]


@pytest.mark.slow
def test_an_ample_budget_changes_nothing(shards, tmp_path):
    train(shards, tmp_path / "free", SMALL)
    train_at_a_second_a_step(shards, tmp_path / "budget", [*SMALL, "max_time=1h"])
    assert_identical(tmp_path / "free", tmp_path / "budget")


@pytest.mark.parametrize("inputs", ["levels", "moves"])
def test_a_dry_run_leads_with_the_plan_and_the_time_and_warns_of_many_passes(
    shards, tmp_path, capsys, inputs
):
    def dry_run(*overrides):
        with mock.patch.object(pace, "perf_counter", count(0, 1 / pace.OVERHEAD).__next__):
            pretrain(shards, tmp_path / "run", settings(*SMALL, f"inputs={inputs}", *overrides), dry_run=True)
        return capsys.readouterr().out.partition("# Every setting")

    plan, _, config = dry_run("micro_batch_size=4")
    assert plan.startswith("Tokenizer:")
    assert "about 28 seconds of training, from timing" in plan  # 14 steps of two micro-batches
    assert "Warning" not in plan
    assert "max_time: null" in config

    plan, _, _ = dry_run("predictor.steps=10794", "max_time=1h")
    assert "about 3 hours" in plan
    assert "max_time=1h will shorten the predictor to about 3,234 steps" in plan
    assert "Warning: 384 passes over 7,200 bars" in plan
    assert not (tmp_path / "run").exists()
