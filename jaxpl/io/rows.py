"""Rows of delimited text or of a worksheet, normalised to tab-separated lines without quoting."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Bool, Int, Shaped
from numpy.typing import NDArray

from jaxpl.io.raw_table import Indices

COMMENT_PREFIXES = ("#", "!", "```")


@dataclass(frozen=True)
class Rows:
    """Rows that may differ in width. One string per row takes a fraction of the memory of one per cell."""

    lines: Shaped[np.ndarray, " rows"]  # of Python strings
    row_numbers: Int[np.ndarray, " rows"]  # from 1, as an editor or a spreadsheet shows them
    widths: Int[np.ndarray, " rows"]
    is_blank: Bool[np.ndarray, " rows"]

    @classmethod
    def from_lines(cls, lines_by_number: dict[int, str]) -> Self:
        """Collect tab-separated lines, keyed by row number."""
        lines = list(lines_by_number.values())
        return cls(
            np.array(lines, object),
            np.fromiter(lines_by_number, np.intp),
            np.array([line.count("\t") + 1 for line in lines], np.intp),
            np.array([not line or line.isspace() for line in lines], bool),
        )

    def __len__(self) -> int:
        return len(self.lines)

    def select(self, index: slice | np.ndarray) -> Self:
        """Return the rows that a slice, a mask or an index array selects."""
        return type(self)(self.lines[index], self.row_numbers[index], self.widths[index], self.is_blank[index])

    def get_row(self, row: int, max_width: int | None = None) -> list[str]:
        """Return the stripped cells of one row, or its first `max_width`."""
        return [cell.strip() for cell in self.lines[row].split("\t", max_width or -1)[:max_width]]

    def get_columns(self, columns: Indices) -> NDArray[np.object_]:
        """Return the stripped cells of `columns`, which every row must have, with shape (rows, columns)."""
        indices = list(map(int, columns))
        split_count = max(indices, default=0) + 1
        split_lines = (line.split("\t", split_count) for line in self.lines)
        cells = [row_cells[index].strip() for row_cells in split_lines for index in indices]
        return np.array(cells, object).reshape(len(self), len(indices))

    def flag_prefixes(self, prefixes: tuple[str, ...]) -> Bool[np.ndarray, " rows"]:
        """Return the mask of rows that start with one of `prefixes`."""
        return np.array([line.startswith(prefixes) for line in self.lines], bool)


def join_cells(cells: Iterable[str]) -> str:
    """Return `cells` as one tab-separated line. Tabs and line breaks within a cell become spaces."""
    return "\0".join(cells).replace("\t", " ").replace("\n", " ").replace("\r", " ").replace("\0", "\t")
