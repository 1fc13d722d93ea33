from dataclasses import asdict, dataclass, field

import pytest

from candlewick import CandlewickError
from candlewick_data.settings import build_settings, flatten, read_settings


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
