"""The export of a result into the AnnData or MuData that it was fitted to."""

import json
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int
from scipy import sparse

from jaxpl.analysis.module_scores import Modules
from jaxpl.data.anndata_storage import locate_modality_features
from jaxpl.data.dataset import Dataset
from jaxpl.data.feature_index import remove_row_suffix
from jaxpl.data.single_cell import is_anndata, is_mudata
from jaxpl.errors import InputError, format_names
from jaxpl.graph.columns import REGULATOR, SIGNED, is_directed, locate_edge_ends
from jaxpl.graph.view import ModuleNumbers
from jaxpl.io.annotated import make_names_unique
from jaxpl.records.run import RunMetadata

# The columns of `var`, with their values for a feature that is not in the result.
VAR_FILL_VALUES = {
    "status": "not in the fit",
    "degree": 0,
    "strength": np.nan,
    "predictability": np.nan,
    "module": 0,
    REGULATOR: False,
}
WARNING_STACK_LEVEL = 4  # the caller of `to_anndata`, from a helper of `write_anndata`


@dataclass(frozen=True, kw_only=True, eq=False)
class ExportedResult:
    """The parts of a result that `write_anndata` writes."""

    metadata: RunMetadata
    summary: str
    tables: Mapping[str, pd.DataFrame]  # as they are saved
    graph_edges: pd.DataFrame
    module_numbers: ModuleNumbers
    dataset: Dataset | None


def validate_target(adata: Any, key: str) -> None:
    """Raise InputError unless a result can be written to `adata` under `key`."""
    if not is_anndata(adata) or not hasattr(adata, "varp"):
        raise InputError(f"to_anndata takes an AnnData or a MuData, not a {type(adata).__name__}")
    if not isinstance(key, str) or not key or "/" in key:
        raise InputError(f"key must be a name without a slash, not {key!r}")


def write_anndata(result: ExportedResult, adata: Any, key: str) -> None:
    """Write `result` to `varp`, `var`, `obsm` and `uns`. Nothing is written if it raises."""
    nodes = result.tables["nodes"]
    var_indices = _locate_nodes(nodes, adata, result.metadata.options.has_mask_var)
    is_present = var_indices >= 0
    if not is_present.any():
        raise InputError(
            f"none of the result's features ({format_names(nodes['name'], 3)}) is among the var_names "
            f"({format_names(adata.var_names, 3)}): pass the object that was fitted"
        )
    matrices = _build_matrices(result, var_indices, adata.n_vars, key)
    scores = _compute_module_scores(result, adata.obs_names)
    adata.varp.pop(f"{key}_unsigned", None)  # of an earlier result
    adata.varp.update(matrices)
    for name, column in nodes.filter(VAR_FILL_VALUES)[is_present].set_axis(var_indices[is_present]).items():
        values = column.reindex(range(adata.n_vars), fill_value=VAR_FILL_VALUES[name])
        adata.var[f"{key}_{name}"] = pd.Categorical(values) if name == "status" else values.to_numpy()
    adata.obsm.pop(f"{key}_module_scores", None)  # of an earlier result
    if scores is not None:
        adata.obsm[f"{key}_module_scores"] = scores
    adata.uns[key] = {
        **{name: _convert_for_h5ad(result.tables[name]) for name in ("edges", "blocks") if name in result.tables},
        "directed": is_directed(nodes),
        "summary": result.summary,
        "run": json.dumps(result.metadata.to_dict(), default=str),  # h5ad holds no None and no list of mappings
    }


def _build_matrices(
    result: ExportedResult, var_indices: Int[np.ndarray, " features"], var_count: int, key: str
) -> dict[str, sparse.csr_matrix]:
    """Return the entries of `varp`: the weights, and with categorical nodes the mask of unsigned edges."""
    nodes = result.tables["nodes"]
    edges = result.graph_edges
    source, target = (var_indices[end] for end in locate_edge_ends(edges, nodes))
    is_present = (source >= 0) & (target >= 0)
    if omitted_count := np.count_nonzero(~is_present):
        warnings.warn(
            f"varp[{key!r}] leaves out {omitted_count:,} of the {len(edges):,} edges, whose features are not among the "
            f"var_names: {format_names(nodes['name'][var_indices < 0])}. uns[{key!r}]['edges'] lists them all",
            stacklevel=WARNING_STACK_LEVEL,
        )

    def build_matrix(values: np.ndarray) -> sparse.csr_matrix:
        is_entry = is_present & (values != 0)
        matrix = sparse.csr_matrix((values[is_entry], (source[is_entry], target[is_entry])), (var_count, var_count))
        return matrix if is_directed(nodes) else matrix + matrix.T

    matrices = {key: build_matrix(edges["weight"].to_numpy())}
    if SIGNED in edges:
        matrices[f"{key}_unsigned"] = build_matrix(~edges[SIGNED].to_numpy(bool))
    return matrices


