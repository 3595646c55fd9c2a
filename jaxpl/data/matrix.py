"""A view of a numeric table (sparse, dense or on disk) that is read in chunks of samples, without a full copy."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from jaxpl import memory
from jaxpl.data.array_types import (
    Values,
)
from jaxpl.data.row_checksums import RowChecksums
from jaxpl.errors import InputError
from jaxpl.io.sparse_storage import load_sparse_dataset, read_compressed_rows, require_valid_matrix

MAX_READ_CELLS = 2**24  # in one read from a file
BYTES_PER_ENTRY = 12  # of a sparse matrix


@dataclass(frozen=True, eq=False)
class Matrix:
    """A selection of the rows and columns of `stored`, with the names that a DataFrame would give them."""

    stored: Any = field(repr=False)  # an array, a sparse matrix, a DataFrame, or a dataset in a file
    index: pd.Index
    columns: pd.Index
    obs: pd.DataFrame | None = None  # an AnnData's columns about its samples
    notes: tuple[str, ...] = ()
    row_positions: np.ndarray | None = None  # in `stored`; None for all
    column_positions: np.ndarray | None = None
    checksums: RowChecksums | None = field(default=None, repr=False)  # shared by all subsets of `stored`

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.index), len(self.columns)

    def __len__(self) -> int:
        return len(self.index)

    @property
    def stored_column_count(self) -> int:
        """The width of `stored`, from the checksums if there are any: a dataset in a closed file has no shape."""
        return self.stored.shape[1] if self.checksums is None else len(self.checksums.column_weights)

    @property
    def dtype(self) -> np.dtype:
        is_converted = isinstance(self.stored, pd.DataFrame | np.ma.MaskedArray)
        return np.dtype(np.float64 if is_converted else self.stored.dtype)

    def select_samples(self, selection: np.ndarray) -> Self:
        positions = _compose_indices(self.row_positions, selection)
        return replace(self, index=self.index[selection], obs=None, row_positions=positions)

    def select_features(self, selection: np.ndarray) -> Self:
        positions = _compose_indices(self.column_positions, selection)
        is_identity = np.array_equal(positions, np.arange(self.stored_column_count))
        return replace(self, columns=self.columns[selection], column_positions=None if is_identity else positions)

    def to_row_major(self) -> Self:
        """Return the same table, with fast access to rows. A sparse matrix that is stored by column is copied."""
        stored = self.stored
        if sparse.issparse(stored) and stored.format == "csr" and stored.indptr.dtype != stored.indices.dtype:
            # anndata reads such matrices, and SciPy would convert all their indices for every slice.
            index_dtype = stored.indices.dtype if stored.nnz < 2**31 else np.int64
            parts = stored.data, stored.indices.astype(index_dtype, copy=False), stored.indptr.astype(index_dtype)
            return replace(self, stored=sparse.csr_array(parts, stored.shape))
        if getattr(stored, "format", "csr") == "csr":
            return self
        entry_count = stored.nnz if sparse.issparse(stored) else 2 * stored.group["data"].size
        advice = "store it by row, as in adata.X = adata.X.tocsr()"
        memory.require_memory(
            entry_count * BYTES_PER_ENTRY, f"turning a {stored.format} matrix to be read by sample", advice
        )
        return replace(
            self, stored=sparse.csr_array(stored if sparse.issparse(stored) else load_sparse_dataset(stored))
        )

    def read(self, rows: slice) -> np.ndarray | sparse.csr_array:
        """Return `rows` as (samples, features), sparse if stored so. The result may be a view of the user's table."""
        if self.row_positions is None:
            return self._read_rows(rows)
        positions = self.row_positions[rows]
        if isinstance(self.stored, np.ndarray | pd.DataFrame) or sparse.issparse(self.stored):
            return self._read_rows(positions)
        if not len(positions):
            return self._read_rows(slice(0, 0))
        # A file is fast for contiguous rows, and slow for single ones.
        distinct, inverse = np.unique(positions, return_inverse=True)
        window_index = distinct // max(MAX_READ_CELLS // self.stored_column_count, 1)
        runs = np.split(distinct, 1 + np.flatnonzero(np.diff(window_index)))
        parts = [self._read_rows(slice(int(run[0]), int(run[-1]) + 1))[run - run[0]] for run in runs]
        return (sparse.vstack(parts, format="csr") if sparse.issparse(parts[0]) else np.vstack(parts))[inverse]

    def read_dense(self, rows: slice, dtype: np.dtype) -> Values:
        """Return a dense copy of `rows`, as (features, samples)."""
        block = self.read(rows)
        return (np.array(block, dtype) if isinstance(block, np.ndarray) else block.astype(dtype).toarray()).T

    def with_change_detection(self, layer_name: str) -> Self:
        """Return the same table, whose reads raise InputError for a row that has changed since its first read."""
        return replace(self, checksums=RowChecksums(layer_name, self.stored.shape))

    def to_frame(self) -> pd.DataFrame:
        is_narrow_selection = 2 * len(self.columns) < self.stored_column_count  # the other columns are then never held
        step = max(MAX_READ_CELLS // self.stored_column_count if is_narrow_selection else len(self), 1)
        matrix = self.to_row_major()
        parts = [
            matrix.read_dense(slice(first, first + step), self.dtype).T for first in range(0, len(self) or 1, step)
        ]
        frame = pd.DataFrame(parts[0] if len(parts) == 1 else np.vstack(parts), copy=False)
        frame.index = self.index
        frame.columns = self.columns
        frame.attrs["notes"] = list(self.notes)
        return frame

    def _read_rows(self, rows: slice | np.ndarray) -> np.ndarray | sparse.csr_array:
        try:
            block = _read_stored_rows(self.stored, rows)
        except (OSError, ValueError, KeyError, RuntimeError) as error:
            advice = "" if isinstance(error, InputError) else ": check that it is complete and still open"
            raise InputError(f"the samples cannot be read from their file ({error}){advice}") from error
        if self.checksums is not None:
            self.checksums.verify_rows(rows, block)
        return block if self.column_positions is None else block[:, self.column_positions]


def wrap_numeric_table(table: pd.DataFrame | Matrix) -> Matrix | None:
    """Return `table` as a Matrix without a copy, or None unless all of its columns are plain numbers."""
    if isinstance(table, Matrix):
        return table if table.dtype.kind in "biuf" else None
    if not all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in set(table.dtypes)):
        return None
    is_one_array = np.may_share_memory(table.iloc[:2].to_numpy(), table.iloc[:, 0].to_numpy())
    notes = tuple(table.attrs.get("notes", ()))
    return Matrix(table.to_numpy() if is_one_array else table, table.index, table.columns, notes=notes)


def _read_stored_rows(stored: Any, rows: slice | np.ndarray) -> np.ndarray | sparse.csr_array:
    """Return all columns of `rows`, with NaN in masked cells."""
    if isinstance(stored, pd.DataFrame):
        return stored.iloc[rows].to_numpy(np.float64)
    if isinstance(rows, slice) and hasattr(stored, "group") and stored.format == "csr":
        # anndata's own slicing spends far longer on each call than on a small read.
        return read_compressed_rows(stored.group, stored.shape, rows)
    block = stored[rows]
    if hasattr(block, "compute"):  # a dask array
        block = block.compute()
        require_valid_matrix(block)
    if isinstance(block, np.ma.MaskedArray):
        return np.ma.filled(block.astype(np.float64), np.nan)
    return sparse.csr_array(block) if sparse.issparse(block) else np.asarray(block)


def _compose_indices(positions: np.ndarray | None, selection: np.ndarray) -> np.ndarray:
    selection = np.flatnonzero(selection) if selection.dtype == bool else selection
    return selection if positions is None else positions[selection]
