"""Checks a reading against the candles' own arithmetic."""

from dataclasses import replace

import numpy as np

from candlewick_data.bars import Flags, Floats
from candlewick_data.read.chunks import Chunk, UnreadableError
from candlewick_data.read.config import ReadConfig
from candlewick_data.read.layout import UNNAMED

_ROUNDING = 1.0001  # adjusted prices are rounded each on its own


@np.errstate(all="ignore")
def checked(chunk: Chunk, config: ReadConfig) -> Chunk:
    """The chunk, with an amount only if that is one. Prices in the wrong roles are refused."""
    names, values = chunk.origin.columns, chunk.bars.values
    bars, follows = _sample(chunk)
    # What `read_candles` returned is read again for a forecast, without the settings that vouched for it.
    is_result = not chunk.origin.root and (names["timestamp"], names["open"]) == ("timestamp", "open")
    is_given = "open" in config.columns
    problem = _impossible(bars, follows, names, opens_too=not (is_given or is_result))
    if not (problem or is_given):
        problem = _doubt_about_order(bars, follows, names)
    if problem:
        raise UnreadableError(chunk.origin.path, problem)
    if "amount" not in names or "amount" in config.columns:
        return chunk
    price, paid = np.log10(bars[:4].sum(axis=0) / 4), np.log10(bars[5] / bars[4])
    known = np.isfinite(paid)
    if not known.any() or _mostly(abs(paid - price)[known] < 0.3):
        return chunk
    if "volume" not in config.columns and _mostly(abs(paid + price)[known] < 0.005, 0.8):
        values[[4, 5]] = values[[5, 4]]  # Huobi calls each by the other's name
        names = names | {"volume": names["amount"], "amount": names["volume"]}
    elif not _is_scaled_price(paid[known], price[known], follows[known]):
        values[5] = values[4] * values[:4].mean(axis=0)
        names = {role: name for role, name in names.items() if role != "amount"}
    return replace(chunk, origin=replace(chunk.origin, columns=names))


def _sample(chunk: Chunk) -> tuple[Floats, Flags]:
    """Ten runs of bars [columns, bars] by series and time, and whether each follows the one before it."""
    time, symbols = chunk.bars.time, chunk.symbols
    run = 200 + (0 if symbols is None else 3 * len(symbols.dictionary))
    rows = np.arange(min(len(time), 10 * run))
    if len(time) > len(rows):
        rows += rows // run * (len(time) // 10 - run)
    rows = rows[chunk.bars.prices.take(rows, axis=1).min(axis=0) > 0]
    series = 0 * rows if symbols is None else symbols.indices.take(rows).to_numpy(zero_copy_only=False)
    order = np.lexsort((time[rows], series))
    rows, series = rows[order], series[order]
    follows = np.zeros(len(rows), bool)
    follows[1:] = (series[1:] == series[:-1]) & (time[rows[1:]] > time[rows[:-1]])
    return chunk.bars.candles.take(rows, axis=1), follows


def _mostly(flags: Flags, share: float = 0.5) -> bool:
    return bool(np.count_nonzero(flags) > share * len(flags))


def _impossible(bars: Floats, follows: Flags, names: dict[str, str], opens_too: bool) -> str | None:
    open_, high, low, close = bars[:4]
    below = (bars[:4] < low / _ROUNDING).sum(axis=1).tolist()
    above = (bars[:4] > high * _ROUNDING).sum(axis=1).tolist()
    stray_opens = below[0] + above[0] if opens_too else 0
    is_previous = stray_opens > 0 and _mostly((open_[1:] == close[:-1])[follows[1:]], 0.9)
    # Vendors do quote a third of a thin stock's opens and closes outside its range, so most must be.
    for role, fault, count, share in (
        ("high", "below the low", below[1], 0.2),
        ("close", "outside the bar", below[3] + above[3], 0.5),
        ("close", "below the low", below[3] - above[3], 0.2),  # adjusting for dividends only lowers it
        ("open", "the previous close, and outside the bar", stray_opens if is_previous else 0, 0.1),
        ("open", "outside the bar", stray_opens, 0.5),
    ):
        if count > share * len(close) + 1:
            remedy = "or to this if there is no other" if role == "open" else "adjusted as the other prices"
            return (
                f"the {role}, '{names[role]}', is {fault} in {count / len(close):.0%} of the bars. "
                f"Set read.columns.{role} to the right column, {remedy}."
            )
    return None


def _doubt_about_order(bars: Floats, follows: Flags, names: dict[str, str]) -> str | None:
    """Only the fact that a bar opens near the last one's close tells the open from the close."""
    open_, _, _, close = bars[:4]
    as_read, swapped = abs(open_[1:] - close[:-1]), abs(close[1:] - open_[:-1])
    votes = ((swapped - as_read) / (swapped + as_read))[follows[1:] & (swapped != as_read)]
    backing = votes.sum() / np.sqrt(votes @ votes)  # in standard errors
    # A guess needs the bars' support, and a header is believed unless they speak clearly against it.
    unproven = names["open"].startswith(UNNAMED) and backing < 1.5 and (votes < 0.9).any()
    if not (unproven or (backing < -3.5 and votes.mean() < -0.15)):
        return None
    first, second = (names[price].removeprefix(UNNAMED) for price in ("open", "close"))
    return (
        f"the bars do not show that column {first} is the open and {second} the close. If so, set "
        f"read.columns.open={first}. If not, set read.columns.open={second} read.columns.close={first}."
    )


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
