"""The losses of the two stages. Each traces as one graph, and on a GPU no shape depends on the data."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from candlewick.model.config import LEVELS
from candlewick.model.inputs.changes import RETURN
from candlewick.model.inputs.levels import CLIP
from candlewick.model.predictor import Positions, Predictor
from candlewick.model.quantizer import bsq_loss, to_tokens
from candlewick.model.tokenizer import LEAST_SPREAD, Tokenizer
from candlewick.train.data.windows import Batch
from candlewick.windows.history import CLOSE, PRICES

# In the loss of a tokenizer of moves.
MOVE_WEIGHT = 1.5
RETURN_WEIGHT = 2.5
SPREAD_WEIGHT = 0.03


class Outcome(NamedTuple):
    """The losses and the tokens of a micro-batch."""

    parts: dict[str, Tensor]  # each [batch], summed over a window's scored bars; "loss" is what is trained
    coarse: Tensor  # [batch, window]
    fine: Tensor


class TokenizerObjective(nn.Module):
    """The error of rebuilding bars from the coarse bits and from all, plus the quantizer's terms."""

    def __init__(self, tokenizer: Tokenizer, move_weight: float = 0.0, bf16: bool = False) -> None:
        super().__init__()
        self.model, self.move_weight, self.bf16 = tokenizer, move_weight, bf16
        self.judged_by, self.baseline = (
            ("mae_moves", "data_moves") if move_weight else ("mse_full", "data_variance")
        )

    def forward(self, batch: Batch) -> Outcome:
        with torch.autocast(batch.bars.device.type, torch.bfloat16, enabled=self.bf16):
            latent, coarse, full, spread = self.model(batch.bars)
        commitment, entropy = bsq_loss(latent, batch.scored / batch.scored.sum(), self.model.config)
        errors = torch.stack([coarse, full]) - batch.bars
        own_terms = self._levels_terms(batch, errors) if spread is None else _moves_terms(errors, spread)
        mean = (batch.bars * batch.scored[..., None]).sum((0, 1)) / batch.scored.sum()
        per_bar = own_terms | {
            "loss": (own_terms["loss"] + commitment + entropy) / 2,
            "commitment": commitment,
            "entropy": entropy,
            "data_variance": (batch.bars - mean).square().mean(-1),
        }
        return Outcome(_by_window(per_bar, batch.scored), *to_tokens(latent, self.model.config.s1_bits))

    def _levels_terms(self, batch: Batch, errors: Tensor) -> dict[str, Tensor]:
        mse_coarse, mse_full = errors.square().mean(-1)
        moves_coarse, moves_full = _move_sizes(errors)
        return {
            "loss": mse_coarse + mse_full + self.move_weight * (moves_coarse + moves_full),
            "mse_coarse": mse_coarse,
            "mse_full": mse_full,
            "mae_moves": moves_full,
            "data_moves": _move_sizes(batch.bars),
        }


class PredictorObjective(nn.Module):
    """The cross-entropy of each next bar's coarse and fine tokens, which a frozen tokenizer gives."""

    judged_by, baseline = "loss", "unigram_loss"

    def __init__(
        self, predictor: Predictor, tokenizer: Tokenizer, sampled_coarse: float = 0.0, bf16: bool = False
    ) -> None:
        super().__init__()
        self.model, self.sampled_coarse, self.bf16 = predictor, sampled_coarse, bf16
        # Not a submodule, so no strategy shards, casts or syncs it, and `train()` leaves it in eval mode.
        self.encode = tokenizer.eval().encode

    def forward(self, batch: Batch) -> Outcome:
        with torch.autocast(batch.bars.device.type, torch.bfloat16, enabled=self.bf16):
            with torch.no_grad():
                coarse, fine = self.encode(batch.bars)
            # Position t predicts bar t + 1. The last one wraps round to bar 0, which is never scored.
            next_coarse, next_fine, scored = (each.roll(-1, 1) for each in (coarse, fine, batch.scored))
            at = _worth_scoring(scored)
            hidden = self.model(coarse, fine, batch.conditions, features=batch.features)
            coarse_logits = self.model.coarse_logits(hidden[at]).float()
            condition = self._condition(coarse_logits, next_coarse, at)
            fine_logits = self.model.fine_logits(hidden, condition, at=at).float()
        coarse_loss = _cross_entropy(coarse_logits, next_coarse, at)
        fine_loss = _cross_entropy(fine_logits, next_fine, at)
        per_bar = {
            "loss": (coarse_loss + fine_loss) / 2,
            "coarse_loss": coarse_loss,
            "fine_loss": fine_loss,
        }
        if self.model.config.inputs == LEVELS:
            per_bar["clipped_share"] = (batch.bars[..., CLOSE].roll(-1, 1).abs() >= CLIP).float()
        return Outcome(_by_window(per_bar, scored), coarse, fine)

    def _condition(self, logits: Tensor, true: Tensor, at: Positions) -> Tensor:
        """The coarse token that the fine head sees. Validation gives it the true one: a joint likelihood."""
        if not self.training or self.sampled_coarse == 0:
            return true
        point, choice = torch.rand(2, *true.shape, device=true.device)
        sampled = true.clone()
        sampled[at] = (logits.detach().softmax(-1).cumsum(-1)[..., :-1] < point[at][..., None]).sum(-1)
        return torch.where(choice < self.sampled_coarse, sampled, true)


Objective = TokenizerObjective | PredictorObjective


def _moves_terms(errors: Tensor, spread: Tensor) -> dict[str, Tensor]:
    """An error in the return counts most."""
    is_return = torch.arange(errors.size(-1), device=errors.device) == RETURN
    weights = torch.where(is_return, RETURN_WEIGHT, MOVE_WEIGHT).square()
    squares = errors.square()
    # The negative log likelihood of normal errors. It trains the spread, and leaves the mean alone.
    misfit = (spread / LEAST_SPREAD).log() + squares[1].detach() / spread.square() / 2
    loss = (weights * squares).sum(0) + SPREAD_WEIGHT * weights * misfit
    mse_coarse, mse_full = squares.mean(-1)
    return {"loss": loss.mean(-1), "mse_coarse": mse_coarse, "mse_full": mse_full}


def _move_sizes(bars: Tensor) -> Tensor:
    """[..., bars, 6] to [..., bars]: the mean distance of a bar's prices from the previous close."""
    moves = bars[..., 1:, PRICES] - bars[..., :-1, CLOSE, None]
    return F.pad(moves.abs().mean(-1), (1, 0))


def _worth_scoring(scored: Tensor) -> Positions:
    """Most bars are context, and need no logits. But a GPU would have to stop and count the rest."""
    return scored.nonzero().unbind(1) if scored.is_cpu else ...


def _cross_entropy(logits: Tensor, tokens: Tensor, at: Positions) -> Tensor:
    losses, wanted = logits.new_zeros(tokens.shape), tokens[at]
    losses[at] = F.cross_entropy(logits.flatten(0, -2), wanted.flatten(), reduction="none").view_as(wanted)
    return losses


def _by_window(per_bar: dict[str, Tensor], scored: Tensor) -> dict[str, Tensor]:
    return {name: (values * scored).sum(1) for name, values in per_bar.items()}
