"""The initial contents of every kind of working set."""

from typing import Any, NamedTuple

import numpy as np

from jaxpl.solver.problem import Problem, Solution, create_empty_solution

UNPINNED = -1.0  # in place of the weight of a slot that may leave its set


class InitialSlots(NamedTuple):
    """The concatenated initial working sets of all subproblems."""

    starts: np.ndarray  # (subproblems + 1,)
    indices: np.ndarray  # in a row of coefficients
    values: np.ndarray
    pinned: np.ndarray  # the pair's weight, or UNPINNED; only on a node's first output


def build_initial_slots(problem: Problem, start: Solution | None) -> InitialSlots:
    """Return each subproblem's covariates, thresholds, named pairs and warm start, and the unscanned blocks."""
    batch, penalty, nodes = problem.batch, problem.penalty, problem.batch.nodes
    warm = (start or create_empty_solution(batch)).coefficients
    if not (batch.needs_basis.any() or len(penalty.source)) and np.isfinite(penalty.classes).all():
        return InitialSlots(warm.indptr, warm.indices, warm.data, np.broadcast_to(UNPINNED, warm.nnz))
    first_subproblem = np.arange(len(batch))[:, None] * batch.p
    free = np.flatnonzero(np.tile(batch.needs_basis, len(batch)))
    intercepts = np.zeros(len(free)) if warm.data.any() else batch.compute_initial_intercepts()[free]
    # Each part has subproblems, indices, values and pinned weights.
    parts: list[tuple[Any, ...]] = [
        (free, slot, intercepts * (slot == nodes.first_term), UNPINNED) for slot in range(nodes.first_term, batch.slots)
    ]
    for node_group in nodes.discrete_node_groups:
        count = len(node_group.discrete.thresholds(node_group.levels))
        parts += [
            ((first_subproblem + node_group.nodes).ravel(), nodes.columns + threshold, 0.0, UNPINNED)
            for threshold in range(count)
        ]

    def pin(subproblem: np.ndarray, partner: np.ndarray, weight: np.ndarray) -> None:
        link, column = nodes.list_columns(partner)
        parts.append((subproblem[link], column, 0.0, weight[link]))

    pin(
        (first_subproblem + penalty.source).ravel(),
        np.tile(penalty.target, len(batch)),
        np.tile(penalty.weight, len(batch)),
    )
    if warm.nnz:
        known = warm.tocoo()
        output, slot = np.divmod(known.col, warm.shape[1] // nodes.outputs)
        on_column, allowed = slot < nodes.columns, slot < batch.slots
        allowed[on_column] = np.isfinite(
            penalty.get_weights(known.row[on_column] % batch.p, nodes.owner[slot[on_column]])
        )
        parts.append((known.row[allowed], (output * batch.slots + slot)[allowed], known.data[allowed], UNPINNED))
    if nodes.has_blocks and (problem.support_only or not batch.is_narrow(0)):
        working_set_groups = np.arange(batch.subproblem_count)[:, None], np.flatnonzero(nodes.is_block)
        subproblem, partner = (
            nodes.list_links(warm)[:2]
            if problem.support_only
            else map(np.ravel, np.broadcast_arrays(*working_set_groups))
        )
        weight = penalty.get_weights(subproblem % batch.p, partner)
        pin(*(part[np.isfinite(weight) & (subproblem % batch.p != partner)] for part in (subproblem, partner, weight)))
    subproblem, index, value, weight = (
        np.concatenate([np.broadcast_to(part[field], len(part[0])) for part in parts]) for field in range(4)
    )
    keys, inverse = np.unique(subproblem.astype(np.int64) * batch.coefficients + index, return_inverse=True)
    pinned = np.full(len(keys), UNPINNED)
    np.maximum.at(pinned, inverse, weight)
    starts = np.searchsorted(keys, np.arange(batch.subproblem_count + 1) * batch.coefficients)
    return InitialSlots(starts, keys % batch.coefficients, np.bincount(inverse, value, len(keys)), pinned)
