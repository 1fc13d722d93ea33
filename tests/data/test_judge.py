"""What the judge calls a fault, what it lets stand, and what `prepare` makes of a misread series."""

import re
from dataclasses import asdict

import numpy as np
import pytest

from candlewick_data.clean import clean
from candlewick_data.errors import CandlewickError
from candlewick_data.judge import BAD_TICK, BAD_VOLUME, FROZEN, judge
from candlewick_data.judge.misreading import ABSURD, CLOSES, OPENS, SWAPPED, find_misreading
from candlewick_data.judge.rules import CleaningConfig
from candlewick_data.judge.spreads import is_spread
from candlewick_data.prepare import prepare
from candlewick_data.prepare.inspection import inspect
from candlewick_data.shards import Shards
from candlewick_data.times.frequency import DAY
from tests.data.candles import as_bars, save, settings
from tests.spoiling import PRICES, crashed, enclosed, halted, marked, scaled, split, with_adjusted_close
from tests.support import random_walk

AT = 60


def stock(volatility=0.01, days=100):
    return random_walk(days, frequency="B", volatility=volatility).assign(volume=1e5)


def findings(candles):
    judgement = judge(as_bars(candles), DAY, CleaningConfig())
    found = {f"left out: {reason}": at.tolist() for reason, at in judgement.left_out.items()}
    found |= {f"filled: {reason}": at.tolist() for reason, at in judgement.filled.items()}
    return found | ({"split": list(judgement.splits)} if judgement.splits else {})


def gapped(candles, factor, volume=1):
    return scaled(scaled(candles, slice(AT, None), PRICES, factor), AT, "volume", volume)


REAL = {
    "a fall of a fifth": crashed(stock(), AT, 0.8),
    "a halving within a bar": crashed(stock(), AT, 0.5),
    "a collapse on heavy volume": scaled(crashed(stock(), AT, 0.1), AT, "volume", 40),
    "a gap at no ratio of a split": gapped(stock(), 0.4),
    "a halving on heavy volume": gapped(stock(), 0.5, volume=20),
    "a leveraged fund that gaps by a third in a wild month": gapped(stock(0.12), 2 / 3, volume=1.6),
    "a gap that fades": scaled(scaled(stock(), AT, ["open", "high"], 3.9), AT, "volume", 1000),
    "a gap that reverses on heavy volume": scaled(scaled(stock(), AT, PRICES, 2), AT, "volume", 20),
    "a gap that is traded back": crashed(gapped(stock(), 2), AT + 1, 0.52)[: AT + 9],
    "a flash crash": scaled(crashed(stock(), AT, 0.93), AT, "low", 0.8),
    "a gap that falls on and is undone overnight": enclosed(
        scaled(scaled(stock(), AT, ["open", "high"], 0.93), AT, ["low", "close"], 0.84)
    ),
}


@pytest.mark.parametrize("event", REAL)
def test_a_real_event_stands(event):
    assert findings(REAL[event]) == {}
    assert findings(REAL[event].assign(volume=lambda bars: bars["volume"] / 7)) == {}


@pytest.mark.parametrize("event", [name for name in REAL if "reverses" not in name and "traded" not in name])
def test_a_real_event_stands_before_any_later_bar_is_known(event):
    assert findings(REAL[event][: AT + 1]) == {}


@pytest.mark.parametrize("shares", [1.5, 2, 7, 1 / 10])
@pytest.mark.parametrize("bars", [AT + 1, AT + 3, 100])
def test_a_split_is_found_from_its_first_bar(shares, bars):
    assert findings(split(stock(), AT, shares)[:bars]) == {"split": [AT]}


def test_a_split_on_a_lively_day_is_still_a_split():
    lively = scaled(scaled(gapped(stock(), 0.495, volume=2.1), AT, "high", 1.03), AT, "low", 0.97)
    assert findings(lively) == {"split": [AT]}


@pytest.mark.parametrize(
    ("spoilt", "expected"),
    [
        (scaled(stock(), AT, "close", 0.9), {f"left out: {BAD_TICK}": [AT]}),
        (enclosed(scaled(stock(), AT, "close", 1.2)), {f"left out: {BAD_TICK}": [AT]}),
        (scaled(stock(), slice(AT, AT + 2), PRICES, 2), {f"left out: {BAD_TICK}": [AT, AT + 1, AT + 2]}),
        (scaled(stock(), slice(AT, AT + 19), PRICES, 100), {"split": [AT, AT + 20]}),
        (enclosed(scaled(stock(), AT, "open", 2)), {f"filled: {BAD_TICK}": [AT]}),
        (scaled(stock(), AT, "high", 0.1), {f"filled: {BAD_TICK}": [AT]}),
        (scaled(stock(), AT, "volume", 1000), {f"filled: {BAD_VOLUME}": [AT]}),
        (halted(stock(), AT, AT + 1), {f"left out: {FROZEN}": [AT, AT + 1]}),
    ],
)
def test_a_fault_is_found_where_it_is_and_nowhere_else(spoilt, expected):
    assert findings(spoilt) == expected


def test_a_halt_at_a_bad_tick_is_a_bad_tick():
    spoilt = scaled(halted(stock(), AT + 1, AT + 9), slice(AT, AT + 9), PRICES, 100)
    assert findings(spoilt) == {f"left out: {BAD_TICK}": list(range(AT, AT + 10))}


def test_training_learns_from_no_bar_that_the_judge_doubts_or_fills_in():
    spoilt = scaled(scaled(stock(days=600), 200, "close", 0.8), 400, "high", 2)
    result = clean(as_bars(spoilt), DAY, CleaningConfig())
    assert (result.spans, result.ledger.dropped) == ([(0, 200), (201, 400), (401, 600)], {BAD_TICK: 2})


