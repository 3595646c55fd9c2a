"""Refit the selected edges without the lasso's shrinkage."""

from dataclasses import replace

import numpy as np

from jaxpl.model.edges import decode_edge_links
from jaxpl.selection.budget import list_design_edges
from jaxpl.solver.correlation_batch import fit_unpenalised
from jaxpl.solver.driver import solve_subproblems
from jaxpl.solver.path import solve_problem
from jaxpl.solver.problem import Problem, Solution, assemble_solution


def refit_support(problem: Problem, fitted: Solution) -> tuple[Solution, np.ndarray]:
    """Return the refit of one design, and a mask of the nodes that have one. The others keep their penalty."""
    p = problem.batch.p
    source, target = decode_edge_links(list_design_edges(problem, fitted)[0], p, problem.coupling)
    unpenalised, exists = fit_unpenalised(problem, source, target, np.ones(p, bool))
    if not problem.shared:
        # A node without a refit is solved with its penalty on the selected edges, so the edge set is unchanged.
        unpenalised = assemble_solution(
            problem.batch, [unpenalised, _solve_on_support(problem, fitted, source, target, ~exists)]
        )
        return unpenalised, exists
    weights = np.where(exists[source] & exists[target], 0.0, problem.penalty.get_weights(source, target))
    solution = solve_problem(
        replace(problem, penalty=problem.penalty.restrict_to_pairs(source, target, weights)), fitted.alpha, fitted
    )
    return replace(solution, alpha=np.where(exists, 0.0, solution.alpha)), exists


def _solve_on_support(
    problem: Problem, fitted: Solution, source: np.ndarray, target: np.ndarray, nodes: np.ndarray
) -> Solution:
    if problem.coupling == "and":  # with `or`, every slope is already on a selected edge
        source, target = source[nodes[source]], target[nodes[source]]
        penalty = problem.penalty.restrict_to_pairs(source, target, problem.penalty.get_weights(source, target))
        fitted = solve_subproblems(replace(problem, penalty=penalty), fitted.alpha, fitted, nodes)
    return fitted.take(np.flatnonzero(nodes))
