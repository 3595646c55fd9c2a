"""Rules that choose alpha from refits on subsamples: StARS and cross-validation."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from jaxpl.data.dataset import Dataset
from jaxpl.design.build import map_observations, read_observations
from jaxpl.fitting.context import FitContext
from jaxpl.fitting.resampler import Resampler
from jaxpl.selection.budget import list_design_edges
from jaxpl.solver.conditionals import Conditionals, convert_to_data_units
from jaxpl.solver.path import iterate_path, require_memory_for_alphas
from jaxpl.solver.problem import Problem, Solution

STARS_SUBSAMPLE_COUNT = 20
TARGET_INSTABILITY = 0.1
STARS_REFINEMENT_COUNT = 3
FOLD_COUNT = 5
MAX_SCORE_DECREASES = 3


def select_by_stars(context: FitContext, resampler: Resampler, alphas: np.ndarray) -> dict[str, Any]:
    """Return the smallest alpha with edge instability below `TARGET_INSTABILITY`, with the curve and notes."""
    n = len(resampler.unit)
    fraction = 0.8 if n <= 144 else np.floor(10 * np.sqrt(n)) / n
    problem, _ = context.build_problem(
        [resampler.draw_subsample(index, fraction) for index in range(STARS_SUBSAMPLE_COUNT)]
    )
    require_memory_for_alphas(problem, alphas)
    pair_count = max(np.triu(problem.penalty.count_allowed_pairs()).sum(), 1)
    curve: dict[float, float] = {}
    stable: list[Solution] = []
    unconverged_count = 0

    def record_and_continue(solution: Solution) -> bool:
        nonlocal unconverged_count
        frequency = (
            np.unique(np.concatenate(list_design_edges(problem, solution)), return_counts=True)[1]
            / STARS_SUBSAMPLE_COUNT
        )
        curve[float(solution.alpha[0])] = instability = float(4 * np.sum(frequency * (1 - frequency)) / pair_count)
        unconverged_count += count_unconverged(problem, solution)
        if instability < TARGET_INSTABILITY:
            stable[:] = [solution]
        return instability < TARGET_INSTABILITY

    iterate_path(problem, alphas, record_and_continue)
    last_alpha = min(curve)
    notes = []
    if not stable:
        notes.append(
            f"StARS: the instability is already {curve[last_alpha]:.3g} at the largest alpha. Give larger alphas."
        )
    elif curve[last_alpha] < TARGET_INSTABILITY:
        notes.append(
            f"StARS did not reach its target instability of {TARGET_INSTABILITY}: the highest was "
            f"{max(curve.values()):.3g}. The smallest alpha was used, so the network is probably too dense."
        )
    else:
        iterate_path(
            problem,
            np.geomspace(stable[0].alpha[0], last_alpha, STARS_REFINEMENT_COUNT + 2)[1:-1],
            record_and_continue,
            stable[0],
        )
    alpha = float(stable[0].alpha[0]) if stable else last_alpha
    return _build_selection(alpha, "instability", curve, notes + _describe_batch(context, problem, unconverged_count))


def select_by_cv(context: FitContext, resampler: Resampler, alphas: np.ndarray) -> dict[str, Any]:
    """Return the alpha with the highest held-out log pseudolikelihood per sample, with the curve and notes."""
    folds = resampler.draw_folds(FOLD_COUNT)
    fold_mappers = [_build_fold_mapper(context.dataset, fold) for fold in folds]
    problem, _ = context.build_problem([np.setdiff1d(np.arange(len(resampler.unit)), fold) for fold in folds])
    require_memory_for_alphas(problem, alphas)
    curve: dict[float, float] = {}
    unconverged_count = 0

    def record_and_continue(solution: Solution) -> bool:
        nonlocal unconverged_count
        total = 0.0
        for design_index, (design, map_fold) in enumerate(zip(problem.batch.designs, fold_mappers, strict=True)):
            fitted = convert_to_data_units(design, solution.take_design(problem.batch, design_index), problem.coupling)
            total += float(sum(map_fold(partial(_sum_log_densities, fitted, design.usable))))
        curve[float(solution.alpha[0])] = total / len(resampler.unit)
        unconverged_count += count_unconverged(problem, solution)
        scores = np.array(list(curve.values()))
        return len(scores) <= MAX_SCORE_DECREASES or not (np.diff(scores[-MAX_SCORE_DECREASES - 1 :]) < 0).all()

    iterate_path(problem, alphas, record_and_continue)
    alpha = max(curve, key=curve.__getitem__)
    notes = (
        ["Cross-validation chose the smallest alpha: a smaller one may score better."] if alpha == alphas[-1] else []
    )
    return _build_selection(
        alpha, "held-out log pseudolikelihood", curve, notes + _describe_batch(context, problem, unconverged_count)
    )


def _build_fold_mapper(dataset: Dataset, fold: np.ndarray) -> Callable[[Callable[..., float]], Iterable[float]]:
    """Return `map_observations` bound to the rows of `fold`. Ranks are computed over all samples."""
    if dataset.is_streamed:
        return partial(map_observations, dataset.select_samples(np.sort(fold)))
    values, terms = (part[:, fold] for part in read_observations(dataset, None))
    return lambda function: [function(values, terms)]


def _sum_log_densities(fitted: Conditionals, nodes: np.ndarray, values: np.ndarray, terms: np.ndarray) -> float:
    """Sum over `nodes`, omitting missing values and levels that the training rows lack."""
    densities = fitted.log_densities(values, terms)[nodes]
    return densities.sum(where=np.isfinite(densities))


def count_unconverged(problem: Problem, solution: Solution) -> int:
    return int((solution.kkt.reshape(len(problem.batch), -1) > problem.tol).any(axis=1).sum())


def _describe_batch(context: FitContext, problem: Problem, unconverged_count: int) -> list[str]:
    exclusion_counts = (~problem.batch.usable).reshape(len(problem.batch), -1).sum(axis=0)
    return describe_resamples(context.dataset.names, exclusion_counts, unconverged_count)


def describe_resamples(names: np.ndarray, exclusion_counts: np.ndarray, unconverged_count: int) -> list[str]:
    """Return notes on the features that were excluded from resamples, and on unconverged fits."""
    notes = []
    affected = np.argsort(-exclusion_counts, kind="stable")[: np.count_nonzero(exclusion_counts)]
    if len(affected):
        listed = ", ".join(f"{names[node]!r} ({exclusion_counts[node]})" for node in affected[:10])
        remainder = f" and {len(affected) - 10:,} more" if len(affected) > 10 else ""
        notes.append(
            f"Left out of this many resamples, being constant or otherwise unusable there: {listed}{remainder}."
        )
    if unconverged_count:
        notes.append(f"{unconverged_count:,} fits on resamples did not converge; they were counted as they stood.")
    return notes


def _build_selection(alpha: float, measure: str, curve: dict[float, float], notes: list[str]) -> dict[str, Any]:
    alphas = sorted(curve, reverse=True)
    return {
        "alpha": alpha,
        "measure": measure,
        "alphas": alphas,
        "scores": [curve[key] for key in alphas],
        "notes": notes,
    }
