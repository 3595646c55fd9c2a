"""Every pair whose inner product is large, found in tiles so that nothing p x p is held.

The solver's scan gives a node's few strongest candidates. Tests of edges need all pairs past a threshold.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpl.families.nodes import Nodes
from jaxpl.parallel import allocate_aligned_zeros, ceil_div, copy_rows, round_up
from jaxpl.runtime.arrays import AnyArray, take_subproblems
from jaxpl.runtime.devices import DeviceContext
from jaxpl.runtime.products import multiply
from jaxpl.solver.shapes import round_up_size

HOST_TILE = 768  # rows
DEVICE_TILE = 8192  # the most
MIN_DEVICE_ROWS = 2000  # with fewer, NumPy takes less time than a compilation would repay
WORD_BITS = 32
LISTED_WORDS = 1 / 64  # the fraction of a tile's mask that can be fetched without the rest


class PairFilter(NamedTuple):
    """A condition on pairs of nodes, on NumPy or JAX arrays."""

    # A module-level function from each table's inner products in a tile, the `node_values` of the tile's rows
    # (rows, 1) and columns (columns,), and the `constants`, to a mask of the pairs that pass.
    test: Callable[[list[AnyArray], Any, Any, Any], AnyArray]
    node_values: Any  # a tree of arrays (p,)
    constants: Any = None

    def apply(self, products: list[AnyArray], rows: AnyArray, columns: AnyArray) -> AnyArray:
        """Return the mask of a tile, whose `rows` and `columns` are slices or indices."""
        row_values = take_subproblems(self.node_values, (rows, None))
        return self.test(products, row_values, take_subproblems(self.node_values, columns), self.constants)


def find_passing_pairs(
    device_context: DeviceContext, tables: Sequence[np.ndarray], pair_filter: PairFilter
) -> np.ndarray:
    """Return the pairs (2, count) of rows that pass, the first before the second. Each table has a row per node."""
    on_host = device_context.is_cpu or len(tables[0]) < MIN_DEVICE_ROWS
    pairs = np.hstack(
        list(
            _filter_on_host(tables, pair_filter) if on_host else _filter_on_device(device_context, tables, pair_filter)
        )
    )
    return pairs[:, pairs[0] < pairs[1]]


def _filter_on_host(tables: Sequence[np.ndarray], pair_filter: PairFilter) -> Iterator[np.ndarray]:
    tables = [table.astype(np.float32) for table in tables]
    tiles = [slice(first, first + HOST_TILE) for first in range(0, len(tables[0]), HOST_TILE)]
    for rows, columns in combinations_with_replacement(tiles, 2):
        mask = pair_filter.apply([table[rows] @ table[columns].T for table in tables], rows, columns)
        row, column = np.divmod(np.flatnonzero(mask), mask.shape[1])
        yield np.array([row + rows.start, column + columns.start])


class _TilePlan(NamedTuple):
    test: Callable[..., AnyArray]
    size: int


class _TileInputs(NamedTuple):
    tables: list[AnyArray]  # padded to whole tiles
    node_values: Any
    constants: Any
    node_count: AnyArray


def _filter_on_device(
    device_context: DeviceContext, tables: Sequence[np.ndarray], pair_filter: PairFilter
) -> Iterator[np.ndarray]:
    """Each device tests one tile per call, and returns the non-zero words of its mask."""
    node_count, device_count = len(tables[0]), len(device_context.devices)
    largest = min(DEVICE_TILE, int((device_context.budget / (64 * len(tables))) ** 0.5))
    size = round_up(round_up_size(ceil_div(node_count, ceil_div(node_count, largest))), WORD_BITS)
    row_count = round_up(node_count, size)
    inputs = _TileInputs(
        [
            copy_rows(allocate_aligned_zeros((row_count, round_up_size(table.shape[1])), device_context.dtype), table)
            for table in tables
        ],
        jax.tree.map(lambda values: np.pad(values, (0, row_count - node_count), "edge"), pair_filter.node_values),
        pair_filter.constants,
        np.array(node_count),
    )
    inputs, plan = device_context.place(inputs), _TilePlan(pair_filter.test, size)
    corners = np.array(list(combinations_with_replacement(range(0, node_count, size), 2)))

    def filter_tiles(first: int) -> np.ndarray:
        call_corners, found = corners[first : first + device_count], []
        *listing, masks = device_context.launch(_filter_tile, plan, inputs, np.resize(call_corners, (device_count, 2)))
        for tile, (corner, count, index, words) in enumerate(
            zip(call_corners, *device_context.fetch(listing), strict=False)
        ):
            if count > len(words):
                index = np.flatnonzero(words := device_context.fetch(masks)[tile])
                words = words[index]
            word, bit = np.nonzero(np.unpackbits(words[:count, None].view(np.uint8), axis=1, bitorder="little"))
            found.append(corner[:, None] + np.divmod(index[word] * WORD_BITS + bit, size))
        return np.hstack(found)

    return device_context.map(filter_tiles, range(0, len(corners), device_count))


def _filter_tile(plan: _TilePlan, inputs: _TileInputs, corners: Array) -> list[Array]:
    """Return the number of non-zero words in the tile's packed mask, the first indices and values, and the mask."""
    rows, columns = (first + jnp.arange(plan.size) for first in corners[0])
    left, right = (
        [lax.dynamic_slice_in_dim(table, first, plan.size) for table in inputs.tables] for first in corners[0]
    )
    products = [multiply(one, other.T) for one, other in zip(left, right, strict=True)]
    mask = PairFilter(plan.test, inputs.node_values, inputs.constants).apply(products, rows, columns)
    mask &= (rows[:, None] < columns) & (columns < inputs.node_count)
    bits = mask.reshape(-1, WORD_BITS).astype(jnp.uint32) << jnp.arange(WORD_BITS, dtype=jnp.uint32)
    words = bits.sum(axis=1, dtype=jnp.uint32)
    ranks = jnp.cumsum(words != 0, dtype=jnp.int32)
    listed = jnp.zeros(int(LISTED_WORDS * len(words)) + 1, jnp.int32)
    index = listed.at[jnp.where(words != 0, ranks - 1, len(listed))].set(
        jnp.arange(len(words), dtype=jnp.int32), mode="drop"
    )
    return [part[None] for part in (ranks[-1], index, words[index], words)]


def iterate_block_squares(nodes: Nodes, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """A few blocks at a time, with the summed squares (blocks, p) of their rows' products with every node's."""
    for whole in nodes.node_groups:
        for node_group in whole.iterate_chunks(HOST_TILE**2, len(rows)) if whole.columns.shape[1] > 1 else ():
            squares = np.square(rows @ rows[node_group.columns.ravel()].T).reshape(len(rows), *node_group.columns.shape)
            yield node_group.nodes, nodes.sum_by_node(squares.sum(axis=2)).T
