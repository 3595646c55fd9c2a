"""The edges that differ between groups: a chi-square test of each pair's unshrunk weights."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from operator import mul
from typing import Self

import numpy as np
from jaxtyping import Bool

from jaxpl.design.design import Design
from jaxpl.fitting.context import FitContext
from jaxpl.inference.block_differences import BlockDifferences, Contrast
from jaxpl.inference.calibration import Calibration, choose_probe_pairs, estimate_null_deviation
from jaxpl.inference.discovery import Discoveries, apply_benjamini_hochberg
from jaxpl.inference.hypotheses import Hypotheses
from jaxpl.inference.near_duplicates import refit_determined_nodes
from jaxpl.inference.permutations import compute_group_difference
from jaxpl.inference.regressions import fit_regressions
from jaxpl.memory import require_memory
from jaxpl.parallel import merge_keys
from jaxpl.runtime.arrays import AnyArray
from jaxpl.solver.all_pairs import PairFilter
from jaxpl.stats.constants import CONSTANTS
from jaxpl.stats.pair_screen import screen_block_pairs
from jaxpl.stats.pairs.estimates import convert_to_weight_scale
from jaxpl.stats.pairs.evaluation import estimate_weights
from jaxpl.stats.pairs.regressions import PairScreen, Regressions
from jaxpl.stats.sample_sums import sum_nodes

# The factors by which the screening statistic may understate the test's. Discrete weights are not linear in it.
CONTINUOUS_SLACK = 0.8
DISCRETE_SLACK = 0.4
BLOCK_SLACK = 0.7


@dataclass(frozen=True)
class Differences:
    pooled: Design  # of all groups' samples
    fits: list[Regressions]
    screen: PairScreen
    subjects: list[np.ndarray] | None  # of each group's samples, in its design's order, if some are in several groups
    is_singular: Bool[np.ndarray, " p"]  # nodes that others determine exactly; a pair of two has no defined weight

    @classmethod
    def from_groups(cls, context: FitContext, groups: Mapping[str, FitContext]) -> Self:
        fits = [fit_regressions(group, f"the group {label!r}") for label, group in groups.items()]
        fits, is_singular = refit_determined_nodes(context, fits)
        if np.isnan(units := fits[0].units).any():  # such a unit depends on the level frequencies, which may differ
            sizes = [fit.design.n for fit in fits]
            deviations = np.average([fit.residual_deviations for fit in fits], axis=0, weights=sizes)
            fits = [replace(fit, common_units=np.where(np.isnan(units), deviations, units)) for fit in fits]
        subjects = [
            group.dataset.groups[fit.design.samples]
            for group, fit in zip(groups.values(), fits, strict=True)
            if group.dataset.groups is not None
        ]
        is_paired = any(np.isin(one, other).any() for one, other in combinations(subjects, 2))
        screen = PairScreen(context.device_context, fits)
        return cls(context.design, fits, screen, subjects if is_paired else None, is_singular)

    def compute_contrast(self, source: np.ndarray, target: np.ndarray) -> Contrast:
        nodes = self.pooled.nodes
        is_signed = nodes.is_signed(source, target)
        signed_pairs = source[is_signed], target[is_signed]
        estimate, error, _ = np.stack([estimate_weights(fit, *signed_pairs) for fit in self.fits], axis=1)
        weights = convert_to_weight_scale(estimate, nodes, *signed_pairs)
        chi_square = self._compute_chi_square(estimate.T, error.T, *signed_pairs)
        rows = np.empty((3 + len(self.fits), len(source)))
        rows[:, is_signed] = np.broadcast_arrays(
            chi_square, len(self.fits) - 1, compute_group_difference(weights), *weights
        )
        if not is_signed.all():
            rows[:, ~is_signed] = self._blocks.compute_contrast_rows(source[~is_signed], target[~is_signed])
        rows[0, self.is_singular[source] & self.is_singular[target]] = np.nan
        return Contrast.from_rows(rows)

    def screen_pairs(self, cutoff: float, standard_error_inflation: float) -> np.ndarray:
        """Return the keys of all pairs whose p-value may be at most `cutoff`."""
        from scipy.special import chdtri

        design = self.pooled
        ranks = np.array([fit.design.ranks for fit in self.fits])
        sizes = [float(fit.design.degrees_of_freedom.max() / fit.residuals.inflation.pooled) for fit in self.fits]
        limits = chdtri((len(self.fits) - 1) * np.arange(1, ranks.max() ** 2 + 1), cutoff)
        limits *= (standard_error_inflation * min(fit.screening_slack for fit in self.fits)) ** 2
        has_discrete_nodes = design.nodes.discrete.any()
        factors = [fit.compute_weight_factors().astype(np.float32) for fit in self.fits] if has_discrete_nodes else None
        pairing = np.abs(list(self._pairings.values())).max(axis=0).astype(np.float32) if self._pairings else None
        limit = float(limits[0]) * (DISCRETE_SLACK if has_discrete_nodes else CONTINUOUS_SLACK)
        keys = self.screen.find_keys(PairFilter(_may_differ, (factors, pairing), (sizes, limit)))
        if not design.nodes.has_blocks:
            return keys
        has_all_levels = (ranks == design.ranks).all(axis=0)
        min_ranks = ranks.min(axis=0)

        def filter_blocks(squares: list[np.ndarray], blocks: np.ndarray) -> np.ndarray:
            """A group that lacks a level has other columns, so nothing is then subtracted as common to the groups."""
            *group_squares, pooled_squares = squares
            statistic = sum(group_squares) - pooled_squares / sum(sizes) * np.outer(
                has_all_levels[blocks], has_all_levels
            )
            return statistic >= BLOCK_SLACK * limits[np.outer(min_ranks[blocks], min_ranks) - 1] - 1e-3

        scores = [fit.residuals.column_scores for fit in self.fits]
        tables = [rows * size**0.25 for rows, size in zip(scores, sizes, strict=True)]
        tables.append(np.hstack([rows * size**0.5 for rows, size in zip(scores, sizes, strict=True)]))
        return merge_keys(keys, screen_block_pairs(design.nodes, tables, filter_blocks))

    @cached_property
    def _blocks(self) -> BlockDifferences:
        return BlockDifferences(self.pooled, self.fits)

    def _compute_chi_square(
        self, estimate: np.ndarray, error: np.ndarray, source: np.ndarray, target: np.ndarray
    ) -> np.ndarray:
        """Return the Wald statistic of signed weights (pairs, groups); NaN where a group has too few samples."""
        identity = np.eye(len(self.fits))
        is_defined = np.isfinite(estimate + error).all(axis=1)
        correlation = np.tile(identity, (is_defined.sum(), 1, 1))
        bound = CONSTANTS.max_pairing_correlation
        for (first, second), pairing in self._pairings.items():
            product = pairing[source[is_defined]] * pairing[target[is_defined]]
            correlation[:, first, second] = correlation[:, second, first] = product.clip(-bound, bound)
        contrasts = np.diff(identity, axis=0)
        covariance = contrasts @ (correlation * error[is_defined, :, None] * error[is_defined, None, :]) @ contrasts.T
        differences = estimate[is_defined] @ contrasts.T
        statistics = np.full(len(source), np.nan)
        solved = np.linalg.solve(covariance, differences[..., None])[..., 0]
        statistics[is_defined] = np.einsum("kg,kg->k", differences, solved)
        return statistics

    @cached_property
    def _pairings(self) -> dict[tuple[int, int], np.ndarray]:
        """For each two groups, a value per node. A pair's product of those is the correlation of its two estimates."""
        if self.subjects is None:
            return {}
        nodes = np.arange(self.pooled.p)
        subject_count = max(subjects.max() for subjects in self.subjects) + 1
        advice = "keep fewer features with `top_variance`"
        require_memory(16 * len(nodes) * subject_count, f"pairing {subject_count:,} subjects", advice)
        sums = []
        sizes = []
        variances = []
        for fit, subjects in zip(self.fits, self.subjects, strict=True):
            by_subject = sum_nodes(fit.residuals.compute_sample_scores(), subjects).by_group * np.sqrt(len(subjects))
            sums.append(np.pad(by_subject, ((0, 0), (0, subject_count - by_subject.shape[1]))))
            sizes.append(np.bincount(subjects, minlength=subject_count))
            variances.append(len(subjects) * fit.residuals.inflation.compute_pair_factors(nodes, nodes))
        pairings = {}
        for first, second in combinations(range(len(self.fits)), 2):
            match_count = max(sizes[first] @ sizes[second], 1)
            correlation = np.einsum("ps,ps->p", sums[first], sums[second]) / match_count
            pairings[first, second] = correlation * np.sqrt(match_count / np.sqrt(variances[first] * variances[second]))
        return pairings


