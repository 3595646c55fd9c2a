"""A result's tables as arrays, and the subgraphs that the report and the plots draw."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int, Shaped
from scipy import sparse

from jaxpl.graph import columns
from jaxpl.graph.columns import EdgeEnds, EdgeWeights, NodeMask
from jaxpl.graph.layout import Points, compute_layout, fill_missing_positions
from jaxpl.model.edges import argsort_by_magnitude

MAX_DRAWN_EDGES = 10_000
MAX_NODES_WITH_ISOLATES = 100  # up to this many nodes, those without an edge are drawn too
MAX_CORE_NODES = 360
MAX_CORE_MEMBERS = 30  # per module
CORE_MODULE_SCALE = 0.72  # each module of the core contracts by this factor, which separates the modules
CORE_BRIDGE_WEIGHT = 0.15  # the factor on the weights between modules in the core's layout

type ModuleNumbers = Int[np.ndarray, " features"]
type Indices = Int[np.ndarray, " selected"]


class Subgraph(NamedTuple):
    """The indices of the edges and nodes to draw."""

    edges: Indices  # strongest first
    nodes: Indices
    caption: str  # what is omitted, if anything


@dataclass(frozen=True)
class GraphView:
    """Nodes are the rows of the node table. Edges are sorted by decreasing absolute weight."""

    ids: Shaped[np.ndarray, " features"]
    labels: Shaped[np.ndarray, " features"]
    is_node: NodeMask
    degree: Int[np.ndarray, " features"]
    source: EdgeEnds
    target: EdgeEnds
    weight: EdgeWeights
    is_signed: Bool[np.ndarray, " edges"]

    @classmethod
    def from_tables(cls, edges: pd.DataFrame, nodes: pd.DataFrame) -> Self:
        weight = edges["weight"].to_numpy(float)
        order = argsort_by_magnitude(weight)
        source, target = columns.locate_edge_ends(edges, nodes)
        return cls(
            ids=columns.get_node_ids(nodes),
            labels=columns.get_display_labels(nodes),
            is_node=columns.get_node_mask(nodes),
            degree=np.bincount(np.concatenate([source, target]), minlength=len(nodes)),
            source=source[order],
            target=target[order],
            weight=weight[order],
            is_signed=columns.get_signed_mask(edges)[order],
        )

    @property
    def linked_node_count(self) -> int:
        """The number of nodes that have an edge."""
        return int(np.count_nonzero(self.degree))

    def compute_positions(self) -> pd.DataFrame:
        """Return `x` and `y` per node, from the strongest edges overall and each node's strongest edge."""
        is_used = flag_strongest_per_node(self.source, self.target, 1)
        is_used[:MAX_DRAWN_EDGES] = True
        nodes = np.flatnonzero(self.is_node if self.is_node.sum() <= MAX_NODES_WITH_ISOLATES else self.degree)
        points = self._lay_out(np.flatnonzero(is_used), nodes, self.weight)
        points = fill_missing_positions(points, self.is_node & np.isnan(points[:, 0]))
        return pd.DataFrame(points[self.is_node], pd.Index(self.ids[self.is_node], name="name"), ["x", "y"])

    def select_overview(self, max_edges: int = MAX_DRAWN_EDGES) -> Subgraph:
        """Return the `max_edges` strongest edges and their nodes."""
        edge_count = len(self.weight)
        node_count = int(self.is_node.sum())
        edges = np.arange(min(max_edges, edge_count))
        nodes = np.flatnonzero(self.is_node) if node_count <= MAX_NODES_WITH_ISOLATES else self._collect_ends(edges)
        if not edge_count:
            caption = "No edge was selected."
        elif len(edges) < edge_count:
            caption = f"Drawn: the {len(edges):,} strongest of {edge_count:,} edges; {self._format_count(nodes)}."
        elif len(nodes) < node_count:
            caption = f"Not drawn: {node_count - len(nodes):,} of {node_count:,} nodes, for lack of an edge."
        else:
            caption = ""
        return Subgraph(edges, nodes, caption)

    def select_core(self, module: ModuleNumbers, max_edges: int | None = None) -> Subgraph:
        """Return the most strongly connected members of the densest modules, and the edges among them."""
        if not len(self.weight):
            return self.select_overview()
        is_internal = module[self.source] == module[self.target]
        entries = np.abs(self.weight[is_internal]), (self.source[is_internal], self.target[is_internal])
        adjacency = sparse.csr_array(entries, (len(module),) * 2)
        adjacency = adjacency + adjacency.T
        is_member = np.zeros(len(module), bool)
        strength = adjacency.sum(axis=1)
        # Each module starts from its strongest node, and greedily adds the node with most weight to its members.
        for _ in range(MAX_CORE_MEMBERS):
            candidates = np.flatnonzero(~is_member & (strength > 0))
            best = pd.Series(strength[candidates], candidates).groupby(module[candidates]).idxmax()
            is_member[best.to_numpy(int)] = True
            strength = adjacency @ is_member
        member_counts = np.bincount(module, is_member)
        ranking = np.argsort(-np.bincount(module, strength * is_member), kind="stable")
        is_drawn = is_member & np.isin(module, ranking[np.cumsum(member_counts[ranking]) <= MAX_CORE_NODES])
        edges = np.flatnonzero(is_drawn[self.source] & is_drawn[self.target])[:max_edges]
        nodes = self._collect_ends(edges)
        caption = (
            f"Drawn: up to {MAX_CORE_MEMBERS} members each of the {len(set(module[nodes])):,} most tightly linked "
            f"modules; {len(edges):,} of {len(self.weight):,} edges; {self._format_count(nodes)}."
        )
        return Subgraph(edges, nodes, caption)

    def compute_core_positions(self, core: Subgraph, module: ModuleNumbers) -> Points:
        """Return positions that separate the modules of `core`; NaN for nodes outside it."""
        weight = self.weight * np.where(module[self.source] == module[self.target], 1, CORE_BRIDGE_WEIGHT)
        points = self._lay_out(core.edges, core.nodes, weight)
        centres = pd.DataFrame(points).groupby(module).transform("mean").to_numpy()
        return centres + CORE_MODULE_SCALE * (points - centres)

    def _collect_ends(self, edges: Indices) -> Indices:
        return np.union1d(self.source[edges], self.target[edges])

    def _format_count(self, nodes: Indices) -> str:
        return f"{len(nodes):,} of {self.is_node.sum():,} nodes"

    def _lay_out(self, edges: Indices, nodes: Indices, weight: EdgeWeights) -> Points:
        points = np.full((len(self.ids), 2), np.nan)
        source, target = np.searchsorted(nodes, [self.source[edges], self.target[edges]])
        points[nodes] = compute_layout(len(nodes), source, target, weight[edges])
        return points


def flag_strongest_per_node(source: EdgeEnds, target: EdgeEnds, count: int) -> Bool[np.ndarray, " edges"]:
    """Return which edges, given strongest first, are among the first `count` of either end."""
    ends = np.column_stack([source, target]).ravel()
    return (pd.Series(ends).groupby(ends).cumcount().to_numpy() < count).reshape(-1, 2).any(axis=1)
