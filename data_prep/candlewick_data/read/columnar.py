"""Sources whose columns have types: Parquet, Feather and DataFrames."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, TYPE_CHECKING

import pyarrow as pa
import pyarrow.parquet

from candlewick_data.read.columns import Roles, find_roles, is_header, roles_by_symbol
from candlewick_data.read.config import ReadConfig
from candlewick_data.read.raw import CHUNK_ROWS, RawTable, counting_from

if TYPE_CHECKING:
    import pandas as pd

_TWO_LEVELS = re.compile(r"\('(.*)', '(.*)'\)")  # as pandas spells a column of a wide table


def read_parquet(stream: IO[bytes], config: ReadConfig) -> Iterator[RawTable]:
    metadata = pyarrow.parquet.read_metadata(stream)
    names = metadata.schema.to_arrow_schema().names
    found = _roles(names, config).values()
    symbols = [names[roles["symbol"]] for roles in found if "symbol" in roles]
    file = pyarrow.parquet.ParquetFile(
        stream, metadata=metadata, read_dictionary=symbols, pre_buffer=False, buffer_size=1 << 20
    )
    batches = file.iter_batches(
        CHUNK_ROWS, columns=_used(names, found), use_threads=metadata.num_rows > 100_000
    )
    return _tables(batches, config)


def read_feather(stream: IO[bytes], config: ReadConfig) -> Iterator[RawTable]:
    file = pa.ipc.open_file(stream)
    return _tables(map(file.get_batch, range(file.num_record_batches)), config)


def read_frame(frame: "pd.DataFrame", config: ReadConfig) -> Iterator[RawTable]:
    columns = {str(name): frame.iloc[:, at].array for at, name in reversed(list(enumerate(frame.columns)))}
    for level, name in enumerate(frame.index.names):
        index = frame.index.get_level_values(level)
        if name is not None or not str(index.dtype).startswith("int"):
            unnamed = "symbol" if level < frame.index.nlevels - 1 and index.dtype.kind != "M" else ""
            columns.setdefault(unnamed if name is None else str(name), index.array)
    names = list(columns)
    arrays = {}
    for name in _used(names, _roles(names, config).values()):
        column = columns[name]
        if hasattr(column, "to_timestamp"):
            column = column.to_timestamp()
        arrays[name] = pa.array(
            column.astype("str") if column.dtype.kind == "O" else column, from_pandas=True
        )
    yield from _tables([pa.table(arrays)], config)


def _used(names: Sequence[str], found: Iterable[Roles]) -> list[str]:
    return [names[at] for at in sorted({at for roles in found for at in roles.values()})]


def _tables(batches: Iterable[pa.RecordBatch | pa.Table], config: ReadConfig) -> Iterator[RawTable]:
    row = 1
    for batch in batches:
        table = pa.table(batch)
        for symbol, roles in _roles(table.column_names, config).items():
            cells = {role: table.column(at) for role, at in roles.items()}
            names = {role: table.column_names[at] for role, at in roles.items()}
            yield RawTable(cells, names, counting_from(row), symbol)
        row += len(table)


def _roles(names: Sequence[str], config: ReadConfig) -> dict[str | None, Roles]:
    pairs = {at: match.groups() for at, name in enumerate(names) if (match := _TWO_LEVELS.fullmatch(name))}
    times = [at for at in range(len(names)) if at not in pairs or not pairs[at][1]]
    wide = [at for at in pairs if at not in times]
    if not wide or not times:
        return {None: find_roles(names, config)}
    header, symbols = zip(*(pairs[at] for at in wide), strict=True)
    if not is_header(header, config):
        header, symbols = symbols, header
    positions = [times[0], *wide]
    found = roles_by_symbol(["", *header], ["", *symbols], config)
    return {symbol: {role: positions[at] for role, at in roles.items()} for symbol, roles in found.items()}
