# ruff: noqa: E501
import json

import pandas as pd
import pytest

from candlewick_data.read import read_candles


def test_every_vendor_sample_gives_its_expected_bars(real_candles):
    expected = json.loads((real_candles / "formats" / "expected.json").read_text())
    assert len(expected) == 29
    for name, sample in expected.items():
        candles = read_candles(real_candles / "formats" / name)
        assert len(candles) == sample["bars"], name
        for bar, known in ((candles.iloc[0], sample["first"]), (candles.iloc[-1], sample["last"])):
            assert bar["timestamp"] == pd.Timestamp(known["timestamp"]).tz_localize(None), name
            for column in ("open", "high", "low", "close", "volume"):
                tolerance = 1e-6 if name == "qlib" else 1e-12  # Qlib stores float32
                assert bar[column] == pytest.approx(known[column] or 0, rel=tolerance), (name, column)


# One made-up bar in the layouts of further vendors: 15 March 2024 at 14:30, with a volume of 700.
LAYOUTS = {
    "ninjatrader.txt": "20240315 143000;10.5;12;9.25;11;700",
    "firstrate.txt": "2024-03-15 14:30:00,10.5,12,9.25,11,700",
    "kibot.txt": "03/15/2024,14:30,10.5,12,9.25,11,700",
    "metastock.txt": "ABC,20240315,143000,10.5,12,9.25,11,700",
    "finam.csv": "<TICKER>;<PER>;<DATE>;<TIME>;<OPEN>;<HIGH>;<LOW>;<CLOSE>;<VOL>\nABC;5;15/03/24;14:30;10.5;12;9.25;11;700",
    "sierra.txt": "Date, Time, Open, High, Low, Last, Volume, BidVolume\n2024/3/15, 14:30:00, 10.5, 12, 9.25, 11, 700, 1",
    "barchart.csv": 'Time,Open,High,Low,Last,Change,%Chg,Volume\n"03/15/2024 14:30",10.5,12,9.25,11,1,+1%,700\n"Downloaded"',
    "polygon.csv": "ticker,volume,open,close,high,low,window_start,transactions\nA,700,10.5,11,12,9.25,1710513000000000000,3",
    "coinmarketcap.csv": "timeOpen;timeClose;open;high;low;close;volume;timestamp\n"
    '"2024-03-15T14:30:00.000Z";"2024-03-15T14:34:59.999Z";10.5;12;9.25;11;700;"2024-03-15T14:34:59.999Z"',
    "tiingo.csv": "date,close,high,low,open,volume,adjClose,adjOpen,adjVolume\n2024-03-15T14:30:00Z,11,12,9.25,10.5,700,1,1,1",
    "cryptodatadownload.csv": "Date,Open,High,Low,Close,Volume USDT,Volume BTC\n2024-03-15 14:30,10.5,12,9.25,11,7500,700",
    "tongdaxin.txt": "600000 浦发银行 5分钟线\n      日期\t    时间\t    开盘\t    最高\t    最低\t    收盘\t    成交量\n"
    "2024/03/15\t1430\t10.5\t12\t9.25\t11\t700\n数据来源:通达信",
    "ibkr.csv": "date,open,high,low,close,volume\n20240315 14:30:00 US/Eastern,10.5,12,9.25,11,700",
    "fix.csv": "date,open,high,low,close,quantity\n20240315-14:30:00,10.5,12,9.25,11,700",
    "sas.csv": "date,open,high,low,close,volume\n15MAR2024:14:30:00,10.5,12,9.25,11,700",
    "ariva.csv": "Datum;Erster;Hoch;Tief;Schlusskurs;Stuecke;Volumen\n15.03.2024 14:30;10,5;12;9,25;11;700;7500",
    "mexc.json": '[[1710513000000,"10.5","12","9.25","11","700",1710513060000,"7500"]]',
    "bitget.json": '{"data":[["1710513000000","10.5","12","9.25","11","700","7500","7500"]]}',
    "polygon.json": '{"ticker":"A","results":[{"v":700,"vw":11,"o":10.5,"c":11,"h":12,"l":9.25,"t":1710513000000,"n":3}]}',
    "alpaca.json": '{"bars":{"ABC":[{"c":11,"h":12,"l":9.25,"o":10.5,"t":"2024-03-15T14:30:00Z","v":700}]},"next":null}',
    "oanda.json": '{"candles":[{"volume":700,"time":"2024-03-15T14:30:00.000000000Z",'
    '"mid":{"o":"10.5","h":"12","l":"9.25","c":"11"}}]}',
    "alphavantage.json": '{"Meta Data":{"2. Symbol":"A"},"Time Series (5min)":{"2024-03-15 14:30:00":'
    '{"1. open":"10.5","2. high":"12","3. low":"9.25","4. close":"11","5. volume":"700"}}}',
    "bybit.json": '{"retCode":0,"result":{"list":[["1710513000000","10.5","12","9.25","11","700","7500"]]}}',
    "kraken.json": '{"error":[],"result":{"XBT":[[1710513000,"10.5","12","9.25","11","10.8","700",3]],"last":1}}',
    "coinbase.json": "[[1710513000,9.25,12,10.5,11,700]]",
    "kucoin.json": '{"code":"200000","data":[["1710513000","10.5","11","12","9.25","700","7500"]]}',
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts_of_further_vendors(tmp_path, name):
    (tmp_path / name).write_bytes(LAYOUTS[name].encode("gbk"))
    (bar,) = read_candles(tmp_path / name).itertuples(index=False)
    assert bar[:6] == (pd.Timestamp("2024-03-15 14:30"), 10.5, 12, 9.25, 11, 700)
