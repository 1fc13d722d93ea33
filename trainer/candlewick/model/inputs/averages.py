"""Running averages of earlier bars, fast and slow. They give the next bar its unit, and the predictor its bearings.

All of it is in torch, so that a history in the loader and a path on a GPU pass through the same code.
"""

import torch
from torch import Tensor

from candlewick.model.inputs.changes import GAP, LOWER_WICK, RETURN, UPPER_WICK, VOLUME

# The weight of a bar beside that of the next, for each average: from the last bar alone to the plain mean.
DECAYS = (0.0, 0.7, 0.9, 0.97, 0.993, 0.998, 1.0)
# The share of each average in the unit of a bar.
UNIT_SHARES = (0.0, 0.1, 0.3, 0.3, 0.15, 0.05, 0.1)
# Slower averages of signed returns would tell where the price is, which is the fault of levels.
SIGNED_AVERAGES = 4

TRACKED = ("count", "range", "step", "gap", "square", "return", "volume")
COUNT, RANGE, STEP, OPENING, SQUARE, SIGNED, TRADED = range(len(TRACKED))
BEARINGS = 5 * len(DECAYS) + SIGNED_AVERAGES + 2
FLOOR = 0.05  # of a ratio whose logarithm is taken, as many bars have no range or no volume
TINY = 1e-30


def true_ranges(changes: Tensor) -> Tensor:
    """Returns the span [...] of each bar [..., 5], with the close before it."""
    gaps, returns = changes[..., GAP], changes[..., RETURN]
    highs = torch.maximum(gaps, returns) + changes[..., UPPER_WICK]
    lows = torch.minimum(gaps, returns) - changes[..., LOWER_WICK]
    return highs.clamp(min=0) - lows.clamp(max=0)


def tracked(changes: Tensor) -> Tensor:
    """Returns what is averaged [..., tracked] of changes [..., 5] whose seasons are taken out."""
    returns = changes[..., RETURN]
    sizes = [true_ranges(changes), returns.abs(), changes[..., GAP].abs(), returns.square()]
    return torch.stack([torch.ones_like(returns), *sizes, returns, changes[..., VOLUME]], -1)


def read_sums(sums: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
    """Turns decayed sums [..., decays, tracked] into the next bar's units [..., 5] and bearings [..., n].

    `shares` holds `UNIT_SHARES`. Bearings are the averages over the unit, so none depends on a price's level.
    """
    counts = sums[..., COUNT]
    averages = sums / counts[..., None]
    size = (averages[..., RANGE] * shares).sum(-1, keepdim=True)
    volume = (averages[..., TRADED] * shares).sum(-1, keepdim=True)
    divisor = size.clamp(min=TINY)
    ratios = [
        averages[..., RANGE] / divisor,
        2 * averages[..., STEP] / divisor,
        2 * averages[..., OPENING] / divisor,
        averages[..., SQUARE].sqrt() * 1.5 / divisor,
        torch.where(volume > 0, averages[..., TRADED] / volume.clamp(min=TINY), 1),
    ]
    trends = (averages[..., SIGNED] * counts.sqrt())[..., :SIGNED_AVERAGES] / divisor
    shortness = counts[..., -1:].rsqrt() * 4
    bearings = [(torch.cat(ratios, -1) + FLOOR).log(), trends.asinh(), shortness, volume.sign()]
    return torch.cat([size, size, size, size, volume], -1), torch.cat(bearings, -1)
