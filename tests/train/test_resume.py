"""Whatever stops a run, the same command finishes it. Dropout and sampling are on."""

import os
import shutil
import signal

import pytest
import torch
from safetensors.torch import load_file

from candlewick import CandlewickError, export
from candlewick.model.bundle import Bundle
from candlewick.train.run import Run
from candlewick_data.errors import Interrupted
from tests.train.support import (
    DROPOUT,
    SMALL,
    assert_equal_to_rounding,
    assert_identical,
    checkpoints,
    make_shards,
    metrics,
    train,
    two_markets,
)

BASE = [*SMALL, *DROPOUT, "micro_batch_size=2", "checkpoint.every_steps=2"]
STOP = ("signal", "predictor", [4], signal.SIGTERM)


@pytest.fixture(scope="module", params=["auto", "ddp", "zero2", "zero3"])
def go(request, shards):
    """Trains with one strategy: `auto` in this process, the others on two ranks."""
    trainer = train if request.param == "auto" else request.getfixturevalue("two_ranks").train

    def go(run, *overrides, fault=None, data=shards):
        return trainer(data, run, [*BASE, f"strategy={request.param}", *overrides], fault)

    return go


@pytest.fixture(scope="module")
def unbroken(go, tmp_path_factory):
    run = tmp_path_factory.mktemp("unbroken")
    go(run)
    return run


@pytest.fixture(scope="module")
def stopped_once(go, tmp_path_factory):
    run = tmp_path_factory.mktemp("stopped")
    with pytest.raises(Interrupted, match="predictor step 5"):
        go(run, fault=STOP)
    return run


@pytest.fixture
def stopped(stopped_once, tmp_path):
    """A run stopped after predictor step 5, with checkpoints at 2, 4 and 5."""
    return shutil.copytree(stopped_once, tmp_path / "run")


def test_signals_to_one_rank_stop_all_and_change_nothing(go, unbroken, tmp_path):
    for stage, step, number in [
        ("tokenizer", 2, signal.SIGUSR1),
        ("tokenizer", 5, signal.SIGINT),  # the stage's last step
        ("predictor", 2, signal.SIGTERM),
    ]:
        with pytest.raises(Interrupted, match=f"{stage} step {step + 1}"):
            go(tmp_path, fault=("signal", stage, [step], number))
    assert "Resuming the predictor from step 3" in go(tmp_path)
    assert_identical(tmp_path, unbroken)
    for stage in ("tokenizer", "predictor"):
        assert metrics(tmp_path, stage, "validation") == metrics(unbroken, stage, "validation")


def flip_a_byte(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


def test_damaged_checkpoints_are_passed_over_with_a_warning(go, stopped, unbroken):
    *_, older, newest = checkpoints(stopped, "predictor")
    flip_a_byte(newest / "optimizer.safetensors")
    os.truncate(older / "state.json", 10)
    messages = go(stopped)
    assert f"{newest / 'optimizer.safetensors'} is damaged" in messages
    assert f"{older / 'state.json'} is damaged" in messages
    assert "from step 2" in messages
    assert_identical(stopped, unbroken)
    assert [row["step"] for row in metrics(stopped, "predictor", "train")] == [2, 4, 6, 8]


def test_a_full_disk_leaves_the_last_checkpoint_whole(go, stopped, unbroken):
    before = checkpoints(stopped, "predictor")
    with pytest.raises(CandlewickError, match="Earlier checkpoints are intact"):
        go(stopped, fault=("full disk", "predictor", [5]))
    assert checkpoints(stopped, "predictor") == before
    assert "from step 5" in go(stopped)
    assert_identical(stopped, unbroken)


@pytest.mark.slow
def test_another_number_of_ranks_carries_on_with_the_same_state(go, two_ranks, shards, stopped, unbroken):
    if Run(stopped).record().config["devices"] == 2:
        train(shards, stopped, BASE)
    else:
        two_ranks.train(shards, stopped, [*BASE, "strategy=zero1"])
    assert_equal_to_rounding(stopped, unbroken)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("model=mini", "model=tiny, not mini"),
        ("predictor.architecture.n_layers=3", "predictor.architecture.n_layers=2, not 3"),
        ("batch_size=16", "batch_size=8, not 16"),
        ("tokenizer.steps=9", "tokenizer.steps=6, not 9"),
        ("predictor.steps=3", "predictor.steps=8, not 3"),
    ],
)
def test_a_changed_config_is_refused_by_name(go, stopped, change, named):
    with pytest.raises(CandlewickError, match=named):
        go(stopped, change)