def _may_differ(products: list[AnyArray], row: AnyArray, column: AnyArray, constants: AnyArray) -> AnyArray:
    """Return where the weighted variance of the groups' correlations reaches the least that could be significant."""
    row_factors, row_pairing = row
    column_factors, column_pairing = column
    sizes, limit = constants
    scales = [1.0] * len(products) if row_factors is None else list(map(mul, row_factors, column_factors))
    weighted_sum = sum(n * rho / scale for n, rho, scale in zip(sizes, products, scales, strict=True))
    total_weight = sum(n / scale**2 for n, scale in zip(sizes, scales, strict=True))
    statistic = sum(n * rho * rho for n, rho in zip(sizes, products, strict=True)) - weighted_sum**2 / total_weight
    pairing = 0.0 if row_pairing is None else (row_pairing * column_pairing).clip(max=CONSTANTS.max_pairing_correlation)
    return statistic >= limit * (1 - pairing) - 1e-3


def find_differing_pairs(
    context: FitContext, differences: Differences, hypotheses: Hypotheses, fdr: float
) -> tuple[Discoveries, Calibration]:
    """Return the discoveries among `hypotheses`, and the calibration of their null distribution."""
    from scipy.special import chdtrc

    probes = choose_probe_pairs(context.penalty.predictors, context.dataset.n, context.options.seed)
    probed = differences.compute_contrast(*probes)
    null_deviation = estimate_null_deviation(probed.chi_square, probed.degrees_of_freedom)
    calibration = Calibration(null_deviation, context.design.p, all(fit.is_tall for fit in differences.fits))
    inflation = calibration.standard_error_inflation

    def screen_pairs(cutoff: float) -> np.ndarray:
        return differences.screen_pairs(cutoff, inflation)

    def compute_p_values(source: np.ndarray, target: np.ndarray) -> np.ndarray:
        contrast = differences.compute_contrast(source, target)
        return np.nan_to_num(chdtrc(contrast.degrees_of_freedom, contrast.chi_square / inflation**2), nan=1.0)

    return apply_benjamini_hochberg(hypotheses, fdr, screen_pairs, compute_p_values), calibration
