"""From directed slopes to undirected, weighted edges."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

DIRECTED = "directed"  # the coupling of a fit on regulators: every slope is an edge, from its predictor to its node


class Edges(NamedTuple):
    source: Int[np.ndarray, " edges"]  # before `target` unless the edges are directed, and sorted by both
    target: Int[np.ndarray, " edges"]
    weight: Float[np.ndarray, " edges"]
    from_source: Float[np.ndarray, " edges"]  # the weight that the source's conditional alone gives
    from_target: Float[np.ndarray, " edges"]

    def keys(self, p: int) -> np.ndarray:
        return self.source.astype(np.int64) * p + self.target


def encode_pair_keys(node: np.ndarray, partner: np.ndarray, p: int) -> np.ndarray:
    """Return one int64 key per unordered pair."""
    return np.minimum(node, partner).astype(np.int64) * p + np.maximum(node, partner)


def encode_edge_keys(node: np.ndarray, partner: np.ndarray, p: int, coupling: str) -> np.ndarray:
    """Return the key of the edge that each link from `node` to its predictor `partner` belongs to."""
    return partner.astype(np.int64) * p + node if coupling == DIRECTED else encode_pair_keys(node, partner, p)


def decode_edge_links(keys: np.ndarray, p: int, coupling: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the nodes and the predictors of the links of the edges `keys`."""
    source, target = np.divmod(keys, p)
    if coupling == DIRECTED:
        return target, source
    return np.concatenate([source, target]), np.concatenate([target, source])


def select_edge_keys(node: np.ndarray, partner: np.ndarray, p: int, coupling: str) -> np.ndarray:
    """Return the sorted keys of the edges that these directed links form under `coupling`."""
    keys = np.sort(encode_edge_keys(node, partner, p, coupling))
    is_first = np.diff(keys, prepend=-1) != 0
    return keys[~is_first] if coupling == "and" else keys[is_first]


def argsort_by_magnitude(weight: np.ndarray) -> np.ndarray:
    return np.argsort(-np.abs(weight), kind="stable")


def combine_directed_weights(directed: sparse.csr_array, is_discrete: np.ndarray, coupling: str) -> Edges:
    """Return the edges under `coupling`, from the (p, p) weights that each node's conditional gives."""
    p = len(is_discrete)
    if coupling == DIRECTED:
        by_source = sparse.csr_array(directed.T).sorted_indices().tocoo()
        source = by_source.row.astype(np.int64)
        target = by_source.col.astype(np.int64)
        return Edges(source, target, by_source.data, np.zeros(by_source.nnz), by_source.data)
    node = np.repeat(np.arange(p), np.diff(directed.indptr))
    keys, edge_indices = np.unique(encode_pair_keys(node, directed.indices, p), return_inverse=True)
    estimates = np.zeros((2, len(keys)))
    estimates[(node > directed.indices).astype(int), edge_indices] = directed.data
    if coupling == "and":
        has_both_directions = estimates.all(axis=0)
        keys = keys[has_both_directions]
        estimates = estimates[:, has_both_directions]
    source, target = np.divmod(keys, p)
    # CONCORD's two slopes are -Omega_jk / Omega_jj and -Omega_jk / Omega_kk.
    weight = (
        np.sign(estimates[0]) * np.sqrt(np.abs(estimates[0] * estimates[1]))
        if coupling == "concord"
        else estimates.mean(axis=0)
    )
    is_continuous = ~(is_discrete[source] | is_discrete[target])
    return Edges(source, target, np.where(is_continuous, weight.clip(-1, 1), weight), estimates[0], estimates[1])
