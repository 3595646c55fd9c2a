"""Conditionals with nothing penalised, and whether their minima exist. A small gradient does not show that.

A continuous node has a minimum if its columns leave a residual. A discrete node has one if its columns do
not separate its levels, and a Newton step proves it: if the step moves no sample's log odds by 1 or more,
the probabilities that it predicts are all positive and zero the gradient, which separation forbids.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse

from jaxpl.design.design import Design
from jaxpl.families.nodes import NodeGroup
from jaxpl.parallel import group_by_value
from jaxpl.solver.batch import Batch
from jaxpl.solver.driver import solve_subproblems
from jaxpl.solver.newton import RIDGE, SINGULAR, LevelRegressions, RegressionResult, fit_least_squares
from jaxpl.solver.problem import Problem, Solution, assemble_solution, pack_coefficients

SEPARATING_STEPS, SEPARATED_LOG_ODDS = (
    20,
    13.0,
)  # after these steps, log odds beyond this have no finite limit, or no weight
CHUNK = 2**20


def fit_unpenalised(
    problem: Problem, source: np.ndarray, target: np.ndarray, nodes: np.ndarray
) -> tuple[Solution, np.ndarray]:
    """Regress the `nodes` (a mask) on their listed neighbours and the covariates.

    Returns the solution, and for every subproblem whether its minimum exists. Other subproblems count as existing.
    """
    batch, p = problem.batch, problem.batch.p
    active, layout = np.tile(nodes, len(batch)) & batch.usable, batch.nodes
    free = replace(problem, penalty=problem.penalty.restrict_to_pairs(source, target, 0.0), coupling="or")
    discrete = active & np.tile(layout.discrete, len(batch))
    approximate = solve_subproblems(free, np.zeros(len(active)), None, discrete).coefficients
    link, column = layout.list_columns(target)
    neighbours = sparse.csr_array((np.ones(len(link), bool), (source[link], column)), shape=(p, layout.columns))
    exists, pieces = np.ones(len(active), bool), []
    for design_index, design in enumerate(batch.compacted):
        rows = np.zeros((batch.slots, design.z.shape[1]))
        rows[: layout.columns], rows[layout.first_term :][: len(design.basis)] = design.z, design.basis
        for node_group, index in _iterate_chunks(batch, neighbours, active[design_index * p : (design_index + 1) * p]):
            subproblems, spare = (
                design_index * p + node_group.nodes,
                design.in_use[index].sum(axis=1) < design.degrees_of_freedom[node_group.nodes],
            )
            if batch.needs_basis[node_group.nodes[0]]:
                index = np.hstack([index, np.tile(np.arange(layout.first_term, batch.slots), (len(subproblems), 1))])
            if node_group.levels:
                regressions = LevelRegressions.from_design(design, node_group, rows[index])
                index = regressions.get_coefficient_indices(index, layout.columns, batch.slots)
                fitted = regressions.fit(
                    approximate[subproblems.repeat(index.shape[1]), index.ravel()].reshape(index.shape)
                )
            else:
                fitted = fit_least_squares(
                    design.z[node_group.nodes], rows[index], design.get_node_weights(node_group.nodes)
                )
            exists[subproblems] = fitted.exists & spare
            pieces.append(_build_solution(batch, subproblems, index, fitted))
    return assemble_solution(batch, pieces), exists


def solve_by_inversion(problem: Problem) -> tuple[Solution, np.ndarray]:
    """`fit_unpenalised` of every node on all others, by one matrix inverse. The nodes are continuous and complete."""
    batch, pieces, exists = problem.batch, [], np.ones(problem.batch.subproblem_count, bool)
    for design_index, design in enumerate(batch.compacted):
        nodes = np.flatnonzero(design.usable)
        z, subproblems, identity = design.z[nodes], design_index * batch.p + nodes, np.eye(len(nodes))
        precision = np.linalg.inv(z * design.weights @ z.T + RIDGE * identity)
        diagonal = np.diagonal(precision)
        exists[subproblems] = (diagonal > 0) & (diagonal < 1 / SINGULAR)
        fitted = RegressionResult(
            identity - precision / diagonal[:, None], exists[subproblems], np.zeros(len(nodes)), 1 / diagonal
        )
        pieces.append(_build_solution(batch, subproblems, np.tile(nodes, (len(nodes), 1)), fitted))
    return assemble_solution(batch, pieces), exists


def find_separated_samples(design: Design, nodes: np.ndarray) -> np.ndarray:
    """Return the mask (p, rows) of the values of the discrete `nodes` that the covariates alone predict exactly.

    Newton's method converges on the other samples, while each step adds 1 or more to the log odds of these.
    """
    cells = np.zeros((design.p, design.z.shape[1]), bool)
    for full_group in design.nodes.discrete_node_groups:
        for node_group in full_group.take(nodes[full_group.nodes]).iterate_chunks(CHUNK, design.basis.size):
            regressions = LevelRegressions.from_design(
                design, node_group, design.basis[None].repeat(len(node_group.nodes), axis=0)
            )
            values = np.zeros((len(node_group.nodes), regressions.count))
            for _ in range(SEPARATING_STEPS):
                values += regressions.step(values)[0]
            cells[node_group.nodes] = regressions.compute_log_densities(values) > -np.exp(-SEPARATED_LOG_ODDS)
    return cells


def _iterate_chunks(
    batch: Batch, neighbours: sparse.csr_array, nodes: np.ndarray
) -> Iterator[tuple[NodeGroup, np.ndarray]]:
    """Yield chunks of nodes of one group and degree, with their neighbours' columns (nodes, degree)."""
    for full_group in batch.nodes.node_groups:
        for degree, members in group_by_value(np.diff(neighbours.indptr)[full_group.nodes], nodes[full_group.nodes]):
            for node_group in full_group.take(members).iterate_chunks(CHUNK, (degree + batch.terms) * batch.rows):
                yield node_group, neighbours.indices[neighbours.indptr[node_group.nodes, None] + np.arange(degree)]


def _build_solution(batch: Batch, subproblems: np.ndarray, index: np.ndarray, fitted: RegressionResult) -> Solution:
    stage, coefficients = np.zeros(len(subproblems), int), pack_coefficients(index, fitted.values, batch.coefficients)
    return Solution(
        subproblems, stage, stage + 1, 0.0 * stage, fitted.kkt, fitted.deviance, np.ones(len(subproblems)), coefficients
    )
