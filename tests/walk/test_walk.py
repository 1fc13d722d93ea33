"""`walk-forward`: what each period may know, which model serves when, resuming, and its refusals."""

import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from candlewick import CandlewickError, prepare, walk_forward
from candlewick.cli import app
from candlewick.evaluate.config import EvaluateConfig
from candlewick.evaluate.kronos import Kronos
from candlewick.evaluate.retrained import Retrained, Succession
from candlewick.model.bundle import Bundle
from candlewick.model.official import weights_hash
from candlewick.walk.candles import Candles, Series
from candlewick.walk.settings import period_length, period_starts
from candlewick_data.bars import Bars
from candlewick_data.read import ReadConfig
from candlewick_data.split import iso
from candlewick_data.times.frequency import DAY, HOUR, WEEK
from tests.evaluate.support import inputs_of, write_markets
from tests.support import ROOT, eventful_walk, random_bundle, random_moves_bundle, random_walk
from tests.train.support import QUICK, checkpoints, settings, wait_for

TRAINING = [*QUICK, "predictor.steps=4", "validation.every_steps=4", "predictor.lr=3e-3", "workers=1"]
SMALL = [
    *(f"update.{each}" for each in TRAINING),
    *("windows=30", "paths=18", "horizon=2", "context=32", "baselines=[last-price]"),
]
TRADING = ["backtest.context=32", "backtest.paths=1", "backtest.horizon=1", "backtest.random_runs=2"]
STARTS = ["2020-08-01", "2020-09-01", "2020-10-01"]


def nanoseconds(text):
    return pd.Timestamp(text).value


def panel(days=290):
    """To 16 October 2020."""
    return {f"stock/us/1d/S{seed}": random_walk(days, seed, frequency="1D") for seed in range(5)}


def saved(bundle, folder, until="2020-07-31"):
    return replace(bundle, context=32, last_training_date=until).save(folder)


def walk(model, data, out, *overrides, every="1mo", **options):
    return walk_forward(model, data, every, out, settings(*SMALL, *overrides), **options)


def arguments(model, data, out, *further):
    given = ["--model", model, "--data", data, "--every", "1mo", "--out", out, *SMALL, *further]
    return list(map(str, given))


def weights(out):
    return [weights_hash(Bundle.load(out / "periods" / start).predictor) for start in STARTS[1:]]


