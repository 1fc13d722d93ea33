from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from candlewick.forecast import calibration
from candlewick.forecast.calibration import calibrate_on_history
from candlewick.forecast.forecaster import Forecaster
from candlewick.forecast.future import future_of
from candlewick.forecast.sources import read_histories
from candlewick.model.covariates import Covariate
from candlewick_data.errors import CandlewickError
from candlewick_data.read import read_candles
from tests.support import eventful_walk, with_covariates
from tests.timetables import MARKETS, NEW_YORK, SYDNEY, at, epochs, sessions


def after(stamps, horizon, exchange=None, timestamps=None, **read):
    """The same, whether the candles come as they are or from `read_candles`."""
    direct, by_table = (
        pd.DatetimeIndex(future_of(histories.series, horizon, timestamps, exchange)[0])
        for histories in (
            read_histories(at(stamps), read=read),
            read_histories(read_candles(at(stamps), **read)),
        )
    )
    assert direct.equals(by_table)
    return direct


def days(times):
    return times.strftime("%m-%d").tolist()


@pytest.mark.parametrize("last", ["2024-01-23", "2024-01-22"])
def test_an_exchange_applies_to_daily_epochs_in_its_own_time(last):
    opens = (pd.bdate_range("2023-06-01", last) + pd.Timedelta(hours=10)).tz_localize(SYDNEY)
    future = after(epochs(opens), 6, "XASX").tz_localize("UTC").tz_convert(SYDNEY)
    assert days(future[future > "2024-01-24"][:5]) == ["01-24", "01-25", "01-29", "01-30", "01-31"]
    assert set(future.hour) == {10}
    naive = after(opens.tz_convert(None), 6, "XASX")
    assert naive.tolist() == future.tz_convert(None).tolist()


NYSE = sessions("2024-10-15", "2024-12-03", "30min", ("9:30", "15:30")).tz_localize(NEW_YORK)
NYSE = NYSE[(NYSE < "2024-11-28") | (NYSE.day == 29) & (NYSE.hour < 13) | (NYSE > "2024-12-01")]


@pytest.mark.parametrize("zone", ["UTC", "Asia/Tokyo", NEW_YORK])
@pytest.mark.parametrize("end", ["2024-11-28", "2024-11-01", "2024-11-06"])
def test_an_exchange_applies_early_closes_and_summer_time_in_any_zone(zone, end):
    known, later = NYSE[end > NYSE].tz_convert(zone), NYSE[end < NYSE][:20].tz_convert(zone)
    assert after(known.astype(str), 20, "NYSE").tolist() == later.tz_localize(None).tolist()


def test_naive_bars_in_another_zone_than_the_exchanges_need_a_setting():
    times = NYSE.tz_convert(None)
    known, later = times[times < "2024-11-28"], times[times > "2024-11-28"]
    with pytest.raises(CandlewickError, match=r"read\.timezone=UTC"):
        after(known, 9, "NYSE")
    assert after(known, 9, "NYSE", timezone="UTC").tolist() == later[:9].tolist()


def test_epochs_that_hold_the_exchanges_wall_time_are_recognised():
    times = NYSE.tz_localize(None)
    assert (
        after(epochs(times[times < "2024-11-28"]), 9, "NYSE").tolist()
        == times[times > "2024-11-28"][:9].tolist()
    )


@pytest.mark.parametrize("timezone", [None, NEW_YORK])
def test_dates_at_midnight_in_utc_are_the_exchanges_dates(timezone):
    future = after(epochs(pd.bdate_range("2024-01-02", "2024-07-01")), 5, "NYSE", timezone=timezone)
    assert days(future) == ["07-02", "07-03", "07-05", "07-08", "07-09"]


@given(
    change=st.sampled_from(["2024-03-10 07:00Z", "2024-11-03 06:00Z"]),
    minutes=st.sampled_from([20, 60, 240]),
    known=st.integers(190, 205),
)
def test_a_market_that_never_closes_runs_through_a_change_of_the_clocks(change, minutes, known):
    times = (pd.Timestamp(change) + pd.to_timedelta(np.arange(-200, 40) * minutes, "min")).tz_convert(
        NEW_YORK
    )
    later = times[known : known + 24]
    for timestamps in (None, later.tz_convert("UTC"), later.tz_localize(None)):
        assert after(times[:known], 24, timestamps=timestamps).tolist() == later.tz_localize(None).tolist()


def test_histories_give_their_instants():
    times = pd.date_range("2024-11-02", periods=300, freq="20min", tz="UTC")
    sources = {zone: at(times.tz_convert(zone)) for zone in (NEW_YORK, SYDNEY)}
    *zoned, naive = read_histories(sources | {"naive": at(times.tz_localize(None))}).series
    for history in zoned:
        assert history.zone == history.symbol
        np.testing.assert_array_equal(history.last(250).instants, times[50:].tz_localize(None))
    assert naive.instants is None


