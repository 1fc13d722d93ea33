import base64
import json
import os
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import pandas as pd
import pytest
from matplotlib.colors import to_hex
from typer.testing import CliRunner

from candlewick import CandlewickError, backtest, write_report
from candlewick.cli import app
from candlewick.evaluate.records import load_json, save_json
from candlewick.evaluate.results import Evaluation
from candlewick.evaluate.trading.backtest import Backtest
from candlewick.outputs import save_table
from candlewick.report.terminal import show_evaluation
from tests.evaluate.support import Walker, evaluate, write_markets
from tests.support import candlewick, random_bundle, random_walk

NAME, SYMBOL = "<script>alert(1)</script> [red]$x^$ \x1b[2J", "=1+<img src=x>贵州"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for key, value in attributes if key in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder, bundle = tmp_path_factory.mktemp("report"), random_bundle()
    bundle.last_training_date = "2030-01-01"
    frames = [random_walk(400, seed, frequency="B").assign(symbol=f"{SYMBOL}{seed}") for seed in range(3)]
    data = write_markets(folder / "candles", {"all": pd.concat(frames)})
    evaluate(data, {NAME: bundle}, folder, since="2020-09-01", horizon=12, paths=4, diagnostics=True)
    backtest(data, {NAME: Walker()}, folder, {"since": "2021-06-01", "strategy": {"top": 1}})
    write_report(folder)
    return folder


def test_the_page_is_whole_and_self_contained(results):
    page = Page((results / "report.html").read_text())
    parts = ["The overlap flatters it", "Verdict on forecasts", "Leaderboard", "Reliability", "Coverage by"]
    places = [
        page.text.index(part) for part in [*parts, "Sample forecasts", "Equity curve", "Discriminative"]
    ]
    assert places == sorted(places)
    assert [source.partition(",")[0] for source in page.sources] == ["data:image/svg+xml;base64"] * 6


def test_a_model_has_the_same_colour_in_both_studies(results, tmp_path):
    evaluation = load_json(Evaluation, results / "evaluation.json")
    ours = evaluation.leaderboard.pop(NAME)
    evaluation.leaderboard[NAME] = ours
    page = write_report(tmp_path, evaluation, load_json(Backtest, results / "backtest.json"))
    charts = [base64.b64decode(each.partition(",")[2]).decode() for each in Page(page.read_text()).sources]
    (equity,) = [chart for chart in charts if "of random signals" in chart]
    assert to_hex(f"C{len(evaluation.leaderboard) - 1}") in equity
    assert to_hex("C0") not in equity


def test_names_stay_text_in_the_page_the_charts_the_terminal_and_csv(results, capsys):
    page = Page((results / "report.html").read_text())
    assert "script" not in page.tags
    assert NAME in page.text
    charts = [ElementTree.fromstring(base64.b64decode(source.partition(",")[2])) for source in page.sources]
    drawn = "".join(text for chart in charts for text in chart.itertext())
    assert SYMBOL in drawn
    assert "</script> [red]$x^$" in drawn
    show_evaluation(load_json(Evaluation, results / "evaluation.json"))
    shown = capsys.readouterr().out
    assert "[red]$x^$" in shown
    assert "\x1b[2J" not in shown
    (trades,) = results.glob("trades/*.csv")
    assert pd.read_csv(trades)["symbol"].str.startswith("'=1+").all()


@pytest.mark.parametrize(("kind", "name"), [(Evaluation, "evaluation.json"), (Backtest, "backtest.json")])
def test_saved_results_read_back_as_the_objects_that_they_were(results, tmp_path, kind, name):
    save_json(load_json(kind, results / name), tmp_path / name)
    assert (tmp_path / name).read_text() == (results / name).read_text()
    (tmp_path / name).write_text('{"scope": "cut short"}')
    with pytest.raises(CandlewickError, match="is damaged"):
        write_report(tmp_path)


def test_the_page_is_the_same_from_results_as_from_their_file(shards, tmp_path):
    def text(page):
        return Page(page.read_text()).text

    results = evaluate(shards, {"walker": Walker()}, tmp_path)
    assert text(write_report(tmp_path, results)) == text(write_report(tmp_path))


def test_no_text_in_a_csv_is_a_formula(tmp_path):
    table = pd.DataFrame({"model": ["=a", "b"], "@kind": pd.Categorical(["c", " +d"]), "value": [-1, 2]})
    lines = save_table(table.set_axis([0, 0]), tmp_path / "table.csv").read_text().splitlines()
    assert lines == ["model,'@kind,value", "'=a,c,-1", "b,' +d,2"]


def test_a_warning_says_which_study_it_is_about(results):
    text = Page((results / "report.html").read_text()).text
    assert f"Forecasts: {NAME} was fitted" in text
    assert "Trading: The training dates" in text


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_a_browser_draws_every_picture(results, tmp_path):
    probe = (
        "<script>onload = () => document.title = [...document.images].map(i => i.naturalWidth > 0)</script>"
    )
    (page := tmp_path / "page.html").write_text((results / "report.html").read_text() + probe)
    flags = ["--headless", "--disable-gpu", "--disable-background-networking", "--disable-component-update"]
    flags += [f"--user-data-dir={tmp_path}", *["--no-sandbox"] * (os.geteuid() == 0)]
    shown = subprocess.run(
        ["chromium", *flags, "--dump-dom", page.as_uri()], capture_output=True, timeout=120
    )
    assert b"<title>true,true,true,true,true,true</title>" in shown.stdout


@pytest.mark.parametrize("baseline", ["har", "log-har", "last-price"])
def test_a_report_needs_no_model_with_a_distribution(shards, tmp_path, baseline):
    with pytest.raises(CandlewickError, match="holds no results"):
        write_report(tmp_path)
    evaluate(shards, [], tmp_path, baselines=[baseline], windows=2)
    assert "nothing to compare" in write_report(tmp_path).read_text()


def test_the_commands_run(candles, tmp_path, monkeypatch):
    def run(*arguments, status=0):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status
        return result.output

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "my_model.py").write_text(
        "def flat(candles, times): return [candles.close.mean()] * len(times)"
    )
    shared = ["--data", candles / "stock", "--model", "mine=my_model:flat", "--out", "out"]
    assert "The period is too short to tell mine from" in run("evaluate", *shared, "windows=5")
    assert "mine over the equal-weight basket" in run(
        "backtest", *shared, "strategy.top=2", "since=2023-06-01"
    )
    assert "Verdict on trading" in (tmp_path / "out" / "report.html").read_text()

    untrained = random_bundle().save(tmp_path / "untrained")
    assert "The model fails" in run("audit", "--model", untrained, "--walks", 16, "--out", "a.json", status=1)
    assert len(json.loads((tmp_path / "a.json").read_text())["findings"]) == 18


@pytest.mark.slow
def test_a_mistake_prints_one_message(tmp_path):
    result = candlewick("evaluate", "--data", "nowhere", "--out", tmp_path, check=False)
    assert result.returncode == 1
    assert result.stderr.startswith("Error:")
    assert "nowhere" in result.stderr
