"""The residuals of nodewise regressions, from which the default rule, the edge tests and comparisons all work."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float
from scipy import sparse

from jaxpl.design.array_source import ArrayScores, normalise_rows
from jaxpl.design.design import Design
from jaxpl.design.source import Scores
from jaxpl.design.whitening import whiten_blocks
from jaxpl.families.discrete import Levels
from jaxpl.families.nodes import NodeGroup
from jaxpl.parallel import map_row_chunks
from jaxpl.stats.inflation import VarianceInflation, estimate_variance_inflation


@dataclass(frozen=True)
class Residuals:
    """Of one design. For a linear design, only `predictors`, `responses` and `rows` need all of z in memory."""

    design: Design
    coefficients: sparse.csr_array  # (p, slots), on the solver's scale
    deviance: Float[np.ndarray, " p"]  # as the solver reports it

    @cached_property
    def predictors(self) -> Float[np.ndarray, "columns rows"]:
        """Each column's conditional mean or log odds."""
        return self.design.compute_predictors(self.coefficients.astype(float))

    @cached_property
    def responses(self) -> Float[np.ndarray, "columns rows"]:
        """What each column predicts: its z, or the score of the sample's level."""
        design = self.design
        scored_groups = [
            node_group
            for node_group in design.nodes.discrete_node_groups
            if node_group.family.columns(node_group.levels) is not None
        ]
        responses = design.get_response()[design.nodes.owner].astype(float) if scored_groups else design.get_response()
        for node_group in scored_groups:
            codes = design.get_response(node_group.nodes)[:, None]
            responses[node_group.columns] = np.take_along_axis(self.get_levels(node_group).scores, codes, axis=2)
        return responses

    @cached_property
    def rows(self) -> Float[np.ndarray, "columns rows"]:
        """Each column's response minus its conditional mean."""
        return self.design.compute_residuals(self.coefficients, self.predictors)

    def get_levels(self, node_group: NodeGroup) -> Levels:
        """Return the fitted level tables of the nodes in `node_group`, for as many columns as it lists."""
        nodes = self.design.nodes
        group_index = nodes.node_group_index[node_group.nodes[0]]
        levels = self._levels_by_group[group_index].take(
            np.searchsorted(nodes.node_groups[group_index].nodes, node_group.nodes)
        )
        return levels._replace(scores=levels.scores[:, : node_group.columns.shape[1]])

    @cached_property
    def _levels_by_group(self) -> dict[int, Levels]:
        chunks: dict[int, list[Levels]] = {}
        for node_group, levels in self.design.iterate_fitted_levels(self.coefficients):
            chunks.setdefault(self.design.nodes.node_group_index[node_group.nodes[0]], []).append(levels)
        return {index: Levels(*map(np.concatenate, zip(*parts, strict=True))) for index, parts in chunks.items()}

    @cached_property
    def _linear_scores(self) -> tuple[Scores, np.ndarray]:
        return self.design.source.compute_residual_scores(self.coefficients[:, : self.design.p], self.deviance)

    @property
    def _column_weights(self) -> np.ndarray:
        design = self.design
        return design.get_node_weights(design.nodes.owner) if design.nodes.has_blocks else design.get_node_weights()

    @cached_property
    def variance(self) -> Float[np.ndarray, " p"]:
        """Each node's mean squared residual, over its observed rows and its non-zero columns."""
        design = self.design
        if design.is_linear:
            return self._linear_scores[1]
        return design.nodes.sum_by_node(np.sum(self.rows**2 * self._column_weights, axis=1)) / design.ranks

    @cached_property
    def column_scores(self) -> Float[np.ndarray, "columns rows"]:
        """Rows whose inner products are the correlations of the residuals. A block's rows are whitened."""
        rows = self.rows * np.sqrt(self._column_weights)
        whiten_blocks(rows, self.design.nodes, np.ones(rows.shape[1]), rows[:, :0])
        normalise_rows(rows)
        return rows

    @property
    def scores(self) -> Scores:
        """Each node's first column, for the correlations of the residuals."""
        return self._linear_scores[0] if self.design.is_linear else ArrayScores(self.column_scores[: self.design.p])

    def compute_sample_scores(self) -> Scores:
        """Return `scores` with one entry per sample, for sums within groups."""
        return self.scores if self.design.is_linear else ArrayScores(scale_observed_cells(self.design, self.rows))

    @cached_property
    def inflation(self) -> VarianceInflation:
        return estimate_variance_inflation(self.design, self.compute_sample_scores())


def scale_observed_cells(design: Design, rows: np.ndarray) -> np.ndarray:
    """Return each node's first row (p, n) of `rows`, in the first imputation, times the root of the sample weights.

    Missing cells are 0, and the observed cells have a mean square of 1 / n.
    """
    n = design.n
    scores = np.empty((design.p, n))

    def fill_scores(nodes: slice) -> None:
        chunk = np.multiply(rows[nodes, :n], np.sqrt(design.weights[:n]), out=scores[nodes])
        if design.observed is not None:
            chunk *= design.observed[nodes, :n]
        normalise_rows(chunk)
        chunk *= (design.usable[nodes] * np.sqrt(design.counts[nodes] / n))[:, None]

    map_row_chunks(fill_scores, scores.shape)
    return scores


def estimate_marginal_inflation(design: Design) -> VarianceInflation:
    """Return the variance inflation of the features themselves, before any link is fitted."""
    if design.is_linear:
        return Residuals(design, sparse.csr_array((design.p, design.p)), np.ones(design.p)).inflation
    return estimate_variance_inflation(design, ArrayScores(scale_observed_cells(design, design.z)))


def estimate_effective_sample_sizes(design: Design) -> np.ndarray:
    """Return, per node, the number of independent samples that would carry as much information on a link."""
    if design.groups is None:
        return design.counts
    pooled, intraclass, related_count = estimate_marginal_inflation(design)
    return design.counts / (pooled * (1 + related_count * intraclass * np.maximum(intraclass, np.median(intraclass))))
