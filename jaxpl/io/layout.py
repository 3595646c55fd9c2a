"""Finds the column that holds the row labels: sample ids, or feature names."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from jaxpl.errors import format_names
from jaxpl.io.conventions import (
    ID_SUFFIX,
    MISSING_TOKENS,
    is_feature_header,
    is_id_header,
    is_sample_header,
    normalise_header,
)
from jaxpl.io.raw_table import RawTable
from jaxpl.io.read_options import ReadOptions


@dataclass
class Layout:
    """A table with its row labels and orientation, as far as they are known."""

    table: RawTable
    options: ReadOptions
    ignored_columns: list[int]  # empty columns, row counters and unused labels
    label_column: int | None = None
    labels: list[str] | None = None
    features_in_rows: bool | None = None  # None until it is inferred

    def get_sample_ids(self, features_in_rows: bool) -> set[str]:
        """Return the sample ids that the table has in the given orientation."""
        if features_in_rows:
            return {name for column, name in enumerate(self.table.column_names) if column != self.label_column} - {""}
        return set(self.labels or ())

    def set_orientation(self, features_in_rows: bool, reason: str) -> None:
        """Set an inferred orientation, and add `reason` to the notes."""
        self.features_in_rows = features_in_rows
        self.table.notes.append(f"Read {'features' if features_in_rows else 'samples'} in rows: {reason}.")

    def set_label_column(self, column: int) -> None:
        """Take the labels from `column`. The previous label column is ignored unless an option names it."""
        previous = self.label_column
        explicit_columns = self.options.explicit_columns
        if previous is not None and previous != column and self.table.column_names[previous] not in explicit_columns:
            self.ignored_columns.append(previous)
        self.label_column = column
        self.labels = self.table.get_column(column)


def find_layout(table: RawTable, options: ReadOptions) -> Layout:
    """Return the layout with its labels, and with its orientation if an option or the format fixes that."""
    features_in_rows = table.features_in_rows if options.features_in_rows is None else options.features_in_rows
    if table.is_array:
        return Layout(table, options, [], None, table.ids, bool(features_in_rows) and not table.is_oriented)
    names = table.column_names
    empty_columns = [column for column, name in enumerate(names) if not name and not any(table.get_column(column))]
    if empty_columns:
        column_numbers = format_names(column + 1 for column in empty_columns)
        table.notes.append(f"Skipped empty columns with no name: {column_numbers}.")
    layout = Layout(table, options, empty_columns, features_in_rows=features_in_rows)
    if options.id_column in names:
        first = next(column for column in range(len(names)) if column not in empty_columns)
        if not names[first] or _is_declared_label_column(table, first):
            layout.set_label_column(first)
            if features_in_rows is None and is_feature_header(names[first]):
                layout.set_orientation(True, f"they are labelled {names[first]!r}")
        layout.set_label_column(names.index(options.id_column))
    elif (label_column := _find_label_column(layout)) is not None:
        layout.set_label_column(label_column)
    return layout


def match_side_table_ids(side: Layout, layers: list[Layout]) -> None:
    """Label a side table by the column that shares the most ids with `layers`: the sample's, not the patient's."""
    table = side.table
    sample_ids = {
        sample_id
        for layer in layers
        for features_in_rows in (False, True)
        if layer.features_in_rows in (None, features_in_rows)
        for sample_id in layer.get_sample_ids(features_in_rows)
    }
    best_count = len(sample_ids.intersection(side.labels or ()))
    if table.is_array or best_count == len(sample_ids) or side.options.id_column in table.column_names:
        return
    id_headers = {layer.table.column_names[layer.label_column] for layer in layers if layer.label_column is not None}
    explicit_columns = side.options.explicit_columns
    candidates = [
        column
        for column, name in enumerate(table.column_names)
        if name not in explicit_columns
        and (name in id_headers or is_id_header(name) or column in table.zero_padded_columns or table.has_text(column))
    ]
    best_column = None
    for column, cells in zip(candidates, table.get_cells(candidates).T, strict=True):
        if (shared_count := len(sample_ids.intersection(cells))) > max(best_count, 1):
            best_count = shared_count
            best_column = column
    if best_column is not None:
        if side.labels and len(set(side.labels)) < len(side.labels):
            side.label_column = None  # repeated patient ids stay as data, because they may serve as groups
        side.set_label_column(best_column)
        side.features_in_rows = False
        table.notes.append(f"Matched the samples on column {table.column_names[best_column]!r}.")


def can_label_rows(table: RawTable, column: int, distinct_threshold: float) -> bool:
    """Return whether `column` holds text or integers, with more than `distinct_threshold` distinct values."""
    # In a first column headed 'id', even 10317.000001333 is a label.
    allows_fractions = (column == 0 and ID_SUFFIX.search(table.column_names[0])) or table.has_text(column)
    if not allows_fractions and (np.nan_to_num(table.numbers[:, column]) % 1).any():
        return False
    return len(set(table.get_column(column)) - {""}) > distinct_threshold


def _find_label_column(layout: Layout) -> int | None:
    """Return the index of the label column, if any. A row counter before it is added to `ignored_columns`."""
    table = layout.table
    explicit_columns = layout.options.explicit_columns
    columns = (column for column in range(len(table.column_names)) if column not in layout.ignored_columns)
    first = next(columns, 0)
    second = next(columns, None)
    name = table.column_names[first]
    if second is not None and _is_row_counter(layout, first, second):
        layout.ignored_columns.append(first)
        table.notes.append(f"Skipped the row numbers in column {first + 1}.")
        return second
    if not name or _is_declared_label_column(table, first):
        return first
    # Repeated ids are still ids, and are rejected later. A yes/no column headed 'patient' is data.
    if is_id_header(name) and name not in explicit_columns and can_label_rows(table, first, 2):
        return first
    if normalise_header(name) in ("chr", "chrom", "chromosome"):  # in BED, the name follows the start and the end
        for column in range(first + 1, min(first + 4, len(table.column_names))):
            if table.has_text(column) and can_label_rows(table, column, table.row_count / 2):
                return column
    if layout.features_in_rows and table.has_text(first):
        return first
    if (later := _find_later_label_column(table, first, explicit_columns)) is not None or layout.features_in_rows:
        return later
    if name in explicit_columns or not _resembles_ids(table, first):
        return None
    table.notes.append(f"Took column {name!r} as ids; naming it in --columns (columns=) keeps it as data.")
    return first


def _find_later_label_column(table: RawTable, first: int, explicit_columns: set[str]) -> int | None:
    """Search the columns after `first`, where a header is weaker evidence: 'protein' may be a measurement."""
    for column, name in enumerate(table.column_names):
        if column == first or name in explicit_columns:
            continue
        if is_feature_header(name):
            if table.has_text(column) and not table.has_text(first) and _is_declared_label_column(table, column):
                return column
        elif is_id_header(name):
            is_unambiguous = ID_SUFFIX.search(name) and is_sample_header(name)
            if can_label_rows(table, column, max(2, table.row_count / 2 if is_unambiguous else table.row_count - 1)):
                return column
    return None


def _is_row_counter(layout: Layout, first: int, second: int) -> bool:
    """Return whether the column `first` only numbers the rows, and `second` labels them."""
    table = layout.table
    name = table.column_names[first]
    if layout.features_in_rows and not is_feature_header(name):
        is_range = table.numbers[0, first] in (0, 1) and (np.diff(table.numbers[:, first]) == 1).all()
        if is_range and table.has_text(second) and can_label_rows(table, second, table.row_count / 2):
            return True
    # pandas and R number the rows even if the table has a label column.
    return not name and _are_increasing_integers(table.get_column(first)) and _is_declared_label_column(table, second)


def _is_declared_label_column(table: RawTable, column: int) -> bool:
    """Return whether the header of `column` declares labels, and most of its values are distinct."""
    name = table.column_names[column]
    return (is_id_header(name) or is_feature_header(name)) and can_label_rows(table, column, table.row_count / 2)


def _resembles_ids(table: RawTable, column: int) -> bool:
    """Return whether `column` holds mostly distinct text or zero-padded numbers, or 10 or more increasing integers."""
    cells = table.get_column(column)
    if table.is_text[:, column].mean() > 0.5:
        return len(set(cells) - MISSING_TOKENS) > max(2, 0.8 * len(cells))
    is_zero_padded = all(map(str.isdecimal, cells)) and any(len(cell) > 1 and cell[0] == "0" for cell in cells)
    if is_zero_padded and len(set(cells)) > len(cells) / 2:
        return True
    return len(cells) >= 10 and _are_increasing_integers(cells)


def _are_increasing_integers(cells: list[str]) -> bool:
    are_integers = all(cell.isdecimal() and len(cell) < 20 for cell in cells)
    return are_integers and all(previous < value for previous, value in pairwise(map(int, cells)))
