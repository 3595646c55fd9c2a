"""The extended BIC at the penalised fit, per node or summed over a network with shared parameters.

A unit is what has one alpha: a subproblem, or with shared parameters a whole design.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxpl.solver.conditionals import compute_residual_variance
from jaxpl.solver.correlation_batch import compute_entry_alphas
from jaxpl.solver.driver import run_path
from jaxpl.solver.path import broadcast_alphas
from jaxpl.solver.problem import Problem, Solution, assemble_solution
from jaxpl.stats.residuals import estimate_effective_sample_sizes

GRID_SIZE = 100
TIE_TOLERANCE = 1e-6  # scores within this fraction of each other differ only by rounding
SATURATED_DEVIANCE = 1e-3  # the fraction of the null deviance at which glmnet, and so IsingFit, ends a path


def select_by_ebic(problem: Problem, gamma: float, alphas: np.ndarray | None) -> Solution:
    """Return the solution at each unit's best alpha. A tie goes to the larger alpha."""
    grid = _build_default_grid(problem) if alphas is None else broadcast_alphas(problem, alphas)
    criterion = _Criterion(problem, gamma, grid)
    search = _PathSearch(criterion)
    improvements = []

    def visit_stage(solution: Solution) -> np.ndarray:
        scores = criterion.compute_scores(solution)
        is_improved = search.update_best(scores).repeat(criterion.unit_size)
        improvements.append(solution.take(np.flatnonzero(is_improved)))
        return search.should_continue(scores).repeat(criterion.unit_size)

    run_path(problem, grid, visit_stage)
    return assemble_solution(problem.batch, improvements)


def _build_default_grid(problem: Problem) -> np.ndarray:
    """Return IsingFit's grid (stages, subproblems), which starts at the alpha of each subproblem's first link."""
    batch = problem.batch
    entry_alphas = compute_entry_alphas(batch, problem.penalty).reshape(len(batch), -1)
    if problem.shared:
        entry_alphas = np.broadcast_to(entry_alphas.max(axis=1, keepdims=True), entry_alphas.shape)
    factors = np.geomspace(1, 1e-2 if batch.designs[0].n < batch.p - 1 else 1e-4, GRID_SIZE)
    has_unpenalised_pairs = len(problem.penalty.list_unpenalised_pairs()[0]) > 0
    if (batch.nodes.discrete.any() and batch.terms > 1) or batch.has_missing_values or has_unpenalised_pairs:
        # The entry alphas are then approximate, and the empty graph must still be scored.
        factors = np.append(2.0, factors)
    return factors[:, None] * np.maximum(entry_alphas.ravel(), 1e-6)


class _Scores(NamedTuple):
    units: Int[np.ndarray, " units"]
    alpha: Float[np.ndarray, " units"]  # the smallest of the grid at which the solution holds
    deviance: Float[np.ndarray, " units"]
    ebic: Float[np.ndarray, " units"]
    is_too_large: Bool[np.ndarray, " units"]


