"""Bringing a model up to date: `update`, what `finetune` says that it holds out, and `pretrain --model`."""

import logging
import re
import shutil
import signal
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from candlewick import CandlewickError, Forecaster, export, update
from candlewick.cli import app
from candlewick.model.bundle import Bundle
from candlewick.model.official import weights_hash
from candlewick.train.config import FINETUNE, PRETRAIN, UPDATE
from candlewick.train.data.windows import Windows
from candlewick.train.plan.recency import is_recent
from candlewick.train.plan.resolve import make_plan
from candlewick.train.replay import UpdateData
from candlewick.train.run import Run
from candlewick_data.errors import Interrupted
from candlewick_data.shards import Shards
from candlewick_data.split import SplitConfig
from tests.support import eventful_walk, random_bundle, random_walk
from tests.train import support
from tests.train.support import ONE_CPU, QUICK, SMALL, make_shards, metrics, settings, train

SHORT = [*QUICK, "predictor.steps=6", "validation.every_steps=3", "predictor.lr=3e-3"]
LAST = "2020-05-04T23:00:00"  # of 3,000 hourly bars
TRAINED_UNTIL = "2020-04-09T23:00:00"  # bar 2,400


def updated(model, data, out, *overrides, **options):
    update(model, data, out, settings(*SHORT, *overrides), **options)


def write(folder, candles, name="stock/us/1h/A"):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    candles.to_parquet(folder / f"{name}.parquet")
    return folder


def spans(folder):
    """Each segment's group, symbol and first bar, and its last bars of training and of validation."""
    shards = Shards(folder)
    segments = shards.segments

    def at(segment, bar):
        return pd.Timestamp(shards.time_of(segment, bar)).isoformat()

    return {
        (shards.groups[segments.group[n]].exchange, symbol, at(n, 0)): (
            at(n, segments.validation_start[n] - 1),
            at(n, segments.bars[n] - 1),
        )
        for n, symbol in enumerate(shards.symbols())
    }


def views(folder, given, start, older=None, **split):
    data = UpdateData(Shards(given), older and Shards(older), start, SplitConfig(**split), {})
    for name in ("trial", "final"):
        data.write(folder / name, hold_out=name == "trial", notes={})
    return folder / "trial", folder / "final"


@pytest.fixture(scope="module")
def start():
    return replace(random_bundle(), context=32, last_training_date=TRAINED_UNTIL)


@pytest.fixture(scope="module")
def young_run(shards, tmp_path_factory):
    """A model that any further training improves."""
    run = tmp_path_factory.mktemp("young")
    train(
        shards, run, [*SMALL, "predictor.steps=2", "mirror=0.5", "zero_volume=0.2", "calibration.effort=0.02"]
    )
    return run


def test_an_update_trains_through_the_last_bar_for_as_long_as_its_trial_found(young_run, tmp_path, caplog):
    run = tmp_path / "run"
    candles = write(tmp_path / "candles", random_walk(3000))
    with pytest.raises(Interrupted), support._injected("signal", "predictor", [1], signal.SIGTERM):
        updated(young_run, candles, run)
    with pytest.raises(CandlewickError, match="have changed since"):
        updated(young_run, write(tmp_path / "other", random_walk(3001)), run)
    updated(young_run, candles, run, "calibration.effort=0.01")

    bundle, first = Bundle.load(run), Bundle.load(young_run)
    assert (first.last_training_date, bundle.last_training_date) == (TRAINED_UNTIL, LAST)
    assert Bundle.load(run / "trial").last_training_date < "2020-04-30"
    assert len({weights_hash(each.predictor) for each in (bundle, first, Bundle.load(run / "trial"))}) == 3
    # Its trial's calibration rests on a week of one series.
    assert bundle.calibration == first.calibration != Bundle.load(run / "trial").calibration
    assert Bundle.load(run / "trial").calibration
    assert "Predictor loss (trial)" in bundle.provenance["scores"]
    assert [(each["exchange"], each["bars"]) for each in bundle.provenance["markets"]] == [
        ("binance", 2400),
        ("us", 5400),
    ]

    best = min(metrics(run / "trial", "predictor", "validation"), key=lambda row: row["loss"])
    config = Run(run).record().settings
    assert (config.predictor.steps, config.mirror, config.zero_volume) == (best["step"], 0.5, 0.2)
    assert not metrics(run, "predictor", "validation")
    assert "Finished." in (run / "report.html").read_text()
    assert not [each for each in caplog.records if each.levelno >= logging.WARNING]

    moved = shutil.move(run, tmp_path / "moved")
    again = Bundle.load(export(moved, tmp_path / "again", "last", data=moved / "final-shards"))
    assert (again.last_training_date, again.calibration) == (LAST, bundle.calibration)
    with pytest.raises(CandlewickError, match="needs 16 new bars in a row in some series, and these have 0"):
        updated(moved, candles, tmp_path / "nothing")

    # The next month's file alone: everything else is replayed.
    updated(moved, write(tmp_path / "next", random_walk(3600)[3000:]), tmp_path / "second", dry_run=True)
    updated(moved, tmp_path / "next", tmp_path / "second", "predictor.steps=1")
    assert [key[:2] for key in sorted(spans(tmp_path / "second" / "final-shards"))] == [
        ("binance", "C"),
        ("us", "A"),
        ("us", "A"),
        ("us", "B"),
        ("us (recent)", "A"),
    ]


