"""Opens single-cell files for the command line, with their matrices left sparse or on disk."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from jaxpl.data.matrix import Matrix
from jaxpl.data.single_cell import wrap_matrices
from jaxpl.errors import InputError
from jaxpl.io.formats import reject_skip_rows, translate_read_errors
from jaxpl.io.missing_values import blank_missing_values, blank_row_missing_values
from jaxpl.io.raw_table import RawTable, require_table_memory
from jaxpl.io.read_options import ReadOptions, match_names
from jaxpl.io.single_cell_formats import open_single_cell_file, split_modality


def open_matrices(
    path: Path, name: str, options: ReadOptions, layer: str | None, mask_var: str | None
) -> dict[str, Matrix]:
    """Return the matrix that `layer` and `mask_var` select, under `name`; of a whole MuData, one per modality."""
    reject_skip_rows(path, options)
    with translate_read_errors(path):
        annotated = open_single_cell_file(path, options.features_in_rows)
        try:
            matrices = wrap_matrices(annotated, layer, mask_var)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        if (modality := split_modality(path)[1]) is not None:
            matrices = matrices[modality]
        is_transposed = bool(options.features_in_rows) and not annotated.is_oriented
        return {
            key: _apply_options(path, replace(matrix, notes=(*annotated.notes, *matrix.notes)), options, is_transposed)
            for key, matrix in ({name: matrices} if isinstance(matrices, Matrix) else matrices).items()
        }


def build_placeholder(path: Path, matrix: Matrix) -> RawTable:
    """Return the names of `matrix` without its values, so that `read_layers` can select columns and match ids."""
    ids = None if isinstance(matrix.index, pd.RangeIndex) else list(map(str, matrix.index))
    table = RawTable.from_array(path, np.broadcast_to(np.nan, matrix.shape), list(matrix.columns), ids)
    return replace(table, notes=list(matrix.notes), is_oriented=True)


def split_traits(
    matrix: Matrix, placeholder: pd.DataFrame, trait_columns: Sequence[str]
) -> tuple[Matrix, pd.DataFrame]:
    """Return the features in `placeholder` less `trait_columns`, and a table of `obs` with those trait columns."""
    assert matrix.obs is not None
    obs = matrix.obs.set_axis(placeholder.index)
    matrix = matrix.select_features(matrix.columns.isin(placeholder.columns))
    matrix = replace(matrix, index=placeholder.index, obs=obs, notes=tuple(placeholder.attrs["notes"]))
    is_trait = matrix.columns.isin(trait_columns) & ~matrix.columns.isin(obs.columns)
    if not is_trait.any():
        return matrix, obs
    return matrix.select_features(~is_trait), pd.concat([obs, matrix.select_features(is_trait).to_frame()], axis=1)


def _apply_options(path: Path, matrix: Matrix, options: ReadOptions, is_transposed: bool) -> Matrix:
    """Apply the orientation and the missing-value codes. The values are read only if those change them."""
    names = list(matrix.columns)
    if not (is_transposed or options.missing_values or match_names(options.column_missing_values, names)):
        return matrix
    require_table_memory(path, matrix.shape, 17)
    values = matrix.to_frame().to_numpy(np.float64, copy=True)
    table = RawTable.from_array(path, values, names, None)
    blank_missing_values(table, options)
    if not is_transposed:
        return Matrix(values, matrix.index, matrix.columns, matrix.obs, matrix.notes)
    blank_row_missing_values(table, options, list(map(str, matrix.index)))
    return Matrix(values.T, matrix.columns, matrix.index, pd.DataFrame(index=matrix.columns), matrix.notes)
