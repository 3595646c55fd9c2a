"""Reads several files on the same samples: layers of features, and side tables such as covariates."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Bool

from jaxpl.errors import InputError, format_names
from jaxpl.io.cells import parse_number
from jaxpl.io.conventions import is_id_header, normalise_header
from jaxpl.io.formats import open_table
from jaxpl.io.frame import build_frame, build_placeholder_frame
from jaxpl.io.layout import Layout, find_layout, match_side_table_ids
from jaxpl.io.long_tables import reject_long_table
from jaxpl.io.missing_values import blank_row_missing_values
from jaxpl.io.ordered_levels import apply_ordered_levels
from jaxpl.io.orientation import infer_orientation, resolve_orientations
from jaxpl.io.raw_table import RawTable
from jaxpl.io.read_options import ReadOptions, match_names
from jaxpl.io.workbooks import is_workbook

type FilePath = str | os.PathLike[str]


def read_layers(
    paths: Mapping[str, FilePath],
    options: ReadOptions,
    *,
    side_tables: Mapping[str, tuple[FilePath, Sequence[str]]] | None = None,
    skip_rows: Mapping[FilePath, Sequence[int]] | None = None,
    placeholders: Mapping[str, RawTable] | None = None,
) -> dict[str, pd.DataFrame]:
    """Read several files. One whose orientation is ambiguous takes it from the ids that it shares with another.

    Parameters
    ----------
    paths
        The file of each layer.
    options
        A name in `columns` or `exclude` need only be in one file. A file that `columns` does not match is kept whole.
    side_tables
        For each key, a file and its requested columns; all columns are read if it has none of those.
    skip_rows
        The row numbers to skip in each file.
    placeholders
        The names of layers that are already open. Their frames hold no values.

    Returns
    -------
    dict
        A frame with samples in rows for each key of `paths` and `side_tables`.
    """
    side_tables = side_tables or {}
    placeholders = placeholders or {}
    if conflicts := paths.keys() & side_tables.keys():
        raise InputError(f"a layer cannot be named {format_names(sorted(conflicts))}: give it another name")
    files = [*paths.values(), *(path for path, _ in side_tables.values())]
    if options.sheet is not None and not any(is_workbook(Path(path)) for path in files):
        raise InputError(f"--sheet (sheet=) is for workbooks, not {format_names(files)}: leave it out")

    def read_layout(path: FilePath, file_options: ReadOptions) -> Layout:
        file_options = replace(file_options, skip_rows=(skip_rows or {}).get(path, ()))
        return find_layout(open_table(Path(path).expanduser(), file_options), file_options)

    layers = {
        name: find_layout(placeholders[name], options) if name in placeholders else read_layout(path, options)
        for name, path in paths.items()
    }
    sides = {
        name: read_layout(path, _build_side_options(options, path, columns, list(layers.values())))
        for name, (path, columns) in side_tables.items()
    }
    tables = [layout.table for layout in (layers | sides).values()]
    _validate_names([layer.table for layer in layers.values()], options.columns, "--columns (columns=)")
    _validate_names(tables, options.exclude, "--exclude (exclude=)")
    if options.id_column is not None:
        _validate_names(tables, [str(options.id_column)], "--id-column (id_column=)", allows_patterns=False)
    _orient_tables(list(layers.values()), list(sides.values()), options)
    loaded = [layout for name, layout in (layers | sides).items() if name not in placeholders]
    _apply_feature_missing_values(loaded, tables, options)

    frames = {
        name: build_placeholder_frame(layer, _select_columns(layer))
        if name in placeholders
        else build_frame(layer, _select_columns(layer), options.explicit_columns)
        for name, layer in layers.items()
    }
    apply_ordered_levels([frames[name] for name in layers if name not in placeholders], options)
    for name, side in sides.items():
        column_names = side.table.column_names
        if len(side.options.missing_values) < len(options.missing_values) and (side.table.numbers == 0).any():
            side.table.notes.append("Kept 0 as a value: --missing-values 0 is for the data alone.")
        frames[name] = build_frame(side, side.options.select_columns(column_names), set(column_names))
    return frames


def _build_side_options(
    options: ReadOptions, path: FilePath, columns: Sequence[str], layers: list[Layout]
) -> ReadOptions:
    """Return the options that apply to the side table at `path`."""
    layer_columns = [name for layer in layers for name in layer.table.column_names]
    layer_workbooks = [layer.table.path for layer in layers if is_workbook(layer.table.path)]
    return replace(
        options,
        features_in_rows=None,
        separator=None,
        # In a layer, 0 may mean not detected. In a dose or a sex it is a value.
        missing_values=[code for code in options.missing_values if parse_number(code) != 0],
        columns=columns,
        families={},
        # A column may be excluded from the layers because it is a covariate.
        exclude=[pattern for pattern in options.exclude if not match_names([pattern], layer_columns)],
        # In a layer's workbook, `sheet` names the layer.
        sheet=None if Path(path).expanduser() in layer_workbooks else options.sheet,
        requires_sheet=not layer_workbooks,
    )


def _validate_names(
    tables: list[RawTable], requested: Sequence[str], option_name: str, allows_patterns: bool = True
) -> None:
    """Raise InputError if a requested name or pattern matches no column of any table."""
    if not requested:
        return
    column_names = list(dict.fromkeys(name for table in tables for name in table.column_names if name))
    for name in sorted(set(requested).difference(column_names)):
        if not (allows_patterns and match_names([name], column_names)):
            files = " or ".join(dict.fromkeys(str(table.path) for table in tables))
            raise InputError(
                f"{option_name}: no column of {files} matches {name!r}; there are {format_names(column_names, 8)}"
            )


def _orient_tables(layers: list[Layout], sides: list[Layout], options: ReadOptions) -> None:
    """Set every orientation, and reject layers that are not one value per sample and feature."""
    side_columns = {name for side in sides for name in side.table.column_names}
    for layer in layers:
        if options.columns:  # a covariate outside `columns` is still read from a layer, unless a side table has it
            trait_columns = [name for name in options.trait_columns if name not in side_columns]
            layer.options = replace(layer.options, trait_columns=trait_columns)
        _validate_maxquant_options(layer.table, options)
        infer_orientation(layer)
        reject_long_table(layer)
    for side in sides:
        match_side_table_ids(side, layers)
        infer_orientation(side)
    resolve_orientations(layers, sides)


def _apply_feature_missing_values(layouts: list[Layout], tables: list[RawTable], options: ReadOptions) -> None:
    """Apply `column_missing_values` to features in rows. Each key must match such a row, or a column of `tables`."""
    row_labels: list[str] = []
    for layout in layouts:
        if options.column_missing_values and layout.features_in_rows and layout.labels:
            blank_row_missing_values(layout.table, options, layout.labels)
            row_labels += layout.labels
    column_keys = [key for key in options.column_missing_values if not match_names([key], row_labels)]
    _validate_names(tables, column_keys, "--missing-values (missing_values=)")


def _select_columns(layout: Layout) -> Bool[np.ndarray, " columns"]:
    """Return the mask of a layer's requested columns, and unset a label column of repeats that is not meant as ids."""
    table = layout.table
    options = layout.options
    labels = layout.labels or []
    is_selected = options.select_columns(table.column_names)
    # Unique ids stay even if they are excluded, because layers are joined on them.
    if layout.label_column is not None and len(set(labels) - {""}) < len(labels):
        header = table.column_names[layout.label_column]
        is_guessed = not layout.features_in_rows and header not in ("", options.id_column) and not is_id_header(header)
        is_excluded = header in match_names(options.exclude, table.column_names)
        is_trait = header in options.trait_columns and not layout.features_in_rows
        if is_trait or (not is_selected[layout.label_column] and (is_guessed or is_excluded)):
            is_selected[layout.label_column] = is_trait
            layout.label_column = None
            layout.labels = None
    unselected = np.flatnonzero(~is_selected).tolist()
    if omitted := [column for column in unselected if column != layout.label_column and table.column_names[column]]:
        table.notes.append(f"Left out as asked: {table.format_column_names(omitted)}.")
    return is_selected


