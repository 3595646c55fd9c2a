"""One Gibbs sampler for networks of any families, batched over samples and nodes."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from jaxpl.families import Gaussian, Ising
from jaxpl.families.family import NodeParameters
from jaxpl.families.nodes import NodeGroup, Nodes


def redraw(
    values: np.ndarray,
    slopes: sparse.sparray | sparse.spmatrix,
    offsets: ArrayLike,
    nodes: Nodes,
    get_parameters: Callable[[NodeGroup], NodeParameters],
    *,
    sweeps: int,
    rng: np.random.Generator,
    free: np.ndarray | None = None,
    limits: tuple[ArrayLike, ArrayLike] | None = None,
) -> np.ndarray:
    """Redraw every node from its conditional distribution, in n independent chains.

    Parameters
    ----------
    values : array of shape (p, n)
        The finite initial state. It is not modified.
    slopes : sparse matrix of shape (columns, columns)
        With `offsets`, row j gives the linear predictor of column j.
    offsets : array
        Broadcasts to (columns, n), so one offset per column has the shape (columns, 1).
    nodes : Nodes
        The family and level count of each node.
    get_parameters : callable
        Maps a `NodeGroup` to its nodes' variances, or to their `Levels`.
    sweeps : int
        The number of updates of each node.
    rng : numpy.random.Generator
    free : bool array of shape (p, n), optional
        The cells to draw. The others keep their values.
    limits : (low, high), optional
        Arrays of shape (p,), to which continuous draws are clipped.

    Returns
    -------
    array of shape (p, n)
        The final state: float32 if `values` is, otherwise float64.
    """
    dtype = np.float32 if values.dtype == np.float32 else np.float64
    state = np.array(values, dtype=dtype, order="C")
    columns = nodes.expand(state)
    matrix = sparse.csr_array(slopes, dtype=dtype)
    shifts = np.atleast_2d(np.asarray(offsets, dtype))
    shifts = np.broadcast_to(shifts, (nodes.columns, shifts.shape[1]))
    all_nodes = np.ones(nodes.p, bool)

    def build_update(node_group: NodeGroup) -> Callable[[], None]:
        rows = matrix[node_group.columns.ravel()]
        shift = shifts[node_group.columns]
        parameters = get_parameters(node_group)
        node, sample = (slice(None),) * 2 if free is None else np.nonzero(free[node_group.nodes])
        if free is not None:  # treat each cell as a separate node with one sample
            parameters = parameters.take(node) if node_group.levels else parameters[node]
        bounds = [np.broadcast_to(bound, nodes.p)[node_group.nodes[node], None] for bound in limits or ()]

        def update_group() -> None:
            eta = (rows @ columns).reshape(*node_group.columns.shape, -1) + shift
            drawn = node_group.family.draw_values(eta if free is None else eta[node, :, sample, None], parameters, rng)
            drawn = np.clip(drawn, *bounds) if bounds and not node_group.levels else drawn
            state[node_group.nodes[node], sample] = drawn if free is None else drawn[:, 0]
            if columns is not state:
                columns[node_group.columns] = node_group.expand(state[node_group.nodes])

        return update_group

    colours = iterate_colour_classes(
        nodes.reduce_to_nodes(matrix), all_nodes if free is None else np.count_nonzero(free, axis=1) > 0
    )
    node_groups = (
        node_group.take(np.isin(node_group.nodes, colour))
        for colour in colours
        for node_group in reversed(nodes.node_groups)
    )
    updates = [build_update(node_group) for node_group in node_groups if len(node_group.nodes)]
    for update_group in updates * sweeps:
        update_group()
    return state


def sample_gaussian_ising(
    values: np.ndarray,
    slopes: sparse.sparray | sparse.spmatrix,
    offsets: ArrayLike,
    standard_deviation: ArrayLike,
    binary: ArrayLike,
    **options: Any,
) -> np.ndarray:
    """Call `redraw` for continuous nodes with these conditional standard deviations, and `binary` ones (0/1)."""
    is_binary, variance = (np.broadcast_to(part, len(values)) for part in (binary, np.square(standard_deviation)))
    nodes = Nodes(np.where(is_binary, Ising.name, Gaussian.name), 2 * is_binary)
    zeros = np.zeros((nodes.p, 2))
    return redraw(
        values,
        slopes,
        offsets,
        nodes,
        lambda node_group: node_group.build_levels(zeros) if node_group.levels else variance[node_group.nodes],
        **options,
    )


def iterate_colour_classes(slopes: sparse.csr_array, is_requested: np.ndarray) -> Iterator[np.ndarray]:
    """Partition the requested nodes into classes with no slope inside, so that each can be drawn in parallel.

    Each class is a maximal independent set of the remaining nodes, found by Luby's algorithm.
    """
    # Random ranks keep the round count low on a chain graph. The fixed seed leaves the caller's generator unused.
    rank = np.random.default_rng(0).permutation(is_requested.size)
    lower, higher = slopes.nonzero()
    lower, higher = lower[lower != higher], higher[lower != higher]
    lower, higher = np.where(rank[lower] < rank[higher], (lower, higher), (higher, lower))
    is_remaining = is_requested.copy()
    while is_remaining.any():
        is_internal = is_remaining[lower] & is_remaining[higher]
        lower = lower[is_internal]
        higher = higher[is_internal]
        active_lower = lower
        active_higher = higher
        is_undecided = is_remaining.copy()
        is_selected = np.zeros_like(is_remaining)
        while is_undecided.any():
            is_local_minimum = is_undecided.copy()
            is_local_minimum[active_higher] = False
            is_selected |= is_local_minimum
            is_undecided &= ~is_local_minimum
            is_undecided[active_higher[is_local_minimum[active_lower]]] = False
            is_internal = is_undecided[active_lower] & is_undecided[active_higher]
            active_lower = active_lower[is_internal]
            active_higher = active_higher[is_internal]
        is_remaining &= ~is_selected
        yield np.flatnonzero(is_selected)
