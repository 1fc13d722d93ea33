import numpy as np
import pytest

from candlewick.forecast.overlap import Spans


def spans(starts, length):
    return Spans(starts.astype("M8[h]"), (starts + length).astype("M8[h]"))


def test_windows_at_one_time_are_one_period_and_give_no_interval():
    weights = np.full(50, 1 / 50)
    assert spans(np.arange(50) * 4, 4).periods(weights) == pytest.approx(50)
    assert spans(np.zeros(50, int), 4).periods(weights) == pytest.approx(1)
    assert np.isnan(spans(np.zeros(50, int), 4).margin(np.arange(50.0), weights))


@pytest.mark.parametrize("bars", [200, 2000])
def test_an_interval_holds_the_truth_however_windows_overlap_and_assets_correlate(bars):
    random, inside = np.random.default_rng(0), []
    for _ in range(400):
        walks = (random.normal(size=bars + 24) + 0.5 * random.normal(size=(5, bars + 24))).cumsum(axis=1)
        assets, starts = random.integers(5, size=300), random.integers(bars, size=300)
        moves = walks[assets, starts + 24] - walks[assets, starts]
        inside.append(abs(moves.mean()) < spans(starts, 24).margin(moves, np.full(300, 1 / 300)))
    assert 0.92 < np.mean(inside) < 0.99
