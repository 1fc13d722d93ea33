"""No output replaces an input or someone else's file, or lands where it would be read as candles."""

import errno
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
from typer.testing import CliRunner

from candlewick import CandlewickError, Forecaster, write_report
from candlewick.cli import app
from candlewick.model.bundle import Bundle
from candlewick_data.folders import replacing
from candlewick_data.storage import writing
from tests.support import random_bundle, random_walk

FORECAST, GENERATE = "forecast --model model --horizon 2", "generate --model model --bars 2"
EVALUATE = "evaluate windows=4 horizon=2 context=32 baselines=[last-price] diagnostics=false"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    replace(random_bundle(), context=32).save("model")
    for seed, name in enumerate(["c/us/A.csv", "elsewhere/B.csv", "linked/C.csv"]):
        Path(name).parent.mkdir(parents=True)
        random_walk(400, seed).to_csv(name, index=False)
    Path("c/B.csv").symlink_to(tmp_path / "elsewhere/B.csv")
    Path("c/more").symlink_to(tmp_path / "linked")
    Path("alias").symlink_to(tmp_path / "c")
    Path("times.csv").write_text("2021-01-04\n2021-01-05\n")


def run(command):
    return CliRunner().invoke(app, command.split(), catch_exceptions=False)


def contents():
    return {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        f"{FORECAST} c --out c/us/A.csv",
        f"{FORECAST} c/us/*.csv --paths-out c/us/A.csv",
        f"{FORECAST} c/us/*.csv --out c/us/new.csv",
        f"{FORECAST} c/u? --out c/us/deeper/new.parquet",
        f"{FORECAST} c/u? --out c/uk/new.csv",
        f"{FORECAST} c --out c/new/forecast.csv",
        f"{FORECAST} c --out alias/us/A.csv",
        f"{FORECAST} alias/**/*.csv --out c/us/A.csv",
        f"{FORECAST} c --out elsewhere/B.csv",
        f"{FORECAST} c --out linked/new.csv",
        f"{FORECAST} c/us/A.csv --timestamps times.csv --out times.csv",
        f"{GENERATE} c --out c/us/A.csv",
        f"{GENERATE} . --out synthetic.csv",
        "calibrate c --model model --out c/calibrated",
        "finetune --data c --model model --out c/run",
        "audit --model model --out model/candlewick.json",
        f"{EVALUATE} --data c/u? --out c/us/results",
        "backtest --data c/**/*.csv --model model --out c/results",
    ],
)
def test_an_output_among_the_sources_is_refused(command):
    before = contents()
    with pytest.raises(CandlewickError, match=r"is also a source|mixed with the data"):
        run(command)
    assert contents() == before


@pytest.mark.parametrize(
    "options",
    [
        "c --plot c/fan.png",
        "c/us/*.csv --out c/us/q.parquet",
        "c/us/A.csv --out c/us/q.csv",
        "c --out elsewhere/q.csv",
    ],
)
def test_an_output_beside_the_sources_that_is_never_read_is_written_again_and_again(options):
    assert [run(f"{FORECAST} {options}").exit_code for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("name", ["report.html", "evaluation.json", "trades/mine.csv"])
def test_results_do_not_replace_someone_elses(name):
    mine = Path("results", name)
    mine.parent.mkdir(parents=True)
    mine.write_text("mine")
    with pytest.raises(CandlewickError, match="is not from candlewick"):
        run(f"{EVALUATE} --data c/us --out results")
    assert mine.read_text() == "mine"


@pytest.mark.parametrize("record", ["run.json", "trial/run.json"])
def test_results_do_not_replace_the_report_of_a_run_that_shares_their_folder(record):
    run(f"{EVALUATE} --data c/us --out run")
    Path("run/trial").mkdir()
    Path("run", record).write_text("{}")
    Path("run/report.html").write_text("loss curves")
    for attempt in (lambda: run(f"{EVALUATE} --data c/us --out run"), lambda: write_report("run")):
        with pytest.raises(CandlewickError, match="is a training run"):
            attempt()
    assert Path("run/report.html").read_text() == "loss curves"


def test_results_replace_earlier_ones_and_leave_other_files_alone():
    Path("results").mkdir()
    Path("results/notes.txt").write_text("mine")
    assert [run(f"{EVALUATE} --data c/us --out results").exit_code for _ in range(2)] == [0, 0]
    assert Path("results/notes.txt").read_text() == "mine"


@pytest.mark.parametrize("command", [f"{EVALUATE} --out results --data", "calibrate --model model --out new"])
def test_shards_with_one_flipped_bit_are_refused(command):
    run("prepare c/us --out shards")
    (tar,) = Path("shards").glob("*.tar")
    content = bytearray(tar.read_bytes())
    content[len(content) // 2] ^= 1
    tar.write_bytes(content)
    with pytest.raises(CandlewickError, match="was altered"):
        run(f"{command} shards")


@pytest.mark.parametrize("write", [writing, replacing])
def test_a_full_disk_is_reported_with_the_path(write):
    with pytest.raises(OSError, match=r"No space.*wanted"), write(Path("wanted")):
        raise OSError(errno.ENOSPC, "No space left on device")


def test_a_mount_point_gets_new_contents_and_stays_where_it_is(monkeypatch):
    volume = Path("model").resolve()
    monkeypatch.setattr("os.path.ismount", lambda path: path == volume)
    inode, rename, names = volume.stat().st_ino, Path.rename, {path.name for path in volume.iterdir()}

    def rename_and_load(path, target):
        rename(path, target)
        with suppress(CandlewickError):
            contexts.append(Bundle.load(volume).context)

    contexts = []
    monkeypatch.setattr(Path, "rename", rename_and_load)
    replace(random_bundle(seed=1), context=48).save(volume)
    assert contexts == [48]  # it loads only once it is whole
    assert volume.stat().st_ino == inode
    assert {path.name for path in volume.iterdir()} == names


@pytest.mark.parametrize("candles", ["c/us/A.csv", ["c"], {"A": Path("c/us/A.csv")}])
def test_saving_from_python_does_not_replace_a_source(candles):
    before = contents()
    forecast = Forecaster.load("model").forecast(candles, horizon=2)
    for save in (forecast.save, forecast.save_paths, next(iter(forecast)).save):
        with pytest.raises(CandlewickError, match="is also a source"):
            save("c/us/A.csv")
    assert contents() == before


def test_a_chart_of_many_series_shows_the_first_and_says_so(caplog):
    candles = {f"S{seed}": random_walk(40, seed) for seed in range(26)}
    chart = Forecaster.load("model").forecast(candles, horizon=2, paths=8).plot()
    assert [axes.get_title("left") for axes in chart.axes] == list(candles)[:24]
    assert "first 24 of 26 series" in caplog.text


def test_more_paths_than_the_memory_holds_are_refused_at_once(monkeypatch):
    monkeypatch.setattr("os.sysconf", {"SC_PHYS_PAGES": 2_000_000, "SC_PAGE_SIZE": 4096}.get)
    with pytest.raises(CandlewickError, match="and this machine has 8"):
        Forecaster.load("model").forecast("c/us/A.csv", horizon=100, paths=2_000_000)
