"""Finds the features that stay text, and rejects text among a numeric feature's values."""

import re
import shlex

import numpy as np
from numpy.typing import NDArray

from jaxpl.families.discrete import MAX_LEVELS
from jaxpl.io.layout import Layout
from jaxpl.io.ordered_levels import find_scale
from jaxpl.io.raw_table import RawTable
from jaxpl.io.read_options import match_names

type CellsByFeature = dict[int, NDArray[np.object_]]  # by index among the features; NaN where missing

_FORMATTED_NUMBER = re.compile(r"[-+<>$€£(]?\s*\d[\d.,'\s]*[%$€£)-]?")  # 1,200 or 35% or <0.5


def read_text_features(layout: Layout, columns: NDArray[np.intp], feature_names: list[str]) -> CellsByFeature:
    """Return the cells of each feature that stays text. `columns` are the table's data columns."""
    if layout.table.is_array:
        return {}
    features = _read_labels(layout, columns, feature_names)
    if layout.features_in_rows:
        return features
    return features | _read_zero_padded_codes(layout.table, columns) | _read_long_integer_labels(layout, columns)


def is_mostly_numeric(text_cells: NDArray[np.object_], numbers: NDArray[np.float64]) -> bool:
    """Return whether a feature with these non-missing cells is meant to be numeric, so that its text is an error."""
    distinct_texts = set(text_cells)
    has_more_numbers = len(numbers) >= len(text_cells) or len(set(numbers)) >= len(distinct_texts)
    return has_more_numbers or all(map(_FORMATTED_NUMBER.fullmatch, distinct_texts))


def format_categorical_advice(name: str, labels: set[str], may_be_ordered: bool = True) -> str:
    """Return a sentence to append to an error if the column `name` could be a categorical feature, or else ""."""
    if not name or len(labels) > MAX_LEVELS:
        return ""
    advice = f". If its values are the levels of a feature, pass --family {shlex.quote(f'{name}=categorical')}"
    return f"{advice}, or list them in --ordered-levels (ordered_levels=)" if may_be_ordered else advice


def _read_labels(layout: Layout, columns: NDArray[np.intp], feature_names: list[str]) -> CellsByFeature:
    """Return the cells of each feature that has text. Raise InputError if such a feature is mostly numeric."""
    table = layout.table
    scales = layout.options.ordered_levels
    features = np.flatnonzero(table.is_text.take(columns, 1).any(axis=1 if layout.features_in_rows else 0))
    if not len(features):
        return {}
    if layout.features_in_rows:
        cells = table.get_cells(columns)[features]
        is_text = table.is_text[np.ix_(features, columns)]
        numbers = table.numbers[np.ix_(features, columns)]
    else:
        cells = table.get_cells(columns[features]).T
        is_text = table.is_text[:, columns[features]].T
        numbers = table.numbers[:, columns[features]].T
    categorical_names = match_names(layout.options.categorical_columns, feature_names).union(table.categories)
    cells_by_feature = {}
    for feature, feature_cells, text_mask, values in zip(features.tolist(), cells, is_text, numbers, strict=True):
        name = feature_names[feature]
        is_number = ~np.isnan(values)
        labels = set(feature_cells[text_mask | is_number])
        is_declared = name in categorical_names or (scales and find_scale(labels, scales))
        if not is_declared and is_mostly_numeric(feature_cells[text_mask], values[is_number]):
            sample = int(text_mask.argmax())
            row, column = (feature, columns[sample]) if layout.features_in_rows else (sample, columns[feature])
            problem = _describe_invalid_number(feature_cells[sample]) + format_categorical_advice(name, labels)
            raise table.build_cell_error(row, column, problem)
        cells_by_feature[feature] = np.where(text_mask | is_number, feature_cells, np.nan)
    return cells_by_feature


def _read_zero_padded_codes(table: RawTable, columns: NDArray[np.intp]) -> CellsByFeature:
    """Return the cells of each column of codes such as 007 and 012, which are labels and not quantities."""
    features = np.flatnonzero(np.isin(columns, list(table.zero_padded_columns)))
    if not len(features):
        return {}
    cells_by_feature = {}
    for feature, cells in zip(features.tolist(), table.get_cells(columns[features]).T, strict=True):
        is_number = ~np.isnan(table.numbers[:, columns[feature]])
        codes = set(cells[is_number])
        # A single 05 among 5 and 12 is a typing error.
        is_padded = all(code.isdecimal() and len(code) > 1 for code in codes) and any(code[0] == "0" for code in codes)
        if is_padded and not table.has_text(columns[feature]):
            cells_by_feature[feature] = np.where(is_number, cells, np.nan)
    return cells_by_feature


def _read_long_integer_labels(layout: Layout, columns: NDArray[np.intp]) -> CellsByFeature:
    """Return the cells of each categorical column whose labels float64 would merge, such as ids of 17 digits."""
    table = layout.table
    categorical_names = match_names(layout.options.categorical_columns, table.column_names)
    return {
        feature: np.where(np.isnan(table.numbers[:, column]), np.nan, table.get_cells([column])[:, 0])
        for feature, column in enumerate(columns.tolist() if categorical_names else ())
        if table.column_names[column] in categorical_names
        and (np.abs(table.numbers[:, column]) >= 2**53).any()
        and not table.has_text(column)
    }


def _describe_invalid_number(cell: str) -> str:
    if _FORMATTED_NUMBER.fullmatch(cell):
        advice = "write it with no thousands separator, unit or bracket, and with the file's decimal mark"
    else:
        advice = "fix the cell or leave it empty"
    return (
        f"{cell[:60]!r} is not a number: {advice}. If it means missing, list it in --missing-values "
        "(missing_values=); to leave the column out, use --exclude (exclude=)"
    )
