"""AnnData, its `raw`, MuData and sparse matrices, as `Matrix` views that are not yet read."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from jaxpl.data.anndata_storage import load_annotations, locate_matrix, locate_modality_features
from jaxpl.data.matrix import Matrix
from jaxpl.errors import InputError, format_names
from jaxpl.io.annotated import make_names_unique
from jaxpl.io.sparse_storage import require_valid_matrix
from jaxpl.options import get_named_option


def is_anndata(data: object) -> bool:
    """Return whether `data` is an AnnData, its `raw`, or a MuData."""
    return hasattr(data, "obs_names") and hasattr(data, "var_names")


def is_mudata(data: object) -> bool:
    return is_anndata(data) and hasattr(data, "mod")


def wrap_matrices(data: Any, layer: Any = None, mask_var: Any = None, strict: bool = True) -> Any:
    """Return `data` with a Matrix in place of each AnnData and sparse matrix. A MuData becomes a mapping of layers.

    If `strict`, a `layer` or `mask_var` that applies to no AnnData raises InputError.
    """
    shared_obs = data.obs if is_mudata(data) else None
    if is_mudata(data):
        mask_var = _split_mask_by_modality(data, mask_var)
        data = dict(data.mod)
    tables = data if isinstance(data, Mapping) else {None: data}
    # The command line has applied the options already to the files that it opened.
    anndata_names = [name for name, table in tables.items() if is_anndata(table) or isinstance(table, Matrix)]
    for argument, option in (("layer", layer), ("mask_var", mask_var)) if strict else ():
        if option is not None and not anndata_names:
            raise InputError(f"{argument} is for an AnnData or an .h5ad file, and the data is neither: leave it out")
        if isinstance(option, Mapping) and (unknown := set(map(str, option)) - set(map(str, anndata_names))):
            raise InputError(
                f"{argument} names {format_names(sorted(unknown))}, which is no AnnData among the data's layers"
            )

    def wrap_table(name: Any, table: Any) -> Any:
        if is_anndata(table):
            description = "the AnnData" if name is None else f"the AnnData {str(name)!r}"
            return _wrap_anndata(
                table,
                description,
                get_named_option(layer, str(name)),
                get_named_option(mask_var, str(name)),
                shared_obs,
            )
        if sparse.issparse(table) and table.ndim == 2:
            require_valid_matrix(table)
            return Matrix(table, *map(pd.RangeIndex, table.shape))
        return table

    result = {name: wrap_table(name, table) for name, table in tables.items()}
    return result if isinstance(data, Mapping) else result[None]


def _wrap_anndata(
    data: Any, description: str, layer: str | None, mask_var: Any, shared_obs: pd.DataFrame | None
) -> Matrix:
    parent = data if hasattr(data, "obs") else data._adata  # `raw` shares the samples of its AnnData
    layers = [name for name in getattr(data, "layers", ()) if name is not None]
    if layer == "raw" and layer not in layers and getattr(data, "raw", None) is not None:
        data = data.raw
        layer = None
    stored, row_positions, column_positions = (
        locate_matrix(data, layer) if layer is None or layer in layers else (None, None, None)
    )
    if stored is None:
        choices = layers + ["raw"] * (getattr(data, "raw", None) is not None)
        problem = "no X matrix" if layer is None else f"no layer {layer!r}"
        raise InputError(
            f"{description} has {problem}"
            + (f": choose layer (--layer) from {format_names(choices, 10)}" if choices else "")
        )
    require_valid_matrix(stored)
    obs = load_annotations(parent.obs)
    if shared_obs is not None:
        obs = pd.concat([obs, shared_obs.drop(columns=obs.columns, errors="ignore").reindex(obs.index)], axis=1)
    var = load_annotations(data.var)
    names, notes = make_names_unique(var.index)
    matrix = Matrix(stored, obs.index, names, obs, tuple(notes), row_positions, column_positions)
    if row_positions is not None and (np.diff(row_positions) < 0).any():  # each chunk would scan the whole file
        matrix = Matrix(matrix.to_row_major().read(slice(None)), obs.index, names, obs, tuple(notes))
    return (
        matrix
        if mask_var is None
        else matrix.select_features(_resolve_mask(mask_var, var, load_annotations(parent.var), description))
    )


def _resolve_mask(mask_var: Any, var: pd.DataFrame, parent_var: pd.DataFrame, description: str) -> np.ndarray:
    """Return `mask_var` as a mask of `var`. If that belongs to a `raw`, `parent_var` is its AnnData's."""
    if isinstance(mask_var, str):
        if mask_var not in var and mask_var not in parent_var:
            choices = [name for name, column in parent_var.items() if pd.api.types.is_bool_dtype(column)]
            raise InputError(
                f"mask_var names {mask_var!r}, which is no column of the var of {description}; its columns of "
                f"True and False are {format_names(choices, 10) or 'none'}"
            )
        mask_var = var[mask_var] if mask_var in var else parent_var[mask_var]
    if (
        isinstance(mask_var, pd.Series)
        and not mask_var.index.equals(var.index)
        and mask_var.index.isin(var.index).all()
    ):
        if not pd.api.types.is_bool_dtype(mask_var):
            raise InputError(f"mask_var must hold True and False, not {mask_var.dtype} values")
        mask_var = var.index.isin(mask_var.index[mask_var.to_numpy(bool, na_value=False)])
    mask = np.asarray(mask_var)
    if mask.shape != (len(var),) or pd.api.types.infer_dtype(mask, skipna=False) != "boolean":
        raise InputError(
            f"mask_var must be True or False for each of the {len(var):,} features of {description}, or name "
            f"such a column of its var, but it has the shape {mask.shape} and {mask.dtype} values"
        )
    if not mask.any():
        raise InputError(f"mask_var is False for every feature of {description}")
    return mask.astype(bool)


def _split_mask_by_modality(data: Any, mask_var: Any) -> Any:
    """Return `mask_var` by modality, from a mask of all features or a column that some modalities have."""
    if isinstance(mask_var, str) and (
        modalities := [name for name, modality in data.mod.items() if mask_var in modality.var]
    ):
        return dict.fromkeys(modalities, mask_var)
    if mask_var is None or isinstance(mask_var, Mapping):
        return mask_var
    mask = _resolve_mask(mask_var, data.var, data.var, "the MuData")
    return {name: mask[locate_modality_features(data, name)] for name in data.mod}
