import shutil
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from candlewick_data.errors import CandlewickError
from candlewick_data.mixture import Group
from candlewick_data.prepare import job, planning, prepare
from candlewick_data.shards import Shards
from tests.data.candles import contents, save, segments_of, settings
from tests.support import random_walk

SMALL_SHARDS = "shard_rows=6000"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "shards"


def test_a_lone_file_needs_no_settings_and_keeps_every_digit(tmp_path, out):
    candles = random_walk(2500, frequency="5min", price=100_000, volatility=1e-6).round({"close": 2})
    candles["high"], candles["low"] = candles.high + 0.01, candles.low - 0.01
    summary = prepare(save(candles, tmp_path / "600977.csv"), out)
    shards = Shards(out)
    assert shards.groups == [Group("unknown", "unknown", "5min")]
    assert (shards.segments.validation_start[0], shards.segments.test_start[0]) == (2000, 2250)
    assert pd.Timestamp(shards.last_training_bar) == candles.timestamp[1999]
    pd.testing.assert_frame_equal(
        *segments_of(shards, "600977"), candles.astype({"timestamp": "M8[ns]"}), check_exact=True
    )
    assert "2,500" in str(summary)


def test_too_few_bars_are_refused_with_the_number_needed(tmp_path, out):
    source = save(random_walk(200), tmp_path / "short.csv")
    with pytest.raises(
        CandlewickError, match=r"needs 256 in a row.*has 200.*cleaning\.frequencies\.1h\.min_bars"
    ):
        prepare(source, out)
    with pytest.raises(CandlewickError, match="not a finished set"):
        Shards(out)
    assert prepare(source, out, settings("cleaning.frequencies.1h.min_bars=200")).ledger.kept == 200


def test_labels_come_from_the_path_or_the_settings(sources, tmp_path):
    by_path = prepare(sources / "stock" / "us" / "1h" / "S1.csv", tmp_path / "a")
    by_setting = prepare(
        sources / "stock", tmp_path / "b", settings("read.asset_class=etf", "read.exchange=arca")
    )
    assert [row.group for row in by_path.groups + by_setting.groups] == [
        Group("stock", "us", "1h"),
        Group("etf", "arca", "1h"),
    ]
    with pytest.raises(CandlewickError, match="given as 1d, but its bars are 1h apart"):
        prepare(sources, tmp_path / "c", settings("read.frequency=1d"))


def test_all_series_split_at_the_same_dates(tmp_path, out):
    for name, bars in (("1h", 3000), ("D", 200), ("W-MON", 30)):
        save(random_walk(bars, frequency=name), tmp_path / "in" / f"X{name[0]}.csv")
    prepare(tmp_path / "in", out, settings("split.validation_from=2020-03-04", "split.test_from=2020-04-01"))
    shards = Shards(out)
    firsts = {
        symbol: [str(segments_of(shards, symbol)[0].timestamp[bar]) for bar in bars]
        for symbol, *bars in zip(
            shards.symbols(), shards.segments.validation_start, shards.segments.test_start, strict=True
        )
    }
    assert firsts["X1"] == firsts["XD"] == ["2020-03-04 00:00:00", "2020-04-01 00:00:00"]
    assert firsts["XW"] == ["2020-03-02 00:00:00", "2020-03-30 00:00:00"]  # these weeks end after the dates
    assert shards.last_training_bar == "2020-03-03T23:00:00"


