"""The offsets of subproblems' working sets in a buffer, and their initial contents."""

from typing import NamedTuple

import numpy as np

from jaxpl.parallel import concatenate_ranges, group_by_value
from jaxpl.solver.initial_slots import UNPINNED, InitialSlots
from jaxpl.solver.nodewise.set_buffer import SetBuffer, WorkingSetArrays
from jaxpl.solver.nodewise.strategy import Strategy


class Subproblems(NamedTuple):
    subproblem_ids: np.ndarray
    offset: np.ndarray  # of the working set in the buffer
    length: np.ndarray  # its slots there

    def take(self, rows: np.ndarray) -> "Subproblems":
        return Subproblems(*(leaf[rows] for leaf in self))


def build_initial_subproblems(
    strategy: Strategy, slots: InitialSlots, subproblem_ids: np.ndarray, widths: np.ndarray
) -> tuple[dict[int, Subproblems], SetBuffer]:
    """Return `subproblem_ids` grouped by width, and a buffer of their working sets."""
    by_width, first, buffer = {}, 0, SetBuffer(strategy.batch, widths.sum(), strategy.has_pinned_slots)
    for width, rows in group_by_value(widths):
        buffer.write(first, create_initial_sets(strategy, slots, subproblem_ids[rows], width))
        by_width[width] = Subproblems(
            subproblem_ids[rows], first + width * np.arange(len(rows)), np.full(len(rows), width)
        )
        first += width * len(rows)
    return by_width, buffer


def create_initial_sets(
    strategy: Strategy, slots: InitialSlots, subproblem_ids: np.ndarray, width: int
) -> WorkingSetArrays:
    """Return working sets (subproblems, width). With all columns, each output has a slot for every row of the data."""
    batch, sizes = strategy.batch, np.diff(slots.starts)[subproblem_ids]
    within = concatenate_ranges(sizes)
    entry = np.repeat(slots.starts[subproblem_ids], sizes) + within
    indices, index = slots.indices[entry], np.full((len(subproblem_ids), width), batch.null, np.int32)
    if strategy.all_columns:
        output, slot = np.divmod(np.arange(width), batch.size)
        index[:], within = output * batch.slots + slot, indices + indices // batch.slots * (batch.size - batch.slots)
        if strategy.problem.support_only:  # a first output's empty slot forbids that column
            index[:, : batch.nodes.columns] = batch.null
    offset = np.repeat(np.arange(len(subproblem_ids)) * width, sizes) + within
    start, pinned = np.zeros(index.shape, batch.device_context.dtype), None
    index.ravel()[offset], start.ravel()[offset] = indices, slots.values[entry]
    if strategy.has_pinned_slots:
        pinned = np.full(index.shape, UNPINNED, batch.device_context.dtype)
        pinned.ravel()[offset] = slots.pinned[entry]
    return WorkingSetArrays(index, start, start, pinned)
