"""Builds the DataFrame, with samples in rows, from a table whose layout is known."""

import shlex
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Bool
from numpy.typing import NDArray

from jaxpl.errors import InputError, format_names
from jaxpl.io.conventions import ID_SUFFIX, UNASSIGNED_READS, is_annotation_header
from jaxpl.io.layout import Layout, can_label_rows
from jaxpl.io.raw_table import RawTable
from jaxpl.io.text_features import format_categorical_advice, is_mostly_numeric, read_text_features

_MAX_EXTRA_HEADER_ROWS = 5


def build_frame(layout: Layout, is_selected: Bool[np.ndarray, " columns"], explicit_columns: set[str]) -> pd.DataFrame:
    """Return the selected columns as a frame, less ids and annotations that are not in `explicit_columns`."""
    table = layout.table
    columns = _find_data_columns(layout, is_selected, explicit_columns)
    if not table.is_binary:
        _reject_extra_header_rows(layout, columns)
    column_names = _get_column_names(table, columns)
    is_contiguous = columns[-1] - columns[0] + 1 == len(columns)  # the usual case, which needs no copy
    numbers = table.numbers[:, columns[0] : columns[-1] + 1] if is_contiguous else table.numbers[:, columns]
    _reject_infinite_values(table, numbers, columns)
    if layout.features_in_rows:
        sample_ids = pd.Index(column_names)
        feature_names = _build_feature_names(layout)
        numbers = numbers.T
    else:
        sample_ids = _build_sample_index(layout)
        feature_names = column_names
    frame = pd.DataFrame(numbers, index=sample_ids, columns=feature_names, copy=False)
    if text_features := read_text_features(layout, columns, feature_names):
        text_frame = pd.DataFrame({feature_names[index]: cells for index, cells in text_features.items()}, sample_ids)
        text_frame = text_frame.astype({name: dtype for name, dtype in table.categories.items() if name in text_frame})
        frame = pd.concat([frame.drop(columns=text_frame.columns), text_frame], axis=1)[feature_names]
    if unassigned := sorted(UNASSIGNED_READS.intersection(feature_names) - explicit_columns):
        frame = frame.drop(columns=unassigned)
        table.notes.append(f"Set aside the counts of reads that belong to no gene: {format_names(unassigned)}.")
    frame.attrs["notes"] = table.notes
    return frame


def build_placeholder_frame(layout: Layout, is_selected: Bool[np.ndarray, " columns"]) -> pd.DataFrame:
    """Return the ids, selected names and notes of a matrix that stays in its file. The cells are one broadcast NaN."""
    table = layout.table
    names = [table.column_names[column] for column in _find_data_columns(layout, is_selected, set())]
    frame = pd.DataFrame(np.broadcast_to(np.nan, (table.row_count, len(names))), table.ids, names, copy=False)
    frame.attrs["notes"] = table.notes
    return frame


def _find_data_columns(
    layout: Layout, is_selected: Bool[np.ndarray, " columns"], explicit_columns: set[str]
) -> NDArray[np.intp]:
    table = layout.table
    is_data = is_selected.copy()
    is_data[layout.ignored_columns] = False
    if layout.label_column is not None:
        is_data[layout.label_column] = False
    if not table.is_array:
        find_metadata = _find_annotation_columns if layout.features_in_rows else _find_extra_id_columns
        candidates = find_metadata(table, np.flatnonzero(is_data))
        if metadata_columns := [column for column in candidates if table.column_names[column] not in explicit_columns]:
            is_data[metadata_columns] = False
            description = "annotation" if layout.features_in_rows else "further id"
            table.notes.append(f"Set aside {description} columns: {table.format_column_names(metadata_columns)}.")
    if not is_data.any():
        raise InputError(f"{table.path} has no data columns left: check --columns and --exclude")
    return np.flatnonzero(is_data)


def _find_annotation_columns(table: RawTable, columns: NDArray[np.intp]) -> list[int]:
    """Return the columns that describe the features: those with a known header, or text beside numeric columns."""
    has_text = np.array(table.is_text.any(axis=0))
    is_mostly_text = has_text.copy()
    number_counts = (~np.isnan(table.numbers[:, has_text])).sum(axis=0)
    is_mostly_text[has_text] = table.is_text[:, has_text].sum(axis=0) > number_counts
    has_numeric_columns = not is_mostly_text[columns].all()

    def is_text_column(column: int) -> bool:
        values = table.numbers[:, column]
        text_cells = table.get_cells([column])[table.is_text[:, column], 0]
        return not is_mostly_numeric(text_cells, values[~np.isnan(values)])

    return [
        column
        for column in columns.tolist()
        if is_annotation_header(table.column_names[column])
        or (has_numeric_columns and is_mostly_text[column] and is_text_column(column))
    ]


def _find_extra_id_columns(table: RawTable, columns: NDArray[np.intp]) -> list[int]:
    """Return the id columns other than the index, such as the patient's beside the sample's."""
    return [
        column
        for column in columns.tolist()
        if ID_SUFFIX.search(table.column_names[column]) and can_label_rows(table, column, 2)
    ]


