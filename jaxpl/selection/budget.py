"""The search for a penalty that gives a requested number of edges, in total or in each edge class."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from jaxpl.model.edges import select_edge_keys
from jaxpl.solver.correlation_batch import compute_entry_alphas
from jaxpl.solver.path import solve_problem
from jaxpl.solver.problem import Problem, Solution

TOLERANCE = 0.02  # relative to the requested count
MAX_FITS = 40
MIN_THRESHOLD = 1e-3
MAX_THRESHOLD = 1e6
type EdgeClass = tuple[int, int]


def list_design_edges(problem: Problem, solution: Solution) -> list[np.ndarray]:
    """Return the sorted edge keys of each design."""
    p = problem.batch.p
    subproblem, partner, _ = solution.list_links(problem.batch.nodes)
    starts = np.searchsorted(subproblem, np.arange(1, len(problem.batch)) * p)
    by_design = zip(np.split(subproblem % p, starts), np.split(partner, starts), strict=True)
    return [select_edge_keys(nodes, partners, p, problem.coupling) for nodes, partners in by_design]


def count_by_class(
    keys: np.ndarray, layer: np.ndarray, layer_count: int, weights: np.ndarray | None = None
) -> np.ndarray:
    """Return the count of `keys`, or the sum of their `weights`, per class: (layers, layers), upper triangular."""
    first, second = np.sort(layer[np.array(np.divmod(keys, len(layer)))], axis=0)
    return np.bincount(first * layer_count + second, weights, layer_count**2).reshape(layer_count, layer_count)


class _Point(NamedTuple):
    log_threshold: float
    log_ratio: float  # of the edge count to the requested count


@dataclass
class _SecantSearch:
    """Secant steps on the log count against the log threshold, kept inside the bracket found so far."""

    requested: float
    threshold: float
    absolute_tolerance: float
    points: list[_Point] = field(default_factory=list)
    is_stalled: bool = False

    def compute_error(self, count: float) -> float:
        """Return the relative deviation of `count` beyond the tolerance."""
        return max(abs(count - self.requested) - self.absolute_tolerance, 0.0) / max(self.requested, 1)

    def update_threshold(self, count: float, others_changed: bool) -> None:
        """Step from the edge `count` at the current threshold. If `others_changed`, old points are discarded."""
        current = _Point(np.log(self.threshold), np.log((count + 0.5) / (self.requested + 0.5)))
        self.points = [*self.points[-2 if others_changed else 0 :], current]
        if not self.compute_error(count):
            return
        lower = max((point for point in self.points if point.log_ratio > 0), default=None)
        upper = min((point for point in self.points if point.log_ratio < 0), default=None)
        if lower and upper and (width := upper.log_threshold - lower.log_threshold) > 0:
            fraction = np.clip(lower.log_ratio / (lower.log_ratio - upper.log_ratio), 0.15, 0.85)
            step = lower.log_threshold + width * fraction - current.log_threshold
            self.is_stalled = width < 1e-5
        else:
            previous = self.points[-2] if len(self.points) > 1 else current
            rise = current.log_ratio - previous.log_ratio
            run = current.log_threshold - previous.log_threshold
            slope = rise / run if run else -4.0
            step = np.clip(-current.log_ratio / min(slope, -0.2), -0.4, 0.4 + (rise == 0))
            self.is_stalled = (step < 0 and self.threshold <= MIN_THRESHOLD) or (
                step > 0 and self.threshold > MAX_THRESHOLD
            )
        self.threshold = max(float(np.exp(current.log_threshold + step)), MIN_THRESHOLD)


def search_edges(
    problem: Problem,
    requested: float | Mapping[EdgeClass, float],
    base_alpha: float = 1.0,
    tolerance: float = TOLERANCE,
    scale: np.ndarray | float = 1.0,
) -> tuple[Problem, Solution, list[str]]:
    """Return the problem and solution whose mean edge count over the designs is nearest to `requested`, with notes.

    A total is met through alpha. Counts by class are met through the class weights, at `base_alpha`. Each node's alpha
    is multiplied by `scale`. The notes name the counts that are outside the relative `tolerance`.
    """
    budgets: dict[EdgeClass | None, float]
    budgets = dict(requested.items()) if isinstance(requested, Mapping) else {None: requested}
    searches = {
        key: _SecantSearch(count, _guess_threshold(problem, key, count), tolerance * count)
        for key, count in budgets.items()
    }
    solution = None
    best = None
    best_error = np.inf
    with problem.progress.track_task("searching for the penalty", 8) as advance:
        for _ in range(MAX_FITS):
            classes = problem.penalty.classes.copy()
            for key, search in searches.items():
                if key is not None:
                    classes[key] = classes[key[::-1]] = search.threshold / base_alpha if search.requested else np.inf
            problem = replace(problem, penalty=replace(problem.penalty, classes=classes))
            alpha = searches[None].threshold if None in searches else base_alpha
            solution = solve_problem(problem, scale * alpha, solution)
            keys = np.concatenate(list_design_edges(problem, solution))
            table = count_by_class(keys, problem.penalty.layer, len(classes))
            counts = {key: (table.sum() if key is None else table[key]) / len(problem.batch) for key in searches}
            errors = {key: error for key, search in searches.items() if (error := search.compute_error(counts[key]))}
            if sum(errors.values()) < best_error:
                best_error = sum(errors.values())
                notes = [
                    f"No penalty tried gives {budgets[key]:,.0f} edges; the nearest gives {counts[key]:,.0f}."
                    for key in errors
                ]
                best = problem, solution, notes
            if all(searches[key].is_stalled for key in errors):
                break
            for key, search in searches.items():
                search.update_threshold(counts[key], others_changed=bool(errors.keys() - {key}))
            advance(1)
    assert best is not None
    return best


def _guess_threshold(problem: Problem, edge_class: EdgeClass | None, requested: float) -> float:
    """Return a threshold at which about `requested` edges enter as some node's first edge."""
    penalty = problem.penalty
    if edge_class is not None:
        classes = np.full_like(penalty.classes, np.inf)
        classes[edge_class] = classes[edge_class[::-1]] = 1.0
        penalty = type(penalty)(penalty.layer, classes, regulators=penalty.regulators)
    entry_alphas = np.sort(compute_entry_alphas(problem.batch, penalty))[::-1]
    entry_alphas = entry_alphas[entry_alphas > 0]
    if not len(entry_alphas):
        return 1.0
    index = min(int(1.5 * requested * len(problem.batch)), int(0.7 * len(entry_alphas)))
    return float(entry_alphas[index]) + (requested == 0) * 1e-3
