"""Readings that the candles' own arithmetic corrects or refuses."""

import json

import numpy as np
import pandas as pd
import pytest

from candlewick_data.bars import PRICE_COLUMNS
from candlewick_data.errors import CandlewickError
from candlewick_data.prepare import prepare
from candlewick_data.prepare.inspection import inspect
from candlewick_data.read import read_candles
from tests.data.candles import save, settings
from tests.support import random_walk


def stock(bars=200, seed=0, start="2020-01-01", price=100.0):
    """Daily bars with a gap each night."""
    candles = random_walk(bars, seed, start, "B", price)
    gaps = np.exp(np.random.default_rng([seed, 1]).normal(0, 0.004, bars).cumsum())
    candles[[*PRICE_COLUMNS, "amount"]] = candles[[*PRICE_COLUMNS, "amount"]].mul(gaps, axis=0)
    return candles.round(dict.fromkeys(PRICE_COLUMNS, 2)).astype({"timestamp": "M8[ns]"})


STOCK = stock()
DERIVED = STOCK.volume * STOCK[list(PRICE_COLUMNS)].mean(axis=1)


@pytest.fixture
def read(tmp_path):
    def read(content, name="A.csv", **options):
        text = content if isinstance(content, str) else content.to_csv(index=False)
        (tmp_path / name).write_text(text, encoding="utf-8")
        return read_candles(tmp_path / name, **options)

    return read


@pytest.mark.parametrize("name", ["close", "Adj Close"])
@pytest.mark.parametrize(
    "factor", [0.85, 1.2, np.where(STOCK.index < 60, 0.95, 1)], ids=["down", "up", "the early bars"]
)
def test_an_adjusted_close_beside_raw_prices_is_refused(tmp_path, name, factor):
    mixed = STOCK.drop(columns="close").assign(**{name: STOCK.close * factor}, raw=STOCK.close)
    file = save(mixed, tmp_path / "A.csv")
    for attempt in (
        lambda: read_candles(mixed),
        lambda: read_candles(file, columns={"close": name}),
        lambda: prepare(file, tmp_path / "shards"),
    ):
        with pytest.raises(CandlewickError, match=rf"'{name}' as the close.* read\.columns\.close"):
            attempt()
    assert list(read_candles(file, columns={"close": "raw"}).close) == list(STOCK.close)


@pytest.mark.parametrize(("one", "other"), [("high", "low"), ("open", "close"), ("open", "volume")])
def test_columns_under_each_others_names_are_refused(read, one, other):
    swapped = STOCK.rename(columns={one: other, other: one})
    with pytest.raises(CandlewickError, match=rf"read\.columns\.{one}"):
        read(swapped)
    pd.testing.assert_frame_equal(read(swapped, columns={one: other, other: one}), STOCK)


def test_rare_impossible_bars_are_left_to_cleaning():
    spoilt = STOCK.assign(close=STOCK.close.mask(STOCK.index % 20 == 0, STOCK.low / 2))
    pd.testing.assert_frame_equal(read_candles(spoilt), spoilt)


def test_the_previous_close_is_not_taken_for_the_open(read):
    candles = STOCK.assign(open=STOCK.close.shift(), start_price=STOCK.open)[1:]
    assert list(read(candles.rename(columns={"start_price": "<FIRST>"})[::-1]).open) == list(STOCK.open[1:])
    with pytest.raises(CandlewickError, match=r"previous close.*read\.columns\.open"):
        read(candles)
    assert list(read(candles, columns={"open": "start_price"}).open) == list(STOCK.open[1:])
    vouched = read(candles, columns={"open": "open"})
    assert list(read_candles(vouched).open) == list(candles.open)


