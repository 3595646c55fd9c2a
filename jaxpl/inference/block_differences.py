"""Whether a pair's block differs between groups: a Wald test, in columns that all groups share.

Each group whitens its own levels, and may lack some. Its block is then a linear image of the common one, and is
compared only in the subspace that the groups share.
"""

from collections.abc import Sequence
from functools import partial
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from jaxpl.design.design import Design
from jaxpl.stats.pairs.blocks import BlockStatistics
from jaxpl.stats.pairs.ends import get_node_group, map_pair_chunks
from jaxpl.stats.pairs.regressions import Regressions

RANK_TOLERANCE = 1e-9  # the fraction of a direction's variance below which no group has it


class Contrast(NamedTuple):
    """Of some pairs between the groups. Entries are NaN where a group has too few samples."""

    chi_square: Float[np.ndarray, " pairs"]
    degrees_of_freedom: Float[np.ndarray, " pairs"]
    difference: Float[np.ndarray, " pairs"]
    weights: Float[np.ndarray, "groups pairs"]

    @classmethod
    def from_rows(cls, rows: np.ndarray) -> Self:
        """Return the contrast whose fields are stacked in `rows` (3 + groups, pairs)."""
        return cls(rows[0], rows[1], rows[2], rows[3:])


class BlockDifferences:
    def __init__(self, pooled: Design, fits: Sequence[Regressions]) -> None:
        self.nodes = pooled.nodes
        self.fits = fits
        self.column_maps = [_build_column_map(pooled, fit.design) for fit in fits]

    def compute_contrast_rows(self, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Return the argument of `Contrast.from_rows`."""
        row_count = max(len(fit.design.weights) for fit in self.fits)
        return map_pair_chunks(self._contrast_chunk, self.nodes, (source, target), row_count, 3 + len(self.fits))

    def _contrast_chunk(self, first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
        estimates = [BlockStatistics(fit, first, second).estimate_parameters() for fit in self.fits]
        blocks, covariances = map(np.stack, zip(*estimates, strict=True))
        is_defined = np.isfinite(blocks.sum(axis=(0, 2)))
        identity = np.eye(blocks.shape[2])
        blocks = np.nan_to_num(blocks)[..., None]
        maps = np.array([self._build_block_maps(column_map, first, second) for column_map in self.column_maps])
        in_use = np.abs(maps).sum(axis=3) > 0
        covariances = np.where(is_defined[:, None, None], covariances, identity)
        precisions = np.linalg.inv(covariances + identity * ~in_use[..., None])

        # The common block is the generalised least squares fit, within the directions that some group has.
        eigenvalues, directions = np.linalg.eigh(np.sum(maps.mT @ maps, axis=0))
        is_identified = eigenvalues > RANK_TOLERANCE
        images = maps @ (directions * is_identified[:, None])
        weighted_images = images.mT @ precisions
        information = np.sum(weighted_images @ images, axis=0) + identity * ~is_identified[:, None]
        common = np.linalg.solve(information, np.sum(weighted_images @ blocks, axis=0))

        deviations = blocks - images @ common
        degrees_of_freedom = in_use.sum(axis=(0, 2)) - is_identified.sum(axis=1)
        chi_square = np.where(
            degrees_of_freedom > 0, np.sum(deviations * (precisions @ deviations), axis=(0, 2, 3)), np.nan
        )
        to_common = np.linalg.pinv(maps, RANK_TOLERANCE**0.5)
        compute_norm = partial(np.linalg.norm, axis=(-2, -1))
        difference = np.max(
            [compute_norm(one - other) for one, other in combinations(to_common @ deviations, 2)], axis=0
        )
        outputs = np.where(
            is_defined, np.array([chi_square, difference, *map(compute_norm, to_common @ blocks)]), np.nan
        )
        return [outputs[0], degrees_of_freedom.clip(min=1), *outputs[1:]]

    def _build_block_maps(self, column_map: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return the maps from the pairs' common blocks to one group's blocks, both flattened."""
        columns = (get_node_group(self.nodes, ends).columns for ends in (first, second))
        left, right = (column_map[index, : index.shape[1]] for index in columns)
        return np.einsum("kac,kbd->kabcd", left, right).reshape(len(first), left.shape[1] * right.shape[1], -1)


def _build_column_map(pooled: Design, design: Design) -> np.ndarray:
    """Return (columns, outputs): the slope on each column of `design` that equals a unit slope on a pooled column."""
    column_map = np.eye(1, design.nodes.outputs) * design.in_use[:, None]
    for node_group in design.nodes.node_groups:
        if (width := node_group.columns.shape[1]) > 1:
            codes = design.get_response(node_group.nodes)[:, None]
            common = np.take_along_axis(pooled.build_levels(node_group).scores, codes, axis=2)
            column_map[node_group.columns, :width] = design.z[node_group.columns] * design.weights @ common.mT
    return column_map
