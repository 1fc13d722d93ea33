from itertools import groupby

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from candlewick_data.clean import CleaningConfig, FrequencyRules, clean
from candlewick_data.times.frequency import DAY, HOUR, infer_step, name_of, step_of
from tests.data.candles import as_bars
from tests.support import random_walk

PRICES = ["open", "high", "low", "close"]


@pytest.fixture
def daily():
    return random_walk(600, frequency="D")


def cleaned(frame):
    return clean(as_bars(frame), DAY, CleaningConfig())


@pytest.mark.parametrize(
    ("column", "value", "reason"),
    [
        ("close", np.nan, "missing or infinite price"),
        ("close", np.inf, "missing or infinite price"),
        ("low", 0, "zero or negative price"),
        ("close", 10_000, "bad tick"),
    ],
)
def test_a_bad_price_is_cut_out(daily, column, value, reason):
    daily.loc[300, column] = value
    result = cleaned(daily)
    assert result.spans == [(0, 300), (301, 600)]
    assert (result.ledger.dropped, result.ledger.cuts) == ({reason: 1}, {})


def test_impossible_bars_are_repaired(daily):
    broken = daily.copy()
    broken.loc[100, ["high", "low"]] = daily.loc[100, ["low", "high"]].to_numpy()
    broken.loc[200, "volume"] = -5
    daily.loc[200, ["volume", "amount"]] = 0
    result = cleaned(broken)
    np.testing.assert_array_equal(result.segments[0].values, as_bars(daily).values)
    assert result.ledger.repaired == {"high or low inside the bar": 1, "negative or infinite volume": 1}


def test_a_split_and_a_halt_cut_but_a_holiday_does_not(daily):
    daily.loc[150:, PRICES] /= 2
    daily.loc[300:, "timestamp"] += pd.Timedelta(days=13)
    daily.loc[450:, "timestamp"] += pd.Timedelta(days=14)
    result = cleaned(daily)
    assert result.spans == [(0, 150), (150, 450), (450, 600)]
    assert result.ledger.cuts == {"price jump": 1, "halt": 1}


def test_monthly_bars_are_not_halts():
    assert clean(as_bars(random_walk(40, frequency="MS")), step_of("1mo"), CleaningConfig()).spans == [
        (0, 40)
    ]


def test_only_runs_past_their_limit_go(daily):
    for first, last in ((50, 52), (200, 203)):
        daily.loc[first:last, PRICES] = daily.close[first - 1]
    daily.loc[[100, 400, 401], "volume"] = 0
    result = cleaned(daily)
    assert result.spans == [(0, 200), (204, 400), (402, 600)]
    assert result.ledger.dropped == {"frozen run": 4, "illiquid run": 2}


def test_history_without_volume_survives(daily):
    assert cleaned(daily.assign(volume=0)).spans == [(0, 600)]
    daily.loc[:199, "volume"] = 0
    assert cleaned(daily).spans == [(0, 200), (200, 600)]


def test_breaks_written_as_empty_rows_do_not_cut(daily):
    daily.loc[::10, PRICES] = np.nan
    result = cleaned(daily)
    assert (result.spans, result.ledger.dropped) == ([(0, 540)], {"empty row": 60})


def test_the_last_row_with_prices_stands_for_its_time(daily):
    revised = daily[5:6].assign(volume=7.0)
    result = cleaned(pd.concat([daily, revised, revised.assign(**dict.fromkeys(PRICES, np.nan))]))
    assert result.segments[0].values[4, 5] == 7
    assert result.ledger.dropped == {"empty row": 1, "repeated timestamp": 1}


@pytest.mark.parametrize(
    ("frequency", "row"), [("1s", "1min"), ("3min", "5min"), ("6h", "4h"), ("1mo", "1w")]
)
def test_an_unlisted_frequency_takes_the_nearest_row(frequency, row):
    assert CleaningConfig().nearest(step_of(frequency)) == row


@pytest.mark.parametrize(
    ("times", "frequency"),
    [
        (pd.bdate_range("2020-01-01", periods=9000), "1d"),
        (pd.date_range("2020-01-01", periods=50, freq="ME"), "1mo"),
        (
            pd.date_range("2020-01-01", periods=50_000, freq="4h")[
                np.tile([0, 0, 1, 1, 0, 0], 8334)[:50_000] > 0
            ],
            "4h",
        ),
        (
            pd.date_range("2020-01-01", periods=9000, freq="min")[
                np.random.default_rng(0).random(9000) < 0.2
            ],
            "1min",
        ),
    ],
)
def test_frequency_is_inferred_through_nights_weekends_and_idle_minutes(times, frequency):
    assert name_of(infer_step(times.as_unit("ns").asi8)) == frequency


def longest_run(flags):
    return max((len(list(run)) for flag, run in groupby(flags) if flag), default=0)


DEFECTS = st.tuples(
    st.sampled_from(["value", "freeze", "idle", "split", "halt", "repeat", "empty"]),
    st.integers(0, 199),
    st.integers(1, 30),
    st.integers(0, 5),
    st.sampled_from([np.nan, np.inf, -np.inf, 0, -3, 1e-3, 90, 1e9]),
)


@given(st.integers(0, 100), st.lists(DEFECTS, max_size=12), st.booleans())
def test_no_segment_breaks_a_rule_and_every_row_is_accounted_for(seed, defects, shuffle):
    bars = as_bars(random_walk(200, seed))
    time, values = bars.time.copy(), bars.values
    for kind, at, length, column, value in defects:
        run = slice(at, at + length)
        match kind:
            case "value":
                values[column, at] = value
            case "freeze":
                values[:4, run] = values[3, at]
            case "idle":
                values[4, run] = 0
            case "split":
                values[:4, at:] *= 1 + length / 50
            case "halt":
                time[at:] += length * DAY
            case "repeat":
                time[run] = time[at]
            case "empty":
                values[:4, run] = np.nan
    rows = type(bars)(time, values)[np.random.default_rng(seed).permutation(200) if shuffle else slice(None)]
    result = clean(rows, HOUR, CleaningConfig(frequencies={"1h": FrequencyRules(12, 0.2, 2, 3)}))

    assert result.ledger.kept == sum(map(len, result.segments))
    assert result.ledger.kept + sum(result.ledger.dropped.values()) == result.ledger.rows == 200
    assert defects or result.ledger.kept == 200
    for segment in result.segments:
        open_, high, low, close, volume, _ = segment.values
        assert len(segment) >= 12
        assert np.isfinite(segment.values).all()
        assert (segment.values >= 0).all()
        assert ((low > 0) & (low <= np.minimum(open_, close)) & (np.maximum(open_, close) <= high)).all()
        assert (high <= 5 * low).all()
        assert ((np.diff(segment.time) > 0) & (np.diff(segment.time) <= 14 * DAY)).all()
        assert (np.abs(open_[1:] / close[:-1] - 1) <= 0.2).all()
        assert longest_run(np.diff(close) == 0) <= 3
        assert longest_run(volume == 0) <= 2 or not volume.any()