@pytest.mark.parametrize("bars", [5, 20, 60])
def test_without_a_header_open_and_close_are_right_or_refused(read, bars):
    accepted = 0
    for seed in range(15):
        candles = stock(bars, seed)
        close_first = candles[["timestamp", "close", "high", "low", "open"]].to_csv(index=False, header=False)
        with pytest.raises(CandlewickError, match=r"read\.columns\.open=5 read\.columns\.close=2"):
            read(close_first)
        assert list(read(close_first, columns={"open": 5, "close": 2}).open) == list(candles.open)
        try:
            accepted += list(read(candles.to_csv(index=False, header=False)).open) == list(candles.open)
        except CandlewickError:
            assert bars < 60
    assert accepted >= 5


NO_AMOUNTS = {
    "a rate in percent": (STOCK.volume / 5000).round(2),
    "a rate of a small float": STOCK.volume / 30,
    "open interest": 1e6 + STOCK.index,
    "market value": 3e7 * STOCK.close,
}


@pytest.mark.parametrize("kind", NO_AMOUNTS)
def test_a_column_that_is_not_volume_times_price_is_no_amount(read, tmp_path, kind):
    candles = STOCK.drop(columns="amount").assign(turnover=NO_AMOUNTS[kind])
    np.testing.assert_allclose(read(candles).amount, DERIVED)
    assert "none, so volume" in str(inspect(tmp_path, settings()))
    np.testing.assert_allclose(read(candles, columns={"amount": "turnover"}).amount, NO_AMOUNTS[kind])


@pytest.mark.parametrize("bars", [1, 200])
@pytest.mark.parametrize("factor", [100, 50, 0.001, 1e-5, 0.03, np.where(STOCK.index < 90, 2.6, 1.3)])
def test_an_amount_may_be_in_lots_contracts_or_thousands_or_unadjusted(factor, bars):
    candles = STOCK.assign(amount=STOCK.amount * factor)[:bars]
    assert list(read_candles(candles).amount) == list(candles.amount)


def test_contracts_of_different_sizes_keep_their_amounts():
    sizes = {"A": 5, "B": 300, "C": 20}
    table = pd.concat(STOCK.assign(symbol=name, amount=STOCK.amount * size) for name, size in sizes.items())
    assert list(read_candles(table.sort_values("timestamp")).amount) == list(table.amount)


def test_volume_and_amount_under_each_others_names_are_put_right():
    pd.testing.assert_frame_equal(
        read_candles(STOCK.rename(columns={"volume": "amount", "amount": "vol"})), STOCK
    )


def test_a_volume_under_an_unknown_name_is_asked_about(read):
    candles = STOCK.rename(columns={"volume": "DAY_QNTY"})
    with pytest.raises(CandlewickError, match=r"'DAY_QNTY' may be the volume.*read\.columns\.volume"):
        read(candles)
    pd.testing.assert_frame_equal(read(candles, columns={"volume": "DAY_QNTY"}), STOCK)
    assert not read(candles, columns={"volume": "none"}).volume.any()


@pytest.mark.parametrize(
    ("rows", "high", "volume"),
    [
        (["985;995;980;990;500", "990;1.010;985;1.005;700"], 1010, 700),
        (["985\t995\t980\t990\t500", "1.005\t1.010\t1.001\t1.008\t700"], 1010, 700),
        (["85,95,80,90,500", "90,95,85,91,1.200"], 95, 1200),
        (["1.002;1.004;1.001;1.003;500", "1.003;1.010;1.002;1.005;700"], 1010, 700),
    ],
)
def test_points_that_may_group_digits_need_a_setting(read, rows, high, volume):
    separator = next(mark for mark in ";\t," if mark in rows[0])
    text = f"date,o,h,l,c,v\n2024-01-02,{rows[0]}\n2024-01-03,{rows[1]}\n".replace(",", separator)
    with pytest.raises(CandlewickError, match=r"the point in '1\.\d{3}'.*read\.decimal=comma"):
        read(text)
    assert read(text, decimal="comma").iloc[-1][["high", "volume"]].tolist() == [high, volume]
    assert read(text, decimal="point").volume[0] == 500


@pytest.mark.parametrize(("separator", "volume"), [(",", 500), (";", 5000)])
def test_three_decimals_without_a_reason_for_doubt_are_decimals(read, separator, volume):
    yen = STOCK.drop(columns="amount").assign(volume=volume)
    assert list(read(yen.to_csv(index=False, sep=separator, float_format="%.3f")).close) == list(yen.close)


