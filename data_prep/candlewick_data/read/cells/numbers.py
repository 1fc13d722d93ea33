"""The one number parser: currency signs, digit groups, decimal commas and K, M or B."""

from collections.abc import Iterable
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from candlewick_data.errors import CandlewickError
from candlewick_data.read.raw import SETTLED, BadCellError, is_text, trimmed

_DECORATION = r"[\p{Sc}\s'’_]|^(?:[A-Z]{1,2}\$|Rs\.?|USD|EUR|GBP|CHF)|(?:USD|EUR|GBP|CHF|元|円)$"
_MAGNITUDES = {"[kK]": "e3", "万": "e4", "[mM]": "e6", "亿": "e8", "[bB]": "e9", "T": "e12"}
_MARKS = {"point": (r"\.", ","), "comma": (",", r"\.")}  # the decimal mark, and the one between groups
_ASK = "Say which mark is the decimal one with read.decimal=point or read.decimal=comma."


class NumberParser:
    """Parses the numbers of one file, whose columns all share a decimal mark."""

    def __init__(self, decimal: str | None) -> None:
        self.decimal = decimal

    def __call__(self, columns: dict[str, pa.ChunkedArray]) -> dict[str, pa.ChunkedArray]:
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            if self.decimal != "comma" or not any(map(is_text, columns.values())):
                return {role: _floats(cells) for role, cells in columns.items()}
        texts = {
            role: _bare(cells) for role, cells in columns.items() if not pa.types.is_floating(cells.type)
        }
        self.decimal = self.decimal or _decimal_mark(texts.values())
        parsed = {
            role: _parse(text, columns[role], role, self.decimal or "point") for role, text in texts.items()
        }
        return {role: _floats(cells) for role, cells in (columns | parsed).items()}


def doubt_dots(columns: dict[str, pa.ChunkedArray], separator: str) -> None:
    """Refuses 1.005 if no number settles it, and the file gives a reason to take it for 1,005."""
    texts = {role: cells for role, cells in columns.items() if is_text(cells) and len(cells)}
    if any(SETTLED.search(str(text[0])) for text in texts.values()):  # spares most files the next search
        return
    if any(_any_match(text, SETTLED.pattern) for text in texts.values()):
        return
    # Currencies are quoted to three decimals, and without volume.
    is_currency = "volume" not in texts or not _any_match(texts["volume"], "[1-9]")
    for role, text in texts.items():
        dotted = text.filter(pc.match_substring(text, "."))
        if len(dotted) and (
            _any_match(text, r"^[^.]*[1-9][^.]*$")  # it stands beside 985
            or (separator == ";" and not is_currency)
            or (role == "volume" and separator not in ("", ",") and _any_match(dotted, r"\.0*[1-9]"))
        ):
            raise CandlewickError(f"the point in '{dotted[0]}' could mark thousands or decimals. {_ASK}")


def _any_match(text: pa.ChunkedArray, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(text, pattern)).as_py())


def _floats(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return cells if cells.type == pa.float64() else cells.cast(pa.float64(), safe=False)


def _bare(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.replace_substring(pc.replace_substring_regex(trimmed(cells), _DECORATION, ""), "−", "-")


def _spelling(decimal: str) -> str:
    mark, between = _MARKS[decimal]
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{between}\d{{2,3}})*{between}\d{{3}})"
    power = "|".join([r"[eE][-+]?\d+", *_MAGNITUDES])
    return rf"^[-+]?(?:(?:{whole}(?:{mark}\d*)?|{mark}\d+)(?:{power})?|(?i:inf|infinity))$"


def _decimal_mark(texts: Iterable[pa.ChunkedArray]) -> str | None:
    """The mark with which more cells are numbers. None if it makes no difference."""
    text = pa.chunked_array([chunk for column in texts for chunk in column.chunks], pa.string())
    marked = text.filter(pc.match_substring_regex(text, r"\d[.,]|[.,]\d"))
    fits = {mark: pc.sum(pc.match_substring_regex(marked, _spelling(mark))).as_py() or 0 for mark in _MARKS}
    if fits["point"] != fits["comma"]:
        return max(fits, key=fits.__getitem__)
    commas = marked.filter(pc.match_substring(marked, ","))
    if fits["comma"] and len(commas):
        raise CandlewickError(f"the comma in '{commas[0]}' could mark thousands or decimals. {_ASK}")
    return None


def _parse(text: pa.ChunkedArray, original: pa.ChunkedArray, role: str, decimal: str) -> pa.ChunkedArray:
    row = pc.index(pc.match_substring_regex(text, _spelling(decimal)), False).as_py()
    if row >= 0:
        raise BadCellError(row, f"the {role} '{original[row]}' is not a number with a decimal {decimal}")
    text = pc.replace_substring(text, "," if decimal == "point" else ".", "")
    text = pc.replace_substring(text, ",", ".")
    if _any_match(text, r"[^\d.]$"):
        for suffix, power in _MAGNITUDES.items():
            text = pc.replace_substring_regex(text, rf"([\d.]){suffix}$", rf"\1{power}")
    return text.cast(pa.float64())