def signals(out, model):
    return pd.read_parquet(out / "signals" / f"{model}.parquet").set_index(["timestamp", "symbol"])["signal"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_markets(tmp_path_factory.mktemp("panel"), panel())


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return saved(random_bundle(), tmp_path_factory.mktemp("start") / "model")


@pytest.fixture(scope="module")
def walked(model, data, tmp_path_factory):
    """For reading only."""
    out = tmp_path_factory.mktemp("walk")
    return out, walk(model, data, out, *TRADING)


@pytest.mark.slow
def test_each_period_trains_on_the_bars_before_it_and_both_studies_judge_both_models(walked):
    out, results = walked
    periods = results.periods
    assert periods["start"].tolist() == STARTS
    assert periods["outcome"].tolist() == ["too few new bars", "updated", "updated"]
    assert periods["bars"].tolist() == [5 * 213, 5 * 244, 5 * 274]
    dates = [Bundle.load(out / folder).last_training_date for folder in periods["model"][1:]]
    assert dates == ["2020-08-31", "2020-09-30"]
    assert {"frozen", "retrained"} < results.evaluation.leaderboard.keys()
    assert not results.evaluation.warnings
    assert "retrained over frozen" in results.report.read_text()
    assert "In 1 of 3 periods, retrained is the frozen model" in results.report.read_text()
    same = np.isclose(signals(out, "frozen"), signals(out, "retrained"), rtol=0, atol=1e-6)
    by_day = pd.Series(same, signals(out, "frozen").index).groupby("timestamp").all()
    assert by_day[:"2020-08-31"].all()
    assert not by_day["2020-09-01":].any()


@pytest.mark.slow
@pytest.mark.parametrize("bundle", [random_bundle, random_moves_bundle])
def test_editing_the_future_changes_no_earlier_model_or_signal(bundle, tmp_path):
    """A jump just before the cut lasts in one future, and is undone as a bad tick in the other."""
    model = saved(bundle(), tmp_path / "model")
    prices = ["open", "high", "low", "close"]
    for name in ("lasting", "undone"):
        series = panel()
        for candles in series.values():
            later = candles["timestamp"] >= STARTS[1]
            if name == "undone":
                candles.loc[later, prices] = (
                    random_walk(290, 9).loc[later, prices] / 100 * candles["close"][240]
                )
        jumping = series["stock/us/1d/S0"]
        last = "2020-08-31" if name == "undone" else "2021"
        jumping.loc[jumping["timestamp"].between("2020-08-31", last), prices] *= 1.9
        if name == "undone":
            series["stock/us/1d/LATE"] = random_walk(40, 7, STARTS[1], "1D")
        walk(model, write_markets(tmp_path / f"{name}-data", series), tmp_path / name, *TRADING)
    first, second = weights(tmp_path / "lasting"), weights(tmp_path / "undone")
    assert first[0] == second[0]
    assert first[1] != second[1]
    known = [signals(tmp_path / name, "retrained")[:"2020-08-31"] for name in ("lasting", "undone")]
    pd.testing.assert_series_equal(*known, atol=1e-6)
    # Cleaning the whole files would have let the future in.
    kept = [
        prepare(
            tmp_path / f"{name}-data" / "stock/us/1d/S0.parquet", tmp_path / f"{name}-shards"
        ).ledger.dropped
        for name in ("lasting", "undone")
    ]
    assert kept[0] != kept[1]


def test_a_period_whose_bars_are_too_few_to_survive_cleaning_keeps_the_frozen_model(model, tmp_path):
    data = write_markets(tmp_path / "data", {"NEW": random_walk(160, 0, "2020-07-10", "1D")})
    results = walk(model, data, tmp_path / "out", every="4mo")
    assert results.periods["bars"].tolist() == [22, 144]
    assert results.periods["outcome"][0] == "too few new bars"
    assert (tmp_path / "out" / "periods" / "2020-12-01" / "trial" / "model").is_dir()


def test_a_window_gets_the_model_that_served_at_its_origin(tmp_path):
    bundles = [replace(random_bundle(seed=seed), context=32) for seed in range(3)]
    folders = [bundle.save(tmp_path / str(number)) for number, bundle in enumerate(bundles)]
    times = map(nanoseconds, ["2020-01-03", "2020-01-04", "2020-01-05"])
    config = EvaluateConfig(paths=3, joint=False)
    succession = Succession(bundles[0], dict(zip(times, [folders[1], None, folders[2]], strict=True)))
    serving = {97: 2, 48: 0, 72: 1, 73: 0, 49: 1}  # by the hours of history
    inputs = inputs_of([random_walk(hours) for hours in serving], 2)
    found = Retrained("m", succession, config).predict(inputs).paths
    each = [Kronos("m", bundle, config).predict(inputs).paths for bundle in bundles]
    for row, number in enumerate(serving.values()):
        assert [np.allclose(found[row], own[row], atol=1e-6) for own in each] == [
            n == number for n in range(3)
        ]


@given(st.sampled_from([HOUR, 4 * HOUR, DAY, WEEK]), st.integers(0, 23), st.integers(1, 60))
def test_a_bar_is_known_once_it_has_ended(step, offset, day):
    times = offset * HOUR + np.arange(1500) * step
    known = Series("", "", step, Bars(times, np.ones((6, 1500)))).before(day * DAY)
    assert known.clock.tolist() == times[times + step <= day * DAY].tolist()


def test_cut_candles_read_back_as_they_were_and_zones_are_cut_at_one_instant(tmp_path):
    def in_zone(zone):
        return eventful_walk(200).assign(
            timestamp=pd.date_range("2020-10-30", periods=200, freq="h", tz=zone)
        )

    series = {
        "stock/us/1h/NA": in_zone("America/New_York"),
        "stock/jp/1h/0700": in_zone("Asia/Tokyo"),
        **{f"{folder}/A": eventful_walk(200, seed) for seed, folder in enumerate(["one", "two"])},
    }
    config = ReadConfig(covariates=["noise"], categorical=["event"])
    known = Candles.read([str(write_markets(tmp_path / "all", series))], config).before(
        nanoseconds("2020-11-03")
    )
    known.write(tmp_path / "cut")
    again = Candles.read([str(tmp_path / "cut")], ReadConfig(**known.read_settings))
    assert again.fingerprint() == known.fingerprint()
    last = {each.symbol: iso(each.bars.time.item(-1)) for each in again.series if each.zone}
    assert last == {"NA": "2020-11-02T18:00:00", "0700": "2020-11-03T08:00:00"}
    assert len(again.series) == 4


def test_periods_keep_to_the_calendar():
    starts = period_starts(nanoseconds("2019-08-31T09:00"), nanoseconds("2020-08-31"), period_length("6mo"))
    assert list(map(iso, starts)) == ["2019-08-31", "2020-02-29", "2020-08-31"]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("since=2020-07-31", "has seen the test from 2020-07-31.*since=2020-08-01"),
        ("since=2021-01-01", "its bars end at 2020-10-16"),
        ("horizon=200", "no window to score"),
        ("baselines=[none]", "no baseline"),
        ("predictor.lr=1", "start with `update.`"),
        ("update.predictor.stpes=1", "Did you mean 'update.predictor.steps'"),
        ("update.inputs=moves", "comes from the starting model"),
        ("update.split.validation_from=2020-05-01", "its own latest bars"),
        ("backtest.strategy.top=5", "chooses nothing"),
        ("backtest.since=2020-01-01", "from the evaluation"),
        ("backtest=3", "are sections"),
    ],
)
def test_a_bad_setting_is_refused_before_anything_is_written(model, data, tmp_path, override, message):
    with pytest.raises(CandlewickError, match=message):
        walk(model, data, tmp_path / "out", override)
    assert not (tmp_path / "out").exists()


