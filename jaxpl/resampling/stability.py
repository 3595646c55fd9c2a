"""Stability selection on complementary pairs of half-samples, with a bound on the false edges."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from jaxpl.analysis.provenance import build_metadata
from jaxpl.data.dataset import Dataset
from jaxpl.fitting.context import FitContext
from jaxpl.fitting.resampler import Resampler
from jaxpl.records import tables
from jaxpl.records.messages import Topic, create_messages
from jaxpl.records.run import RunMetadata
from jaxpl.records.selection import StabilitySelection
from jaxpl.resampling.checkpoint import Checkpoint
from jaxpl.resampling.runner import ResampleRunner
from jaxpl.resampling.selection_budget import SelectionBudget, TunedPenalty
from jaxpl.resampling.selection_counter import SelectionCounter
from jaxpl.results.stability import Stability
from jaxpl.selection.budget import count_by_class
from jaxpl.selection.default import retest_pairs
from jaxpl.solver.path import solve_path, solve_problem
from jaxpl.solver.problem import Problem, Solution, create_empty_solution
from jaxpl.solver.row_scan import find_closest_partners

MIN_HALF_SAMPLE_DEGREES_OF_FREEDOM = 10
PATH_FACTORS = (1.6, 1.35, 1.15, 1.0)
MAX_NODES_FOR_FULL_PATH = 2000  # beyond this p, the pilot and the plotted path use only a few half-samples
INITIAL_PARTNER_COUNT = 15
MAX_ATTEMPTS = 12  # each with a larger alpha


def run_stability_selection(
    context: FitContext, pfer: float, pairs: int, assumption: str, checkpoint: Checkpoint
) -> Stability:
    seed = context.options.seed
    budget = SelectionBudget.from_penalty(context.penalty, pfer, pairs, assumption)
    resampler = Resampler.from_dataset(context.dataset, seed, "stability selection")
    pilot = checkpoint.load_or_compute("pilot", lambda: _run_pilot(context, resampler, budget))
    tuned_context = replace(context, penalty=replace(budget.penalty, classes=pilot["classes"]))
    alpha = pilot["alpha"]
    for attempt in range(MAX_ATTEMPTS):
        runner = ResampleRunner(tuned_context, checkpoint)
        final_counter, path_counters = _count_selections(runner, resampler, alpha * pilot["scale"], pairs, attempt)
        counts = count_by_class(final_counter.keys, context.penalty.layer, len(pilot["classes"]), final_counter.counts)
        selected = counts / final_counter.fit_count
        threshold, bounds = budget.find_threshold(selected, pilot["has_separate_penalty"])
        if not np.isnan(threshold):
            break
        alpha *= 1.25  # the pilot's alpha was too small: no threshold keeps the bound
    is_frequent = final_counter.frequencies >= threshold - 1e-9
    is_stable = is_frequent.copy()
    is_stable[is_frequent], significant_keys = retest_pairs(
        context.build_problem()[0], seed, final_counter.keys[is_frequent]
    )
    notes = _describe_power_limits(
        context,
        budget,
        len(resampler.draw_half(0)),
        np.setdiff1d(significant_keys, final_counter.keys[is_stable]),
        len(significant_keys),
    )
    if indirect_count := (is_frequent & ~is_stable).sum():
        notes.append(
            f"{indirect_count:,} pairs were selected often enough, but a refit on all samples shows no direct link "
            "between them. They are not stable, and `frequencies` marks them as indirect."
        )
    selection = StabilitySelection(
        alpha=alpha,
        bound=float(bounds.sum()),
        pfer=pfer,
        pairs=pairs,
        assumption=assumption,
        path_half_samples=path_counters[0].fit_count,
        retested=True,
    )
    metadata = build_metadata(
        context,
        "stability",
        {"pfer": pfer, "pairs": pairs, "assumption": assumption},
        selection,
        create_messages(Topic.RESULT, notes + runner.collect_notes()),
        penalty=tuned_context.penalty,
        unconverged_fit_count=runner.unconverged,
    )
    upper = np.triu_indices(len(selected))
    thresholds = np.where(budget.candidates > 0, threshold, np.nan)
    by_class = {"selected": selected[upper], "threshold": thresholds[upper], "bound": bounds[upper]}
    flags = {"stable": is_stable, "indirect": is_frequent & ~is_stable}
    return _build_result(context.dataset, metadata, [*path_counters, final_counter], flags, by_class, runner.left_out)


def _run_pilot(context: FitContext, resampler: Resampler, budget: SelectionBudget) -> TunedPenalty:
    """Tune the penalty on the first few half-samples."""
    half_sample_count = min(2 * budget.pairs, 2 if len(context.dataset.names) > MAX_NODES_FOR_FULL_PATH else 10)
    problem, _ = context.build_problem([resampler.draw_half(index) for index in range(half_sample_count)])
    return budget.tune_penalty(problem, context.options.seed)


def _describe_power_limits(
    context: FitContext, budget: SelectionBudget, half_sample_size: int, missed_keys: np.ndarray, significant_count: int
) -> list[str]:
    """Return notes on where the sample size, `pfer` or the penalty weights limit what is found."""
    notes = []
    max_selected_count = budget.rate * budget.candidates.sum()
    if (degrees_of_freedom := half_sample_size - len(context.design.basis)) < MIN_HALF_SAMPLE_DEGREES_OF_FREEDOM:
        notes.append(
            f"Halves of {context.dataset.n} samples can show nothing but the very strongest links: each has only "
            f"{half_sample_size} samples, and {degrees_of_freedom} degrees of freedom. An edge that is not stable here "
            "may well be real."
        )
    if len(missed_keys) > max(0.1 * significant_count, 1) and significant_count > 0.6 * max_selected_count:
        notes.append(
            f"The bound, not the data, limits what is found: {len(missed_keys):,} more pairs are clear in the data, "
            f"but pfer={budget.pfer:g} lets a half-sample select only about {max_selected_count:,.0f} edges. "
            "Raise pfer, or use edge_tests (jaxpl test)."
        )
    if (budget.penalty.weight > context.penalty.weight).any():
        notes.append(
            f"Named pairs' penalty weights below {budget.penalty.weight.min():.2f} were raised to that, since "
            "lighter pairs would be stable by chance."
        )
    return notes


def _build_result(
    dataset: Dataset,
    metadata: RunMetadata,
    counters: list[SelectionCounter],
    flags: dict[str, np.ndarray],
    by_class: dict[str, np.ndarray],
    left_out: np.ndarray,
) -> Stability:
    """Build the tables from the counters along the path. The last counter has all half-samples."""
    features = dataset.features
    final_counter = counters[-1]
    is_stable = flags["stable"]
    layer = features.layer[features.usable]
    source, target = np.divmod(final_counter.keys, len(layer))
    frequency = final_counter.frequencies
    weight = final_counter.mean_weights
    order = np.lexsort((-np.abs(weight), -frequency, ~is_stable))
    columns = {
        "weight": weight,
        "frequency": frequency,
        "sign": np.sign(weight).astype(int) * dataset.nodes.is_signed(source, target),
        **flags,
    }
    degree = tables.count_degrees(features, source[is_stable], target[is_stable])
    classes = tables.build_class_table(
        features, count_by_class(final_counter.keys[is_stable], layer, len(features.layers)), metadata.edge_classes
    )
    plotted_indices = np.concatenate([order[is_stable[order]][:200], order[~is_stable[order]][:100]])
    plotted = tables.build_pair_table(features, source, target, {"stable": is_stable}, plotted_indices)
    path = [
        plotted.assign(
            alpha=factor * metadata.get_selection(StabilitySelection).alpha,
            frequency=counter.get_frequencies(final_counter.keys[plotted_indices]),
        )
        for factor, counter in zip(PATH_FACTORS, counters, strict=True)
    ]
    return Stability(
        features=features,
        metadata=metadata,
        frequencies=tables.build_pair_table(features, source, target, columns, order),
        nodes=tables.build_node_table(
            features, {"degree": degree, "left_out": tables.scatter_to_features(features, left_out, 0)}
        ),
        edge_classes=classes.assign(**by_class),
        path=pd.concat(path, ignore_index=True),
        dataset=dataset,
    )


def _count_selections(
    runner: ResampleRunner, resampler: Resampler, alpha: np.ndarray, pairs: int, attempt: int
) -> tuple[SelectionCounter, list[SelectionCounter]]:
    """Count selections over all half-samples at `alpha`, and over the first ones at the path's larger alphas."""
    context = runner.context
    path_sample_count = min(2 * pairs, 6) if len(context.dataset.names) > MAX_NODES_FOR_FULL_PATH else 2 * pairs
    final_counter = SelectionCounter()
    path_counters = [SelectionCounter() for _ in PATH_FACTORS[1:]]

    def fit_path(resamples: Sequence[np.ndarray]) -> tuple[Problem, list[Solution]]:
        problem, _ = context.build_problem(resamples)
        return problem, solve_path(problem, np.outer(PATH_FACTORS, alpha))

    for stages in runner.run(
        f"half-samples along the path {attempt}", path_sample_count, resampler.draw_half, fit_path
    ):
        for counter, selected in zip([*path_counters, final_counter], stages, strict=True):
            counter.add(selected)
    if path_sample_count < 2 * pairs:
        initial_partners = _find_initial_partners(context)

        def fit_last_alpha(resamples: Sequence[np.ndarray]) -> tuple[Problem, list[Solution]]:
            problem, _ = context.build_problem(resamples)
            return problem, [
                solve_problem(problem, alpha, None if problem.shared else _build_warm_start(problem, initial_partners))
            ]

        for (selected,) in runner.run(
            f"half-samples {attempt}",
            2 * pairs - path_sample_count,
            lambda index: resampler.draw_half(path_sample_count + index),
            fit_last_alpha,
        ):
            final_counter.add(selected)
    return final_counter.merge(), [counter.merge() for counter in path_counters]


def _find_initial_partners(context: FitContext) -> sparse.csr_array:
    """Return each node's most correlated partners in all samples. As initial working sets, they usually save a scan."""
    problem, _ = context.build_problem()
    scores, partners = (
        part[0] for part in find_closest_partners(problem.batch, problem.penalty, INITIAL_PARTNER_COUNT)
    )
    is_candidate = scores > -np.inf
    starts = np.concatenate([[0], np.cumsum(is_candidate.sum(axis=1))])
    return sparse.csr_array((np.zeros(starts[-1]), partners[is_candidate], starts), (problem.batch.p,) * 2)


def _build_warm_start(problem: Problem, initial_partners: sparse.csr_array) -> Solution:
    batch = problem.batch
    stacked = sparse.vstack([initial_partners] * len(batch), format="csr")
    stacked.resize((stacked.shape[0], batch.coefficients))
    return replace(create_empty_solution(batch), coefficients=stacked)
