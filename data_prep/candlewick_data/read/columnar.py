"""Sources whose columns have types: Parquet, Feather and DataFrames."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet

from candlewick_data.read.columns import find_roles, is_header, roles_by_symbol
from candlewick_data.read.config import ReadConfig
from candlewick_data.read.raw import RawTable, counting_from

if TYPE_CHECKING:
    import pandas as pd

_CHUNK_ROWS = 1 << 19
_TWO_LEVELS = re.compile(r"\('(.*)', '(.*)'\)")  # as pandas spells a column of a wide table

_Names = dict[str | None, dict[str, str]]  # for each symbol of a wide table, or for None: each role's column


def read_parquet(stream: IO[bytes], config: ReadConfig) -> Iterator[RawTable]:
    metadata = pyarrow.parquet.read_metadata(stream)
    found = _names(metadata.schema.to_arrow_schema().names, config)
    symbols = [names["symbol"] for names in found.values() if "symbol" in names]
    file = pyarrow.parquet.ParquetFile(
        stream, metadata=metadata, read_dictionary=symbols, pre_buffer=False, buffer_size=1 << 20
    )
    batches = file.iter_batches(_CHUNK_ROWS, columns=_used(found), use_threads=metadata.num_rows > 100_000)
    return _tables(batches, found)


def read_feather(stream: IO[bytes], config: ReadConfig) -> Iterator[RawTable]:
    file = pa.ipc.open_file(stream)
    return _tables(map(file.get_batch, range(file.num_record_batches)), _names(file.schema.names, config))


def read_frame(frame: "pd.DataFrame", config: ReadConfig) -> Iterator[RawTable]:
    columns: dict[str, Any] = {}
    for name, column in frame.items():
        columns.setdefault(str(name), column.array)
    for level, name in enumerate(frame.index.names):
        index = frame.index.get_level_values(level)
        if name is not None or index.dtype.kind not in "iu":
            unnamed = "symbol" if frame.index.nlevels > 1 and index.dtype.kind != "M" else ""
            columns.setdefault(unnamed if name is None else str(name), index.array)
    found = _names(list(columns), config)
    yield from _tables([pa.table({name: _as_arrow(columns[name]) for name in _used(found)})], found)


def _as_arrow(column: Any) -> pa.Array:
    if hasattr(column, "to_timestamp"):  # periods
        column = column.to_timestamp()
    return pa.array(column.astype("str") if column.dtype.kind == "O" else column, from_pandas=True)


def _tables(batches: Iterable[pa.RecordBatch | pa.Table], found: _Names) -> Iterator[RawTable]:
    row = 1
    for table in map(pa.table, batches):
        for symbol, names in found.items():
            yield RawTable(
                {role: table[name] for role, name in names.items()}, names, counting_from(row), symbol
            )
        row += len(table)


def _used(found: _Names) -> list[str]:
    return list(dict.fromkeys(name for names in found.values() for name in names.values()))


def _names(columns: Sequence[str], config: ReadConfig) -> _Names:
    pairs = {name: match.groups() for name in columns if (match := _TWO_LEVELS.fullmatch(name))}
    wide = [name for name, levels in pairs.items() if all(levels)]
    if wide and len(wide) < len(columns):
        header, symbols = zip(*(pairs[name] for name in wide), strict=True)
        if not is_header(header, config):
            header, symbols = symbols, header
        found = roles_by_symbol(["", *header], ["", *symbols], config)
        columns = [next(name for name in columns if name not in wide), *wide]
    else:
        found = {None: find_roles(columns, config)}
    return {symbol: {role: columns[at] for role, at in roles.items()} for symbol, roles in found.items()}
