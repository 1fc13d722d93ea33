"""Which rows are one series, and what their columns and dates are taken for."""

import json

import numpy as np
import pandas as pd
import pytest

from candlewick_data.bars import PRICE_COLUMNS
from candlewick_data.errors import CandlewickError
from candlewick_data.prepare import prepare
from candlewick_data.read import read_candles
from tests.data.candles import save
from tests.support import random_walk


def hours(start, seed=0):
    return random_walk(600, seed=seed).assign(timestamp=pd.date_range(start, periods=600, freq="h"))


MARCH, APRIL, OTHER = hours("2024-03-01"), hours("2024-04-01"), hours("2024-03-01", seed=1)


@pytest.mark.parametrize(
    "names", [("Download", "Download (1)"), ("BTC-20240329", "BTC-20240628"), ("ES_202403", "ES_202406")]
)
def test_different_series_under_one_name_are_refused(tmp_path, names):
    for name, frame in zip(names, (MARCH, OTHER), strict=True):
        save(frame, tmp_path / "in" / f"{name}.csv")
    with pytest.raises(CandlewickError, match="different prices at the same times"):
        read_candles(tmp_path / "in")
    with pytest.raises(CandlewickError, match="different prices at the same times"):
        prepare([tmp_path / "in"], tmp_path / "out")


def repriced(change):
    return MARCH.assign(**{price: change(MARCH[price]) for price in PRICE_COLUMNS})


def test_two_contracts_on_one_asset_are_not_merged(tmp_path):
    basis = 1 + np.random.default_rng(0).normal(0, 0.05, len(MARCH)).cumsum()
    save(repriced(lambda price: price.round(2)), tmp_path / "ES_202403.csv")
    save(repriced(lambda price: (price + basis).round(2)), tmp_path / "ES_202406.csv")
    with pytest.raises(CandlewickError, match="different prices at the same times"):
        read_candles(tmp_path)


