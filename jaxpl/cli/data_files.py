"""Reads the data files, and the per-sample columns that --covariates, --groups, --strata and --by name."""

import argparse
import csv
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from jaxpl.cli.flag_values import is_file, parse_missing_values, parse_skip_rows, split_items, split_layer_argument
from jaxpl.cli.single_cell_files import build_placeholder, open_matrices, split_traits
from jaxpl.data.alignment import SampleAlignment
from jaxpl.data.matrix import Matrix
from jaxpl.data.stacking import STACKING_ADVICE, have_same_features
from jaxpl.errors import InputError, format_names
from jaxpl.families import Categorical
from jaxpl.io.layers import FilePath, read_layers
from jaxpl.io.read_options import ReadOptions
from jaxpl.io.single_cell_formats import is_single_cell_file

_LABEL_OPTIONS = ("groups", "strata", "by")
_PER_SAMPLE_OPTIONS = ("covariates", *_LABEL_OPTIONS)


class DataFiles(NamedTuple):
    """The content of the files that a command names."""

    layers: dict[str, pd.DataFrame | Matrix]
    per_sample_tables: dict[str, pd.DataFrame | None]  # by option name
    notes: list[str]  # on the side tables


class _ColumnSources(NamedTuple):
    """The items of one per-sample option."""

    paths: dict[str, str]  # of side tables, by a key that is unique among all options
    column_names: list[str]


def read_data_files(arguments: argparse.Namespace, families: dict[str, str]) -> DataFiles:
    """Read the layers and the side tables. `families` is the parsed --family."""
    layer_paths: dict[str, str] = {}
    for name, path in map(split_layer_argument, arguments.files):
        _add_layer_path(layer_paths, name, path)
    sources = {option: _parse_sources(option, getattr(arguments, option, None)) for option in _PER_SAMPLE_OPTIONS}
    side_files = {key: (path, source.column_names) for source in sources.values() for key, path in source.paths.items()}
    options = _build_read_options(arguments, sources, families)
    skip_rows = parse_skip_rows(arguments.skip_rows, layer_paths, [path for path, _ in side_files.values()])
    layer_paths, matrices = _open_single_cell_files(arguments, layer_paths, options, skip_rows)
    placeholders = {name: build_placeholder(Path(layer_paths[name]), matrix) for name, matrix in matrices.items()}
    frames = read_layers(layer_paths, options, side_tables=side_files, skip_rows=skip_rows, placeholders=placeholders)
    layers = {name: frames[name] for name in layer_paths}
    side_tables = {}
    notes = []
    for key, (path, _) in side_files.items():
        notes += [f"{path}: {note}" for note in frames[key].attrs["notes"]]
        side_tables[key] = _align_side_table(path, frames[key], layers, notes)
    for name, matrix in matrices.items():  # a matrix's per-sample columns are looked up in its `obs`
        matrices[name], layers[name] = split_traits(matrix, layers[name], options.trait_columns)
    tables = {option: _collect_columns(option, sources, side_tables, layers) for option in sources}
    if options.trait_columns:
        layers = {name: layer.drop(columns=options.trait_columns, errors="ignore") for name, layer in layers.items()}
    return DataFiles({**layers, **matrices}, tables, list(dict.fromkeys(notes)))


def _add_layer_path(layer_paths: dict[str, str], name: str, path: str) -> None:
    if name in layer_paths:
        raise InputError(
            f"two files would both be the layer {name!r}: name them, as in first={layer_paths[name]} second={path}"
        )
    layer_paths[name] = path


def _parse_sources(option: str, values: list[str] | None) -> _ColumnSources:
    items = split_items(values)
    paths = {f"--{option} {item}": item for item in items if is_file(item)}
    return _ColumnSources(paths, [item for item in items if item not in paths.values()])


