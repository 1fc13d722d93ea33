"""Candles as they were known at some time. Cleaning looks at later bars, so the cut comes before it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import xxhash

from candlewick_data.bars import COLUMNS, Bars, Integers
from candlewick_data.clean import priced_bars
from candlewick_data.covariates import codes_of
from candlewick_data.errors import CandlewickError, some_of
from candlewick_data.folders import replacing
from candlewick_data.read import read_pieces, rows_of
from candlewick_data.read.config import ReadConfig
from candlewick_data.read.series.naming import gather_series
from candlewick_data.split import first_stamp
from candlewick_data.times.frequency import DAY, name_of

# Those that still apply to the files that are written here.
KEPT_READ_SETTINGS = ("asset_class", "exchange", "timezone", "skip_unreadable", "covariates", "categorical")


class Series(NamedTuple):
    """The uncleaned bars of one symbol."""

    market: str  # as <class>/<exchange>/<frequency>
    symbol: str
    step: int
    bars: Bars

    @property
    def zone(self) -> str | None:
        """That of intraday bars, if it is known. Longer bars are dates, wherever they are from."""
        return self.bars.zone if self.step < DAY else None

    @property
    def clock(self) -> Integers:
        """The times that align series, as `History.clock` gives them."""
        return self.bars.instants if self.zone else self.bars.time

    def before(self, time: int) -> Self:
        """Returns the bars that had ended by then, even if they are stamped at their start."""
        known = np.searchsorted(self.clock, first_stamp(time, self.step) - min(self.step, DAY), side="right")
        return self._replace(bars=self.bars[:known])


@dataclass(frozen=True)
class Candles:
    """Every series of some files, read once and cut for each period."""

    series: list[Series]
    config: ReadConfig
    labels: list[str]  # of categorical covariates

    @classmethod
    def read(cls, sources: Sequence[str], config: ReadConfig) -> Self:
        """Reads candle files."""
        # A label from the settings may not be fit to name a folder, and is passed on as a setting instead.
        found = gather_series(read_pieces(sources, config), replace(config, asset_class=None, exchange=None))
        series = [
            Series(f"{each.asset_class}/{each.exchange}/{name_of(each.step)}", each.symbol, each.step, bars)
            for each in found
            if len(bars := priced_bars(rows_of(each, config)))
        ]
        if not series:
            raise CandlewickError(f"{some_of(sources)} holds no bars.")
        labels = {label for each in found for piece in each.pieces for label in piece.labels}
        return cls(series, config, sorted(labels))

    @property
    def count(self) -> int:
        """The number of bars."""
        return sum(len(each.bars) for each in self.series)

    @property
    def last_time(self) -> int:
        """The time of the latest bar."""
        return max(each.clock.item(-1) for each in self.series)

    @property
    def read_settings(self) -> dict[str, Any]:
        """The settings to read the files of `write` with."""
        return {key: getattr(self.config, key) for key in KEPT_READ_SETTINGS}

    def before(self, time: int) -> Self:
        """Returns what was known at that time."""
        cut = (each.before(time) for each in self.series)
        return replace(self, series=[each for each in cut if len(each.bars)])

    def fingerprint(self) -> str:
        """Returns a hash of the bars and their names."""
        digest = xxhash.xxh3_128(repr(self.read_settings).encode())
        for each in self.series:
            digest.update(repr((each.market, each.symbol, each.zone)).encode())
            digest.update(each.clock.tobytes() + each.bars.values.tobytes())
        return digest.hexdigest()

    def write(self, folder: Path) -> None:
        """Writes a few Parquet files, which are read far faster than one for each series."""
        files: dict[tuple[str, str | None, int], list[Series]] = defaultdict(list)
        namesakes = Counter[tuple[str, str]]()
        for each in self.series:
            namesakes[each.market, each.symbol] += 1
            files[each.market, each.zone, namesakes[each.market, each.symbol]].append(each)
        with replacing(folder) as draft:
            for number, ((market, zone, _), series) in enumerate(files.items()):
                place = draft / f"set-{number}" / market
                place.mkdir(parents=True)
                self._table(series, zone).to_parquet(place / "candles.parquet", use_dictionary=["symbol"])

    def _table(self, series: list[Series], zone: str | None) -> pd.DataFrame:
        values = np.concatenate([each.bars.values for each in series], axis=1)
        table = pd.DataFrame(values.T, columns=[*COLUMNS, *self.config.covariate_names])
        for name in set(self.config.categorical):
            table[name] = table[name].map(pd.Series(self.labels, codes_of(self.labels), dtype="str"))
        times = pd.DatetimeIndex(np.concatenate([each.clock for each in series]).view("M8[ns]"))
        return table.assign(
            timestamp=times.tz_localize("UTC").tz_convert(zone) if zone else times,
            symbol=pd.Index([each.symbol for each in series]).repeat([len(each.bars) for each in series]),
        )
