"""Works out the columns of a file without a header from its numbers, and doubts the result."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from candlewick_data.bars import PRICES, Bars, Floats
from candlewick_data.errors import CandlewickError
from candlewick_data.read.columns import REQUIRED, Roles, Row, find_roles, listed
from candlewick_data.read.config import ReadConfig
from candlewick_data.read.numbers import rough_number
from candlewick_data.tables import table

UNNAMED = "column "  # and its position

_CLOCK = re.compile(r"\s*(\d\d?:\d\d.*|[0-2]\d[0-5]\d[0-5]\d)")
_SOUND_SHARE = 0.8  # of bars whose highs and lows enclose the other prices
_FEW_ROWS = 3
_GIVE_POSITIONS = "Give their positions: read.columns.timestamp=1 read.columns.open=2 and so on."


def guess_roles(rows: Sequence[Row], config: ReadConfig) -> Roles:
    """The roles in rows that have no header: a time, perhaps a symbol and a time of day, then the bar."""
    first = rows[0]
    if all(role in config.columns for role in REQUIRED):
        return find_roles([""] * len(first), config)
    for layout in _layouts(rows):
        roles = {role: at for at, role in enumerate(layout[: len(first)]) if role != "_"}
        if set(PRICES) <= roles.keys() and _encloses(rows, roles) and _mean_fits(rows, roles):
            if _may_start_with_the_previous_close(rows, roles):
                break
            roles = roles if "volume" in roles else roles | _traded(rows, roles)
            names = {at: role for role, at in roles.items()}
            return find_roles([names.get(at, "other") for at in range(len(first))], config)
    raise CandlewickError(
        f"there is no header, and the columns of {listed(first)} are in no known order. {_GIVE_POSITIONS}"
    )


def doubt_about_order(bars: Bars, names: Mapping[str, str]) -> str | None:
    """The guess rests on a file's first rows. All bars of a series, oldest first, may speak against it."""
    if not all(names[price].startswith(UNNAMED) for price in PRICES):
        return None
    opens, highs, lows, closes = bars.where((bars.prices > 0).all(axis=0)).prices
    unsound = np.count_nonzero((lows > np.minimum(opens, closes)) | (highs < np.maximum(opens, closes)))
    if unsound > max((1 - _SOUND_SHARE) * len(opens), 10):
        return f"there is no header, and later rows break the order of the first. {_GIVE_POSITIONS}"
    # Only the fact that a bar opens near the last one's close tells the open from the close.
    as_read, swapped = np.abs(opens[1:] - closes[:-1]), np.abs(closes[1:] - opens[:-1])
    against, backing = np.count_nonzero(swapped < as_read), np.count_nonzero(as_read < swapped)
    if against > 2 * backing and against - backing > 2 * np.sqrt(against + backing):
        first, second = (names[price].removeprefix(UNNAMED) for price in ("open", "close"))
        return (
            f"there is no header, and column {first} seems to be the close rather than the open. If so, set "
            f"read.columns.open={second} read.columns.close={first}. If not, set read.columns.open={first}."
        )
    return None


def _layouts(rows: Sequence[Row]) -> list[list[str]]:
    first, leading = rows[0], ["timestamp"]
    if not re.search(r"\d{4}\b|\d[-/.]\d", first[0]):
        leading.insert(0, "_" if _are_numbered(rows) else "symbol")
    if _CLOCK.fullmatch(first[len(leading)]) and not _encloses(rows, _in_usual_order(len(leading))):
        leading.append("time")
    layouts = [[*leading, *order] for order in table("vendors")["price_orders"]]
    if leading == ["timestamp"] and first[0].isdigit() and len(first) in table("vendors")["layouts"]:
        layouts.insert(0, table("vendors")["layouts"][len(first)])
    return layouts


def _in_usual_order(start: int) -> Roles:
    return {price: start + at for at, price in enumerate(PRICES)}


def _may_start_with_the_previous_close(rows: Sequence[Row], roles: Roles) -> bool:
    """Followed by a bar in the usual order, it passes for open, close, high and low."""
    close_is_second = roles["close"] == roles["open"] + 1 == roles["high"] - 1
    return close_is_second and _encloses(rows, _in_usual_order(roles["close"]))


def _are_numbered(rows: Sequence[Row]) -> bool:
    """As pandas writes its index. Numbers that are symbols repeat, or else their times do."""
    numbers = {row[0] for row in rows}
    times = {(row[1], row[2] if _CLOCK.fullmatch(row[2]) else "") for row in rows}
    return all(map(str.isdigit, numbers)) and len(numbers) == len(times) == len(rows)


def _mean_fits(rows: Sequence[Row], roles: Roles) -> bool:
    if "mean" not in roles:
        return True
    traded = [row for row in rows if len(row) > roles["mean"] and rough_number(row[roles["mean"]])]
    return not traded or _encloses(traded, roles | {"close": roles["mean"]})


def _traded(rows: Sequence[Row], roles: Roles) -> Roles:
    """The volume and the amount, among the columns after the prices."""
    columns = np.array([list(map(rough_number, row)) for row in rows if len(row) == len(rows[0])]).T
    high, low, close = (columns[roles[price]] for price in PRICES[1:])

    def is_price(values: Floats) -> bool:
        """A mean price, or an adjusted close, which moves with the close. Idle bars tell nothing."""
        known = np.isfinite(values) & (values > 0)
        within = ((0.999 * low <= values) & (values <= 1.001 * high))[known]
        own, closes = np.diff(np.log([values[known], close[known]]))
        alike = (np.abs(own - closes) < 0.5 * np.abs(closes))[closes != 0]
        return bool(within.sum() > 0.8 * len(within) or alike.sum() > max(0.5 * len(alike), _FEW_ROWS))

    def is_volume(at: int) -> bool:
        values, is_last, enough = columns[at], at == after[-1], len(close) > _FEW_ROWS
        if (values < 0).any() or (is_price(values) and (enough or not is_last)):
            return False
        # Rounding may hide the moves of an adjusted close, but no volume keeps so near the price.
        keeps_near = enough and np.ptp(np.log(values / close)) < 0.2 and (values % 1).any()
        return is_last or not keeps_near

    after = range(max(roles.values()) + 1, len(columns))
    with np.errstate(all="ignore"):
        volume = next(filter(is_volume, after), None)
        if volume is None:
            return {}
        amount = next((at for at in after if at > volume and is_price(columns[at] / columns[volume])), None)
    return {"volume": volume} | ({} if amount is None else {"amount": amount})


def _encloses(rows: Sequence[Row], roles: Roles) -> bool:
    bars = [
        [rough_number(row[roles[price]]) for price in PRICES]
        for row in rows
        if len(row) > max(roles.values())
    ]
    sound = sum(
        0 < low <= min(open_, close) and max(open_, close) <= high for open_, high, low, close in bars
    )
    return sound > _SOUND_SHARE * len(bars)
