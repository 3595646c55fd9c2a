"""Classifies cells as numbers, missing values or text. pandas or NumPy tokenises and parses the rows."""

import csv
import io
import math
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float64
from numpy.typing import NDArray

from jaxpl.io.conventions import MISSING_TOKENS
from jaxpl.io.header import find_table
from jaxpl.io.raw_table import Indices, RawTable, require_table_memory
from jaxpl.io.read_options import ReadOptions
from jaxpl.io.rows import Rows
from jaxpl.parallel import BLOCK_CELLS, map_row_chunks

_MIN_CHUNK_ROWS = 1024
_BYTES_PER_CELL = 10  # of the result
_PARSER_BYTES_PER_CELL = 32  # of pandas' buffers, for one chunk
_SAMPLED_ROWS = 200
_SAMPLED_COLUMNS = 300
_SWAP_COMMA_AND_POINT = str.maketrans(",.", ".,")
_COMMA_NUMBER = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
_POINT_NUMBER = re.compile(r"[-+]?\d*\.\d+([eE][-+]?\d+)?")
_AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # the mark may be a thousands separator
_LEADING_ZERO = re.compile(r"\t ?0[0-9]")  # after a tab, so that one search covers a line


def parse_number(cell: str) -> float | None:
    """Return the value of `cell`, or None if it is not a number."""
    try:
        # `float` would read the label 1_2 as 12.
        return None if "_" in cell else float(cell.replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return None


def parse_cells(
    cells: Iterable[str], missing_tokens: Collection[str]
) -> tuple[Float64[np.ndarray, " cells"], Bool[np.ndarray, " cells"]]:
    """Return each cell's value (NaN if it is missing or text), and the mask of text cells."""
    values = [math.nan if cell.strip() in missing_tokens else parse_number(cell) for cell in cells]
    return np.array(values, float), np.array([value is None for value in values], bool)


def parse_rows(path: Path, rows: Rows, separator: str | None, options: ReadOptions, notes: list[str]) -> RawTable:
    """Return the table in the rows of a text file, or of a sheet if `separator` is None."""
    names, body = find_table(path, rows, options.skip_rows, notes)
    chunk_fraction = min(_MIN_CHUNK_ROWS / len(body), 1)
    require_table_memory(path, (len(body), len(names)), _BYTES_PER_CELL + chunk_fraction * _PARSER_BYTES_PER_CELL)
    missing_tokens = MISSING_TOKENS.union(options.missing_values)
    parsed_body = body
    if _has_decimal_commas(body, options.select_columns(names), separator):
        notes.append("Read commas in numbers as decimal marks.")
        # Swapping both marks makes text of 1.234, which may mean 1234 in such a file.
        swapped_lines = [line.translate(_SWAP_COMMA_AND_POINT) for line in body.lines]
        parsed_body = replace(body, lines=np.array(swapped_lines, object))
        missing_tokens = frozenset(token.translate(_SWAP_COMMA_AND_POINT) for token in missing_tokens)
    numbers, is_text = _parse_body(parsed_body, len(names), missing_tokens)
    get_first_column = cache(lambda: body.get_columns([0]))  # the search for ids reads it repeatedly

    def get_cells(columns: Indices) -> NDArray[np.object_]:
        return get_first_column() if list(columns) == [0] else body.get_columns(columns)

    zero_padded_columns = _find_zero_padded_columns(body, numbers, is_text)
    return RawTable(path, names, numbers, is_text, get_cells, body.row_numbers, notes, zero_padded_columns)


def _parse_body(
    body: Rows, width: int, missing_tokens: frozenset[str]
) -> tuple[Float64[np.ndarray, "rows width"], Bool[np.ndarray, "rows width"]]:
    """Return the values, with NaN where a cell is missing or text, and the mask of text cells."""
    numbers = np.empty((len(body), width))
    is_text = np.zeros(numbers.shape, bool)

    def parse_chunk(chunk: slice) -> None:
        rows = body.select(chunk)
        text_columns = _parse_numeric_columns(rows, missing_tokens, numbers[chunk])
        if text_columns:
            values, text_mask = parse_cells(rows.get_columns(text_columns).flat, missing_tokens)
            numbers[chunk, text_columns] = values.reshape(len(rows), -1)
            is_text[chunk, text_columns] = text_mask.reshape(len(rows), -1)

    # Each call to pandas has a cost per column, so the chunks of a wide table must still have many rows.
    map_row_chunks(parse_chunk, (len(body), min(width, BLOCK_CELLS // _MIN_CHUNK_ROWS)))
    return numbers, is_text


def _parse_numeric_columns(
    rows: Rows, missing_tokens: frozenset[str], out: Float64[np.ndarray, "rows width"]
) -> list[int]:
    """Write the columns that hold only numbers and missing values into `out`, and return the others' indices."""
    width = out.shape[1]
    if width > max(len(rows), _MIN_CHUNK_ROWS):
        with suppress(ValueError):  # NumPy has no cost per column, but rejects missing values and text
            out[:, 1:] = np.loadtxt(rows.lines.tolist(), delimiter="\t", comments=None, usecols=range(1, width))
            return [0]
    frame = pd.read_csv(
        io.BytesIO("\n".join(rows.lines).encode()),
        sep="\t",
        header=None,
        usecols=range(width) if rows.widths.max() > width else None,  # trailing separators
        na_values=[token for token in missing_tokens if "_" not in token],  # pandas would match 10 to 1_0
        keep_default_na=False,
        quoting=csv.QUOTE_NONE,
        low_memory=False,
    )
    text_columns = [column for column, dtype in enumerate(frame.dtypes) if dtype.kind not in "iuf"]
    frame[text_columns] = np.nan
    out[:] = frame.to_numpy(np.float64)
    return text_columns


def _find_zero_padded_columns(
    body: Rows, numbers: Float64[np.ndarray, "rows width"], is_text: Bool[np.ndarray, "rows width"]
) -> set[int]:
    """Return the columns with a cell such as 007. Those after the last column of integers are not searched."""
    leading_numbers = numbers[:_SAMPLED_ROWS]
    is_noninteger = (np.floor(leading_numbers) < leading_numbers) | is_text[:_SAMPLED_ROWS]
    width = int(np.flatnonzero(~is_noninteger.any(axis=0)).max(initial=0)) + 1
    # Cutting a line costs more than searching it, unless most of it is cut.
    lines = (
        body.lines
        if 2 * width > numbers.shape[1]
        else ("\t".join(line.split("\t", width)[:width]) for line in body.lines)
    )
    return {
        column
        for line in lines
        if _LEADING_ZERO.search(f"\t{line}")
        for column, cell in enumerate(line.split("\t"))
        if _LEADING_ZERO.match(f"\t{cell}")
    }


def _has_decimal_commas(body: Rows, is_selected: Bool[np.ndarray, " columns"], separator: str | None) -> bool:
    """Return whether more of the sampled numbers clearly have a decimal comma than a decimal point."""
    sampled_rows = islice((row for row, line in enumerate(body.lines) if "," in line), _SAMPLED_ROWS)
    sample = body.select(np.fromiter(sampled_rows, np.intp))
    cells = sample.get_columns(np.flatnonzero(is_selected)[:_SAMPLED_COLUMNS]).ravel().tolist()
    comma_numbers = list(filter(_COMMA_NUMBER.fullmatch, cells))
    point_numbers = list(filter(_POINT_NUMBER.fullmatch, cells))

    def count_unambiguous(numbers: list[str]) -> int:
        return sum(not _AMBIGUOUS_NUMBER.fullmatch(number) for number in numbers)

    if separator == ";" and comma_numbers and not point_numbers:
        return True
    return count_unambiguous(comma_numbers) > count_unambiguous(point_numbers)
