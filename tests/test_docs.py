"""The manual's commands and code must run, and its links must lead somewhere."""

import re
import runpy
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from omegaconf import OmegaConf
from typer.main import get_command
from typer.testing import CliRunner

import candlewick
from candlewick.cli import app
from tests.support import ROOT, eventful_walk, random_bundle, random_walk

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
SHORT_RUN = ["accelerator=cpu", "window=64", "batch_size=4", "predictor.steps=2", "calibration.effort=0.02"]
# Added to each command, to make it quick. A later setting wins over an earlier one.
SHORTENED = {
    "pretrain": [*SHORT_RUN, "tokenizer.steps=2"],
    "finetune": [*SHORT_RUN, "tokenizer.steps=0"],
    "update": [*SHORT_RUN, "validation.windows=8"],
    "evaluate": ["windows=10", "paths=10", "diagnostics=false"],
    "walk-forward": [
        *(f"update.{each}" for each in [*SHORT_RUN, "validation.windows=8"]),
        *("windows=10", "paths=10", "backtest=false"),
    ],
    "calibrate": ["--effort=0.02"],
    "generate": ["--count=2"],
    "audit": ["--walks=16"],
    "doctor": ["accelerator=cpu", "compile=false"],
}
# Peers need a download, and have tests of their own.
PEER = re.compile(r"\s+--model (amazon|google)/\S+")
SETTING_UP = ("git ", "cd ", "python3 -m venv ", "source ", "pip install ")


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """The files and models that the pages assume."""
    folder = tmp_path_factory.mktemp("manual")
    hourly = eventful_walk(2500).rename(columns={"noise": "funding"})
    daily = {"frequency": "B", "start": "2015-01-01"}
    files = {
        **dict.fromkeys(("prices", "candles", "BTCUSDT-1h", "my-candles/A"), hourly),
        "candles/A": hourly.assign(timestamp=pd.date_range("2024-12-01", periods=2500, freq="2h")),
        "dumps/A": hourly.rename(columns={"close": "Settle"}),
        **{f"stocks/S{seed}": random_walk(600, seed, **daily) for seed in range(60)},
        **{f"holdings/S{seed}": random_walk(600, seed, **daily) for seed in range(3)},
        "weights": pd.DataFrame({"symbol": ["S0", "S1", "S2"], "weight": ["60%", "60%", "-20%"]}),
        **dict.fromkeys(("SPX", "CSI300"), random_walk(600, **daily)),
        "calendar": pd.DataFrame(
            {"timestamp": pd.date_range(hourly.timestamp.iloc[-1], periods=30, freq="h"), "event": "none"}
        ),
    }
    for name, table in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        table.to_csv(folder / f"{name}.csv", index=False)
    candlewick.prepare(folder / "candles", folder / "shards")
    # A folder of that name stands in for the released model.
    for name in ("NeoQuasar/Kronos-small", "models/first", "runs/btc-tuned/model", "models/recipe"):
        replace(random_bundle(), context=64).save(folder / name)
    for last in (2400, 2450):  # the forecasts of earlier days
        earlier = {"prices": hourly[:last]}
        candlewick.Forecaster.load(folder / "models/first").forecast(earlier, 24, log=folder / "log")
    shutil.copytree(folder / "models/first/tokenizer", folder / "NeoQuasar/Kronos-Tokenizer-base")
    return folder


def shorten_training_from_python(monkeypatch):
    pretrain, finetune = candlewick.pretrain, candlewick.finetune

    def shortened(settings, command):
        return OmegaConf.to_container(OmegaConf.merge(settings, OmegaConf.from_dotlist(SHORTENED[command])))

    monkeypatch.setattr(candlewick, "pretrain", lambda *a: pretrain(*a[:-1], shortened(a[-1], "pretrain")))
    monkeypatch.setattr(candlewick, "finetune", lambda *a: finetune(*a[:-1], shortened(a[-1], "finetune")))


def run_line(line):
    words = shlex.split(PEER.sub("", line), comments=True)
    if not words or line.startswith(SETTING_UP):
        return
    if words[0] == "candlewick":
        result = CliRunner().invoke(app, [*words[1:], *SHORTENED.get(words[1], [])], catch_exceptions=False)
        # The untrained model that stands in for a real one may well fail its audit.
        assert result.exit_code == 0 or (words[1] == "audit" and "fails" in result.output), result.output
    elif "candlewick" in words:  # under torchrun or srun, which tests/train starts for real
        assert words[words.index("candlewick") + 1] in get_command(app).commands
    else:
        scripts = [word for word in words if word.startswith(("scripts/", "slurm/", ".ci/"))]
        assert scripts, f"Cannot check: {line}"
        assert all((ROOT / script).is_file() for script in scripts)


@pytest.mark.slow
@each_page
def test_the_examples_run(page, inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(inputs, tmp_path / "work"))
    monkeypatch.syspath_prepend(Path.cwd())
    shorten_training_from_python(monkeypatch)
    names = {}
    for language, code in blocks(page):
        if language == "bash":
            for line in code.replace("\\\n", " ").splitlines():
                run_line(line)
        elif module := re.match(r"# (\w+\.py)\n", code):
            Path(module[1]).write_text(code)
        elif language == "python":
            exec(code, names)


@each_page
def test_no_block_escapes_that_test_for_want_of_a_language(page):
    assert {language for language, _ in blocks(page)} <= {"bash", "python", "text", "yaml", "csv"}


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


@each_page
def test_the_source_files_that_a_page_names_exist(page):
    files = [
        file.relative_to(ROOT).as_posix()
        for folder in ("trainer", "data_prep", "tests", "scripts", "slurm", "configs")
        for file in (ROOT / folder).rglob("*")
    ]
    for name in re.findall(r"`((?:\w+/)+[\w-]+\.(?:py|sh|yaml))`", page.read_text()):
        assert any(f"/{file}".endswith(f"/{name}") for file in files), name


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/([\w-]+\.md)\)", PAGES[0].read_text()))
    assert listed == {page.name for page in PAGES[2:]}


def test_the_api_reference_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "api_reference.py"))
    assert (ROOT / "docs" / "api.md").read_text() == script["page"]()
