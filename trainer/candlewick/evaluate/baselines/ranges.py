"""The seasonal range model: filtered historical simulation of whole bars, with fixed coefficients.

A bar's size is its true range in logs, over its season. The level, which mixes a fast average of sizes, a
slow one and their mean, is what the next size is expected to be.

Each past bar is divided by its own season and level, and a path multiplies some of those by later ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.signal import lfilter

from candlewick.forecast.baseline import RATES, SHARES
from candlewick.model.inputs.seasons import WEEKEND, seasons
from candlewick.windows.alignment import shared_random, slots
from candlewick.windows.history import AMOUNT, CLOSE, HIGH, LOW, OPEN, PRICES, VOLUME, History
from candlewick_data.bars import COLUMNS, Floats, Integers

SIZE, TRADED = range(2)  # the two measures of a bar that have a season and a level
MIRRORED = [OPEN, LOW, HIGH, CLOSE]  # a bar turned upside down
WILDEST = 10  # times the usual surprise. One bar beyond that would decide the variance of all the paths


@dataclass(frozen=True)
class RangeModel:
    """The model of one series at one origin."""

    moves: Floats  # [bars, 4]: each past bar's prices in logs from the close before, over season and level
    measures: Floats  # [bars, 2]: its size and its volume, likewise
    averages: Floats  # [2, 3]: of both measures at the origin, at each of `RATES`
    seasons: Floats  # [horizon, 2]
    last_close: float
    amount_per_value: float  # the amount of a bar, over its volume times its close

    @classmethod
    def of(cls, history: History, future: NDArray[np.datetime64]) -> Self:
        """Takes positive prices, and the timestamps [horizon] to forecast."""
        bars = history.bars
        moves = log_moves(history)
        measures = np.column_stack([true_ranges(moves), bars[:, VOLUME]])
        past, ahead = seasons_around(history, future, measures)
        # Some vendors give volume only from a date on. Drawing the zeros before it would forecast none.
        first = int(np.argmax(bars[:, VOLUME] > 0))
        measures[:first, TRADED] = np.resize((measures / past)[first:, TRADED], first) * past[:first, TRADED]
        averages = _running_averages(measures / past)
        expected = past * (averages[:-1] @ SHARES)
        expected[expected == 0] = np.inf  # a flat series, or one without volume
        expected *= _excess(measures / expected)
        value = bars[:, VOLUME] @ bars[:, CLOSE]
        return cls(
            moves=moves / expected[:, SIZE, None],
            measures=measures / expected,
            averages=averages[-1],
            seasons=ahead,
            last_close=bars[-1, CLOSE],
            amount_per_value=bars[:, AMOUNT].sum() / value if value else 0.0,
        )

    def draw(self, paths: int, random: np.random.Generator) -> tuple[Integers, Integers]:
        """Returns the places and the signs [paths, horizon] that `simulate` takes."""
        shape = paths, len(self.seasons)
        return random.integers(1, len(self.moves), shape), random.choice([-1, 1], shape)

    def simulate(self, places: Integers, signs: Integers) -> Floats:
        """Returns paths [paths, horizon, 6] that replay the history's bars at `places`.

        A sign of -1 turns a bar upside down. The first bar has no close before it, so places start at 1.
        """
        paths, horizon = places.shape
        drawn = self.measures[places]
        levels = np.empty_like(drawn)
        averages = np.tile(self.averages, (paths, 1, 1))
        for bar in range(horizon):
            levels[:, bar] = averages @ SHARES
            averages += RATES * ((levels[:, bar] * drawn[:, bar])[..., None] - averages)
        expected = levels * self.seasons

        moves = self.moves[places]
        moves = np.where(signs[..., None] > 0, moves, -moves[..., MIRRORED]) * expected[..., SIZE, None]
        previous_closes = moves[..., CLOSE].cumsum(axis=1) - moves[..., CLOSE]
        bars = np.empty((paths, horizon, len(COLUMNS)))
        bars[..., PRICES] = self.last_close * np.exp(previous_closes[..., None] + moves)
        bars[..., VOLUME] = drawn[..., TRADED] * expected[..., TRADED]
        bars[..., AMOUNT] = self.amount_per_value * bars[..., VOLUME] * bars[..., CLOSE]
        return bars


def draw_dates(
    histories: Sequence[History], paths: int, horizon: int, seed: int
) -> list[tuple[Integers, Integers]]:
    """Returns what `RangeModel.draw` does for each series, with the same past dates and signs for all.

    A series without a bar on a date takes the next that is drawn, so each of its own bars is as likely.
    """
    random, _ = shared_random(histories, seed)
    own_slots = [slots(history, histories[0].step)[1:] for history in histories]
    dates = np.unique(np.concatenate(own_slots))
    by_date = np.zeros((len(histories), len(dates)), np.int64)  # 0 where a series has no bar
    for row, own in zip(by_date, own_slots, strict=True):
        row[dates.searchsorted(own)] = np.arange(1, len(own) + 1)
    signs = random.choice([-1, 1], (paths, horizon))
    places = np.zeros((len(histories), paths, horizon), np.int64)
    while not places.all():
        places = np.where(places, places, by_date[:, random.integers(len(dates), size=signs.shape)])
    return [(own, signs) for own in places]


def log_moves(history: History) -> Floats:
    """Returns each bar's four prices in logs from the close before. The first bar starts from its open."""
    prices = history.bars[:, PRICES]
    previous = np.append(prices[0, OPEN], prices[:-1, CLOSE])
    return np.asarray(np.log(prices / previous[:, None]))


def true_ranges(moves: Floats) -> Floats:
    """Returns the span of each bar's `log_moves`, with the close before."""
    highest = np.maximum(moves[:, HIGH], moves[:, CLOSE]).clip(min=0)
    lowest = np.minimum(moves[:, LOW], moves[:, CLOSE]).clip(max=0)
    return np.asarray(highest - lowest)


def seasons_around(history: History, future: NDArray[np.datetime64], sizes: Floats) -> list[Floats]:
    """Returns the seasons of the history's bars and of the future ones: by time of day, and for weekends."""
    times = np.concatenate([history.timestamps, future]).astype("M8[ns]").view(np.int64)
    daily = seasons(times, sizes)
    weekly = seasons(times, sizes / daily[: len(history)], WEEKEND)
    return np.split(daily * weekly, [len(history)])


def _excess(surprises: Floats) -> Floats:
    """How many times too wild each is, or 1. Only bars that traded count, so that thin series keep theirs."""
    usual = surprises.sum(axis=0) / np.count_nonzero(surprises, axis=0).clip(min=1)
    return np.asarray(np.maximum(surprises / (WILDEST * np.where(usual > 0, usual, 1)), 1))


def _running_averages(measures: Floats) -> Floats:
    """[bars + 1, 2, 3]: before each bar, and after the last. They start from the mean."""
    mean = measures.mean(axis=0)
    deviations = np.vstack([np.zeros_like(mean), measures - mean])
    averages = [lfilter([rate], [1, rate - 1], deviations, axis=0) + mean for rate in RATES]
    return np.stack(averages, axis=-1)
