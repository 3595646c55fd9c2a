"""Fitted conditionals in the data's own units."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from jaxpl.design.design import CHUNK, Design
from jaxpl.families.discrete import Levels
from jaxpl.families.nodes import NodeGroup, Nodes
from jaxpl.model.edges import DIRECTED, Edges, combine_directed_weights
from jaxpl.solver.problem import Solution

SMALLEST_VARIANCE = 1e-12


@dataclass(frozen=True)
class Conditionals:
    """Column j has the linear predictor `slopes[j] @ columns + offsets[j] @ terms`: for a continuous node, its mean."""

    nodes: Nodes
    slopes: sparse.csr_array  # (columns, columns)
    offsets: np.ndarray  # (columns, terms): the intercept, then the covariates' slopes
    baseline: np.ndarray  # (columns, terms): each column's mean given the covariates alone
    variance: np.ndarray  # (p,) residual; NaN for a discrete node
    level_offsets: np.ndarray  # (p, most levels): see `Levels`
    weights: sparse.csr_array  # (p, p): the edge weight that each node's conditional gives

    def edges(self, coupling: str) -> Edges:
        return combine_directed_weights(self.weights, self.nodes.discrete, coupling)

    def get_node_parameters(self, node_group: NodeGroup) -> Levels | np.ndarray:
        """These nodes' parameters that are no slopes."""
        return node_group.build_levels(self.level_offsets) if node_group.levels else self.variance[node_group.nodes]

    def predictors(self, values: np.ndarray, terms: np.ndarray) -> np.ndarray:
        """(columns, n) for the nodes' values (p, n). A predictor that is missing takes its baseline."""
        is_missing = np.isnan(columns := self.nodes.expand(values))
        filled = np.where(is_missing, self.baseline @ terms, columns) if is_missing.any() else columns
        return self.slopes @ filled + self.offsets @ terms

    def iterate_predictions(self, values: np.ndarray, terms: np.ndarray) -> Iterator[tuple[NodeGroup, np.ndarray]]:
        """Yield chunks of nodes with their level probabilities (nodes, levels, n), or else means (nodes, 1, n)."""
        for node_group, eta in self._iterate_group_predictors(values, terms):
            yield (
                node_group,
                node_group.discrete.compute_probabilities(eta, node_group.build_levels(self.level_offsets))
                if node_group.levels
                else eta,
            )

    def log_densities(self, values: np.ndarray, terms: np.ndarray) -> np.ndarray:
        """Return the log conditional densities (p, n): NaN if missing, and minus infinity at a level the fit lacked."""
        densities = np.empty(values.shape)
        for node_group, eta in self._iterate_group_predictors(values, terms):
            densities[node_group.nodes] = node_group.family.compute_log_density(
                eta, values[node_group.nodes], self.get_node_parameters(node_group)
            )
        return np.where(np.isnan(values), np.nan, densities)

    def _iterate_group_predictors(
        self, values: np.ndarray, terms: np.ndarray
    ) -> Iterator[tuple[NodeGroup, np.ndarray]]:
        eta = self.predictors(values, terms)
        return (
            (node_group, eta[node_group.columns])
            for full_group in self.nodes.node_groups
            for node_group in full_group.iterate_chunks(CHUNK, eta.shape[1])
        )


def compute_residual_variance(solution: Solution, coupling: str) -> np.ndarray:
    """Of continuous nodes, on the standardised scale."""
    variance = 1 / solution.diagonal if coupling == "symmetric" else solution.deviance
    return np.maximum(variance, SMALLEST_VARIANCE, dtype=float)


def convert_to_data_units(design: Design, solution: Solution, coupling: str) -> Conditionals:
    nodes, matrix, to_z = (
        design.nodes,
        design.nodes.split_rows_by_output(solution.coefficients),
        design.build_standardising_map(),
    )
    is_discrete = nodes.discrete[nodes.owner]
    # A continuous node predicts its z, and a discrete one has z in its exponent.
    from_z = _scale_matrix(to_z.T, np.where(is_discrete, 1.0, design.scale**2 / solution.diagonal[nodes.owner]), 1.0)
    on_columns, on_basis = matrix[:, : nodes.columns], matrix[:, nodes.first_term :][:, : len(design.basis)]
    if nodes.has_blocks:
        slopes = sparse.csr_array(from_z @ on_columns @ to_z)
    else:
        slopes = _scale_matrix(on_columns, from_z.diagonal(), 1 / design.scale)
    slopes.sort_indices()
    offsets = from_z @ on_basis.toarray() + design.loadings * ~is_discrete[:, None] - slopes @ design.loadings
    level_offsets = np.zeros((nodes.p, nodes.levels.max()))
    for node_group, levels in design.iterate_fitted_levels(solution.coefficients):
        level_offsets[node_group.nodes, : node_group.levels] = levels.offsets
    variance = np.where(
        nodes.discrete, np.nan, compute_residual_variance(solution, coupling) * design.scale[: nodes.p] ** 2
    )
    offsets, baseline = offsets @ design.to_basis, design.loadings @ design.to_basis
    weights = compute_directed_weights(design, solution, coupling)
    return Conditionals(nodes, slopes, offsets, baseline, variance, level_offsets, weights)


def compute_directed_weights(design: Design, solution: Solution, coupling: str) -> sparse.csr_array:
    """Return the edge weights (p, p) that each row's conditional gives: theta_jk u_j u_k in docs/model.md.

    For a continuous nodewise fit that is slope_jk times the ratio of the residual deviations of k and j, an estimate of
    the partial correlation. With regulators it is the standardised slope.
    """
    nodes, eta = design.nodes, None
    on_columns = nodes.split_rows_by_output(solution.coefficients)[:, : nodes.columns].astype(float)
    if coupling == DIRECTED:
        return nodes.reduce_to_nodes(on_columns)
    unit = np.where(
        nodes.discrete, 1.0, np.sqrt(compute_residual_variance(solution, coupling))
    )  # on the standardised scale
    for node_group, levels in design.iterate_fitted_levels(solution.coefficients):
        if (fixed := node_group.discrete.unit) is None:
            eta = design.compute_predictors(solution.coefficients) if eta is None else eta
            variance = node_group.discrete.compute_variance(eta[node_group.columns], levels)[
                :, 0
            ] * design.get_node_weights(node_group.nodes)
        unit[node_group.nodes] = (fixed or np.sqrt(variance.sum(axis=1))) / design.scale[node_group.nodes]
    row_factor = np.where(nodes.discrete, unit, 1 / (unit * solution.diagonal))
    return nodes.reduce_to_nodes(_scale_matrix(on_columns, row_factor[nodes.owner], unit[nodes.owner]))


def _scale_matrix(
    matrix: sparse.sparray, row_factors: np.ndarray, column_factors: np.ndarray | float
) -> sparse.csr_array:
    rows = sparse.csr_array(matrix)
    factors = row_factors.repeat(np.diff(rows.indptr)) * np.broadcast_to(column_factors, rows.shape[1])[rows.indices]
    return sparse.csr_array((rows.data * factors, rows.indices.copy(), rows.indptr), rows.shape)
