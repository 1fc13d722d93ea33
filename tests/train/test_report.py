"""A run's report, the comparison of runs, and progress from Python."""

import json
import logging
import re
import shutil
import signal
from itertools import count
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from candlewick import CandlewickError, compare, pretrain
from candlewick.charts.lines import HEIGHT, MOST_POINTS, Line, LineChart
from candlewick.cli import app
from candlewick.train.metrics import report
from candlewick_data.errors import Interrupted
from tests.support import random_walk
from tests.train.support import SMALL, make_shards, metrics, settings, train

CURVES = {"Loss", "Share of each codebook in use", "Learning rate", "Gradient norm", "Bars a second"}
MARKUP = "<img src=x onerror=a()>"


def charts(page):
    """The paths of each chart, by its title. The predictor's replace the tokenizer's."""
    figures = re.findall(r"<figcaption><b>(.*?)</b>(.*?)</figure>", page, re.DOTALL)
    return {title: re.findall(r'<path d="M([^"]*)h0"', figure) for title, figure in figures}


def heights(path):
    return np.array(path.split(), float)[1::2]


@pytest.mark.parametrize(("run", "column"), [("finished_run", "Close"), ("moves_run", "Return")])
def test_a_finished_run_shows_its_curves_and_samples(run, column, request):
    run = request.getfixturevalue(run)
    page = (run / "report.html").read_text()
    shown = charts(page)
    assert shown.keys() >= {*CURVES, column, "Validation mse_full by class", "Validation loss by class"}
    assert page.count(">80% band</span>") == report.FANS
    assert "Finished." in page
    assert "http" not in page  # it neither reloads nor fetches

    validations = metrics(run, "predictor", "validation")
    for name, path in zip(("crypto", "stock"), shown["Validation loss by class"], strict=True):
        losses = [row[f"loss/{name}"] for row in validations]
        assert np.corrcoef(losses, heights(path))[0, 1] == pytest.approx(-1, abs=1e-3)


@pytest.mark.slow
def test_the_page_follows_a_run_through_a_stop_to_its_calibration_and_keeps_names_as_text(tmp_path):
    shards = make_shards(tmp_path, {f"stock/us/1h/{MARKUP}": random_walk(3000)})
    run = tmp_path / MARKUP
    overrides = [*SMALL, "calibration.effort=0.02"]
    pages = []
    write = report.write_run_report
    with (
        mock.patch.object(report, "monotonic", count(0, 100).__next__),
        mock.patch.object(report, "MOST_OF_THE_TIME", 1),
        mock.patch.object(report, "write_run_report", lambda *a: pages.append(write(*a).read_text())),
        pytest.raises(Interrupted),
    ):
        train(shards, run, overrides, ("signal", "predictor", [5], signal.SIGTERM))
    assert all('http-equiv="refresh"' in page for page in pages[:-1])
    assert any("Reconstructions" in page and "<h2>Predictor" not in page for page in pages)
    assert "Sample forecasts" in pages[-1]
    assert "Stopped." in pages[-1]
    assert "6 of 8 steps" in pages[-1]

    train(shards, run, overrides)
    page = (run / "report.html").read_text()
    assert "Factor on the width" in charts(page)
    assert "<img" not in page
    assert "<b>&lt;img src=x" in page


def test_a_quick_run_writes_its_page_twice_and_survives_a_failure_to(shards, tmp_path):
    with (
        mock.patch.object(report, "monotonic", return_value=0),
        mock.patch.object(report, "write_run_report", side_effect=OSError("No space")) as write,
    ):
        messages = train(shards, tmp_path, SMALL)
    assert write.call_count == 2
    assert "report could not be brought up to date: No space" in messages
    assert (tmp_path / "model" / "candlewick.json").exists()


def test_a_failed_run_says_why(shards, tmp_path):
    with pytest.raises(CandlewickError, match="diverged"):
        train(shards, tmp_path, SMALL, ("nan gradient", "tokenizer", range(99)))
    assert "Failed: The tokenizer diverged" in (tmp_path / "report.html").read_text()


