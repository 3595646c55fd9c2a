"""Impute missing values by stochastic EM: draw them from the fitted conditionals, refit, and repeat.

A node's loss omits the samples in which it is missing, so imputed values only act as predictors. They are drawn from a
nearly unpenalised refit, because draws from the lasso would pass its shrinkage on to the edges. For a small table,
several imputations are stacked, which averages out most of the sampling noise.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from jaxpl.design.design import Design
from jaxpl.families.nodes import Nodes
from jaxpl.model.gibbs import redraw
from jaxpl.penalties.pair_weights import PairWeights
from jaxpl.selection.default import select_links
from jaxpl.selection.thresholds import ThresholdGrid
from jaxpl.solver.batch import Batch
from jaxpl.solver.conditionals import convert_to_data_units
from jaxpl.solver.correlation_batch import build_batch
from jaxpl.solver.path import solve_problem
from jaxpl.solver.problem import Problem, Solution

MAX_ITERATIONS = 60
MAX_STACKED_CELLS = 400_000
MAX_IMPUTATIONS = 8
MISSING_FRACTION_PER_IMPUTATION = 0.025
UNSETTLED = (
    f"The draws for the missing values were still drifting after {MAX_ITERATIONS} rounds, so edges may be false: "
    "leave out the features with the most missing values, or use missing='drop'."
)
GIBBS_SWEEPS = 3
MIN_DONOR_WEIGHT = 0.2  # relative to the largest sample weight
# Convergence limits on the change in the nodes' log deviances per iteration, times sqrt(n).
MAX_MEAN_CHANGE = 0.25
MAX_NODE_CHANGE = 8.0
IMPUTATION_TOL = 2e-3  # these fits only feed the draws; the final fit on the imputed data meets `tol`
RELAXED_ALPHA_FRACTION = 0.15  # keeps the refit bounded


def impute_missing_values(problem: Problem, seed: int, alpha: float | None = None) -> Problem:
    """Return the problem on imputed designs. A small `alpha` selects a denser imputation model if n > 2p."""
    batch = problem.batch
    if all(design.missing_mask is None for design in batch.designs):
        return problem
    generators = [np.random.default_rng(seed) for _ in batch.designs]
    initial_batch = Batch(list(map(_impute_hot_deck, batch.designs, generators)), batch.device_context)
    imputation_problem = Problem(
        initial_batch, _build_imputation_penalty(problem), "or", max(problem.tol, IMPUTATION_TOL), problem.progress
    )
    threshold_grid = ThresholdGrid.from_problem(imputation_problem, seed)
    null_alphas = threshold_grid.get_alphas(0)
    solution = None
    is_dense = alpha is not None and 2 * batch.p < batch.designs[0].n and alpha < null_alphas.min()
    root_n = np.sqrt([design.n for design in batch.designs])
    # With few missing values, one iteration leaves a negligible part of the initial draws' bias.
    missing_fractions = np.array([_compute_max_missing_fraction(design) for design in batch.designs])
    needs_one_iteration = (3 * missing_fractions) ** 2 * root_n < MAX_MEAN_CHANGE
    is_active = np.ones(len(batch), bool)
    deviance = np.full((len(batch), batch.p), np.inf)
    with problem.progress.track_task("imputing missing values", 8) as advance:
        for _ in range(MAX_ITERATIONS):
            if is_dense:
                solution = solve_problem(imputation_problem, np.maximum(alpha or 0.0, null_alphas / 10), solution)
            else:
                solution = select_links(imputation_problem, threshold_grid, solution).solution
            relaxed = _refit_relaxed(imputation_problem, solution)
            designs = [
                _draw_missing_values(design, relaxed.take_design(batch, design_index), generators[design_index])
                if is_active[design_index]
                else design
                for design_index, design in enumerate(imputation_problem.batch.designs)
            ]
            previous_deviance = deviance
            deviance = np.log(relaxed.deviance.clip(min=1e-4)).reshape(deviance.shape)
            change = (previous_deviance - deviance) * root_n[:, None]
            is_active &= ~needs_one_iteration & _is_drifting(change)
            designs = [
                replace(design, imputation_converged=not is_design_active)
                for design, is_design_active in zip(designs, is_active, strict=True)
            ]
            imputation_problem = replace(imputation_problem, batch=Batch(designs, batch.device_context))
            advance(1)
            if not is_active.any():
                break
    return replace(problem, batch=build_batch(imputation_problem.batch.designs, batch.device_context, problem.shared))


def _refit_relaxed(problem: Problem, solution: Solution) -> Solution:
    """Solve on the symmetrised support of `solution`, at a small fraction of its alpha."""
    start = _symmetrise_support(solution, problem.batch.nodes)
    return solve_problem(replace(problem, support_only=True), RELAXED_ALPHA_FRACTION * solution.alpha, start)


def _is_drifting(change: np.ndarray) -> np.ndarray:
    """Return, per design, whether the scaled `change` (designs, p) in log deviance exceeds a convergence limit."""
    return (np.abs(change.mean(axis=1)) > MAX_MEAN_CHANGE) | (np.abs(change).max(axis=1) > MAX_NODE_CHANGE)


def _compute_max_missing_fraction(design: Design) -> float:
    """Return the largest fraction of missing values of any node."""
    return 0.0 if design.missing_mask is None else float(design.missing_mask.mean(axis=1).max())


def _build_imputation_penalty(problem: Problem) -> PairWeights:
    """Return the imputation model's weights. Class weights are raised to 1, or the draws would confirm false edges.

    Where a node's samples lack another layer, gradients in that layer vary less, and its weight is scaled down to
    match. `regulators` do not restrict the draws, because a missing regulator value depends on its targets.
    """
    penalty = problem.penalty
    design = problem.batch.designs[0]
    overlap = np.ones(penalty.classes.shape)
    if design.observed is not None:
        has_layer = np.array(
            [design.observed[penalty.layer == layer].any(axis=0) for layer in range(len(overlap))], float
        )
        overlap = (has_layer @ has_layer.T / has_layer.sum(axis=1, keepdims=True).clip(min=1)).clip(min=0.25)
    # The exponent 1/2 (the standard deviation) would give a null pair two full trials, one from each end.
    class_scale = (overlap + (1 - overlap) / count_imputations(design)) ** (1 / 3)
    classes = np.maximum(penalty.classes, 1.0) * class_scale
    weight = np.maximum(penalty.weight, RELAXED_ALPHA_FRACTION)
    return replace(penalty, classes=classes, weight=weight, regulators=None)


def _symmetrise_support(solution: Solution, nodes: Nodes) -> Solution:
    """Add a zero coefficient for each link's reverse, so that a draw conditions on every node that it predicts."""
    coefficients = solution.coefficients.tocoo()
    (subproblem, partner, _) = solution.list_links(nodes)
    p = nodes.p
    entries = (
        np.concatenate([coefficients.row, subproblem - subproblem % p + partner]),
        np.concatenate([coefficients.col, subproblem % p]),
    )
    return replace(
        solution,
        coefficients=sparse.csr_array((np.pad(coefficients.data, (0, len(subproblem))), entries), coefficients.shape),
    )


