"""Standardised values and residual scores of a streamed table: stored correlations, and passes over its chunks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from jaxpl.data.covariance import square_root
from jaxpl.data.kernels import Kernel
from jaxpl.data.stream import choose_spaced_indices
from jaxpl.design.source import ShapeMoments, Tile, build_residual_map, is_dense
from jaxpl.design.stream_moments import StandardisedStream
from jaxpl.memory import require_memory
from jaxpl.parallel import map_row_chunks
from jaxpl.runtime.arrays import AnyArray

TILE_CELLS = 2**21
MIN_DUPLICATE_CORRELATION = 1 - 2e-6
SUBSAMPLE_CELLS = 2**26
MIN_SUBSAMPLE_SIZE = 8192
MAX_GROUP_SUM_CELLS = 2**22  # nodes times groups in a subsample
MIN_GROUP_SUM_ROWS = 200


@dataclass(frozen=True)
class StreamSource:
    """See `source.SampleSource`. All nodes are continuous and complete.

    With regulators only the correlations with them are stored, and as an operator this is the regulators' matrix.
    """

    values: StandardisedStream
    weights: Float[np.ndarray, " n"]
    products: Float[np.ndarray, "size predictors"]  # the correlations; without regulators, padded with zeros
    regulators: Int[np.ndarray, " predictors"] | None
    shape_moments: ShapeMoments

    is_resident = False

    @property
    def p(self) -> int:
        return len(self.values.factor)

    @property
    def usable(self) -> np.ndarray:
        return self.values.factor != 0

    @property
    def predictors(self) -> np.ndarray:
        return np.arange(self.p) if self.regulators is None else self.regulators

    @property
    def size(self) -> int:
        return len(self.predictors)

    @cached_property
    def correlation(self) -> np.ndarray:
        return self.products[: self.p, : self.p] if self.regulators is None else self.products[self.regulators]

    @property
    def padded_correlation(self) -> np.ndarray | None:
        return self.products if self.regulators is None else None

    def multiply(self, vector: np.ndarray) -> np.ndarray:
        return self.correlation @ vector.astype(self.products.dtype)

    def get_root(self) -> None:
        return None

    def get_correlations(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """With regulators, each pair must include one, or be a node with itself."""
        if self.regulators is None:
            return self.products[first, second].astype(np.float64)
        column = np.full(self.p, -1)
        column[self.regulators] = np.arange(len(self.regulators))
        is_swapped = column[second] < 0
        stored = self.products[np.where(is_swapped, second, first), column[np.where(is_swapped, first, second)]]
        return np.where(first == second, self.usable[first], stored.astype(np.float64))

    def read_all(self) -> np.ndarray:
        return np.hstack(list(self.map_chunks(lambda chunk, _: chunk)))

    def map_chunks[Result](self, work: Callable[[np.ndarray, slice], Result]) -> Iterator[Result]:
        return self.values.map_chunks(work)

    def compute_residual_scores(
        self, slopes: sparse.csr_array, variance: np.ndarray
    ) -> tuple["StreamScores", np.ndarray]:
        variance = variance.clip(min=1e-12)
        to_scores = build_residual_map(slopes, self.usable / np.sqrt(variance)).astype(self.products.dtype)
        if self.regulators is None and is_dense(slopes):
            to_scores = to_scores.toarray()
        return StreamScores(self, to_scores, self.values, np.sqrt(self.weights)), variance

    def compute_pseudo_samples(self, usable: np.ndarray) -> np.ndarray:
        """With regulators there is at most one row more than regulators."""
        purpose = f"this kind of fit on {self.p:,} streamed features"
        require_memory(
            32 * self.p * self.size, purpose, "use coupling 'and' or 'or', or keep fewer with `top_variance`"
        )
        if self.regulators is None:
            root = square_root(self.correlation + np.diag(~usable).astype(float), strict=False)
            assert root is not None
            return root * usable[:, None]
        variances, vectors = np.linalg.eigh(self.correlation.astype(np.float64))
        is_kept = variances > 10 * np.finfo(self.products.dtype).eps * max(variances[-1], 1)
        explained = self.products @ (vectors[:, is_kept] / np.sqrt(variances[is_kept]))
        unexplained = np.sqrt((usable - np.einsum("pk,pk->p", explained, explained)).clip(min=0))
        unexplained[self.regulators] = 0
        return np.column_stack([explained, unexplained]) * np.sqrt(is_kept.sum() + 1)

    def find_duplicate_pairs(self) -> np.ndarray:
        predictors = self.predictors

        def find_in_rows(rows: slice) -> np.ndarray:
            is_duplicate = np.abs(self.products[rows]) > MIN_DUPLICATE_CORRELATION
            row, column = np.divmod(np.flatnonzero(is_duplicate), self.products.shape[1])
            return np.sort([row + rows.start, predictors[column]], axis=0)

        pairs = np.unique(np.hstack(map_row_chunks(find_in_rows, (self.p, len(predictors)))), axis=1).T
        return pairs[pairs[:, 0] < pairs[:, 1]]

    def zero_columns(self, mask: np.ndarray) -> Self:
        products = self.products.copy()
        products[np.flatnonzero(mask)] = 0
        products[:, np.flatnonzero(mask[self.predictors])] = 0
        return replace(self, values=self.values._replace(factor=self.values.factor * ~mask), products=products)


@dataclass(frozen=True)
class StreamScores:
    """See `source.TiledScores`. The scores are `to_scores @ values * root_weights`."""

    source: StreamSource
    to_scores: Any  # (nodes, p), a sparse or dense array
    values: StandardisedStream
    root_weights: Float[np.ndarray, " samples"]

    @property
    def size(self) -> int:
        return self.source.p

    def multiply(self, vector: np.ndarray) -> np.ndarray:
        return self.to_scores @ self.source.multiply(self.to_scores.T @ vector.astype(self.to_scores.dtype))

    def get_root(self) -> None:
        return None

    def list_tiles(self) -> list[Tile]:
        source = self.source
        height = max(TILE_CELLS // len(source.products), 1)
        return [
            Tile(source.predictors[first : first + height], first if source.regulators is None else 0)
            for first in range(0, source.size, height)
        ]

    def compute_tile(self, tile: Tile) -> np.ndarray:
        source = self.source
        if source.regulators is not None:
            with_values = source.products @ self.to_scores[tile.rows][:, source.regulators].T.toarray()
        else:
            with_values = np.ascontiguousarray(
                (self.to_scores[tile.rows] @ source.products[: source.p])[:, : source.p].T
            )
        return (self.to_scores[tile.first_column :] @ with_values).T

    def get_correlations(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Each pair must include a predictor."""
        first, second = np.sort([first, second], axis=0)
        is_predictor = np.isin(first, self.source.predictors)
        row, column = np.where(is_predictor, (first, second), (second, first))
        correlations = np.empty(len(row))
        tiles = self.list_tiles()

        def fill_correlations(tile_range: slice) -> None:
            for tile in tiles[tile_range]:
                if len(pairs := np.flatnonzero((row >= tile.rows[0]) & (row <= tile.rows[-1]))):
                    index = np.searchsorted(tile.rows, row[pairs]), column[pairs] - tile.first_column
                    correlations[pairs] = self.compute_tile(tile)[index]

        map_row_chunks(fill_correlations, (len(tiles), TILE_CELLS))
        return correlations

    def evaluate(self, kernel: Kernel) -> Iterator[Any]:
        matrix = self.to_scores
        if isinstance(matrix, np.ndarray):
            to_scores = Kernel(_apply_dense_map, (matrix,), (self.root_weights,))
        else:
            to_scores = Kernel(_apply_sparse_map, (matrix.data, matrix.indices, matrix.indptr), (self.root_weights,))
        return self.values.stream.evaluate(self.values.kernel, to_scores, kernel)

    def subsample(self, groups: np.ndarray | None) -> tuple[Self, np.ndarray]:
        """Take evenly spaced samples, or evenly spaced whole groups."""
        sample_count = len(self.root_weights)
        if groups is None:
            samples = choose_spaced_indices(sample_count, max(SUBSAMPLE_CELLS // self.size, MIN_SUBSAMPLE_SIZE))
        else:
            group_count = MAX_GROUP_SUM_CELLS // (self.size + MIN_GROUP_SUM_ROWS)
            samples = np.flatnonzero(np.isin(groups, choose_spaced_indices(groups.max() + 1, group_count)))
        if len(samples) == sample_count:
            return self, samples
        return replace(self, values=self.values.take_samples(samples), root_weights=self.root_weights[samples]), samples

    def restrict(self, nodes: np.ndarray) -> tuple[Self, np.ndarray]:
        distinct, rows = np.unique(nodes, return_inverse=True)
        return replace(self, to_scores=self.to_scores[distinct]), rows.reshape(nodes.shape)


def _apply_dense_map(z: AnyArray, matrix: AnyArray, root_weights: AnyArray) -> AnyArray:
    return matrix @ z * root_weights.astype(z.dtype)


def _apply_sparse_map(
    z: AnyArray, entries: AnyArray, columns: AnyArray, row_starts: AnyArray, root_weights: AnyArray
) -> AnyArray:
    """`_apply_dense_map` for a matrix in CSR format."""
    row_count = len(row_starts) - 1
    if isinstance(z, np.ndarray):
        product = sparse.csr_array((entries, columns, row_starts), (row_count, len(z))) @ z
    else:
        rows = jnp.repeat(jnp.arange(row_count), jnp.diff(row_starts), total_repeat_length=len(entries))
        product = jax.ops.segment_sum(entries[:, None] * z[columns], rows, row_count, indices_are_sorted=True)
    return product * root_weights.astype(z.dtype)
