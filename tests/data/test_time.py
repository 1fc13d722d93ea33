import json
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import webdataset
from hypothesis import given
from hypothesis import strategies as st

from candlewick_data.errors import CandlewickError
from candlewick_data.prepare import planning, prepare
from candlewick_data.prepare.inspection import inspect
from candlewick_data.read import read_candles
from candlewick_data.shards import Shards
from candlewick_data.times.calendars import future_timestamps
from candlewick_data.times.dates import parse_date
from candlewick_data.times.frequency import HOUR
from candlewick_data.times.spacing import first_out_of_step
from tests.data.candles import contents, save, segments_of, settings
from tests.timetables import NEW_YORK, SYDNEY, at, epochs

ZONES = st.sampled_from([NEW_YORK, SYDNEY, "Europe/London", "America/Santiago", "Asia/Kolkata", "UTC"])


def assert_read_as(candles, times):
    """The bars of `at(times)`, in their order and in their wall time."""
    assert candles.timestamp.tolist() == times.tz_localize(None).tolist()
    np.testing.assert_allclose(candles.close, at(times).close)


# How a source may give zoned times, and whether it leaves the zone to the setting.
WRITTEN = {
    "offsets": (lambda times: times.astype(str), False),
    "a zoned column": (lambda times: times, False),
    "a zone's name": (lambda times: times.strftime(f"%Y%m%d %H:%M:%S {times.tz}"), False),
    "epochs": (epochs, True),
    "naive": (lambda times: times.tz_localize(None), True),
}


@pytest.mark.parametrize("written", WRITTEN)
@given(zone=ZONES, minutes=st.sampled_from([20, 60]), newest_first=st.booleans())
def test_distinct_instants_stay_distinct_and_in_order(written, zone, minutes, newest_first):
    times = pd.date_range("2024-03-01", "2024-11-10", freq=f"{minutes}min", tz="UTC").tz_convert(zone)
    offsets = (times.tz_localize(None) - times.tz_convert(None)).to_series()
    near_a_change = np.convolve(np.diff(offsets, append=offsets[-1:]).astype(bool), np.ones(40), "same") > 0
    times = times[near_a_change | (np.arange(len(times)) < 40)]
    spell, needs_zone = WRITTEN[written]
    frame = at(spell(times))[:: -1 if newest_first else 1]
    candles = read_candles(frame, timezone=zone if needs_zone else None)
    assert_read_as(candles, times)
    assert_read_as(read_candles(candles), times)
    assert_read_as(read_candles(candles, timezone="UTC"), times.tz_convert("UTC"))


def test_a_repeated_hour_is_told_apart_for_each_symbol_and_by_abbreviations(tmp_path):
    times = pd.date_range("2024-11-03 04:00", periods=12, freq="20min", tz="UTC").tz_convert(NEW_YORK)
    frame = at(times.strftime("%m/%d/%Y %I:%M %p %Z"))
    both = pd.concat([frame.assign(symbol="A"), frame.assign(symbol="B")]).sort_index(kind="stable")
    candles = read_candles(save(both, tmp_path / "a.csv"), day_first=False, timezone="UTC")
    for _, series in candles.groupby("symbol"):
        assert_read_as(series, times.tz_convert("UTC"))


@pytest.mark.parametrize("zone", [NEW_YORK, "Europe/Berlin", "Asia/Tokyo"])
def test_files_in_two_zones_are_joined_on_their_instants(tmp_path, zone):
    times = pd.date_range("2024-01-01", periods=200, freq="h", tz="UTC")
    save(at(times)[:110], tmp_path / "X_2024-01-01.csv")
    save(at(times.tz_convert(zone))[100:], tmp_path / "X_2024-01-05.csv")
    assert_read_as(read_candles(tmp_path), times)
    assert_read_as(read_candles(tmp_path, timezone=SYDNEY), times.tz_convert(SYDNEY))


@pytest.mark.parametrize(("zone", "day"), [(NEW_YORK, "2024-11-02"), ("Europe/Berlin", "2024-10-26")])
@pytest.mark.parametrize("frequency", ["5min", "1h"])
def test_a_naive_repeated_hour_needs_a_setting(zone, day, frequency):
    times = pd.date_range(day, periods=600, freq=frequency, tz=zone)
    with pytest.raises(CandlewickError, match=f"read.timezone={zone}"):
        read_candles(at(times.tz_localize(None)))
    assert_read_as(read_candles(at(times.tz_localize(None)), timezone=zone), times)