@pytest.mark.parametrize(
    ("given", "sizes"),
    [
        ("split.validation_from=2020-01-16", (360, 120, 120)),
        ("split.test_from=2020-01-19T18:00", (400, 50, 150)),
    ],
)
def test_the_other_date_is_chosen_from_the_data(sources, out, given, sizes):
    stock = prepare(sources, out, settings(given)).totals()[0]
    # Dates are chosen among 40 points of each series, which lie 15 bars apart here.
    assert (stock.training / 8, stock.validation / 8, stock.test / 8) == pytest.approx(sizes, abs=15)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["split.test_from=01/02/2020"], "Write it like 2024-06-01"),
        (["split.validation_from=2020-01-10", "split.test_from=2020-01-05"], "must be before"),
        (["split.validation_from=2019-01-01"], "No bar is left for training"),
        (["split.test_from=2019-01-01"], "No bar is left for training"),
        (["mixture.exchanges.binanse=2"], "Did you mean 'binance'"),
        (["resample.to=[often]"], "not a frequency"),
    ],
)
def test_bad_settings_are_refused(sources, out, overrides, message):
    with pytest.raises(CandlewickError, match=message):
        prepare(sources, out, settings(*overrides))


def test_a_class_that_a_split_lacks_is_warned_of(sources, out, caplog):
    save(random_walk(300, start="2019-01-01"), sources / "forex" / "otc" / "1h" / "EURUSD.csv")
    prepare(sources, out)
    assert caplog.messages == ["The class 'forex' has no validation or test bars."]


def test_an_unreadable_file_fails_the_job_unless_skipped(sources, out):
    bad = sources / "stock" / "us" / "1h" / "S5.csv"
    bad.write_text(bad.read_text() + "2021-01-01,1,1,1,oops,1,1\n")
    with pytest.raises(CandlewickError, match=r"(?s)S5\.csv: line 602.*read\.skip_unreadable"):
        prepare(sources, out)
    for _ in range(2):
        summary = prepare(sources, out, settings("read.skip_unreadable=true"))
        assert ["S5.csv: line 602" in reason for reason in summary.skipped] == [True]
        assert summary.ledger.rows == 11 * 600
    with pytest.raises(CandlewickError, match=r"S5\.csv"):
        prepare(sources, out)


def test_other_files_in_the_output_folder_are_safe(sources, out):
    out.mkdir()
    (out / "index.parquet").write_text("mine")
    with pytest.raises(CandlewickError, match="holds other files"):
        prepare(sources, out)
    assert [path.read_text() for path in out.iterdir()] == ["mine"]
    inside = sources / "shards"
    prepare(sources, inside)
    (inside / "shard-notes.tar").write_text("mine")
    assert prepare(sources, inside, settings(SMALL_SHARDS)).ledger.rows == 12 * 600
    assert (inside / "shard-notes.tar").read_text() == "mine"


def test_bytes_depend_on_neither_workers_nor_place(sources, tmp_path, monkeypatch):
    common = (SMALL_SHARDS, "synthetic.bars=9000", "resample.to=[2h]")
    monkeypatch.setattr(job, "_BATCH_BYTES", 1 << 20)
    assert prepare(sources, tmp_path / "one", settings(*common, "workers=1")).shards > 3
    prepare(sources, tmp_path / "threads", settings(*common, "workers=3"))
    monkeypatch.setattr(job, "_WORTH_PROCESSES", 0)
    moved = shutil.copytree(sources, tmp_path / "moved", copy_function=shutil.copy)
    prepare(moved, tmp_path / "processes", settings(*common, "workers=2"))
    assert contents(tmp_path / "one") == contents(tmp_path / "threads") == contents(tmp_path / "processes")


def test_unchanged_input_or_new_dates_redo_no_series(sources, out):
    first = prepare(sources, out)
    written = {path: path.stat().st_mtime_ns for path in out.glob("*.*") if path.is_file()}
    again = prepare(sources, out)
    assert {path: path.stat().st_mtime_ns for path in written} == written
    assert str(again) == str(first)
    moved = prepare(sources, out, settings("split.test_from=2020-01-20", "mixture.temperature=2"))
    assert [(run.files_read, run.series_cleaned) for run in (first, again, moved)] == [
        (12, 12),
        (0, 0),
        (0, 0),
    ]
    assert (Shards(out).test_from, Shards(out).mixture.temperature) == ("2020-01-20", 2)


