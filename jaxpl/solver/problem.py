"""The input and the output of the solver."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from jaxpl.families.nodes import Nodes
from jaxpl.penalties.pair_weights import PairWeights
from jaxpl.progress import Progress
from jaxpl.solver.batch import Batch


@dataclass(frozen=True)
class Problem:
    batch: Batch
    penalty: PairWeights
    coupling: str
    tol: float
    progress: Progress
    support_only: bool = False  # nodewise: keep to the warm start's predictors and the named pairs; scan nothing

    @property
    def shared(self) -> bool:
        """Whether a pair has one parameter, and so the network one alpha."""
        return self.coupling in ("symmetric", "concord")


@dataclass(frozen=True)
class Solution:
    """The conditionals of some subproblems, on the solver's scale. A subproblem is one node of one design."""

    subproblems: np.ndarray
    stage: np.ndarray  # each subproblem's index in the path of alphas
    end_stage: np.ndarray  # the first stage at which this solution no longer holds
    alpha: np.ndarray
    kkt: np.ndarray  # the largest violation of the optimality conditions
    deviance: np.ndarray  # per sample; for a continuous node, the mean squared residual
    diagonal: np.ndarray  # of the precision matrix with shared parameters; 1 in a nodewise fit
    coefficients: sparse.csr_array  # (subproblems, outputs * slots): see `families.nodes`

    def take(self, rows: np.ndarray) -> Self:
        if len(rows) == len(self.subproblems) and (rows[1:] > rows[:-1]).all():
            return self
        return type(self)(*(part[rows] for part in vars(self).values()))

    def take_design(self, batch: Batch, design_index: int) -> Self:
        """Return one design's part of a solution for all subproblems."""
        if len(batch) == 1:
            return self
        return replace(self.take(design_index * batch.p + np.arange(batch.p)), subproblems=np.arange(batch.p))

    def list_links(self, nodes: Nodes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the row, the partner and the value of every link: see `Nodes.list_links`."""
        return nodes.list_links(self.coefficients)

    def count_slopes(self, nodes: Nodes) -> np.ndarray:
        """Return each subproblem's number of non-zero slopes."""
        starts, slots = self.coefficients.indptr, self.coefficients.indices
        slots = slots % (self.coefficients.shape[1] // nodes.outputs) if nodes.has_blocks else slots
        return np.diff(starts) - np.diff(np.searchsorted(np.flatnonzero(slots >= nodes.columns), starts))


# Receives the subproblems that have just ended a stage, and returns a mask of those that continue to the next.
Visit = Callable[[Solution], np.ndarray]


def convert_to_shared_start(problem: Problem, solution: Solution) -> Solution:
    """Return unpenalised nodewise slopes on the scale of shared parameters."""
    variance = np.where(
        np.tile(problem.batch.nodes.discrete, len(problem.batch)), 1.0, solution.deviance.clip(min=1e-8)
    )
    factor = 1 / variance if problem.coupling == "symmetric" else variance**-0.5
    return replace(solution, coefficients=sparse.csr_array(sparse.diags_array(factor) @ solution.coefficients))


def pack_coefficients(index: np.ndarray, values: np.ndarray, columns: int) -> sparse.csr_array:
    """Return the non-zero `values` (rows, width), in the columns `index`, as a sparse matrix."""
    nonzero = np.flatnonzero(values != 0)
    starts = np.searchsorted(nonzero, np.arange(len(values) + 1) * values.shape[1]).astype(index.dtype)
    return sparse.csr_array((values.take(nonzero), index.take(nonzero), starts), shape=(len(values), columns))


def create_empty_solution(batch: Batch) -> Solution:
    subproblems = np.arange(batch.subproblem_count)
    zeros, ones = np.zeros(len(subproblems)), np.ones(len(subproblems))
    empty = sparse.csr_array((len(subproblems), batch.coefficients), dtype=batch.device_context.dtype)
    return Solution(subproblems, subproblems * 0, subproblems * 0, zeros, zeros, ones, ones, empty)


def concatenate_solutions(pieces: Sequence[Solution]) -> Solution:
    if len(pieces) == 1:
        return pieces[0]
    parts: list[Any] = [[getattr(piece, part.name) for piece in pieces] for part in fields(Solution)]
    return Solution(
        *(sparse.vstack(part, format="csr") if sparse.issparse(part[0]) else np.concatenate(part) for part in parts)
    )


def select_latest_solution(batch: Batch, joined: Solution, stage: float = np.inf) -> Solution:
    """Return each subproblem's last row of `joined` among those of `stage` or earlier."""
    rows, last = np.flatnonzero(joined.stage <= stage), np.zeros(batch.subproblem_count, int)
    np.maximum.at(last, joined.subproblems[rows], rows)
    return joined.take(last)


def assemble_solution(batch: Batch, pieces: Sequence[Solution]) -> Solution:
    """Return a solution for all subproblems: the last of each among `pieces`, or else an empty one."""
    return select_latest_solution(batch, concatenate_solutions([create_empty_solution(batch), *pieces]))
