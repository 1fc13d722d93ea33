import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from candlewick.model.inputs.averages import DECAYS, UNIT_SHARES
from candlewick.model.inputs.changes import RETURN, VOLUME, Basis
from candlewick.model.inputs.moves import Moves, MovesScale, Stretch, to_changes
from candlewick.model.inputs.seasons import WEEK_OF_QUARTER, WEEKEND, seasons
from candlewick.model.inputs.tails import TAIL_INDEX, THRESHOLDS
from candlewick_data.synthetic import SyntheticConfig, synthetic_market
from candlewick_data.times.frequency import DAY, HOUR, step_of
from tests.forecast.support import assert_valid
from tests.support import random_moves_bundle


def market(frequency="1h", number=0, length=900):
    bars = synthetic_market(SyntheticConfig(patterns=0), number, step_of(frequency), length)
    return bars.time, bars.values.T.copy()


def moves_of(times, bars, step=HOUR, count=200):
    stretch = Stretch.of(times, bars, step, count)
    return Moves.of([stretch], stretch.length)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.sampled_from(["5min", "1h", "4h", "1d", "1w"]), st.integers(0, 99), st.integers(2, 880))
def test_no_later_bar_or_time_changes_a_move(frequency, number, known):
    times, bars = market(frequency, number)
    step = step_of(frequency)
    other_times, other_bars = times.copy(), bars.copy()
    other_bars[known:] = market(frequency, number + 100)[1][known:]
    other_times[known + 1 :] += 3 * DAY + 7 * HOUR  # the time of the next bar is known beforehand
    ours = moves_of(times, bars, step, 900)
    for theirs in (
        moves_of(other_times, other_bars, step, 900),
        moves_of(times[: known + 1], bars[:known], step, 900),
    ):
        torch.testing.assert_close(ours.values[:, :known], theirs.values[:, :known])
        torch.testing.assert_close(ours.conditions[:, :known], theirs.conditions[:, :known])
    assert not torch.allclose(ours.values, moves_of(other_times, other_bars, step, 900).values)


@pytest.mark.parametrize("count", [1, 17, 300])
def test_moves_do_not_depend_on_where_a_window_starts(count):
    whole, part = (moves_of(*market(), count=each) for each in (900, count))
    torch.testing.assert_close(part.values, whole.values[:, -count:], atol=1e-4, rtol=0)
    torch.testing.assert_close(part.conditions, whole.conditions[:, -count:], atol=1e-4, rtol=0)


def test_moves_do_not_depend_on_the_unit_of_prices_or_volumes():
    times, bars = market()
    ours, theirs = moves_of(times, bars), moves_of(times, bars * [1e-7, 1e-7, 1e-7, 1e-7, 1e9, 100])
    torch.testing.assert_close(ours[:2], theirs[:2], atol=1e-4, rtol=0)


def test_a_unit_is_a_mix_of_averages_of_earlier_true_ranges():
    _, bars = market("1w", length=300)
    logs = pd.DataFrame(np.log(bars[:, :4]), columns=["open", "high", "low", "close"])
    previous = logs.close.shift().fillna(logs.open)
    ranges = np.maximum(logs.high, previous) - np.minimum(logs.low, previous)
    averages = [(ranges.ewm(alpha=1 - d) if d < 1 else ranges.expanding()).mean().shift() for d in DECAYS]
    units = moves_of(np.arange(300) * 7 * DAY, bars, 7 * DAY, 100).units[RETURN, 0]
    np.testing.assert_allclose(units, (np.array(UNIT_SHARES) @ np.array(averages))[-100:], rtol=1e-4)


@pytest.mark.parametrize("kind", ["plain", "spread", "no volume", "amount alone"])
def test_moves_give_their_bars_back(kind):
    times, bars = market()
    if kind == "spread":
        bars[:, :4] -= bars[-50, 3]
    if kind in ("no volume", "amount alone"):
        bars[:, 4 : 6 if kind == "no volume" else 5] = 0
    stretch = Stretch.of(times, bars, HOUR, 200)
    moves = Moves.of([stretch], 200)
    (restored,) = MovesScale.of(stretch, moves).restore(moves.values.numpy())
    np.testing.assert_allclose(restored[:, :4], bars[-200:, :4], atol=1e-4 * bars[:, 3].std())
    np.testing.assert_allclose(restored[:, 4], bars[-200:, 4], rtol=1e-4)
    if kind != "spread":
        np.testing.assert_allclose(restored[:, 5], bars[-200:, 5], rtol=0.02)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.sampled_from([0.1, 1, 30]))
