"""Architectures. The field names are those of the official `config.json` files."""

from dataclasses import asdict, dataclass

from candlewick_data.bars import COLUMNS
from candlewick_data.errors import CandlewickError

FINE_HEADS = 4
MAX_BITS = 16


@dataclass
class Architecture:
    d_model: int
    n_heads: int
    ff_dim: int
    s1_bits: int
    s2_bits: int
    ffn_dropout_p: float
    attn_dropout_p: float
    resid_dropout_p: float

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if name.endswith("dropout_p") and not 0 <= value < 1:
                raise CandlewickError(f"{name} must be at least 0 and below 1, not {value}.")
            if name.endswith("_bits") and not 1 <= value <= MAX_BITS:
                raise CandlewickError(f"{name} must be between 1 and {MAX_BITS}, not {value}.")
            if name.endswith(("_model", "_heads", "_dim", "_layers", "_size")) and value < 1:
                raise CandlewickError(f"{name} must be at least 1, not {value}.")
        if self.d_model % (2 * self.n_heads):
            raise CandlewickError(
                f"d_model ({self.d_model}) must be a multiple of twice n_heads ({self.n_heads})."
            )


@dataclass
class TokenizerConfig(Architecture):
    d_in: int
    n_enc_layers: int
    n_dec_layers: int
    beta: float
    gamma0: float
    gamma: float
    zeta: float
    group_size: int

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.d_in != len(COLUMNS):
            raise CandlewickError(f"d_in must be {len(COLUMNS)}, one for each of {', '.join(COLUMNS)}.")
        if (self.s1_bits + self.s2_bits) % self.group_size:
            raise CandlewickError(
                f"group_size ({self.group_size}) must divide s1_bits + s2_bits, as the official "
                "classes require. It has no other effect."
            )


@dataclass
class PredictorConfig(Architecture):
    n_layers: int
    token_dropout_p: float
    learn_te: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.d_model % FINE_HEADS:
            raise CandlewickError(
                f"d_model ({self.d_model}) must be a multiple of the {FINE_HEADS} fine heads."
            )


def check_pair(tokenizer: TokenizerConfig, predictor: PredictorConfig) -> None:
    if (tokenizer.s1_bits, tokenizer.s2_bits) != (predictor.s1_bits, predictor.s2_bits):
        raise CandlewickError(
            f"The tokenizer makes {tokenizer.s1_bits} + {tokenizer.s2_bits} bits, but the predictor reads "
            f"{predictor.s1_bits} + {predictor.s2_bits}. Give both the same s1_bits and s2_bits."
        )
