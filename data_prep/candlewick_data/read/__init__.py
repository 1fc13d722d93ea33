"""Reads candles as vendors, libraries and spreadsheets write them."""

import logging
import posixpath
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
lazy import pandas as pd

from candlewick_data.bars import COLUMNS, Bars
from candlewick_data.covariates import codes_of, labels_in
from candlewick_data.errors import CandlewickError, some_of
from candlewick_data.read.cells.chunks import frame_chunks
from candlewick_data.read.config import ReadConfig
from candlewick_data.read.errors import SKIP_ADVICE, AbsentCovariateError, UnreadableError
from candlewick_data.read.formats.files import find_sources, warn_of_empty
from candlewick_data.read.series.naming import Series, gather_series
from candlewick_data.read.series.overlaps import join_pieces
from candlewick_data.read.series.pieces import HeldPiece, pieces_of, read_source
from candlewick_data.times.zones import NOTE, in_one_zone, zone_note

__all__ = ["ReadConfig", "read_candles"]

log = logging.getLogger(__name__)

SKIPPED = "candlewick.skipped"  # the key of `DataFrame.attrs` that says why any files were skipped
type Candles = str | Path | Sequence[str | Path] | pd.DataFrame


def read_candles(source: Candles, *, incomplete: bool = False, **options: Any) -> pd.DataFrame:
    """Returns the candles of a file, folder, URL or DataFrame, oldest first.

    The columns are timestamp, open, high, low, close, volume and amount, after `symbol` if there are
    several series, and then any covariates. Rows without prices are left out, and of rows with one instant
    the last is kept. Rows that lack only some of their prices are kept if `incomplete` is true.
    Timestamps are naive wall time, and `attrs` notes their zone if it is known. The options are those of
    `ReadConfig`.
    """
    config = ReadConfig.of(options)
    skipped: list[str] = []
    found = gather_series(read_pieces(source, config, skipped), config)
    parts = [rows_of(series, config) for series in found]
    priced = np.any if incomplete else np.all
    parts = [bars.where(priced(np.isfinite(bars.prices), axis=0)).latest_versions() for bars in parts]
    if not any(map(len, parts)):
        if isinstance(source, pd.DataFrame):
            raise CandlewickError("The DataFrame holds no bars.")
        named = some_of(list(map(str, source))) if isinstance(source, list | tuple) else source
        raise CandlewickError(f"{named} holds no bars.")
    bars = Bars.join(parts)
    candles = pd.DataFrame(bars.values.T, columns=[*COLUMNS, *config.covariate_names])
    labels = {label for series in found for piece in series.pieces for label in piece.labels}
    for name in dict.fromkeys(config.categorical):
        categories = labels_in(codes := candles[name].to_numpy(), labels)
        places = pd.Index(codes_of(categories)).get_indexer(pd.Index(codes))
        candles[name] = pd.Categorical.from_codes(places, pd.Index(categories, dtype="str"))
    candles.insert(0, "timestamp", bars.time.view("M8[ns]"))
    names = _distinct_names(found)
    zones = [part.zone for part in parts]
    if len(found) > 1:
        candles.insert(0, "symbol", pd.Index(names).repeat([len(part) for part in parts]))
    if any(zones):
        candles.attrs[NOTE] = zone_note(names, zones)
    if skipped:
        candles.attrs[SKIPPED] = skipped
    return candles


def rows_of(series: Series[HeldPiece], config: ReadConfig) -> Bars:
    """Returns the rows of all a series' pieces, in one zone."""
    parts = in_one_zone([piece.bars for piece in series.pieces], series.step, config.timezone)
    return join_pieces(series.pieces, parts)


def read_pieces(source: Candles, config: ReadConfig, skipped: list[str] | None = None) -> Iterator[HeldPiece]:
    """Yields the pieces of every series in the source, and adds to `skipped` why any file was skipped."""
    if isinstance(source, pd.DataFrame):
        yield from pieces_of(frame_chunks(source, "the DataFrame", config), config, source.attrs.get(NOTE))
        return
    empty = []
    for found in (listed := find_sources(source)):
        try:
            pieces, reasons = read_source(found, config, list)
        except UnreadableError as error:
            if len(listed) == 1 or isinstance(error.__cause__, AbsentCovariateError):
                raise
            raise UnreadableError(error.path, f"{error.problem}\n{SKIP_ADVICE}") from error
        yield from pieces
        for reason in reasons:
            log.warning("Skipped. %s", reason)
        if skipped is not None:
            skipped += reasons
        if not (pieces or reasons):
            empty += found.urls
    warn_of_empty(empty)


def _distinct_names(found: Sequence[Series[HeldPiece]]) -> list[str]:
    """Symbols, with as much added as tells the series apart."""
    paths = [series.pieces[0].origin.path for series in found]
    shared = posixpath.commonpath([posixpath.join("/", path) for path in paths])
    names = [series.symbol for series in found]
    for detail in (
        [series.frequency for series in found],
        [posixpath.relpath(posixpath.join("/", path), shared) for path in paths],
    ):
        counts = Counter(names)
        names = [
            f"{name} {more}" if counts[name] > 1 else name for name, more in zip(names, detail, strict=True)
        ]
    return names
