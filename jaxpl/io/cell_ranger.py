"""Cell Ranger's outputs: the HDF5 feature-barcode matrix, and Matrix Market with its lists of names."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from jaxpl.errors import InputError, format_names
from jaxpl.io.annotated import AnnotatedMatrix
from jaxpl.io.raw_table import MAX_COLUMNS, MAX_ROWS
from jaxpl.io.sparse_storage import read_compressed_rows
from jaxpl.memory import require_memory

GENE_FEATURE_TYPE = "Gene Expression"
BYTES_PER_ENTRY = 32  # the entries as read, plus their CSR copy
_MATRIX_NAME = "matrix.mtx"
_H5_DATASETS = ("barcodes", "data", "indices", "indptr", "shape")


def find_matrices(directory: Path) -> list[Path]:
    """Return the Matrix Market files in `directory` that follow Cell Ranger's naming."""
    return sorted([*directory.glob(f"*{_MATRIX_NAME}"), *directory.glob(f"*{_MATRIX_NAME}.gz")])


def read_cell_ranger_h5(root: Any, path: Path) -> AnnotatedMatrix:
    """Read the group `matrix` of version 3 and later, or the one group per genome of earlier versions."""
    keys = list(root.keys())
    names = [key for key in keys if hasattr(root[key], "keys") and all(part in root[key] for part in _H5_DATASETS)]
    if not names:
        raise InputError(
            f"{path} is neither a Cell Ranger feature-barcode matrix, an AnnData nor a MuData; it holds "
            f"{format_names(keys) or 'nothing'}: open it with the library that wrote it, "
            "and save it as .h5ad or .parquet"
        )
    if len(names) > 1:
        raise InputError(
            f"{path} holds several genomes ({format_names(names)}): save one by "
            f"scanpy.read_10x_h5(file, genome={names[0]!r}).write_h5ad('cells.h5ad')"
        )
    group = root[names[0]]
    feature_count, cell_count = map(int, group["shape"][:])
    _require_matrix_memory(path, group["data"].size)

    def read_strings(name: str) -> list[str]:
        return [value.decode() for value in group[name][:]]

    feature_names = read_strings("features/name" if "features" in group else "gene_names")
    feature_types = read_strings("features/feature_type") if "features/feature_type" in group else None
    matrix = read_compressed_rows(group, (cell_count, feature_count))
    return _attach_names(path, matrix, read_strings("barcodes"), feature_names, feature_types)


def read_matrix_market(path: Path, features_in_rows: bool | None) -> AnnotatedMatrix:
    """Read the matrix with the barcodes and features in its directory, or else without names."""
    from scipy.io import mminfo, mmread

    row_count, column_count, entry_count, _, value_type, _ = mminfo(path)
    if max(row_count, column_count) > MAX_ROWS or min(row_count, column_count) > MAX_COLUMNS or value_type == "complex":
        raise InputError(
            f"{path} has {row_count:,} x {column_count:,} {value_type} values, which cannot be fitted: save a subset"
        )
    _require_matrix_memory(path, entry_count)
    prefix = path.name.partition(_MATRIX_NAME)[0] if _MATRIX_NAME in path.name else ""
    barcodes_path = _find_list(path.parent, prefix, "barcodes")
    sample_features_path = _find_list(path.parent, prefix, "features", "genes")
    features_path = sample_features_path or (barcodes_path and _find_shared_features(path.parent))
    absent = [
        stem for stem, list_path in (("barcodes", barcodes_path), ("features", features_path)) if list_path is None
    ]
    if absent and features_in_rows is None:
        suffix = ".tsv.gz" if path.suffix == ".gz" else ".tsv"
        raise InputError(
            f"{path} is a Matrix Market file, which holds no names: put "
            f"{' and '.join(prefix + stem + suffix for stem in absent)} beside it. To read it without names, pass "
            "--features-in-rows or --samples-in-rows (features_in_rows=)"
        )
    stored = mmread(path, spmatrix=False)
    matrix = sparse.csr_array(stored if features_in_rows is False else stored.T)
    if barcodes_path is None or features_path is None:
        obs, var = (pd.DataFrame(index=pd.RangeIndex(size)) for size in matrix.shape)
        return AnnotatedMatrix(_convert_counts(matrix), obs, var, is_oriented=True)
    features = _read_list(features_path)
    symbols = features.iloc[:, min(1, features.shape[1] - 1)]  # they follow the ids
    annotated = _attach_names(path, matrix, _read_list(barcodes_path)[0], symbols, features.get(2))
    if sample_features_path is None:
        annotated.notes.append(f"Took the feature names from {features_path.name}.")
    return annotated


def _require_matrix_memory(path: Path, entry_count: int) -> None:
    require_memory(entry_count * BYTES_PER_ENTRY, f"reading {path}", "save it as .h5ad, which is read a part at a time")


def _convert_counts(matrix: sparse.csr_array) -> sparse.csr_array:
    """Return integer counts as float32 where that is exact."""
    is_exact = matrix.dtype.kind in "iu" and abs(matrix.data).max(initial=0) < 2**24
    return matrix.astype(np.float32) if is_exact else matrix


def _attach_names(
    path: Path,
    matrix: sparse.csr_array,
    barcodes: Collection[str],
    names: Collection[str],
    feature_types: Collection[str] | None,
) -> AnnotatedMatrix:
    """Return the named matrix, less the features other than genes if it has both."""
    if (len(barcodes), len(names)) != matrix.shape:
        raise InputError(
            f"{path} has {matrix.shape[0]:,} samples and {matrix.shape[1]:,} features, but {len(barcodes):,} barcodes "
            f"and {len(names):,} features are listed for it: they must be from one run, and have no header"
        )
    obs = pd.DataFrame(index=list(barcodes))
    var = pd.DataFrame(index=list(names))
    types = pd.Index([] if feature_types is None else feature_types)
    is_gene = types == GENE_FEATURE_TYPE
    notes = []
    if is_gene.any() and not is_gene.all():
        notes.append(
            f"Left out {(~is_gene).sum():,} features that are not genes: {format_names(types[~is_gene].unique())}."
        )
        matrix = matrix[:, is_gene]
        var = var[is_gene]
    return AnnotatedMatrix(_convert_counts(matrix), obs, var, notes=notes, is_oriented=True)


def _find_list(directory: Path, prefix: str, *stems: str) -> Path | None:
    paths = (directory / f"{prefix}{stem}{suffix}" for stem in stems for suffix in (".tsv", ".tsv.gz"))
    return next(filter(Path.is_file, paths), None)


def _find_shared_features(directory: Path) -> Path | None:
    """Return the only list of features that belongs to no one sample. A GEO series often has one for all samples."""
    prefixes = {
        path.name.rpartition(f"{stem}.tsv")[0]
        for stem in ("features", "genes")
        for path in directory.glob(f"*{stem}.tsv*")
    }
    prefixes -= {path.name.partition(_MATRIX_NAME)[0] for path in find_matrices(directory)}
    shared = [prefix for prefix in prefixes if _find_list(directory, prefix, "barcodes") is None]
    return _find_list(directory, shared[0], "features", "genes") if len(shared) == 1 else None


def _read_list(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, sep="\t", header=None, dtype=str, keep_default_na=False, encoding="utf-8-sig")
