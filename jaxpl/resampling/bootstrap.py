"""The bootstrap: intervals and inclusion frequencies of edges, and the stability of centralities."""

import warnings
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from jaxpl.analysis.centrality_stability import CaseDropping, Subsamples
from jaxpl.analysis.intervals import compute_percentile_interval
from jaxpl.analysis.keyed_edges import KeyedEdges
from jaxpl.data.features import Features
from jaxpl.errors import InputError
from jaxpl.fitting.context import FitContext
from jaxpl.fitting.resampler import Resampler
from jaxpl.model.edges import select_edge_keys
from jaxpl.options import SelectionOptions
from jaxpl.records import tables
from jaxpl.records.messages import Topic, create_messages
from jaxpl.records.run import RecordedOptions
from jaxpl.resampling.case_dropping import drop_cases
from jaxpl.resampling.checkpoint import Checkpoint
from jaxpl.resampling.runner import ResampleRunner
from jaxpl.results.bootstrap import CENTRALITIES, Bootstrap, DeferredCaseDropping
from jaxpl.results.network import Network

MAX_NODES_TO_LIST_ALL_PAIRS = 200  # up to this p, pairs that the full fit lacks are listed too
STRENGTH_BIAS_RATIO = 1 / (np.sqrt(2) - 1)  # bounds the bias of strength, relative to what resampling adds


def require_more_samples_than_features(context: FitContext) -> None:
    context.dataset.require_samples("the bootstrap")
    if len(context.dataset.names) > context.dataset.n:
        raise InputError(
            f"the bootstrap needs at least as many samples as features, and there are {context.dataset.n:,} and "
            f"{len(context.dataset.names):,}: repeated rows double the variance of chance correlations, so every "
            "resample would find false edges. Use stability selection (jaxpl stability, stability_selection)"
        )


def run_bootstrap(
    context: FitContext, selection_options: SelectionOptions, network: Network, resamples: int, checkpoint: Checkpoint
) -> Bootstrap:
    resampler = Resampler.from_dataset(context.dataset, context.options.seed, "the bootstrap")
    runner = ResampleRunner(context, checkpoint)
    features = network.features
    p = len(context.dataset.names)
    full_fit = network.keyed_edges
    listed_keys = full_fit.keys
    if p <= MAX_NODES_TO_LIST_ALL_PAIRS:
        node, partner = np.nonzero(~np.eye(p, dtype=bool) & context.penalty.predictors)
        listed_keys = select_edge_keys(node, partner, p, context.coupling)
    context.device_context.require(
        4 * resamples * (len(listed_keys) + 2 * p), "keeping the resampled weights", "use fewer resamples"
    )
    weights = np.zeros((len(listed_keys), resamples), np.float32)
    centralities = np.zeros((2, p, resamples), np.float32)
    for resample_index, selected in enumerate(
        runner.iterate_fits(selection_options, "bootstrap", resamples, resampler.draw_bootstrap)
    ):
        weights[:, resample_index] = selected.get_weights(listed_keys)
        centralities[..., resample_index] = selected.compute_centralities(features.nodes)
    node_columns = _compute_centrality_intervals(full_fit.compute_centralities(features.nodes), centralities)
    node_columns["left_out"] = runner.left_out
    nodes = network.nodes.assign(
        **{name: tables.scatter_to_features(features, column) for name, column in node_columns.items()}
    )
    notes = describe_empty_fits(~centralities[0].any(axis=0)) + runner.collect_notes()
    metadata = replace(
        network.metadata.add_outcome(create_messages(Topic.RESULT, notes), runner.unconverged),
        kind="bootstrap",
        options=RecordedOptions({**network.metadata.options.values, "resamples": resamples}),
    )
    draws = dict(zip(CENTRALITIES, centralities, strict=True)) | {"edge": weights[np.isin(listed_keys, full_fit.keys)]}
    edges = _build_edge_table(features, listed_keys, full_fit.get_weights(listed_keys), weights)
    subsample_fits = DeferredCaseDropping(
        partial(_run_case_dropping, context, selection_options, resampler, resamples, checkpoint, full_fit)
    )
    return Bootstrap(
        features=features,
        metadata=metadata,
        network=network,
        edges=edges,
        nodes=nodes,
        draws=draws,
        subsample_fits=subsample_fits,
    )


def _run_case_dropping(
    context: FitContext,
    selection_options: SelectionOptions,
    resampler: Resampler,
    resamples: int,
    checkpoint: Checkpoint,
    full_fit: KeyedEdges,
) -> CaseDropping:
    runner = ResampleRunner(context, checkpoint)
    try:
        subsamples = drop_cases(runner, selection_options, resampler, resamples)
        notes = [
            f"Case dropping: {note}"
            for note in describe_empty_fits(np.diff(subsamples.starts) == 0) + runner.collect_notes()
        ]
    except InputError as error:  # streamed samples were closed or modified, and the bootstrap must still save
        subsamples = Subsamples.from_fits([], [])
        notes = [f"Case dropping was skipped, because {error}."]
        warnings.warn(notes[0], stacklevel=2)
    outcome = CaseDropping.from_subsamples(subsamples, full_fit, context.dataset.features)
    return replace(outcome, messages=create_messages(Topic.RESULT, notes), unconverged_fit_count=runner.unconverged)


def describe_empty_fits(is_empty: np.ndarray) -> list[str]:
    return [f"{is_empty.sum():,} of {len(is_empty):,} fits on resamples had no edges."] if is_empty.any() else []


def _build_edge_table(
    features: Features, keys: np.ndarray, full_fit: np.ndarray, resampled: np.ndarray
) -> pd.DataFrame:
    lower, upper = compute_percentile_interval(resampled)
    columns = {"weight": full_fit, "lower": lower, "upper": upper, "frequency": (resampled != 0).mean(axis=1)}
    source, target = np.divmod(keys, len(features.usable))
    return tables.build_pair_table(
        features, source, target, columns, np.lexsort((-columns["frequency"], -np.abs(full_fit)))
    )


def _compute_centrality_intervals(full_fit: np.ndarray, resampled: np.ndarray) -> dict[str, np.ndarray]:
    """Return each centrality with its interval.

    Noise biases a sum of absolute weights upwards, and resampling adds that noise again, so quantiles of strength lie
    above the truth. They are centred on the estimate instead, and the lower one is reduced by the largest possible
    bias.
    """
    strength, influence = resampled
    resampling_bias = strength.mean(axis=1) - full_fit[0]
    lower, upper = compute_percentile_interval(strength) - resampling_bias
    influence_lower, influence_upper = compute_percentile_interval(influence)
    return {
        "strength": full_fit[0],
        "strength_lower": np.clip(lower - STRENGTH_BIAS_RATIO * resampling_bias.clip(min=0), 0, full_fit[0]),
        "strength_upper": np.maximum(upper, full_fit[0]),
        "expected_influence": full_fit[1],
        "expected_influence_lower": influence_lower,
        "expected_influence_upper": influence_upper,
    }
