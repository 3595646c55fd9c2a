"""Sums over the samples of residual scores, for nodes and for pairs. The kernels run on NumPy and JAX arrays."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from scipy import sparse

from jaxpl.data.kernels import Kernel, sum_row_products
from jaxpl.design.source import Scores
from jaxpl.parallel import map_row_chunks
from jaxpl.runtime.arrays import AnyArray


class NodeSums(NamedTuple):
    squares: Float[np.ndarray, " nodes"]
    by_group: Float[np.ndarray, "nodes groups"]
    cross_squares: float  # of `score[j] * score[k]`, over the samples and all ordered pairs j != k


class PairSums(NamedTuple):
    """Sums for each pair's `x = score[first] + a * score[second]` and `y = score[second] + b * score[first]`."""

    squares: Float[np.ndarray, "3 pairs"]  # of x, of y and of x * y
    by_group: Float[np.ndarray, "pairs groups"]  # of x * y


def sum_nodes(scores: Scores, groups: np.ndarray) -> NodeSums:
    """Return each node's sums in one pass. `groups` (samples,) are group indices."""
    group_count = groups.max() + 1
    squares = np.zeros(scores.size)
    by_group = np.zeros((scores.size, group_count + 1))  # the last column receives an accelerator's padding
    cross_squares = 0.0
    for present, chunk_sums in scores.evaluate(Kernel(_sum_node_chunk, (np.arange(group_count),), (groups,))):
        node_squares, group_sums, sample_squares, fourth_powers = zip(*chunk_sums, strict=True)
        squares += np.concatenate(node_squares)
        by_group[:, present] += np.concatenate(group_sums)
        cross_squares += np.sum(np.sum(sample_squares, axis=0, dtype=float) ** 2) - np.sum(fourth_powers, dtype=float)
    return NodeSums(squares, by_group[:, :-1], float(cross_squares))


def sum_pairs(scores: Scores, pairs: np.ndarray, slopes: np.ndarray, groups: np.ndarray) -> PairSums:
    """Return the sums of `pairs` (2, count) in one pass. `slopes` (2, count) are a and b of `PairSums`."""
    group_count = groups.max() + 1
    scores, rows = scores.restrict(pairs)
    squares = np.zeros((3, pairs.shape[1]))
    by_group = np.zeros((pairs.shape[1], group_count + 1))
    kernel = Kernel(_sum_pair_chunk, (rows, slopes, np.arange(group_count)), (groups,))
    for present, chunk_sums in scores.evaluate(kernel):
        pair_squares, group_sums = zip(*chunk_sums, strict=True)
        squares += np.hstack(pair_squares)
        by_group[:, present] += np.concatenate(group_sums)
    return PairSums(squares, by_group[:, :-1])


def _sum_node_chunk(
    scores: AnyArray, group_indices: AnyArray, groups: AnyArray
) -> tuple[AnyArray, list[tuple[AnyArray, ...]]]:
    present, sum_groups = _prepare_group_sums(groups, group_indices, scores.dtype)

    def sum_block(nodes: slice) -> tuple[AnyArray, ...]:
        squares = scores[nodes] * scores[nodes]
        return (
            squares.sum(axis=1),
            sum_groups(scores[nodes]),
            squares.sum(axis=0),
            sum_row_products(squares, squares).sum(),
        )

    return present, _map_blocks(sum_block, len(scores), scores.shape[1], scores)


def _sum_pair_chunk(
    scores: AnyArray, rows: AnyArray, slopes: AnyArray, group_indices: AnyArray, groups: AnyArray
) -> tuple[AnyArray, list[tuple[AnyArray, ...]]]:
    present, sum_groups = _prepare_group_sums(groups, group_indices, scores.dtype)

    def sum_block(pairs: slice) -> tuple[AnyArray, ...]:
        first = scores[rows[0, pairs]]
        second = scores[rows[1, pairs]]
        a, b = slopes[:, pairs, None].astype(scores.dtype)
        x = first + a * second
        y = second + b * first
        products = x * y
        squares = [sum_row_products(values, values) for values in (x, y, products)]
        return scores.__array_namespace__().stack(squares), sum_groups(products)

    return present, _map_blocks(sum_block, rows.shape[1], 2 * scores.shape[1], scores)


def _map_blocks[Result](
    work: Callable[[slice], Result], row_count: int, row_size: int, scores: AnyArray
) -> list[Result]:
    """Apply `work` to blocks of rows that fit in a CPU's cache. A compiled kernel fuses all rows instead."""
    if isinstance(scores, np.ndarray):
        return map_row_chunks(work, (row_count, row_size))
    return [work(slice(None))]


def _prepare_group_sums(
    groups: AnyArray, group_indices: AnyArray, dtype: np.dtype
) -> tuple[AnyArray, Callable[[AnyArray], AnyArray]]:
    """Return the groups that are present in a chunk, and a function that sums rows (k, samples) within them."""
    if len(group_indices) == 1:
        return group_indices, lambda rows: rows.sum(axis=1, keepdims=True)
    if isinstance(groups, np.ndarray):
        present, inverse = np.unique(groups, return_inverse=True)
        indicators = _build_indicators(inverse, dtype)
        return present, lambda rows: rows @ indicators
    size = min(len(group_indices), len(groups))
    padded, segments = jnp.unique(groups, return_inverse=True, size=size, fill_value=len(group_indices))
    return padded, lambda rows: jax.ops.segment_sum(rows.T, segments, size).T


def _build_indicators(groups: np.ndarray, dtype: np.dtype) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(groups), dtype), groups, np.arange(len(groups) + 1)))


def sum_by_group(rows: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return `rows` (k, samples) summed over the samples of each group."""
    return rows @ _build_indicators(groups, rows.dtype)


def estimate_sum_variance(unit_sums: np.ndarray, unit_sizes: np.ndarray) -> np.ndarray:
    """Return the variance of each row's total, from its sums (k, units) over independent samples or groups.

    `unit_sizes` (k or 1, units) counts the terms in each sum.
    """
    means = unit_sums.sum(axis=1, keepdims=True) / unit_sizes.sum(axis=1, keepdims=True).clip(min=1)
    centred = unit_sums - unit_sizes * means
    unit_count = unit_sums.shape[1]
    return sum_row_products(centred, centred) * unit_count / max(unit_count - 1, 1)
