"""The working set of shared parameters on the host, and its layout for the device."""

from typing import Self

import numpy as np
from scipy import sparse

from jaxpl.parallel import ceil_div, concatenate_ranges, merge_keys
from jaxpl.penalties.group import compute_size_factor
from jaxpl.solver.batch import Batch
from jaxpl.solver.initial_slots import UNPINNED, build_initial_slots
from jaxpl.solver.problem import Problem, Solution
from jaxpl.solver.shared.network_round import Groups

ROW_WIDTH = 8


class EdgeList:
    """Slots by sorted key, (design * P + column) * P + predictor. A parameter has a slot at each of its ends.

    On the device, each column's slots fill whole rows of an array of `shape` (designs, rows, width).
    """

    def __init__(self, problem: Problem, keys: np.ndarray, fixed_keys: np.ndarray, all_columns: bool) -> None:
        batch = problem.batch
        size = batch.size
        width = size if all_columns else ROW_WIDTH
        self.problem = problem
        self.keys = keys
        self.fixed_keys = fixed_keys  # of the slots that never leave
        self.all_columns = all_columns
        self.values, self.previous = np.zeros((2, len(keys)), batch.device_context.dtype)

        # Whatever depends only on a slot's column is computed per column, and repeated.
        columns = np.arange(len(batch) * size, dtype=np.int32)
        column_starts = np.searchsorted(keys, np.arange(len(columns) + 1) * size)
        slot_counts = np.diff(column_starts)
        self.design = (columns // size).repeat(slot_counts)
        self.column = (columns % size).repeat(slot_counts)
        self.predictor = (keys - (columns * np.int64(size)).repeat(slot_counts)).astype(np.int32)
        self.row_counts = ceil_div(slot_counts, width).reshape(len(batch), size)
        row_count = size if all_columns else _choose_row_capacity(int(self.row_counts.sum(axis=1).max()) + 1)
        self.shape = (len(batch), row_count, width)
        first_rows = np.cumsum(self.row_counts, axis=1) - self.row_counts + row_count * np.arange(len(batch))[:, None]
        self.flat_index = (first_rows.ravel() * width - column_starts[:-1]).repeat(slot_counts) + np.arange(len(keys))
        self.owner = np.full(self.shape[:2], batch.null, np.int32)
        self.owner.ravel()[self.flat_index // width] = self.column

        self.ends = self.column, self.predictor  # as nodes
        if batch.nodes.has_blocks:
            node_of_column = np.append(batch.nodes.owner, np.arange(batch.nodes.columns, size))
            self.ends = node_of_column[self.column], node_of_column[self.predictor]
        self.is_edge = (self.ends[0] < batch.p) & (self.ends[1] < batch.p) & (self.ends[0] != self.ends[1])
        self.mirror = self._find_mirrors(column_starts)
        self.predictors = self.scatter(self.predictor, batch.null)
        self.mirror_index = np.arange(np.prod(self.shape), dtype=np.int32)
        self.mirror_index[self.flat_index] = self.flat_index[self.mirror]
        self.mirror_index = self.mirror_index.reshape(self.shape)
        self.mirror_index -= self.mirror_index[0].size * np.arange(len(batch), dtype=np.int32)[:, None, None]
        self.weight = self.scatter(self._compute_weights(), np.inf)
        self.groups = self._build_groups() if batch.nodes.has_blocks else None
        if self.groups is not None:
            self.weight = self.weight * compute_size_factor(self.groups.size, problem.penalty.growth)

    @classmethod
    def from_start(cls, problem: Problem, start: Solution | None, all_columns: bool) -> Self:
        """Return the covariates, the named pairs and the warm `start`, whose two ends are averaged."""
        batch = problem.batch
        size = batch.size
        starts, indices, values, pinned = build_initial_slots(problem, start)
        design, node = np.divmod(np.repeat(np.arange(len(starts) - 1), np.diff(starts)), batch.p)
        output, slot = np.divmod(indices, batch.slots)
        keys = (design * size + batch.nodes.get_column_index(node, output)) * size + slot
        is_fixed = (output == 0) & ((slot >= batch.nodes.columns) | (pinned != UNPINNED))
        entry, column = batch.nodes.list_columns(node[is_fixed])
        fixed_keys = _add_mirrors((design[is_fixed][entry] * size + column) * size + slot[is_fixed][entry], batch)
        if all_columns:
            all_keys = np.arange(len(batch) * size * size)
        else:
            all_keys = merge_keys(fixed_keys, _add_mirrors(keys, batch))
        edges = cls(problem, all_keys, fixed_keys, all_columns)
        edges.values[np.searchsorted(all_keys, keys)] = values
        edges.values = (edges.values + edges.values[edges.mirror]) / 2
        edges.values[np.isinf(edges.gather(edges.weight))] = 0
        return edges

    def add_pairs(self, design: np.ndarray, node: np.ndarray, partner: np.ndarray) -> Self:
        """Return the non-zero edges and the fixed slots, with the given pairs added."""
        size = self.problem.batch.size
        nonzero = np.flatnonzero(self.values)
        kept_keys = self.keys[nonzero]
        added = ((design * np.int64(size) + one) * size + other for one, other in ((node, partner), (partner, node)))
        keys = merge_keys(kept_keys, self.fixed_keys, *added)
        edges = type(self)(self.problem, keys, self.fixed_keys, False)
        index = np.searchsorted(keys, kept_keys)
        edges.values[index] = self.values[nonzero]
        edges.previous[index] = self.previous[nonzero]
        return edges

    def list_tiles(self) -> np.ndarray | None:
        """Return all pairs of rows with one owner, (designs, 2, count), or None if a step on the samples is cheaper."""
        batch = self.problem.batch
        row_count = self.shape[1]
        tile_count = int((self.row_counts**2).sum(axis=1).max())
        is_too_dense = tile_count * ROW_WIDTH > row_count * min(batch.rows / 2, 128)
        if self.all_columns or batch.nodes.discrete.any() or is_too_dense:
            return None
        # The last row is always empty, so it can pad.
        tiles = np.full((len(batch), 2, max(_choose_row_capacity(tile_count), 2 * row_count)), row_count - 1, np.int32)
        for design_tiles, counts in zip(tiles, self.row_counts, strict=True):
            first_row = (np.cumsum(counts) - counts).repeat(counts**2)
            offsets = np.divmod(concatenate_ranges(counts**2), counts.repeat(counts**2))
            design_tiles[:, : len(first_row)] = first_row + offsets
        return tiles

    def scatter(self, values: np.ndarray, fill: float) -> np.ndarray:
        """Return one value per slot in the device's layout, with `fill` in the padding."""
        if self.all_columns:
            return values.reshape(self.shape)
        result = np.full(self.shape, fill, values.dtype)
        result.ravel()[self.flat_index] = values
        return result

    def gather(self, layout: np.ndarray) -> np.ndarray:
        """The inverse of `scatter`."""
        return layout.ravel() if self.all_columns else layout.take(self.flat_index)

    def build_coefficients(self) -> sparse.csr_array:
        """Return the non-zero values, with a row for each subproblem."""
        batch = self.problem.batch
        nonzero = np.flatnonzero(self.values)
        subproblem = self.design[nonzero] * batch.p + self.ends[0][nonzero]
        slot = self.predictor[nonzero]
        if batch.nodes.has_blocks:
            slot = slot + batch.nodes.get_output_index(self.column[nonzero]) * batch.slots
        return sparse.csr_array(
            (self.values[nonzero], (subproblem, slot)), (batch.subproblem_count, batch.coefficients)
        )

    def _find_mirrors(self, column_starts: np.ndarray) -> np.ndarray:
        """Return each slot's index at the edge's other end. The edges are symmetric, so a transpose pairs them up."""
        mirror = np.arange(len(self.keys), dtype=np.int32)
        edges = mirror[self.is_edge]
        partner = (self.design * self.problem.batch.size + self.predictor)[self.is_edge]
        starts = np.searchsorted(edges, column_starts).astype(np.int32)
        mirror[self.is_edge] = sparse.csr_array((edges, partner, starts), (len(starts) - 1,) * 2).tocsc().data
        return mirror

    def _compute_weights(self) -> np.ndarray:
        batch = self.problem.batch
        node, partner = self.ends
        is_usable, needs_basis = np.zeros((2, len(batch), batch.size), bool)
        is_usable[:, : batch.p] = batch.usable.reshape(len(batch), batch.p)
        needs_basis[:, : batch.p] = is_usable[:, : batch.p] & batch.needs_basis
        weights = np.full(len(self.keys), np.inf)
        is_penalised = self.is_edge
        if not batch.usable.all():
            is_penalised = is_penalised & is_usable[self.design, node] & is_usable[self.design, partner]
        weights[is_penalised] = self.problem.penalty.get_weights(node[is_penalised], partner[is_penalised])
        terms = np.flatnonzero((self.predictor >= batch.nodes.columns) & (self.predictor < batch.slots))
        weights[terms[needs_basis[self.design[terms], node[terms]]]] = 0.0
        return weights

    def _build_groups(self) -> Groups:
        """The slots from one node to another form a group, if either is a block."""
        batch = self.problem.batch
        node, partner = self.ends
        ranks = np.array([design.ranks for design in batch.designs])
        in_block = self.is_edge.copy()
        in_block[in_block] = batch.nodes.is_block[node[in_block]] | batch.nodes.is_block[partner[in_block]]
        design, node, partner = (values[in_block].astype(np.int64) for values in (self.design, node, partner))
        keys, group_index = np.unique((design * batch.p + node) * batch.p + partner, return_inverse=True)
        ungrouped = self.shape[1] * self.shape[2] // 2
        group = np.full(len(self.keys), ungrouped)
        group[in_block] = group_index - np.searchsorted(keys, np.arange(len(batch)) * batch.p**2)[design]
        size = np.ones(len(self.keys))
        size[in_block] = ranks[design, node] * ranks[design, partner]
        return Groups(self.scatter(group, ungrouped), self.scatter(size, 1.0))


def _add_mirrors(keys: np.ndarray, batch: Batch) -> np.ndarray:
    """Return the sorted `keys` together with those of the other ends of their slopes."""
    slope_keys = keys[keys % batch.size < batch.nodes.columns]
    column, predictor = np.divmod(slope_keys, batch.size)
    return merge_keys(keys, slope_keys + (predictor - column % batch.size) * (batch.size - 1))


def _choose_row_capacity(row_count: int) -> int:
    """Round up to two sizes per doubling: each new one is a compilation."""
    step = max(256, 2 ** (row_count.bit_length() - 2))
    return max(ceil_div(row_count, step), 1) * step
