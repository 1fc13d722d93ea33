import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from candlewick_data.errors import CandlewickError
from candlewick_data.mixture import Group, MixtureConfig, group_shares

GROUPS = [Group("stock", "us", "1d"), Group("stock", "sse", "1h"), Group("crypto", "binance", "1h")]
SYNTHETIC = Group("synthetic", "synthetic", "1h", synthetic=True)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [16, 4, 2]),
        ({"exchanges": {"sse": 3}, "frequencies": {"60min": 0.5}}, [16, 6, 1]),
        ({"classes": {}, "temperature": 2}, [4, 2, 1]),
        ({"classes": {"stock": 0}}, [0, 0, 1]),
        ({"classes": {"crypto": 1000}}, [17 * 0.8, 17 * 0.2, 4]),
    ],
    ids=["default", "weights multiply", "temperature", "left out", "capped"],
)
def test_shares(options, expected):
    shares = group_shares(GROUPS, [1600, 400, 100], MixtureConfig(**options))
    np.testing.assert_allclose(shares, np.divide(expected, sum(expected)))


def test_synthetic_markets_take_their_share_whatever_their_size():
    shares = group_shares([*GROUPS, SYNTHETIC], [1600, 400, 100, 10**9], MixtureConfig(synthetic=0.25))
    np.testing.assert_allclose(shares, [*(0.75 * np.array([16, 4, 2]) / 22), 0.25])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": {"cryto": 2}}, "Did you mean 'crypto'"),
        ({"exchanges": {"binanse": 2}}, "Did you mean 'binance'"),
        ({"frequencies": {"5min": 2}}, "'5min', which the data lacks"),
        ({"classes": {"stock": -1}}, "mixture.classes.stock must be finite and at least 0"),
        ({"classes": {"stock": 0, "crypto": 0}}, "no bars to train on"),
    ],
)
def test_bad_weights_are_refused(options, message):
    with pytest.raises(CandlewickError, match=message):
        group_shares(GROUPS, [1, 1, 1], MixtureConfig(**options))


@given(
    st.lists(st.integers(0, 10**10), min_size=3, max_size=3).filter(any),
    st.floats(0.01, 1000),
    st.floats(0.05, 50),
    st.floats(1, 10),
)
def test_shares_sum_to_one_and_respect_the_cap(bars, weight, temperature, cap):
    shares = group_shares(
        GROUPS, bars, MixtureConfig({"crypto": weight}, temperature=temperature, max_boost=cap)
    )
    assert shares.sum() == pytest.approx(1)
    assert (shares >= 0).all()
    assert (shares <= cap * np.divide(bars, sum(bars)) * (1 + 1e-6)).all()
