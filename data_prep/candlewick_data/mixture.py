"""How often training samples each group. Weights act through sampling, so no bar is stored twice."""

import difflib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike

from candlewick_data.bars import Floats
from candlewick_data.errors import CandlewickError
from candlewick_data.limits import Limits, Positive, Share, check_limits
from candlewick_data.tables import table
from candlewick_data.times.frequency import name_of, step_of


@dataclass(frozen=True, order=True)
class Group:
    """The series of one class, exchange and frequency, which training samples with one weight."""

    asset_class: str
    exchange: str
    frequency: str
    synthetic: bool = False


@dataclass
class MixtureConfig:
    """The settings under `mixture`: how often training samples each group."""

    # A group's three weights multiply. One that is not named is 1, and 0 leaves the group out.
    classes: dict[str, float] = field(default_factory=lambda: {"crypto": 2.0, "futures": 2.0, "forex": 2.0})
    exchanges: dict[str, float] = field(default_factory=dict)
    frequencies: dict[str, float] = field(default_factory=dict)
    # Groups count as their bars to the power of 1 / temperature, so above 1 evens them out.
    temperature: Positive = 1.0
    # No real group is sampled more than this many times its share of the bars, lest it be memorised.
    max_boost: Annotated[float, Limits(1)] = 4.0
    # The share of windows from synthetic markets, if the shards hold any.
    synthetic: Share = 0.1

    def __post_init__(self) -> None:
        check_limits(self, "mixture.")


def group_shares(groups: Sequence[Group], bars_per_group: ArrayLike, config: MixtureConfig) -> Floats:
    """Returns the probability of sampling each group, given its training bars."""
    check_names(groups, config)
    frequencies = {name_of(step_of(name)): weight for name, weight in config.frequencies.items()}
    weights = np.array(
        [
            config.classes.get(g.asset_class, 1.0)
            * config.exchanges.get(g.exchange, 1.0)
            * frequencies.get(g.frequency, 1.0)
            for g in groups
        ]
    )
    bars = np.asarray(bars_per_group, np.float64) * (weights > 0)
    synthetic = np.array([group.synthetic for group in groups], bool)
    shares = np.zeros(len(groups))
    for members, share in ((~synthetic, 1 - config.synthetic), (synthetic, config.synthetic)):
        if (members := members & (bars > 0)).any():
            shares[members] = share * _capped_shares(bars[members], weights[members], config)
    if not shares.any():
        raise CandlewickError("The mixture leaves no bars to train on. Give some group a weight above 0.")
    return np.asarray(shares / shares.sum())


def check_names(groups: Collection[Group], config: MixtureConfig) -> None:
    """Refuses a weight for something that the data does not have, as it is likely misspelt."""
    classes = {group.asset_class for group in groups} | table("vendors")["asset_classes"].keys()
    frequencies = {name_of(step_of(name)) for name in config.frequencies}
    for key, given, known in (
        ("classes", set(config.classes), classes),
        ("exchanges", set(config.exchanges), {group.exchange for group in groups}),
        ("frequencies", frequencies, {group.frequency for group in groups}),
    ):
        if unknown := sorted(given - known):
            nearest = difflib.get_close_matches(unknown[0], known, n=1, cutoff=0)[0]
            raise CandlewickError(
                f"mixture.{key} names '{unknown[0]}', which the data lacks. Did you mean '{nearest}'?"
            )


def _capped_shares(bars: Floats, weights: Floats, config: MixtureConfig) -> Floats:
    """What a capped group cannot take goes to the others, in proportion."""
    wanted = weights * np.maximum((bars / bars.max()) ** (1 / config.temperature), 1e-200)
    caps = config.max_boost * bars / bars.sum()
    capped = np.zeros(len(bars), bool)
    while not capped.all():
        shares = np.where(capped, caps, wanted * (1 - caps[capped].sum()) / wanted[~capped].sum())
        if not (shares > caps).any():
            return np.asarray(shares)
        capped |= shares > caps
    return np.asarray(caps)