def test_the_time_of_the_last_trade_is_not_the_time_of_the_bar(read):
    candles = random_walk(60).astype({"timestamp": "M8[ns]"})
    last_trade = candles.timestamp.astype("int64") // 10**6 + 3_599_999 - np.arange(60) ** 3 % 7001
    names = ["candle_date_time_utc", "opening_price", "high_price", "low_price", "trade_price"]
    reply = candles.set_axis([*names, "candle_acc_trade_volume", "candle_acc_trade_price"], axis=1)
    reply = reply.assign(timestamp=last_trade)[::-1]
    pd.testing.assert_frame_equal(read(json.dumps(reply.to_dict("records"), default=str), "A.json"), candles)
    unknown = reply.rename(columns={"candle_date_time_utc": "bar_time"})
    with pytest.raises(CandlewickError, match=r"'bar_time'.*read\.columns\.timestamp"):
        read(unknown)
    pd.testing.assert_frame_equal(read(unknown, columns={"timestamp": "bar_time"}), candles)
    assert len(read(unknown.drop(columns="bar_time"))) == 60


@pytest.mark.parametrize("days", [1, 200])
def test_a_share_is_not_replaced_by_its_bond(read, days):
    share, bond = STOCK[:days].assign(SERIES=" EQ"), stock(days, 1, price=11_000)[::10].assign(SERIES=" N6")
    table = pd.concat([share, bond]).assign(SYMBOL="SBIN").rename(columns={"volume": " TTL_TRD_QNTY"})
    unknown = table.rename(columns={"SERIES": "kind"})
    with pytest.raises(CandlewickError, match=r"share a time.*read\.columns\.suffix"):
        read(unknown)
    for candles in (read(table), read(unknown, columns={"suffix": "kind"})):
        assert list(candles.symbol) == ["SBIN"] * len(share) + ["SBIN N6"] * len(bond)
        np.testing.assert_allclose(candles.volume, [*share.volume, *bond.volume])


@pytest.mark.parametrize("names", [("ES_2020-06", "ES_2020-12"), ("ES202006", "ES202012")])
def test_contracts_that_follow_each_other_are_a_series_each(tmp_path, names):
    save(STOCK[:100], tmp_path / f"{names[0]}.csv")
    save(STOCK[100:], tmp_path / f"{names[1]}.csv")
    assert read_candles(tmp_path).groupby("symbol").size().to_dict() == dict.fromkeys(names, 100)
    pd.testing.assert_frame_equal(read_candles(tmp_path, symbol="ES"), STOCK)


@pytest.mark.parametrize(
    ("names", "start"),
    [
        (("A_2020-05", "A_2020-10"), 0),
        (("A_2020-01_2020-05", "A_2020-05_2020-10"), 100),
        (("A", "A (1)"), 100),
    ],
)
def test_downloads_of_one_history_stay_one_series(tmp_path, names, start):
    save(STOCK[:100], tmp_path / f"{names[0]}.csv")
    save(STOCK[start:], tmp_path / f"{names[1]}.csv")
    pd.testing.assert_frame_equal(read_candles(tmp_path), STOCK)


@pytest.mark.parametrize("shared", [20, 5, 1, 0])
def test_two_stocks_under_one_name_are_refused(tmp_path, shared):
    save(STOCK[:20], tmp_path / "HistoricalData.csv")
    other = save(stock(seed=1, price=400)[20 - shared : 40 - shared], tmp_path / "HistoricalData (1).csv")
    with pytest.raises(CandlewickError, match="Name each file for its own series"):
        read_candles(tmp_path)
    other.rename(tmp_path / "MSFT.csv")
    assert list(read_candles(tmp_path).groupby("symbol").size()) == [20, 20]


