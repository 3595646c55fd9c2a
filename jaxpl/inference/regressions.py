"""Fit the nodewise regressions for edge tests and comparisons: by least squares, or by the scaled lasso."""

from dataclasses import replace

import numpy as np

from jaxpl.design.design import Design
from jaxpl.errors import InputError
from jaxpl.fitting.context import FitContext
from jaxpl.selection.thresholds import compute_alpha_factors
from jaxpl.solver.path import solve_problem
from jaxpl.solver.problem import Problem, Solution
from jaxpl.solver.unpenalised import solve_by_inversion
from jaxpl.stats.constants import CONSTANTS
from jaxpl.stats.hubs import HubScores
from jaxpl.stats.links import Links
from jaxpl.stats.pairs.regressions import Regressions
from jaxpl.stats.residuals import Residuals, estimate_effective_sample_sizes

MIN_TALL_SAMPLES = 10  # beyond the covariates
MIN_PENALISED_SAMPLES = 20
PRELIMINARY_TOL = 1e-3  # of the passes that only estimate the residual variances


def fit_regressions(context: FitContext, subject: str) -> Regressions:
    """Regress every node on the others. `subject` names the samples in an error message."""
    sample_count = float(np.median(context.design.degrees_of_freedom))
    column_count = int(context.design.ranks.sum())
    is_tall = column_count <= min(sample_count / CONSTANTS.min_samples_per_column, CONSTANTS.max_unpenalised_columns)
    if sample_count < (min_samples := MIN_TALL_SAMPLES if is_tall else MIN_PENALISED_SAMPLES):
        raise InputError(
            f"{subject} has too few samples for a test: {sample_count:.0f} remain after the mean and any covariates, "
            f"and {context.design.p:,} features need at least {min_samples}"
        )
    is_tall &= context.design.closure is None  # the other normalised counts would predict a node exactly
    problem = replace(context.build_problem()[0], coupling="or")
    design = problem.batch.designs[0]
    solution = None
    is_hub = np.zeros(design.p, bool)
    if is_tall and design.is_linear and problem.penalty.count_partners(np.isfinite).min() == design.p - 1:
        exact, exists = solve_by_inversion(problem)
        is_tall = bool(exists.all())  # with collinear features, every partial correlation would be 1 or -1
        solution = exact if is_tall else None
    if solution is None:
        is_well_sampled = _count_informative_samples(design) >= CONSTANTS.min_samples_per_column * column_count
        solution, is_hub = _solve_scaled_lasso(
            problem, np.where(is_tall & is_well_sampled, CONSTANTS.tall_alpha_fraction, 1.0)
        )
    converged = bool((solution.kkt <= problem.tol).all()) and design.imputation_converged
    max_adjusted_columns = min(int(design.ranks[problem.penalty.predictors].sum()) - 1, column_count - 2)
    return Regressions(design, solution, is_tall, converged, max_adjusted_columns, is_hub)


def _count_informative_samples(design: Design) -> np.ndarray:
    """Return, for a discrete node, about twice the number of samples outside its most frequent level.

    A block has slopes for each level, so there the rarest level counts. For a binary node, related samples count less.
    """
    fraction = np.ones(design.p)
    for node_group in design.nodes.discrete_node_groups:
        frequencies = design.compute_level_frequencies(node_group)
        rarest = frequencies.min(axis=1, where=frequencies > 0, initial=1.0)
        fraction[node_group.nodes] = 2 * (rarest if node_group.columns.shape[1] > 1 else 1 - frequencies.max(axis=1))
    is_binary = design.nodes.levels == 2
    counts = (
        np.where(is_binary, estimate_effective_sample_sizes(design), design.counts)
        if is_binary.any()
        else design.counts
    )
    return counts * fraction.clip(max=1)


def _find_hubs(problem: Problem, solution: Solution) -> np.ndarray:
    """Return a mask of the hubs, if they have enough links to matter. A regulator's targets cannot replace it."""
    batch = problem.batch
    if problem.penalty.regulators is not None:
        return np.zeros(batch.p, bool)
    directed = Links.from_solution(solution, batch.nodes)
    links = directed.union(Links(directed.partner, directed.subproblem), batch.p)
    hubs = HubScores(links, 1, batch.p)
    return hubs.is_hub & (hubs.compute_hub_link_fractions(links)[0] >= CONSTANTS.min_hub_link_fraction)


def _solve_scaled_lasso(problem: Problem, alpha_fraction: np.ndarray) -> tuple[Solution, np.ndarray]:
    """Return the solution at `alpha_fraction` (p,) of `sqrt(2 log(p / sqrt(n)) / n)`, and a mask of the hubs."""
    design = problem.batch.designs[0]
    n = design.degrees_of_freedom
    base_alpha = np.sqrt(2 * np.maximum(np.log(design.p / np.sqrt(n)), 0.5) / n)
    if design.nodes.has_blocks:  # so that null blocks of every size enter with the same probability
        growth = 1 / float(np.median(base_alpha * np.sqrt(n)))
        problem = replace(problem, penalty=replace(problem.penalty, growth=growth))
    base_alpha = alpha_fraction * base_alpha * compute_alpha_factors(design)
    if design.closure is not None:
        base_alpha = base_alpha + design.closure.max_correlation
    alpha = base_alpha
    solution = None
    is_hub = np.zeros(design.p, bool)
    for pass_index in range(CONSTANTS.scaled_lasso_passes - 1 if alpha_fraction.max() == 1 else 0):
        solution = solve_problem(replace(problem, tol=max(problem.tol, PRELIMINARY_TOL)), alpha, solution)
        if pass_index == 0 and (is_hub := _find_hubs(problem, solution)).any():
            problem = replace(problem, penalty=problem.penalty.scale_predictors(is_hub, CONSTANTS.hub_alpha_fraction))
        variance = Residuals(design, solution.coefficients, solution.deviance).variance
        alpha = base_alpha * (np.sqrt(variance) / design.spread[: design.p]).clip(min=CONSTANTS.min_residual_deviation)
    return solve_problem(problem, alpha, solution), is_hub
