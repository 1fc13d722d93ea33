"""A rollout of moves. Each bar is decoded as it is drawn, since it changes the unit of the next."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from candlewick.forecast.decoding.ordering import TokenOrder
from candlewick.forecast.decoding.rollout import Rollout
from candlewick.forecast.decoding.sampling import Sampling
from candlewick.forecast.decoding.tether import Tether
from candlewick.model.inputs.averages import BEARINGS, DECAYS, last_returns, read_sums, tracked
from candlewick.model.inputs.changes import CHANGES, RETURN
from candlewick.model.inputs.moves import Ahead, to_changes
from candlewick.model.predictor import Predictor
from candlewick.model.tokenizer import Tokenizer

# Where among a bar's pairs of uniforms its return is decided: by each token, and then within the two.
RETURN_DRAWS = ((0, 1, 2 + RETURN // 2), (0, 0, RETURN % 2))


class Outlook(NamedTuple):
    """Where some origins stand, and what is known of the bars after each."""

    sums: Tensor  # [8, decays, origins]
    seasons: Tensor  # [5, origins, horizon]
    timetable: Tensor  # [origins, horizon, n], each for the bar after

    @classmethod
    def of(cls, horizons: Sequence[Ahead], sums: Tensor, device: torch.device) -> Self:
        """Joins the horizons of the origins."""
        seasons = torch.stack([each.seasons for each in horizons], 1)
        timetable = torch.stack([each.timetable.T for each in horizons])
        return cls(sums.to(device), seasons.to(device), timetable.to(device))

    def at(self, bars: slice) -> Outlook:
        """Returns the outlook on some bars of the horizon."""
        return Outlook(self.sums, self.seasons[..., bars], self.timetable[:, bars])

    def for_each_path(self, paths: int) -> Outlook:
        """Returns a copy in which each path is an origin of its own."""
        return Outlook(
            self.sums.repeat_interleave(paths, 2),
            self.seasons.repeat_interleave(paths, 1),
            self.timetable.repeat_interleave(paths, 0),
        )


class MovesRollout(Rollout):
    """Keeps the averages of each path, and leaves its changes in `changes` [5, origins * paths, horizon]."""

    def __init__(
        self,
        predictor: Predictor,
        tokenizer: Tokenizer,
        sampling: Sampling,
        outlook: Outlook,
        uniforms: Tensor,
        tether: Tether,
        order: TokenOrder | None = None,
    ) -> None:
        super().__init__(predictor, sampling, F.pad(outlook.timetable, (BEARINGS, 0)), uniforms[..., :2, :])
        for_moves = uniforms[..., 2:, :].flatten(-2)[..., : len(CHANGES)].flatten(0, 1)
        self.normals = torch.special.ndtri(for_moves.clamp(0.001, 0.999)) * (not sampling.greedy)
        self.tokenizer = tokenizer
        self.sums, self.seasons, _ = outlook.for_each_path(self.paths)
        self.units, _ = read_sums(self.sums)
        self.tether = tether
        self.order = order
        self.changes = torch.zeros_like(self.seasons)
        self.decays = self.sums.new_tensor(DECAYS)[:, None]
        # The plain mean takes in real bars only. It is the level that a long path keeps coming back to.
        self.intake = (self.decays < 1).float()

    def draw_token(self, logits: Tensor, uniforms: Tensor, coarse: Tensor | None = None) -> Tensor:
        if self.order is None:
            return super().draw_token(logits, uniforms, coarse)
        order = self.order.coarse.expand_as(logits) if coarse is None else self.order.fine[coarse]
        return self.sampling.draw_in_order(logits, order, uniforms)

    def draw_bar(self, hidden: Tensor, bar: Tensor) -> None:
        super().draw_bar(hidden, bar)
        coarse, fine = self.tokens.index_select(2, bar)
        moves = self.tokenizer.draw(coarse, fine, self.normals.index_select(1, bar))[:, 0].T
        changes = self.tether.pull(to_changes(moves, self.units))
        self.changes.index_copy_(2, bar, changes[..., None] * self.seasons.index_select(2, bar))
        latest = tracked(changes, last_returns(self.sums))
        self.sums.mul_(self.decays).addcmul_(self.intake, latest[:, None])
        units, bearings = read_sums(self.sums)
        self.units.copy_(units)
        self.conditions[..., :BEARINGS].index_copy_(1, bar, bearings.T[:, None])