def test_the_trial_holds_out_the_latest_new_bars_and_the_older_markets_are_replayed(shards, start, tmp_path):
    given = make_shards(tmp_path, {"stock/us/1h/A": random_walk(3000)[1200:]})
    trial, final = map(spans, views(tmp_path, given, start, shards))
    replayed = {
        ("us", "A", "2020-01-01T00:00:00"): ("2020-02-19T23:00:00",) * 2,
        ("us", "B", "2020-01-01T00:00:00"): (TRAINED_UNTIL,) * 2,
        ("binance", "C", "2020-01-01T00:00:00"): (TRAINED_UNTIL,) * 2,
    }
    whole, recent = ("us", "A", "2020-02-20T00:00:00"), ("us (recent)", "A", "2020-04-08T16:00:00")
    assert final == replayed | {whole: (LAST, LAST), recent: (LAST, LAST)}
    assert trial == replayed | {whole: ("2020-04-29T07:00:00", LAST), recent: ("2020-04-29T07:00:00",) * 2}

    view = Shards(tmp_path / "final")
    view.verify()
    windows = Windows(
        view,
        make_plan(settings(*QUICK), {}, view, ONE_CPU, start, command=UPDATE).config,
        "predictor",
        "train",
    )
    drawn = np.concatenate([view.segments.group[windows.cuts(step).segment] for step in range(100)])
    assert np.mean([is_recent(view.groups[group]) for group in drawn]) == pytest.approx(0.5, abs=0.01)
    assert len(set(drawn)) == 3


def test_replayed_bars_keep_within_the_dates_of_the_update(shards, start, tmp_path):
    given = make_shards(tmp_path, {"stock/us/1h/D": random_walk(1200)})
    early = replace(start, last_training_date="2020-02-01")
    trial, final = views(
        tmp_path, given, early, shards, train_from="2020-01-10", validation_from="2020-02-15"
    )
    replayed = ("binance", "C", "2020-01-10T00:00:00")
    assert {last for last, _ in spans(trial).values()} == {"2020-02-14T23:00:00"}
    assert spans(final)[replayed] == ("2020-02-19T23:00:00",) * 2


def test_a_market_that_lags_the_others_has_its_own_new_bars(shards, start, tmp_path):
    crypto = {"asset_class": "crypto", "exchange": "binance", "frequency": "1h", "last": TRAINED_UNTIL}
    lagging = replace(start, last_training_date=LAST, provenance={"markets": [crypto]})
    _, final = views(tmp_path, shards, lagging)
    assert [key[:2] for key in spans(final) if "recent" in key[0]] == [("binance (recent)", "C")]


@pytest.mark.slow
def test_a_model_that_training_does_not_help_stays_as_it_was(finished_run, tmp_path, caplog):
    model = shutil.copytree(finished_run / "model", tmp_path / "copied")
    candles = write(tmp_path / "candles", random_walk(3000))
    for _ in range(2):
        updated(model, candles, tmp_path / "run", "predictor.lr=1", "predictor.steps=3")
    before, after = Bundle.load(model), Bundle.load(tmp_path / "run")
    assert (weights_hash(after.predictor), after.last_training_date) == (
        weights_hash(before.predictor),
        TRAINED_UNTIL,
    )
    assert "Training did not help" in caplog.text
    assert "may forget crypto/binance/1h, which the data lacks" in caplog.text


def test_bad_input_is_refused_before_any_training(shards, finished_run, tmp_path):
    candles = write(tmp_path / "candles", random_walk(3000))
    other = make_shards(tmp_path / "other", {"A": eventful_walk(900)}, "read.covariates=[noise]")
    for out, overrides, replay, message in [
        (tmp_path / "run", ["split.test_from=2020-05-01"], None, "has no test split"),
        (tmp_path / "run", ["tokenizer.steps=5"], None, "keeps the tokenizer"),
        (tmp_path / "run", ["max_time=soon"], None, "max_time must be"),
        (tmp_path / "run", ["mixture.exchanges.su=2"], None, "Did you mean 'us'"),
        (tmp_path / "run", [], other, "cannot be replayed"),
        (tmp_path / "run", [], tmp_path / "absent", "not a finished set of shards"),
        (finished_run, [], None, "would be lost"),
        (candles / "run", [], None, "mixed with the data"),
    ]:
        with pytest.raises(CandlewickError, match=message):
            updated(finished_run, candles, out, *overrides, replay=replay)
        assert not (out / "trial").exists()


