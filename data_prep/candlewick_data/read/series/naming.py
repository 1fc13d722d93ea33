"""Gathers pieces into series, and names each from its rows and its path."""

import calendar
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from candlewick_data.errors import CandlewickError
from candlewick_data.read.cells.timestamps import ASK_FOR_ZONE, NAIVE
from candlewick_data.read.config import ReadConfig
from candlewick_data.read.formats.containers import ENDINGS
from candlewick_data.read.series.pieces import Piece
from candlewick_data.tables import table
from candlewick_data.times.frequency import DAY, infer_step, name_of, parse_step, step_of

UNKNOWN = "unknown"

_ENDINGS = re.compile(rf"({'|'.join(map(re.escape, ENDINGS))})+(?=/|$)", re.IGNORECASE)
_DATE = re.compile(
    r"(?<!\d)(?:\d\d[-.]\d\d[-.](?P<late>(?:19|20)\d\d)"
    r"|(?P<year>(?:19|20)\d\d)(?P<month>[-_./]?(?:0[1-9]|1[0-2])(?:[-_./]?[0-3]\d(?:\d{4})?)?|[-_]?[Qq][1-4])?)(?!\d)"
)
_EPOCH = re.compile(r"(?<!\d)(?P<seconds>\d{10})(?:(?:\d{3}){1,3}|\.\d+)?(?!\d)")
_MONTH_AT_END = re.compile(r"(?<!\d)((?:19|20)\d\d)[-_.]?(0[1-9]|1[0-2])$")
_COPY = re.compile(
    r" ?\(\d+\)|(?<=/)part-\d+[^/]*$|(?<![a-z])(part|chunk)[-_ ]?\d+|(?<=/)(year|month|day|date)=\d*(?=/)",
    re.IGNORECASE,
)
_PARTITION = re.compile(r"/(?:symbol|ticker)=([^/]+)/", re.IGNORECASE)


@dataclass
class Series[P: Piece]:
    """The pieces of one symbol at one frequency, with their labels."""

    asset_class: str
    exchange: str
    step: int
    symbol: str
    folder: str
    pieces: list[P]  # where two overlap, the later one is right

    @property
    def frequency(self) -> str:
        """The name of its step, such as 5min."""
        return name_of(self.step)

    @property
    def rows(self) -> int:
        """The rows of all its pieces."""
        return sum(piece.rows for piece in self.pieces)


def gather_series[P: Piece](pieces: Iterable[P], config: ReadConfig) -> list[Series[P]]:
    """Returns pieces as series: those that share a folder, a symbol and a frequency, dates aside."""
    by_path: dict[str, list[P]] = defaultdict(list)
    for piece in pieces:
        by_path[piece.origin.path].append(piece)
    spans = {path: (min(p.first for p in own), max(p.last for p in own)) for path, own in by_path.items()}
    dumps: dict[tuple[str, str | None, str | None], list[P]] = defaultdict(list)
    names = {path: _undated(path, *span) for path, span in spans.items()}
    starts = Counter((names[path], first) for path, (first, _) in spans.items())
    for path in sorted(by_path, key=lambda path: (spans[path][1], path)):
        undated = names[path]
        first = spans[path][0]
        # Downloads of one growing history start together, and contracts do not.
        if starts[undated, first] == 1 and _names_an_expiry(name := _ENDINGS.sub("", path), first):
            undated = name
        for piece in by_path[path]:
            dumps[undated, piece.symbol, piece.origin.columns.get("frequency")].append(piece)

    found: dict[tuple[str, str, str, int], Series[P]] = {}
    for (undated, given, _), own in dumps.items():
        origin = own[0].origin
        asset_class, exchange, stated = _labels(posixpath.dirname(origin.path), origin.root)
        step = _step(own, step_of(config.frequency) if config.frequency else stated)
        folder, name = posixpath.split(undated)
        given = given or config.symbol or (match[1] if (match := _PARTITION.search(origin.path)) else None)
        labels = config.asset_class or asset_class, config.exchange or exchange
        series = Series[P](*labels, step, given or _symbol(undated), folder, [])
        found.setdefault((folder, given or "", "" if given else name, step), series).pieces += own
    for series in found.values():
        series.pieces.sort(key=lambda piece: (spans[piece.origin.path][1], piece.origin.path))
        paths = {piece.origin.zone == NAIVE: piece.origin.path for piece in series.pieces}
        if len(paths) > 1 and series.step < DAY and not config.timezone:
            raise CandlewickError(
                f"{paths[False]} has a time zone, but {paths[True]} has none. {ASK_FOR_ZONE}"
            )
    return sorted(found.values(), key=lambda s: (s.asset_class, s.exchange, s.step, s.symbol, s.folder))


