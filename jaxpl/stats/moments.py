"""The linear regressions that `stepwise` selects in: their responses, and the moments of their candidate predictors."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float
from scipy import sparse

from jaxpl.design.array_source import ArraySource, normalise_rows
from jaxpl.design.design import Design
from jaxpl.design.whitening import build_orthonormalising_maps
from jaxpl.runtime.arrays import AnyArray
from jaxpl.solver.batch import Batch
from jaxpl.stats.residuals import Residuals
from jaxpl.stats.stepwise import RIDGE

CHEAP_CORRELATION_COLUMNS = 1024  # up to this, the correlation matrix always costs less than gathering samples
MAX_CORRELATION_COLUMNS = 4096
GATHER_COST = 400  # of one link's samples, in entries of the correlation matrix


class SampleRows(NamedTuple):
    """A design's samples, on the host or on a device."""

    rows: AnyArray  # (columns, samples), followed by the responses where those are not the columns
    weights: AnyArray  # (1, samples), or with missing values (nodes, samples)
    basis: AnyArray | None  # (terms, samples), where features are not orthogonal to it over a node's observed samples


@dataclass(frozen=True)
class RefitTable:
    """The predictors and responses of one design's linear refits."""

    design: Design
    response: Float[np.ndarray, "columns rows"] | None  # None if each column is its own response
    reads_correlations: bool  # whether moments come from the correlation matrix instead of the samples

    @classmethod
    def from_residuals(cls, residuals: Residuals, batch: Batch, design_index: int) -> Self:
        """Return the table for the lasso's `residuals` in one design of `batch`."""
        design = residuals.design
        if not design.source.is_resident:
            return cls(design, None, reads_correlations=True)
        is_cheap = design.nodes.columns <= CHEAP_CORRELATION_COLUMNS
        if design.nodes.discrete.any():
            return cls(design, _linearise_responses(residuals), is_cheap and design.observed is None)
        is_cheap |= design.p <= MAX_CORRELATION_COLUMNS and design.p**2 < GATHER_COST * residuals.coefficients.nnz
        return cls(batch.compacted[design_index], None, is_cheap and design.observed is None)

    @property
    def first_response(self) -> int:
        """The index of the first response in `compute_moments`."""
        return 0 if self.response is None else len(self.response)

    @cached_property
    def _stacked(self) -> Design:
        design = self.design
        if self.response is None:
            return design
        return replace(design, source=ArraySource(np.vstack([design.z, self.response]), design.weights))

    @cached_property
    def samples(self) -> SampleRows:
        design = self._stacked
        return SampleRows(design.z, design.get_node_weights(), None if design.observed is None else design.basis)

    def compute_moments(self, index: np.ndarray, node: np.ndarray) -> np.ndarray:
        """Return `compute_sample_moments` from the cheaper of the samples and the correlations."""
        if self.reads_correlations:
            return self._stacked.get_correlations(index[:, :, None], index[:, None, :])
        return compute_sample_moments(self.samples, index, node)

    def compute_column_scores(self, slopes: sparse.csr_array) -> np.ndarray:
        """Return the weighted residuals (columns, rows) of a refit's `slopes`, scaled to unit norm."""
        design = self.design
        residuals = (design.z if self.response is None else self.response) - slopes @ design.z
        weights = design.get_node_weights(design.nodes.owner)
        if design.observed is not None:
            residuals -= np.outer((residuals * weights) @ design.basis[0], design.basis[0])
        residuals *= np.sqrt(weights) * design.in_use[:, None]
        normalise_rows(residuals)
        return residuals


def compute_sample_moments(samples: SampleRows, index: AnyArray, node: AnyArray) -> AnyArray:
    """Return the covariances (subproblems, k, k) of the rows `index` (subproblems, k), where `node` is observed."""
    xp = samples.rows.__array_namespace__()
    weights = (samples.weights if len(samples.weights) == 1 else samples.weights[node])[:, None]
    columns = samples.rows[index]
    weighted = columns * weights
    moments = weighted @ columns.mT
    if (basis := samples.basis) is None:
        return moments
    on_basis = weighted @ basis.T
    return moments - on_basis @ xp.linalg.solve(basis * weights @ basis.T + RIDGE * xp.eye(len(basis)), on_basis.mT)


def _linearise_responses(residuals: Residuals) -> np.ndarray:
    """Return responses (columns, rows) for linear regressions of all nodes.

    A discrete node's response is its residual plus the part of its fitted mean that is linear in eta, so that the
    curvature of the link function is not mistaken for a link. A block's residuals are decorrelated.
    """
    design = residuals.design
    responses = design.z.copy()
    slopes = design.nodes.split_rows_by_output(residuals.coefficients)[:, : design.nodes.columns]
    for node_group in design.nodes.discrete_node_groups:
        weights = design.get_node_weights(node_group.nodes)[:, None]
        spread = design.spread[node_group.columns, None]
        residual = residuals.rows[node_group.columns] / spread
        scores = np.take_along_axis(
            design.build_levels(node_group).scores, design.get_response(node_group.nodes)[:, None], axis=2
        )
        mean = scores / spread - residual
        linear = (slopes[node_group.columns.ravel()] @ design.z).reshape(residual.shape)
        linear -= np.sum(linear * weights, axis=2, keepdims=True)
        linear = build_orthonormalising_maps(linear * weights @ linear.mT) @ linear
        response = residual + mean * weights @ linear.mT @ linear
        if residual.shape[1] > 1:
            covariance = residual * weights @ residual.mT
            deviation = np.sqrt(np.trace(covariance, 0, 1, 2) / design.ranks[node_group.nodes])
            response = build_orthonormalising_maps(covariance) * deviation[:, None, None] @ response
        responses[node_group.columns] = response
    return responses
