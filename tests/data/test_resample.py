import pandas as pd
import pytest

from candlewick_data.resample import resample
from candlewick_data.times.frequency import step_of
from tests.data.candles import as_bars, as_frame
from tests.support import random_walk

MINUTES = random_walk(288 * 70, start="2024-01-01", frequency="5min", volatility=0.001)
TOTALS = {"open": "first", "high": "max", "low": "min", "close": "last", "volume": "sum", "amount": "sum"}


def during(*sessions):
    indexed = MINUTES.set_index("timestamp")
    return pd.concat(indexed.between_time(*session) for session in sessions).sort_index().reset_index()


def built(frame, frequency, **options):
    bars = resample(as_bars(frame), step_of("5min"), step_of(frequency), **options)
    return as_frame(bars.time, bars.values.T)


def clocks(frame):
    return sorted(set(frame.timestamp.dt.strftime("%H:%M")))


@pytest.mark.parametrize(
    ("frequency", "rule"), [("15min", "15min"), ("4h", "4h"), ("1d", "D"), ("1w", "W-MON"), ("1mo", "MS")]
)
def test_a_market_that_never_closes_agrees_with_pandas(frequency, rule):
    expected = MINUTES.resample(rule, on="timestamp", closed="left", label="left").agg(TOTALS).reset_index()
    pd.testing.assert_frame_equal(built(MINUTES, frequency), expected.astype({"timestamp": "M8[ns]"}))


def test_bars_start_at_the_open_and_never_span_lunch():
    tokyo = during(("09:00", "11:25"), ("12:30", "15:25"))
    hours = built(tokyo, "2h")
    assert clocks(hours) == ["09:00", "11:00", "12:30", "14:30"]
    assert hours.volume[1] == pytest.approx(tokyo.volume[24:30].sum())


def test_a_late_first_trade_does_not_shift_the_day():
    assert clocks(built(during(("09:30", "11:25")).drop([24, 25]), "1h")) == ["09:30", "10:30"]


def test_bars_stamped_at_their_end_stay_so():
    shanghai = during(("09:35", "11:30"), ("13:05", "15:00"))
    hours = built(shanghai, "1h", stamped_at="end")
    assert clocks(hours) == ["10:30", "11:30", "14:00", "15:00"]
    assert hours.close[0] == shanghai.close[11]


def test_an_evening_open_belongs_to_the_next_trading_day():
    chicago = during(("17:00", "15:55")).set_index("timestamp")
    day = built(chicago.reset_index(), "1d").set_index("timestamp").loc["2024-01-03"]
    assert (day.open, day.close) == (chicago.open["2024-01-02 17:00"], chicago.close["2024-01-03 15:55"])
