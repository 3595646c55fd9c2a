"""Working sets between the rounds of a CPU.

Every pending subproblem runs in every round. So a round reads one buffer and fills the next, and nothing is freed.
"""

from typing import NamedTuple

import jax
import numpy as np
from scipy import sparse

from jaxpl.runtime.arrays import AnyArray
from jaxpl.solver.batch import Batch
from jaxpl.solver.initial_slots import UNPINNED
from jaxpl.solver.problem import pack_coefficients


class WorkingSetArrays(NamedTuple):
    """The fields of `Subproblem` that have a value per slot."""

    predictors: AnyArray
    start: AnyArray
    previous: AnyArray
    pinned: AnyArray | None


def get_blank_slot(batch: Batch, has_pinned_slots: bool) -> WorkingSetArrays:
    """Return the value of each field in an empty slot."""
    real = batch.device_context.dtype.type
    return WorkingSetArrays(np.int32(batch.null), real(0), real(0), real(UNPINNED) if has_pinned_slots else None)


class SetBuffer:
    """Concatenated working sets, on the host."""

    def __init__(self, batch: Batch, slots: int, pinned: bool) -> None:
        self.batch, self.device_context = batch, batch.device_context
        self.blank = get_blank_slot(batch, pinned)
        # A read may run past the last set.
        self.sets: WorkingSetArrays = jax.tree.map(lambda blank: np.empty(slots + batch.size, blank.dtype), self.blank)

    def write(self, first: int, sets: WorkingSetArrays) -> None:
        """Store `sets` (..., slots) from the offset `first`, padded to the length of the predictors with their
        candidates.
        """
        count, length = sets.predictors.size, sets.predictors.shape[-1]

        def put(whole: np.ndarray, part: np.ndarray, blank: np.generic) -> None:
            rows, width = whole[first : first + count].reshape(-1, length), part.shape[-1]
            rows[:, :width], rows[:, width:] = part.reshape(-1, width), blank

        jax.tree.map(put, self.sets, self.device_context.fetch(sets), self.blank)

    def read(self, offset: np.ndarray, length: np.ndarray, width: int) -> WorkingSetArrays:
        """Return the sets of `length` slots at each `offset`, truncated or padded to `width`."""
        sets = jax.tree.map(lambda whole: _gather_windows(whole, offset, width), self.sets)
        if (length < width).any():
            beyond = np.arange(width) >= length[..., None]
            jax.tree.map(lambda part, blank: np.copyto(part, blank, where=beyond), sets, self.blank)
        return sets

    def solutions(self, offset: np.ndarray, is_converged: np.ndarray, width: int) -> sparse.csr_array:
        """Return the coefficients of subproblems that have ended a stage, converged or not."""
        values = _gather_windows(self.sets.previous, offset, width)
        if not is_converged.all():
            values[~is_converged] = _gather_windows(self.sets.start, offset[~is_converged], width)
        return pack_coefficients(_gather_windows(self.sets.predictors, offset, width), values, self.batch.coefficients)


def _gather_windows(whole: np.ndarray, offset: np.ndarray, width: int) -> np.ndarray:
    return np.ndarray((len(whole) - width + 1, width), whole.dtype, whole, strides=whole.strides * 2)[offset]
