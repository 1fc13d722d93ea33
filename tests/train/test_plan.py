import re
from dataclasses import asdict
from unittest import mock

import pytest
import torch

from candlewick import CandlewickError, pretrain
from candlewick.model.bundle import Bundle
from candlewick.train.config import StageConfig
from candlewick.train.plan import auto_defaults
from candlewick.train.plan.machine import Card, peak_memory
from candlewick.train.world import World
from candlewick_data.settings import flatten, read_settings
from tests.support import ROOT, candlewick, random_walk
from tests.train.support import SMALL, make_shards, metrics, planned, settings, train


@pytest.fixture
def precision_by_hardware(monkeypatch):
    monkeypatch.delenv("CANDLEWICK_PRECISION")


def test_a_rate_in_scientific_notation_is_a_number(shards, tmp_path):
    assert planned(shards, "predictor.lr=1e-6").predictor.lr == 1e-6
    (tmp_path / "config.yaml").write_text("predictor:\n  lr: 1e-6\n")
    planned_from_file = candlewick(
        "pretrain",
        "--data",
        shards,
        "--out",
        tmp_path / "run",
        "--config",
        tmp_path / "config.yaml",
        "--dry-run",
    )
    for line in (
        "lr: 1.0e-06",
        "Picked for this data and machine",
        "Global batch",
        "Estimated memory",
        "passes",
    ):
        assert line in planned_from_file.stdout
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("predictor.stpes=5", "Did you mean 'predictor.steps'"),
        ("batchsize=4", "Did you mean 'batch_size'"),
        ("lr=1e-6", r"Did you mean '\w+\.lr' or '\w+\.lr'"),
        ("predictor.d_model=32", "Did you mean 'predictor.architecture.d_model'"),
        ("predictor.learning_rate=1", "Did you mean 'predictor.lr'"),
        ("epochs=3", r"Did you mean '\w+\.steps' or '\w+\.steps'"),
        ("predictor=5", "is a section"),
        ("predictor.steps=many", "Bad value for 'predictor.steps'"),
        ("predictor.steps=0", "at least 1"),
        ("predictor.sampled_coarse=2", "between 0 and 1"),
        ("predictor.lr=-1", "at least 0"),
        ("window=1000000", "window must be between"),
        ("model=huge", "tiny, mini, small, base, large"),
        ("strategy=fsdp", "zero3"),
        ("lora.rank=4", "candlewick finetune"),
        ("split.test_from=2020-01-01", "candlewick prepare"),
        ("tokenizer.architecture.s1_bits=6", "same s1_bits"),
        ("mixture.class.stock=2", "Did you mean 'mixture.classes'"),
        ("seed=99999999999999999999999", "seed must be between"),
        ("steps", "key=value"),
    ],
)
@pytest.mark.parametrize("dry_run", [True, False])
def test_mistakes_are_refused_before_training(shards, tmp_path, override, message, dry_run):
    with pytest.raises(CandlewickError, match=message):
        pretrain(shards, tmp_path, settings(override), dry_run)
    assert not (tmp_path / "run.json").exists()


def test_a_mistake_on_the_command_line_is_one_message(tmp_path):
    result = candlewick("pretrain", "--data", tmp_path / "absent", "--out", tmp_path / "run", check=False)
    assert result.returncode == 1
    assert len(result.stderr.splitlines()) == 1
    assert "absent" in result.stderr


def test_someone_elses_files_are_not_overwritten(shards, tmp_path):
    (tmp_path / "checkpoints").mkdir()
    with pytest.raises(CandlewickError, match="not from a candlewick run"):
        train(shards, tmp_path, SMALL)


def daily_shards(folder, validation_bars):
    candles = random_walk(300, frequency="1D")
    first, end = (candles.timestamp[200 + bars].date() for bars in (0, validation_bars))
    return make_shards(
        folder, {"stock/us/1d/A": candles}, f"split.validation_from={first}", f"split.test_from={end}"
    )


def test_validation_one_bar_too_short_is_refused_with_the_number_needed(tmp_path):
    with pytest.raises(
        CandlewickError, match="at least 8 bars in the validation split, and the longest has 7"
    ):
        train(daily_shards(tmp_path, 7), tmp_path / "run", SMALL)