def test_naive_bars_in_an_hour_that_the_zone_skips_are_not_moved_or_merged():
    times = pd.date_range("2024-03-10", periods=30, freq="h")
    candles = read_candles(at(times), timezone=NEW_YORK)
    assert_read_as(candles, times)
    assert not candles.attrs


def test_a_reply_names_the_zone_of_each_of_its_tables(tmp_path):
    opens = {
        zone: pd.bdate_range("2021-10-13 10:00", periods=30, tz=zone, normalize=False)
        for zone in (SYDNEY, NEW_YORK)
    }
    results = [
        {"meta": {"symbol": zone, "timezone": "XDT", "exchangeTimezoneName": zone}}
        | at(epochs(times)).to_dict("list")
        for zone, times in opens.items()
    ]
    (tmp_path / "reply.json").write_text(json.dumps({"chart": {"result": results}}))
    candles = read_candles(tmp_path / "reply.json")
    for zone, times in opens.items():
        assert_read_as(candles[candles.symbol == zone], times)
    assert candles.attrs["candlewick.timezone"] == {zone: zone for zone in opens}


@given(own=ZONES, wanted=ZONES, frequency=st.sampled_from(["B", "W-MON", "MS"]), as_epochs=st.booleans())
def test_dates_do_not_move_a_day(own, wanted, frequency, as_epochs):
    dates = pd.date_range("2023-01-02", periods=70, freq=frequency)
    dates = dates[dates.day_of_week < 5]  # Santiago skips the midnight of a Sunday
    stamps = epochs(dates) if as_epochs else dates.tz_localize(own).astype(str)
    assert read_candles(at(stamps), timezone=wanted).timestamp.dt.normalize().tolist() == dates.tolist()


@pytest.mark.parametrize(("zone", "hour"), [("Asia/Shanghai", 0), ("Europe/London", 0), (SYDNEY, 10)])
def test_epochs_of_a_local_midnight_or_open_get_their_local_date(zone, hour):
    times = (pd.bdate_range("2023-01-02", periods=200) + pd.Timedelta(hours=hour)).tz_localize(zone)
    assert_read_as(read_candles(at(epochs(times)), timezone=zone), times)


def trading_days(night, day):
    """True times of 30-minute bars, and the same dated by the trading day. Hours count from that day."""
    true, dated = [], []
    days = pd.bdate_range("2024-05-01", periods=12).delete(6)
    for before, today in pairwise(days):
        eve = before if night[1] < day[0] + 22 else today - pd.Timedelta(days=1)
        for date, hours in ((eve, night), (today, day)):
            times = date + pd.to_timedelta(np.arange(*hours, 0.5), "h")
            true += list(times)
            dated += list(today + (times - times.normalize()))
    return pd.DatetimeIndex(true), pd.DatetimeIndex(dated)


@pytest.mark.parametrize(
    ("night", "day"),
    [((21, 23), (9, 15)), ((21, 26.5), (9, 15)), ((17, 24), (0, 16))],
    ids=["evening", "past midnight", "one session"],
)
@pytest.mark.parametrize("order", [1, -1])
def test_nights_that_are_dated_by_their_trading_day_come_before_it(night, day, order):
    true, dated = trading_days(night, day)
    assert_read_as(read_candles(at(dated)[::order]), true)
    assert_read_as(read_candles(at(true)[::order]), true)


def test_a_late_correction_is_not_taken_for_a_night():
    times = pd.date_range("2024-05-01", periods=72, freq="h")
    assert_read_as(read_candles(pd.concat([at(times), at(times)[58:59]])), times)


def test_rows_without_prices_do_not_set_the_frequency(tmp_path):
    months = at(pd.date_range("2017-11-01", periods=60, freq="MS"))
    dividends = months[["timestamp"]][1::3] + pd.Timedelta(days=6)
    found = inspect(save(pd.concat([months, dividends]).sort_values("timestamp"), tmp_path / "a.csv"))
    assert (found.series[0].frequency, found.ledgers[0].kept) == ("1mo", 60)


