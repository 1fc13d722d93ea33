"""Sources whose columns have types: Parquet, Feather and DataFrames."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import partial
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet
lazy import pandas as pd

from candlewick_data.read.columns.names import Layout, find_roles, is_header, roles_by_symbol
from candlewick_data.read.config import ReadConfig
from candlewick_data.read.raw import RawTable, counting_from
from candlewick_data.times.zones import NOTE

_CHUNK_ROWS = 1 << 19
_TWO_LEVELS = re.compile(r"\('(.+)', '(.+)'\)")  # as pandas spells a column of a wide table


def read_parquet(stream: IO[bytes], config: ReadConfig) -> Iterator[RawTable]:
    """Yields the tables of a Parquet file, in any one zone that `read_candles` noted before it was saved."""
    open_file = partial(pyarrow.parquet.ParquetFile, stream, pre_buffer=False, buffer_size=1 << 20)
    file = open_file()
    layout = _layout(file.schema_arrow.names, config)
    if symbols := [layout.header[at] for at, role in layout.used.items() if role == "symbol"]:
        file = open_file(metadata=file.metadata, read_dictionary=symbols)
    names = [layout.header[at] for at in layout.used]
    large = file.metadata.num_rows > 100_000
    noted = json.loads((file.schema_arrow.metadata or {}).get(b"PANDAS_ATTRS", "{}")).get(NOTE)
    for table in _tables(file.iter_batches(_CHUNK_ROWS, columns=names, use_threads=large), layout):
        times = table.cells["timestamp"].type
        if isinstance(noted, str) and pa.types.is_timestamp(times) and not times.tz:
            table.zone = noted
        yield table


def read_feather(stream: IO[bytes], config: ReadConfig) -> Iterator[RawTable]:
    """Returns the tables of a Feather file, a batch of rows at a time."""
    file = pa.ipc.open_file(stream)
    return _tables(map(file.get_batch, range(file.num_record_batches)), _layout(file.schema.names, config))


def read_frame(frame: pd.DataFrame, config: ReadConfig) -> Iterator[RawTable]:
    """Yields the tables of a DataFrame, whose index counts among its columns."""
    columns: dict[str, Any] = {}
    for name, column in frame.items():
        columns.setdefault(str(name), column.array)
    for level, name in enumerate(frame.index.names):
        index = frame.index.get_level_values(level)
        if name is not None or index.dtype.kind not in "iu":
            unnamed = "symbol" if frame.index.nlevels > 1 and index.dtype.kind != "M" else ""
            columns.setdefault(unnamed if name is None else str(name), index.array)
    layout = _layout(list(columns), config)
    cells = {at: _as_arrow(columns[layout.header[at]]) for at in layout.used}
    yield from layout.tables(cells, counting_from(1))


def _as_arrow(column: Any) -> pa.ChunkedArray:
    if hasattr(column, "to_timestamp"):  # periods
        column = column.to_timestamp()
    array = pa.array(column.astype("str") if column.dtype.kind == "O" else column, from_pandas=True)
    return pa.chunked_array(array)


def _tables(batches: Iterable[pa.RecordBatch], layout: Layout) -> Iterator[RawTable]:
    row = 1
    for table in map(pa.table, batches):
        yield from layout.tables({at: table[layout.header[at]] for at in layout.used}, counting_from(row))
        row += len(table)


def _layout(columns: list[str], config: ReadConfig) -> Layout:
    wide = {name: match.groups() for name in columns if (match := _TWO_LEVELS.fullmatch(name))}
    others = [name for name in columns if name not in wide]
    if not (wide and others):
        return Layout(columns, {None: find_roles(columns, config)})
    header, symbols = zip(*wide.values(), strict=True)
    if not is_header(header, config):
        header, symbols = symbols, header
    return Layout([others[0], *wide], roles_by_symbol(["", *header], ["", *symbols], config))