def test_changed_shards_are_refused_but_moved_ones_are_not(go, shards, stopped, unbroken, tmp_path):
    with pytest.raises(CandlewickError, match=r"other shards.*\.tar"):
        go(stopped, data=make_shards(tmp_path, two_markets(seed=7)))
    go(stopped, data=shutil.copytree(shards, tmp_path / "moved"))
    assert_identical(stopped, unbroken)


def test_raising_the_steps_carries_on_a_finished_run(go, unbroken, tmp_path):
    run = shutil.copytree(unbroken, tmp_path / "run")
    assert "from step 8" in go(run, "predictor.steps=12")
    assert metrics(run, "predictor", "validation")[-1]["step"] == 12
    assert "predictor-00000012" in Bundle.load(run / "model").facts["Checkpoint"]


def test_a_second_job_on_a_live_run_is_refused(go, stopped):
    with Run(stopped).locked(), pytest.raises(CandlewickError, match="Another job is training"):
        go(stopped)


@pytest.mark.parametrize("kind", ["infinite loss", "nan gradient"])
def test_a_step_that_is_not_finite_on_one_rank_is_skipped_by_all_and_counted(go, stopped, kind):
    assert "Skipped 1 predictor steps" in go(stopped, fault=(kind, "predictor", [5]))
    *_, before, skipped, last = checkpoints(stopped, "predictor")
    for file in ("weights.safetensors", "optimizer.safetensors"):
        torch.testing.assert_close(load_file(skipped / file), load_file(before / file), rtol=0, atol=0)
    assert all(tensor.isfinite().all() for tensor in load_file(last / "weights.safetensors").values())
    assert not torch.equal(
        *(load_file(each / "weights.safetensors")["norm.weight"] for each in (skipped, last))
    )
    assert metrics(stopped, "predictor", "train")[-1]["skipped_steps"] == 1


def test_resuming_after_a_skipped_step_changes_nothing(go, stopped, tmp_path):
    skip = ("infinite loss", "predictor", [5])
    go(stopped, fault=skip)
    again = shutil.copytree(stopped, tmp_path / "again")
    shutil.rmtree(checkpoints(again, "predictor")[-1])
    assert "from step 6" in go(again)
    assert_identical(again, stopped)


def test_a_run_of_skipped_steps_stops_the_job(go, stopped):
    with pytest.raises(CandlewickError, match=r"3 steps in a row.*lower predictor\.lr"):
        go(stopped, "max_skipped_steps=3", fault=("nan gradient", "predictor", range(5, 8)))


def test_the_last_few_and_the_best_are_kept_and_each_exports(go, stopped, tmp_path):
    # This rate wrecks the model, so the best checkpoint is an early one.
    go(stopped, "predictor.steps=14", "predictor.lr=3", "checkpoint.keep=2")
    assert [int(path.name[-8:]) for path in checkpoints(stopped, "predictor")] == [4, 12, 14]
    for choice, step in (("best", 4), ("last", 14), (12, 12)):
        exported = Bundle.load(export(stopped, tmp_path / "bundle", choice)).predictor.state_dict()
        saved = load_file(stopped / "checkpoints" / f"predictor-{step:08d}" / "weights.safetensors")
        torch.testing.assert_close(exported, saved, rtol=0, atol=0)
    with pytest.raises(CandlewickError, match="4, 12, 14"):
        export(stopped, tmp_path / "bundle", 6)
