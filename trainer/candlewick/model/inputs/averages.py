"""Running averages of earlier bars, which give the next bar its unit and the predictor its bearings.

All of it is in torch, so that a history in the loader and a path on a GPU pass through the same code.
"""

import torch
from torch import Tensor

from candlewick.model.inputs.changes import GAP, RETURN, VOLUME

# The weight of a bar beside that of the next, for each average: from the last bar alone to the plain mean.
DECAYS = (0.0, 0.7, 0.9, 0.97, 0.993, 0.998, 1.0)
# The share of each average in the unit of a bar.
UNIT_SHARES = (0.0, 0.1, 0.3, 0.3, 0.15, 0.05, 0.1)
FAST_AVERAGES = 4
OUTDATED = 3  # the most times larger that a slow average counts as than the slowest fast one
BEARINGS = 5 * len(DECAYS) + FAST_AVERAGES + 6
FLOOR = 0.05  # of a ratio whose logarithm is taken, as many bars have no range or no volume
TINY = 1e-30


def true_ranges(changes: Tensor) -> Tensor:
    """Returns the span [...] of each bar [5, ...], with the close before it."""
    gaps, upper_wicks, lower_wicks, returns, _ = changes
    highs = torch.maximum(gaps, returns) + upper_wicks
    lows = torch.minimum(gaps, returns) - lower_wicks
    spans: Tensor = highs.clamp(min=0) - lows.clamp(max=0)
    return spans


def tracked(changes: Tensor, previous_returns: Tensor) -> Tensor:
    """Returns what is averaged [8, ...] of changes [5, ...] whose seasons are taken out."""
    returns = changes[RETURN]
    sizes = [true_ranges(changes), returns.abs(), changes[GAP].abs(), returns.square()]
    # Bounded, or one pair of wild bars would decide whether returns follow or undo each other.
    follows = returns * previous_returns / (returns.square() + previous_returns.square() + TINY)
    return torch.stack([torch.ones_like(returns), *sizes, changes[VOLUME], follows, returns])


def last_returns(sums: Tensor) -> Tensor:
    """Returns the return [...] of the latest bar in sums [8, decays, ...]."""
    return sums[-1, 0]


def ranges_and_volumes(sums: Tensor) -> Tensor:
    """Returns the averages [2, decays, ...] of ranges and volumes. A fast one replaces any outdated."""
    counts, ranges, _, _, _, volumes, _, _ = sums
    averages = torch.stack([ranges, volumes]) / counts
    recent = averages[:, FAST_AVERAGES - 1, None]
    return torch.where(averages > OUTDATED * recent, recent, averages)


def read_sums(sums: Tensor) -> tuple[Tensor, Tensor]:
    """Turns sums of `tracked` [8, decays, ...] into the next bar's units [5, ...] and bearings [n, ...].

    Bearings are the averages over the unit, so none depends on the level of a price or of a volume.
    """
    counts = sums[0]
    ranges, steps, gaps, squares, volumes, follows, returns = sums[1:] / counts
    ranges, steps, gaps, volumes = map(_current, (ranges, steps, gaps, volumes))
    size, volume = _mixed(ranges), _mixed(volumes)
    per_size = 1 / size.clamp(min=TINY)
    ratios = [
        ranges * per_size,
        steps * (2 * per_size),
        (squares.sqrt() * (1.5 * per_size)).clamp(max=2 * OUTDATED),
        torch.where(volume > 0, volumes / volume.clamp(min=TINY), 1),
    ]
    # Slower averages of returns would tell where the price is, which is the fault of levels.
    trends = (returns * counts.sqrt() * per_size)[:FAST_AVERAGES].clamp(-3, 3)
    persistence = 8 * (follows * counts / (counts + 50))[-3::2]  # shrunk, where there are few bars
    bearings = [
        (torch.cat(ratios) + FLOOR).log(),
        (gaps * (2 * per_size)).sqrt(),
        trends,
        persistence,
        persistence * trends[0],
        4 * counts[-1:].rsqrt(),  # how little history there is
        volume.sign()[None],
    ]
    return torch.stack([size, size, size, size, volume]), torch.cat(bearings)


def _current(averages: Tensor) -> Tensor:
    """Limits the slow ones of [decays, ...]. After a market has changed for good, they tell of another."""
    fast, slow = averages[:FAST_AVERAGES], averages[FAST_AVERAGES:]
    return torch.cat([fast, torch.minimum(slow, OUTDATED * fast[-1])])


def _mixed(averages: Tensor) -> Tensor:
    # Not a product of matrices, which autocast would round.
    return torch.stack([share * average for share, average in zip(UNIT_SHARES, averages, strict=True)]).sum(0)