@pytest.mark.parametrize("spelling", ["%H%M", "%H%M%S", "%H%M%S000", "%H"])
@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_a_time_of_day_may_be_a_whole_number(tmp_path, spelling, name):
    times = pd.date_range("2017-12-11", periods=1170, freq="h" if spelling == "%H" else "min")
    frame = at(times.strftime("%Y%m%d").astype(int)).assign(time=times.strftime(spelling).astype(int))
    assert_read_as(read_candles(save(frame, tmp_path / name)), times)


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("15. März 2024 14:30", "2024-03-15 14:30"),
        ("1 août 2024", "2024-08-01"),
        ("Friday, March 1st, 2024 12:05 a.m.", "2024-03-01 00:05"),
        ("3-dic-55", "1955-12-03"),
        ("3-Out-49", "2049-10-03"),
        ("Mar 2024", "2024-03-01"),
        ("2024/03/15 24:00", "2024-03-16"),
        ("2024/3/5 9:30:00,25", "2024-03-05 09:30:00.25"),
    ],
)
def test_files_and_users_spell_dates_alike(text, meant):
    assert read_candles(at([text])).timestamp[0] == pd.Timestamp(meant)
    assert parse_date(text, "since") == pd.Timestamp(meant).value


@pytest.mark.parametrize("offset", ["+09:00", "+0900", " +09", " UTC+9", " GMT+09:00", " Asia/Tokyo", " JST"])
def test_a_zone_may_be_spelt_in_many_ways(offset):
    candles = read_candles(at([f"2024-03-15 14:30:00{offset}"]), timezone="UTC")
    assert candles.timestamp[0] == pd.Timestamp("2024-03-15 05:30")


@pytest.mark.parametrize(
    "text",
    [
        "01/02/2024",
        "1.2.2024 09:30",
        "13/02/24",
        "010224",
        "30 Feb 2024",
        "now",
        "2024-13-01",
        "2024-06-01T00:00Z",
    ],
)
def test_a_typed_date_that_is_unclear_is_refused(text):
    with pytest.raises(CandlewickError, match="Write it like 2024-06-01"):
        parse_date(text, "since")


@pytest.mark.parametrize(
    "text", ["2024-02-13", "20240213", "2024/2/13", "13/02/2024", "02/13/2024", "20240213T0000"]
)
def test_a_typed_date_that_is_clear_is_read(text):
    assert parse_date(text, "since") == pd.Timestamp("2024-02-13").value


AUTUMN = pd.date_range("2024-10-25", periods=1400, freq="15min", tz="UTC")


@pytest.fixture
def three_zones(tmp_path):
    save(at(AUTUMN.tz_convert(NEW_YORK)), tmp_path / "candles" / "offsets.csv")
    save(at(epochs(AUTUMN)), tmp_path / "candles" / "epochs.csv")
    save(at(AUTUMN.tz_convert(SYDNEY)), tmp_path / "candles" / "zoned.parquet")
    save(at(AUTUMN.tz_localize(None)), tmp_path / "candles" / "naive.csv")
    return tmp_path / "candles"


def test_shards_keep_wall_time_zones_and_instants(three_zones, tmp_path):
    shards = Shards(prepare(three_zones, tmp_path / "shards").folder)
    zones = {"epochs": "UTC", "naive": None, "offsets": NEW_YORK, "zoned": SYDNEY}
    assert dict(zip(shards.symbols(), shards.zones, strict=True)) == zones
    tars = list(map(str, shards.folder.glob("*.tar")))
    samples = {
        each["json"]["zone"]: each for each in webdataset.WebDataset(tars, shardshuffle=False).decode()
    }
    for segment, zone in enumerate(shards.zones):
        wall = AUTUMN.tz_convert(zone).tz_localize(None).as_unit("ns")
        np.testing.assert_array_equal(shards.read(segment, 5, 1400)[0], wall.asi8[5:])
        instants = shards.read_instants(segment, 5, 1400)
        assert instants is None if zone is None else (instants == AUTUMN.as_unit("ns").asi8[5:]).all()
    np.testing.assert_array_equal(samples[SYDNEY]["utc.npy"], AUTUMN.tz_localize(None))


def test_zones_survive_an_update_of_the_shards(three_zones, tmp_path):
    prepare(three_zones, tmp_path / "updated")
    save(at(AUTUMN), three_zones / "more.csv")
    assert prepare(three_zones, tmp_path / "updated").series_cleaned == 1
    assert contents(tmp_path / "updated") == contents(prepare(three_zones, tmp_path / "fresh").folder)


