"""The predictor gives the next bar's coarse token, then its fine token given the coarse one."""

from collections.abc import Sequence
from types import EllipsisType

import torch
from torch import Tensor, nn

from candlewick.model.config import FINE_HEADS, MOVES, PredictorConfig
from candlewick.model.covariates import Covariate, Projection
from candlewick.model.inputs.levels import CALENDAR_ROWS
from candlewick.model.inputs.moves import CONDITIONS
from candlewick.model.layers import (
    Attend,
    Embedding,
    RMSNorm,
    Transformer,
    causal_attention,
    dropout,
    join_heads,
    split_heads,
)

# The hidden layers of either model, and how many of the official model's matrices each holds.
HIDDEN_MATRICES = {"qkv": 3, "out": 1, "gate_up": 2, "down": 1, "query": 1, "kv": 2}

# Conditions tell more than a token does, and must not start out drowned by it.
CONDITIONS_GAIN = 4.0

# Indexes [batch, bars]: every position, or the rows and columns of some.
Positions = tuple[Tensor, ...] | EllipsisType


class FineHead(nn.Module):
    """Cross-attention from the next coarse token to the hidden states: causal, and without positions."""

    def __init__(self, config: PredictorConfig) -> None:
        super().__init__()
        self.query = nn.Linear(config.d_model, config.d_model)
        self.kv = nn.Linear(config.d_model, 2 * config.d_model)
        self.out = nn.Linear(config.d_model, config.d_model)
        self.norm = RMSNorm(config.d_model)
        self.logits = nn.Linear(config.d_model, 2**config.s2_bits)

    def keys_values(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the keys and the values of hidden states, by head."""
        key, value = split_heads(self.kv(hidden), 2 * FINE_HEADS).chunk(2, 1)
        return key, value

    def forward(self, hidden: Tensor, coarse: Tensor, attend: Attend, at: Positions) -> Tensor:
        mixed = attend(split_heads(self.query(coarse), FINE_HEADS), *self.keys_values(hidden))
        logits: Tensor = self.logits(self.norm(hidden[at] + self.out(join_heads(mixed)[at])))
        return logits


class Predictor(nn.Module):
    """The autoregressive model over the tokens of bars."""

    def __init__(self, config: PredictorConfig) -> None:
        super().__init__()
        self.config = config
        self.coarse_embedding = Embedding(2**config.s1_bits, config.d_model)
        self.fine_embedding = Embedding(2**config.s2_bits, config.d_model)
        self.fusion = nn.Linear(2 * config.d_model, config.d_model)
        reads_moves = config.inputs == MOVES
        self.conditions = nn.Linear(CONDITIONS, config.d_model, bias=False) if reads_moves else None
        tables = {} if reads_moves else CALENDAR_ROWS
        self.calendar = nn.ModuleDict(
            {field: Embedding(rows, config.d_model) for field, rows in tables.items()}
        ).requires_grad_(config.learn_te)
        self.trunk = Transformer(config, config.n_layers)
        self.norm = RMSNorm(config.d_model)
        self.coarse_logits = nn.Linear(config.d_model, 2**config.s1_bits)
        self.fine_head = FineHead(config)
        self.covariates: tuple[Covariate, ...] = ()
        self.projection: Projection | None = None
        self._initialise()

    def set_covariates(self, covariates: Sequence[Covariate]) -> None:
        """Takes these as inputs from now on. New ones change no output until they are trained."""
        self.covariates = tuple(covariates)
        self.projection = Projection(covariates, self.config.d_model, self.projection) if covariates else None

    def forward(
        self,
        coarse: Tensor,
        fine: Tensor,
        conditions: Tensor,
        positions: Tensor | None = None,
        caches: Sequence[Attend] = (),
        features: Tensor | None = None,
    ) -> Tensor:
        """Tokens [batch, bars] to hidden states [batch, bars, d_model].

        `conditions` [batch, bars, n] are the calendar fields of levels, or the conditions of moves.
        `features` [batch, bars, n] are those of its covariates. Without them, all count as missing.
        """
        tokens = torch.cat([self.coarse_embedding(coarse), self.fine_embedding(fine)], -1)
        x = fused = self.fusion(tokens * self.config.d_model**0.5)
        if self.conditions is None:
            for table, field in zip(self.calendar.values(), conditions.unbind(-1), strict=True):
                x = x + table(field)
        else:
            x = x + CONDITIONS_GAIN * self.conditions(conditions)
        if self.projection is not None and features is not None:
            x = x + self.projection(features)
        # Under autocast this keeps the residual stream in bfloat16 too, which halves its traffic and memory.
        x = dropout(x.type_as(fused), self.config.token_dropout_p * self.training)
        hidden: Tensor = self.norm(self.trunk(x, positions, caches))
        return hidden

    def fine_logits(
        self, hidden: Tensor, next_coarse: Tensor, attend: Attend = causal_attention, at: Positions = ...
    ) -> Tensor:
        """Returns the logits of the next fine tokens, given the next coarse ones."""
        logits: Tensor = self.fine_head(hidden, self.coarse_embedding(next_coarse), attend, at)
        return logits

    def _initialise(self) -> None:
        for name, module in self.named_modules():
            if isinstance(module, nn.Embedding):
                nn.init.normal_(module.weight, std=self.config.d_model**-0.5)
            elif isinstance(module, nn.Linear):
                for matrix in module.weight.detach().chunk(HIDDEN_MATRICES.get(name.rpartition(".")[2], 1)):
                    nn.init.xavier_normal_(matrix)
                if module.bias is not None:
                    nn.init.zeros_(module.bias)