def _build_read_options(
    arguments: argparse.Namespace, sources: Mapping[str, _ColumnSources], families: dict[str, str]
) -> ReadOptions:
    missing_values = parse_missing_values(arguments.missing_values)
    return ReadOptions(
        features_in_rows=arguments.features_in_rows,
        missing_values=missing_values.pop("", []),
        column_missing_values=missing_values,
        columns=split_items(arguments.columns),
        exclude=split_items(arguments.exclude),
        sheet=arguments.sheet,
        id_column=arguments.id_column,
        ordered_levels=list(csv.reader(arguments.ordered_levels or (), skipinitialspace=True)),
        encoding=arguments.encoding,
        separator=arguments.separator,
        trait_columns=[name for source in sources.values() for name in source.column_names],
        categorical_columns=[
            *(key for key, family in families.items() if key and family == Categorical.name),
            *(name for option in _LABEL_OPTIONS for name in sources[option].column_names),
        ],
        families=families,
    )


def _open_single_cell_files(
    arguments: argparse.Namespace, paths: dict[str, str], options: ReadOptions, skip_rows: dict[FilePath, list[int]]
) -> tuple[dict[str, str], dict[str, Matrix]]:
    """Return `paths` with each MuData replaced by its modalities, and the matrix of every single-cell layer."""
    layer_paths: dict[str, str] = {}
    matrices: dict[str, Matrix] = {}
    for name, path in paths.items():
        file_matrices = {}
        if is_single_cell_file(expanded_path := Path(path).expanduser()):
            file_options = replace(options, skip_rows=skip_rows.get(path, ()))
            file_matrices = open_matrices(expanded_path, name, file_options, arguments.layer, arguments.mask_var)
        for layer_name in file_matrices or [name]:
            _add_layer_path(layer_paths, layer_name, path if layer_name == name else str(Path(path, layer_name)))
        matrices |= file_matrices
    return layer_paths, matrices


def _align_side_table(path: str, side: pd.DataFrame, layers: dict[str, pd.DataFrame], notes: list[str]) -> pd.DataFrame:
    """Return the row of the side table for each sample of `layers`."""
    alignment = SampleAlignment.from_data(layers)
    try:
        aligned = alignment.align_table(side, path, has_index=False)
    except InputError as error:
        raise InputError(f"{error}. A file's sample ids are in a column headed 'id', or named by --id-column") from None
    data_index = next(iter(layers.values())).index
    if isinstance(side.index, pd.RangeIndex) or isinstance(data_index, pd.RangeIndex):
        source_without_ids = path if isinstance(side.index, pd.RangeIndex) else "the data"
        notes.append(f"{path}: Paired its rows with the data's in order, since {source_without_ids} has no sample ids.")
    return aligned.set_axis(data_index) if isinstance(data_index, pd.RangeIndex) else aligned


def _collect_columns(
    option: str,
    sources: Mapping[str, _ColumnSources],
    side_tables: dict[str, pd.DataFrame],
    layers: dict[str, pd.DataFrame],
) -> pd.DataFrame | None:
    """Return the columns of `option`: those that it names, and all of each of its files that has none of those."""
    column_names = sources[option].column_names
    option_tables = [side_tables[key] for key in sources[option].paths]
    other_labels = [name for other in _LABEL_OPTIONS if other != option for name in sources[other].column_names]
    parts = [
        table.drop(columns=other_labels, errors="ignore")
        for table in option_tables
        if not table.columns.isin(column_names).any()
    ]
    searched_tables = [*option_tables, *layers.values()]
    for name in column_names:
        table = next((table for table in (*searched_tables, *side_tables.values()) if name in table.columns), None)
        if table is None:
            known_names = (column for table in searched_tables for column in table.columns)
            raise InputError(
                f"--{option} names {name!r}, which is neither a file nor a column of the tables read; "
                f"there are {format_names(known_names, 8)}"
                + (f". {STACKING_ADVICE}" if option == "by" and have_same_features(list(layers.values())) else "")
            )
        parts.append(table[[name]])
    return pd.concat(parts, axis=1) if parts else None
