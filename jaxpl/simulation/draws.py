"""Node-major float32 samples from a weighted graph, in memory and time linear in its edges.

With y a continuous feature or a binary one on -1/+1, the joint density is
`exp(y'Wy / 2 - sum over continuous j of y_j^2 / 2)`. Residual variances are 1, so W holds the edge weights.
An ordinal feature's y is its code, standardised as if all levels were equally common. A categorical feature has
another such y for each of its edges, from a random score for every level.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Float
from numpy.polynomial.chebyshev import Chebyshev
from scipy import sparse
from scipy.optimize import brentq
from scipy.special import expit

from jaxpl.families.family import NodeParameters
from jaxpl.families.nodes import NodeGroup, Nodes
from jaxpl.model.gibbs import redraw
from jaxpl.parallel import MAX_THREADS, count_cores, get_thread_pool

POLYNOMIAL_TOLERANCE = 1e-4


def draw_gaussian_samples(weights: sparse.csr_array, n: int, radius: float, rng: np.random.Generator) -> np.ndarray:
    """Draw (p, n) samples whose precision matrix is `I - weights`."""
    p = weights.shape[0]
    root = build_inverse_root(weights, radius)
    return _draw_in_chunks(
        lambda _, chunk_size, rng: root(rng.standard_normal((p, chunk_size), np.float32)), p, n, 32, rng
    )


def build_inverse_root(weights: sparse.csr_array, radius: float) -> Callable[[np.ndarray], np.ndarray]:
    """Return multiplication by `(I - weights)^(-1/2)` as a Chebyshev polynomial. A Cholesky factor would fill in."""
    interval_radius = 1.02 * radius  # `radius` is an estimate, and the polynomial diverges outside its interval

    series = Chebyshev.interpolate(lambda t: (1 - interval_radius * t) ** -0.5, 200).coef
    term_count = np.count_nonzero(np.cumsum(np.abs(series[::-1])) > POLYNOMIAL_TOLERANCE / 2) if weights.nnz else 0
    coefficients = series[:term_count].astype(np.float32)
    doubled = (weights * (2 / interval_radius)).astype(np.float32)

    def multiply(z: np.ndarray) -> np.ndarray:
        if term_count < 2:
            return z
        previous = z
        current = doubled @ z / 2
        total = coefficients[0] * previous + coefficients[1] * current
        for coefficient in coefficients[2:]:
            following = doubled @ current
            following -= previous
            total += coefficient * following
            previous = current
            current = following
        return total

    return multiply


@dataclass(frozen=True)
class JointDistribution:
    """A joint density of nodes of any families, as its conditionals."""

    nodes: Nodes
    slopes: sparse.csr_array  # (columns, columns)
    offsets: Float[np.ndarray, "columns batches"]

    @classmethod
    def from_weights(
        cls, weights: sparse.csr_array, nodes: Nodes, fields: np.ndarray, rng: np.random.Generator
    ) -> Self:
        """`fields` (columns, batches) are shifts, as the log odds of a binary node."""
        centre = np.zeros(nodes.columns, np.float32)
        to_y = np.ones(nodes.columns)
        for node_group in nodes.discrete_node_groups:
            if not nodes.is_block[node_group.nodes[0]]:
                centre[node_group.nodes] = node_group.table.mean()
                to_y[node_group.nodes] = 1 / node_group.table.std()
        if nodes.has_blocks:
            upper = sparse.triu(weights, format="coo")
            source_scores, target_scores = (_draw_level_scores(nodes, end, rng) for end in (upper.row, upper.col))
            upper_weights = source_scores.T @ sparse.diags_array(upper.data) @ target_scores
            weights = upper_weights + upper_weights.T
        slopes = sparse.csr_array(sparse.diags_array(to_y) @ weights @ sparse.diags_array(to_y), dtype=np.float32)
        return cls(nodes, slopes, (fields * (to_y / 2)[:, None] - (slopes @ centre)[:, None]).astype(np.float32))

    def draw_samples(self, batch: np.ndarray, radius: float, rng: np.random.Generator) -> np.ndarray:
        """Draw (p, n) samples, each the final state of an independent Gibbs chain."""
        # The slowest Gaussian mode decays by about radius^2 a sweep, so this leaves e^-8 of the start.
        p = self.nodes.p
        sweeps = math.ceil(4 / (1 - radius))

        def draw_chunk(chunk_start: int, chunk_size: int, rng: np.random.Generator) -> np.ndarray:
            start = rng.integers(2, size=(p, chunk_size), dtype=np.int8).astype(np.float32)
            offsets = self.offsets[:, batch[chunk_start : chunk_start + chunk_size]]
            return redraw(start, self.slopes, offsets, self.nodes, self._get_parameters, sweeps=sweeps, rng=rng)

        return _draw_in_chunks(draw_chunk, p, batch.size, max(64, 2**19 // p), rng)

    def compute_edge_weights(self, values: np.ndarray, batch: np.ndarray) -> sparse.csr_array:
        """Return the edge weights on a fit's scale, which for nodes with several levels depends on `values`."""
        columns = self.nodes.expand(values)
        roots = []
        for node_group in self.nodes.node_groups:
            if not node_group.levels:
                root = np.ones((len(node_group.nodes), 1, 1))
            elif self.nodes.is_block[node_group.nodes[0]]:  # a root of the indicators' covariance
                fractions = columns[node_group.columns].mean(axis=2, dtype=float)
                root = np.sqrt(fractions)[:, :, None] * (np.eye(node_group.levels) - fractions[:, None])
            elif node_group.discrete.unit:
                root = np.full((len(node_group.nodes), 1, 1), node_group.discrete.unit)
            else:
                eta = self.slopes[node_group.nodes] @ columns + self.offsets[node_group.nodes][:, batch]
                root = np.sqrt(
                    node_group.discrete.compute_variance(eta[:, None], self._get_parameters(node_group)).mean(
                        axis=2, keepdims=True
                    )
                )
            indices = np.broadcast_arrays(node_group.columns[:, :, None], node_group.columns[:, None])
            roots.append(sparse.csr_array((root.ravel(), [index.ravel() for index in indices]), self.slopes.shape))
        unit = sum(roots[1:], roots[0])
        return self.nodes.reduce_to_nodes(sparse.csr_array(unit @ self.slopes @ unit.T))

    def _get_parameters(self, node_group: NodeGroup) -> NodeParameters:
        return (
            node_group.build_levels(np.zeros((self.nodes.p, node_group.levels)))
            if node_group.levels
            else np.ones(len(node_group.nodes))
        )


