"""Tests of a value at risk: whether it is breached as often as it should be, and whether in runs."""

import math

import numpy as np
import pandas as pd
from scipy.special import betainc, betaincinv, ndtri, stdtrit
from scipy.stats import fisher_exact

from candlewick.windows.significance import Estimate, Sample
from candlewick_data.bars import Floats

FEWEST_FOLLOWED = 5  # breaches whose next bar was forecast too


def breach_rate(breaches: Floats, level: float, common: Floats, sample: Sample) -> Estimate:
    """Returns the share of windows with a breach, and Kupiec's test that it is `level`.

    The test is binomial, on the number of independent windows that these are worth (Korn and Graubard).
    `common` are the breaches of a higher level. If no crash fell in the period, only they show how many
    windows one crash would have hit.
    """
    rate = min(float(sample.weights @ breaches), 1.0)
    if sample.too_short:
        return Estimate(rate)
    own = _independent_windows(breaches, sample)
    cautious = min(own, _independent_windows(common, sample))
    low, too_many = _lower_end(rate, own, level)
    spared, too_few = _lower_end(1 - rate, cautious, 1 - level)
    return Estimate(rate, low, 1 - spared, min(2 * too_many, 2 * too_few, 1.0))


def repeat_rate(breaches: Floats, windows: pd.DataFrame) -> Estimate:
    """Returns how often a breach at the first bar followed another, and Christoffersen's test of that.

    It needs forecasts from neighbouring origins. Series move together, so one stands for each origin.
    Fisher's exact test replaces the likelihood ratio, which needs more breaches than there usually are.
    """
    table = windows[["segment", "first", "origin"]].assign(breach=breaches > 0.5)
    following = table.assign(first=table["first"] - 1)
    pairs = table.merge(following, on=["segment", "first"], suffixes=("", "_next"))
    pairs = pairs.sort_values("segment").drop_duplicates("origin")
    if pairs["breach"].sum() < FEWEST_FOLLOWED:
        return Estimate(math.nan)
    counts = np.bincount(2 * pairs["breach"] + pairs["breach_next"], minlength=4).reshape(2, 2)
    p = fisher_exact(counts, alternative="greater").pvalue
    return Estimate(float(counts[1, 1] / counts[1].sum()), p=float(p))


def _independent_windows(breaches: Floats, sample: Sample) -> float:
    """How many would give a rate of the same precision, less an allowance for having estimated that."""
    count = 1 / float(sample.weights @ sample.weights)
    rate = float(sample.weights @ breaches)
    error, freedom = sample.uncertainty(breaches)
    if breaches.min() < breaches.max() and error:
        count = min(count, rate * (1 - rate) / error**2)
    return count * float(ndtri(0.975) / stdtrit(freedom, 0.975)) ** 2


def _lower_end(rate: float, count: float, level: float) -> tuple[float, float]:
    """That of Clopper and Pearson's interval, and the chance of at least this rate at `level`."""
    if rate <= 0:
        return 0.0, 1.0
    shape = rate * count, (1 - rate) * count + 1
    return float(betaincinv(*shape, 0.025)), float(betainc(*shape, level))
