"""The candles that a forecasting command is given: sources, then `read.*` and `cleaning.*` settings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from candlewick.cli.options import split_overrides
from candlewick.forecast.sources import Histories, read_histories
from candlewick.model.covariates import Covariate
from candlewick_data.errors import CandlewickError
from candlewick_data.judge.rules import CleaningConfig
from candlewick_data.read.config import ReadConfig, ReadSettings
from candlewick_data.settings import check_keys, read_settings


@dataclass(frozen=True)
class CandleArguments:
    """The positional arguments of `forecast`, `generate`, `embed` and `calibrate`."""

    sources: list[str]
    read: ReadSettings
    cleaning: dict[str, Any]

    @classmethod
    def parse(cls, arguments: list[str]) -> Self:
        """Tells the sources from the settings, and checks the latter's keys."""
        sources, overrides = split_overrides(arguments)
        if other := [text for text in overrides if not text.startswith(("read.", "cleaning."))]:
            raise CandlewickError(
                f"'{other[0]}' is neither a file nor a read.KEY=VALUE setting. See --help for the options."
            )
        if not sources:
            raise CandlewickError("Name a file or a folder of candles.")
        settings = read_settings(overrides=overrides)
        parsed = cls(sources, settings.get("read", {}), settings.get("cleaning", {}))
        check_keys(parsed.read, ReadConfig, prefix="read.")
        check_keys(parsed.cleaning, CleaningConfig, prefix="cleaning.")
        return parsed

    def histories(self, symbols: list[str] | None, covariates: Sequence[Covariate]) -> Histories:
        """Reads the sources, and keeps the series of `--symbol` if that was given."""
        histories = read_histories(self.sources, covariates, self.read)
        if not symbols:
            return histories
        if not histories.several:
            raise CandlewickError("The source holds a single series. Leave out --symbol.")
        series = {history.symbol: history for history in histories.series}
        if missing := [symbol for symbol in symbols if symbol not in series]:
            some = ", ".join(list(series)[:10])
            raise CandlewickError(f"The source has no series '{missing[0]}'. Its symbols include {some}.")
        return replace(histories, series=[series[symbol] for symbol in dict.fromkeys(symbols)], named=True)
