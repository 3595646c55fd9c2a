"""Node centralities, by the definitions of qgraph and networktools."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy import sparse

from jaxpl.errors import InputError, format_names
from jaxpl.graph.columns import EdgeEnds, EdgeWeights, get_node_mask
from jaxpl.graph.matching import match_by_name
from jaxpl.graph.view import GraphView
from jaxpl.model.edges import encode_pair_keys
from jaxpl.parallel import map_row_chunks

type CommunityLabels = pd.Series | Mapping[str, object] | Iterable[object]
type Communities = str | CommunityLabels  # a string names a column of the node table
type NodeValues = Float[np.ndarray, " nodes"]

CENTRALITIES = ("strength", "expected_influence", "closeness", "betweenness", "predictability")
MAX_NODES_WITH_PATHS = 3000  # shortest paths cost nodes times edges: seconds here, minutes for a transcriptome
CHUNK_SIZE_FACTOR = 4  # over the default chunk size, since each call of dijkstra first validates the graph
TIE_TOLERANCE = 1e-10  # relative difference below which two paths are equally short


def sum_weights_by_node(node_count: int, source: EdgeEnds, target: EdgeEnds, weight: EdgeWeights) -> NodeValues:
    """Return the sum of the weights of each node's edges."""
    return np.add(np.bincount(source, weight, node_count), np.bincount(target, weight, node_count), dtype=float)


def compute_bridge_strength(
    community: Int[np.ndarray, " nodes"], source: EdgeEnds, target: EdgeEnds, weight: EdgeWeights
) -> NodeValues:
    """Return the sum of each node's absolute weights to other communities (Jones, Ma and McNally, 2021)."""
    is_bridge = community[source] != community[target]
    return sum_weights_by_node(len(community), source, target, np.abs(weight) * is_bridge)


def compute_centralities(graph: GraphView, include_paths: bool) -> pd.DataFrame:
    """Return a row per input feature, NaN for excluded ones. `include_paths` adds closeness and betweenness."""
    node_count = len(graph.ids)
    columns = {
        "strength": sum_weights_by_node(node_count, graph.source, graph.target, np.abs(graph.weight)),
        "expected_influence": sum_weights_by_node(
            node_count, graph.source, graph.target, graph.weight * graph.is_signed
        ),
    }
    if include_paths:
        columns["closeness"], columns["betweenness"] = _compute_path_centralities(graph)
    return pd.DataFrame({name: np.where(graph.is_node, column, np.nan) for name, column in columns.items()})


def encode_communities(communities: CommunityLabels, nodes: pd.DataFrame) -> Int[np.ndarray, " features"]:
    """Return an integer community per row of `nodes`. Labels are matched by name or, without names, by order."""
    is_node = get_node_mask(nodes)
    if isinstance(communities, pd.Series) and communities.index.isin(nodes.index).all():
        labels = communities.reindex(nodes.index)  # a column of `nodes`, or of a table with the same index
    elif isinstance(communities, pd.Series | Mapping):
        labels = match_by_name(communities, nodes, "the communities", "community")[0].iloc[:, 0]
    elif isinstance(communities, pd.DataFrame) or not isinstance(communities, Iterable):
        raise InputError("communities must be the name of a column of `nodes`, or one label for each node")
    elif len(values := list(communities)) in (len(nodes), is_node.sum()):
        index = nodes.index if len(values) == len(nodes) else nodes.index[is_node]
        labels = pd.Series(values, index).reindex(nodes.index)
    else:
        raise InputError(f"there are {len(values):,} communities for {len(nodes):,} features: give one for each")
    codes = pd.factorize(labels)[0]
    if (is_unlabelled := is_node & (codes < 0)).any():
        names = format_names(nodes["name"][is_unlabelled])
        raise InputError(f"the communities leave out {names}: give every node a label")
    return codes


def _compute_path_centralities(graph: GraphView) -> tuple[NodeValues, NodeValues]:
    """Return closeness in the largest connected component, and betweenness over ordered pairs.

    An edge's length is 1 / |weight|. Of two reciprocal edges, paths use the stronger, which `graph` lists first.
    """
    from scipy.sparse import csgraph

    node_count = len(graph.ids)
    closeness = np.full(node_count, np.nan)
    betweenness = np.zeros(node_count)
    is_used = (graph.weight != 0) & ~pd.Index(encode_pair_keys(graph.source, graph.target, node_count)).duplicated()
    if not is_used.any():
        return closeness, betweenness
    linked, ends = np.unique(np.concatenate([graph.source[is_used], graph.target[is_used]]), return_inverse=True)
    lengths = np.tile(1 / np.abs(graph.weight[is_used]), 2)
    adjacency = sparse.csr_matrix((lengths, (ends, np.roll(ends, is_used.sum()))), (len(linked),) * 2)
    component = csgraph.connected_components(adjacency)[1]
    is_in_largest = component == np.bincount(component).argmax()
    edges = adjacency.tocoo()

    def search_from(origins: slice) -> NodeValues:
        distance = csgraph.dijkstra(adjacency, indices=np.arange(len(linked))[origins])
        total_distance = distance[:, is_in_largest].sum(axis=1)
        closeness[linked[origins]] = np.where(is_in_largest[origins], 1 / total_distance, np.nan)
        return _accumulate_dependencies(edges, distance)

    betweenness[linked] = sum(map_row_chunks(search_from, (len(linked), len(lengths) // CHUNK_SIZE_FACTOR)))
    return closeness, betweenness.round(6) + 0.0


def _accumulate_dependencies(edges: sparse.coo_matrix, distance: Float[np.ndarray, "origins nodes"]) -> NodeValues:
    """Return the number of shortest paths from the origins that pass through each node.

    With each origin's nodes sorted by distance, Brandes's two recursions are triangular systems.
    """
    from scipy.sparse.linalg import spsolve_triangular

    tail_distance = distance[:, edges.row]
    head_distance = distance[:, edges.col]
    is_shortest = (tail_distance + edges.data <= head_distance * (1 + TIE_TOLERANCE)) & (tail_distance < head_distance)
    origin, edge = np.nonzero(is_shortest)
    rank = np.empty(distance.shape, np.int32)
    np.put_along_axis(rank, np.argsort(distance, axis=1), np.arange(distance.size).reshape(distance.shape), axis=1)
    entries = (np.ones(len(edge)), (rank[origin, edges.row[edge]], rank[origin, edges.col[edge]]))
    system = sparse.eye(distance.size, format="csr") - sparse.csr_matrix(entries, (distance.size,) * 2)
    is_origin = np.arange(distance.size) % distance.shape[1] == 0
    path_counts = spsolve_triangular(system.T.tocsr(), is_origin.astype(float), lower=True)
    fractions = spsolve_triangular(system, (path_counts > 0) / path_counts.clip(min=1), lower=False)
    return np.where((path_counts > 0) & ~is_origin, path_counts * fractions - 1, 0.0)[rank].sum(axis=0)
