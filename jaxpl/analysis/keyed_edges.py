"""Edges as sorted pair keys with their weights."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from jaxpl.families.nodes import Nodes
from jaxpl.graph.centrality import sum_weights_by_node

type PairKeys = Int[np.ndarray, " pairs"]  # source * node_count + target


@dataclass(frozen=True)
class KeyedEdges:
    """The edges of one fit, sorted by key."""

    keys: PairKeys
    weights: Float[np.ndarray, " pairs"]

    def get_weights(self, keys: PairKeys) -> Float[np.ndarray, " pairs"]:
        """Return the weight of each pair, which is 0 if it is not an edge."""
        indices = np.searchsorted(self.keys, keys)
        return np.append(self.weights, 0.0)[indices] * (np.append(self.keys, -1)[indices] == keys)

    def compute_centralities(self, nodes: Nodes) -> Float[np.ndarray, "2 nodes"]:
        """Return each node's strength and expected influence: the sums of its absolute and of its signed weights."""
        source, target = np.divmod(self.keys, nodes.p)
        summands = np.abs(self.weights), self.weights * nodes.is_signed(source, target)
        return np.array([sum_weights_by_node(nodes.p, source, target, weights) for weights in summands])
