"""A series as tokens, with what is needed to turn them back into candles."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from candlewick.model.config import TokenizerConfig
from candlewick.model.inputs.levels import Scale
from candlewick.model.inputs.moves import MovesScale
from candlewick_data.errors import CandlewickError


class Tokens(NamedTuple):
    """What `Forecaster.encode` gives and `Forecaster.decode` takes."""

    coarse: NDArray[np.int64]  # [bars]
    fine: NDArray[np.int64]  # [bars]
    timestamps: NDArray[np.datetime64]  # [bars]
    scale: Scale | MovesScale

    def stacked(self, config: TokenizerConfig) -> NDArray[np.int64]:
        """Returns the tokens [2, 1, bars] once they are checked, since users may have edited them."""
        if not len(self.coarse) == len(self.fine) == len(self.timestamps):
            raise CandlewickError("Give one coarse token, one fine token and one timestamp for each bar.")
        for tokens, bits in (self.coarse, config.s1_bits), (self.fine, config.s2_bits):
            if not np.isin(tokens, np.arange(2**bits)).all():
                raise CandlewickError(f"Tokens must be whole numbers from 0 to {2**bits - 1}.")
        return np.array([self.coarse, self.fine], np.int64)[:, None]