ADJUSTMENTS = {
    "split": lambda price: (price / 2).round(3),
    "split and coarse rounding": lambda price: (price / 10).round(2),
    "dividends": lambda price: (price * 0.99 ** (9 - price.index // 60)).astype("float32").astype(float),
    "dividends taken off": lambda price: ((price - 0.4 * (9 - price.index // 60)) / 1.3).round(2),
    "a tick of 0.05": lambda price: (price * 0.9 * 20).round() / 20,
    "some revised bars": lambda price: price + (price.index % 10 == 0),
}


@pytest.mark.parametrize("kind", ADJUSTMENTS)
def test_a_download_that_was_adjusted_since_is_the_same_series(tmp_path, kind):
    save(MARCH[:500], tmp_path / "A.csv")
    save(adjusted := repriced(ADJUSTMENTS[kind]), tmp_path / "A (1).csv")
    assert list(read_candles(tmp_path).close) == list(adjusted.close)


@pytest.mark.parametrize(
    "names",
    [
        ("BTC_Mar_2024", "BTC_Apr_2024"),
        ("BTC March 2024", "BTC April 2024"),
        ("BTC_03-2024", "BTC_04-2024"),
        ("BTC/2024/3", "BTC/2024/4"),
        ("BTC_1709251200", "BTC_1711929600"),
        ("BTC_1709251200.25", "BTC_1711929600.5"),
        ("BTC-1709251200000-1711407600000", "BTC-1711929600000-1714086000000"),
        ("monthly/klines/BTC/BTC-1h-2024-03", "daily/klines/BTC/BTC-1h-2024-04-01"),
    ],
)
def test_dumps_are_one_series_however_the_month_is_spelt(tmp_path, names):
    for name, frame in zip(names, (MARCH, APRIL), strict=True):
        save(frame, tmp_path / f"{name}.csv")
    assert read_candles(tmp_path).shape == (1200, 7)


def test_an_instruments_number_is_no_epoch(tmp_path):
    save(MARCH, tmp_path / "1234567890.csv")
    save(APRIL, tmp_path / "1234567891.csv")
    assert read_candles(tmp_path).symbol.nunique() == 2


@pytest.mark.parametrize(
    "wrap",
    [
        lambda tables: [{"symbol": symbol, "candles": bars} for symbol, bars in tables.items()],
        lambda tables: [{"meta": {"ticker": symbol}, "results": bars} for symbol, bars in tables.items()],
        lambda tables: {symbol: {"status": "ok", "values": bars} for symbol, bars in tables.items()},
    ],
)
def test_tables_of_a_reply_are_a_series_each(tmp_path, wrap):
    tables = {"A": MARCH.to_dict("records"), "B": APRIL.to_dict("records")}
    (tmp_path / "reply.json").write_text(json.dumps(wrap(tables), default=str))
    assert read_candles(tmp_path).groupby("symbol").size().to_dict() == {"A": 600, "B": 600}


def test_a_file_without_bars_is_named(tmp_path, caplog):
    save(MARCH, tmp_path / "in" / "A.csv")
    (tmp_path / "in" / "B.json").write_text('{"Note": "Too many requests"}')
    read_candles(tmp_path / "in")
    prepare([tmp_path / "in"], tmp_path / "out")
    assert sum("B.json" in message for message in caplog.messages) == 2


def test_an_adjusted_close_is_not_the_volume_and_the_amount_is_found(tmp_path):
    frame = MARCH.assign(amount=MARCH.volume * MARCH.close)
    frame.insert(5, "adjusted", 0.7 * MARCH.close)
    frame.to_csv(tmp_path / "A.csv", header=False, index=False)
    candles = read_candles(tmp_path)
    assert list(candles.volume) == list(frame.volume)
    assert list(candles.amount) == list(frame.amount)


@pytest.mark.parametrize(
    ("day", "month"), [("15. Mär 2024", 3), ("15 août 2024", 8), ("15 juil. 2024", 7), ("15-dic-2024", 12)]
)
def test_months_in_other_languages(tmp_path, day, month):
    (tmp_path / "A.csv").write_text(f"date;o;h;l;c\n{day};2;3;1;2\n", encoding="utf-8")
    assert list(read_candles(tmp_path).timestamp) == [pd.Timestamp(2024, month, 15)]


def test_garbled_names_point_to_the_encoding(tmp_path):
    text = "Дата;Открытие;Максимум;Минимум;Закрытие\n2024-03-15;2;3;1;2\n"
    (tmp_path / "A.csv").write_text(text, encoding="cp1251")
    with pytest.raises(CandlewickError, match=r"read\.encoding"):
        read_candles(tmp_path)
    assert len(read_candles(tmp_path, encoding="cp1251")) == 1


@pytest.mark.parametrize("name", ["A.csv", "A.parquet"])
def test_a_column_tells_frequencies_apart(tmp_path, name):
    days = OTHER[:25].assign(timestamp=pd.date_range("2024-03-01", periods=25), interval="1d")
    save(pd.concat([MARCH.assign(interval="1h"), days]), tmp_path / name)
    assert read_candles(tmp_path).groupby("symbol").size().to_dict() == {"A 1h": 600, "A 1d": 25}


def test_a_mean_price_is_not_the_volume_after_a_start_without_trades(tmp_path):
    idle = [[1710513000 + 60 * at, 11, 11, 11, 11, 0, 0, 0] for at in range(200)]
    (tmp_path / "A.json").write_text(json.dumps([*idle, [1710525000, 11, 12, 10, 11, 10.8, 700, 3]]))
    assert read_candles(tmp_path).volume.sum() == 700


def test_a_table_of_an_unread_kind_in_a_folder_gets_a_warning(tmp_path, caplog):
    random_walk(50).to_csv(tmp_path / "A.csv", index=False)
    (tmp_path / "B.XLS").write_bytes(b"old")
    assert len(read_candles(tmp_path)) == 50
    assert "B.XLS" in caplog.text