def test_a_spread_is_told_from_marks_of_missing_prices():
    candles = stock()
    dips = candles.assign(**{name: candles[name] - candles["low"].min() - 0.1 for name in PRICES})
    assert is_spread(as_bars(dips))
    assert is_spread(as_bars(candles.assign(**{name: candles[name] - 500 for name in PRICES})))
    marks = marked(marked(marked(candles, 5, PRICES, -1), 9, PRICES, -999), 20, "low", -9999)
    assert not is_spread(as_bars(marks))


MISREAD = {
    CLOSES: with_adjusted_close,
    SWAPPED: lambda candles: candles.rename(columns={"high": "low", "low": "high"}),
    ABSURD: lambda candles: candles.assign(high=candles["volume"]),
    OPENS: lambda candles: candles.assign(open=candles["open"] * 0.8),
}


@pytest.mark.parametrize("cause", MISREAD)
def test_many_impossible_bars_are_a_misreading_and_a_few_are_not(cause):
    sound, wrong = stock(days=200), MISREAD[cause](stock(days=200))
    assert find_misreading(as_bars(wrong)) == cause
    few = sound.mask(sound.index.to_series() % 20 == 0, wrong, axis=0)
    assert find_misreading(as_bars(few)) is None


def test_settlement_prices_beside_single_trades_are_no_misreading():
    candles = stock()
    thin = candles.assign(high=candles["open"], low=candles["open"])
    assert find_misreading(as_bars(thin)) is None


def test_prepare_refuses_a_misread_series_and_the_settings_that_it_advises_work(tmp_path):
    source, out = tmp_path / "candles", tmp_path / "shards"
    save(with_adjusted_close(stock(days=300)), source / "ADJUSTED.csv")
    save(stock(days=200), source / "SOUND.csv")
    assert CLOSES.cause in inspect(source).unreadable[0]
    with pytest.raises(CandlewickError, match=f"ADJUSTED.* has too many {CLOSES.cause}") as refusal:
        prepare(source, out)
    closes, skip = re.findall(r"\S+=true", str(refusal.value))
    summary = prepare(source, out, settings(skip))
    assert summary.ledger.kept == 200
    assert any("ADJUSTED" in warning for warning in summary.warnings())
    with pytest.raises(CandlewickError, match="ADJUSTED"):  # though the work is done
        prepare(source, out)
    assert prepare(source, out, settings(closes)).ledger.kept == 500
    shards = Shards(out)
    assert not np.ptp(shards.read(shards.symbols().index("ADJUSTED"), 0, 300)[1][:, :4], axis=1).any()


def test_shards_record_their_rules(tmp_path):
    config = settings("cleaning.frequencies.1d.max_jump=0.6", "cleaning.halt_days=30")
    prepare(save(stock(days=300), tmp_path / "S.csv"), tmp_path / "shards", config)
    assert (
        CleaningConfig.recorded_in(Shards(tmp_path / "shards").manifest)
        == config.cleaning
        != CleaningConfig()
    )


@pytest.mark.parametrize("record", [None, {}, asdict(CleaningConfig()) | {"later_rule": 1}])
def test_a_damaged_record_is_refused(record):
    with pytest.raises(CandlewickError, match="recorded cleaning rules"):
        CleaningConfig.recorded_in({"cleaning": record})


@pytest.mark.parametrize("factor", [0.01, 0.1, 100])
@pytest.mark.parametrize("count", [2, 3, 5])
def test_last_bars_in_other_units_are_bad_ticks_unless_volume_follows(factor, count):
    last = slice(200 - count, None)
    wrong = scaled(stock(days=200), last, PRICES, factor)
    judgement = judge(as_bars(wrong), DAY, CleaningConfig())
    assert list(judgement.left_out[BAD_TICK]) == list(range(200 - count, 200))
    real = judge(as_bars(scaled(wrong, last, "volume", 1 / factor)), DAY, CleaningConfig())
    assert list(real.splits) == [200 - count]


def test_any_run_of_wrong_closes_between_sound_opens_is_left_out():
    wrong = scaled(stock(days=200), slice(100, 111), ["low", "close"], 0.1)
    assert list(judge(as_bars(wrong), DAY, CleaningConfig()).left_out[BAD_TICK]) == list(range(100, 112))


@pytest.mark.parametrize(("burst", "is_real"), [(15_000, True), (20, False)])
def test_a_last_close_that_soars_is_believed_only_on_enormous_volume(burst, is_real):
    candles = scaled(scaled(stock(), 99, ["high", "close"], 5.5), 99, "volume", burst)
    assert (BAD_TICK not in judge(as_bars(candles), DAY, CleaningConfig()).left_out) == is_real


def test_a_long_end_at_a_scale_that_no_split_has_is_left_out():
    judgement = judge(as_bars(scaled(stock(), slice(70, None), PRICES, 6e6)), DAY, CleaningConfig())
    assert list(judgement.left_out[BAD_TICK]) == list(range(70, 100))


def test_a_gap_at_a_splits_ratio_is_a_crash_if_the_bar_itself_ranges_as_far():
    candles = scaled(scaled(stock(), 99, PRICES, 1 / 3), 99, "volume", 4)
    assert list(judge(as_bars(candles), DAY, CleaningConfig()).splits) == [99]
    crash = scaled(scaled(candles, 99, "high", 1.7), 99, "low", 0.7)
    assert judge(as_bars(crash), DAY, CleaningConfig()).real_jumps == [99]