def test_what_could_leak_or_be_lost_is_refused(model, data, tmp_path):
    prepare(data, shards := tmp_path / "shards", {"workers": 1})
    (tmp_path / "taken" / "periods").mkdir(parents=True)
    (tmp_path / "taken" / "periods" / "notes.txt").touch()
    out = tmp_path / "out"
    for message, attempt in {
        "cleaning looks ahead": lambda: walk(model, shards, out),
        "knowledge of the test": lambda: walk(model, data, out, replay=shards),
        "dates are unknown": lambda: walk(saved(random_bundle(), tmp_path / "undated", None), data, out),
        "not a length of time": lambda: walk(model, data, out, every="6m"),
        "mixed with the data": lambda: walk(model, data, data / "out"),
        "not from a walk-forward": lambda: walk(model, data, tmp_path / "taken"),
    }.items():
        with pytest.raises(CandlewickError, match=message):
            attempt()
    assert not out.exists()


@pytest.mark.slow
def test_finished_periods_are_kept_for_later_bars_but_not_for_other_ones(model, data, walked, tmp_path):
    def dry_run(data, *further):
        command = [
            "walk-forward",
            "--dry-run",
            *arguments(model, data, walked[0], "backtest=false", *further),
        ]
        return CliRunner().invoke(app, command, catch_exceptions=False).stdout

    longer = {
        name: pd.concat([candles, random_walk(20, 8, "2020-10-17", "1D", candles["close"].iloc[-1])])
        for name, candles in panel().items()
    }
    assert "4, from 2020-08-01, of which 1 are left" in dry_run(
        write_markets(tmp_path, longer), "update.devices=1"
    )
    with pytest.raises(CandlewickError, match="have changed since"):
        dry_run(data, "update.predictor.lr=1e-3")
    longer["stock/us/1d/S0"].loc[250, "volume"] += 1
    with pytest.raises(CandlewickError, match="before 2020-10-01 have changed"):
        dry_run(write_markets(tmp_path, longer))


@pytest.mark.slow
def test_a_job_that_does_not_wait_leaves_a_held_period_and_the_report(model, data, walked, tmp_path):
    out = shutil.copytree(walked[0] / "periods", tmp_path / "periods", symlinks=True).parent
    shutil.rmtree(out / "periods" / STARTS[0])
    command = ["walk-forward", "--no-wait", *arguments(model, data, out, "backtest=false")]
    with FileLock(out / "periods" / f".{STARTS[0]}.lock"):
        assert "Other jobs" in CliRunner().invoke(app, command, catch_exceptions=False).stdout
    assert not (out / "report.html").exists()
    assert "too few new bars" in CliRunner().invoke(app, command, catch_exceptions=False).stdout
    assert "Verdict on trading" not in (out / "report.html").read_text()


@pytest.mark.slow
def test_a_walk_that_is_killed_ends_as_an_unbroken_one(model, data, walked, tmp_path):
    command = [
        sys.executable,
        "-m",
        "candlewick",
        "walk-forward",
        *arguments(model, data, tmp_path, *TRADING),
    ]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as job:
        wait_for(lambda: checkpoints(tmp_path / "periods" / STARTS[2] / "trial", "predictor"), seconds=200)
        job.kill()
    assert job.returncode == -signal.SIGKILL
    finished = tmp_path / "periods" / STARTS[1] / "model" / "candlewick.json"
    written = finished.stat().st_mtime_ns
    results = walk(model, data, tmp_path, *TRADING)
    assert finished.stat().st_mtime_ns == written
    assert weights(tmp_path) == weights(walked[0])
    assert results.backtest.models["retrained"].equity == walked[1].backtest.models["retrained"].equity


@pytest.mark.slow
def test_a_slurm_array_shares_the_periods_and_a_job_requeues_itself(slurm, model, data, walked, tmp_path):
    def ask(*command):
        return subprocess.check_output(command, env=slurm | {"OMP_NUM_THREADS": "1"}, text=True).strip()

    def logs():
        return [file.read_text() for file in sorted(tmp_path.glob("*.log"))]

    out = tmp_path / "out"
    script = [ROOT / "slurm" / "walk-forward.sh", *arguments(model, data, out, "backtest=false")]
    array = ask("sbatch", "--parsable", "--array=0-1", f"--output={tmp_path}/%a.log", *script)
    wait_for(lambda: any("Period 3" in log for log in logs()), seconds=300)
    warned = ["Period 3" in log for log in logs()].index(True)
    ask("scancel", "--batch", "--signal=USR1", f"{array}_{warned}")  # as Slurm warns of the time limit
    wait_for(lambda: not ask("squeue", "--noheader"), seconds=400, every=0.5)
    states = ask("squeue", "--noheader", "--states=all", "--Format=State,RestartCnt").splitlines()
    assert sorted(map(str.split, states)) == [["COMPLETED", "0"], ["COMPLETED", "1"]], logs()
    assert "".join(logs()).count("Period 2") == 1
    assert weights(out) == weights(walked[0])
    assert "retrained" in (out / "report.html").read_text()
