import re
import subprocess
import sys

from tests.support import ROOT, candlewick


def test_the_version_is_the_latest_in_the_changelog():
    latest = re.search(r"^## (\d\S*)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[1]
    assert candlewick("--version").stdout == f"candlewick {latest}\n"


def test_help_imports_nothing_heavy():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "candlewick", "--help"], capture_output=True, text=True
    )
    assert "pretrain" in result.stdout
    assert not re.search(r"\| +(torch|pandas|numpy|lightning)$", result.stderr, re.MULTILINE)
