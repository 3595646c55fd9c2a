"""The search over all pairs for those whose residual correlations pass a filter. It holds no p x p array of its own."""

from collections.abc import Callable, Sequence
from typing import cast

import numpy as np

from jaxpl.design.source import Scores, Tile, TiledScores
from jaxpl.families.nodes import Nodes
from jaxpl.model.edges import encode_pair_keys
from jaxpl.parallel import merge_keys
from jaxpl.runtime.devices import DeviceContext
from jaxpl.solver.all_pairs import PairFilter, find_passing_pairs, iterate_block_squares

# From each table's sums of squared inner products (blocks, p), and those blocks' nodes, to a mask of the pairs.
type BlockFilter = Callable[[list[np.ndarray], np.ndarray], np.ndarray]


def screen_pairs(device_context: DeviceContext, tables: Sequence[Scores], pair_filter: PairFilter) -> np.ndarray:
    """Return the sorted keys of the pairs whose correlations in `tables` pass `pair_filter`."""
    p = tables[0].size
    if roots := [root for table in tables if (root := table.get_root()) is not None]:
        first, second = find_passing_pairs(device_context, roots, pair_filter)
        return np.sort(encode_pair_keys(first, second, p))
    tiled_tables = cast(Sequence[TiledScores], tables)

    def screen_tile(tile: Tile) -> np.ndarray:
        correlations = [table.compute_tile(tile) for table in tiled_tables]
        row, column = np.nonzero(pair_filter.apply(correlations, tile.rows, slice(tile.first_column, p)))
        first = tile.rows[row]
        second = column + tile.first_column
        return encode_pair_keys(first, second, p)[first != second]

    return merge_keys(*device_context.map_on_host(screen_tile, tiled_tables[0].list_tiles()))


def screen_block_pairs(nodes: Nodes, tables: Sequence[np.ndarray], block_filter: BlockFilter) -> np.ndarray:
    """Return the keys of the pairs with a categorical end that pass. Each of `tables` has a row per column."""
    keys = [np.empty(0, np.int64)]
    for tiles in zip(*(iterate_block_squares(nodes, rows) for rows in tables), strict=True):
        blocks = tiles[0][0]
        row, partner = np.nonzero(block_filter([squares for _, squares in tiles], blocks))
        keys.append(encode_pair_keys(blocks[row], partner, nodes.p)[blocks[row] != partner])
    return np.concatenate(keys)
