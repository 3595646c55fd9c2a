"""Where the features of an AnnData view, a backed `raw` or a MuData are stored. Names verify each position."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxpl.errors import InputError, format_names


class MatrixLocation(NamedTuple):
    stored: Any
    row_positions: np.ndarray | None = None  # None for all, in order
    column_positions: np.ndarray | None = None


def load_annotations(table: Any) -> pd.DataFrame:
    """Return `obs` or `var` as a DataFrame. Those of `anndata.experimental.read_lazy` are still on disk."""
    return table if isinstance(table, pd.DataFrame) else table.to_memory()


def locate_matrix(data: Any, layer: str | None) -> MatrixLocation:
    """Return the matrix that holds `layer`, or `X`, of an AnnData or its `raw`."""
    is_raw = not hasattr(data, "obs")
    adata = data._adata if is_raw else data
    parent = adata._adata_ref if getattr(adata, "is_view", False) else adata
    is_backed = layer is None and getattr(parent, "isbacked", False)
    if is_raw and not is_backed:
        return MatrixLocation(data.X)
    stored = _get_matrix(parent.raw if is_raw and parent is not adata else data if is_raw else parent, layer)
    # A view would drop the mask, or load its part of a file without validating the indices.
    if not (is_backed or isinstance(stored, np.ma.MaskedArray)):
        return MatrixLocation(_get_matrix(data, layer))
    rows = None if parent is adata else np.arange(parent.n_obs)[adata._oidx]
    if is_raw:
        return MatrixLocation(stored, rows, _locate_raw_features(data.var_names, parent.file))
    return MatrixLocation(stored, rows, None if parent is adata else np.arange(parent.n_vars)[adata._vidx])


def locate_modality_features(mudata: Any, modality: str) -> np.ndarray:
    """Return the row of `mudata.var` of each feature of `modality`. `varmap` is stale until `mudata.update()`."""
    names = mudata.mod[modality].var_names
    varmap = np.ravel(mudata.varmap.get(modality, [])).astype(int)  # 1-based, and 0 in other modalities' rows
    rows = np.flatnonzero(varmap)
    rows = rows[np.argsort(varmap[rows])]
    advice = "make its var_names unique, and call update() on the MuData"
    return rows[_locate_names(names, mudata.var_names[rows], f"modality {modality!r}", "the MuData's var", advice)]


def _get_matrix(data: Any, layer: str | None) -> Any:
    return data.X if layer is None else data.layers[layer]


def _locate_raw_features(names: pd.Index, file: Any) -> np.ndarray | None:
    """Return the file's column of each name. The `X` of a subset of a backed `raw` still has all columns."""
    from anndata.io import read_elem

    stored_var: Any = read_elem(file["raw/var" if "raw/var" in file else "raw.var"])
    stored_names = pd.Index(stored_var.index if isinstance(stored_var, pd.DataFrame) else stored_var["index"])
    if len(names) == len(stored_names) and ((names == stored_names) | ~names.isin(stored_names)).all():
        return None  # renamed at most
    return _locate_names(names, stored_names, "the backed raw", "its file", "choose features with mask_var instead")


def _locate_names(names: pd.Index, stored_names: pd.Index, owner: str, storage: str, advice: str) -> np.ndarray:
    if names.equals(stored_names):
        return np.arange(len(names))
    unique_rows = np.flatnonzero(~stored_names.duplicated(keep=False))
    indices = stored_names[unique_rows].get_indexer(names)
    if (indices < 0).any():
        raise InputError(
            f"the features {format_names(names[indices < 0].unique())} of {owner} are absent or repeated in "
            f"{storage}: {advice}"
        )
    return unique_rows[indices]
