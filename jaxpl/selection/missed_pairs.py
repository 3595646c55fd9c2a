"""Pairs that the lasso did not propose although their residuals correlate, because shrinkage can hide an edge."""

import numpy as np
from scipy import sparse

from jaxpl.design.array_source import ArrayScores
from jaxpl.runtime.arrays import AnyArray
from jaxpl.runtime.devices import DeviceContext
from jaxpl.solver.all_pairs import PairFilter
from jaxpl.solver.batch import Batch
from jaxpl.stats.constants import CONSTANTS
from jaxpl.stats.links import Links
from jaxpl.stats.moments import RefitTable
from jaxpl.stats.pair_screen import screen_block_pairs, screen_pairs
from jaxpl.stats.pruning import Refit
from jaxpl.stats.residuals import Residuals


def find_correlated_residuals(batch: Batch, tables: list[RefitTable], refit: Refit, thresholds: np.ndarray) -> Links:
    """Return, unsorted, both links of each pair whose correlation exceeds both ends' `thresholds` (subproblems,)."""
    p = batch.p
    column_count = batch.nodes.columns
    subproblem, output, column, value = refit.slopes
    row = subproblem // p * column_count + batch.nodes.get_column_index(subproblem % p, output)
    slopes = sparse.csr_array((value, (row, column)), (len(batch) * column_count, column_count))
    links = []
    for index, table in enumerate(tables):
        nodes = slice(index * p, (index + 1) * p)
        design_slopes = slopes[index * column_count : (index + 1) * column_count]
        limits = thresholds[nodes].astype(np.float32)
        first, second = np.divmod(
            _screen_design(batch.device_context, table, design_slopes, refit.variance[nodes], limits), p
        )
        links += [[first + index * p, second], [second + index * p, first]]
    return Links(*np.hstack(links))


def _screen_design(
    device_context: DeviceContext, table: RefitTable, slopes: sparse.csr_array, variance: np.ndarray, limits: np.ndarray
) -> np.ndarray:
    """Return the keys of the pairs that pass. A pair with a block may be listed more than once."""
    design = table.design
    pair_filter = PairFilter(_exceeds_both_limits, limits)
    if design.is_linear:
        return screen_pairs(device_context, [Residuals(design, slopes, variance).scores], pair_filter)

    def filter_blocks(squares: list[np.ndarray], blocks: np.ndarray) -> np.ndarray:
        null_excess = (np.sqrt(np.outer(design.ranks[blocks], design.ranks)) - 1) / np.sqrt(design.degrees_of_freedom)
        return np.sqrt(squares[0]) - null_excess > np.maximum(limits[blocks, None], limits)

    scores = table.compute_column_scores(slopes)
    keys = screen_pairs(device_context, [ArrayScores(scores[: design.p])], pair_filter)
    return np.concatenate([keys, screen_block_pairs(design.nodes, [scores], filter_blocks)])


def _exceeds_both_limits(products: list[AnyArray], row_limit: AnyArray, column_limit: AnyArray, _: None) -> AnyArray:
    magnitude = abs(products[0])
    return (magnitude > row_limit) & (magnitude > column_limit)


def flag_confounded_pairs(batch: Batch, missed: Links, links: Links) -> np.ndarray:
    """Return a mask of the `missed` links that are better explained by a latent factor.

    A factor makes many residuals correlate at once. So do the causes of a common effect, which are truly linked, but
    those share a neighbour in `links`.
    """
    if np.bincount(missed.subproblem).max(initial=0) <= CONSTANTS.max_residual_partners:
        return np.zeros(missed.size, bool)
    subproblem_count = batch.subproblem_count
    ends = np.array([missed.subproblem, missed.get_partner_subproblems(batch.p)])
    adjacency = links.to_matrix(subproblem_count, batch.p)
    adjacency += adjacency.T
    is_new = ~adjacency[ends[0], ends[1]]
    new_degree = np.bincount(missed.subproblem[is_new], minlength=subproblem_count)
    is_confounded = is_new & (new_degree[ends] > CONSTANTS.max_residual_partners).any(axis=0)
    first, second = ends[:, is_confounded]
    is_confounded[is_confounded] = (adjacency[first] * adjacency[second]).sum(axis=1) == 0
    return is_confounded