@pytest.mark.slow
def test_an_update_of_moves_with_covariates_on_two_ranks(two_ranks, tmp_path):
    candles = eventful_walk(1500)
    reading = ["read.categorical=[event]", "read.timezone=UTC"]
    shards = make_shards(tmp_path, {"stock/us/1h/A": candles[:1000]}, *reading)
    first = [*SMALL, "inputs=moves", "predictor.steps=2", "covariates.past=[event]"]
    train(shards, tmp_path / "first", first)
    later = write(tmp_path / "later", candles[600:])
    two_ranks.call(updated, tmp_path / "first", later, tmp_path / "run", "strategy=zero2", "max_time=1h")
    assert Bundle.load(tmp_path / "run").last_training_date == candles.timestamp.iloc[-1].isoformat()
    assert Run(tmp_path / "run").trial.record().settings.max_time == "1800.0s"
    assert len(spans(tmp_path / "run" / "final-shards")) == 3
    assert np.isfinite(Forecaster.load(tmp_path / "run").forecast(candles, 4).paths).all()


@pytest.mark.slow
def test_finetune_says_what_it_holds_out_and_where_a_gain_cannot_come_from(shards, young_run, tmp_path):
    messages = train(shards, tmp_path, SHORT, model=young_run)
    assert (
        f"Training ends at {TRAINED_UNTIL}. The latest 1,800 bars are held out: 900 for validation from "
        "2020-04-10, and 900 for the test from 2020-04-22T12:00:00."
    ) in messages
    admission = "trains on none of the 1,800 bars that are later than the starting model's training"
    assert admission in messages.partition("On validation data")[2]
    assert admission in (tmp_path / "model" / "README.md").read_text()


@pytest.mark.slow
def test_pretraining_goes_on_from_a_model_of_moves_with_its_settings(moves_run, tmp_path):
    shards = make_shards(tmp_path, {"forex/otc/1h/E": random_walk(2000, start="2021-01-01")})
    arguments = ["pretrain", "--data", shards, "--out", tmp_path / "run", "--model", moves_run]
    CliRunner().invoke(app, [*map(str, arguments), *QUICK, "predictor.steps=2"], catch_exceptions=False)
    first, second = (Run(each).record().settings for each in (moves_run, tmp_path / "run"))
    assert (second.tokenizer.steps, second.inputs, second.validation.patience) == (0, "moves", None)
    assert (second.predictor.optimizer, second.predictor.lr) == ("muon", first.predictor.lr)
    before = metrics(tmp_path / "run", "predictor", "validation")[0]["loss"]
    assert before < metrics(moves_run, "predictor", "validation")[0]["loss"] - 1


@pytest.mark.parametrize(
    ("made_by", "command", "lr", "window"),
    [
        (PRETRAIN, PRETRAIN, 0.007, 1024),
        (PRETRAIN, UPDATE, 1e-4, 1024),
        (FINETUNE, UPDATE, 0.007, 1024),
        (FINETUNE, PRETRAIN, 0.016, 1024),
        (FINETUNE, FINETUNE, 1e-4, 512),
    ],
)
def test_a_rate_is_kept_only_within_a_kind_of_training(shards, start, made_by, command, lr, window):
    recorded = {"predictor": {"lr": 0.007}, "wandb": {"project": "a stranger's"}}
    model = replace(start, context=1024, provenance={"command": made_by, "settings": recorded})
    config = make_plan({}, {}, Shards(shards), ONE_CPU, model, command=command).config
    assert (config.predictor.lr, config.window, config.wandb.project) == (lr, window, None)


def test_the_plan_counts_each_bar_once(finished_run, tmp_path, capsys):
    moved = shutil.copytree(finished_run / "model", tmp_path / "model")
    updated(moved, write(tmp_path / "candles", random_walk(3000)), tmp_path / "out", dry_run=True)
    rows = re.findall(r"^(stock|stock, recent|all) +([\d,]+) ", capsys.readouterr().out, re.MULTILINE)
    bars = {name: int(count.replace(",", "")) for name, count in rows}
    assert 0 < bars["stock, recent"] <= bars["stock"] == bars["all"] < 3000


def test_a_frame_and_a_file_as_the_folder_are_refused(finished_run, tmp_path):
    with pytest.raises(CandlewickError, match="Save the DataFrame"):
        update(finished_run, random_walk(3000), tmp_path / "out")
    (tmp_path / "taken").touch()
    with pytest.raises(CandlewickError, match="taken is a file"):
        update(finished_run, write(tmp_path / "candles", random_walk(3000)), tmp_path / "taken")