def test_changed_files_redo_only_their_series(sources, out, tmp_path):
    def check(step, files_read, series_cleaned):
        summary = prepare(sources, out, settings(SMALL_SHARDS))
        assert (summary.files_read, summary.series_cleaned) == (files_read, series_cleaned)
        prepare(sources, tmp_path / step, settings(SMALL_SHARDS))
        assert contents(out) == contents(tmp_path / step)

    prepare(sources, out, settings(SMALL_SHARDS))
    folder, months = sources / "stock" / "us" / "1h", random_walk(1200, 99)
    save(months[:744], folder / "NEW-2020-01.csv")
    check("new series", 1, 1)
    save(months[700:], folder / "NEW-2020-02.csv")
    check("next month", 2, 1)
    assert [len(segment) for segment in segments_of(Shards(out), "NEW")] == [1200]
    save(random_walk(700, 50), folder / "S1.csv")
    check("edited", 1, 1)
    (folder / "S2.parquet").unlink()
    check("removed", 0, 0)


def test_a_damaged_shard_is_written_again(sources, out):
    prepare(sources, out, settings(SMALL_SHARDS))
    before, (first, second, *_) = contents(out), out.glob("*.tar")
    first.write_bytes(first.read_bytes()[::-1])
    second.unlink()
    assert 0 < prepare(sources, out, settings(SMALL_SHARDS)).series_cleaned < 12
    assert contents(out) == before


KILLED_JOB = """
import os, signal, sys
from candlewick_data.prepare import PrepareConfig, prepare, tars

add, calls = tars.TarOfSegments.add, iter(range(8))
def add_until_killed(*arguments):
    if next(calls, None) is None:
        os.kill(os.getpid(), signal.SIGKILL)
    return add(*arguments)
tars.TarOfSegments.add = add_until_killed
prepare(sys.argv[1], sys.argv[2], PrepareConfig(shard_rows=6000, workers=1))
"""


def test_a_killed_job_resumes(sources, out, tmp_path):
    assert subprocess.run([sys.executable, "-c", KILLED_JOB, sources, out]).returncode == -signal.SIGKILL
    with pytest.raises(CandlewickError, match="not a finished set"):
        Shards(out)
    resumed = prepare(sources, out, settings(SMALL_SHARDS))
    assert resumed.files_read == 0
    assert 4 <= resumed.series_cleaned < 12
    prepare(sources, tmp_path / "unbroken", settings(SMALL_SHARDS))
    assert contents(out) == contents(tmp_path / "unbroken")
    assert {
        path.suffix for path in (out / ".prepare").rglob("*") if path.is_file() and path.name != "lock"
    } == {".json"}


HANGING_JOB = """
import os, time
from candlewick_data.prepare import job

def hang():
    print(os.getpid(), flush=True)
    time.sleep(600)

job._run_in_parallel("Hanging", [job.Task(hang, items=1000)] * 2, workers=2)
"""


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_workers_end_with_their_job(stop):
    with subprocess.Popen([sys.executable, "-c", HANGING_JOB], stdout=subprocess.PIPE, text=True) as job:
        workers = {int(job.stdout.readline()) for _ in range(2)}
        assert job.pid not in workers
        job.send_signal(stop)
        assert job.communicate(timeout=60)[0] == ""  # the pipe closes only when every worker has gone


def test_a_script_without_a_main_guard_gets_processes_and_only_writers_import_torch(sources, out, tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import sys\n"
        "from candlewick_data.prepare import inspection, job, prepare\n"
        "inspection.inspect(sys.argv[1])\n"
        "job._WORTH_PROCESSES = 0\n"
        "print(prepare(sys.argv[1], sys.argv[2], {'shard_rows': 6000, 'workers': 2}).ledger.kept)\n"
        "print({'torch', 'webdataset'} & sys.modules.keys())\n"
    )
    printed = subprocess.check_output([sys.executable, script, sources, out], text=True)
    assert printed.split() == ["7200", "set()"]


