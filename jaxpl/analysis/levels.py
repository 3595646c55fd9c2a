"""A fit's parameters, by the names of nodes and of their levels."""

import numpy as np
import pandas as pd
from scipy import sparse

from jaxpl.data.features import Features
from jaxpl.errors import InputError
from jaxpl.model.edges import Edges, argsort_by_magnitude, encode_edge_keys
from jaxpl.solver.conditionals import Conditionals


def get_block(features: Features, conditionals: Conditionals, node: str, partner: str) -> pd.DataFrame:
    """Return the slopes of the conditional of `node` on `partner`."""
    rows = _list_columns(features, _resolve_node(features, node, "node"))
    columns = _list_columns(features, _resolve_node(features, partner, "partner"))
    slopes = conditionals.slopes[rows.to_numpy()][:, columns.to_numpy()].toarray()
    return pd.DataFrame(slopes, rows.index, columns.index)


def build_block_table(features: Features, conditionals: Conditionals, edges: Edges, coupling: str) -> pd.DataFrame:
    """Return a row per entry of `get_block`, for every unsigned edge and each end that has a slope."""
    nodes = conditionals.nodes
    names = features.labels[features.usable]
    membership = sparse.csr_array((np.ones(nodes.columns), (nodes.owner, np.arange(nodes.columns))))
    block_means = membership.T @ sparse.diags_array(nodes.is_block / nodes.widths) @ membership
    centring = sparse.eye_array(nodes.columns) - block_means
    slopes = sparse.coo_array(centring @ conditionals.slopes @ centring)
    level = np.full(nodes.columns, "", object)
    for group in nodes.node_groups:
        if nodes.is_block[group.nodes[0]]:
            level[group.columns] = [features.get_level_labels(feature) for feature in features.usable[group.nodes]]
    node = nodes.owner[slopes.row]
    partner = nodes.owner[slopes.col]
    keys_by_strength = pd.Index(edges.keys(nodes.p)[argsort_by_magnitude(edges.weight)])
    columns = {
        "edge": keys_by_strength.get_indexer(pd.Index(encode_edge_keys(node, partner, nodes.p, coupling))),
        "node": names[node],
        "partner": names[partner],
        "node_level": level[slopes.row],
        "partner_level": level[slopes.col],
    }
    table = pd.DataFrame(columns).assign(slope=slopes.data)[(columns["edge"] >= 0) & ~nodes.is_signed(node, partner)]
    return table.sort_values(list(columns), ignore_index=True).drop(columns="edge")


def compute_level_offsets(features: Features, conditionals: Conditionals, node: str) -> pd.Series:
    """Return the log odds of each level of `node` against its first, where all predictors are 0."""
    index = _resolve_node(features, node, "node")
    nodes = conditionals.nodes
    if not nodes.discrete[index]:
        raise InputError(f"{node!r} is continuous, and has no levels: its intercept is in `nodes`")
    group = next(group for group in nodes.node_groups if index in group.nodes)
    intercepts = conditionals.offsets[nodes.list_columns(np.array([index]))[1], 0]
    values = conditionals.level_offsets[index, : group.levels] + intercepts @ group.table
    offsets = pd.Series(values, features.get_level_labels(features.usable[index]), name=node)
    if nodes.is_block[index]:
        offsets = offsets.sort_index()
    return offsets - offsets[np.isfinite(offsets)].iloc[0]


def _resolve_node(features: Features, name: str, argument: str) -> int:
    """Return the index of `name` among the nodes."""
    (feature,) = features.index.require_nodes([name], argument, features.status)
    return int(np.searchsorted(features.usable, feature))


def _list_columns(features: Features, node: int) -> pd.Series:
    """Return a node's column indices, by level if it is categorical and else by its name."""
    feature = features.usable[node]
    columns = features.nodes.list_columns(np.array([node]))[1]
    if len(columns) == 1:
        return pd.Series(columns, [features.labels[feature]])
    return pd.Series(columns, pd.Index(features.get_level_labels(feature), name=features.labels[feature])).sort_index()
