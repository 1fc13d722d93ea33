"""The data report: one page on what `prepare` kept and dropped. Its pictures are inline SVG."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from candlewick.report.page import write_page
from candlewick_data.prepare import Summary
from candlewick_data.prepare.writing import Cut
from candlewick_data.split import iso

_CUTS_PER_REASON = 2


@dataclass
class _Picture:
    reason: str
    series: str
    date: str
    at: int
    lowest: float
    highest: float
    # Open, high, low and close from 0 at the top to 1 at the bottom, or None for a bar with a bad price.
    candles: list[tuple[list[float] | None, bool]]


def write_data_report(summary: Summary) -> Path:
    """Writes report.html beside the shards."""
    years = summary.years
    return write_page(
        "data.html",
        summary.folder / "report.html",
        summary=summary,
        ledger=summary.ledger,
        tables={
            "Asset class": summary.totals(),
            "Frequency": summary.totals(lambda group: group.frequency),
            "Exchange": summary.totals(lambda group: group.exchange),
        },
        years={year: years.get(year, 0) for year in range(min(years), max(years) + 1)},
        pictures=sorted(_pictures(summary), key=lambda picture: picture.reason),
    )


def _pictures(summary: Summary) -> Iterator[_Picture]:
    shown: Counter[str] = Counter()
    for outcome in summary.outcomes:
        for reason, cut in outcome.cuts.items():
            if shown[reason] < _CUTS_PER_REASON:
                shown[reason] += 1
                yield _picture(reason, f"{outcome.symbol}, {outcome.group.frequency}", cut)


def _picture(reason: str, series: str, cut: Cut) -> _Picture:
    prices = np.array(cut["prices"])
    sound = np.all((prices > 0) & (prices < np.inf), axis=1)
    lowest, highest = (prices[sound].min(), prices[sound].max()) if sound.any() else (1.0, 1.0)
    prices[~sound] = lowest
    # A log scale keeps ordinary bars visible beside a hundredfold error.
    depths = np.log(highest / prices) / np.log(highest / lowest) if highest > lowest else prices * 0 + 0.5
    candles = [
        (bar if ok else None, kept) for bar, ok, kept in zip(depths.tolist(), sound, cut["kept"], strict=True)
    ]
    return _Picture(reason, series, iso(cut["time"]).replace("T", " "), cut["at"], lowest, highest, candles)
