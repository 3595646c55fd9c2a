"""Reads the files that describe features: annotations, regulators, pairs to test, alphas and penalty weights."""

import argparse
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile, zip_longest
from pathlib import Path
from typing import Any

import pandas as pd

from jaxpl.cli.flag_values import is_file, parse_keyed_values, parse_value
from jaxpl.data.alignment import SINGLE_LAYER
from jaxpl.errors import InputError, format_names
from jaxpl.graph.matching import match_by_name
from jaxpl.io.conventions import is_feature_header, normalise_header
from jaxpl.io.delimited_text import read_list_rows
from jaxpl.io.formats import open_table, translate_read_errors
from jaxpl.io.raw_table import RawTable
from jaxpl.io.read_options import ReadOptions
from jaxpl.io.workbooks import is_workbook, read_sheet_rows

_REGULATOR_HEADER = re.compile(r"(name|id|source|regulator|tf|transcriptionfactor)s?")
_MAX_TITLE_ROWS = 5


def read_annotations(arguments: argparse.Namespace, data: Any) -> pd.DataFrame | None:
    """Return the table of --annotations. It is validated against `data` now, so that an error precedes the fit."""
    path = arguments.annotations
    label = arguments.label
    if path is None:
        if label is not None:
            raise InputError("--label names a column of the annotations: give their file with --annotations")
        return None
    annotations = _read_annotation_table(path, arguments.encoding)
    if label is not None and label not in annotations:
        raise InputError(f"{path} has no column {label!r}; there are {format_names(annotations, 20)}")
    layers = data if isinstance(data, Mapping) else {SINGLE_LAYER: getattr(data, "matrix", data)}
    features = [(str(name), layer_name) for layer_name, layer in layers.items() for name in layer.columns]
    nodes = pd.DataFrame(features, columns=["name", "layer"])
    matched, _ = match_by_name(annotations, nodes, f"the annotations in {path}", "label")
    if label is not None and label not in matched:
        raise InputError(f"--label {label} holds the feature names: choose from {format_names(matched, 20)}")
    return annotations


def read_regulators(items: list[str], feature_names: Iterable[str], encoding: str | None) -> list[str] | None:
    """Return the regulators that `items` name, directly or through a file; None without items."""
    if not items:
        return None
    known_names = set(feature_names)
    regulators = []
    for item in items:
        path = os.path.expanduser(item)
        regulators += _read_regulator_file(Path(path), known_names, encoding) if is_file(path) else [item]
    return regulators


def read_pairs(values: list[str], encoding: str | None) -> pd.DataFrame | list[list[str]]:
    """Return --pairs: a file with the columns source and target, or items such as `rna:protein`."""
    if len(values) == 1 and is_file(values[0]):
        return _build_record_frame(_open_file(values[0], encoding))
    pairs = [[end.strip() for end in item.split(":")] for value in values for item in value.split(",")]
    if invalid := [":".join(pair) for pair in pairs if len(pair) != 2]:
        raise InputError(
            f"--pairs takes one file, or items such as rna:protein, and {format_names(invalid)} is neither"
        )
    return pairs


def read_alpha(text: str, encoding: str | None) -> float | pd.Series:
    """Return --alpha: a number, or a file with the columns name and alpha."""
    if not is_file(text):
        return parse_value("alpha", text, float)
    return _read_records(text, ["name"], "alpha", encoding).set_index("name")["alpha"]


def read_penalty_weights(items: list[str], encoding: str | None) -> object:
    """Return --penalty-weights: a table of pairs, a mapping by edge class, a list of those, or None."""
    class_items = [item for item in items if "=" in item and not is_file(item)]
    paths = [item for item in items if item not in class_items]
    parts: list[object] = [_read_records(path, ["source", "target"], "penalty_weight", encoding) for path in paths]
    if class_weights := parse_keyed_values("penalty_weights", class_items, float):
        parts.append(class_weights)
    return parts[0] if len(parts) == 1 else parts or None


def _open_file(path: str, encoding: str | None) -> RawTable:
    return open_table(Path(path).expanduser(), ReadOptions(encoding=encoding))


def _build_record_frame(table: RawTable) -> pd.DataFrame:
    """Return every cell as text, under headers in snake case."""
    headers = ["_".join(name.lower().split()) for name in table.column_names]
    return pd.DataFrame(table.get_cells(range(len(headers))), columns=headers)


def _read_records(path: str, text_headers: Sequence[str], number_header: str, encoding: str | None) -> pd.DataFrame:
    """Return a table that must have the columns `text_headers`, and numbers in the column `number_header`."""
    table = _open_file(path, encoding)
    records = _build_record_frame(table)
    if absent := [header for header in (*text_headers, number_header) if header not in records]:
        raise InputError(f"{path} lacks the columns {format_names(absent)}; it has {format_names(table.column_names)}")
    column = list(records.columns).index(number_header)
    if table.has_text(column):
        row = int(table.is_text[:, column].argmax())
        raise table.build_cell_error(row, column, f"{records.iat[row, column]!r} is not a number")
    return records.assign(**{number_header: table.numbers[:, column]})


def _read_annotation_table(path: str, encoding: str | None) -> pd.DataFrame:
    """Return the table in the file's orientation. Numeric columns become float64 unless they are zero-padded ids."""
    table = _open_file(path, encoding)
    frame = pd.DataFrame(table.get_cells(range(len(table.column_names))))
    for column in frame:
        if not (table.has_text(column) or frame[column].str.match(r"0\d").any()):
            frame[column] = table.numbers[:, column]
    return frame.set_axis([name or f"column {index + 1}" for index, name in enumerate(table.column_names)], axis=1)


def _read_regulator_file(path: Path, feature_names: set[str], encoding: str | None) -> list[str]:
    """Return the cells below any header in the column that holds the most of `feature_names`."""
    with translate_read_errors(path):
        rows = read_sheet_rows(path, ReadOptions(), [], 1) if is_workbook(path) else read_list_rows(path, encoding)
    if not rows:
        raise InputError(f"{path} names no regulators: list one on each line")
    columns = zip_longest(*map(rows.get_row, range(len(rows))), fillvalue="")
    names = max(columns, key=lambda column: len(feature_names.intersection(column)))
    leading_names = takewhile(lambda name: name not in feature_names, names[:_MAX_TITLE_ROWS])
    header_rows = [row for row, name in enumerate(leading_names) if _is_regulator_header(name)]
    return [name for name in names[max(header_rows, default=-1) + 1 :] if name]


def _is_regulator_header(name: str) -> bool:
    return is_feature_header(name) or bool(_REGULATOR_HEADER.fullmatch(normalise_header(name)))