@pytest.mark.parametrize("shared", [10, 1])
@pytest.mark.parametrize("split", [1, 2])
def test_a_short_overlap_may_be_adjusted_or_end_in_a_live_bar(tmp_path, shared, split):
    older = STOCK[:20].copy()
    older.loc[19, list(PRICE_COLUMNS)] = older.open[19] + np.array([0, 0.01, -0.02, 0.01])
    save(older, tmp_path / "A.csv")
    newer = STOCK.assign(**{price: (STOCK[price] / split).round(2) for price in PRICE_COLUMNS})
    save(newer[20 - shared :], tmp_path / "A (1).csv")
    if split == 1 or shared > 1:
        assert list(read_candles(tmp_path).close[19:]) == list(newer.close[19:])
    else:  # nothing in the one bar shows that they are one stock
        with pytest.raises(CandlewickError, match="different prices"):
            read_candles(tmp_path)


def test_a_table_of_a_reply_that_holds_no_prices_is_passed_over(read):
    history = json.loads(STOCK[:4].to_json(orient="split", index=False, date_format="iso"))
    cursor = {"columns": ["INDEX", "TOTAL", "PAGESIZE"], "data": [[0, 4, 100]]}
    candles = read(json.dumps({"history": history, "history.cursor": cursor}), "A.json")
    pd.testing.assert_frame_equal(candles, STOCK[:4])


@pytest.mark.parametrize("dropped", [[], ["open", "high", "low"]])
def test_a_file_with_only_an_adjusted_close_is_read_as_closes(read, dropped):
    adjusted = STOCK.drop(columns=["close", *dropped]).assign(**{"Adj Close": (STOCK.close * 0.8).round(2)})
    with pytest.raises(CandlewickError, match=r"read\.closes_only=true"):
        read(adjusted)
    candles = read(adjusted, closes_only=True)
    for price in PRICE_COLUMNS:
        assert list(candles[price]) == list(adjusted["Adj Close"])


@pytest.mark.parametrize("header", ["", "Date;Open;High;Low;Close;Volume\n"])
def test_a_currency_with_three_decimals_is_read_between_semicolons(read, header):
    rows = "20181205 040000;113.294;113.327;113.226;113.276;0\n"
    rows += "20181205 050000;113.276;113.278;113.171;113.186;0\n"
    assert list(read(header + rows).close) == [113.276, 113.186]


@pytest.mark.parametrize(("separator", "quote"), [("\t", ""), ("|", ""), (",", '"')])
def test_a_volume_that_always_has_three_decimals_casts_doubt(read, separator, quote):
    rows = ["28.12.2022 6.117 6.189 6.053 6.089 43.740", "29.12.2022 6.206 6.309 6.147 6.277 51.718"]
    lines = (
        separator.join(quote + cell + quote for cell in row.split()) for row in ["date o h l c v", *rows]
    )
    text = "\n".join(lines) + "\n"
    with pytest.raises(CandlewickError, match=r"read\.decimal=comma"):
        read(text)
    assert list(read(text, decimal="comma").volume) == [43_740, 51_718]


@pytest.mark.parametrize("order", [1, -1])
def test_dates_that_a_spreadsheet_half_swapped_are_refused(read, order):
    dates = [f"{day:%m/%d/%Y}" if day.day <= 12 else f"{day:%d/%m/%Y}" for day in STOCK.timestamp]
    with pytest.raises(CandlewickError, match="day and month are swapped"):
        read(STOCK.assign(timestamp=dates)[::order])
    for shuffled in (STOCK.sample(frac=1, random_state=0), STOCK.iloc[np.argsort(STOCK.timestamp.dt.day)]):
        pd.testing.assert_frame_equal(read(shuffled), STOCK)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("coarse", ["4h", "24h"])
