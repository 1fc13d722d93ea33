"""The last bits of a token of moves, which say how far into the tails its return is.

Large returns are too rare to earn bits by training, yet they decide the variance. If they shared tokens with
smaller ones, they would be drawn for calm markets too.
"""

import math

import torch
from torch import Tensor

THRESHOLDS = (2.0, 2.5, 3.1, 3.9)  # as moves. They are about 2, 3, 6 and 12 units.
TAIL_BITS = len(THRESHOLDS)
# The chance of a larger return falls by this power of its size. Moves are logarithms that far out.
TAIL_INDEX = 3.3


def tail_signs(returns: Tensor) -> Tensor:
    """Returns +1 or -1 [..., bits] for each threshold, by whether the return exceeds it."""
    return torch.stack([2.0 * (returns.abs() > threshold) - 1 for threshold in THRESHOLDS], -1)


def within_tails(returns: Tensor, bits: Tensor, normals: Tensor) -> Tensor:
    """Returns the drawn returns, with sizes that lie between the thresholds that their `bits` name."""
    sizes = returns.abs().clamp(max=THRESHOLDS[0])
    uniforms = torch.special.ndtr(normals)
    for bit, (low, high) in enumerate(zip(THRESHOLDS, (*THRESHOLDS[1:], torch.inf), strict=True)):
        share_below_high = 1 - math.exp(-TAIL_INDEX * (high - low))
        drawn = low - torch.log1p(-share_below_high * uniforms) / TAIL_INDEX
        # No bar has a bit set above one that is not, so such a token counts as the smaller size.
        sizes = torch.where((bits + 1) % 2 ** (bit + 1) == 0, drawn, sizes)
    return sizes.copysign(returns)
