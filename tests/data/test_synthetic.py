import numpy as np
import pytest

from candlewick_data.clean import CleaningConfig, clean
from candlewick_data.synthetic import SyntheticConfig, synthetic_market
from candlewick_data.times.frequency import DAY, step_of


def correlation(first, second):
    return np.corrcoef(first, second)[0, 1]


@pytest.mark.parametrize("frequency", ["1min", "1h", "4h", "1d", "1w"])
def test_synthetic_bars_are_sound(frequency):
    for number in range(10):
        step = step_of(frequency)
        ledger = clean(synthetic_market(SyntheticConfig(), number, step), step, CleaningConfig()).ledger
        assert not ledger.repaired
        assert ledger.kept > 0.95 * ledger.rows


def test_a_seed_decides_the_market():
    first, again, other = (synthetic_market(SyntheticConfig(seed=seed), 0, DAY).values for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).all()


def test_without_patterns_a_move_says_nothing_of_the_next_ones():
    def predictability(patterns):
        config = SyntheticConfig(patterns=patterns)
        closes = [synthetic_market(config, number, step_of("15min")).values[3] for number in range(30)]
        moves = np.sign(np.diff(np.array(closes)[:, ::8]))
        return np.mean([abs(correlation(each[1:], each[:-1])) for each in moves])

    assert predictability(0) < 0.05 < predictability(1)  # chance gives 0.035


def test_synthetic_markets_have_the_stylised_facts_of_real_ones():
    facts = []
    for number in range(30):
        bars = synthetic_market(SyntheticConfig(), number, step_of("15min"))
        returns = np.diff(np.log(bars.values[3]))
        size, clock = np.abs(returns), bars.time[1:] % DAY
        edge_of_day = np.abs(clock - clock.mean()) > 1.2 * clock.std()
        facts.append(
            [
                np.mean(returns**4) / returns.var() ** 2,
                abs(correlation(returns[1:], returns[:-1])),
                correlation(size[5:], size[:-5]),
                correlation(size, bars.values[4, 1:]),
                size[edge_of_day].mean() / size[~edge_of_day].mean(),
            ]
        )
    kurtosis, predictability, clustering, volume_link, season = np.median(facts, axis=0)
    assert kurtosis > 5
    assert predictability < 0.05
    assert clustering > 0.1
    assert volume_link > 0.3
    assert season > 1.2
