"""The dates that divide every series into training, validation and test."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from candlewick_data.bars import Floats, Integers
from candlewick_data.errors import CandlewickError
from candlewick_data.times.dates import parse_date
from candlewick_data.times.frequency import DAY

TRAINING_SHARE = 0.8
VALIDATION_SHARE = 0.1
LANDMARKS = 40


@dataclass
class SplitConfig:
    """The settings under `split`. Dates that are not given leave a tenth each to validation and test."""

    validation_from: str | None = None
    test_from: str | None = None
    train_from: str | None = None  # earlier bars are left out

    def __post_init__(self) -> None:
        dates = zip(
            ("train_from", "validation_from", "test_from"), (self.first(), *self.given()), strict=True
        )
        given = [(key, date) for key, date in dates if date is not None]
        for (key, date), (later_key, later) in pairwise(given):
            if date >= later:
                raise CandlewickError(
                    f"split.{key} ({iso(date)}) must be before split.{later_key} ({iso(later)})."
                )

    def first(self) -> int | None:
        """Returns the earliest time that is kept, in nanoseconds, if one is set."""
        return _parse("train_from", self.train_from)

    def given(self) -> tuple[int | None, int | None]:
        """Returns where validation and test begin, in nanoseconds, or None for one that is not set."""
        return _parse("validation_from", self.validation_from), _parse("test_from", self.test_from)


def choose_dates(times: Integers, weights: Floats, config: SplitConfig) -> tuple[int, int]:
    """Fills in the dates that are not given, from a sample of times that each stand for some bars."""
    validation, test = config.given()
    if validation is None:
        earlier = times < test if test is not None else np.ones(len(times), bool)
        share = TRAINING_SHARE / (1 if test is None else TRAINING_SHARE + VALIDATION_SHARE)
        validation = _date_at(times[earlier], weights[earlier], share) if earlier.any() else int(times.min())
    if test is None:
        later = times > validation
        test = _date_at(times[times >= validation], weights[times >= validation], 0.5) if later.any() else 0
        test = test if test > validation else int(times[later].min()) if later.any() else validation + DAY
    return validation, test


def first_stamp(boundary: int, step: int) -> int:
    """Returns the earliest stamp of a bar that reaches a boundary, as a week may begin before it."""
    return boundary - max(step - DAY, 0) - DAY * (step > 7 * DAY)  # a month may have 31 days


def quantiles(times: Integers, weights: Floats, shares: Floats) -> Integers:
    """Returns the earliest times that have these shares of the weight before them."""
    order = np.argsort(times, kind="stable")
    before = np.cumsum(weights[order]) - weights[order]
    at = np.searchsorted(before, shares * weights.sum() * (1 - 1e-9))
    return np.asarray(times[order].take(at, mode="clip"))


def landmarks_of(time: Integers) -> Integers:
    """Returns evenly spread timestamps, which stand for a whole series when the dates are chosen."""
    return time[np.arange(LANDMARKS) * len(time) // LANDMARKS]


def iso(time: int) -> str:
    """Returns a time as text, with its time of day unless that is midnight."""
    return str(np.datetime_as_string(np.datetime64(time, "ns"), "D" if time % DAY == 0 else "s"))


def _date_at(times: Integers, weights: Floats, share: float) -> int:
    time = int(quantiles(times, weights, np.array([share]))[0])
    unit = DAY if times.max() - time >= 10 * DAY else 10**9  # midnight, where a day makes little difference
    return time // unit * unit


def _parse(key: str, text: str | None) -> int | None:
    return None if text is None else parse_date(str(text), f"split.{key}")
