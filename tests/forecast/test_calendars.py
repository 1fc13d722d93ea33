import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from candlewick_data.errors import CandlewickError
from candlewick_data.times.calendars import future_timestamps
from tests.timetables import MARKETS, sessions


def after(history, horizon, exchange=None):
    return pd.DatetimeIndex(future_timestamps([history.to_numpy()], horizon, exchange)[0])


@pytest.mark.parametrize("market", MARKETS)
@given(start=st.integers(0, 200), length=st.integers(200, 300))
def test_a_market_keeps_its_pattern(market, start, length):
    times = MARKETS[market][start:]
    assert after(times[:length], 180).equals(times[length : length + 180])


def test_a_short_round_the_clock_history_runs_through_the_weekend():
    times = pd.date_range("2024-01-05 03:00", periods=3000, freq="1min")
    assert after(times[:100], 2900).equals(times[100:])


def test_one_holiday_is_not_a_habit():
    times = MARKETS["lunch break"]
    history = times[(times < "2024-01-09") & (times.normalize() != "2024-01-03")]
    assert after(history, 500).equals(times[times >= "2024-01-09"][:500])


def test_an_exchange_adds_holidays():
    history = pd.bdate_range(end="2024-07-02", periods=50)
    assert after(history, 3, "nasdaq").day.tolist() == [3, 5, 8]
    assert after(history, 3).day.tolist() == [3, 4, 5]
    assert after(pd.bdate_range(end="2024-09-30", periods=50), 1, "szse")[0] == pd.Timestamp("2024-10-08")


@pytest.mark.parametrize(
    ("first", "last", "early"), [("9:30", "15:30", "12:30"), ("10:00", "16:00", "13:00")]
)
def test_an_exchange_adds_early_closes_for_either_stamping(first, last, early):
    future = after(sessions("2024-06-24", "2024-07-03", "30min", (first, last)), 8, "NYSE")
    assert future[-2:].tolist() == [pd.Timestamp(f"2024-07-03 {early}"), pd.Timestamp(f"2024-07-05 {first}")]


def test_an_exchange_closes_a_day_that_the_history_has_not_finished():
    future = after(pd.date_range("2024-06-24 14:00", "2024-06-24 15:58", freq="1min"), 2, "NYSE")
    assert future.tolist() == [pd.Timestamp("2024-06-24 15:59"), pd.Timestamp("2024-06-25 09:30")]


def test_dates_past_a_calendar_are_flagged(caplog):
    assert len(after(pd.bdate_range(end="2100-01-01", periods=50), 5, "XSHG")) == 5
    assert "lacks some future dates" in caplog.text


@given(st.lists(st.integers(1, 10**5), min_size=1, max_size=60), st.sampled_from(["ms", "s", "min"]))
def test_any_history_gets_rising_timestamps(gaps, unit):
    history = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.cumsum([0, *gaps]), unit)
    timeline = history.append(after(history, 40))
    assert len(timeline) == len(history) + 40
    assert timeline.is_monotonic_increasing
    assert timeline.is_unique


def test_a_horizon_past_the_end_of_time_is_refused():
    with pytest.raises(CandlewickError, match="2261"):
        after(MARKETS["working days"], 80_000)
