"""Architectures. The field names, but for `inputs`, are those of the official `config.json` files."""

from dataclasses import dataclass, field
from typing import Annotated

from candlewick.model.inputs.changes import CHANGES
from candlewick.model.inputs.tails import TAIL_BITS
from candlewick_data.bars import COLUMNS
from candlewick_data.errors import CandlewickError
from candlewick_data.limits import Count, Limits, OneOf, check_limits

FINE_HEADS = 4
LEVELS, MOVES = "levels", "moves"
INPUT_COLUMNS = {LEVELS: COLUMNS, MOVES: CHANGES}

Bits = Annotated[int, Limits(1, 16)]
Dropout = Annotated[float, Limits(0, 1, excluded=1)]
Inputs = Annotated[str, OneOf(LEVELS, MOVES)]


@dataclass
class Architecture:
    """The sizes and dropouts that both models have, and what they read of bars."""

    d_model: Count
    n_heads: Count
    ff_dim: Count
    s1_bits: Bits
    s2_bits: Bits
    ffn_dropout_p: Dropout
    attn_dropout_p: Dropout
    resid_dropout_p: Dropout
    inputs: Inputs = field(default=LEVELS, kw_only=True)

    def __post_init__(self) -> None:
        check_limits(self)
        if self.d_model % (2 * self.n_heads):
            raise CandlewickError(
                f"d_model ({self.d_model}) must be a multiple of twice n_heads ({self.n_heads})."
            )


@dataclass
class TokenizerConfig(Architecture):
    """The tokenizer's architecture, and the weights of its quantizer's loss."""

    d_in: int
    n_enc_layers: Count
    n_dec_layers: Count
    beta: float
    gamma0: float
    gamma: float
    zeta: float
    group_size: Count

    def __post_init__(self) -> None:
        super().__post_init__()
        columns = INPUT_COLUMNS[self.inputs]
        if self.d_in != len(columns):
            raise CandlewickError(f"d_in must be {len(columns)}, one for each of {', '.join(columns)}.")
        if self.inputs == MOVES and self.s2_bits <= TAIL_BITS:
            raise CandlewickError(f"With moves, s2_bits must be above the {TAIL_BITS} that the tails take.")
        if (self.s1_bits + self.s2_bits) % self.group_size:
            raise CandlewickError(
                f"group_size ({self.group_size}) must divide s1_bits + s2_bits, as the official "
                "classes require. It has no other effect."
            )


@dataclass
class PredictorConfig(Architecture):
    """The predictor's architecture."""

    n_layers: Count
    token_dropout_p: Dropout
    learn_te: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.d_model % FINE_HEADS:
            raise CandlewickError(
                f"d_model ({self.d_model}) must be a multiple of the {FINE_HEADS} fine heads."
            )


def check_pair(tokenizer: TokenizerConfig, predictor: PredictorConfig) -> None:
    """Refuses a tokenizer and a predictor whose tokens differ in kind or in size."""
    if tokenizer.inputs != predictor.inputs:
        raise CandlewickError(
            f"The tokenizer reads {tokenizer.inputs}, but the predictor reads {predictor.inputs}. "
            "Use the pair that was exported together."
        )
    if (tokenizer.s1_bits, tokenizer.s2_bits) != (predictor.s1_bits, predictor.s2_bits):
        raise CandlewickError(
            f"The tokenizer makes {tokenizer.s1_bits} + {tokenizer.s2_bits} bits, but the predictor reads "
            f"{predictor.s1_bits} + {predictor.s2_bits}. Give both the same s1_bits and s2_bits."
        )
