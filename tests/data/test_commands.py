import re
import subprocess

import numpy as np
import pytest
from typer.testing import CliRunner

from candlewick.cli import app
from candlewick_data.errors import CandlewickError
from candlewick_data.prepare import prepare
from tests.data.candles import contents, save, settings
from tests.support import ROOT, candlewick, random_walk


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_inspect_shows_how_a_file_is_understood(tmp_path):
    candles = random_walk(600).rename(columns={"close": "Last"}).drop(columns="amount")
    candles.loc[100, "Last"] = np.nan
    candles["timestamp"] = candles.timestamp.dt.tz_localize("Asia/Tokyo")
    printed = run("inspect", save(candles, tmp_path / "GC=F.parquet"))
    for line in (
        r"close +'Last'",
        r"amount +none",
        r"time zone +Asia/Tokyo",
        r"GC=F .* 1h +2020-01-01 +2020-01-25T23:00:00 +600 +499",
        r"Dropped: short segment +100",
        r"Dropped: missing or infinite price +1\b",
    ):
        assert re.search(line, printed), printed


def test_inspect_names_every_unreadable_file(sources):
    for name in ("first.csv", "second.json"):
        (sources / name).write_text("nothing")
    with pytest.raises(CandlewickError, match=r"(?s)first\.csv.*second\.json"):
        run("inspect", sources)


def test_prepare_writes_an_offline_report_in_which_text_stays_text(sources, tmp_path):
    candles = random_walk(600).assign(symbol="<script>alert(1)</script>")
    candles.loc[300, "close"] = np.inf
    save(candles, sources / "odd.csv")
    printed = run("prepare", sources, "--out", tmp_path / "out", "split.test_from=2020-01-22")
    assert "test from 2020-01-22" in printed
    page = (tmp_path / "out" / "report.html").read_text()
    for text in ("7,799 of 7,800", "binance", "2020: 7,799", "Missing or infinite price", "&lt;script&gt;"):
        assert text in page
    assert not re.search(r"<script|https?:|\bnan\b", page)
    assert re.search(r"crypto +binance +1h", run("inspect", tmp_path / "out"))


def test_a_mistake_is_one_message(tmp_path):
    result = candlewick("prepare", tmp_path / "absent", "--out", tmp_path / "out", check=False)
    assert (result.returncode, result.stderr) == (
        1,
        f"Error: There is no file or folder at {tmp_path}/absent.\n",
    )
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_a_slurm_job_array_writes_the_same_shards(slurm, tmp_path):
    def submit(options=""):
        command = [
            "sbatch",
            "--wait",
            ROOT / "slurm" / "prepare.sh",
            sources,
            "--out",
            "on slurm",
            "shard_rows=50000",
        ]
        env = slurm | {"PREPARE_JOBS": "2", "PREPARE_OPTIONS": options}
        result = subprocess.run(command, cwd=tmp_path, env=env, timeout=400)
        return result.returncode, max(
            tmp_path.glob("slurm-*.out"), key=lambda log: log.stat().st_mtime
        ).read_text()

    sources = tmp_path / "my candles"
    for number in range(140):
        save(random_walk(300, number), sources / f"S{number}-2020-01.csv")
    (sources / "bad.csv").write_text("nothing")
    status, log = submit()
    assert status
    assert "bad.csv" in log

    (sources / "bad.csv").unlink()
    status, log = submit("--mem=3G")
    assert not status, log
    assert re.search(r"Stage write: \d+ tasks in 2 jobs", log)
    prepare(sources, tmp_path / "local", settings("shard_rows=50000"))
    assert contents(tmp_path / "on slurm") == contents(tmp_path / "local")


def test_shares_of_the_stages_leave_only_the_merge(sources, tmp_path):
    def left(stage):
        return int(run("prepare-stage", stage, *arguments))

    arguments = [sources, "--out", tmp_path / "shared", "shard_rows=6000"]
    for stages in (["read", "write"], ["read", "reread", "write"]):
        for stage in stages:
            assert left(stage) > 0
            for index in (2, 0, 1):
                run("prepare-stage", stage, *arguments, "--share", index, 3)
            assert left(stage) == 0
        merged = prepare(sources, tmp_path / "shared", settings("shard_rows=6000"))
        assert (merged.files_read, merged.series_cleaned) == (0, 0)
        save(random_walk(300, start="2020-02-01"), sources / "stock" / "us" / "1h" / "S1-2020-02.csv")