@pytest.mark.parametrize("market", ["working days", "sunday to thursday", "lunch break"])
@given(weeks=st.integers(2, 30), resumed=st.integers(1, 30))
def test_a_halt_does_not_change_the_pattern(market, weeks, resumed):
    times = MARKETS[market]
    before = times[:600] - pd.Timedelta(weeks=weeks)
    later = times[600 + resumed :][:60]
    assert after(before.append(times[600 : 600 + resumed]), 60).tolist() == later.tolist()


@pytest.mark.parametrize(
    ("frequency", "quote"),
    [
        *(("W-MON", f"{days}D") for days in (1, 4, 6)),
        ("W-SUN", "5D"),
        ("2W-MON", "11D"),
        ("B", "16:00:02"),
        ("D", "23:30:00"),
        ("MS", "17D 16:00:02"),
        ("QS", "47D"),
        ("5min", "00:02:32"),
    ],
)
def test_a_quote_after_the_last_bar_moves_no_future_bar(frequency, quote):
    times = pd.date_range("2000-01-01", periods=125, freq=frequency)
    history = times[:120].append(times[119:120] + pd.Timedelta(quote))
    assert after(history, 5).tolist() == times[120:].tolist()


@pytest.mark.parametrize(
    ("frequency", "early"), [("W-FRI", "1D"), ("W-FRI", "3D"), ("ME", "12D"), ("B", "-16:00:02")]
)
def test_an_unfinished_last_bar_stands_for_its_period(frequency, early):
    times = pd.date_range("2000-01-01", periods=125, freq=frequency)
    history = times[:119].append(times[119:120] - pd.Timedelta(early))
    assert after(history, 5).tolist() == times[120:].tolist()


@pytest.mark.parametrize(
    ("frequency", "ahead"),
    [
        ("3min", ["3min", "30min", "300min"]),
        ("3min", ["3min", "60min", "300min"]),
        ("3min", ["1min", "2min", "3min"]),
        ("1h", ["24h"]),
        ("1h", ["2h", "4h", "6h", "8h"]),
        ("B", ["1D", "7D", "28D"]),
        ("W", ["7D", "28D", "91D"]),
    ],
)
def test_timestamps_that_are_not_the_next_bars_are_refused(frequency, ahead):
    times = pd.date_range("2024-06-04", periods=200, freq=frequency)
    with pytest.raises(CandlewickError, match=r"cannot be bar.*set a horizon"):
        after(times, len(ahead), timestamps=times[-1] + pd.to_timedelta(ahead))


def test_a_longer_horizon_reaches_a_later_time(forecaster):
    candles = at(pd.date_range("2024-06-03", periods=200, freq="3min"))
    assert pd.Timestamp("2024-06-03 14:57") in forecaster.forecast(candles, 100, 2).quantiles().index


@pytest.mark.parametrize("market", MARKETS)
@given(known=st.integers(200, 300), closed=st.integers(0, 3))
def test_a_markets_own_next_timestamps_are_taken_with_holidays_among_them(market, known, closed):
    times = MARKETS[market]
    later = times[known:]
    if market in ("lunch break", "uneven hours", "working days", "sunday to thursday"):
        later = later[~later.normalize().isin(later.normalize().unique()[1 : 1 + closed])]
    assert after(times[:known], 60, timestamps=later).tolist() == later[:60].tolist()


def test_an_unclear_since_is_refused(bundle):
    with pytest.raises(CandlewickError, match="day or the month"):
        calibrate_on_history(bundle, eventful_walk(200), since="01/02/2024")


@pytest.mark.parametrize("name", ["future.xlsx", "future.csv"])
def test_future_values_are_matched_on_instants_and_may_be_a_workbook(bundle, tmp_path, name):
    reader = Forecaster(with_covariates(bundle, Covariate("event", True, ("earnings", "none"))), "cpu")
    times = pd.date_range("2024-11-01 09:00", periods=48, freq="h", tz="UTC")
    market = eventful_walk(48).assign(timestamp=times.tz_convert(NEW_YORK))
    events = ["none"] * 5 + ["earnings", "none", "none"]  # in the second pass of 01:00
    table = pd.DataFrame({"timestamp": times[40:].astype(str), "event": events})
    table.to_csv(tmp_path / "future.csv", index=False)
    table.to_excel(tmp_path / "future.xlsx", index=False, startrow=2)
    (context,) = reader.forecast(market[:40], 8, 2, future=tmp_path / name).contexts
    values = context.covariates["event"][-8:]
    assert (values != values[0]).tolist() == [event == "earnings" for event in events]


def test_calibration_keeps_both_passes_of_a_repeated_hour(bundle):
    times = pd.date_range("2024-11-02", periods=400, freq="20min", tz=NEW_YORK)
    with mock.patch.object(calibration, "draw_held_out", wraps=calibration.draw_held_out) as draw:
        calibrate_on_history(bundle, at(times), 0.05, since="2024-01-01", horizon=2)
    assert draw.call_args.args[0].lengths == [400]