def count_imputations(design: Design) -> int:
    """Return the number of imputations to stack, which grows with the fraction of missing values."""
    required_count = 2 ** np.ceil(
        np.log2(max(_compute_max_missing_fraction(design) / MISSING_FRACTION_PER_IMPUTATION, 1))
    )
    return int(np.clip(MAX_STACKED_CELLS // (design.p * design.n), 1, min(required_count, MAX_IMPUTATIONS)))


def _impute_hot_deck(design: Design, rng: np.random.Generator) -> Design:
    """Return stacked copies of `design` with each missing value replaced by a random observed one of its feature."""
    if design.missing_mask is None:
        return design
    values = design.compute_values()
    # An outlier sample's values would be outliers in the recipient too.
    is_donor = ~design.missing_mask & (design.weights > MIN_DONOR_WEIGHT * design.weights.max())
    is_donor |= ~design.missing_mask & ~is_donor.any(axis=1, keepdims=True)
    counts = is_donor.sum(axis=1)
    stacked = np.tile(values, count_imputations(design))
    node, row = np.nonzero(np.tile(design.missing_mask & design.usable[:, None], count_imputations(design)))
    donors = (np.cumsum(counts) - counts)[node] + (rng.random(len(node)) * counts[node]).astype(int)
    stacked[node, row] = values[is_donor][donors]
    return design.with_values(stacked)


def _draw_missing_values(design: Design, solution: Solution, rng: np.random.Generator) -> Design:
    if design.missing_mask is None:
        return design
    fitted = convert_to_data_units(design, solution, "or")
    values = design.compute_values()
    variance_correction = design.counts / np.maximum(
        design.degrees_of_freedom - solution.count_slopes(design.nodes), design.counts / 4
    ).clip(min=1)
    fitted = replace(fitted, variance=fitted.variance * variance_correction)
    # Nodewise conditionals need not define a joint distribution, so draws are clipped near the observed range.
    low = values.min(axis=1, where=~design.missing_mask, initial=np.inf) - design.scale[: design.p]
    high = values.max(axis=1, where=~design.missing_mask, initial=-np.inf) + design.scale[: design.p]
    rows = np.flatnonzero(design.missing_mask.any(axis=0))
    start = values.take(rows, 1)
    is_drawn = design.missing_mask.take(rows, 1) & design.usable[:, None]
    offsets = fitted.offsets @ design.terms[:, rows]
    values[:, rows] = redraw(
        start,
        fitted.slopes,
        offsets,
        design.nodes,
        fitted.get_node_parameters,
        sweeps=GIBBS_SWEEPS,
        rng=rng,
        free=is_drawn,
        limits=(low, high),
    )
    return design.with_values(values)
