"""Random graphs as (2, edges) arrays of node indices, and weights that make them a valid model."""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.linalg import eigvalsh_tridiagonal

GROUP_SIZE = 20  # nodes in a star or a cluster
LANCZOS_STEPS = 60  # finds the spectral radius to within 1% at a million nodes


def build_empty_graph(p: int, degree: float, rng: np.random.Generator) -> np.ndarray:
    return np.empty((2, 0), np.int64)


def build_chain_graph(p: int, degree: float, rng: np.random.Generator) -> np.ndarray:
    """Link each node to the next."""
    return np.stack([np.arange(p - 1), np.arange(1, p)])


def build_hub_graph(p: int, degree: float, rng: np.random.Generator) -> np.ndarray:
    """Return disjoint stars of `GROUP_SIZE` nodes."""
    leaves = np.flatnonzero(np.arange(p) % GROUP_SIZE)
    return np.stack([leaves - leaves % GROUP_SIZE, leaves])


def draw_random_graph(p: int, degree: float, rng: np.random.Generator) -> np.ndarray:
    """Draw pairs uniformly without replacement."""
    pair_count = p * (p - 1) // 2
    index = rng.choice(pair_count, min(round(p * degree / 2), pair_count), replace=False)
    larger_node = ((1 + np.sqrt(1 + 8 * index)) // 2).astype(np.int64)
    return np.stack([index - larger_node * (larger_node - 1) // 2, larger_node])


def draw_cluster_graph(p: int, degree: float, rng: np.random.Generator) -> np.ndarray:
    """Draw disjoint random graphs of about `GROUP_SIZE` nodes."""
    groups = np.array_split(np.arange(p), max(1, p // max(GROUP_SIZE, round(2 * degree))))
    return np.hstack([group[draw_random_graph(group.size, degree, rng)] for group in groups])


def draw_scale_free_graph(p: int, degree: float, rng: np.random.Generator) -> np.ndarray:
    """Preferential attachment: each new node links to earlier ones in proportion to their degrees."""
    link_count = max(1, round((p - 1) * degree / 2))
    new_nodes = 1 + np.arange(link_count) * (p - 1) // link_count
    # Copying a uniform end of an earlier link is choosing a node by its degree. End 2i is link i's new
    # node, and end 2i + 1 is itself a copy, which is followed back to its origin.
    earlier_links = np.searchsorted(new_nodes, new_nodes)
    endpoint = (rng.random(link_count) * 2 * earlier_links).astype(np.int64)
    endpoint[earlier_links == 0] = -2
    while (copies := np.flatnonzero(endpoint % 2)).size:
        endpoint[copies] = endpoint[endpoint[copies] // 2]
    old_nodes = np.where(endpoint < 0, 0, new_nodes[endpoint // 2])
    return np.stack(np.divmod(np.unique(old_nodes * p + new_nodes), p))


GRAPHS: dict[str, Callable[[int, float, np.random.Generator], np.ndarray]] = {
    "chain": build_chain_graph,
    "random": draw_random_graph,
    "hub": build_hub_graph,
    "scale-free": draw_scale_free_graph,
    "cluster": draw_cluster_graph,
    "empty": build_empty_graph,
}


def draw_weights(endpoints: np.ndarray, p: int, strength: float, rng: np.random.Generator) -> sparse.csr_array:
    """Draw symmetric weights W with random signs and spectral radius at most `strength`, so I - W is a precision.

    Each edge is scaled down by the degrees of its two endpoints. That keeps the unscaled radius between about 1 and 1.5
    in any graph, so one large hub does not weaken the edges elsewhere.
    """
    degrees = np.bincount(endpoints.ravel(), minlength=p)
    weights = rng.choice([-1.0, 1.0], endpoints.shape[1]) / np.sqrt(np.maximum(degrees[endpoints].sum(axis=0), 4))
    upper = sparse.csr_array((weights, tuple(endpoints.astype(np.int32))), shape=(p, p))
    matrix = upper + upper.T
    return matrix * (strength / max(estimate_spectral_radius(matrix, rng), 1.0))


def estimate_spectral_radius(matrix: sparse.csr_array, rng: np.random.Generator) -> float:
    """Run a fixed number of Lanczos steps, because ARPACK is slow on the clustered spectrum of a long chain."""
    vector = rng.standard_normal(matrix.shape[0])
    vector /= np.linalg.norm(vector)
    previous = np.zeros_like(vector)
    off_diagonal = [0.0]
    diagonal: list[float] = []
    while len(diagonal) < LANCZOS_STEPS:
        step = matrix @ vector - off_diagonal[-1] * previous
        diagonal.append(step @ vector)
        step -= diagonal[-1] * vector
        off_diagonal.append(float(np.linalg.norm(step)))
        if off_diagonal[-1] < 1e-8:
            break
        previous = vector
        vector = step / off_diagonal[-1]
    return float(np.abs(eigvalsh_tridiagonal(diagonal, off_diagonal[1:-1])).max())
