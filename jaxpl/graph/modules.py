"""Modules: Louvain communities by absolute edge weight."""

import numpy as np
import pandas as pd
from jaxtyping import Int
from scipy import sparse

from jaxpl.graph.columns import EdgeEnds, EdgeWeights
from jaxpl.graph.view import GraphView, ModuleNumbers, flag_strongest_per_node

MAX_UNCOARSENED_EDGES = 10_000  # networkx takes about a quarter of a second for this many
EDGES_PER_GROUP = 12


def find_modules(graph: GraphView, resolution: float = 1.0, seed: int = 0) -> ModuleNumbers:
    """Return each node's community, numbered from 1 by decreasing size; 0 for a node without an edge."""
    import networkx

    node_count = len(graph.ids)
    group = np.arange(node_count)
    source = graph.source
    target = graph.target
    weight = np.abs(graph.weight)
    if len(weight) > MAX_UNCOARSENED_EDGES:
        group, source, target, weight = _coarsen_graph(node_count, source, target, weight)
    undirected = networkx.Graph()
    for first, second, edge_weight in zip(source.tolist(), target.tolist(), weight.tolist(), strict=True):
        # The weights of reciprocal regulator edges are summed, as they are in strength.
        reciprocal_weight = undirected.get_edge_data(first, second, {"weight": 0})["weight"]
        undirected.add_edge(first, second, weight=edge_weight + reciprocal_weight)
    community = np.zeros(node_count, int)
    if weight.any():
        partition = networkx.community.louvain_communities(undirected, "weight", resolution, seed=seed)
        for index, members in enumerate(partition):
            community[list(members)] = index
    is_linked = graph.degree > 0
    codes = pd.factorize(community[group][is_linked])[0]
    module = np.zeros(node_count, int)
    module[is_linked] = 1 + np.argsort(np.argsort(-np.bincount(codes), kind="stable"))[codes]
    return module


def _coarsen_graph(
    node_count: int, source: EdgeEnds, target: EdgeEnds, weight: EdgeWeights
) -> tuple[Int[np.ndarray, " nodes"], EdgeEnds, EdgeEnds, EdgeWeights]:
    """Merge each node with its strongest neighbour. Return each node's group, and the groups' strongest edges.

    This replaces Louvain's first pass, which takes most of its time.
    """
    from scipy.sparse.csgraph import connected_components

    is_merged = flag_strongest_per_node(source, target, 1)
    merges = sparse.csr_matrix((np.ones(is_merged.sum()), (source[is_merged], target[is_merged])), (node_count,) * 2)
    _, group = connected_components(merges, directed=False)
    edges = sparse.coo_array((weight, tuple(np.sort([group[source], group[target]], axis=0))))
    edges.sum_duplicates()
    order = np.argsort(-edges.data, kind="stable")
    is_strong = flag_strongest_per_node(edges.row[order], edges.col[order], EDGES_PER_GROUP)
    kept = order[is_strong | (edges.row == edges.col)[order]]
    return group, edges.row[kept], edges.col[kept], edges.data[kept]