def _draw_level_scores(nodes: Nodes, ends: np.ndarray, rng: np.random.Generator) -> sparse.csr_array:
    """Return (ends, columns): standardised random level scores for a categorical end, and 1 for any other."""
    end, column = nodes.list_columns(ends)
    scores = rng.standard_normal(len(end))
    widths = nodes.widths[ends]
    scores = np.where(nodes.is_block[ends][end], scores - (np.bincount(end, scores) / widths)[end], 1.0)
    scores /= np.sqrt(np.bincount(end, scores**2) / widths)[end]
    return sparse.csr_array((scores, (end, column)), (len(ends), nodes.columns))


def draw_batch_shifts(p: int, fractions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw (p, batches) shifts with mean 0 and variance 1 over the samples, given the batches' `fractions`."""
    shifts = rng.standard_normal((p, fractions.size))
    shifts -= (shifts @ fractions)[:, None]
    return shifts / np.sqrt(shifts**2 @ fractions)[:, None]


def find_log_odds_scale(shifts: np.ndarray, fractions: np.ndarray, explained_fraction: float) -> float:
    """Return the multiple of `shifts` that, as log odds, explains this fraction of an isolated node's variance."""

    def compute_excess(scale: float) -> float:
        probability = expit(scale * shifts[:1000])
        mean = probability @ fractions
        return np.mean((probability**2 @ fractions - mean**2) / (mean * (1 - mean))) - explained_fraction

    max_scale = 1e4
    return (
        max_scale
        if compute_excess(max_scale) <= 0
        else 0.0
        if compute_excess(0) >= 0
        else brentq(compute_excess, 0, max_scale)
    )


def _draw_in_chunks(
    draw_chunk: Callable[[int, int, np.random.Generator], np.ndarray],
    p: int,
    n: int,
    chunk_size: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Use one random stream per chunk of samples, so that the result does not depend on the thread count."""
    values = np.empty((p, n), np.float32)
    starts = range(0, n, chunk_size)

    def fill_chunk(chunk_start: int, rng: np.random.Generator) -> None:
        values[:, chunk_start : chunk_start + chunk_size] = draw_chunk(
            chunk_start, min(chunk_size, n - chunk_start), rng
        )

    list(get_thread_pool("draws", min(count_cores(), MAX_THREADS)).map(fill_chunk, starts, rng.spawn(len(starts))))
    return values