def test_any_moves_give_valid_bars(seed, size):
    moves = size * torch.randn(5, 4, 300, generator=torch.Generator().manual_seed(seed))
    assert_valid(Basis.of(market()[1]).bars(to_changes(moves, torch.tensor(0.1)).numpy()))


def test_a_history_that_starts_flat_gives_finite_moves_without_a_unit():
    times, bars = market(length=100)
    bars[:40] = [*[bars[40, 0]] * 4, 0, 0]
    moves = moves_of(times, bars)
    assert moves.values.isfinite().all()
    assert moves.conditions.isfinite().all()
    assert not moves.units[[RETURN, VOLUME], 0, :41].any()
    assert moves.units[[RETURN, VOLUME], 0, 41:].all()


def test_seasons_find_the_busy_hour_and_keep_it_far_past_the_history():
    times = pd.date_range("2024-01-01", periods=24 * 400, freq="h").as_unit("ns")
    sizes = np.where(times.hour == 14, 4.0, 1.0) * np.repeat(np.random.default_rng(0).uniform(1, 3, 400), 24)
    found = pd.Series(seasons(times.asi8, sizes[: 24 * 40]), times)
    assert (found["2024-01-01"] == 1).all()
    for day in ("2024-02-05", "2025-02-01"):
        assert found[f"{day} 14:00"] / found[f"{day} 03:00"] == pytest.approx(4, rel=0.07)
        assert found[day].mean() == pytest.approx(1)


def test_the_first_bar_after_a_night_does_not_share_its_season():
    times = pd.date_range("2024-01-01", periods=288 * 30, freq="5min").as_unit("ns")
    times = times[(times.hour >= 9) & (times.hour < 15)]
    opening = (times.hour == 9) & (times.minute == 0)
    found = pd.Series(seasons(times.asi8, np.where(opening, 6.0, 1.0)), times)
    assert found["2024-01-30 09:00"] > 5 * found["2024-01-30 09:05"]


def test_daily_bars_have_seasons_by_the_weekend_and_the_quarter_but_not_by_the_hour():
    times = pd.date_range("2020-01-06", periods=1500, freq="D").as_unit("ns")
    weekend, earnings = times.day_of_week > 4, np.arange(1500) % 91 < 7
    np.testing.assert_allclose(seasons(times.asi8, 1.0 + weekend), 1)
    for cycle, busy in ((WEEKEND, weekend), (WEEK_OF_QUARTER, earnings)):
        found = seasons(times.asi8, 1.0 + busy, cycle)[-300:]
        assert found[busy[-300:]].min() > 1.7 * found[~busy[-300:]].max()


def test_one_wild_bar_does_not_become_a_season():
    times = pd.date_range("2024-01-01", periods=96 * 21, freq="15min").as_unit("ns")
    for day, most in ((0, 5), (19, 1.5)):
        sizes = np.ones(len(times))
        sizes[96 * day + 50] = 300
        assert seasons(times.asi8, sizes).max() < most


@torch.no_grad()
def test_even_an_untrained_tokenizer_keeps_the_weight_of_the_tails():
    tokenizer, random = random_moves_bundle().tokenizer, torch.Generator().manual_seed(0)
    moves = torch.randn(1, 50_000, 5, generator=random)
    moves[..., RETURN] = 1.5 + torch.empty(50_000).exponential_(TAIL_INDEX, generator=random)
    drawn = tokenizer.draw(*tokenizer.encode(moves), torch.randn(moves.shape, generator=random))
    ours, theirs = moves[..., RETURN], drawn[..., RETURN].abs()
    for threshold in THRESHOLDS:
        assert torch.equal(ours > threshold, theirs > threshold)
    large = ours > THRESHOLDS[0]
    assert (theirs[large].sinh().mean() / ours[large].sinh().mean()).item() == pytest.approx(1, rel=0.02)
