"""Checks a reading against the candles' own arithmetic."""

import re
from dataclasses import replace

import numpy as np

from candlewick_data.bars import Bars, Flags, Floats
from candlewick_data.judge.misreading import explain, find_misreading
from candlewick_data.read.cells.chunks import Chunk
from candlewick_data.read.columns.layout import UNNAMED
from candlewick_data.read.config import ReadConfig
from candlewick_data.read.errors import UnreadableError
from candlewick_data.times.frequency import MINUTE

_ROUNDING = 1.0001  # adjusted prices are rounded each on its own


@np.errstate(all="ignore")
def checked(chunk: Chunk, config: ReadConfig) -> Chunk:
    """Returns the chunk with an amount only if that is one, and refuses prices in the wrong roles."""
    if not config.needed_prices:
        return chunk
    names = chunk.origin.columns
    bars, follows = _sample(chunk)
    if misreading := find_misreading(chunk.bars):
        role = misreading.roles[0]
        raise UnreadableError(
            chunk.origin.path, explain(f"with '{names[role]}' as the {role}, it", misreading)
        )
    problem = None if "timestamp" in config.columns else _doubt_about_times(chunk)
    if "open" not in config.columns:
        if chunk.spare:
            problem = problem or _doubt_about_open(bars, follows, names)
        problem = problem or _doubt_about_order(bars, follows, names)
    if problem:
        raise UnreadableError(chunk.origin.path, problem)
    if "amount" not in names or "amount" in config.columns:
        return chunk

    price = np.log10(bars.prices.mean(axis=0))
    paid = np.log10(bars.values[5] / bars.values[4])
    known = np.isfinite(paid)
    if not known.any() or _mostly(abs(paid - price)[known] < 0.3):
        return chunk
    values = chunk.bars.values
    if "volume" not in config.columns and _are_swapped(bars[known]):
        rows = _is_price(values[4] / values[5], chunk.bars) | ~_is_price(values[5] / values[4], chunk.bars)
        values[4:6, rows] = values[[5, 4]][:, rows]
        names = names | {"volume": names["amount"], "amount": names["volume"]}
    elif not _is_scaled_price(paid[known], price[known], follows[known]):
        values[5] = values[4] * values[:4].mean(axis=0)
        names = {role: name for role, name in names.items() if role != "amount"}
    return replace(chunk, origin=replace(chunk.origin, columns=names))


def _sample(chunk: Chunk) -> tuple[Bars, Flags]:
    """Ten runs of bars by series and time, and whether each follows the one before it."""
    time = chunk.bars.time
    symbols = chunk.symbols
    run = 200 + (0 if symbols is None else 3 * len(symbols.dictionary))
    rows = np.arange(min(len(time), 10 * run))
    if len(time) > len(rows):
        rows += rows // run * (len(time) // 10 - run)
    rows = rows[chunk.bars.prices.take(rows, axis=1).min(axis=0) > 0]
    series = 0 * rows if symbols is None else symbols.indices.take(rows).to_numpy(zero_copy_only=False)
    order = np.lexsort((time[rows], series))
    rows = rows[order]
    follows = np.zeros(len(rows), bool)
    follows[1:] = (np.diff(series[order]) == 0) & (np.diff(time[rows]) > 0)
    return chunk.bars[rows], follows


def _mostly(flags: Flags, share: float = 0.5) -> bool:
    return bool(np.count_nonzero(flags) > share * len(flags))


def _doubt_about_times(chunk: Chunk) -> str | None:
    """Some vendors give the time of each bar's last trade, beside that of the bar."""
    time = chunk.bars.time[:100]
    other = next((name for name in chunk.spare if re.search("(?i)date|time", name)), None)
    if not other or len(set(time[:20] % MINUTE)) <= 3 or np.median(np.diff(np.unique(time))) <= MINUTE / 2:
        return None
    return (
        f"the times in '{chunk.origin.columns['timestamp']}' are uneven, as those of trades are. Name the "
        f"column with the time of the bar, such as '{other}', with read.columns.timestamp=NAME."
    )


def _doubt_about_open(bars: Bars, follows: Flags, names: dict[str, str]) -> str | None:
    """Some exchanges call the previous close the open, which then lies outside the bar after a gap."""
    open_, high, low, close = bars.prices
    outside = ((bars.prices < low / _ROUNDING) | (bars.prices > high * _ROUNDING)).sum(axis=1)
    # A thin stock's closes lie outside its bars as often as its opens do.
    if outside[0] - outside[3] <= len(bars) / 10 + 1 or not _mostly(
        (open_[1:] == close[:-1])[follows[1:]], 0.9
    ):
        return None
    return (
        f"the open, '{names['open']}', is the previous close, and often lies outside the bar. "
        "Set read.columns.open to the right column, or to this if there is no other."
    )


def _doubt_about_order(bars: Bars, follows: Flags, names: dict[str, str]) -> str | None:
    """Only the fact that a bar opens near the last one's close tells the open from the close."""
    open_, _, _, close = bars.prices
    as_read = abs(open_[1:] - close[:-1])
    swapped = abs(close[1:] - open_[:-1])
    votes = ((swapped - as_read) / (swapped + as_read))[follows[1:] & (swapped != as_read)]
    backing = votes.sum() / np.sqrt(votes @ votes)  # in standard errors
    # A guess needs the bars' support, and a header is believed unless they speak clearly against it.
    unproven = names["open"].startswith(UNNAMED) and backing < 1.5 and (votes < 0.9).any()
    if not (unproven or (backing < -3.5 and votes.mean() < -0.15)):
        return None
    first, second = (names[price].removeprefix(UNNAMED) for price in ("open", "close"))
    return (
        f"the bars do not show that column '{first}' holds the open and '{second}' the close. If so, set "
        f"read.columns.open={first}. If not, set read.columns.open={second} read.columns.close={first}."
    )


def _is_price(values: Floats, bars: Bars) -> Flags:
    _, high, low, _ = bars.prices
    return np.asarray((0.99 * low < values) & (values < 1.01 * high))


def _are_swapped(bars: Bars) -> bool:
    """Huobi calls the volume and the amount by each other's names, as Bitstamp did in its early years."""
    volume, amount = bars.candles[4:]
    return _mostly(_is_price(volume / amount, bars) | _is_price(amount / volume, bars), 0.8)


def _is_scaled_price(paid: Floats, price: Floats, follows: Flags) -> bool:
    """Whether the amount per volume is the price, but for units, contract sizes or adjustment. In log10."""
    scale = np.median(paid - price)
    if _mostly(abs(paid - price - round(scale)) < 0.01):
        return True
    is_tiny = bool(scale < -4)  # as is a turnover rate, which follows the volume alone
    if np.count_nonzero(follows) < 5:
        return not is_tiny
    moves, unexplained = abs(np.diff([paid, paid - price])[:, follows[1:]])
    return _mostly(unexplained <= min(np.median(moves) * (0.7 if is_tiny else 2), 0.04))
