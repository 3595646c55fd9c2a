"""A batch that gives the solver stored correlation matrices instead of samples.

Whatever needs samples, as shared parameters do, gets pseudo-samples with the same correlations.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from jaxpl.design.design import Design
from jaxpl.parallel import group_by_value, map_row_chunks
from jaxpl.penalties.pair_weights import PairWeights
from jaxpl.runtime.devices import DeviceContext
from jaxpl.solver import row_scan, unpenalised
from jaxpl.solver.batch import Batch
from jaxpl.solver.newton import SINGULAR
from jaxpl.solver.operators import Data
from jaxpl.solver.problem import Problem, Solution, assemble_solution, pack_coefficients
from jaxpl.solver.scan import ScanPredictors


class CorrelationBatch(Batch):
    holds_samples = False

    def _plan_layout(self) -> None:
        self.matrices = [matrix for design in self.designs if (matrix := design.source.padded_correlation) is not None]
        self.size = self.rows = len(self.matrices[0])
        self.null = self.size - 1
        self.bytes = len(self) * self.matrices[0].nbytes // 2  # twice this is reserved
        advice = "raise `memory`, keep fewer features with `top_variance`, or name `regulators`"
        self.device_context.require(2 * self.bytes, f"the correlation matrix of {self.p:,} features", advice)

    @cached_property
    def correlated(self) -> Data:
        empty = np.empty((len(self), self.size, 0))
        ones = np.ones((len(self), self.size))
        stacked = self.matrices[0][None] if len(self) == 1 else np.stack(self.matrices)
        return self.device_context.place(Data(empty, empty, empty[:, :1], ones, ones, 0 * ones, stacked))

    @property
    def can_keep_correlation(self) -> bool:
        return True

    def targets(
        self, penalty: PairWeights, layer: int, with_basis: bool, among: np.ndarray | bool = True
    ) -> tuple[ScanPredictors, bool]:
        """Subproblems with nothing to scan would be given the samples, so they scan the row of zeros."""
        targets, in_order = super().targets(penalty, layer, with_basis, among)
        if targets.columns.size:
            return targets, in_order
        zeros = ScanPredictors(targets.weight, np.full((1, 8), self.null), np.full(self.size, 8), np.ones(8))
        return self.device_context.place(zeros), False


def build_batch(designs: Sequence[Design], device_context: DeviceContext, shared: bool) -> Batch:
    """Return the batch for a fit whose parameters are `shared` or nodewise."""
    uses_matrices = not shared and all(design.source.padded_correlation is not None for design in designs)
    return (CorrelationBatch if uses_matrices else Batch)(designs, device_context)


def compute_entry_alphas(batch: Batch, penalty: PairWeights) -> np.ndarray:
    """`row_scan.compute_entry_alphas` for any batch."""
    if batch.holds_samples:
        return row_scan.compute_entry_alphas(batch, penalty)
    nodes = np.arange(batch.p)

    def compute_rows(rows: slice) -> np.ndarray:
        weights = penalty.classes[penalty.layer[rows]][:, penalty.layer]
        is_named = (penalty.source >= rows.start) & (penalty.source < rows.stop)
        weights[penalty.source[is_named] - rows.start, penalty.target[is_named]] = penalty.weight[is_named]
        weights[(weights == 0) | (nodes[rows, None] == nodes)] = np.inf
        return np.array([(np.abs(design.source.correlation[rows]) / weights).max(axis=1) for design in batch.designs])

    return np.hstack(map_row_chunks(compute_rows, (batch.p, batch.p))).ravel()


def fit_unpenalised(
    problem: Problem, source: np.ndarray, target: np.ndarray, nodes: np.ndarray
) -> tuple[Solution, np.ndarray]:
    """`unpenalised.fit_unpenalised` for any batch."""
    batch = problem.batch
    if batch.holds_samples:
        return unpenalised.fit_unpenalised(problem, source, target, nodes)
    degree = np.bincount(source, minlength=batch.p)
    partners = target[np.lexsort((target, source))]
    starts = np.cumsum(degree) - degree
    exists = np.ones(batch.subproblem_count, bool)
    solutions = []
    for design_index, design in enumerate(batch.designs):
        min_variance = max(SINGULAR, 20 * float(np.finfo(design.source.correlation.dtype).eps))
        for size, members in group_by_value(degree, nodes & design.usable):
            for chunk in np.array_split(members, min(1 + len(members) * size**2 // unpenalised.CHUNK, len(members))):
                index = partners[starts[chunk, None] + np.arange(size)]
                gram = design.get_correlations(index[:, :, None], index[:, None, :])
                cross = design.get_correlations(chunk[:, None], index)[..., None]
                slopes = np.linalg.solve(gram + min_variance / 20 * np.eye(size), cross)
                deviance = 1 - (slopes * cross).sum(axis=(1, 2))
                kkt = np.abs(cross - gram @ slopes).max((1, 2), initial=0)
                subproblems = design_index * batch.p + chunk
                exists[subproblems] = (deviance > min_variance) & (size < design.degrees_of_freedom[chunk])
                stage = np.zeros(len(chunk), int)
                coefficients = pack_coefficients(index, slopes[..., 0], batch.p + batch.terms)
                solutions.append(
                    Solution(subproblems, stage, stage + 1, 0 * kkt, kkt, deviance, 1 + 0 * kkt, coefficients)
                )
    return assemble_solution(batch, solutions), exists
