"""The known defects of real candles are dealt with, and real shocks are kept."""

import pandas as pd
import pytest

from candlewick_data.prepare import prepare
from candlewick_data.shards import Shards
from tests.data.candles import segments_of


@pytest.fixture(scope="module")
def summary(real_candles, tmp_path_factory):
    return prepare([real_candles / "corpus", real_candles / "extra"], tmp_path_factory.mktemp("real"))


@pytest.fixture(scope="module")
def segments(summary):
    shards = Shards(summary.folder)
    return lambda *series: [frame.set_index("timestamp") for frame in segments_of(shards, *series)]


def test_nearly_all_rows_are_kept_and_all_are_accounted_for(summary):
    ledger = summary.ledger
    assert ledger.rows == 4_696_938 + 2_252_505 == ledger.kept + sum(ledger.dropped.values())
    assert ledger.kept == Shards(summary.folder).segments.bars.sum() > 0.95 * ledger.rows
    assert ledger.dropped["repeated timestamp"] == 440 + 188
    assert ledger.dropped["zero or negative price"] == 5
    assert ledger.repaired["high or low inside the bar"] > 14_662


@pytest.mark.parametrize(
    ("symbol", "frequency", "day"),
    [
        ("AAPL", "1h", "2014-06-09"),
        ("AAPL", "1h", "2020-08-31"),
        ("AIG", "1h", "2009-07-01"),
        ("300433.SZ", "1d", "2016-06-21"),
        ("USO", "1d", "2006-04-10"),
        ("BNO", "1d", "2010-06-02"),
        ("EEM", "1d", "2003-04-11"),
        ("9749.T", "5min", "2025-05-12"),
        ("9749.T", "1d", "2025-05-15"),
        ("159941.SZ", "1d", "2022-07-04"),
        ("1114.HK", "1d", "2022-01-03"),
        ("000895.SZ", "1d", "2006-12-01"),
        ("000792.SZ", "1d", "2021-01-04"),
        ("BTCUSDT", "1min", "2019-09-09 01:00"),
        ("SPX", "1d", "1962-01-02"),
    ],
)
def test_no_segment_spans_a_defect(segments, symbol, frequency, day):
    assert (found := segments(symbol, frequency))
    assert not any(bars.index[0] < pd.Timestamp(day) <= bars.index[-1] for bars in found)


@pytest.mark.parametrize(
    ("symbol", "frequency", "time"),
    [("EURCHF", "4h", "2015-01-15 08:00"), ("SOLUSDT", "5min", "2025-10-10 21:15")],
)
def test_real_shocks_stay_inside_a_segment(segments, symbol, frequency, time):
    (moves,) = [bars.close.pct_change() for bars in segments(symbol, frequency) if time in bars.index]
    assert moves[time] < -0.14


def test_unit_errors_go_and_prices_that_are_merely_large_stay(summary, segments):
    assert {outcome.symbol for outcome in summary.outcomes} > {"AET.L", "CLC.L"}
    assert segments("AET.L") == segments("CLC.L") == []
    assert pd.concat(segments("9749.T")).high.max() < 1e5
    assert pd.concat(segments("AULT")).high.max() > 1e5


def test_awkward_but_sound_series_survive(summary):
    def kept(matches):
        ledgers = [outcome.ledger for outcome in summary.outcomes if matches(outcome)]
        return sum(one.kept for one in ledgers) / sum(
            one.rows - one.dropped.get("empty row", 0) for one in ledgers
        )

    assert (
        kept(lambda o: (o.group.exchange, o.group.frequency) == ("tse", "5min")) > 0.9
    )  # lunch as empty rows
    assert kept(lambda o: (o.group.asset_class, o.group.frequency) == ("etf", "5min")) > 0.95  # sparse bars
    assert kept(lambda o: o.group.exchange == "oanda") > 0.99  # no volume
    assert kept(lambda o: o.symbol in ("SPX", "N225", "HSI")) > 0.95  # close-only history
    assert (
        kept(lambda o: o.group.asset_class == "index" and o.group.frequency == "1min") > 0.99
    )  # a circuit breaker
