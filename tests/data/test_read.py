import gzip
import io
import json
import pickle
import zipfile

import fsspec
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from candlewick_data.bars import COLUMNS
from candlewick_data.errors import CandlewickError
from candlewick_data.read import read_candles
from tests.support import random_walk

CLEAN = random_walk(60, frequency="7h", price=1500).round(dict.fromkeys(COLUMNS, 2))
DAILY = CLEAN.assign(timestamp=pd.bdate_range("2021-01-04", periods=60))
TEXT = CLEAN.to_csv(index=False)
HEADER, *ROWS = TEXT.splitlines()


def assert_same(candles, expected=CLEAN):
    expected = expected.reset_index(drop=True).astype({"timestamp": "M8[ns]"})
    pd.testing.assert_frame_equal(candles, expected, rtol=1e-13)


@pytest.fixture
def read(tmp_path):
    def read(content, name="candles.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_candles(tmp_path / name, **options)

    return read


def lines(*parts):
    return "\n".join(parts) + "\n"


def named(*names, frame=CLEAN):
    return frame.set_axis(names, axis=1).to_csv(index=False)


def spelt(spell, **options):
    return CLEAN.assign(**{column: CLEAN[column].map(spell) for column in COLUMNS}).to_csv(
        index=False, **options
    )


def zipped(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def saved(write, **options):
    write(buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def german(number):
    return f"{number:,.2f}".translate(str.maketrans(",.", ".,"))


CHINESE = named("日期", "开盘", "最高", "最低", "收盘", "成交量", "成交额")
TEXTS = {
    "tabs": CLEAN.to_csv(index=False, sep="\t"),
    "pipes": CLEAN.to_csv(index=False, sep="|"),
    "spaces after commas": TEXT.replace(",", ", "),
    "quotes": CLEAN.to_csv(index=False, quoting=1),
    "windows": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": TEXT.replace("\n", "\r"),
    "utf-16": TEXT.encode("utf-16"),
    "gbk": CHINESE.encode("gbk"),
    "shift-jis": named("日付", "始値", "高値", "安値", "終値", "出来高", "売買代金").encode("cp932"),
    "cp1252": named("Datum", "Eröffnung", "Hoch", "Tief", "Schluss", "Stücke", "Umsatz").encode("cp1252"),
    "upper case": TEXT.upper(),
    "units in names": named("Time (UTC)", "Open ($)", "High ($)", "Low ($)", "Close*", "Vol.", "Turnover"),
    "other order": CLEAN[CLEAN.columns[::-1]].to_csv(index=False),
    "row numbers": CLEAN.to_csv(),
    "unnamed index": CLEAN.set_index("timestamp").rename_axis(None).to_csv(),
    "titles": lines("Open, High, Low and Close prices", "Exported 2024-01-01,,,,,,", "", HEADER, *ROWS),
    "separator hint": "sep=;\n" + CLEAN.to_csv(index=False, sep=";"),
    "empty rows": lines(HEADER, "", *ROWS[:9], ",,,,,,", "  ", *ROWS[9:], ",,,,,,"),
    "footer": lines(HEADER, *ROWS, "Downloaded on 01-02-2024, 10:00"),
    "footer in another encoding": lines(HEADER, *ROWS, "© Börse").encode("cp1252"),
    "total": lines(HEADER, *ROWS, "Total,1,2,3,4,5,6"),
    "wide digits": TEXT.replace("7", "７"),
    "empty first column": lines(*(f",{row}" for row in (HEADER, *ROWS))),
    "files joined end to end": lines(HEADER, *ROWS[:30], HEADER, *ROWS[25:]),
    "trailing separators": lines(HEADER, *(f"{row}," for row in ROWS)),
    "newest first": lines(HEADER, *ROWS[::-1]),
    "shuffled": CLEAN.sample(frac=1, random_state=0).to_csv(index=False),
    "decimal commas": CLEAN.to_csv(index=False, sep=";", decimal=","),
    "german groups": spelt(german, sep=";"),
    "quoted decimal commas": spelt(german),
    "french groups": spelt(lambda number: german(number).replace(".", "\u202f") + " €", sep=";"),
    "swiss groups": spelt(lambda number: f"{number:,.2f}".replace(",", "'")),
    "dollars": spelt("${:,.2f}".format),
    "thousands": spelt(lambda number: f"{number / 1000:.5f}K"),
}


@pytest.mark.parametrize("kind", TEXTS)
def test_text_as_people_save_it_gives_the_clean_result(read, kind):
    assert_same(read(TEXTS[kind]))


ISO = CLEAN.astype({"timestamp": str})
RECORDS = ISO.to_dict("records")
CONTAINERS = {
    "a.parquet": saved(CLEAN.to_parquet),
    "indexed.parquet": saved(CLEAN.set_index("timestamp").rename_axis(None).to_parquet),
    "a.parquet.gz": gzip.compress(saved(CLEAN.to_parquet)),
    "a.feather": saved(CLEAN.to_feather),
    "a.xlsx": saved(CLEAN.to_excel, index=False, startrow=2),
    "a.CSV.gz": gzip.compress(TEXT.encode()),
    "a.zip": zipped({"in/a.csv": TEXT, "README.txt": "Candles", "__MACOSX/in/._a.csv": "\0"}),
    "months.zip": zipped(
        {"a-2020-01.csv": lines(HEADER, *ROWS[:30]), "a-2020-02.csv": lines(HEADER, *ROWS[30:])}
    ),
    "records.json": json.dumps(RECORDS),
    "wrapped.json": json.dumps({"status": "OK", "errors": [], "data": {"results": RECORDS}}),
    "arrays.json": json.dumps(
        {"s": "ok"}
        | dict(zip("tohlcv", ISO.to_dict("list").values(), strict=False))
        | {"value": list(CLEAN.amount)}
    ),
    "nested arrays.json": json.dumps(
        {"chart": [{"timestamp": list(ISO.timestamp), "quote": [CLEAN[list(COLUMNS)].to_dict("list")]}]}
    ),
    "by date.json": json.dumps(
        {"Meta": {"1. Symbol": "A"}, "Series": ISO.set_index("timestamp").to_dict("index")}
    ),
    "columns.json": ISO.to_json(),
    "split.json": ISO.to_json(orient="split"),
    "a.jsonl": lines(*map(json.dumps, RECORDS)),
    "lines.json": lines(*map(json.dumps, RECORDS)),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_every_container_gives_the_clean_result(read, name):
    assert_same(read(CONTAINERS[name], name))


@pytest.mark.parametrize(
    "frame",
    [CLEAN, ISO, CLEAN.set_index("timestamp"), CLEAN.rename(columns=str.title)[::-1], CLEAN.astype(object)],
    ids=["plain", "text", "indexed", "titled", "objects"],
)
def test_dataframes_are_read_and_left_alone(frame):
    before = frame.copy()
    candles = read_candles(frame)
    assert_same(candles)
    candles.iloc[0, 1] = 0
    pd.testing.assert_frame_equal(frame, before)


def test_a_remote_folder_is_read():
    fsspec.filesystem("memory").pipe_file("/candles/a.csv", TEXT.encode())
    assert_same(read_candles("memory://candles"))


@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y/%m/%d %H:%M", "%Y.%m.%d %H:%M:%S", "%Y%m%d %H%M%S", "%Y%m%d%H%M", "%Y-%m-%dT%H:%M:%S.000Z"),
        *("%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d.%m.%y %H:%M", "%d-%b-%Y %H:%M", "%B %d, %Y %H:%M"),
        *("%a, %d %b %Y %H:%M:%S GMT", "%Y年%m月%d日 %H:%M", "%Y-%m-%d %H:%M:%S UTC+09:00"),
    ],
)
def test_spellings_of_time(read, spelling):
    assert_same(read(CLEAN.to_csv(index=False, date_format=spelling)))


@pytest.mark.parametrize("spelling", ["%H:%M", "%H%M%S", "%I:%M:%S %p", "%Y%m%d%H%M%S000", "%Y-%m-%d %H:%M"])
def test_date_and_time_in_two_columns(read, spelling):
    frame = CLEAN.assign(Date=CLEAN.timestamp.dt.date, Time=CLEAN.timestamp.dt.strftime(spelling))
    assert_same(read(frame.drop(columns="timestamp").to_csv(index=False)))


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_epochs_in_any_unit_give_the_same_dates(read, unit):
    epochs = CLEAN.assign(timestamp=CLEAN.timestamp.dt.as_unit(unit).astype("int64"))
    assert_same(read(epochs.to_csv(index=False)))
    assert_same(read_candles(epochs))
    tokyo = CLEAN.assign(timestamp=CLEAN.timestamp + pd.Timedelta(hours=9))
    assert_same(read_candles(epochs, timezone="Asia/Tokyo"), tokyo)


def test_epochs_may_change_unit_or_reach_back_before_1970():
    milliseconds = CLEAN.timestamp.dt.as_unit("ms").astype("int64")
    assert_same(read_candles(CLEAN.assign(timestamp=milliseconds * np.repeat([1, 1000], 30))))
    old = CLEAN.assign(timestamp=pd.date_range("1962-01-01", periods=60, freq="100D", unit="ms"))
    assert_same(read_candles(old.astype({"timestamp": "int64"})), old)


def test_spreadsheet_day_numbers():
    days = (CLEAN.timestamp - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1)
    assert_same(read_candles(CLEAN.assign(timestamp=days)))


def test_summer_time_leaves_daily_bars_on_their_own_day(read):
    zoned = DAILY.assign(timestamp=DAILY.timestamp.dt.tz_localize("America/New_York"))
    assert len({time.utcoffset() for time in zoned.timestamp}) == 2
    assert_same(read(zoned.to_csv(index=False)), DAILY)
    assert_same(read(saved(zoned.to_parquet), "a.parquet"), DAILY)
    in_utc = zoned.assign(timestamp=zoned.timestamp.dt.tz_convert(None))
    assert_same(read(zoned.to_csv(index=False), timezone="UTC"), in_utc)


@pytest.mark.parametrize("spelling", ["%d/%m/%Y", "%m/%d/%Y"])
def test_regular_spacing_settles_day_or_month_first(read, spelling):
    monthly = CLEAN.assign(timestamp=pd.date_range("2015-01-01", periods=60, freq="MS"))
    assert_same(read(monthly.to_csv(index=False, date_format=spelling)), monthly)
    hours = CLEAN.assign(timestamp=pd.date_range("2015-03-02", periods=60, freq="h"))
    assert_same(read(hours.to_csv(index=False, date_format=f"{spelling} %H:%M")), hours)


@pytest.mark.parametrize("spelling", ["%y/%m/%d", "%d/%m/%y", "%m/%d/%y"])
@pytest.mark.parametrize("halted", [False, True])
def test_a_short_year_is_told_from_the_day(read, spelling, halted):
    candles = DAILY.drop(range(20, 35)) if halted else DAILY
    assert_same(read(candles.to_csv(index=False, date_format=spelling)), candles)


def test_dates_that_are_regular_either_way_need_a_setting(read):
    week = DAILY[:5]
    with pytest.raises(CandlewickError, match=r"04/01/2021.*read\.day_first"):
        read(text := week.to_csv(index=False, date_format="%d/%m/%Y"))
    assert_same(read(text, day_first=True), week)


def test_a_comma_that_could_be_either_mark_needs_a_setting(read):
    text = lines("date;open;high;low;close", "2024-01-02;1,234;1,250;1,200;1,240")
    with pytest.raises(CandlewickError, match=r"1,234.*read\.decimal"):
        read(text)
    assert [read(text, decimal=mark).open[0] for mark in ("point", "comma")] == [1234, 1.234]


def test_an_unknown_column_needs_a_setting(read):
    text = TEXT.replace("close", "finish")
    with pytest.raises(CandlewickError, match=r"'finish'.*read\.columns\.close"):
        read(text)
    assert_same(read(text, columns={"close": "Finish"}))
    assert_same(read(text, columns={"close": 5}))
    frame = CLEAN.rename(columns={"close": "finish"})
    frame.insert(0, "note", "")
    assert_same(read_candles(frame, columns={"close": 6}))
    assert_same(read(saved(frame.to_parquet), "a.parquet", columns={"close": 6}))
    with pytest.raises(CandlewickError, match="Did you mean 'day_first'"):
        read(text, dayfirst=True)


@pytest.mark.parametrize("order", ["open high low close", "open close high low", "low high open close"])
def test_without_a_header_the_prices_show_their_order(read, order):
    candles = read(CLEAN[["timestamp", *order.split(), "volume"]].to_csv(index=False, header=False))
    assert_same(candles.drop(columns="amount"), CLEAN.drop(columns="amount"))


@pytest.mark.parametrize("order", ["close high low open", "close open high low"])
@pytest.mark.parametrize("step", [1, -1], ids=["oldest first", "newest first"])
def test_without_a_header_a_close_is_not_taken_for_the_open(read, order, step):
    text = CLEAN[::step][["timestamp", *order.split(), "volume"]].to_csv(index=False, header=False)
    position = 2 + order.split().index("open")
    with pytest.raises(CandlewickError, match=rf"read.columns.open={position} read.columns.close=2\."):
        read(text)
    candles = read(text, columns={"open": position, "close": 2})
    assert_same(candles.drop(columns="amount"), CLEAN.drop(columns="amount"))
    assert list(read(text, columns={"open": 2}).open) == list(CLEAN.close)


def test_without_a_header_row_numbers_are_told_from_numbered_symbols(read):
    assert_same(read(CLEAN.to_csv(header=False)))
    one_day = CLEAN.assign(timestamp=CLEAN.timestamp[0])
    assert read(one_day.to_csv(header=False)).symbol.nunique() == len(CLEAN)


def test_without_a_header_row_numbers_may_precede_a_date_and_a_clock(read):
    stamps = CLEAN.timestamp.dt
    parts = pd.DataFrame({"date": stamps.strftime("%Y%m%d"), "clock": stamps.strftime("%H%M%S")})
    assert_same(read(parts.join(CLEAN[list(COLUMNS)]).to_csv(header=False)))


@pytest.mark.parametrize(
    "other", [(CLEAN.close / 300).round(2), CLEAN.close.diff().round(2)], ids=["adjusted close", "change"]
)
def test_without_a_header_a_column_that_is_no_volume_is_passed_over(read, other):
    prices = CLEAN.iloc[:, :5].assign(other=other.fillna(0))
    assert list(read(prices.join(CLEAN.volume).to_csv(index=False, header=False)).volume) == list(
        CLEAN.volume
    )
    assert not read(prices.to_csv(index=False, header=False)).volume.any()


def test_without_a_header_an_adjusted_close_may_be_rounded_flat(read):
    frame = CLEAN.iloc[:, :5].assign(adjusted=(CLEAN.close / 4000).round(2), volume=CLEAN.volume)
    assert list(read(frame.to_csv(index=False, header=False)).volume) == list(CLEAN.volume)


def test_without_a_header_an_order_that_only_seems_to_fit_is_refused(read):
    previous = CLEAN.assign(previous=CLEAN.open)[["timestamp", "previous", *COLUMNS]]
    # Some exchanges give the previous close as the open, which in a rally lies below the low.
    rally = CLEAN.assign(open=CLEAN.open.mask(CLEAN.index < 30, CLEAN.low - 1))
    for frame in (previous, rally):
        with pytest.raises(CandlewickError, match=r"no header.*Give their positions"):
            read(frame.to_csv(index=False, header=False))
    positions = {role: at for at, role in enumerate(CLEAN.columns, 1)}
    assert_same(read(rally.to_csv(index=False, header=False), columns=positions), rally)


@pytest.mark.parametrize("label", ["É", "é", "été", "€", "休"])
def test_utf8_with_one_short_word_is_not_taken_for_another_encoding(read, label):
    text = CLEAN.assign(event=label).to_csv(index=False)
    assert set(read(text, categorical=["event"]).event) == {label}


def test_absent_volume_and_amount_and_rows_without_prices():
    candles = read_candles(CLEAN.drop(columns="amount").assign(close=CLEAN.close.mask(CLEAN.index == 3)))
    amount = CLEAN.volume * CLEAN[["open", "high", "low", "close"]].mean(axis=1)
    assert_same(candles, CLEAN.assign(amount=amount).drop(3))
    assert_same(read_candles(CLEAN.iloc[:, :5]), CLEAN.assign(volume=0.0, amount=0.0))


TWO = pd.concat(
    [CLEAN.assign(symbol="000001"), DAILY.assign(symbol="NA", timestamp=CLEAN.timestamp, close=DAILY.open)]
)
TWO = TWO[["symbol", *CLEAN.columns]]


def test_two_symbols_in_one_file_are_two_series(read):
    interleaved = TWO.sort_values("timestamp")
    assert_same(read(interleaved.to_csv(index=False)), TWO)
    assert_same(read(saved(interleaved.to_parquet), "a.parquet"), TWO)
    assert_same(read_candles(interleaved.set_index(["symbol", "timestamp"])), TWO)


def test_symbols_are_followed_through_the_blocks_of_a_large_file(read, monkeypatch):
    monkeypatch.setattr("candlewick_data.read.formats.text.BLOCK_BYTES", 500)
    assert_same(read(TWO.sort_values("timestamp", ascending=False).to_csv(index=False)), TWO)


@pytest.mark.parametrize("symbols_on_top", [False, True])
def test_symbols_side_by_side(read, symbols_on_top):
    wide = TWO.pivot(index="timestamp", columns="symbol")
    wide = wide.swaplevel(axis=1) if symbols_on_top else wide
    assert_same(read_candles(wide), TWO)
    assert_same(read(wide.to_csv()), TWO)
    assert_same(read(saved(wide.to_parquet), "a.parquet"), TWO)


def test_symbols_under_an_unknown_name_are_not_merged(read):
    text = TWO.rename(columns={"symbol": "what"}).to_csv(index=False)
    with pytest.raises(CandlewickError, match=r"read\.columns\.symbol"):
        read(text)
    assert_same(read(text, columns={"symbol": "what"}), TWO)


def test_monthly_dumps_are_one_series_and_the_newer_file_wins(tmp_path):
    CLEAN[:35].assign(volume=CLEAN.volume.mask(CLEAN.index == 34, 1.0)).to_csv(
        tmp_path / "BTC-7h-2020-01.csv"
    )
    CLEAN[30:].to_parquet(tmp_path / "BTC-7h-2020-02.parquet")
    assert_same(read_candles(tmp_path))


def test_a_partitioned_dataset_is_a_series_for_each_symbol(tmp_path):
    TWO.assign(day=TWO.timestamp.dt.day).to_parquet(
        tmp_path, partition_cols=["symbol", "day"], basename_template="part-{i}-a1b2.parquet"
    )
    assert_same(read_candles(tmp_path), TWO)


def test_only_files_of_one_series_are_merged(tmp_path):
    for name in ("1925.T", "2020.HK", "spot/BTC", "perpetual/BTC", "A/data", "B/data", "ETH-7h"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.csv").write_text(TEXT)
    DAILY.to_csv(tmp_path / "ETH-1d.csv")
    sizes = read_candles(tmp_path).groupby("symbol").size()
    assert {"1925.T", "2020.HK", "A", "B", "ETH 7h", "ETH 1d"} < set(sizes.index)
    assert list(sizes) == [60] * 8


def test_a_qlib_instrument_starts_within_the_calendar(tmp_path):
    (tmp_path / "calendars").mkdir()
    (tmp_path / "calendars" / "day.txt").write_text(lines(*DAILY.timestamp.astype(str)))
    (folder := tmp_path / "features" / "sh600000").mkdir(parents=True)
    for column in COLUMNS:
        np.array([7, *DAILY[column][7:50]], "<f4").tofile(folder / f"{column}.day.bin")
    rounded = DAILY.astype(dict.fromkeys(COLUMNS, "float32")).astype(dict.fromkeys(COLUMNS, float))
    assert_same(read_candles(tmp_path), rounded[7:50])


@pytest.mark.parametrize("block_bytes", [1 << 20, 1000])
@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ("2020-01-09,1,2,1,abc,1,1", "close 'abc' is not a number"),
        ("2020-13-45,1,2,1,1,1,1", "'2020-13-45' is not a date"),
        ("2020-01-09 25:61,1,2,1,1,1,1", "not a time of day"),
        (",1,2,1,1,1,1", "no time"),
        ("2020-01-09,1,2", "does not have 7 cells"),
    ],
)
def test_a_bad_row_is_named_by_file_and_line(read, monkeypatch, row, problem, block_bytes):
    monkeypatch.setattr("candlewick_data.read.formats.text.BLOCK_BYTES", block_bytes)
    with pytest.raises(CandlewickError, match=rf"candles\.csv: line 45\b.*{problem}"):
        read(lines("A title", HEADER, *ROWS[:35], "", "a note", *ROWS[35:40], row, *ROWS[40:]))


def test_unreadable_files_can_be_skipped(tmp_path, caplog):
    (tmp_path / "good.csv").write_text(TEXT)
    (tmp_path / "bad.parquet").write_text(TEXT)
    with pytest.raises(CandlewickError, match=r"bad\.parquet"):
        read_candles(tmp_path)
    assert_same(read_candles(tmp_path, skip_unreadable=True))
    assert "bad.parquet" in caplog.text


@pytest.mark.parametrize("name", ["a.zip", "a.xlsx", "a.csv.gz"])
def test_an_archive_that_expands_without_bound_is_refused(read, name):
    text = lines(HEADER) + lines(ROWS[0]) * 1_500_000
    with pytest.raises(CandlewickError, match="more than 200 times"):
        read(gzip.compress(text.encode()) if name.endswith("gz") else zipped({"a.csv": text}), name)


def test_an_endless_line_is_refused(read):
    with pytest.raises(CandlewickError, match="line is longer"):
        read(TEXT + "1" * (20 << 20))


def test_a_pickle_is_never_loaded(read, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    for name in ("a.pkl", "a.csv", "a.parquet"):
        with pytest.raises(CandlewickError):
            read(pickle.dumps(Trap()), name)
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    "content",
    [
        "",
        "\n\n",
        HEADER,
        f"{HEADER}\nDate,,,,,,",
        "<html>Too many requests</html>",
        "date,close\n2020-01-01,1",
    ],
)
def test_a_file_without_bars_is_refused(read, content):
    with pytest.raises(CandlewickError, match=r"candles\.csv"):
        read(content)


@pytest.mark.parametrize(
    "name", ["a.csv", "a.parquet", "a.feather", "a.xlsx", "a.zip", "a.CSV.gz", "wrapped.json"]
)
@given(data=st.data())
def test_a_damaged_file_is_read_or_refused_but_never_crashes(name, data):
    content = bytearray(
        TEXT.encode()
        if name == "a.csv"
        else CONTAINERS[name].encode()
        if "json" in name
        else CONTAINERS[name]
    )
    at = data.draw(st.integers(0, len(content)))
    content[at : at + data.draw(st.sampled_from([0, 1, 5, 10**6]))] = data.draw(st.binary(max_size=5))
    fsspec.filesystem("memory").pipe_file(f"/damaged/{name}", bytes(content))
    try:
        assert read_candles(f"memory://damaged/{name}").timestamp.is_monotonic_increasing
    except CandlewickError as error:
        assert name in str(error)  # noqa: PT017
