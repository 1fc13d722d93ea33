from dataclasses import asdict, dataclass, field
from typing import Annotated

import pytest

from candlewick import CandlewickError
from candlewick.train.run import BEFORE_THE_SETTING_EXISTED, Run
from candlewick_data.limits import Count, Limits, OneOf, Share, check_limits
from candlewick_data.settings import build_settings, flatten, read_settings
from tests.support import ROOT


@dataclass
class Inner:
    rate: float = 1.0
    weights: dict[str, float] = field(default_factory=dict)


@dataclass
class Outer:
    name: str = "a"
    inner: Inner = field(default_factory=Inner)


def test_overrides_win_over_the_file_and_the_file_over_defaults(tmp_path):
    (tmp_path / "config.yaml").write_text("name: b\ninner:\n  rate: 1e-3\n  weights: {x: 1}\n")
    settings = read_settings(tmp_path / "config.yaml", ["name=c", "inner.weights.y=2"])
    built = dict(flatten(asdict(build_settings(Outer, settings))))
    assert built == {"name": "c", "inner.rate": 0.001, "inner.weights.x": 1, "inner.weights.y": 2}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("inner:\n  rat: 1", "Did you mean 'inner.rate'"),
        ("rate: 1", "Did you mean 'inner.rate'"),
        ("inner: 3", "is a section"),
        ("inner:\n  rate: fast", "Bad value for 'inner.rate'"),
        ("inner:\n  rate: {a: 1}", "Bad value"),
        ("inner:\n  weights: [1]", "Bad value"),
        ("- a\n- b", "not a list"),
        ("inner: [", "Cannot read"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, message):
    (tmp_path / "config.yaml").write_text(text)
    with pytest.raises(CandlewickError, match=message):
        build_settings(Outer, read_settings(tmp_path / "config.yaml"))


def test_a_missing_file_lists_the_recipes():
    with pytest.raises(CandlewickError, match="paper-small"):
        read_settings("absent.yaml")


@pytest.mark.parametrize("ticker", ["0700", "000001", "ON", "TRUE", "1.10", "0700.HK"])
def test_a_ticker_on_the_command_line_stays_as_typed(ticker):
    assert read_settings(overrides=[f"read.symbol={ticker}"]) == {"read": {"symbol": ticker}}


@dataclass
class Limited:
    steps: Count | None = None
    shares: dict[str, Share] = field(default_factory=dict)
    dropout: Annotated[float, Limits(0, 1, excluded=1)] = 0.0
    kind: Annotated[str, OneOf("a", "b")] = "a"
    inner: Inner = field(default_factory=Inner)

    def __post_init__(self):
        check_limits(self)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("steps=0", "steps must be finite and at least 1, not 0."),
        ("shares.x=1.5", "shares.x must be between 0 and 1, not 1.5."),
        ("dropout=1", "dropout must be at least 0 and below 1, not 1.0."),
        ("kind=c", "kind must be one of a, b, not 'c'."),
        ("inner.rate=-1", "inner.rate must be finite and at least 0, not -1.0."),
        ("inner.rate=inf", "inner.rate must be finite and at least 0, not inf."),
        ("inner.weights.y=nan", "inner.weights.y must be finite and at least 0, not nan."),
    ],
)
def test_a_value_out_of_range_is_refused_by_its_whole_key(override, message):
    with pytest.raises(CandlewickError) as refusal:
        build_settings(Limited, read_settings(overrides=[override]))
    assert str(refusal.value) == message


def test_the_ends_of_a_range_are_allowed():
    assert build_settings(Limited, {"steps": 1, "shares": {"x": 0, "y": 1}}).shares == {"x": 0, "y": 1}


@pytest.mark.parametrize("file", sorted(ROOT.glob("tests/released/**/run.json")), ids=lambda f: f.parts[-3])
def test_no_setting_of_a_released_run_comes_from_a_default(file):
    record = Run(file.parent).record()
    stated = {key for each in (BEFORE_THE_SETTING_EXISTED, record.config) for key, _ in flatten(each)}
    assert {key for key, _ in flatten(asdict(record.settings))} - stated == set()
