"""Parses the cells of covariates."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from candlewick_data.bars import Floats
from candlewick_data.covariates import check_category_count, codes_of
from candlewick_data.read.cells.numbers import NumberParser
from candlewick_data.read.columns.names import covariate_roles, role_of
from candlewick_data.read.config import ReadConfig
from candlewick_data.read.raw import BadCellError, is_text, trimmed


def parse_covariates(
    cells: dict[str, pa.ChunkedArray], numbers: NumberParser, config: ReadConfig, out: Floats
) -> list[str]:
    """Fills `out` [covariates, rows], and returns the labels that its codes stand for."""
    labels = []
    for name, row in zip(config.covariate_names, out, strict=True):
        if (column := cells.get(role_of(name))) is None:
            covariate_roles(list(cells), config)  # containers without a header are refused here
            row[:] = np.nan
        elif name in config.categorical:
            text = _labels(column).combine_chunks().dictionary_encode()
            check_category_count(name, len(text.dictionary))
            labels += (found := text.dictionary.to_pylist())
            row[:] = np.append(codes_of(found), np.nan)[text.indices.fill_null(-1).to_numpy()]
        else:
            row[:] = _numbers(name, column, numbers).to_numpy()
            row[np.isinf(row)] = np.nan
    return labels


def _labels(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Spelt alike whatever wrote them: 1.0 is 1, and True is true. Words such as `none` are labels."""
    text = pc.utf8_trim_whitespace(cells.cast(pa.string()))
    text = pc.replace_substring_regex(text, r"^(-?\d+)\.0+$", r"\1")
    lower = pc.utf8_lower(text)
    text = pc.if_else(pc.is_in(lower, pa.array(["true", "false"])), lower, text)
    return pc.if_else(pc.is_in(lower, pa.array(["", "nan"])), None, text)


def _numbers(name: str, cells: pa.ChunkedArray, numbers: NumberParser) -> pa.ChunkedArray:
    if is_text(cells):
        cells = trimmed(cells)
        lower = pc.utf8_lower(cells)
        cells = pc.if_else(pc.equal(lower, "true"), "1", pc.if_else(pc.equal(lower, "false"), "0", cells))
    try:
        return numbers({role_of(name): cells})[role_of(name)]
    except BadCellError as error:
        remedy = f"Correct the cell, or if the column holds labels, train with read.categorical=[{name}]"
        raise BadCellError(error.row, f"{error}. {remedy}") from error
