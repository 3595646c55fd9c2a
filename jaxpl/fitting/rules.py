"""Select the penalty by the requested rule, and solve at that penalty."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxpl.data.features import Features
from jaxpl.data.penalty_weights import resolve_edge_classes
from jaxpl.errors import InputError, format_names
from jaxpl.fitting.context import FitContext
from jaxpl.fitting.resampler import Resampler
from jaxpl.fitting.subsamples import select_by_cv, select_by_stars
from jaxpl.model.edges import DIRECTED
from jaxpl.options import SHARED_COUPLINGS, SelectionOptions
from jaxpl.selection.budget import search_edges
from jaxpl.selection.default import describe_selection, fit_on_links, precompile_link_fit, select_links
from jaxpl.selection.ebic import select_by_ebic
from jaxpl.selection.thresholds import ThresholdGrid
from jaxpl.solver.correlation_batch import compute_entry_alphas
from jaxpl.solver.path import require_memory_for_alphas, solve_path, solve_problem
from jaxpl.solver.problem import Problem, Solution, convert_to_shared_start
from jaxpl.stats.hubs import HubScores
from jaxpl.stats.links import Links

MAX_HUB_LINK_FRACTION = 0.2  # above this, the default rule for continuous data replaces IsingFit's
HUBS_NOTE = (
    "A few features predict many others. IsingFit's rule then links those others to each other, so the default rule "
    "for continuous data was used. select='ebic' gives IsingFit's network."
)


class SelectionResult(NamedTuple):
    problem: Problem
    solution: Solution
    selection: dict[str, Any]  # the rule and its statistics, for `run`; "notes" has messages for the user


def resolve_rule(context: FitContext, selection_options: SelectionOptions) -> str:
    """Return the rule to run: alpha, edges, ebic, noise, cv or stars."""
    rule = selection_options.rule
    if rule == "auto":
        rule = context.conventions.rule
    for name, applicable_rules in (("gamma", ("ebic",)), ("alphas", ("ebic", "cv", "stars"))):
        if getattr(selection_options, name) is not None and rule not in applicable_rules:
            raise InputError(
                f"{name} has no use with select={selection_options.rule!r} on this data: "
                f"choose select={format_names(applicable_rules)}"
            )
    return rule


def select_with_hub_fallback(
    selection_options: SelectionOptions, *contexts: FitContext
) -> tuple[list[FitContext], list[SelectionResult]]:
    """Run `select_and_solve` on each context, and again by the general rule if the default's EBIC fit has hubs.

    Return the contexts that apply the final rule to resamples, and the results.
    """
    fits = [select_and_solve(context, selection_options) for context in contexts]
    is_default = (
        selection_options.rule == "auto" and selection_options.gamma is None and selection_options.alphas is None
    )
    if not (is_default and any(map(_is_misled_by_hubs, fits))):
        return list(contexts), fits
    contexts = tuple(context.with_hubs() for context in contexts)
    fits = [select_and_solve(context, selection_options) for context in contexts]
    for fit in fits:
        fit.selection["notes"].insert(0, HUBS_NOTE)
    return list(contexts), fits


def _is_misled_by_hubs(fit: SelectionResult) -> bool:
    """Return whether EBIC ran on data with hubs. It scores a shrunk fit, and so links a hub's targets to each other."""
    batch = fit.problem.batch
    if fit.selection["rule"] != "ebic" or fit.problem.coupling == DIRECTED:
        return False
    links = Links.from_solution(fit.solution, batch.nodes)
    return bool(HubScores(links, 1, batch.p).compute_hub_link_fractions(links)[0] > MAX_HUB_LINK_FRACTION)


def select_and_solve(
    context: FitContext, selection_options: SelectionOptions, resamples: Sequence[np.ndarray] | None = None
) -> SelectionResult:
    """Fit all rows, or a batch of resamples. The rules edges, cv and stars take one resample at a time."""
    rule = resolve_rule(context, selection_options)
    alpha = resolve_node_alphas(selection_options.alpha, context) if rule == "alpha" else None
    problem, start = context.build_problem(resamples, alpha)
    grid = (
        None
        if selection_options.alphas is None
        else np.unique(validate_alphas(selection_options.alphas, positive=True))[::-1]
    )
    selection: dict[str, Any] = {"rule": rule}
    if alpha is not None:
        require_memory_for_alphas(problem, alpha[None])
        solution = solve_problem(problem, alpha, _convert_start(problem, start))
    elif rule == "noise":
        precompile_link_fit(problem)
        threshold_grid = ThresholdGrid.from_problem(problem, context.options.seed)
        selected = select_links(problem, threshold_grid)
        solution = fit_on_links(problem, selected.solution)
        selection |= describe_selection(selected, threshold_grid, problem.penalty)
    elif rule == "ebic":
        selection["gamma"] = context.conventions.gamma if selection_options.gamma is None else selection_options.gamma
        selection["related"] = context.design.groups is not None
        solution = select_by_ebic(problem, selection["gamma"], grid)
    elif rule == "edges":
        problem, solution, selection["notes"] = _search_edge_budget(
            context, problem, selection_options.edges, strict=resamples is None
        )
    else:
        select = select_by_cv if rule == "cv" else select_by_stars
        resample_context = (
            context if resamples is None else replace(context, dataset=context.dataset.resample(resamples[0]))
        )
        resampler = Resampler.from_dataset(resample_context.dataset, context.options.seed, f"select={rule!r}")
        selection |= select(
            resample_context,
            resampler,
            build_default_alphas(problem, 30 if rule == "cv" else 15, rule) if grid is None else grid,
        )
        solution = solve_problem(problem, selection["alpha"])
    return SelectionResult(problem, solution, selection)


