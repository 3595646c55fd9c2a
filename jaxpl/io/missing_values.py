"""Blanks the cells that hold a code for a missing value."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from jaxpl.io.cells import parse_number
from jaxpl.io.raw_table import RawTable
from jaxpl.io.read_options import ReadOptions, match_names


def flag_codes(numbers: NDArray[np.float64], codes: Iterable[str]) -> NDArray[np.bool_]:
    """Return where `numbers` equal one of `codes`. They match by value, so -99 also covers -99.0."""
    is_code = np.zeros(numbers.shape, bool)
    for code in codes:
        if (number := parse_number(code.replace(",", "."))) is not None:
            is_code |= numbers == number
    return is_code


def blank_missing_values(table: RawTable, options: ReadOptions) -> None:
    """Apply the codes by column, and the numeric ones of `missing_values`. `parse_cells` applied its text codes."""
    if options.missing_values:
        table.numbers[flag_codes(table.numbers, options.missing_values)] = np.nan
    for pattern, codes in options.column_missing_values.items():
        _blank_cells(table, np.arange(table.row_count), _find_indices(pattern, table.column_names), codes)


def blank_row_missing_values(table: RawTable, options: ReadOptions, row_names: Sequence[str]) -> None:
    """Apply the codes by column to the features in rows, which become the result's columns."""
    for pattern, codes in options.column_missing_values.items():
        _blank_cells(table, _find_indices(pattern, row_names), np.arange(len(table.column_names)), codes)


def _find_indices(pattern: str, names: Sequence[str]) -> NDArray[np.intp]:
    matches = match_names([pattern], names)
    return np.flatnonzero([name in matches for name in names])


def _blank_cells(table: RawTable, rows: NDArray[np.intp], columns: NDArray[np.intp], codes: Sequence[str]) -> None:
    numbers = table.numbers[np.ix_(rows, columns)]
    numbers[flag_codes(numbers, codes)] = np.nan
    table.numbers[np.ix_(rows, columns)] = numbers
    text_columns = columns[table.is_text[np.ix_(rows, columns)].any(axis=0)]
    if len(text_columns):
        table.is_text[np.ix_(rows, text_columns)] &= ~np.isin(table.get_cells(text_columns)[rows], list(codes))
