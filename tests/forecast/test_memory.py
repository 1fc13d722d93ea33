import subprocess
import sys

import pytest

from tests.support import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]

START = """
import re
from candlewick import Forecaster
from tests.support import random_bundle, random_walk

def gigabytes(field):
    return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024 / 1e9
"""


def measure(code):
    printed = subprocess.run([sys.executable, "-c", START + code], cwd=ROOT, capture_output=True, check=True)
    return float(printed.stdout)


def test_a_thousand_paths_of_small_fit_in_two_gigabytes():
    peak = """
Forecaster(random_bundle("small"), "cpu").forecast(random_walk(512), 24, 1000)
print(gigabytes("VmHWM"))
"""
    assert measure(peak) < 2


def test_two_hundred_calls_of_changing_shapes_do_not_grow_memory():
    growth = """
forecaster, sizes = Forecaster(random_bundle("mini"), "cpu"), []
for call in range(200):
    forecaster.forecast(random_walk(100 + call % 7), 4, 10 + call % 3)
    sizes.append(gigabytes("VmRSS"))
print(max(sizes[150:]) - max(sizes[:50]))
"""
    assert measure(growth) < 0.02
