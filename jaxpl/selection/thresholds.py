"""The default rule's thresholds: the correlations that give stated numbers of edges among independent features."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from jaxpl.data.streamed_layers import MIN_STREAMED_SAMPLES
from jaxpl.design.design import Design
from jaxpl.penalties.pair_weights import PairWeights
from jaxpl.solver.problem import Problem
from jaxpl.stats.constants import CONSTANTS
from jaxpl.stats.null_correlations import (
    compute_critical_correlation,
    compute_moment_thresholds,
    compute_observed_moments,
    compute_p_value,
    find_heavy_tailed_classes,
    sample_max_correlations,
)
from jaxpl.stats.residuals import estimate_marginal_inflation

HIGHEST_THRESHOLD_INDEX = 0  # threshold indices
LOWEST_THRESHOLD_INDEX = -1


class ThresholdGrid(NamedTuple):
    """Thresholds in decreasing order."""

    penalty: PairWeights  # with the lowest weights raised as far as the budget of null edges requires
    expected_null_counts: Float[np.ndarray, " thresholds"]  # of the unlinked pairs that pass
    correlations: Float[np.ndarray, "thresholds subproblems"]  # for a penalty weight of 1 and independent samples
    alpha_factors: Float[np.ndarray, " subproblems"]  # from such a correlation to the lasso's alpha

    @classmethod
    def from_problem(cls, problem: Problem, seed: int) -> Self:
        batch = problem.batch
        max_null_count = CONSTANTS.max_null_pair_fraction * max(problem.penalty.count_weights()[1].sum(), 1)
        first_count = min(compute_null_edge_budget(batch.p), max_null_count)
        last_count = min(max(CONSTANTS.max_budget_multiple * first_count, 5), max_null_count)
        null_counts = np.geomspace(first_count, last_count, CONSTANTS.threshold_count)
        degrees_of_freedom = float(np.median(batch.designs[0].degrees_of_freedom))
        penalty, p_values = _calibrate_penalty(problem.penalty, null_counts, degrees_of_freedom)
        correlations = np.hstack([_compute_thresholds(problem, design, p_values, seed) for design in batch.designs])
        if batch.nodes.has_blocks:
            n = batch.designs[0].n
            score = float(compute_critical_correlation(n, p_values[LOWEST_THRESHOLD_INDEX]) * np.sqrt(n))
            penalty = replace(penalty, growth=min(1 / score, 1.0))
        alpha_factors = np.concatenate([compute_alpha_factors(design) for design in batch.designs])
        return cls(penalty, null_counts, correlations, alpha_factors)

    def get_alphas(self, threshold_index: int) -> np.ndarray:
        return self.correlations[threshold_index] * self.alpha_factors


def compute_null_edge_budget(p: int) -> float:
    """Return an expected number of null edges of about p / 100, which exceeds p / 50 + 2 in at most 0.1% of fits."""
    from scipy.special import pdtri

    return min(p / 100 + 0.1, float(pdtri(p // 50 + 2, 0.999)))


def compute_alpha_factors(design: Design) -> np.ndarray:
    """Return, per node, the ratio of its gradients' null standard deviation to that of a correlation."""
    factors = np.ones(design.p)
    if design.observed is not None:  # a gradient is over the node's observed samples, where its variance may not be 1
        factors = np.sqrt(np.einsum("pn,pn->p", design.z[: design.p] ** 2, design.get_node_weights())).clip(min=1e-6)
    if design.groups is not None:
        _, intraclass, related_count = estimate_marginal_inflation(design)
        factors *= np.sqrt(1 + related_count * intraclass * np.median(intraclass))
    return factors


def _calibrate_penalty(
    penalty: PairWeights, null_counts: np.ndarray, degrees_of_freedom: float
) -> tuple[PairWeights, np.ndarray]:
    """Return the penalty, and the p-values for pairs of weight 1 at which all pairs give `null_counts` edges.

    Raising every threshold until the pairs of low weight meet the budget would exclude all others, so weights have a
    lower bound.
    """
    weights, pair_counts = penalty.count_weights()
    if (weights == 1).all():
        return penalty, null_counts / max(pair_counts.sum(), 1)
    light_count = pair_counts[weights < 1].sum()
    other_count = pair_counts[weights >= 1].sum()
    if light_count and other_count:
        fraction = CONSTANTS.light_pair_budget_fraction
        p_values = null_counts[HIGHEST_THRESHOLD_INDEX] * np.array(
            [fraction / light_count, (1 - fraction) / other_count]
        )
        light_threshold, other_threshold = compute_critical_correlation(degrees_of_freedom, p_values.clip(max=0.5))
        min_weight = min(light_threshold / other_threshold, 1.0)
        penalty = penalty.clip_below(min_weight)
        weights = np.maximum(weights, min_weight)
    scale = weights.max().clip(max=1)
    penalty = replace(penalty, classes=penalty.classes / scale, weight=penalty.weight / scale)
    # Rounding down to steps of 0.5% bounds the number of distinct weights, and is conservative.
    weights, weight_index = np.unique(np.exp(np.floor(np.log(weights / scale) * 200) / 200), return_inverse=True)
    grid = compute_critical_correlation(degrees_of_freedom, np.geomspace(1e-18, 0.5, 200))
    grid_counts = compute_p_value(degrees_of_freedom, grid[:, None] * weights) @ np.bincount(weight_index, pair_counts)
    thresholds = np.interp(np.log(null_counts), np.log(grid_counts.clip(min=1e-300)), grid)
    return penalty, compute_p_value(degrees_of_freedom, thresholds)


def _compute_thresholds(problem: Problem, design: Design, p_values: np.ndarray, seed: int) -> np.ndarray:
    """Return the correlations (p_values, p) that each node exceeds with these fractions of independent partners."""
    distinct, inverse = np.unique(design.degrees_of_freedom, return_inverse=True)
    thresholds = compute_critical_correlation(distinct, p_values[:, None])[:, inverse]
    nodes = np.flatnonzero(design.usable)
    if not design.has_samples or len(nodes) < 2:
        return thresholds
    moments = compute_observed_moments(design, nodes)
    squared_scores = thresholds[HIGHEST_THRESHOLD_INDEX, nodes] ** 2 * design.degrees_of_freedom[nodes]
    if classes := find_heavy_tailed_classes(moments, squared_scores, design.n):
        tail_p_values = CONSTANTS.heavy_tail_rate_factor * p_values
        if _can_permute(design, len(classes)):
            maxima = sample_max_correlations(problem.batch, design, moments, classes, seed)
            node_rates = np.minimum(tail_p_values * (len(nodes) - 1), 0.5)
            tails = np.quantile(maxima, 1 - node_rates, axis=1, method="higher")
        else:
            is_partner = problem.penalty.predictors[nodes]
            tails = compute_moment_thresholds(moments, design.n, classes, is_partner, tail_p_values)
        for members, tail in zip((nodes[indices] for indices in classes), tails.T, strict=True):
            adjusted = tail[:, None] * np.sqrt((design.n - 1) / design.degrees_of_freedom[members])
            thresholds[:, members] = np.maximum(thresholds[:, members], adjusted)
    return thresholds if design.closure is None else thresholds + design.closure.max_correlation


def _can_permute(design: Design, class_count: int) -> bool:
    """Return False where permuting is too expensive, and the samples are enough for moments to be as accurate."""
    product_count = class_count * CONSTANTS.permutation_count * design.nodes.columns * design.n
    has_accurate_moments = design.is_linear and design.n >= MIN_STREAMED_SAMPLES
    return design.source.is_resident and not (
        has_accurate_moments and product_count > CONSTANTS.max_permutation_products
    )
