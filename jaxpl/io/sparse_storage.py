"""Validated reads of CSR and CSC matrices. SciPy trusts their indices, so a damaged file would crash the process."""

from typing import Any

import numpy as np
from scipy import sparse

from jaxpl.errors import InputError


def require_valid_indices(indptr: np.ndarray, indices: np.ndarray, value_count: int, shape: tuple[int, int]) -> None:
    """Raise InputError unless the arrays form a CSR matrix of `shape`, or a CSC matrix of its transpose."""
    major_size, minor_size = shape
    is_ascending = len(indptr) == major_size + 1 and indptr[0] == 0 and (indptr[1:] >= indptr[:-1]).all()
    if not is_ascending or not indptr[-1] <= len(indices) == value_count:
        problem = f"its indptr does not ascend from 0 to its {value_count:,} values in {major_size:,} steps"
    elif indices.size and (indices.min() < 0 or indices.max() >= minor_size):
        index = indices.min() if indices.min() < 0 else indices.max()
        problem = f"the index {index:,} is out of the range 0 to {minor_size - 1:,}"
    else:
        return
    raise InputError(f"the sparse matrix is damaged: {problem}. Copy or write its file again")


def require_valid_matrix(matrix: Any) -> None:
    """Validate an in-memory CSR or CSC matrix. Any other object passes."""
    if sparse.issparse(matrix) and matrix.format in ("csr", "csc"):
        shape = matrix.shape if matrix.format == "csr" else matrix.shape[::-1]
        require_valid_indices(matrix.indptr, matrix.indices, len(matrix.data), shape)


def read_compressed_rows(group: Any, shape: tuple[int, int], rows: slice = slice(None)) -> sparse.csr_array:
    """Read `rows` of the CSR matrix whose `data`, `indices` and `indptr` are in an HDF5 or Zarr `group`."""
    start, stop, _ = rows.indices(shape[0])
    indptr = group["indptr"][start : stop + 1].astype(np.int64)
    entries = slice(max(int(indptr[0]), 0), max(int(indptr[-1]), 0)) if len(indptr) else slice(0)
    values = group["data"][entries]
    indices = group["indices"][entries]
    indptr -= entries.start or 0
    block_shape = (stop - start, shape[1])
    require_valid_indices(indptr, indices, len(values), block_shape)
    if len(values) < 2**31:  # otherwise SciPy would widen every index to match indptr
        indptr = indptr.astype(np.result_type(indices.dtype, np.int32))
    return sparse.csr_array((values, indices, indptr), block_shape)


def load_sparse_dataset(dataset: Any) -> sparse.csr_array | sparse.csc_array:
    """Read all of an anndata sparse dataset."""
    if dataset.format == "csr":
        return read_compressed_rows(dataset.group, dataset.shape)
    return read_compressed_rows(dataset.group, dataset.shape[::-1]).T
