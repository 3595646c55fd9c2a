"""Accessors that read a result's edge and node tables as a graph."""

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int, Shaped

from jaxpl.data.feature_index import qualify_repeated_names

END_COLUMNS = ["source", "target", "source_layer", "target_layer"]
END_LABEL_COLUMNS = ["source_label", "target_label"]
LABEL = "label"  # the annotation that names nodes in plots
QUALIFIED_NAME = "qualified_name"  # a subnetwork keeps the names that are unique in the full network
SIGNED = "signed"  # False for a pair with a categorical end, whose weight is a norm
REGULATOR = "is_regulator"

CONVERGED = "converged"
NOT_CONVERGED = "not converged"
NO_MINIMUM = "no minimum"
FAILED_STATUSES = (NOT_CONVERGED, NO_MINIMUM)
NODE_STATUSES = (CONVERGED, *FAILED_STATUSES, "ok")

type EdgeEnds = Int[np.ndarray, " edges"]  # row indices of the node table
type EdgeWeights = Shaped[np.ndarray, " edges"]
type NodeMask = Bool[np.ndarray, " features"]


def get_node_mask(nodes: pd.DataFrame) -> NodeMask:
    """Return which rows are nodes of the graph. The others are features that were excluded from the fit."""
    return nodes["status"].isin(NODE_STATUSES).to_numpy()


def is_directed(nodes: pd.DataFrame) -> bool:
    """Return whether edges lead from regulators."""
    return REGULATOR in nodes and nodes[REGULATOR].dtype == bool


def get_signed_mask(edges: pd.DataFrame) -> Bool[np.ndarray, " edges"]:
    """Return which rows have a signed weight."""
    return edges[SIGNED].to_numpy(bool) if SIGNED in edges else np.ones(len(edges), bool)


def get_node_ids(nodes: pd.DataFrame) -> Shaped[np.ndarray, " features"]:
    """Return the names, as "layer:name" where a name occurs in two layers."""
    if QUALIFIED_NAME in nodes:
        return nodes[QUALIFIED_NAME].to_numpy(object)
    return qualify_repeated_names(nodes["name"].to_numpy(object), nodes["layer"].to_numpy(object))


def get_display_labels(nodes: pd.DataFrame) -> Shaped[np.ndarray, " features"]:
    """Return the nodes' labels in plots. Labels may repeat, as for two probes of one gene."""
    return nodes[LABEL].to_numpy(object) if LABEL in nodes else get_node_ids(nodes)


def select_identity_columns(nodes: pd.DataFrame) -> pd.DataFrame:
    """Return the columns that identify a node."""
    return nodes.filter(["name", "layer", LABEL] if nodes["layer"].nunique() > 1 else ["name", LABEL])


def locate_edge_ends(edges: pd.DataFrame, nodes: pd.DataFrame) -> tuple[EdgeEnds, EdgeEnds]:
    """Return each edge's source and target, as row indices of `nodes`."""
    return _locate_end(edges, nodes, "source"), _locate_end(edges, nodes, "target")


def format_pair_names(edges: pd.DataFrame) -> list[str]:
    """Return "source – target" per row, with the layer where a name occurs in two layers among these rows."""
    end_columns = END_LABEL_COLUMNS if "source_label" in edges else ["source", "target"]
    names = pd.concat([edges[column] for column in end_columns], ignore_index=True)
    if "source_layer" in edges:
        layers = pd.concat([edges["source_layer"], edges["target_layer"]], ignore_index=True)
        names = names.where(layers.groupby(names).transform("nunique") == 1, layers + ":" + names)
    return [f"{source} – {target}" for source, target in zip(names[: len(edges)], names[len(edges) :], strict=True)]


def _locate_end(edges: pd.DataFrame, nodes: pd.DataFrame, end: str) -> EdgeEnds:
    if not nodes["name"].is_unique:
        index = pd.MultiIndex.from_frame(nodes[["layer", "name"]])
        return index.get_indexer(pd.MultiIndex.from_frame(edges[[f"{end}_layer", end]]))
    codes, names = pd.factorize(edges[end])  # several times faster than looking up every row
    return pd.Index(nodes["name"]).get_indexer(names)[codes]
