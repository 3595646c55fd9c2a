"""The record that every format is read into, before ids and orientation are known, and the limits on its size."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float64
from numpy.typing import NDArray

from jaxpl.errors import InputError, format_names
from jaxpl.memory import require_memory

MAX_CELLS = 1_000_000_000
MAX_ROWS = 20_000_000
MAX_COLUMNS = 5_000_000
MAX_TEXT_BYTES = 2**30
MAX_WORKBOOK_BYTES = 2**30

type Indices = NDArray[np.intp] | Sequence[int]


@dataclass
class RawTable:
    """A header and the cells below it, in the file's orientation."""

    path: Path
    column_names: list[str]
    numbers: Float64[np.ndarray, "rows columns"]  # NaN where a cell is missing or text
    is_text: Bool[np.ndarray, "rows columns"]  # where a cell is neither a number nor missing
    get_cells: Callable[[Indices], NDArray[np.object_]]  # the original strings of the given columns
    row_numbers: Indices  # from 1, as an editor or a spreadsheet shows them
    notes: list[str] = field(default_factory=list)
    zero_padded_columns: Collection[int] = ()  # those that may have a cell such as 007
    categories: dict[str, pd.CategoricalDtype] = field(default_factory=dict)  # the levels that the format declares
    is_binary: bool = False  # the format has no header row, and `skip_rows` does not apply
    features_in_rows: bool | None = None  # set if the format fixes the orientation
    is_array: bool = False  # the format is a numeric matrix, with samples in rows and any `ids` outside the columns
    ids: list[str] | None = None
    is_oriented: bool = False  # an array whose rows are samples, regardless of `features_in_rows`

    @classmethod
    def from_array(
        cls, path: Path, numbers: Float64[np.ndarray, "rows columns"], column_names: list[str], ids: list[str] | None
    ) -> Self:
        """Wrap a numeric matrix without copying it."""

        def get_cells(columns: Indices) -> NDArray[np.object_]:
            return numbers[:, columns].astype(str).astype(object)

        is_text = np.broadcast_to(False, numbers.shape)
        row_numbers = range(1, len(numbers) + 1)
        return cls(path, column_names, numbers, is_text, get_cells, row_numbers, is_binary=True, is_array=True, ids=ids)

    @property
    def row_count(self) -> int:
        return len(self.numbers)

    def get_column(self, column: int) -> list[str]:
        """Return the original strings of one column."""
        return self.get_cells([column])[:, 0].tolist()

    def has_text(self, column: int) -> bool:
        """Return whether any cell of `column` is neither a number nor missing."""
        return bool(self.is_text[:, column].any())

    def format_column_names(self, columns: Indices) -> str:
        """Return the names of `columns` for a message."""
        return format_names(self.column_names[column] for column in columns)

    def build_cell_error(self, row: int, column: int, problem: str) -> InputError:
        """Return an error whose message starts with the file, row number and column of a cell."""
        name = repr(self.column_names[column]) if self.column_names[column] else column + 1
        return InputError(f"{self.path}, row {self.row_numbers[row]}, column {name}: {problem}")


def require_table_memory(path: Path, shape: tuple[int, ...], bytes_per_cell: float) -> None:
    """Raise InputError if a dense table of `shape` is invalid or would not fit in memory."""
    validate_shape(path, shape)
    row_count, column_count = shape
    purpose = f"reading {path} as a dense table of {row_count:,} rows and {column_count:,} columns"
    require_memory(
        row_count * column_count * bytes_per_cell, purpose, "save a subset, such as the most variable features"
    )


def validate_shape(path: Path, shape: tuple[int, ...]) -> None:
    """Raise InputError unless `shape` is two-dimensional, not empty, and within the limits."""
    if len(shape) != 2:
        raise InputError(f"{path} holds an array of shape {shape}: save a table of rows and columns")
    row_count, column_count = shape
    if row_count > MAX_ROWS or column_count > MAX_COLUMNS or row_count * column_count > MAX_CELLS:
        raise InputError(
            f"{path} has {row_count:,} rows and {column_count:,} columns, above the limit of {MAX_ROWS:,} rows, "
            f"{MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells: save a subset"
        )
    if not row_count or not column_count:
        raise build_no_data_error(path)


def build_no_data_error(path: Path) -> InputError:
    """Return the error for a file without a data row."""
    return InputError(f"{path} holds no data: it needs a header and at least one row below it")
