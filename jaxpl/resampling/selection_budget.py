"""The number of edges that a half-sample may select, its penalty, and the frequency threshold that keeps the bound.

The bound needs the rate at which a null pair is selected. Per-node thresholds make that rate equal in all edge classes,
so the classes share one budget, and a class with many true edges is not truncated.
"""

from dataclasses import dataclass, replace
from typing import Self, TypedDict

import numpy as np
from jaxtyping import Bool, Float, Int, Num

from jaxpl.penalties.pair_weights import PairWeights
from jaxpl.resampling.bounds import compute_false_edge_bound, find_max_selection_size
from jaxpl.selection.budget import count_by_class, list_design_edges, search_edges
from jaxpl.selection.thresholds import ThresholdGrid
from jaxpl.solver.problem import Problem

TARGET_THRESHOLD = 0.75
MIN_THRESHOLD = 0.6
SEARCH_TOLERANCE = 0.07  # relative; the search for the penalty targets this much less than the budget
# A class that selects less than this fraction of its budget gets a separate penalty, if its budget is this large.
MIN_BUDGET_FRACTION = 0.5
MIN_CLASS_BUDGET = 5


class TunedPenalty(TypedDict):
    """A plain dict, so that a checkpoint can store it."""

    alpha: float
    scale: Float[np.ndarray, " p"]  # each node's factor on alpha
    classes: Float[np.ndarray, "layers layers"]  # the weights of the edge classes
    has_separate_penalty: Bool[np.ndarray, "layers layers"]


@dataclass(frozen=True)
class SelectionBudget:
    pairs: int
    assumption: str
    pfer: float
    penalty: PairWeights  # with a weight of 1 for every allowed class, and a floor under the named pairs' weights
    candidates: Int[np.ndarray, "layers layers"]  # allowed pairs per edge class, upper triangular
    low_weight_counts: Num[np.ndarray, "layers layers"]  # likewise, of the named pairs with a weight below 1
    rate: float  # the fraction of the pairs that a half-sample may select

    @classmethod
    def from_penalty(cls, penalty: PairWeights, pfer: float, pairs: int, assumption: str) -> Self:
        """Split `pfer` equally between the pairs of weight below 1 and the others, which bounds those weights."""
        from scipy.special import ndtri

        def compute_rate(expected_false_count: float, pair_count: float) -> float:
            pair_count = max(pair_count, 1)
            size = find_max_selection_size(expected_false_count, pair_count, TARGET_THRESHOLD, pairs, assumption)
            return size / pair_count

        penalty = replace(penalty, classes=np.where(np.isinf(penalty.classes), np.inf, 1.0))
        is_low_weight = (penalty.weight < 1) & penalty.unique_pair_mask
        candidates = np.triu(penalty.count_allowed_pairs())
        keys = penalty.source[is_low_weight] * len(penalty.layer) + penalty.target[is_low_weight]
        low_weight_counts = count_by_class(keys, penalty.layer, len(candidates))
        selection_rate = compute_rate(pfer / 2 if len(keys) else pfer, candidates.sum())
        if len(keys):
            low_weight_rate = compute_rate(pfer / 2, len(keys))
            min_weight = np.clip(ndtri(low_weight_rate / 2) / min(ndtri(selection_rate / 2), -1e-9), 0.01, 1.0)
            penalty = replace(penalty, weight=np.maximum(penalty.weight, min_weight))
        # Blocks of every size are then selected at `selection_rate`.
        penalty = replace(penalty, growth=1 / max(-ndtri(selection_rate / 2), 1.0))
        return cls(pairs, assumption, pfer, penalty, candidates, low_weight_counts, selection_rate)

    def tune_penalty(self, problem: Problem, seed: int) -> TunedPenalty:
        """Return the penalty at which a few half-samples, the designs of `problem`, use up the budget."""
        batch = problem.batch
        layer = self.penalty.layer
        design_alphas = ThresholdGrid.from_problem(problem, seed).get_alphas(-1).reshape(len(batch), -1)
        null_alphas = np.median(design_alphas, axis=0)
        scale = null_alphas / np.median(null_alphas)
        classes = self.penalty.classes
        if problem.shared:  # there is one alpha, so each layer uses its median node's scale
            medians = [np.median(scale[layer == index]) if index in layer else 1.0 for index in range(len(classes))]
            layer_scale = np.sqrt(medians)
            scale = np.ones(batch.p)
            classes = classes * np.outer(layer_scale, layer_scale)
        class_budgets = (1 - SEARCH_TOLERANCE) * self.rate * self.candidates
        problem = replace(problem, penalty=replace(self.penalty, classes=classes))
        problem, solution, _ = search_edges(problem, class_budgets.sum(), tolerance=SEARCH_TOLERANCE, scale=scale)
        alpha = float(solution.alpha[0] / scale[0])
        selected_keys = np.concatenate(list_design_edges(problem, solution))
        selected_counts = count_by_class(selected_keys, layer, len(classes)) / len(batch)
        has_separate_penalty = (
            (class_budgets >= MIN_CLASS_BUDGET)
            & (selected_counts < MIN_BUDGET_FRACTION * class_budgets)
            & np.isfinite(classes)
            & (len(classes) > 1)
        )
        if has_separate_penalty.any():
            budgets = {
                (int(first), int(second)): class_budgets[first, second]
                for first, second in np.argwhere(has_separate_penalty)
            }
            problem, _, _ = search_edges(problem, budgets, alpha, 2 * SEARCH_TOLERANCE, scale)
        return TunedPenalty(
            alpha=alpha, scale=scale, classes=problem.penalty.classes, has_separate_penalty=has_separate_penalty
        )

    def find_threshold(self, selected: np.ndarray, has_separate_penalty: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the lowest frequency whose bound is within `pfer`, and each class's bound; NaN and 0 if none is.

        A class with a separate penalty has a lower one than the others, so its rate also bounds their null pairs.
        """
        from scipy.special import ndtr, ndtri

        pooled_rate = selected[~has_separate_penalty].sum() / max(self.candidates.sum(), 1)
        separate_rates = (selected / self.candidates.clip(min=1))[has_separate_penalty]
        rate = min(separate_rates.max(initial=pooled_rate), 1)
        rates = rate, 2 * ndtr(ndtri(rate / 2) * self.penalty.weight.min(initial=1.0))
        for threshold in np.arange(np.ceil(2 * self.pairs * MIN_THRESHOLD), 2 * self.pairs + 1) / (2 * self.pairs):
            default_bound, low_weight_bound = (
                compute_false_edge_bound(null_rate, 1, threshold, self.pairs, self.assumption) for null_rate in rates
            )
            if np.isfinite(default_bound + low_weight_bound):
                bounds = (
                    default_bound * (self.candidates - self.low_weight_counts)
                    + low_weight_bound * self.low_weight_counts
                )
                if bounds.sum() <= self.pfer:
                    return float(threshold), bounds
        return np.nan, np.zeros(selected.shape)
