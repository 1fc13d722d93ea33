import re
import subprocess
import sys

import pytest

from tests.support import ROOT, candlewick, random_walk

README = (ROOT / "README.md").read_text()
SHORT = {
    "pretrain": ["tokenizer.steps=5", "predictor.steps=5", "window=64", "calibration.effort=0"],
    "finetune": ["predictor.steps=5", "calibration.effort=0.05"],
    "evaluate": ["windows=20", "paths=10"],
}


@pytest.mark.slow
def test_the_examples_run(tmp_path):
    (tmp_path / "candles").mkdir()
    random_walk(3000).to_csv(tmp_path / "candles" / "A.csv", index=False)
    random_walk(2500, seed=1).to_csv(tmp_path / "prices.csv", index=False)
    for command, *arguments in map(str.split, re.findall(r"^candlewick (\w+ .*--.*)$", README, re.MULTILINE)):
        candlewick(command, *arguments, *SHORT.get(command, []), cwd=tmp_path)
    assert (tmp_path / "forecast.png").stat().st_size
    assert (tmp_path / "results" / "report.html").stat().st_size
    example = re.search(r"```python\n(.*?)```", README, re.DOTALL)[1]
    assert "0.9" in subprocess.check_output([sys.executable, "-c", example], cwd=tmp_path, text=True)


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_version_is_the_latest_in_the_changelog():
    latest = re.search(r"^## (\d\S*)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[1]
    assert candlewick("--version").stdout == f"candlewick {latest}\n"


def test_help_imports_nothing_heavy():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "candlewick", "--help"], capture_output=True, text=True
    )
    assert "pretrain" in result.stdout
    assert not re.search(r"\| +(torch|pandas|numpy|lightning)$", result.stderr, re.MULTILINE)
