"""Checks a reading against the candles' own arithmetic."""

from dataclasses import replace

import numpy as np

from candlewick_data.bars import Flags, Floats
from candlewick_data.read.chunks import Chunk, UnreadableError
from candlewick_data.read.config import ReadConfig
from candlewick_data.read.layout import UNNAMED

_SAMPLE_ROWS = 2_000
_ROUNDING = 1.0001  # adjusted prices are rounded each on its own


@np.errstate(all="ignore")
def checked(chunk: Chunk, config: ReadConfig) -> Chunk:
    """The chunk, with an amount only if that is one. Prices in the wrong roles are refused."""
    names, values = chunk.origin.columns, chunk.bars.values
    sample = chunk.bars.candles[:, :: len(chunk.bars) // _SAMPLE_ROWS + 1]
    before, after = _neighbours(chunk)
    problem = _impossible(sample, names, config)
    if not problem and "open" not in config.columns:
        problem = _doubt_about_open(before, after, names)
    if problem:
        raise UnreadableError(chunk.origin.path, problem)
    if "amount" not in names or "amount" in config.columns or _is_amount(sample, before, after):
        return chunk
    if "volume" not in config.columns and _mostly(abs(_excess(sample[[0, 1, 2, 3, 5, 4]])) < 0.1):
        values[[4, 5]] = values[[5, 4]]  # Huobi calls each by the other's name
        names = names | {"volume": names["amount"], "amount": names["volume"]}
    else:
        values[5] = values[4] * values[:4].mean(axis=0)
        names = {role: name for role, name in names.items() if role != "amount"}
    return replace(chunk, origin=replace(chunk.origin, columns=names))


def _neighbours(chunk: Chunk) -> tuple[Floats, Floats]:
    """Some bars [columns, pairs], and the bars that follow them in their series."""
    count = _SAMPLE_ROWS + (0 if chunk.symbols is None else 4 * len(chunk.symbols.dictionary))
    time = chunk.bars.time[:count]
    symbols = np.zeros(len(time))
    if chunk.symbols is not None:
        symbols = chunk.symbols.indices[:count].to_numpy(zero_copy_only=False)
    order = np.lexsort((time, symbols))
    order = order[chunk.bars.prices[:, :count].min(axis=0)[order] > 0]
    pairs = np.flatnonzero((np.diff(symbols[order]) == 0) & (np.diff(time[order]) > 0))
    return chunk.bars.candles.take(order[pairs], axis=1), chunk.bars.candles.take(order[pairs + 1], axis=1)


def _mostly(flags: Flags, share: float = 0.5) -> bool:
    return bool(np.count_nonzero(flags) > share * len(flags))


def _impossible(bars: Floats, names: dict[str, str], config: ReadConfig) -> str | None:
    """Vendors do quote a third of a thin stock's opens and closes outside its range, so most must be."""
    open_, high, low, close = bars[:4].compress((bars[:4] > 0).all(axis=0), axis=1)
    floor, ceiling = low / _ROUNDING, high * _ROUNDING
    below, above = np.count_nonzero(close < floor), np.count_nonzero(close > ceiling)
    faults = [
        ("high", "below the low", np.count_nonzero(high < floor), 0.2),
        ("close", "outside the low and the high", below + above, 0.5),
        ("close", "below the low", below - above, 0.2),  # adjusting for dividends only lowers it
    ]
    if "open" not in config.columns:
        outside = np.count_nonzero((open_ < floor) | (open_ > ceiling))
        faults.append(("open", "outside the low and the high", outside, 0.5))
    for role, where, count, share in faults:
        if count > share * len(close) + 1:
            return (
                f"the {role}, '{names[role]}', is {where} in {count / len(close):.0%} of the bars. "
                f"Name the right column with read.columns.{role}=NAME, or adjust all four prices alike."
            )
    return None


def _doubt_about_open(before: Floats, after: Floats, names: dict[str, str]) -> str | None:
    """Only the fact that a bar opens near the last one's close tells the open from the close."""
    open_, high, low, close = after[:4]
    as_read, swapped = abs(open_ - before[3]), abs(close - before[0])
    first, second = (names[price].removeprefix(UNNAMED) for price in ("open", "close"))
    outside = (open_ * _ROUNDING < low) | (open_ > high * _ROUNDING)
    if _mostly(as_read == 0, 0.9) and np.count_nonzero(outside) > 0.1 * len(outside) + 1:
        return (
            f"'{first}' is the previous close rather than the open, and often lies outside its bar. Name the "
            f"right column with read.columns.open=NAME. If there is none, set read.columns.open='{first}'."
        )
    votes = ((swapped - as_read) / (swapped + as_read))[swapped != as_read]
    if not len(votes) or (votes > 0.9).all():
        return None
    backing = votes.sum() / np.sqrt(votes @ votes)  # in standard errors
    # A header is believed unless the bars speak clearly against it. A guess needs their support.
    is_guess = names["open"].startswith(UNNAMED)
    if (is_guess and backing < 1.5) or (backing < -3.5 and votes.mean() < -0.15):
        return (
            f"the bars do not show that column {first} is the open and {second} the close. If so, set "
            f"read.columns.open={first}. If not, set read.columns.open={second} read.columns.close={first}."
        )
    return None


def _excess(bars: Floats) -> Floats:
    """The amount over volume × price, in powers of ten, for the bars that have both."""
    excess = np.log10(bars[5] / bars[4] / bars[:4].mean(axis=0))
    return np.asarray(excess[np.isfinite(excess)])


def _is_amount(bars: Floats, before: Floats, after: Floats) -> bool:
    """Lots, contract sizes, thousands and adjustments scale an amount, but it still moves with the price."""
    excess = _excess(bars)
    if not len(excess) or _mostly(abs(excess) < 0.3):
        return True
    scale = np.median(excess)
    if _mostly(abs(excess - round(scale)) < 0.01):
        return True
    paid = np.log(after[5] / after[4] * before[4] / before[5])
    unexplained = paid - np.log(after[:4].sum(axis=0) / before[:4].sum(axis=0))
    known = np.isfinite(unexplained)
    is_tiny = scale < -4  # as is a turnover rate, which follows the volume alone
    if np.count_nonzero(known) < 5:
        return not is_tiny
    limit = np.median(abs(paid[known])) * (0.7 if is_tiny else 2)
    return _mostly(abs(unexplained[known]) <= min(limit, 0.1))