@pytest.mark.slow
def test_the_shortest_validation_and_a_batch_and_window_larger_than_the_data_work(tmp_path):
    overrides = [*SMALL, "batch_size=256", "window=208", "tokenizer.steps=1", "predictor.steps=1"]
    train(daily_shards(tmp_path, 8), tmp_path / "run", overrides)
    assert Bundle.load(tmp_path / "run" / "model").context == 200
    for stage in ("tokenizer", "predictor"):
        for split in ("train", "validation"):
            assert all(row["loss"] > 0.01 for row in metrics(tmp_path / "run", stage, split))


def test_the_schedule_warms_up_from_a_tenth_then_follows_a_cosine():
    stage = StageConfig(steps=1100, lr=2.0, warmup_steps=100, final_lr_share=0.1)
    assert [stage.lr_at(step) for step in (0, 50, 100, 600, 1100)] == pytest.approx([0.2, 1.1, 2, 1.1, 0.2])


@pytest.mark.usefixtures("precision_by_hardware")
def test_a_dry_run_plans_zero_and_bf16_for_gpus_elsewhere(shards, tmp_path, capsys):
    overrides = ["model=large", "window=2048", "accelerator=cuda", "devices=8", "batch_size=512"]
    pretrain(shards, tmp_path, settings(*overrides), dry_run=True)
    plan = capsys.readouterr().out
    assert "compile: null" in plan  # each stage decides
    assert int(re.search(r"8 cuda ranks x (\d+) micro-batches x \d+ \(zero1, bf16\)", plan)[1]) > 1
    assert 1000 < int(re.search(r"each rank: ([\d,]+) MB", plan)[1].replace(",", "")) < 80_000


def test_a_long_run_on_ranks_gets_a_batch_that_keeps_the_gpus_busy(shards):
    config = planned(shards, "model=small", "window=512", "batch_size=64")

    def picked(ranks, bars):
        return auto_defaults.pick_batch_size(
            config, bars, World(torch.device("cuda"), size=ranks), tuning=False
        )

    assert [picked(1, 12e9), picked(8, 12e9), picked(8, 3e7), picked(8, 1e6)] == [64, 2048, 128, 128]


@pytest.mark.usefixtures("precision_by_hardware")
def test_base_gets_micro_batches_that_fit_a_card_of_8_gb(shards):
    gpu = World(torch.device("cuda"))
    with mock.patch("candlewick.train.plan.machine._card", return_value=Card(8e9, generation=8)):
        config = planned(shards, "model=base", "window=512", "batch_size=32", world=gpu)
    assert 4 <= config.micro_batch_size < 32
    assert peak_memory(config, gpu, config.micro_batch_size) < 7e9


@pytest.mark.usefixtures("precision_by_hardware")
def test_an_old_card_trains_in_float32_without_compiling(shards):
    with mock.patch("candlewick.train.plan.machine._card", return_value=Card(11e9, generation=6)):
        config = planned(shards, "model=small", world=World(torch.device("cuda")))
    assert (config.precision, config.compile) == ("fp32", False)


def test_the_size_follows_the_data_and_the_machine():
    gpus = World(torch.device("cuda"))
    assert [auto_defaults.pick_size(bars, gpus) for bars in (1e4, 3e6, 1e8, 1e9, 12e9)] == [
        "tiny",
        "mini",
        "small",
        "base",
        "large",
    ]
    assert auto_defaults.pick_size(12e9, World(torch.device("cpu"))) == "tiny"


@pytest.mark.parametrize("size", ["small", "base", "large"])
def test_the_papers_recipes_plan(shards, tmp_path, capsys, size):
    pretrain(shards, tmp_path, read_settings(f"paper-{size}", ["devices=24"]), dry_run=True)
    plan = capsys.readouterr().out
    assert f"model: {size}" in plan
    assert "warmup_steps: 15000" in plan
    assert plan.count("optimizer: adamw") == 2
    assert "384 windows of 512 bars = 24" in plan


def test_every_setting_is_documented(shards):
    page = (ROOT / "docs" / "configuration.md").read_text()
    for key, _ in flatten(asdict(planned(shards))):
        section, _, name = key.rpartition(".")
        if "architecture" not in key and "mixture" not in key:
            assert re.search(rf"`({section})?\.?{name}`", page), key