def test_another_report_is_not_overwritten(shards, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(CandlewickError, match=r"report\.html is not from a candlewick run"):
        train(shards, tmp_path, SMALL)


@given(
    st.lists(st.floats(-1, 1, width=16) | st.just(np.nan), min_size=1, max_size=8),
    st.sampled_from([1e-9, 1e-4, 1, 3e4, 1e9]),
    st.sampled_from([0, 5000]),
    st.sampled_from([1, 200]),
)
def test_any_curve_fits_its_chart_and_its_labels_are_true(values, scale, level, repeats):
    values = (np.repeat([0.5, *values], repeats) + level) * scale
    line = Line("", np.arange(len(values)), values)
    chart = LineChart("", [line])
    down = heights(chart.path(line)[1:-2])
    assert len(down) <= MOST_POINTS
    assert 0 <= down.min() <= down.max() <= HEIGHT
    places, labels = zip(*chart.y_ticks(), strict=True)
    numbers = [float(each.replace(",", "").replace("k", "e3").replace("M", "e6")) for each in labels]
    assert len(set(numbers)) == len(numbers) > 1
    read_off = np.polyval(np.polyfit(places, numbers, 1), down)
    np.testing.assert_allclose(read_off, line.points[1], rtol=0, atol=0.02 * np.ptp(numbers))


def test_runs_are_overlaid_with_the_settings_that_differ(finished_run, moves_run, tmp_path):
    first, second = (shutil.copytree(finished_run, tmp_path / name / "run") for name in ("a", MARKUP))
    record = json.loads((second / "run.json").read_text())
    record["config"]["predictor"]["lr"] = 0.5
    (second / "run.json").write_text(json.dumps(record))
    with (second / "metrics.jsonl").open("a") as file:
        file.write('{"stage": "predi')

    comparison = compare([first, second])
    assert comparison.settings.T.to_dict("list") == {"predictor.lr": [0.016, 0.5]}
    best = min(row["loss"] for row in metrics(first, "predictor", "validation"))
    assert comparison.scores["validation loss"].to_dict() == {"a/run": best, f"{MARKUP}/run": best}
    assert not comparison.warnings

    page = tmp_path / "pages" / "runs.html"
    result = CliRunner().invoke(app, ["compare", *map(str, (first, second, moves_run, "--out", page))])
    assert re.search(r"inputs +levels +levels +moves", result.output)
    assert "different tokenizers" in result.output
    assert "differ in window" in result.output
    assert {len(paths) for paths in charts(page.read_text()).values()} == {3}
    assert "<img" not in page.read_text()


def test_an_update_without_a_second_run_is_compared_by_its_trial(finished_run, tmp_path):
    trial = shutil.copytree(finished_run, tmp_path / "update" / "trial")
    shutil.copy(trial / "report.html", trial.parent)
    record = json.loads((trial / "run.json").read_text())
    record["config"]["max_time"] = "2h"
    (trial / "run.json").write_text(json.dumps(record))
    comparison = compare([finished_run, trial.parent], tmp_path / "both.html")
    assert comparison.scores.loc["update", "steps"] == 60
    assert "<td>max_time<td>None<td>2h" in (tmp_path / "both.html").read_text()


def test_compare_takes_a_run_that_has_not_begun_and_refuses_what_is_no_run(finished_run, tmp_path):
    with pytest.raises(CandlewickError, match="two runs or more"):
        compare([finished_run, finished_run])
    with pytest.raises(CandlewickError, match="is not a run"):
        compare([finished_run, tmp_path])
    shutil.copy(finished_run / "run.json", tmp_path)
    with pytest.raises(CandlewickError, match="report of one of the runs"):
        compare([finished_run, tmp_path], tmp_path / "report.html")
    comparison = compare([finished_run, tmp_path], tmp_path / "both.html")
    assert comparison.scores["steps"].tolist() == [60, 0]
    assert "nan" not in str(comparison).lower()


@pytest.mark.parametrize(("level", "shown"), [(logging.NOTSET, True), (logging.WARNING, False)])
def test_training_from_python_shows_progress_unless_a_level_is_set(
    level, shown, shards, finished_run, tmp_path, capsys
):
    logger = logging.getLogger("candlewick")
    run = shutil.copytree(finished_run, tmp_path / "run")
    with (
        mock.patch.object(logging.root, "handlers", []),
        mock.patch.multiple(logger, handlers=[], level=level),
        mock.patch.multiple(logging.getLogger("candlewick_data"), handlers=[], level=logging.NOTSET),
    ):
        logger.setLevel(level)
        pretrain(shards, run, settings("accelerator=cpu", "predictor.steps=61"))
        assert (logger.level, logger.handlers) == (level, [])
    logger.setLevel(logger.level)  # which clears what loggers remember of levels
    assert ("predictor step 61: validation loss" in capsys.readouterr().err) == shown