def _validate_maxquant_options(table: RawTable, options: ReadOptions) -> None:
    """Require `columns` for MaxQuant output, which has several measures of every sample."""
    if "majorityproteinids" not in map(normalise_header, table.column_names[:3]):
        return
    headers = list(map(normalise_header, table.column_names))
    if not match_names(options.columns, table.column_names) and {"peptides", "qvalue"}.intersection(headers):
        prefixes = (name[: len("LFQ intensity ")] for name in table.column_names)
        prefix = next((prefix for prefix in prefixes if normalise_header(prefix) == "lfqintensity"), "Intensity?")
        raise InputError(
            f"{table.path} is MaxQuant output, with several measures of each sample and 0 for not detected: "
            f"pass --columns '{prefix}*' --missing-values 0 (columns=['{prefix}*'], missing_values=['0'])"
        )
    if not any("0" in codes for codes in (options.missing_values, *options.column_missing_values.values())):
        table.notes.append("MaxQuant writes 0 for not detected: consider --missing-values 0 (missing_values=).")
    flag_columns = [column for column, header in enumerate(headers) if header in ("reverse", "potentialcontaminant")]
    if flagged_count := int(table.is_text[:, flag_columns].any(axis=1).sum()):
        table.notes.append(f"Kept {flagged_count:,} protein groups that are marked as reverse hits or contaminants.")