def _undated(path: str, first: int, last: int) -> str:
    """A path without its dates. A bare 2020 or 200011 may be a ticker, unless the bars lie in that year."""
    first_year, last_year = np.array([first, last], "M8[ns]").astype("M8[Y]").astype(int) + 1970
    within_a_year = last - first <= 367 * DAY

    def drop(match: re.Match[str]) -> str:
        year = int(match["year"] or match["late"])
        if not re.fullmatch(r"\d{4}|\d{6}", match[0]):
            return ""
        is_ticker = re.match(r"\.[A-Za-z]", match.string[match.end() :])
        return "" if within_a_year and first_year <= year <= last_year and not is_ticker else match[0]

    def drop_epoch(match: re.Match[str]) -> str:
        """An instrument's number may look like one, but will hardly fall near the first or the last bar."""
        time = int(match["seconds"]) * 10**9
        return "" if min(abs(time - first), abs(time - last)) <= 32 * DAY else match[0]

    undated = _EPOCH.sub(drop_epoch, _ENDINGS.sub("", path))
    for packaging in table("vendors")["packagings"]:
        undated = undated.replace(f"/{packaging}/", "/")
    if last - first <= 32 * DAY:
        undated = _without_month(undated, (first + last) // 2)
    undated = _COPY.sub("", _DATE.sub(drop, undated))
    return re.sub(r"(?<!:)/+", "/", re.sub(r"[-_ .]+(?=/|$)", "", undated))


def _names_an_expiry(path: str, first: int) -> bool:
    """A dump is named for the month that its bars are in, and a contract for one long after its first bar."""
    match = _MONTH_AT_END.search(path)
    if not match or len(_DATE.findall(posixpath.basename(path))) > 1:
        return False
    return bool(np.datetime64(f"{match[1]}-{match[2]}", "ns") > np.datetime64(first + 32 * DAY, "ns"))


def _without_month(path: str, time: int) -> str:
    """Drops the month of the bars in spellings that a contract may have too: Mar 2024, 03-2024, 2024-3."""
    month = np.datetime64(time, "ns").astype("M8[M]").item()
    if str(month.year) not in path or any(match["month"] or match["late"] for match in _DATE.finditer(path)):
        return path
    name = calendar.month_name[month.month]
    spelt = rf"(?:{name}|{name[:3]}|0?{month.month})"
    either_order = rf"{spelt}[-_ ./]?{month.year}|{month.year}[-_ ./]?{spelt}"
    return re.sub(rf"(?<![a-z\d])(?:{either_order})(?![a-z\d])", "", path, flags=re.IGNORECASE)


def _symbol(undated: str) -> str:
    for name in reversed(undated.split("/")):
        name = name.removesuffix(" Historical Data")
        words = [word for word in re.split(r"(?=[-_ ,])", name) if word.strip("-_ ,")]
        words[1:] = [word for word in words[1:] if not parse_step(word.strip("-_ ,"))]
        name = "".join(words).strip("-_ ,.")
        if name and name.lower() not in table("vendors")["plain_names"]:
            return name.encode(errors="backslashreplace").decode()  # a file's name need not be UTF-8
    return UNKNOWN


@lru_cache(maxsize=1024)
def _labels(folder: str, root: str) -> tuple[str, str, int | None]:
    """Reads <class>/<exchange>/<frequency>/. Above the source's own folder, the class must be a known one."""
    classes = table("vendors")["asset_classes"]
    known = {alias: name for name in classes for alias in (name, *classes[name])}
    parts = folder.split("/")
    for at in reversed(range(len(parts) - 2)):
        asset_class, exchange, frequency = parts[at : at + 3]
        if (step := parse_step(frequency)) and (asset_class.lower() in known or at > root.count("/")):
            return known.get(asset_class.lower(), asset_class), exchange, step
    return UNKNOWN, UNKNOWN, None


def _step(pieces: Sequence[Piece], stated: int | None) -> int:
    votes: Counter[int] = Counter()
    for piece in pieces:
        if piece.step:
            votes[piece.step] += piece.rows
    seen = max(votes, key=votes.__getitem__) if votes else infer_step(np.unique([p.first for p in pieces]))
    if stated and seen and 2 * seen <= stated and votes[seen] > 100:
        path = pieces[0].origin.path
        raise CandlewickError(
            f"{path} is given as {name_of(stated)}, but its bars are {name_of(seen)} apart. "
            "Correct the folder's name or read.frequency. "
            "`candlewick prepare` builds coarser bars if given resample.to."
        )
    return stated or seen or DAY