def test_a_long_series_is_divided_at_its_own_midnights(tmp_path, monkeypatch):
    monkeypatch.setattr(planning, "MAX_PART_ROWS", 800)
    source = save(at(epochs(AUTUMN)), tmp_path / "a.csv")
    config = settings(f"read.timezone={NEW_YORK}")
    first, second = segments_of(Shards(prepare(source, tmp_path / "shards", config).folder), "a")
    assert second.timestamp[0] == second.timestamp[0].normalize()
    assert_read_as(pd.concat([first, second]), AUTUMN.tz_convert(NEW_YORK))


def test_coarser_bars_keep_both_passes_of_a_repeated_hour(tmp_path):
    source = save(at(AUTUMN.tz_convert(NEW_YORK)), tmp_path / "a.csv")
    config = settings("resample.to=[30min,1h,4h]", "cleaning.frequencies.4h.min_bars=20")
    shards = Shards(prepare(source, tmp_path / "shards", config).folder)
    assert set(shards.zones) == {NEW_YORK}
    for frequency in ("30min", "1h"):
        (built,) = segments_of(shards, "a", frequency)
        expected = at(AUTUMN).resample(frequency, on="timestamp").close.last()
        assert built.timestamp.tolist() == expected.index.tz_convert(NEW_YORK).tz_localize(None).tolist()
        np.testing.assert_allclose(built.close, expected)
    (built,) = segments_of(shards, "a", "4h")
    assert set(built.timestamp.diff().dropna()) == {pd.Timedelta(hours=4)}


def test_a_day_is_not_split_at_midnight_in_utc(tmp_path):
    times = pd.date_range("2024-01-02", "2024-03-01", freq="30min", tz=NEW_YORK)
    times = times[(times.hour >= 4) & (times.hour < 20) & (times.day_of_week < 5)]
    config = settings("resample.to=[1d]", "cleaning.frequencies.1d.min_bars=20")
    shards = Shards(prepare(save(at(epochs(times)), tmp_path / "a.csv"), tmp_path / "shards", config).folder)
    (days,) = segments_of(shards, "a", "1d")
    expected = at(times).groupby(times.date).close.last()
    assert days.timestamp.dt.date.tolist() == expected.index.tolist()
    np.testing.assert_allclose(days.close, expected)


@pytest.mark.parametrize(
    ("gaps", "wrong"),
    [
        ([1, 1, 1, 12, 9, 1, 1], None),
        ([3, 1, 1], None),
        ([1, 1, 2, 2, 1, 7, 5, 2, 1, 1], None),
        ([2000, 1, 1, 1], None),
        ([100, 1, 1, 1], 0),
        ([1, 1, 1, 100], 3),
        ([1, 9, 90], 1),
    ],
)
def test_future_timestamps_may_lack_bars_or_follow_a_halt_but_not_skip_ahead(gaps, wrong):
    known = np.arange(1000) * HOUR
    assert first_out_of_step(known, known[-1] + np.cumsum(gaps) * HOUR, HOUR) == wrong


@pytest.mark.parametrize("names", [("A_2021-01.csv", "A_2021-02.csv"), ("A.csv", "A.csv")])
def test_naive_times_beside_zoned_ones_need_a_setting(tmp_path, names):
    times = pd.date_range("2021-01-30", periods=96, freq="h", tz=NEW_YORK)
    candles = at(times.tz_localize(None))
    candles[:48].to_csv(tmp_path / names[0], index=False)
    zoned = candles.assign(timestamp=times.tz_convert("UTC"))[48:]
    zoned.to_csv(tmp_path / names[1], index=False, mode="a", header=names[0] != names[1])
    with pytest.raises(CandlewickError, match=r"read\.timezone="):
        read_candles(tmp_path)
    assert list(read_candles(tmp_path, timezone=NEW_YORK).timestamp) == list(candles.timestamp)


@pytest.mark.parametrize("zone", [NEW_YORK, "Europe/London", "Asia/Tokyo"])
@pytest.mark.parametrize("last", ["2020-03-13", "2020-04-01", "2020-11-04"])
def test_a_session_in_utc_keeps_the_hours_that_summer_time_has_just_given_it(zone, last):
    days = pd.bdate_range(end=pd.Timestamp(last) + pd.offsets.BDay(2), periods=42)
    local = pd.DatetimeIndex([day + pd.Timedelta(hours=hour) for day in days for hour in range(9, 16)])
    times = local.tz_localize(zone).tz_convert("UTC").tz_localize(None).to_numpy("M8[ns]")
    np.testing.assert_array_equal(future_timestamps([times[:-14]], 14, zones=["UTC"])[0], times[-14:])
