"""Columns beside the candles. All travel as float64: NaN is a missing value, and a label is its code."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import xxhash

from candlewick_data.bars import Floats
from candlewick_data.errors import CandlewickError

MOST_CATEGORIES = 256

# The covariates that some data holds: the categories of each, or None for a numeric one.
Held = Mapping[str, Sequence[str] | None]


def codes_of(labels: Iterable[str]) -> Floats:
    """Returns a hash of each label that a float64 holds exactly, so that files need no shared vocabulary."""
    return np.array([xxhash.xxh3_64_intdigest(label.encode()) >> 11 for label in labels], np.float64)


def labels_in(codes: Floats, labels: Iterable[str]) -> list[str]:
    """Returns those of the labels whose codes occur, in order."""
    if not (distinct := sorted(set(labels))):
        return []
    return [label for label, found in zip(distinct, np.isin(codes_of(distinct), codes), strict=True) if found]


def check_category_count(name: str, count: int) -> None:
    """Refuses a covariate that has too many categories."""
    if count > MOST_CATEGORIES:
        raise CandlewickError(
            f"The covariate '{name}' has {count:,} categories, and the limit is {MOST_CATEGORIES}. "
            "Merge the rare ones, or leave it out of read.categorical if it is a number."
        )
