"""The nodewise regressions that all tests of pairs start from, and the screen for the pairs worth testing."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse

from jaxpl.design.design import Design
from jaxpl.model.edges import select_edge_keys
from jaxpl.parallel import merge_keys
from jaxpl.runtime.devices import DeviceContext
from jaxpl.solver.all_pairs import PairFilter
from jaxpl.solver.problem import Solution
from jaxpl.stats.pair_screen import screen_pairs
from jaxpl.stats.pairs.linear import LinearPairs
from jaxpl.stats.residuals import Residuals


@dataclass(frozen=True)
class Regressions:
    design: Design
    solution: Solution
    is_tall: bool  # every node is regressed on all others, with a negligible penalty
    converged: bool
    max_adjusted_columns: int  # that a pair is conditioned on
    is_hub: Bool[np.ndarray, " p"]  # nodes with too many neighbours for a sparse regression
    common_units: Float[np.ndarray, " p"] | None = None  # replaces `units`, so that several groups share a scale

    @cached_property
    def residuals(self) -> Residuals:
        return Residuals(self.design, self.solution.coefficients, self.solution.deviance)

    @cached_property
    def linear_pairs(self) -> LinearPairs:
        """For a linear design only."""
        return LinearPairs(self.residuals, self._slopes)

    @cached_property
    def free_slope_counts(self) -> Int[np.ndarray, " p"]:
        """The degrees of freedom that each regression takes from a test. A penalised one takes too few to matter."""
        is_unpenalised = self.solution.alpha <= (0.25 / self.design.n**0.5 if self.is_tall else 0.0)
        return self.solution.count_slopes(self.design.nodes) // self.design.ranks * is_unpenalised

    @cached_property
    def slopes_per_sample(self) -> Float[np.ndarray, " p"]:
        """A binary node's slopes count double, penalised or not, because its samples carry less information."""
        design = self.design
        binary_counts = 2 * self.solution.count_slopes(design.nodes) // design.ranks
        return np.where(design.nodes.levels == 2, binary_counts, self.free_slope_counts) / design.counts.clip(min=1)

    @cached_property
    def _slopes(self) -> sparse.csr_array:
        by_output = self.design.nodes.split_rows_by_output(self.solution.coefficients)
        return sparse.csr_array(by_output.sorted_indices(), dtype=float)

    def get_slopes(self, column: np.ndarray, partner_column: np.ndarray) -> np.ndarray:
        """Return what a unit of each partner's response adds to the mean or log odds of `column`."""
        spread = self.design.spread
        slopes = np.asarray(self._slopes[column.ravel(), partner_column.ravel()]).reshape(column.shape)
        return slopes / (spread[column] * spread[partner_column])

    @property
    def screening_slack(self) -> float:
        """The factor by which the residuals' correlation may understate a pair's statistic."""
        if self.design.observed is None:
            return 0.9 if self.design.nodes.discrete.any() else 0.999
        return 0.7 * float(self.design.counts.min() / self.design.n) ** 0.5  # a pair has fewer samples than its ends

    @cached_property
    def units(self) -> Float[np.ndarray, " p"]:
        """u in the weights of each discrete node's edges; NaN where it is estimated in each pair's fit."""
        if self.common_units is not None:
            return self.common_units
        units = np.ones(self.design.p)
        for node_group in self.design.nodes.discrete_node_groups:
            units[node_group.nodes] = node_group.discrete.unit or np.nan
        return units

    @property
    def residual_deviations(self) -> Float[np.ndarray, " p"]:
        return np.sqrt(self.residuals.variance).clip(min=1e-6)

    def compute_weight_factors(self) -> np.ndarray:
        """Return the factors, one per end, that turn a small correlation of two residuals into an edge weight."""
        return np.where(self.design.nodes.discrete, np.nan_to_num(self.units / self.residual_deviations, nan=1.0), 1.0)


class PairScreen:
    """Finds the pairs whose correlations, one per group of samples, may pass a filter.

    Unless one end predicts the other, a pair's partial correlation is that of its residuals. The linked pairs are
    filtered by Fisher's z of theirs where that has a closed form, and are otherwise all kept.
    """

    def __init__(self, device_context: DeviceContext, fits: Sequence[Regressions]) -> None:
        self.device_context = device_context
        self.fits = fits
        self.p = fits[0].design.p

    @cached_property
    def _linked_keys(self) -> np.ndarray:
        keys = (select_edge_keys(*fit.solution.list_links(fit.design.nodes)[:2], self.p, "or") for fit in self.fits)
        return merge_keys(*keys)

    @cached_property
    def _linked_fisher_z(self) -> Float[np.ndarray, "fits linked"]:
        keys = self._linked_keys
        if not (len(keys) and all(fit.design.is_linear for fit in self.fits)):
            return np.full((len(self.fits), len(keys)), np.nan)
        correlations = np.array([fit.linear_pairs.predict_correlations(keys) for fit in self.fits])
        return np.arctanh(correlations.clip(-1 + 1e-7, 1 - 1e-7))

    def find_keys(self, pair_filter: PairFilter) -> np.ndarray:
        """Return the sorted keys of those pairs."""
        first, second = np.divmod(self._linked_keys, self.p)
        is_kept = pair_filter.apply(list(self._linked_fisher_z[..., None]), first, (second, None))[:, 0]
        is_kept |= np.isnan(self._linked_fisher_z).any(axis=0)
        keys = screen_pairs(self.device_context, [fit.residuals.scores for fit in self.fits], pair_filter)
        return merge_keys(keys, self._linked_keys[is_kept])
