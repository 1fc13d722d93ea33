"""The candles that a forecasting command is given: sources, then `read.KEY=VALUE` settings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import pandas as pd

from candlewick.cli.options import split_overrides
from candlewick.forecast.sources import lone_symbol, read_with
from candlewick.model.covariates import Covariate
from candlewick_data.errors import CandlewickError
from candlewick_data.read.config import ReadConfig, ReadSettings
from candlewick_data.settings import check_keys, read_settings


@dataclass(frozen=True)
class Given:
    sources: list[str]
    read: ReadSettings

    @classmethod
    def parse(cls, arguments: list[str]) -> Self:
        sources, overrides = split_overrides(arguments)
        if other := [text for text in overrides if not text.startswith("read.")]:
            raise CandlewickError(
                f"'{other[0]}' is neither a file nor a read.KEY=VALUE setting. See --help for the options."
            )
        if not sources:
            raise CandlewickError("Name a file or a folder of candles.")
        read = read_settings(overrides=overrides).get("read", {})
        check_keys(read, ReadConfig, prefix="read.")
        return cls(sources, read)

    def candles(
        self, symbols: list[str] | None, covariates: Sequence[Covariate] = ()
    ) -> pd.DataFrame | dict[str, pd.DataFrame]:
        candles = read_with(covariates, self.sources, self.read)
        if "symbol" not in candles:
            if symbols:
                raise CandlewickError("The source holds a single series. Leave out --symbol.")
            name = lone_symbol(self.sources, self.read)
            return candles.assign(symbol=name) if name else candles
        if not symbols:
            return candles
        series = dict(iter(candles.groupby("symbol", sort=False)))
        if missing := [symbol for symbol in symbols if symbol not in series]:
            some = ", ".join(map(str, list(series)[:10]))
            raise CandlewickError(f"The source has no series '{missing[0]}'. Its symbols include {some}.")
        return {symbol: series[symbol] for symbol in symbols}