def test_settings_may_be_nested_or_a_config(sources, tmp_path):
    prepare(sources, tmp_path / "nested", settings={"split": {"test_from": "2020-01-20"}, "shard_rows": 6000})
    prepare(sources, tmp_path / "config", config=settings("split.test_from=2020-01-20", SMALL_SHARDS))
    assert Shards(tmp_path / "nested").test_from == "2020-01-20"
    assert contents(tmp_path / "nested") == contents(tmp_path / "config")
    with pytest.raises(CandlewickError, match="Did you mean 'shard_rows'"):
        prepare(sources, tmp_path / "misspelt", {"shard_row": 1})


@pytest.mark.parametrize(
    "setting",
    [
        "workers=0",
        "read.decimal=dot",
        "cleaning.halt_days=-1",
        "cleaning.frequencies.1h.min_bars=1",
        "resample.stamped_at=middle",
        "synthetic.patterns=2",
    ],
)
def test_a_setting_out_of_range_is_named(setting):
    with pytest.raises(CandlewickError, match=f"^{setting.partition('=')[0]} must be"):
        settings(setting)


def test_a_very_long_series_is_cleaned_in_parts(tmp_path, out, monkeypatch):
    monkeypatch.setattr(planning, "MAX_PART_ROWS", 1000)
    candles = random_walk(3500)
    prepare(
        [save(candles[:2000], tmp_path / "A part1.csv"), save(candles[1900:], tmp_path / "A part2.csv")], out
    )
    segments = segments_of(Shards(out), "A")
    assert len(segments) == 4
    np.testing.assert_array_equal(pd.concat(segments).close, candles.close)


def test_one_file_a_day_for_all_symbols(tmp_path, out):
    market = pd.concat(random_walk(20, seed, frequency="D").assign(symbol=f"S{seed}") for seed in range(3))
    for day, rows in market.groupby("timestamp"):
        save(rows, tmp_path / "days" / f"market_{day:%Y%m%d}.csv")
    (tmp_path / "days" / "market_20200110.zip").write_text("cut short")
    (tmp_path / "days" / "market_20200121.csv").write_text("cut short")
    save(rows.assign(volume=7.0), tmp_path / "days" / "market_20200122.csv")
    overrides = settings("cleaning.frequencies.1d.min_bars=20", "read.skip_unreadable=true")
    assert len(prepare(tmp_path / "days", out, overrides).skipped) == 2
    assert [segments_of(Shards(out), "S1")[0].volume[19]] == [7]
    shards = Shards(out)
    assert (shards.symbols(), list(shards.segments.bars)) == (["S0", "S1", "S2"], [20] * 3)


def test_coarser_bars_are_built_unless_the_symbol_has_them(sources, out):
    given = random_walk(130, 77, frequency="4h")
    save(given, sources / "stock" / "us" / "4h" / "S1.csv")
    summary = prepare(sources, out, settings("resample.to=[4h]"))
    assert [
        len(segment) for symbol in ("S1", "S2") for segment in segments_of(Shards(out), symbol, "4h")
    ] == [130, 150]
    assert summary.ledger.rows == summary.ledger.kept == 12 * 600 + 130 + 11 * 150


def test_synthetic_markets_are_only_for_training(sources, tmp_path):
    prepare(sources, tmp_path / "real")
    summary = prepare(
        sources, tmp_path / "mixed", settings("synthetic.bars=30000", "synthetic.frequencies=[1w]")
    )
    real, mixed = Shards(tmp_path / "real"), Shards(tmp_path / "mixed")
    synthetic = summary.totals()[0]
    assert (synthetic.name, synthetic.validation, synthetic.test) == ("synthetic", 0, 0)
    assert synthetic.training >= 30_000
    assert synthetic.share == pytest.approx(0.1)
    assert max(segment.timestamp.max() for segment in segments_of(mixed, "synthetic-0")) > pd.Timestamp(
        mixed.test_from
    )
    assert (mixed.validation_from, mixed.last_training_bar) == (real.validation_from, real.last_training_bar)
