"""`compare`: whether a network differs between groups, edge by edge, node by node, and as a whole."""

from dataclasses import replace

import numpy as np
import pandas as pd

from jaxpl.analysis.provenance import build_metadata
from jaxpl.data.dataset import Dataset
from jaxpl.data.features import OK, Features
from jaxpl.errors import InputError, format_names
from jaxpl.fitting.context import FitContext
from jaxpl.fitting.rules import select_with_hub_fallback
from jaxpl.inference.differences import Differences, find_differing_pairs
from jaxpl.inference.discovery import Discoveries, require_memory_for_listing
from jaxpl.inference.hypotheses import Hypotheses
from jaxpl.inference.permutation_plan import PermutationPlan, standardise_within_groups
from jaxpl.inference.permutations import compute_group_difference, compute_strengths, run_permutation_tests
from jaxpl.inference.regressions import MIN_TALL_SAMPLES
from jaxpl.options import SelectionOptions
from jaxpl.records import tables
from jaxpl.records.messages import Topic, create_messages
from jaxpl.resampling.checkpoint import Checkpoint
from jaxpl.resampling.runner import ResampleRunner
from jaxpl.results.comparison import Comparison
from jaxpl.results.network import Network

MAX_GROUPS = 20
UNUSABLE_IN_GROUP = "unusable in a group"
ABSENT = "counted in at most one sample"


def split_groups(context: FitContext) -> tuple[FitContext, dict[str, FitContext]]:
    """Return the contexts of all samples and of each group, restricted to the features that every group can use."""
    dataset = context.dataset
    dataset.require_samples("a comparison")
    if dataset.by is None:
        raise InputError("by must give each sample's group: pass the labels, or the name of a column")
    labels = dataset.by.remove_unused_categories()
    members = _list_group_members(labels)
    dataset = replace(dataset, by=labels)
    while True:
        groups = {label: replace(context, robust=True).restrict_to(dataset, rows) for label, rows in members.items()}
        status, notes = _find_unusable_nodes(dataset, groups)
        if not notes:
            return context.restrict_to(dataset), groups
        dataset = replace(dataset, notes=dataset.notes + sorted(notes)).exclude_nodes(status)
        del groups  # frees their correlation matrices before the next ones are computed


def _list_group_members(labels: pd.Categorical) -> dict[str, np.ndarray]:
    """Return each group's rows, or raise InputError if the groups are too few, too many or too small."""
    group_count = len(labels.categories)
    if not 2 <= group_count <= MAX_GROUPS:
        raise InputError(
            f"by has {group_count:,} distinct {'label' if group_count == 1 else 'labels'} "
            f"({format_names(labels.categories)}), and a comparison takes 2 to {MAX_GROUPS} groups"
        )
    members = {str(label): np.flatnonzero(labels == label) for label in labels.categories}
    for label, rows in members.items():
        if len(rows) <= MIN_TALL_SAMPLES:
            raise InputError(
                f"the group {label!r} has only {len(rows)} samples, too few for a test: merge or remove it"
            )
    return members


def _find_unusable_nodes(dataset: Dataset, groups: dict[str, FitContext]) -> tuple[np.ndarray, list[str]]:
    """Return each node's status over all `groups`, and a note per group and reason."""
    status = np.full(len(dataset.names), OK, dtype=object)
    notes = []
    for label, group in groups.items():
        group_status = group.design.status
        if dataset.absent_counts is not None:
            group_status = np.where(dataset.absent_counts[label][dataset.features.usable], ABSENT, group_status)
        status[group_status != OK] = UNUSABLE_IN_GROUP
        for reason in set(group_status) - {OK}:
            names = format_names(dataset.names[group_status == reason], 10)
            notes.append(f"Set aside as {reason} in the group {label!r}: {names}.")
    return status, notes


def compare_groups(
    context: FitContext,
    groups: dict[str, FitContext],
    selection: SelectionOptions,
    fdr: float,
    permutations: int,
    checkpoint: Checkpoint,
) -> Comparison:
    """Test each pair's difference at `fdr`, fit each group's network by `selection`, and permute the labels."""
    features = context.dataset.features
    hypotheses = Hypotheses.from_pairs(None, features, context.penalty)
    require_memory_for_listing(hypotheses, fdr)
    differences = Differences.from_groups(context, groups)
    discoveries, calibration = find_differing_pairs(context, differences, hypotheses, fdr)

    is_robust = selection.rule == "auto"  # only the tests and the default rule downweight outlier samples
    if not is_robust:
        groups = {label: replace(group, robust=False).restrict_to(group.dataset) for label, group in groups.items()}
    fit_contexts, fits = select_with_hub_fallback(selection, *groups.values())
    networks = {
        label: Network.from_selection(fit_context, fit, selection.to_record())
        for label, fit_context, fit in zip(groups, fit_contexts, fits, strict=True)
    }
    context = context.with_hubs() if fit_contexts[0].has_hubs else context
    observed = [network.keyed_edges for network in networks.values()]
    strengths = compute_strengths(observed, context.design.p)
    columns = {f"strength_{label}": strength for label, strength in zip(groups, strengths, strict=True)}
    columns["strength_difference"] = compute_group_difference(strengths)

    pooled = standardise_within_groups(context.dataset, [group.design for group in groups.values()])
    runner = ResampleRunner(replace(context, robust=is_robust).restrict_to(pooled), checkpoint)
    tests = pd.DataFrame({"test": pd.Series(dtype=object), "statistic": [], "p_value": []})
    if permutations:
        plan = PermutationPlan.from_dataset(pooled, context.options.seed)
        tests, columns["p_value"], columns["q_value"] = run_permutation_tests(
            runner, selection, plan, observed, permutations
        )

    notes = [f"In the group {label!r}: {note}" for label, group in groups.items() for note in group.collect_notes()]
    metadata = build_metadata(
        context,
        "comparison",
        selection.to_record() | {"fdr": fdr, "permutations": permutations},
        replace(
            calibration.build_selection("comparison", fdr, hypotheses.size), paired=differences.subjects is not None
        ),
        [
            *create_messages(Topic.DATA, notes),
            calibration.message,
            *create_messages(Topic.RESULT, runner.collect_notes()),
        ],
        converged=all(fit.converged for fit in differences.fits)
        and all(network.converged for network in networks.values()),
        unconverged_fit_count=runner.unconverged,
    )
    node_columns = {name: tables.scatter_to_features(features, column) for name, column in columns.items()}
    node_columns["degree"] = tables.count_degrees(features, discoveries.source, discoveries.target)
    return Comparison(
        features=features,
        metadata=replace(metadata, reweighted_sample_count=sum(len(group.sample_weights) for group in groups.values())),
        edges=_build_edge_table(features, list(groups), differences, discoveries),
        nodes=tables.build_node_table(features, node_columns),
        tests=tests,
        networks=networks,
        dataset=context.dataset,
    )


def _build_edge_table(
    features: Features, labels: list[str], differences: Differences, discoveries: Discoveries
) -> pd.DataFrame:
    source, target, p_value, q_value = discoveries
    contrast = differences.compute_contrast(source, target)
    columns = {f"weight_{label}": weights for label, weights in zip(labels, contrast.weights, strict=True)}
    columns |= {"difference": contrast.difference, "p_value": p_value, "q_value": q_value}
    return tables.build_pair_table(
        features, source, target, columns, np.lexsort((-np.abs(contrast.difference), p_value))
    )
