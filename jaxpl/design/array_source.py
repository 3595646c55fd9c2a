"""Standardised values and residual scores that are in memory, as one chunk."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from jaxtyping import Float
from scipy import sparse

from jaxpl.data.covariance import square_root
from jaxpl.data.kernels import Kernel, apply_kernels, sum_row_products
from jaxpl.design.source import ShapeMoments, is_dense
from jaxpl.parallel import map_row_chunks

MAX_FACTORISED_COLUMNS = 1024


@dataclass(frozen=True)
class ArrayScores:
    """See `source.Scores`."""

    rows: Float[np.ndarray, "columns samples"]

    @property
    def size(self) -> int:
        return len(self.rows)

    def multiply(self, vector: np.ndarray) -> np.ndarray:
        return self.rows @ (vector @ self.rows)

    def get_root(self) -> np.ndarray:
        return self.rows

    def get_correlations(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        def correlate(pairs: slice) -> np.ndarray:
            return sum_row_products(self.rows[first[pairs]], self.rows[second[pairs]])

        return np.concatenate(map_row_chunks(correlate, (len(first), self.rows.shape[1])))

    def evaluate(self, kernel: Kernel) -> Iterator[Any]:
        yield apply_kernels([kernel], self.rows)

    def subsample(self, groups: np.ndarray | None) -> tuple[Self, np.ndarray]:
        return self, np.arange(self.rows.shape[1])

    def restrict(self, nodes: np.ndarray) -> tuple[Self, np.ndarray]:
        return self, nodes


def normalise_rows(rows: np.ndarray) -> np.ndarray:
    """Scale each non-zero row to unit norm in place, and return the squared norms that the rows had."""
    squared_norms = sum_row_products(rows, rows)
    rows /= np.sqrt(squared_norms).clip(min=1e-300)[:, None]
    return squared_norms


@dataclass(frozen=True)
class ArraySource:
    """See `source.SampleSource`."""

    z: Float[np.ndarray, "columns rows"]
    weights: Float[np.ndarray, " rows"]

    is_resident = True
    padded_correlation = None

    @property
    def size(self) -> int:
        return len(self.z)

    def multiply(self, vector: np.ndarray) -> np.ndarray:
        return self.z @ (vector @ self.z * self.weights)

    def get_root(self) -> np.ndarray:
        return self.z * np.sqrt(self.weights)

    @cached_property
    def correlation(self) -> np.ndarray:
        if not np.ptp(self.weights):
            return self.z @ self.z.T / len(self.weights)
        root = self.get_root()
        return root @ root.T

    def get_correlations(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return self.correlation[first, second]

    @cached_property
    def shape_moments(self) -> ShapeMoments:
        return compute_shape_moments(self.z, np.sqrt(len(self.weights) * self.weights))

    def read_all(self) -> np.ndarray:
        return self.z

    def map_chunks[Result](self, work: Callable[[np.ndarray, slice], Result]) -> Iterator[Result]:
        yield work(self.z, slice(0, len(self.weights)))

    def compute_residual_scores(self, slopes: sparse.csr_array, variance: np.ndarray) -> tuple[ArrayScores, np.ndarray]:
        z = np.ascontiguousarray(self.z)
        root_weights = np.sqrt(self.weights)
        uses_blas = is_dense(slopes)
        scores = slopes.toarray() @ z if uses_blas else np.empty_like(z)

        def fill_scores(nodes: slice) -> np.ndarray:
            rows = np.subtract(z[nodes], scores[nodes] if uses_blas else slopes[nodes] @ z, out=scores[nodes])
            rows *= root_weights
            return normalise_rows(rows)

        measured_variance = np.concatenate(map_row_chunks(fill_scores, z.shape))
        return ArrayScores(scores), measured_variance

    def compute_pseudo_samples(self, usable: np.ndarray) -> np.ndarray | None:
        column_count, row_count = self.z.shape
        if row_count <= 2 * column_count or column_count > MAX_FACTORISED_COLUMNS:
            return None
        root = square_root(self.correlation[np.ix_(usable, usable)])
        if root is None or not root.size:
            return None
        rows = np.zeros((column_count, root.shape[1]))
        rows[usable] = root
        return rows

    def find_duplicate_pairs(self) -> np.ndarray:
        return np.empty((0, 2), int)

    def zero_columns(self, mask: np.ndarray) -> Self:
        return replace(self, z=self.z * ~mask[:, None])


def compute_shape_moments(rows: np.ndarray, sample_scale: np.ndarray | float = 1.0) -> ShapeMoments:
    """Return the moments of `rows * sample_scale`, whose rows have mean 0 and mean square 1."""

    def sum_powers(chunk: slice) -> np.ndarray:
        values = rows[chunk] * sample_scale
        squares = values * values
        return np.array([sum_row_products(squares, values), sum_row_products(squares, squares)])

    third, fourth = np.hstack(map_row_chunks(sum_powers, rows.shape)) / rows.shape[1]
    return ShapeMoments(third, fourth - 3)