def _reject_extra_header_rows(layout: Layout, columns: NDArray[np.intp]) -> None:
    """Raise InputError if rows of text, such as units or questions, precede the numbers."""
    table = layout.table
    if not table.is_text[0, columns].any():
        return
    row_count = 0 if layout.features_in_rows else _count_leading_text_rows(table)
    problem = "text where the rows below have numbers"
    if not row_count and layout.labels and not layout.labels[0]:
        row_count = 1
        problem = "text but no id"
    if not row_count:
        return
    row_numbers = [int(number) for number in table.row_numbers[:row_count]]
    if row_count == 1:
        subject = f"row {row_numbers[0]} has"
        row_range = str(row_numbers[0])
    else:
        subject = f"rows {row_numbers[0]} to {row_numbers[-1]} have"
        row_range = f"{row_numbers[0]}-{row_numbers[-1]}"
    raise InputError(
        f"{table.path}, {subject} {problem}, like units or a second header: pass --skip-rows {row_range} "
        f"(skip_rows={row_numbers}), or among several files --skip-rows {shlex.quote(f'{table.path}={row_range}')}. "
        "If the text means missing, list it in --missing-values (missing_values=)"
    )


def _count_leading_text_rows(table: RawTable) -> int:
    """Return the number of leading rows that have text, and no number, in the columns that are numeric below."""
    leading = slice(min(_MAX_EXTRA_HEADER_ROWS, table.row_count // 2))
    below = slice(leading.stop, 100)
    is_numeric = ~table.is_text[below].any(axis=0) & ~np.isnan(table.numbers[below]).all(axis=0)
    has_no_number = np.isnan(table.numbers[leading, is_numeric]).all(axis=1)
    has_several_texts = table.is_text[leading, is_numeric].sum(axis=1) > 1
    return int(np.cumprod(has_no_number & has_several_texts).sum())


def _get_column_names(table: RawTable, columns: NDArray[np.intp]) -> list[str]:
    """Return the names of `columns`. Raise InputError if one is blank or repeated."""
    names = [table.column_names[column] for column in columns.tolist()]
    if "" in names:
        raise InputError(f"{table.path}, column {columns[names.index('')] + 1} has no name: add one")
    if duplicate := _find_first_duplicate(names):
        first, second = columns[list(duplicate)] + 1
        raise InputError(
            f"{table.path}: the header has {names[duplicate[0]]!r} in both column {first} and column {second}: "
            "give each column a unique name, in one header row"
        )
    return names


def _find_first_duplicate(labels: Sequence[str]) -> tuple[int, int] | None:
    """Return the indices of the first two occurrences of the first label that repeats."""
    repeats = np.flatnonzero(pd.Index(labels, dtype=object).duplicated())
    return (labels.index(labels[int(repeats[0])]), int(repeats[0])) if len(repeats) else None


def _build_sample_index(layout: Layout) -> pd.Index:
    """Return the sample ids, or a range if there are none. Raise InputError if one is blank or repeated."""
    table = layout.table
    ids = layout.labels
    column = layout.label_column
    if ids is None:
        return pd.RangeIndex(table.row_count)
    header = "" if column is None else table.column_names[column]

    def build_error(row: int, problem: str) -> InputError:
        if column is None:
            return InputError(f"{table.path}, row {table.row_numbers[row]}: {problem}")
        return table.build_cell_error(row, column, problem)

    if "" in ids:
        advice = "remove the row" if table.is_binary else "skip the row with --skip-rows (skip_rows=)"
        raise build_error(ids.index(""), f"the sample has no id: add one, or {advice}")
    if duplicate := _find_first_duplicate(ids):
        first, second = duplicate
        raise build_error(
            second,
            f"sample id {ids[first]!r} is also in row {table.row_numbers[first]}: give each row a unique id, "
            "take the ids from another column with --id-column (id_column=), "
            "or do without ids by naming the column in --exclude (exclude=). If it names subjects who were measured "
            f"repeatedly, name it in --groups{format_categorical_advice(header, set(ids), may_be_ordered=False)}",
        )
    return pd.Index(ids, name=header or None)


def _build_feature_names(layout: Layout) -> list[str]:
    """Return the row labels, with the row number added to repeated or blank ones, which public files often have."""
    table = layout.table
    if layout.labels is None:
        return list(map(str, range(table.row_count)))
    ambiguous = {label for label, count in Counter(layout.labels).items() if count > 1 or not label}
    if ambiguous:
        table.notes.append(
            f"Added the row number to repeated or blank feature names: {format_names(sorted(ambiguous))}."
        )
    return [
        f"{label} (row {row_number})".lstrip() if label in ambiguous else label
        for label, row_number in zip(layout.labels, table.row_numbers, strict=True)
    ]


def _reject_infinite_values(table: RawTable, numbers: NDArray[np.float64], columns: NDArray[np.intp]) -> None:
    if (is_infinite := np.isinf(numbers)).any():
        row, index = divmod(int(is_infinite.argmax()), len(columns))
        value = numbers[row, index]
        problem = f"the value is infinite: fix the cell, or pass --missing-values={value} (missing_values=['{value}'])"
        raise table.build_cell_error(row, columns[index], problem)
