"""The standardised data that the solver and the statistics see, for a whole dataset or for one resample of it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped
from scipy import sparse

from jaxpl.data.features import OK
from jaxpl.data.screening import EXPLAINED
from jaxpl.design.array_source import ArraySource
from jaxpl.design.closure import Closure
from jaxpl.design.source import SampleSource
from jaxpl.design.whitening import build_basis_map, build_orthonormalising_maps, whiten_blocks
from jaxpl.families.discrete import Levels
from jaxpl.families.nodes import NodeGroup, Nodes
from jaxpl.parallel import map_row_chunks

CHUNK = 2**18  # level probabilities that are in memory at once
ALL_NODES = slice(None)


@dataclass(frozen=True)
class Design:
    """Column j of the data is `loadings[j] @ basis + scale[j] * z[j]`: a covariate part and a standardised residual.

    The residuals of a categorical node's columns are whitened together instead, and the redundant ones are zero.
    With missing values, the rows are several stacked imputations of the n samples. For a `Covariance` they are
    pseudo-samples with its correlations.
    """

    source: SampleSource  # of z, which is zero for a node that is not usable
    basis: Float[np.ndarray, "c rows"]  # orthonormal functions of the constant and the covariates
    nodes: Nodes
    status: Shaped[np.ndarray, " p"]
    counts: Int[np.ndarray, " p"]  # the samples in which each node was observed
    scale: Float[np.ndarray, " columns"]
    loadings: Float[np.ndarray, "columns c"]
    terms: Float[np.ndarray, "terms rows"]  # the constant and the covariates; empty for a Covariance
    to_basis: Float[np.ndarray, "c terms"]  # basis = to_basis @ terms
    n: int
    observed: Bool[np.ndarray, "p rows"] | None = None  # the cells in each node's loss; None if all are
    missing_mask: Bool[np.ndarray, "p rows"] | None = None
    imputation_converged: bool = True
    samples: Int[np.ndarray, " n"] | None = None  # the dataset's rows, in this design's order
    groups: Int[np.ndarray, " n"] | None = None  # equal for related samples
    closure: Closure | None = None
    codes: Int[np.ndarray, "p rows"] | None = None  # the discrete nodes' levels
    whitening: Float[np.ndarray, "columns outputs"] | None = None  # from a block's columns to its z and its scores
    ruled_out: Bool[np.ndarray, " p"] | None = None  # nodes with a level that the covariates exclude in some samples
    outlier_layer: Int[np.ndarray, " n"] | None = None  # the index of the layer that set each sample's weight

    @property
    def p(self) -> int:
        return self.nodes.p

    @property
    def z(self) -> Float[np.ndarray, "columns rows"]:
        """All standardised values. For a streamed table this reads every chunk."""
        return self.source.read_all()

    @property
    def weights(self) -> Float[np.ndarray, " rows"]:
        """The row weights, which sum to 1."""
        return self.source.weights

    @property
    def has_samples(self) -> bool:
        """False for a `Covariance`, which gives second moments only."""
        return len(self.terms) > 0

    @cached_property
    def is_linear(self) -> bool:
        """Whether all nodes are continuous and complete, so that every residual is a linear map of z."""
        return self.observed is None and not self.nodes.discrete.any()

    @cached_property
    def is_weighted(self) -> bool:
        return bool(np.ptp(self.weights))

    @cached_property
    def usable(self) -> Bool[np.ndarray, " p"]:
        return self.status == OK

    @property
    def degrees_of_freedom(self) -> Int[np.ndarray, " p"]:
        """Each node's sample count minus the rank of the constant and the covariates."""
        return np.maximum(self.counts - max(len(self.basis), 1), 2)

    @cached_property
    def in_use(self) -> Bool[np.ndarray, " columns"]:
        """The non-zero columns."""
        return self.usable if self.whitening is None else np.count_nonzero(self.z, axis=1) > 0

    @cached_property
    def ranks(self) -> Int[np.ndarray, " p"]:
        """d_j: each node's number of non-zero columns, and at least 1."""
        return self.nodes.sum_by_node(self.in_use * 1).clip(min=1).astype(int)

    @property
    def spread(self) -> Float[np.ndarray, " columns"]:
        """s_j, which divides a column's linear predictor: its scale if it is discrete, and otherwise 1."""
        return np.where(self.nodes.discrete[self.nodes.owner], self.scale, 1.0)

    def get_correlations(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return the correlations of the columns `first` and `second`, which broadcast against each other."""
        return self.source.get_correlations(first, second)

    def build_standardising_map(self) -> sparse.csr_array:
        """Return the map (columns, columns) from the columns' residuals on the covariates to z."""
        nodes = self.nodes
        if self.whitening is None:
            return sparse.csr_array(sparse.diags_array(1 / self.scale))
        row, output = np.nonzero(self.whitening)
        entries = self.whitening[row, output] / self.scale[row]
        return sparse.csr_array(
            (entries, (row, nodes.get_column_index(nodes.owner[row], output))), (nodes.columns,) * 2
        )

    def compute_values(self) -> np.ndarray:
        """Return the nodes' values (p, rows) in the data's units."""
        values = self.loadings[: self.p] @ self.basis + self.scale[: self.p, None] * self.z[: self.p]
        return values if self.codes is None else np.where(self.nodes.discrete[:, None], self.codes, values)

    def get_response(self, nodes: np.ndarray | slice = ALL_NODES) -> np.ndarray:
        """Return what each conditional predicts: a discrete node's code, or a continuous node's z."""
        is_discrete = self.nodes.discrete[nodes]
        if self.codes is None or not is_discrete.any():
            return self.z[: self.p][nodes]
        if is_discrete.all():
            return self.codes[nodes]
        return np.where(is_discrete[:, None], self.codes[nodes], self.z[: self.p][nodes])

    def get_node_weights(self, nodes: np.ndarray | slice = ALL_NODES) -> np.ndarray:
        """Return the row weights (nodes or 1, rows) of each node's loss. They are 0 where the node is not observed."""
        if self.observed is None:
            return self.weights[None]
        weights = self.observed[nodes] * self.weights
        return weights / weights.sum(axis=1, keepdims=True).clip(min=1e-300)

    def compute_level_frequencies(self, node_group: NodeGroup) -> np.ndarray:
        """Return each level's weighted frequency (nodes, levels) among the samples in which the node is observed."""
        codes = self.get_response(node_group.nodes)
        weights = self.get_node_weights(node_group.nodes)
        return np.column_stack([np.einsum("pn,pn->p", codes == level, weights) for level in range(node_group.levels)])

    def build_levels(self, node_group: NodeGroup) -> Levels:
        """Return the level tables on the solver's scale, before any thresholds are fitted."""
        family = node_group.discrete
        node_count = len(node_group.nodes)
        scores = np.broadcast_to(node_group.table, (node_count, *node_group.table.shape))
        if self.whitening is not None and len(node_group.table) > 1:
            scores = self.whitening[node_group.columns, : len(node_group.table)] @ scores
        frequencies = (
            self.compute_level_frequencies(node_group)
            if family.needs_levels
            else np.ones((node_count, node_group.levels))
        )
        frequencies[~frequencies.any(axis=1)] = 1
        thresholds = family.thresholds(node_group.levels)
        contrasts = np.broadcast_to(thresholds, (node_count, *thresholds.shape))
        if len(thresholds):  # contrasts orthogonal to the intercept, the scores and each other are well conditioned
            functions = np.concatenate([np.ones((node_count, 1, node_group.levels)), scores, contrasts], axis=1)
            maps = build_orthonormalising_maps(functions * frequencies[:, None] @ functions.mT)
            contrasts = (maps @ functions)[:, -len(thresholds) :]
        return Levels(scores, family.base(frequencies), contrasts)

    def iterate_fitted_levels(self, coefficients: sparse.csr_array) -> Iterator[tuple[NodeGroup, Levels]]:
        """Yield chunks of the discrete nodes, with level tables that include the thresholds in `coefficients`."""
        for whole_group in self.nodes.discrete_node_groups:
            for node_group in whole_group.iterate_chunks(CHUNK, len(self.weights)):
                levels = self.build_levels(node_group)
                if count := levels.contrasts.shape[1]:
                    levels = levels.add_thresholds(
                        coefficients[node_group.nodes][:, self.nodes.columns :][:, :count].toarray()
                    )
                yield node_group, levels

    def compute_predictors(self, coefficients: sparse.csr_array) -> np.ndarray:
        """Return each column's linear predictor (columns, rows), from `coefficients` on the solver's scale."""
        nodes = self.nodes
        matrix = nodes.split_rows_by_output(coefficients)
        eta = matrix[:, : nodes.columns] @ self.z
        if (on_basis := matrix[:, nodes.first_term : nodes.first_term + len(self.basis)]).nnz:
            eta += on_basis.toarray() @ self.basis
        return eta / self.spread[:, None] if nodes.discrete.any() else eta

    def compute_residuals(self, coefficients: sparse.csr_array, eta: np.ndarray | None = None) -> np.ndarray:
        """Return each column's response minus its conditional mean. `eta` is `compute_predictors`, if known."""
        eta = self.compute_predictors(coefficients) if eta is None else eta
        residuals = self.z - eta
        for node_group, levels in self.iterate_fitted_levels(coefficients):
            scores = np.take_along_axis(levels.scores, self.get_response(node_group.nodes)[:, None], axis=2)
            residuals[node_group.columns] = scores - node_group.family.compute_mean(eta[node_group.columns], levels)
        return residuals * self.in_use[:, None] if self.nodes.has_blocks else residuals

    def with_values(self, values: np.ndarray) -> "Design":
        """Return the design for other imputed `values` (p, rows), which may stack more imputations than this one."""
        copy_count = values.shape[1] // len(self.weights)
        design = standardise(
            values, np.tile(self.terms, copy_count), self.nodes, self.status, np.tile(self.weights, copy_count)
        )
        return replace(
            self,
            source=design.source,
            basis=design.basis,
            status=design.status,
            scale=design.scale,
            loadings=design.loadings,
            terms=design.terms,
            to_basis=design.to_basis,
            observed=None if self.observed is None else np.tile(self.observed, copy_count),
            missing_mask=None if self.missing_mask is None else np.tile(self.missing_mask, copy_count),
            codes=design.codes,
            whitening=design.whitening,
        )

    def exclude_cells(self, cells: np.ndarray) -> Self:
        """Return the design with the mask `cells` (p, rows) left out of their nodes' losses."""
        observed = ~cells if self.observed is None else self.observed & ~cells
        return replace(self, observed=observed, counts=observed[:, : self.n].sum(axis=1))

    def exclude_nodes(self, nodes: np.ndarray, reason: str) -> Self:
        """Return the design in which the mask `nodes` is unusable, with the status `reason`."""
        if not nodes.any():
            return self
        source = self.source.zero_columns(nodes[self.nodes.owner])
        return replace(self, source=source, status=np.where(nodes, reason, self.status))


def standardise(
    values: np.ndarray,
    terms: np.ndarray,
    nodes: Nodes,
    status: np.ndarray,
    weights: np.ndarray,
    has_missing_values: bool = False,
) -> Design:
    """Regress each feature on the covariate `terms`, and scale its residual to unit variance. NaN becomes the mean."""
    codes = None
    if nodes.discrete.any():
        codes = np.where(nodes.discrete[:, None] & (values == values), values, 0).astype(np.int8)
    values = nodes.expand(values)
    if has_missing_values:
        is_missing = np.isnan(values)
        observed_means = np.nan_to_num(values) @ weights / (~is_missing @ weights).clip(min=1e-300)
        values = np.where(is_missing, observed_means[:, None], values)
    weights = weights / weights.sum()
    to_basis = build_basis_map(terms, weights)
    basis = to_basis @ terms
    z = np.empty_like(values)
    scale = np.empty(len(values))
    loadings = np.zeros((len(values), len(basis)))
    is_accepted = (status == OK)[nodes.owner]
    is_explained = np.zeros(len(values), bool)

    def standardise_columns(columns: slice) -> None:
        # Subtracting the mean first keeps a large mean from costing digits in the products.
        means = np.einsum("pn,n->p", values[columns], weights)[:, None] if len(terms) else 0.0
        residuals = np.subtract(values[columns], means, out=z[columns])
        if len(basis) > 1:
            loadings[columns] = residuals @ (basis * weights).T
            residuals -= loadings[columns] @ basis
        deviation = np.sqrt(np.einsum("pn,pn->p", residuals * weights, residuals))
        is_explained[columns] = is_accepted[columns] & (deviation <= 1e-7 * np.linalg.norm(loadings[columns], axis=1))
        is_usable = is_accepted[columns] & ~is_explained[columns]
        loadings[columns, :1] += means
        scale[columns] = np.where(is_usable & ~nodes.is_block[nodes.owner[columns]], deviation, 1.0)
        residuals *= (is_usable / scale[columns])[:, None]

    map_row_chunks(standardise_columns, values.shape)
    whitening = whiten_blocks(z, nodes, weights, loadings[:, 1:]) if nodes.has_blocks else None
    is_node_explained = nodes.sum_by_node(~is_explained) == 0
    return Design(
        source=ArraySource(z, weights),
        basis=basis,
        nodes=nodes,
        status=np.where(is_node_explained, EXPLAINED, status) if is_node_explained.any() else status,
        counts=np.full(nodes.p, len(weights)),
        scale=scale,
        loadings=loadings,
        terms=terms,
        to_basis=to_basis,
        n=len(weights),
        codes=codes,
        whitening=whitening,
    )