class _Criterion:
    def __init__(self, problem: Problem, gamma: float, grid: np.ndarray) -> None:
        batch = problem.batch
        self.problem = problem
        self.grid = grid
        self.unit_size = batch.p if problem.shared else 1
        self.sample_sizes = np.concatenate([estimate_effective_sample_sizes(design) for design in batch.designs]).clip(
            min=1
        )
        self.ranks = np.concatenate([design.ranks for design in batch.designs])
        self.is_discrete = np.tile(batch.nodes.discrete, len(batch))
        self.parameter_cost = np.log(self.sample_sizes) + 2 * gamma * np.log(batch.p - 1)
        # Without a limit, a continuous node with more predictors than samples would interpolate.
        column_count = batch.nodes.columns
        self.max_slopes = np.where(self.sample_sizes <= column_count, self.sample_sizes / 4, column_count) * self.ranks

    def compute_scores(self, solution: Solution) -> _Scores:
        subproblems = solution.subproblems

        def sum_by_unit(values: np.ndarray) -> np.ndarray:
            return (values * self.problem.batch.usable[subproblems]).reshape(-1, self.unit_size).sum(axis=1)

        slope_counts = self._count_slopes(solution)
        variance = compute_residual_variance(solution, self.problem.coupling)
        gaussian_deviance = np.log(variance) + solution.deviance / variance
        mean_deviance = np.where(self.is_discrete[subproblems], solution.deviance, gaussian_deviance)
        deviance = sum_by_unit(self.sample_sizes[subproblems] * mean_deviance)
        first_subproblems = subproblems[:: self.unit_size]
        return _Scores(
            units=first_subproblems // self.unit_size,
            alpha=self.grid[solution.end_stage[:: self.unit_size] - 1, first_subproblems],
            deviance=deviance,
            ebic=deviance + sum_by_unit(slope_counts * self.parameter_cost[subproblems]),
            is_too_large=sum_by_unit(slope_counts) > sum_by_unit(self.max_slopes[subproblems]),
        )

    def _count_slopes(self, solution: Solution) -> np.ndarray:
        """A link to or from a block counts all its parameters."""
        batch = self.problem.batch
        if not batch.nodes.has_blocks:
            return solution.count_slopes(batch.nodes)
        subproblems = solution.subproblems
        row, partner, _ = solution.list_links(batch.nodes)
        partner_ranks = self.ranks[subproblems[row] // batch.p * batch.p + partner]
        return self.ranks[subproblems] * np.bincount(row, partner_ranks, len(subproblems))


class _PathSearch:
    """Each unit's best score so far, and whether a smaller alpha could still improve it."""

    def __init__(self, criterion: _Criterion) -> None:
        unit_count = len(criterion.sample_sizes) // criterion.unit_size
        self.criterion = criterion
        self.best_ebic = np.full(unit_count, np.inf)
        self.first_deviance = np.full(unit_count, np.inf)
        self.last_deviance = np.full(unit_count, np.inf)
        self.last_alpha = np.full(unit_count, np.inf)

    def update_best(self, scores: _Scores) -> np.ndarray:
        """Record `scores`, and return a mask of the units that improved."""
        best = self.best_ebic[scores.units]
        is_first = np.isinf(best)
        is_improved = is_first | ((scores.ebic < best - TIE_TOLERANCE * np.abs(scores.ebic)) & ~scores.is_too_large)
        self.best_ebic[scores.units[is_improved]] = scores.ebic[is_improved]
        self.first_deviance[scores.units[is_first]] = scores.deviance[is_first]
        return is_improved

    def should_continue(self, scores: _Scores) -> np.ndarray:
        is_discrete = self.criterion.is_discrete.reshape(len(self.best_ebic), -1)[scores.units].all(axis=1)
        is_saturated = is_discrete & (scores.deviance < SATURATED_DEVIANCE * self.first_deviance[scores.units])
        is_past_minimum = scores.ebic - self.best_ebic[scores.units] > self._estimate_remaining_gain(scores)
        self.last_deviance[scores.units] = scores.deviance
        self.last_alpha[scores.units] = scores.alpha
        return ~(is_past_minimum | scores.is_too_large | is_saturated)

    def _estimate_remaining_gain(self, scores: _Scores) -> np.ndarray:
        """Return how far the score may still fall. This is no bound, so a path may stop before its best score."""
        criterion = self.criterion
        alpha = scores.alpha
        last_alpha = self.last_alpha[scores.units]
        # On a fixed support the deviance is linear in alpha squared, which gives the part that is due to shrinkage.
        step = np.where(np.isinf(last_alpha), 1.0, np.maximum(last_alpha**2 - alpha**2, 1e-300))
        shrinkage_deviance = (self.last_deviance[scores.units] - scores.deviance) * alpha**2 / step
        # Beyond that, the score falls only if links leave, which becomes unlikely as alpha approaches 0.
        subproblems = scores.units * criterion.unit_size
        link_cost = criterion.parameter_cost[subproblems] * criterion.ranks[subproblems] * criterion.ranks.max()
        exit_gain = np.minimum(link_cost, 4 * alpha * np.sqrt(criterion.sample_sizes[subproblems] * link_cost))
        return shrinkage_deviance / 2 + 2 * criterion.unit_size**0.5 * exit_gain
