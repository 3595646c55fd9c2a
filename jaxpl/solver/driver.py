"""The driver: rounds on working sets, until every subproblem has met `tol` at each alpha or has stalled.

A round minimises on the working sets, scans the other predictors, and adds the largest violators.
"""

from collections.abc import Iterator

import numpy as np

from jaxpl.solver.nodewise.node_sets import iterate_node_sets
from jaxpl.solver.path_state import PathState, WorkingSets
from jaxpl.solver.problem import (
    Problem,
    Solution,
    Visit,
    concatenate_solutions,
    create_empty_solution,
    select_latest_solution,
)
from jaxpl.solver.shared.edge_sets import EdgeSets


def run_path(
    problem: Problem,
    alphas: np.ndarray,
    visit: Visit,
    start: Solution | None = None,
    active: np.ndarray | None = None,
    never_stops: bool = False,
) -> None:
    """Solve the `active` subproblems at their descending `alphas` (stages, subproblems); pass each solution to `visit`.

    `never_stops` promises that `visit` stops no subproblem early, so that later stages can be compiled and solved
    ahead.
    """
    active = problem.batch.usable if active is None else active
    with problem.progress.track_task("fitting", len(alphas) * active.sum()) as advance:
        path_state = PathState(problem, alphas, visit, advance)
        working_set_groups: Iterator[WorkingSets] = (
            iter([EdgeSets(path_state, start, active)])
            if problem.shared
            else iterate_node_sets(path_state, start, active, never_stops)
        )
        for sets in working_set_groups:
            while sets.has_pending:
                sets.advance()


def collect_solutions(problem: Problem, alphas: np.ndarray, start: Solution | None, active: np.ndarray) -> Solution:
    """Return an empty solution for every subproblem, followed by those of the `active` ones at each alpha."""
    pieces = [create_empty_solution(problem.batch)]

    def keep(solution: Solution) -> np.ndarray:
        pieces.append(solution)
        return np.ones(len(solution.subproblems), bool)

    if active.any():
        run_path(problem, alphas, keep, start, active, never_stops=True)
    return concatenate_solutions(pieces)


def solve_subproblems(problem: Problem, alpha: np.ndarray, start: Solution | None, active: np.ndarray) -> Solution:
    """Return the solution of the `active` subproblems at one alpha each; the others are empty."""
    return select_latest_solution(problem.batch, collect_solutions(problem, alpha[None], start, active))
