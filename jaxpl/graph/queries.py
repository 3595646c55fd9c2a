"""Neighbourhood and separation queries, and the export to networkx."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jaxpl.data.feature_index import FeatureIndex
from jaxpl.data.features import OK
from jaxpl.errors import InputError, format_names
from jaxpl.graph.columns import (
    END_COLUMNS,
    END_LABEL_COLUMNS,
    QUALIFIED_NAME,
    EdgeEnds,
    NodeMask,
    get_display_labels,
    get_node_ids,
    get_node_mask,
    is_directed,
    locate_edge_ends,
)
from jaxpl.graph.view import Indices

if TYPE_CHECKING:
    from networkx import Graph

type NodeNames = str | Iterable[str]


@dataclass(frozen=True, repr=False, eq=False)
class TableSubset:
    """Some rows of a result's tables."""

    edges: pd.DataFrame
    nodes: pd.DataFrame
    node_indices: Indices  # in the full node table


def convert_to_networkx(edges: pd.DataFrame, nodes: pd.DataFrame) -> "Graph":
    """Return a graph without the excluded features. A missing value is an absent attribute."""
    import networkx

    graph = networkx.DiGraph() if is_directed(nodes) else networkx.Graph()
    ids = get_node_ids(nodes)
    is_node = get_node_mask(nodes)
    source, target = locate_edge_ends(edges, nodes)
    attributes = _list_attributes(edges.drop(columns=END_COLUMNS + END_LABEL_COLUMNS, errors="ignore"))
    graph.add_nodes_from(zip(ids[is_node], _list_attributes(nodes[is_node]), strict=True))
    graph.add_edges_from(zip(ids[source], ids[target], attributes, strict=True))
    return graph


def select_neighbourhood(edges: pd.DataFrame, nodes: pd.DataFrame, centre: NodeNames, steps: int) -> TableSubset:
    """Return the nodes within `steps` edges of `centre`, and every edge among them."""
    if isinstance(steps, bool) or not isinstance(steps, Integral) or steps < 0:
        raise InputError(f"steps must be a whole number of at least 0, not {steps!r}")
    source, target = locate_edge_ends(edges, nodes)
    is_near = _find_reachable(source, target, _resolve_names(nodes, centre, "node"), steps)
    if not nodes["name"].is_unique:
        nodes = nodes.assign(**{QUALIFIED_NAME: get_node_ids(nodes)})
    edges = edges[is_near[source] & is_near[target]]
    return TableSubset(edges.reset_index(drop=True), nodes[is_near].reset_index(drop=True), np.flatnonzero(is_near))


def is_separated(
    edges: pd.DataFrame, nodes: pd.DataFrame, first: NodeNames, second: NodeNames, given: NodeNames
) -> bool:
    """Return whether every path from a node of `first` to one of `second` passes through `given`."""
    is_first = _resolve_names(nodes, first, "first")
    is_second = _resolve_names(nodes, second, "second")
    is_given = _resolve_names(nodes, given, "given")
    if not is_first.any() or not is_second.any():
        raise InputError("first and second must each name at least one node")
    if (is_repeated := (is_first & is_second) | ((is_first | is_second) & is_given)).any():
        names = format_names(get_node_ids(nodes)[is_repeated])
        raise InputError(f"first, second and given must not share a node: name {names} once")
    source, target = locate_edge_ends(edges, nodes)
    is_open = ~(is_given[source] | is_given[target])
    return not (_find_reachable(source[is_open], target[is_open], is_first, len(nodes)) & is_second).any()


def _find_reachable(source: EdgeEnds, target: EdgeEnds, is_origin: NodeMask, steps: int) -> NodeMask:
    """Return which nodes are at most `steps` edges from an origin."""
    from scipy.sparse import csgraph, csr_matrix

    adjacency = csr_matrix((np.ones(len(source)), (source, target)), (len(is_origin),) * 2)
    return csgraph.dijkstra(adjacency, directed=False, indices=np.flatnonzero(is_origin), min_only=True) <= steps


def _resolve_names(nodes: pd.DataFrame, names: NodeNames, argument: str) -> NodeMask:
    """Return the mask of the named nodes. A unique label is a name too."""
    keys = [names] if isinstance(names, str) or not isinstance(names, Iterable) else names
    status = np.where(get_node_mask(nodes), OK, nodes["status"].to_numpy(object))
    rows = FeatureIndex.from_node_table(nodes, get_display_labels(nodes)).require_nodes(keys, argument, status)
    return np.isin(np.arange(len(nodes)), rows)


def _list_attributes(table: pd.DataFrame) -> list[dict[str, object]]:
    rows = zip(*(column.tolist() for _, column in table.items()), strict=True)
    names = list(table.columns)
    return [{name: value for name, value in zip(names, row, strict=True) if not pd.isna(value)} for row in rows]
