"""What a container hands on: cells that are sorted into roles but not yet understood."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from candlewick_data.tables import table

SETTLED = re.compile(r"\d{4}|\d,|\b0\.|\.\d\d?(?:\D|$)|\.\d+\.")  # a number that shows what its points are


@dataclass
class RawTable:
    """Columns that have their roles, but whose cells are not yet parsed."""

    cells: dict[str, pa.ChunkedArray]  # by role
    names: dict[str, str]  # what the source calls each role
    locate: Callable[[int], str]  # a row's place in the source, such as "line 7"
    symbol: str | None = None
    spare: Sequence[str] = ()  # the names of the columns that have no role
    separator: str = ""  # between the numbers of a line, with any quotes around them
    zone: str | None = None  # if the source names one
    member: str = ""  # such as /a.csv, in an archive of several files

    def take(self, rows: pa.Array) -> RawTable:
        """Returns some of the rows, which keep their places in the source."""
        cells = {role: column.take(rows) for role, column in self.cells.items()}
        return replace(self, cells=cells, locate=lambda row: self.locate(rows[row].as_py()))


class BadCellError(Exception):
    """A cell that cannot be understood. Whoever knows the file adds its name and line."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(problem)
        self.row = row


def counting_from(first: int, noun: str = "row") -> Callable[[int], str]:
    """Returns a function that names the place of a row, where the first has this number."""
    return lambda row: f"{noun} {first + row:,}"


def is_text(cells: pa.ChunkedArray) -> bool:
    """Returns whether a column holds strings."""
    return cells.type in (pa.string(), pa.large_string(), pa.string_view())


def trimmed(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Returns cells as text without padding, and null where they stand for no value."""
    text = cells.cast(pa.string())
    if pc.all(pc.string_is_ascii(text)).as_py() is False:
        text = pc.utf8_normalize(text, "NFKC")  # wide digits and unbreakable spaces
    text = pc.utf8_trim(text, " \t\r\ufeff\"'=")
    return pc.if_else(pc.is_in(pc.utf8_lower(text), pa.array(table("vendors")["blanks"])), None, text)
