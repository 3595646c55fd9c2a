"""Builders of the edge, node and edge class tables of results."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float, Int, Shaped

from jaxpl.data.features import Features
from jaxpl.data.penalty_weights import resolve_penalty_weights
from jaxpl.families.nodes import Nodes
from jaxpl.graph.columns import CONVERGED, LABEL, NO_MINIMUM, NOT_CONVERGED, REGULATOR, SIGNED
from jaxpl.model.edges import DIRECTED, Edges, argsort_by_magnitude
from jaxpl.records.annotations import get_annotations
from jaxpl.records.estimate import Estimate
from jaxpl.records.run import EdgeClass

type PairEnds = Int[np.ndarray, " pairs"]  # indices among the nodes, not among the input features
type LayerCounts = Int[np.ndarray, "layers layers"]


def build_pair_table(
    features: Features,
    source: PairEnds,
    target: PairEnds,
    columns: Mapping[str, Shaped[np.ndarray, " pairs"]],
    order: Int[np.ndarray, " rows"],
) -> pd.DataFrame:
    """Return the pairs at the indices `order`, with the names of their ends and `columns`."""
    ends = {"source": features.usable[source[order]], "target": features.usable[target[order]]}

    def describe_ends(values: pd.Index, suffix: str) -> dict[str, pd.Index]:
        return {end + suffix: values.take(indices) for end, indices in ends.items()}

    table = describe_ends(pd.Index(features.names), "") | {name: column[order] for name, column in columns.items()}
    if features.nodes.has_blocks:
        table[SIGNED] = features.nodes.is_signed(source[order], target[order])
    if features.layered:
        table |= describe_ends(pd.Index(features.layer_names), "_layer")
    if (labels := get_annotations(features).get(LABEL)) is not None:
        table |= describe_ends(pd.Index(labels), "_label")
    return pd.DataFrame(table)


def build_edge_table(features: Features, edges: Edges, coupling: str) -> pd.DataFrame:
    """Return `Network.edges`."""
    columns = {"weight": edges.weight}
    for group in features.nodes.discrete_node_groups:
        if coupling != DIRECTED and len(group.nodes) > 1:
            is_within_group = np.isin(edges.source, group.nodes) & np.isin(edges.target, group.nodes)
            for name, column in group.family.build_edge_columns(edges.weight).items():
                columns[name] = np.where(is_within_group, column, np.nan)
    if coupling in ("and", "or"):
        columns |= {"weight_from_source": edges.from_source, "weight_from_target": edges.from_target}
    return build_pair_table(features, edges.source, edges.target, columns, argsort_by_magnitude(edges.weight))


def scatter_to_features(
    features: Features, values: Shaped[np.ndarray, " nodes"], fill: float = np.nan
) -> Float[np.ndarray, " features"]:
    """Return one value per input feature: that of its node, or `fill` if it was excluded."""
    scattered = np.full(len(features.names), fill)
    scattered[features.usable] = values
    return scattered


def count_degrees(features: Features, source: PairEnds, target: PairEnds) -> Int[np.ndarray, " features"]:
    return np.bincount(features.usable[np.concatenate([source, target])], minlength=len(features.names))


def build_node_table(
    features: Features,
    columns: Mapping[str, Shaped[np.ndarray, " features"]],
    node_status: Shaped[np.ndarray, " nodes"] | None = None,
) -> pd.DataFrame:
    """Return a row per input feature, with `columns` between its description and its status."""
    status = features.status.copy()
    if node_status is not None:
        status[features.usable] = node_status
    table = {"name": features.names, "layer": features.layer_names, "family": features.family.astype(str)}
    table |= {**columns, "status": status, "observed": features.observed}
    if features.regulators is not None:
        table[REGULATOR] = features.regulators
    for group in Nodes(features.family, features.levels).discrete_node_groups:
        level_labels = [features.get_level_labels(feature) for feature in group.nodes]
        for name, column in group.family.build_level_columns(level_labels).items():
            table.setdefault(name, np.full(len(status), "", dtype=object))[group.nodes] = column
    return pd.DataFrame(table | dict(get_annotations(features).items()))


def build_fitted_node_table(features: Features, estimate: Estimate, edges: Edges, tol: float) -> pd.DataFrame:
    """Return `Network.nodes`."""
    conditionals = estimate.conditionals
    nodes = conditionals.nodes
    intercept = np.where(nodes.is_block, np.nan, conditionals.offsets[: nodes.p, :1].sum(axis=1))
    columns = {"alpha": estimate.alpha, "intercept": intercept, "residual_variance": conditionals.variance}
    for group in nodes.discrete_node_groups:
        slope_sums = conditionals.slopes[group.nodes][:, group.nodes].sum(axis=1)
        for name, column in group.family.build_node_columns(intercept[group.nodes], slope_sums).items():
            columns.setdefault(name, np.full(nodes.p, np.nan))[group.nodes] = column
    columns = {name: scatter_to_features(features, column) for name, column in columns.items()}
    columns["degree"] = count_degrees(features, edges.source, edges.target)
    columns["kkt"] = scatter_to_features(features, estimate.kkt)
    status = np.where(estimate.exists, np.where(estimate.kkt <= tol, CONVERGED, NOT_CONVERGED), NO_MINIMUM)
    return build_node_table(features, columns, status.astype(object))


def build_class_table(
    features: Features,
    edge_counts: LayerCounts,
    edge_classes: Sequence[EdgeClass],
    pair_counts: LayerCounts | None = None,
) -> pd.DataFrame:
    """Return the edges, pairs, density and penalty weight of each edge class. By default, all pairs count."""
    if pair_counts is None:
        pair_counts = resolve_penalty_weights(None, features).count_class_pairs()
    upper = np.triu_indices(len(features.layers))
    return pd.DataFrame(
        {
            "source_layer": [entry.layers[0] for entry in edge_classes],
            "target_layer": [entry.layers[1] for entry in edge_classes],
            "edges": edge_counts[upper],
            "pairs": pair_counts[upper],
            "density": edge_counts[upper] / pair_counts[upper].clip(min=1),
            "penalty_weight": [
                np.inf if entry.penalty_weight is None else entry.penalty_weight for entry in edge_classes
            ],
        }
    )