def _compute_module_scores(result: ExportedResult, obs_names: pd.Index) -> pd.DataFrame | None:
    """Return a row per name, NaN for a sample that was not fitted; None unless the result holds any of them."""
    dataset = result.dataset
    if (
        dataset is None
        or dataset.ids is None
        or not dataset.ids.isin(obs_names).any()
        or not result.module_numbers.any()
    ):
        return None
    if not (dataset.ids.equals(obs_names) or (dataset.ids.is_unique and obs_names.is_unique)):
        message = "The module scores were not written, since obs_names repeat: make them unique"
        warnings.warn(message, stacklevel=WARNING_STACK_LEVEL)
        return None
    scores = Modules.from_numbers(result.tables["nodes"], result.module_numbers, dataset).scores
    return scores.add_prefix("module_").rename_axis(columns=None).reindex(obs_names)  # h5ad needs text keys


def _locate_nodes(nodes: pd.DataFrame, adata: Any, is_masked: bool) -> np.ndarray:
    """Return each node's index in `adata.var`, or -1. A name that several layers have goes to the best-matching one."""
    layer_codes, layers = pd.factorize(nodes["layer"])
    is_by_modality = is_mudata(adata) and set(layers) <= set(adata.mod)
    indices = np.full(len(nodes), -1)
    for code, layer in enumerate(layers):
        names = pd.Index(nodes["name"][layer_codes == code], dtype=object)
        found = _match_names(names, (adata.mod[layer] if is_by_modality else adata).var_names, is_masked)
        if is_by_modality:
            found = np.append(locate_modality_features(adata, layer), -1)[found]
        indices[layer_codes == code] = found
    if is_by_modality:
        return indices
    best_layer = np.bincount(layer_codes, indices >= 0).argmax()
    return np.where(nodes["name"].duplicated(keep=False) & (layer_codes != best_layer), -1, indices)


def _match_names(names: pd.Index, var_names: pd.Index, is_masked: bool) -> np.ndarray:
    """Return the index in `var_names` of each of one layer's `names`, or -1.

    The row number of a repeated symbol refers to the fitted object, which may be a subset of this one. Copies are
    therefore paired in order if both sides have equally many, and by row number only if `mask_var` chose among them.
    """
    var_names = pd.Index(var_names.astype(str), dtype=object)
    symbols = names.where(names.isin(var_names), [remove_row_suffix(name) for name in names])
    indices = make_names_unique(var_names)[0].get_indexer(names)
    is_repeated = symbols.isin(var_names[var_names.duplicated()]) | ((symbols != names) & symbols.isin(var_names))
    for symbol in symbols[is_repeated].unique():
        is_copy = symbols == symbol
        candidates = np.flatnonzero(var_names == symbol)
        if is_copy.sum() == len(candidates):
            indices[is_copy] = candidates
        elif not is_masked:
            indices[is_copy] = -1
    is_reordered = (np.diff(indices[indices >= 0]) < 0).any()
    is_ambiguous = is_repeated & ((indices < 0) | is_reordered)
    if is_ambiguous.any():
        raise InputError(
            "to_anndata cannot tell which copy of the repeated var_names "
            f"{format_names(symbols[is_ambiguous].unique())} was "
            "fitted: pass the object that was fitted, or fit this one with mask_var, or call var_names_make_unique() "
            "before taking a subset"
        )
    return indices


def _convert_for_h5ad(table: pd.DataFrame) -> pd.DataFrame:
    text = {name: pd.Categorical(column.astype(str)) for name, column in table.items() if column.dtype.kind == "O"}
    table = table.assign(**text).rename(columns=lambda name: name.replace("/", "_"))
    return table.set_axis(pd.Index(table.index.astype(str), dtype=object))