def solve_alpha_grid(context: FitContext, alphas: Any) -> tuple[Problem, np.ndarray, list[Solution]]:
    """Return the problem, the validated `alphas`, and the solution at each, in the given order."""
    requested = None if alphas is None else validate_alphas(alphas)
    min_alphas = None if requested is None else np.full(len(context.dataset.names), requested.min())
    problem, start = context.build_problem(None, min_alphas)
    requested = build_default_alphas(problem, 10, "path") if requested is None else requested
    ascending, ascending_indices = np.unique(requested, return_inverse=True)
    positive = ascending[ascending > 0][::-1]
    require_memory_for_alphas(problem, ascending[::-1])
    solutions = solve_path(problem, positive) if len(positive) else []
    if ascending[0] == 0:
        solutions.append(solve_problem(problem, 0.0, _convert_start(problem, start)))
    return problem, requested, [solutions[len(ascending) - 1 - index] for index in ascending_indices]


def build_default_alphas(problem: Problem, count: int, purpose: str) -> np.ndarray:
    """Return a geometric grid from the empty graph's alpha down to 0.1 of it, or 0.01 to select with n > p."""
    max_alpha = max(float(compute_entry_alphas(problem.batch, problem.penalty).max()), 1e-3)
    has_more_samples = problem.batch.designs[0].n > problem.batch.p
    return max_alpha * np.geomspace(1, 0.01 if has_more_samples and purpose != "path" else 0.1, count)


def validate_alphas(alphas: Any, positive: bool = False, option_name: str = "alphas") -> np.ndarray:
    try:
        values = np.atleast_1d(np.asarray(alphas, float))
    except (TypeError, ValueError):
        raise InputError(f"{option_name} must be numbers, not {alphas!r}") from None
    if values.ndim != 1 or not len(values):
        raise InputError(f"{option_name} must be a number or a flat, non-empty list of numbers")
    if len(invalid_values := values[~(np.isfinite(values) & (values > 0 if positive else values >= 0))]):
        raise InputError(
            f"{option_name} must be finite and {'above' if positive else 'at least'} 0, not {invalid_values[0]:g}"
        )
    return values


def resolve_node_alphas(alpha: Any, context: FitContext) -> np.ndarray:
    """Return one alpha per node, from a number, a sequence in input order, or a mapping by name."""
    features = context.dataset.features
    if isinstance(alpha, Mapping | pd.Series) and not isinstance(getattr(alpha, "index", None), pd.RangeIndex):
        keys = list(alpha.keys())
        stated = [value for _, value in alpha.items()]
        positions = features.index.match_keys(keys)
        if len(absent := features.labels[features.usable][positions[features.usable] < 0]):
            raise InputError(f"alpha has no value for {format_names(absent)}")
        alpha = [stated[index] for index in positions]
    requested = np.asarray(alpha, dtype=object)
    if requested.ndim == 0:
        return validate_alphas(alpha, option_name="alpha").repeat(len(features.usable))
    if requested.shape != features.names.shape:
        raise InputError(
            f"alpha has {requested.size:,} values for {len(features.names):,} features: give one, or one each"
        )
    values = validate_alphas(requested[features.usable].tolist(), option_name="alpha")
    if context.coupling in SHARED_COUPLINGS and np.ptp(values):
        raise InputError(f"coupling={context.coupling!r} takes one alpha; one per node is for 'and' and 'or'")
    return values


def _convert_start(problem: Problem, start: Solution | None) -> Solution | None:
    return convert_to_shared_start(problem, start) if start is not None and problem.shared else start


def _search_edge_budget(
    context: FitContext, problem: Problem, edges: Any, strict: bool
) -> tuple[Problem, Solution, list[str]]:
    features: Features = context.dataset.features
    allowed_counts = np.triu(problem.penalty.count_allowed_pairs())
    budget = resolve_edge_classes(edges, features, "edges") if isinstance(edges, Mapping) else edges
    if budget == {}:
        raise InputError("edges is an empty mapping: give a number, or a budget for at least one edge class")
    for key, count in budget.items() if isinstance(budget, Mapping) else [(None, budget)]:
        allowed_count = allowed_counts.sum() if key is None else allowed_counts[key]
        class_description = "" if key is None else f" between {format_names(features.layers[end].name for end in key)}"
        if count > allowed_count and strict:
            raise InputError(
                f"edges asks for {count:,} edges{class_description}, but only {allowed_count:,} pairs are allowed"
            )
    base_alpha = (
        float(np.median(ThresholdGrid.from_problem(problem, context.options.seed).get_alphas(0)))
        if isinstance(budget, Mapping)
        else 1.0
    )
    return search_edges(problem, budget, base_alpha)