def test_two_frequencies_of_one_symbol_are_not_merged(read, coarse, is_sorted, side):
    hours = random_walk(600, volatility=0.002)[["timestamp", *PRICE_COLUMNS]]
    rules = {"open": "first", "high": "max", "low": "min", "close": "last"}
    built = hours.resample(coarse, on="timestamp", closed=side, label=side).agg(rules).reset_index()
    both = pd.concat([hours.assign(kind="1h"), built.assign(kind=coarse)])
    both = both.sort_values("timestamp", kind="stable") if is_sorted else both
    with pytest.raises(CandlewickError, match=r"two frequencies.*read\.columns\.frequency"):
        read(both)
    assert len(read(both, columns={"frequency": "kind"})) == len(both)


def test_live_bars_that_later_downloads_completed_are_no_second_frequency(read):
    hours = random_walk(600).astype({"timestamp": "M8[ns]"})
    live = hours[::24].assign(close=hours.open)
    pd.testing.assert_frame_equal(read(pd.concat([live, hours]).sort_index(kind="stable")), hours)


@pytest.mark.parametrize(
    ("symbol", "encoding"),
    [
        ("贵州茅台", "gbk"),
        ("比亚迪", "gbk"),
        ("螺纹钢", "gbk"),
        ("トヨタ自動車", "cp932"),
        ("Ação", "cp1252"),
    ],
)
def test_a_symbol_that_is_the_only_foreign_text_keeps_its_letters(tmp_path, symbol, encoding):
    table = pd.concat([STOCK.assign(symbol=symbol), STOCK.assign(symbol="A")])
    (tmp_path / "A.csv").write_bytes(table.to_csv(index=False).encode(encoding))
    assert set(read_candles(tmp_path / "A.csv").symbol) == {symbol, "A"}


def test_opens_that_are_previous_closes_are_read_if_no_other_column_could_be_the_open(read):
    candles = STOCK.assign(open=STOCK.close.shift())[1:]
    assert list(read(candles).open) == list(candles.open)
    thin = STOCK.assign(
        close=STOCK.close.where(STOCK.index % 3 > 0, STOCK.close * np.tile([0.95, 1.05], 100))
    )
    thin = thin.assign(open=thin.close.shift(), adj_close=thin.close)[1:]
    traded = thin.index % 3 != 1  # the others open at a quote that closed the day before
    thin.loc[traded, "high"] = thin[["open", "high"]].max(axis=1)
    thin.loc[traded, "low"] = thin[["open", "low"]].min(axis=1)
    assert list(read(thin).open) == list(thin.open)


@pytest.mark.parametrize("swapped", [200, 130])
def test_volume_and_amount_are_put_right_where_they_are_swapped(swapped):
    sound = STOCK.assign(amount=STOCK.volume * STOCK.high, low=STOCK.low * 0.9)
    wrong = sound.copy()
    wrong.loc[: swapped - 1, ["volume", "amount"]] = sound[["amount", "volume"]].to_numpy()[:swapped]
    pd.testing.assert_frame_equal(read_candles(wrong), sound)


def test_a_suffix_tells_series_apart_without_a_symbol(read):
    sides = pd.concat([STOCK.assign(side="bid"), STOCK.assign(side="ask", close=STOCK.high)])
    assert set(read(sides, columns={"suffix": "side"}).symbol) == {"bid", "ask"}


def test_a_mistyped_date_does_not_become_the_last_bar(tmp_path):
    candles = random_walk(100, frequency="B")
    candles.loc[40, "timestamp"] += pd.DateOffset(years=1)
    for rows in (candles, candles[::-1]):
        rows.to_csv(tmp_path / "A.csv", index=False)
        with pytest.raises(CandlewickError, match=r"dated 2021-02-26.* follows that of 2020-02-25"):
            read_candles(tmp_path / "A.csv")
    assert len(read_candles(candles.sort_values("timestamp"))) == 100


def test_a_repeated_header_in_another_order_is_refused(tmp_path):
    candles = random_walk(130, frequency="B")
    later = candles[110:][["timestamp", "close", "high", "low", "open", "volume", "amount"]]
    (tmp_path / "A.csv").write_text(candles[:110].to_csv(index=False) + later.to_csv(index=False))
    with pytest.raises(CandlewickError, match="line 112 is a header with the columns in another order"):
        read_candles(tmp_path / "A.csv")
