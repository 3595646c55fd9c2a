"""The interfaces to a design's standardised values. `array_source` and `stream_source` implement them.

A table in memory is a source with one chunk. A streamed table is read in many, and stores its correlations.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from jaxtyping import Float
from scipy import sparse

from jaxpl.data.kernels import Kernel

MIN_DENSE_FRACTION = 0.02  # of non-zero slopes, from which a dense product is faster than a sparse one


class ShapeMoments(NamedTuple):
    skewness: Float[np.ndarray, " columns"]
    excess_kurtosis: Float[np.ndarray, " columns"]


class CorrelationOperator(Protocol):
    """A correlation matrix that may be too large to form."""

    @property
    def size(self) -> int:
        """The number of rows of the matrix."""

    def multiply(self, vector: np.ndarray) -> np.ndarray:
        """Return the product of the matrix with `vector` (size,)."""

    def get_root(self) -> np.ndarray | None:
        """Return rows (size, samples) whose inner products are the correlations, or None if they are not in memory."""

    def get_correlations(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return the entries at the indices `first` and `second` in float64."""


class Tile(NamedTuple):
    """A submatrix of correlations: the nodes `rows` with all nodes from `first_column` on."""

    rows: np.ndarray
    first_column: int


class Scores(CorrelationOperator, Protocol):
    """Residuals (columns, samples), multiplied by the root of the sample weights and scaled to unit norm."""

    def evaluate(self, kernel: Kernel) -> Iterator[Any]:
        """Yield the result of `kernel` for each chunk of samples. `kernel` must not modify the chunk."""

    def subsample(self, groups: np.ndarray | None) -> tuple[Self, np.ndarray]:
        """Return the scores of the samples from which to estimate what all pairs share, and those samples' indices."""

    def restrict(self, nodes: np.ndarray) -> tuple[Self, np.ndarray]:
        """Return scores for `evaluate` that include `nodes`, and the row of each of `nodes` in them."""


class TiledScores(Scores, Protocol):
    """Scores without a root, whose correlations are computed tile by tile."""

    def list_tiles(self) -> list[Tile]:
        """Return tiles that cover every pair with a predictor."""

    def compute_tile(self, tile: Tile) -> np.ndarray:
        """Return the correlations in `tile`."""


class SampleSource(CorrelationOperator, Protocol):
    """The standardised values z (columns, rows) of a design, with their row weights and correlations."""

    @property
    def weights(self) -> np.ndarray:
        """The row weights, which sum to 1."""

    @property
    def is_resident(self) -> bool:
        """Whether `read_all` is free."""

    @property
    def correlation(self) -> np.ndarray:
        """The matrix (columns, columns)."""

    @property
    def padded_correlation(self) -> np.ndarray | None:
        """The stored matrix, padded with zeros for the solver; None if the solver needs rows."""

    @property
    def shape_moments(self) -> ShapeMoments:
        """The moments of each column, after multiplication by the root of the relative row weights."""

    def read_all(self) -> np.ndarray:
        """Return z. The caller must not modify it."""

    def map_chunks[Result](self, work: Callable[[np.ndarray, slice], Result]) -> Iterator[Result]:
        """Yield `work(chunk of z, rows)` for each chunk. `work` must not modify the chunk."""

    def compute_residual_scores(self, slopes: sparse.csr_array, variance: np.ndarray) -> tuple[Scores, np.ndarray]:
        """Return the scores of `z - slopes @ z` and its variances. `variance` is the solver's value for those."""

    def compute_pseudo_samples(self, usable: np.ndarray) -> np.ndarray | None:
        """Return fewer, equally weighted rows with the same correlations, or None if the solver should read z."""

    def find_duplicate_pairs(self) -> np.ndarray:
        """Return the pairs (count, 2) of perfectly correlated columns that the dataset's validation could not see."""

    def zero_columns(self, mask: np.ndarray) -> Self:
        """Return a copy in which the columns of `mask` are zero."""


def build_residual_map(slopes: sparse.csr_array, row_scale: np.ndarray) -> sparse.csr_array:
    """Return `diag(row_scale) @ (I - slopes)`, for `slopes` (p, p)."""
    return sparse.csr_array(sparse.diags_array(row_scale) @ (sparse.eye_array(len(row_scale)) - slopes))


def is_dense(slopes: sparse.csr_array) -> bool:
    return slopes.nnz > MIN_DENSE_FRACTION * slopes.shape[0] ** 2
